"""The view model of a cine's page, and of each of its frames."""

import functools
from typing import Any

import numpy as np

from thv_jax.results.measurement import get_length_unit
from thv_jax.results.traces import SequencePredictions
from thv_jax.valve.measures import manual_landmarks
from thv_jax.valve.measures.cine import CineMeasurement
from thv_jax.valve.measures.lengths import DEPTHS, HEIGHTS, WIDTHS, Line, ValveMeasures
from thv_jax.valve.measures.notes import FLAGS, SERVED_REMEDIES
from thv_jax.valve.review.labeled_values import format_name, list_frame_values, list_summary_values
from thv_jax.valve.settings import Rims, get_rims
from thv_jax.valve.tracing.cine import ValveFrame
from thv_jax.valve.tracing.views import LENGTHS
from thv_jax.viewer.view_model import Chart, FrameView, Page, Profile, get_image_box
from thv_jax.xray import masks
from thv_jax.xray.task import get_time_axis

_CHARTS = {"Width": WIDTHS, "Height": HEIGHTS, "Implantation depth": DEPTHS}
_FOCUS_MARGIN = 0.12  # of the outline's extent, on each side: room for tabs and for motion


def _round_line(line: Line) -> list[tuple[float, float]]:
    return [(round(float(end.real), 2), round(float(end.imag), 2)) for end in line]


def _list_callipers(measures: ValveMeasures, unit: str) -> list[dict[str, Any]]:
    return [
        {
            "name": name,
            "ends": _round_line(measures.callipers[name]),
            "text": f"{format_name(name.removesuffix('_width'))} {length:.1f} {unit}",
        }
        for name, length in measures.lengths.items()
    ]


def _list_unset_points(measures: ValveMeasures, rims: Rims) -> list[str]:
    """The handles that neither the reviewer has set nor a reported length ends at."""
    measured = (manual_landmarks.ENDPOINTS[name] for name in LENGTHS if name in measures.lengths)
    return sorted(set(manual_landmarks.POINTS).difference(rims.placed_points or (), *measured))


def _build_profile(measures: ValveMeasures, rims: Rims, unit: str, title: str) -> Profile | None:
    """The width along the axis. Without the model's whole profile, it has the widths alone."""
    inflow, waist, outflow = (
        sum(line) for line in (rims.inflow_px, rims.waist_px, rims.outflow_px)
    )
    waist_percent = float(np.clip(100 * ((waist - inflow) / (outflow - inflow)).real, 0, 100))
    markers = [
        (f"{part.capitalize()} {width:.1f} {unit}", percent, width)
        for part, percent in zip(manual_landmarks.PARTS, (0.0, waist_percent, 100.0), strict=True)
        if (width := measures.lengths.get(f"{part}_width")) is not None
    ]
    widths: list[float | None] = [*measures.profile] or [None, None]
    percents = np.linspace(0, 100, len(widths)).tolist()
    x_label = "From the inflow to the outflow (%)"
    return Profile(title, x_label, percents, widths, markers) if markers else None


def _has_only_stills(measurement: CineMeasurement) -> bool:
    return len(measurement.header.run_starts) == len(measurement.rows)


def build_frame_view(
    predictions: SequencePredictions[ValveFrame], measurement: CineMeasurement, index: int
) -> FrameView:
    """A frame's mask and callipers. A low-confidence valve is drawn, but is not in the mask."""
    details, shape = measurement.details, masks.get_frame_shape(predictions, index)
    measures, drawing, case = details.frames[index], details.drawings.get(index), details.case
    present, is_low_confidence = (
        bool(measurement.rows[index]["present"]),
        "doubtful_valve" in measures.flags,
    )
    unit = get_length_unit(header := measurement.get_header(index))

    @functools.cache  # the file and the page both need it
    def load_mask() -> np.ndarray:
        return masks.load_mask(predictions, index, drawing)

    def get_mask() -> np.ndarray:
        return load_mask() if present else np.zeros(shape, bool)

    overlay: dict[str, Any] = {
        "doubtful": is_low_confidence,
        "stage": measures.stage,
        "callipers": _list_callipers(measures, unit),
        "rims": None,
    }
    stored, detail_points = get_rims(case, index + 1), []
    if case.annulus_px and case.annulus_frame in (None, index + 1):
        detail_points += case.annulus_px
    if rims := manual_landmarks.build_editable_rims(index + 1, measures, stored, header.pixel_size):
        overlay["rims"] = {
            part: _round_line(getattr(rims, f"{part}_px")) for part in manual_landmarks.PARTS
        }
        overlay["unplaced"] = unset_points = _list_unset_points(measures, rims)
        detail_points += [
            p for name, p in manual_landmarks.get_points(rims).items() if name not in unset_points
        ]
        overlay["reviewer_stage"] = rims.stage
        if _has_only_stills(measurement):
            title = "Width profile" if measurement.has_mixed_scales else f"Width profile ({unit})"
            overlay["profile"] = _build_profile(measures, rims, unit, title)
    return FrameView(
        get_mask,
        list_frame_values(measures, index, unit, case),
        get_image_box(shape),
        overlay,
        overlay=lambda preview: masks.draw_mask(preview, get_mask()),
        probability=lambda: masks.load_probability(predictions, index) * present,
        tint_mask=load_mask if present or is_low_confidence else None,
        tint_version=masks.compute_mask_version(drawing),
        detail_points=detail_points,
    )


def _list_charts(measurement: CineMeasurement) -> list[Chart]:
    """The curves over the frames. Stills have none, since nothing connects them."""
    unit, rows = measurement.unit, measurement.rows
    if _has_only_stills(measurement) or not measurement.summary["present"]:
        return []
    return [
        Chart.from_rows(
            f"{title} ({unit})",
            rows,
            {name.split("_")[0]: f"{name}_{unit}" for name in names},
            from_zero=names == DEPTHS,
        )
        for title, names in _CHARTS.items()
        if any(row.get(f"{name}_{unit}") is not None for row in rows for name in names)
    ] or [Chart.from_rows(f"Traced area ({unit}²)", rows, {"area": f"mask_area_{unit}2"})]


def _compute_focus_box(
    predictions: SequencePredictions[ValveFrame], measurement: CineMeasurement, index: int
) -> tuple[float, float, float, float] | None:
    """A box around the valve, or the low-confidence object, in the frame at `index`."""
    measures, frame = measurement.details.frames[index], predictions.frames[index]
    outline = frame.outline if frame and "doubtful_valve" in measures.flags else measures.outline
    # The outline of several valves may cover only one of them.
    if not outline or "several_valves" in measures.flags:
        # Without a box, the page would not zoom on the other acquisitions either.
        has_others = len(measurement.header.run_starts) > 1
        return (0, 0, frame.shape[1], frame.shape[0]) if frame and has_others else None
    points = outline.sides.real + 1j * outline.sides.imag / measurement.header.pixel_aspect
    points = np.append(points, [end for line in measures.callipers.values() for end in line])
    x, y = points.real, points.imag
    margin = _FOCUS_MARGIN * max(np.ptp(x), np.ptp(y))
    left, top = float(x.min() - margin), float(y.min() - margin)
    return left, top, float(np.ptp(x) + 2 * margin), float(np.ptp(y) + 2 * margin)


def build_cine_page(
    predictions: SequencePredictions[ValveFrame], measurement: CineMeasurement
) -> Page:
    """The headline figures and charts. It opens at a measured frame, or else at a flagged one."""
    summary, case, values = (
        measurement.summary,
        measurement.details.case,
        list_summary_values(measurement),
    )
    candidates = (
        [value.frame - 1 for value in (values[len(LENGTHS)], *values) if value.frame][:1]
        or [index for index, flags in enumerate(measurement.flags) if flags]
        or [0]
    )
    start = candidates[len(candidates) // 2]
    verdict = "none" if case.no_valve else "doubtful_is_valve" if case.accept_doubtful else ""
    return Page(
        "valve",
        values,
        _list_charts(measurement),
        start,
        axis=get_time_axis(measurement),
        flags=FLAGS,
        task_data={
            "stages": summary["timeline"],
            "present": summary["present"],
            "doubtful": any("doubtful_valve" in flags for flags in measurement.flags),
            "verdict": verdict or "as_found",
            "annulus": case.annulus_px and {"ends": case.annulus_px, "frame": case.annulus_frame},
        },
        focus_box=_compute_focus_box(predictions, measurement, start),
        served_substitutions=SERVED_REMEDIES,
    )
