"""A valve's labelled values for the page, each with its source or the reason it is missing."""

import collections
from collections.abc import Mapping, Sequence

import numpy as np

from thv_jax.results.case import Case
from thv_jax.valve.measures.cine import CineMeasurement
from thv_jax.valve.measures.lengths import (
    DEPTHS,
    MAX_INTERVAL,
    WIDE_INTERVAL,
    WIDTHS,
    ValveMeasures,
)
from thv_jax.valve.measures.notes import FLAGS
from thv_jax.valve.measures.summary import select_frames
from thv_jax.valve.settings import get_rims
from thv_jax.valve.tracing.views import LENGTHS
from thv_jax.viewer.view_model import LabeledValue

# The flags that explain a missing length, in order of priority.
_REASONS = {
    "excluded": "Excluded",
    "unplaced_points": "Ends not placed",
    "unclear_outflow": f"Interval wider than ±{MAX_INTERVAL:.0%}",
    **{
        flag: FLAGS[flag].title
        for flag in (
            *("doubtful_valve", "several_valves", "partly_open", "foreshortened", "cut_off"),
            *("too_small", "unclear_outline"),
        )
    },
}


def format_name(name: str) -> str:
    return name.replace("_", " ").capitalize()


def _explain_missing(measures: ValveMeasures, name: str, index: int, case: Case) -> str:
    """Why the frame at `index` has no value for the length `name`."""
    if name in DEPTHS:
        if case.annulus_frame not in (None, index + 1):
            return f"The annulus is in frame {case.annulus_frame}"
        if flag := next((flag for flag in measures.flags if flag.startswith("annulus")), None):
            return FLAGS[flag].title
    reasons = (reason for flag, reason in _REASONS.items() if flag in measures.flags)
    return next(reasons, "No valve" if measures.stage == "absent" else "Not measured")


def _describe_length(frames: Sequence[ValveMeasures], name: str) -> list[str]:
    """The source or the interval of a length that comes from `frames`, and any tilt correction."""
    remarks = ["By the reviewer"]
    if frames[0].get_source(name) == "model":
        remarks = []
        if name in frames[0].intervals:
            interval = np.median([frame.intervals[name] for frame in frames])
            fraction = interval / np.median([frame.lengths[name] for frame in frames])
            width = f"95%; ±{fraction:.1%}" if fraction > WIDE_INTERVAL else "95%"
            remarks = [f"± {interval:.1f} ({width})"]
    if name in WIDTHS:
        return remarks
    if not all(frame.is_tilt_corrected for frame in frames):
        return [*remarks, "Not corrected for tilt"]
    tilt_deg = np.median([frame.others["foreshortening_deg"] for frame in frames])
    return [*remarks, f"Corrected for {tilt_deg:.0f}° tilt"]


def list_frame_values(
    measures: ValveMeasures, index: int, unit: str, case: Case
) -> list[LabeledValue]:
    """The stage and the lengths of the frame at `index`."""

    def build_value(name: str) -> LabeledValue:
        if (length := measures.lengths.get(name)) is None:
            return LabeledValue(
                format_name(name), None, _explain_missing(measures, name, index, case)
            )
        remarks = ". ".join(_describe_length([measures], name))
        return LabeledValue(format_name(name), f"{length:.1f} {unit}", remarks)

    stage = "no valve" if measures.stage == "absent" else measures.stage
    stage = "doubtful" if "doubtful_valve" in measures.flags else stage
    rims = None if case.no_valve else get_rims(case, index + 1)
    stage_source = "By the reviewer" if rims and rims.stage == stage else ""
    names = (*LENGTHS, *DEPTHS * bool(case.annulus_px))
    return [LabeledValue("Stage", stage, stage_source), *map(build_value, names)]


def _explain_missing_summary(
    measurement: CineMeasurement, frames: Mapping[int, ValveMeasures], name: str
) -> str:
    """Why the summary of `frames`, which are keyed by index, has no value for `name`."""
    case, is_present = measurement.details.case, measurement.summary["present"]
    if is_present and "runs" in measurement.summary:
        return "Several runs"
    if is_present and name in DEPTHS:
        if not case.annulus_px:
            is_discarded = measurement.case and measurement.case.annulus_px
            return "The annulus has no frame" if is_discarded else "No annulus is marked"
        if case.annulus_frame:
            if not (frame := frames.get(case.annulus_frame - 1)):
                return "The annulus is outside the range"
            frames = {case.annulus_frame - 1: frame}
            if name in frame.lengths:
                return f"Not expanded in frame {case.annulus_frame}"
    expanded = {index: frame for index, frame in frames.items() if frame.stage == "expanded"}
    if not expanded and any(
        f.lengths or f.stage in ("crimped", "deploying") for f in frames.values()
    ):
        return "Not seen expanded"
    candidates = expanded or {i: frame for i, frame in frames.items() if frame.flags}
    reasons = collections.Counter(_explain_missing(f, name, i, case) for i, f in candidates.items())
    return max(reasons, key=reasons.__getitem__, default="No valve")


def list_summary_values(measurement: CineMeasurement) -> list[LabeledValue]:
    """The summary's lengths, each linked to the frame whose length is nearest to it."""
    summary, unit, case = measurement.summary, measurement.unit, measurement.details.case
    all_frames = measurement.details.frames
    frame_ranges = case.get_summary_ranges(measurement.header, len(all_frames))
    frames = {index: all_frames[index] for frame_range in frame_ranges for index in frame_range}

    def build_value(name: str) -> LabeledValue:
        if (median := summary.get(f"{name}_{unit}")) is None:
            return LabeledValue(
                format_name(name), None, _explain_missing_summary(measurement, frames, name)
            )
        selected = select_frames(frames, name)
        nearest = min(selected, key=lambda index: abs(frames[index].lengths[name] - median))
        remarks = _describe_length(list(selected.values()), name)
        if len(selected) > 1 and name in WIDTHS:
            remarks.append(f"Median of {len(selected)} frames")
        return LabeledValue(
            format_name(name), f"{median:.1f} {unit}", ". ".join(remarks), nearest + 1
        )

    values = list(map(build_value, (*LENGTHS, *DEPTHS)))
    if (percent := summary.get("inflow_expansion_percent")) is not None:
        remark = f"Inflow, of {case.nominal_mm:g} mm"
        return [*values, LabeledValue("Expansion", f"{percent:.0f}%", remark, values[0].frame)]
    reason = "Needs millimetres" if case.nominal_mm else "No nominal size is given"
    return [
        *values,
        LabeledValue("Expansion", None, reason if values[0].value else values[0].explanation),
    ]
