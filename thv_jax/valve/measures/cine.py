"""The measuring step of `segment`: from a cine's predictions to its rows, flags and summary."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from thv_jax.io.sequence import Header
from thv_jax.results.case import Case
from thv_jax.results.corrections import Drawing
from thv_jax.results.measurement import (
    Measurement,
    get_length_unit,
    list_scale_notes,
    merge_headers,
)
from thv_jax.results.tables import Row
from thv_jax.results.traces import SequencePredictions
from thv_jax.valve.measures.acquisition import measure_acquisition
from thv_jax.valve.measures.lengths import DEPTHS, HEIGHTS, ValveMeasures, list_wide_intervals
from thv_jax.valve.measures.notes import MOVING_VALVE_NOTE, list_notes
from thv_jax.valve.measures.summary import (
    list_stage_intervals,
    select_frames,
    summarise_frames,
    summarise_legacy_rims,
)
from thv_jax.valve.tracing.cine import ValveFrame, build_frame_from_drawing
from thv_jax.valve.tracing.views import LENGTHS
from thv_jax.xray import masks

_PLAUSIBLE_WIDTH_RANGE_MM = (10.0, 70.0)  # at the inflow; valves are sold from 20 to about 56
_MAX_DEPTH_RANGE_FRACTION = (
    0.04  # of the inflow's width; with a smaller range of depths the valve is static
)
_UNITLESS_COLUMNS = ("asymmetry_percent", "axis_deg", "foreshortening_deg")


@dataclasses.dataclass(frozen=True)
class CineDetails:
    """The data that a cine's page needs besides its rows."""

    frames: list[ValveMeasures]
    drawings: dict[int, Drawing]  # the user's masks, by the index of their frame
    case: Case  # as it was measured


CineMeasurement = Measurement[CineDetails]


def _apply_presence_overrides(
    predictions: SequencePredictions[ValveFrame], case: Case
) -> list[ValveFrame | None]:
    """The model's frames, with the reviewer's overrides of whether they show a valve."""
    frames = list(predictions.frames)
    for index, frame in enumerate(frames):
        is_accepted = case.accept_doubtful or case.is_accepted(index)
        if frame and case.no_valve:
            frames[index] = ValveFrame(frame.shape, 0)
        elif frame and frame.margin is not None and is_accepted:
            frames[index] = dataclasses.replace(frame, margin=np.inf)
    return frames


def _read_drawings(
    predictions: SequencePredictions[ValveFrame], case: Case, drawings: Mapping[int, Drawing]
) -> dict[int, ValveFrame]:
    """The frames whose mask a reviewer has drawn, by index."""
    aspect = predictions.provenance.header.pixel_aspect
    return {
        index: dataclasses.replace(
            build_frame_from_drawing(drawing, frame.shape, aspect),
            balloon=frame.balloon,
            drawn=True,
        )
        for index, drawing in drawings.items()
        if (frame := predictions.frames[index]) and not case.no_valve
    }


def _measure_frames(
    predictions: SequencePredictions[ValveFrame],
    drawn: Mapping[int, ValveFrame],
    headers: Sequence[Header],
    case: Case,
) -> list[ValveMeasures]:
    """Each frame's measures, at the spacing of its own entry in `headers`."""
    frames, measures = _apply_presence_overrides(predictions, case), []
    times_s = (
        np.array(headers[0].frame_places or range(len(frames)))
        / predictions.provenance.frames_per_s
    )
    for acquisition in headers[0].get_acquisition_ranges(len(frames)):
        predicted = {index: frames[index] for index in acquisition}
        drawn_in_acquisition = {index: drawn[index] for index in acquisition if index in drawn}
        measures += measure_acquisition(
            predicted, drawn_in_acquisition, times_s, headers[acquisition.start].pixel_size, case
        )
    return measures


def _drop_unchanged_drawings(predictions: SequencePredictions[ValveFrame], case: Case) -> Case:
    """The case without the drawings that equal the model's masks."""
    get_unedited_rows = functools.cache(
        lambda: measure_cine(predictions, dataclasses.replace(case, contours=None)).rows
    )
    return masks.drop_unchanged_drawings(
        predictions,
        case,
        lambda i: masks.load_mask(predictions, i) & bool(get_unedited_rows()[i]["present"]),
    )


def _has_varying_depths(frames: list[ValveMeasures]) -> bool:
    """Whether the valve moves so far that one annular line cannot hold in all its frames."""
    names = (*DEPTHS, "inflow_width")
    values = np.array(
        [[f.lengths[n] for n in names] for f in frames if f.lengths.keys() >= set(names)]
    )
    return bool(
        len(values)
        and np.ptp(values[:, :2], axis=0).max() > _MAX_DEPTH_RANGE_FRACTION * values[:, 2].mean()
    )


def _compute_median_width(frames: Sequence[ValveMeasures], indices: Sequence[int]) -> float | None:
    selected = select_frames({index: frames[index] for index in indices}, "inflow_width")
    widths = [frame.lengths["inflow_width"] for frame in selected.values()]
    return float(np.median(widths)) if widths else None


def _discard_impossible_spacings(
    predictions: SequencePredictions[ValveFrame],
    drawn: Mapping[int, ValveFrame],
    headers: list[Header],
    case: Case,
    measures: Sequence[ValveMeasures],
) -> list[Header]:
    """The `headers`, without any spacing that gives the valve an implausible width."""

    def is_possible(width_mm: float | None) -> bool:
        return (
            width_mm is not None
            and _PLAUSIBLE_WIDTH_RANGE_MM[0] < width_mm < _PLAUSIBLE_WIDTH_RANGE_MM[1]
        )

    result = list(headers)
    for spacing_mm in {header.spacing_mm for header in headers} - {None}:
        indices = [i for i, header in enumerate(headers) if header.spacing_mm == spacing_mm]
        if (width_mm := _compute_median_width(measures, indices)) is None or is_possible(width_mm):
            continue
        # A reviewer's implausible width does not invalidate a spacing that the model's confirms.
        model_measures = _measure_frames(predictions, drawn, headers, case.replace(rims=None))
        if not is_possible(_compute_median_width(model_measures, indices)):
            cause = f"its spacing would make the valve {width_mm:.3g} mm wide"
            for index in indices:
                result[index] = headers[index].replace_spacing(None, cause)
    return result


def _build_row(frame: ValveFrame, measures: ValveMeasures, header: Header, case: Case) -> Row:
    unit, present = get_length_unit(header), measures.stage != "absent"
    row: Row = {
        "present": present,
        f"mask_area_{unit}2": present * frame.mask_px * float(np.prod(header.pixel_size)),
        **{f"{name}_{unit}": measures.lengths.get(name) for name in (*LENGTHS, *DEPTHS)},
        **{f"{name}_ci95_{unit}": measures.intervals.get(name) for name in LENGTHS},
        **{name: measures.others.get(name) for name in _UNITLESS_COLUMNS},
    }
    for part in ("inflow", "waist"):
        width_mm, nominal_mm = row.get(f"{part}_width_mm"), case.nominal_mm
        row[f"{part}_expansion_percent"] = width_mm and nominal_mm and 100 * width_mm / nominal_mm
    has_height = not measures.lengths.keys().isdisjoint(HEIGHTS)
    row["heights_tilt_corrected"] = measures.is_tilt_corrected if has_height else None
    return row | {f"{name}_source": measures.get_source(name) for name in (*LENGTHS, *DEPTHS)}


def _summarise_acquisition(
    frames: Sequence[ValveMeasures], frame_range: range, header: Header, case: Case
) -> dict[str, Any]:
    is_legacy = [
        rims.placed_points is None for rims in case.rims or () if rims.frame - 1 in frame_range
    ]
    summarise = summarise_legacy_rims if set(is_legacy) == {True} else summarise_frames
    summary = summarise(
        {index: frames[index] for index in frame_range}, header.pixel_size, get_length_unit(header)
    )
    if case.nominal_mm and "inflow_width_mm" in summary:
        summary["inflow_expansion_percent"] = 100 * summary["inflow_width_mm"] / case.nominal_mm
    wide_names = {name for index in frame_range for name in list_wide_intervals(frames[index])}
    if wide_names:
        summary["wide_interval_lengths"] = [name for name in LENGTHS if name in wide_names]
    return summary


def _summarise_cine(
    frames: Sequence[ValveMeasures],
    rows: Sequence[Row],
    frame_ranges: Sequence[range],
    headers: Sequence[Header],
    case: Case,
) -> dict[str, Any]:
    indices = [index for frame_range in frame_ranges for index in frame_range]
    present_count = sum(bool(rows[index].get("present")) for index in indices)
    summary: dict[str, Any] = {
        "present": present_count > 0,
        "frames_present": present_count,
        "frames_measured": sum(bool(frames[index].lengths) for index in indices),
        "timeline": list_stage_intervals([frame.stage for frame in frames]),
    }
    if len(frame_ranges) == 1:
        return summary | _summarise_acquisition(
            frames, frame_ranges[0], headers[frame_ranges[0].start], case
        )
    summary["runs"] = [
        {
            "first_frame": frame_range.start + 1,
            "last_frame": frame_range.stop,
            "spacing_mm": headers[frame_range.start].spacing_mm,
            **_summarise_acquisition(frames, frame_range, headers[frame_range.start], case),
        }
        for frame_range in frame_ranges
    ]
    return summary


def measure_cine(predictions: SequencePredictions[ValveFrame], case: Case) -> CineMeasurement:
    """Decodes presence and stages in each acquisition, and measures the valve in each frame."""
    stored_case = case = _drop_unchanged_drawings(predictions, case)
    frame_count, drawings = (
        len(predictions.frames),
        case.get_drawings(predictions.provenance.frame_names),
    )
    drawn = _read_drawings(predictions, case, drawings)
    requested = case.compute_frame_headers(predictions.provenance.header, frame_count)
    measures, notes = _measure_frames(predictions, drawn, requested, case), []
    headers = _discard_impossible_spacings(predictions, drawn, requested, case, measures)
    if depths_vary := _has_varying_depths(measures):
        case = case.replace(annulus_px=None)
        notes.append(MOVING_VALVE_NOTE)
    if depths_vary or headers != requested:
        measures = _measure_frames(predictions, drawn, headers, case)

    times_s = headers[0].frame_times_s or (None,) * frame_count
    rows: list[Row] = [{"stage": frame.stage} for frame in measures]
    for index, predicted in enumerate(predictions.frames):
        if predicted:
            values = _build_row(drawn.get(index, predicted), measures[index], headers[index], case)
            corrected = index in drawings or (case.no_valve and predicted.mask_px)
            rows[index] = {
                "time_s": times_s[index],
                **(dict.fromkeys(values) if case.is_excluded(index) else values),
                "stage": measures[index].stage,
                "contour": "corrected" if corrected else "model",
            }
    frame_ranges = case.get_summary_ranges(headers[0], frame_count)
    header = merge_headers([headers[frame_range.start] for frame_range in frame_ranges] or headers)
    summary = _summarise_cine(measures, rows, frame_ranges, headers, case)
    summarised = {index: measures[index] for frame_range in frame_ranges for index in frame_range}
    notes += [*list_scale_notes(headers), *list_notes(summarised, header, case)]
    flags, details = [frame.flags for frame in measures], CineDetails(measures, drawings, case)
    return Measurement(header, rows, flags, summary, notes, details, stored_case, headers)
