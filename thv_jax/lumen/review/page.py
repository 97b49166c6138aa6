"""Builds the view model of a pullback's page."""

import functools
from typing import Any

import msgspec
import numpy as np

from thv_jax.io.oct_geometry import OctGeometry
from thv_jax.lumen.geometry import compute_contour_points, convert_radii_to_mask
from thv_jax.lumen.measures.lesions import Lesion
from thv_jax.lumen.measures.profile import MISSING_FRAMES
from thv_jax.lumen.measures.pullback import PullbackMeasurement
from thv_jax.lumen.measures.summary import FRAME_SPACING_REMEDY
from thv_jax.lumen.review.edits import compute_section_points
from thv_jax.lumen.review.images import render_longitudinal_cuts
from thv_jax.lumen.review.stent_page import (
    NO_FRAME_SPACING,
    NO_SPACING,
    build_stent_drawing,
    build_stent_page_data,
    list_strut_values,
)
from thv_jax.lumen.tracing.prediction import LumenPrediction
from thv_jax.lumen.tracing.stent_section import StentSection
from thv_jax.results.tables import Row
from thv_jax.results.traces import SequencePredictions
from thv_jax.viewer import images
from thv_jax.viewer.html import encode_json
from thv_jax.viewer.view_model import Chart, Flag, FrameView, LabeledValue, Page

_FLAGS = {
    "side_branch": Flag(
        "Side branch",
        "A branch joins here, and the contour may follow it. It should keep to the main vessel.",
    ),
    "poor_flush": Flag(
        "Poor flush", "Blood hides part of the wall, so the contour is unsure there."
    ),
    "guide_catheter": Flag(
        "Guide catheter", "The frame lies inside it. It shows no vessel, and sets nothing.", False
    ),
    "out_of_view": Flag("Out of view", "The wall leaves the field, so the area is too small."),
    "uncertain": Flag(
        "Uncertain", "The model is unsure of the wall where the white ticks are long."
    ),
    "outlier": Flag(
        "Outlier", "The contour is larger than in both neighbours. It may include a second lumen."
    ),
    "deleted": Flag("Deleted", "The contour was removed from a corrected set.", False),
}
_KEY_FRAMES = {
    "minimal_area_frame": "Minimal lumen",
    "distal_reference_frame": "Distal reference",
    "proximal_reference_frame": "Proximal reference",
}
_TISSUE_FRACTION = 0.15  # of the field's radius: the depth behind the wall that shared images show


def _format_size(value: float, unit: str) -> str:
    return f"{value:.{2 if unit == 'mm' else 0}f}"


def _format_area(row: Row, unit: str) -> str:
    return f"{_format_size(row[f'area_{unit}2'], unit)} {unit}²"


def _format_diameters(row: Row, unit: str) -> str:
    shortest, longest = (
        _format_size(row[f"{end}_diameter_{unit}"], unit) for end in ("min", "max")
    )
    return f"{shortest} to {longest} {unit}"


def _list_frame_values(row: Row, unit: str) -> list[LabeledValue]:
    position = row["position_mm"]
    position_value = (
        LabeledValue("Position", None, NO_FRAME_SPACING)
        if position is None
        else LabeledValue("Position", f"{position:.1f} mm")
    )
    if row[f"area_{unit}2"] is None:
        names = ("Area", "Mean diameter", "Eccentricity")
        return [
            *(LabeledValue(name, None, row["contour"].capitalize()) for name in names),
            position_value,
        ]
    uncertainty = row["area_uncertainty_percent"]
    mean = f"{_format_size(row[f'mean_diameter_{unit}'], unit)} {unit}"
    return [
        LabeledValue(
            "Area", _format_area(row, unit), f"± {uncertainty:.1f}%" if uncertainty > 0 else ""
        ),
        LabeledValue("Mean diameter", mean, _format_diameters(row, unit)),
        LabeledValue("Eccentricity", f"{row['eccentricity']:.2f}"),
        position_value,
    ]


@functools.lru_cache(16384)  # encoding every frame again would be most of an edit's time
def _encode_cached_lengths(lengths_px: bytes, dtype: np.dtype) -> msgspec.Raw:
    return msgspec.Raw(
        encode_json(np.nan_to_num(np.frombuffer(lengths_px, dtype)).astype(float).round(1))
    )


def _encode_lengths(lengths_px: np.ndarray) -> msgspec.Raw:
    return _encode_cached_lengths(lengths_px.tobytes(), lengths_px.dtype)


def _compute_detail_points(prediction: LumenPrediction, section: StentSection | None) -> np.ndarray:
    """The wall with its tissue, and the struts, as x + iy: what shared images keep unblurred."""
    wall = compute_contour_points(prediction.radii_px + _TISSUE_FRACTION * prediction.scan.field_px)
    turns, radii_px = section.struts.T if section else np.zeros((2, 0))
    return np.append(wall @ (1, 1j), radii_px * np.exp(2j * np.pi * (turns - 0.25)))


def build_frame_view(
    predictions: SequencePredictions[LumenPrediction], measurement: PullbackMeasurement, index: int
) -> FrameView:
    """What the page draws and lists for one frame, in the coordinates of lumen/review/edits.py."""
    prediction, contour = predictions.frames[index], measurement.details.contours[index]
    assert prediction is not None
    row, section = measurement.rows[index], measurement.details.sections[index]
    field_px, drawing = prediction.scan.field_px, build_stent_drawing(measurement, index)
    if contour:
        drawing["radii"] = _encode_lengths(contour.prediction.radii_px)
    if contour and not contour.drawing:
        drawing["spread"] = _encode_lengths(contour.prediction.uncertainty_px)
    else:
        drawing["model"] = _encode_lengths(prediction.radii_px)
    if contour and contour.drawing:
        drawing["outline"] = compute_section_points(contour).round(2)

    def render_overlay(preview: np.ndarray) -> np.ndarray:
        if not contour:
            return images.draw_overlay(preview, None, None, True)
        geometry = OctGeometry("cartesian", (len(preview), len(preview)))
        radii_px = contour.prediction.radii_px * geometry.field_px / field_px
        return images.draw_overlay(preview, convert_radii_to_mask(radii_px, geometry), None, True)

    return FrameView(
        contour.compute_mask if contour else lambda: np.zeros(prediction.scan.shape, bool),
        _list_frame_values(row, measurement.unit) + list_strut_values(row, measurement.unit),
        (-field_px, -field_px, 2 * field_px, 2 * field_px),
        drawing,
        render_overlay,
        detail_points=_compute_detail_points(
            contour.prediction if contour else prediction, section
        ),
    )


def _explain_missing_minimum(measurement: PullbackMeasurement) -> str:
    summary, unit = measurement.summary, measurement.unit
    if at_most := summary.get(f"minimal_area_at_most_{unit}2"):
        return f"Unclear wall. At most {_format_size(at_most, unit)} {unit}²"
    if "runs" in summary:
        return "Several runs"
    if not measurement.details.intervals:
        return "All in the guide catheter"
    contours, intervals = measurement.details.contours, measurement.details.intervals
    has_contour = any(contours[index] for interval in intervals for index in interval)
    return "Every frame is flagged" if has_contour else "Every frame is left out"


def _explain_missing_lesions(measurement: PullbackMeasurement) -> str:
    """Why the summary has no lesion, if it has none."""
    summary = measurement.summary
    if len(measurement.rows) == 1:
        return "Needs several frames"
    if "runs" not in summary and not measurement.header.frame_spacing_mm:
        return NO_FRAME_SPACING
    if "lesion_count" not in summary:
        return _explain_missing_minimum(measurement)
    is_partial = summary["frames_in_range"] < len(measurement.rows)
    return "No lesion in the frame range" if is_partial else "No lesion was found"


def _explain_missing_stenosis(lesion: Lesion, measurement: PullbackMeasurement) -> str:
    if not measurement.details.contours[lesion.narrowest]:
        return f"Frame {lesion.narrowest + 1} is left out"
    if not lesion.confident:
        return "The wall is unclear"
    return "No reference on either side" if lesion.complete else MISSING_FRAMES


def _list_summary_values(measurement: PullbackMeasurement) -> list[LabeledValue]:
    summary, unit, rows = measurement.summary, measurement.unit, measurement.rows

    def make_value(
        name: str, key: str, template: str, caption: str, missing_reason: str, frame: int | None
    ) -> LabeledValue:
        if summary.get(key) is None:
            return LabeledValue(name, None, missing_reason)
        return LabeledValue(name, template.format(summary[key]), caption, frame)

    if frame := summary.get("minimal_area_frame"):
        minimum = LabeledValue(
            "Minimal lumen area", _format_area(rows[frame - 1], unit), f"In frame {frame}", frame
        )
    else:
        minimum = LabeledValue("Minimal lumen area", None, _explain_missing_minimum(measurement))
    no_stenosis = no_length = no_volume = _explain_missing_lesions(measurement)
    if "lesion_count" in summary:
        no_volume = NO_SPACING if unit == "px" else MISSING_FRAMES
    if summary.get("lesion_count"):
        tightest = min(
            measurement.details.lesions,
            key=lambda lesion: rows[lesion.narrowest].get(f"area_{unit}2") or np.inf,
        )
        no_stenosis, no_length = _explain_missing_stenosis(tightest, measurement), MISSING_FRAMES
    narrowest = summary.get("lesion_minimal_area_frame")
    first, last = summary.get("lesion_first_frame"), summary.get("lesion_last_frame")
    by_diameter = f"{summary.get('diameter_stenosis_percent', 0):.0f}% by diameter"
    extent, length = f"Frames {first} to {last}", f"Over {summary.get('length_mm', 0):.1f} mm"
    return [
        minimum,
        make_value(
            "Area stenosis", "area_stenosis_percent", "{:.0f}%", by_diameter, no_stenosis, narrowest
        ),
        make_value("Lesion length", "lesion_length_mm", "{:.1f} mm", extent, no_length, first),
        make_value("Volume", "volume_mm3", "{:.0f} mm³", length, no_volume, None),
    ]


def _build_lesion_view(
    lesion: Lesion, lesion_row: Row, measurement: PullbackMeasurement
) -> dict[str, Any]:
    """A lesion for the page: its frames' indices, and its minimum and references as text."""
    rows, unit = measurement.rows, measurement.unit
    sides = ("Distal", "Proximal")[:: -1 if measurement.header.proximal_first else 1]
    references = (lesion.before, lesion.after)

    def describe_lumen(name: str, index: int | None, missing_reason: str) -> LabeledValue:
        if index is None:
            return LabeledValue(name, None, missing_reason)
        row = rows[index]
        mean = _format_size(row[f"mean_diameter_{unit}"], unit)
        return LabeledValue(
            name, _format_area(row, unit), f"Ø {mean} ({_format_diameters(row, unit)})", index + 1
        )

    distance, stenosis = (
        lesion_row.get("reference_distance_mm"),
        lesion_row.get("area_stenosis_percent"),
    )
    no_stenosis = _explain_missing_stenosis(lesion, measurement)
    stenosis_text = no_stenosis if stenosis is None else f"Area stenosis {stenosis:.0f}%"
    if distance is not None:
        between = LabeledValue("Between references", f"{distance:.1f} mm", stenosis_text)
    else:
        suffix = "" if stenosis is None else f". {stenosis_text}"
        between = LabeledValue("Between references", None, f"Needs two references{suffix}")
    before, after = (
        describe_lumen(f"{side} reference", reference.index, reference.missing_reason)
        for side, reference in zip(sides, references, strict=True)
    )
    minimum = describe_lumen(
        "Narrowest", lesion.narrowest if lesion.confident else None, no_stenosis
    )
    return {
        "first": lesion.frames[0],
        "last": lesion.frames[-1],
        "narrowest": lesion.narrowest,
        "anchor": lesion.anchor,
        "added": lesion.added,
        "references": [reference.index for reference in references],
        "by_reviewer": [reference.by_reviewer for reference in references],
        "facts": [before, minimum, after, between],
    }


def build_pullback_page(
    predictions: SequencePredictions[LumenPrediction], measurement: PullbackMeasurement
) -> Page:
    summary, unit, details = measurement.summary, measurement.unit, measurement.details
    header, rows = measurement.header, measurement.rows
    lesion_rows = [
        row
        for acquisition in summary.get("runs", [summary])
        for row in acquisition.get("lesions", ())
    ]
    lesions = [
        _build_lesion_view(*pair, measurement)
        for pair in zip(details.lesions, lesion_rows, strict=True)
    ]
    flagged_indices = (index for index, flags in enumerate(measurement.flags) if flags)
    minimum, is_single_acquisition = summary.get("minimal_area_frame"), len(header.run_starts) == 1
    stent_values, stent_data = build_stent_page_data(measurement)
    return Page(
        "lumen",
        _list_summary_values(measurement) + stent_values,
        [Chart.from_rows(f"Lumen area ({unit}²)", rows, {"area": f"area_{unit}2"})],
        start_index=minimum - 1 if minimum else next(flagged_indices, 0),
        key_frames={
            summary[key] - 1: title for key, title in _KEY_FRAMES.items() if key in summary
        },
        axis=("mm", [row.get("position_mm") for row in rows])
        if is_single_acquisition and header.frame_spacing_mm
        else None,
        flags=_FLAGS,
        served_substitutions={FRAME_SPACING_REMEDY: "Type the frame spacing under the charts."},
        task_data={
            **stent_data,
            "lesions": lesions,
            "no_lesion_reason": _explain_missing_lesions(measurement),
            "minimum": minimum and minimum - 1,
            "has_pitch": bool(header.frame_spacing_mm),
            "proximal_first": header.proximal_first,
            "stretches": [
                {"first": interval[0], "last": interval[-1]}
                for interval in details.intervals
                if interval
            ],
        },
        static_images=lambda: {"cuts": render_longitudinal_cuts(predictions)},
    )
