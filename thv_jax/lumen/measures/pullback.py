"""A pullback's measurements, from its predictions and the case's settings and edits."""

import dataclasses
import itertools
from typing import Any

import numpy as np

from thv_jax.io.sequence import Header
from thv_jax.lumen.measures.corrections import Contour, resolve_contour, select_changed_drawings
from thv_jax.lumen.measures.lesions import Lesion, find_lesions
from thv_jax.lumen.measures.profile import Profile, compute_median_step, find_gaps
from thv_jax.lumen.measures.scale import calibrate_header
from thv_jax.lumen.measures.stents import (
    DEFAULT_STRUT_THICKNESS_MM,
    compute_stent_columns,
    summarise_stent,
)
from thv_jax.lumen.measures.summary import summarise_profile
from thv_jax.lumen.tracing.flags import compute_area_uncertainty
from thv_jax.lumen.tracing.frame import Postprocessing
from thv_jax.lumen.tracing.intervals import find_intervals
from thv_jax.lumen.tracing.prediction import LumenPrediction
from thv_jax.lumen.tracing.segments import (
    Segment,
    compute_pullback_flags,
    find_segments,
    mark_segment_frames,
)
from thv_jax.lumen.tracing.stent_section import StentSection
from thv_jax.results.case import Case
from thv_jax.results.measurement import Measurement, get_length_unit
from thv_jax.results.tables import Row
from thv_jax.results.traces import SequencePredictions
from thv_jax.utils import settings

# A flagged frame can be the minimum if its area's relative uncertainty is at most this.
_MAX_CONFIDENT_UNCERTAINTY = 0.1
# An unclear frame with less than this fraction of the area of the clear frames around it is never
# the minimum, because its contour may follow the edge of blood instead of the wall.
_MIN_UNCLEAR_AREA_FRACTION = 0.7


@dataclasses.dataclass(frozen=True)
class Pullback:
    """What the page and the exports need besides the tables. Indices count from 0."""

    contours: list[Contour | None]  # None where a frame is unreadable, deleted or excluded
    intervals: list[range]  # the vessel within the frame range, in intervals that have no gap
    lesions: list[Lesion]  # those whose narrowest frame is within the frame range
    segments: list[Segment]
    sections: list[StentSection | None]  # None where a frame has no strut
    strut_thickness_mm: float


PullbackMeasurement = Measurement[Pullback]


def compute_frame_positions(header: Header, frame_count: int) -> np.ndarray:
    """Each frame's distance from the start of its acquisition, in frame spacings."""
    default_positions = (
        np.arange(len(acquisition), dtype=float)
        for acquisition in header.get_acquisition_ranges(frame_count)
    )
    return (
        np.array(header.frame_places)
        if header.frame_places
        else np.concatenate([*default_positions])
    )


def _split_at_gaps(header: Header, frame_ranges: list[range], positions: np.ndarray) -> list[range]:
    intervals: list[range] = []
    for frame_range in frame_ranges:
        gaps = np.flatnonzero(find_gaps(positions[frame_range], header.frame_spacing_mm))
        ends = [frame_range.start, *(frame_range.start + 1 + gaps).tolist(), frame_range.stop]
        intervals += itertools.starmap(range, itertools.pairwise(ends))
    return intervals


def _make_frame_row(
    contour: Contour | None, position: float, header: Header, excluded: bool
) -> Row:
    unit, frame_spacing_mm = get_length_unit(header), header.frame_spacing_mm
    columns = (
        f"area_{unit}2",
        *(f"{kind}_diameter_{unit}" for kind in ("min", "max", "mean")),
        "eccentricity",
        "area_uncertainty_percent",
    )
    row: Row = {
        "position_mm": frame_spacing_mm and position * frame_spacing_mm,
        **dict.fromkeys(columns),
    }
    if not contour:
        return {**row, "contour": "excluded" if excluded else "deleted"}
    lumen, prediction = contour.measure_lumen(header.pixel_size[1]), contour.prediction
    values = (
        *dataclasses.astuple(lumen),
        100 * compute_area_uncertainty(prediction.radii_px, prediction.uncertainty_px),
    )
    row |= dict(zip(columns, values, strict=True))
    return {**row, "contour": "corrected" if contour.drawing else "model"}


def _replace_struts(
    prediction: LumenPrediction, polar_coordinates: tuple[tuple[float, float], ...]
) -> LumenPrediction:
    """The prediction with a reviewer's struts instead of the model's."""
    struts = np.reshape(sorted(polar_coordinates), (-1, 2))
    return dataclasses.replace(prediction, strut_candidates=struts, stent_probability=1.0)


def _find_all_segments(
    frames: list[LumenPrediction | None], header: Header, positions: np.ndarray, threshold: float
) -> list[Segment]:
    """Finds the segments of each gap-free interval, so that no segment crosses a gap."""
    segments = []
    for interval in _split_at_gaps(header, header.get_acquisition_ranges(len(frames)), positions):
        frame_spacing_mm = (
            header.frame_spacing_mm
            and header.frame_spacing_mm * compute_median_step(positions[interval])
        )
        segments += [
            Segment(segment.kind, interval[segment.frames.start : segment.frames.stop])
            for segment in find_segments(
                frames[interval.start : interval.stop], frame_spacing_mm, threshold
            )
        ]
    return segments


def _build_profile(
    acquisition: range,
    measurement: Measurement[Pullback],
    frames: list[LumenPrediction | None],
    positions: np.ndarray,
) -> Profile:
    header, unit = measurement.header, measurement.unit
    rows, flags = (
        measurement.rows[acquisition.start : acquisition.stop],
        measurement.flags[acquisition.start : acquisition.stop],
    )

    def mark_segment_kind(kind: str) -> np.ndarray:
        return mark_segment_frames(measurement.details.segments, len(frames), kind)[acquisition]

    in_guide = np.array(["guide_catheter" in frame_flags for frame_flags in flags])
    in_guide |= mark_segment_kind("guide_catheter") & [not row.get(f"area_{unit}2") for row in rows]
    areas = np.where(in_guide, np.nan, np.array([row.get(f"area_{unit}2") for row in rows], float))
    flagged = np.isnan(areas) | [bool(frame_flags) for frame_flags in flags]
    uncertainties = np.array(
        [prediction.excess_doubt if prediction else 0 for prediction in frames]
    )[acquisition]
    # Part of such a lumen is out of the field, so it is only known to be larger than it measures.
    out_of_view = np.array(["out_of_view" in frame_flags for frame_flags in flags])
    confident = ~flagged | (
        np.isfinite(areas) & ~out_of_view & (uncertainties <= _MAX_CONFIDENT_UNCERTAINTY)
    )
    if not flagged.all():
        interpolated_areas = np.interp(
            positions[acquisition], positions[acquisition][~flagged], areas[~flagged]
        )
        is_unclear = np.array(
            [bool({"uncertain", "poor_flush"} & set(frame_flags)) for frame_flags in flags]
        )
        confident &= ~(is_unclear & (areas < _MIN_UNCLEAR_AREA_FRACTION * interpolated_areas))
    return Profile(
        areas=areas,
        diameters=np.array([row.get(f"mean_diameter_{unit}") for row in rows], float),
        flagged=flagged,
        confident=confident,
        uncertainties=uncertainties * flagged,
        in_guide=in_guide,
        at_major_branch=mark_segment_kind("major_branch"),
        stented=mark_segment_kind("stent"),
        frame_positions=positions[acquisition],
        frame_spacing_mm=header.frame_spacing_mm,
        unit=unit,
        first_frame=acquisition.start + 1,
        proximal_first=header.proximal_first,
    )


def _list_smoothed_edit_notes(
    measurement: Measurement[Pullback], case: Case, stents: list[Row]
) -> list[str]:
    """Notes on strut edits of release 0.4.0 whose area is under their stent's reported minimum."""
    unit = measurement.unit
    return [
        f"The struts of frame {entry.frame} were edited in release 0.4.0, which smoothed their "
        f"area of {area:.2f} {unit}² out of the minimal stent area. Move one of them to count it."
        for entry, stent in itertools.product(case.struts or (), stents)
        if stent["first_frame"] <= entry.frame <= stent["last_frame"]
        and (area := measurement.rows[entry.frame - 1].get(f"stent_area_{unit}2"))
        and area < stent.get(f"minimal_stent_area_{unit}2", 0)
    ]


def _summarise_acquisition(
    profile: Profile,
    acquisition: range,
    frame_range: range,
    measurement: Measurement[Pullback],
    case: Case,
) -> tuple[Row, list[Lesion]]:
    """Summarises `frame_range`, with lesions and stents found on the whole `acquisition`."""

    def make_relative(frames: range) -> range:
        return range(
            max(frames.start, acquisition.start) - acquisition.start,
            min(frames.stop, acquisition.stop) - acquisition.start,
        )

    lesions = (
        find_lesions(profile, case.references or ())
        if profile.confident[make_relative(frame_range)].any()
        else []
    )
    lesions = [lesion for lesion in lesions if lesion.narrowest in make_relative(frame_range)]
    segments = [
        Segment(segment.kind, make_relative(segment.frames))
        for segment in measurement.details.segments
        if segment.frames.start < frame_range.stop and frame_range.start < segment.frames.stop
    ]
    summary = {
        "frame_range": (frame_range.start + 1, frame_range.stop),
        **summarise_profile(profile, make_relative(frame_range), lesions),
    }
    summary["segments"] = [
        {"kind": segment.kind, **profile.summarise_extent(segment.frames)} for segment in segments
    ]
    if any("struts" in row for row in measurement.rows):
        rows = measurement.rows[acquisition.start : acquisition.stop]
        edited = [entry.frame - 1 for entry in case.struts or () if entry.as_entered]
        as_entered = np.isin(acquisition, edited)
        stents = [
            summarise_stent(profile, segment.frames, rows, as_entered)
            for segment in segments
            if segment.kind == "stent"
        ]
        area_key = f"minimal_stent_area_{profile.unit}2"
        if smallest := min(
            (row for row in stents if area_key in row), key=lambda row: row[area_key], default=None
        ):
            summary[area_key] = smallest[area_key]
            summary["stent_expansion_percent"] = smallest.get("expansion_percent")
        summary |= {"stent_count": len(stents), "stents": stents}
        summary["notes"] += _list_smoothed_edit_notes(measurement, case, stents)
    return summary, [lesion.shift_indices(acquisition.start) for lesion in lesions]


def _resolve_contours(
    predictions: SequencePredictions[LumenPrediction], case: Case, header: Header
) -> tuple[list[Contour | None], Case]:
    """Each frame's final contour, and the case without the drawings that change nothing."""
    changes = {}
    if case.contours:
        drawings = case.get_drawings(predictions.provenance.frame_names)
        changes = select_changed_drawings(
            drawings, predictions.frames, case.contours.source, header.spacing_mm
        )
        changed_contours = dataclasses.replace(case.contours, drawings=tuple(changes.values()))
        case = dataclasses.replace(case, contours=changed_contours if changes else None)
    excluded = set(case.excluded or ())
    return [
        None if index + 1 in excluded else resolve_contour(prediction, changes.get(index))
        for index, prediction in enumerate(predictions.frames)
    ], case


def _measure_frames(
    predictions: SequencePredictions[LumenPrediction], case: Case
) -> tuple[PullbackMeasurement, list[LumenPrediction | None]]:
    """Measures each frame. Returns that, without the summary, and each frame's final prediction."""
    frame_count, readable = (
        len(predictions.frames),
        [prediction for prediction in predictions.frames if prediction],
    )
    header = calibrate_header(predictions.provenance.header, case, readable)
    unit, positions = get_length_unit(header), compute_frame_positions(header, frame_count)
    contours, case = _resolve_contours(predictions, case, header)
    accepted, excluded = set(case.accepted or ()), set(case.excluded or ())
    edited_struts = {entry.frame - 1: entry.places for entry in case.struts or ()}
    frames = [contour.prediction if contour else None for contour in contours]
    frames = [
        _replace_struts(prediction, edited_struts[i])
        if prediction and i in edited_struts
        else prediction
        for i, prediction in enumerate(frames)
    ]
    postprocessing = settings.parse_section(
        Postprocessing, predictions.provenance.spec.postprocessing
    )
    # A frame that is left out still shows where a branch, a stent or the guide catheter is.
    all_predictions = [
        final or predicted for final, predicted in zip(frames, predictions.frames, strict=True)
    ]
    segments = _find_all_segments(
        all_predictions, header, positions, postprocessing.finding_threshold
    )
    flags, stented = (
        compute_pullback_flags(all_predictions, segments),
        mark_segment_frames(segments, frame_count, "stent"),
    )
    sections = [
        prediction.stent if prediction and (stented[i] or i in edited_struts) else None
        for i, prediction in enumerate(frames)
    ]
    thickness_mm = case.strut_thickness_mm or DEFAULT_STRUT_THICKNESS_MM
    has_strut_data = bool(edited_struts) or readable[0].strut_candidates is not None
    rows: list[Row] = []
    for index, (contour, position) in enumerate(zip(contours, positions.tolist(), strict=True)):
        if not predictions.frames[index]:
            rows.append({})
            continue
        row = _make_frame_row(contour, position, header, index + 1 in excluded)
        if not contour or contour.drawing or index + 1 in accepted:
            flags[index] = () if contour else (row["contour"],)
        if has_strut_data:
            area, spacing = row[f"area_{unit}2"], header.pixel_size[1]
            stent_columns = compute_stent_columns(
                sections[index], area, spacing, unit, thickness_mm
            )
            row |= stent_columns if contour else dict.fromkeys(stent_columns)
        rows.append(row)
    summary = {"layout": readable[0].scan.layout, "frame_spacing_mm": header.frame_spacing_mm}
    summary["proximal_first"] = header.proximal_first
    details = Pullback(contours, [], [], segments, sections, thickness_mm)
    return Measurement(header, rows, flags, summary, [], details, case), frames


def measure_predictions(
    predictions: SequencePredictions[LumenPrediction], case: Case
) -> PullbackMeasurement:
    """Each frame's lumen, struts and flags, and the lesions and stents in the frame range."""
    measurement, frames = _measure_frames(predictions, case)
    header, frame_count = measurement.header, len(frames)
    positions, summaries, lesions, vessel_intervals = (
        compute_frame_positions(header, frame_count),
        [],
        [],
        [],
    )
    for acquisition, frame_range in itertools.product(
        Case().get_summary_ranges(header, frame_count), case.get_summary_ranges(header, frame_count)
    ):
        if frame_range.start in acquisition:
            profile = _build_profile(acquisition, measurement, frames, positions)
            summary, acquisition_lesions = _summarise_acquisition(
                profile, acquisition, frame_range, measurement, case
            )
            summaries.append(summary)
            lesions += acquisition_lesions
            outside_guide = ~profile.in_guide[
                frame_range.start - acquisition.start : frame_range.stop - acquisition.start
            ]
            vessel_intervals += [
                frame_range[part.start : part.stop] for part in find_intervals(outside_guide)
            ]
    results: dict[str, Any] = summaries[0] if len(summaries) == 1 else {"runs": summaries}
    notes = results.pop("notes", [])
    in_range = [
        index
        for frame_range in case.get_summary_ranges(header, frame_count)
        for index in frame_range
    ]
    flagged = [
        bool(measurement.flags[index]) or not predictions.frames[index] for index in in_range
    ]
    results |= {"frames_in_range": len(in_range), "frames_flagged": sum(flagged)}
    intervals = _split_at_gaps(header, vessel_intervals, positions)
    details = dataclasses.replace(measurement.details, intervals=intervals, lesions=lesions)
    return dataclasses.replace(
        measurement, summary=measurement.summary | results, notes=notes, details=details
    )
