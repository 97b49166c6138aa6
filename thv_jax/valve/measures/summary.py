"""A cine's summary: its intervals of one stage, and the valve's median size and motion."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from thv_jax.valve.measures.lengths import DEPTHS, HEIGHTS, ValveMeasures
from thv_jax.valve.tracing.views import LENGTHS


def list_stage_intervals(stages: Sequence[str]) -> list[dict[str, Any]]:
    """The intervals of consecutive frames with one stage. Frames are counted from 1."""
    groups = (
        (name, list(frames))
        for name, frames in itertools.groupby(range(len(stages)), stages.__getitem__)
    )
    return [
        {"stage": name, "first_frame": frames[0] + 1, "last_frame": frames[-1] + 1}
        for name, frames in groups
    ]


def _compute_robust_range(values: np.ndarray) -> float:
    """The range from the 5th to the 95th percentile, which ignores outliers."""
    return float(np.ptp(np.quantile(values, (0.05, 0.95))))


def select_frames(frames: Mapping[int, ValveMeasures], *names: str) -> dict[int, ValveMeasures]:
    """The expanded frames that summarise the lengths `names`.

    These are the frames in which a reviewer measured one, since a median of all would hide them.
    Without any, they are all that have one.
    """
    measured = {
        index: frame
        for index, frame in frames.items()
        if frame.stage == "expanded" and not frame.lengths.keys().isdisjoint(names)
    }
    reviewed = {i: f for i, f in measured.items() if not f.reviewer_lengths.isdisjoint(names)}
    return reviewed or measured


def _summarise_length(frames: Mapping[int, ValveMeasures], name: str, unit: str) -> dict[str, Any]:
    if not (selected := list(select_frames(frames, name).values())):
        return {}
    values = np.array([frame.lengths[name] for frame in selected])
    summary = {f"{name}_{unit}": np.median(values), f"{name}_source": selected[0].get_source(name)}
    if intervals := [frame.intervals[name] for frame in selected if name in frame.intervals]:
        summary[f"{name}_ci95_{unit}"] = np.median(intervals)
    return summary | (
        {f"{name}_swing_{unit}": _compute_robust_range(values)} if len(values) > 1 else {}
    )


def _summarise_angles(frames: Mapping[int, ValveMeasures]) -> dict[str, Any]:
    """The tilt, the asymmetry and the axis, from a reviewer's frames if there are any."""
    summary: dict[str, Any] = {}
    measured = select_frames(frames, *LENGTHS).values()
    height_frames = select_frames(frames, *HEIGHTS).values()
    reviewed = [frame for frame in height_frames if not frame.reviewer_lengths.isdisjoint(HEIGHTS)]
    for name in ("foreshortening_deg", "asymmetry_percent"):
        values = [frame.others[name] for frame in reviewed or measured if name in frame.others]
        summary |= {name: np.median(values)} if values else {}
    if height_frames:
        summary["heights_tilt_corrected"] = all(frame.is_tilt_corrected for frame in height_frames)
    if axes_deg := [frame.others["axis_deg"] for frame in measured]:
        summary["axis_deg"] = np.degrees(np.angle(np.exp(1j * np.radians(axes_deg)).mean()))
    return summary


def _summarise_tip_travel(
    frames: Mapping[int, ValveMeasures], spacing: tuple[float, float], unit: str
) -> dict[str, Any]:
    summary = {}
    for end in ("inflow", "outflow"):
        name = f"{end}_width"
        lines = np.array([frame.callipers[name] for frame in select_frames(frames, name).values()])
        for side, tips in zip(("left", "right"), lines.T if len(lines) > 1 else (), strict=False):
            points = np.column_stack([tips.real * spacing[1], tips.imag * spacing[0]])
            main_direction = np.linalg.eigh(np.cov(points.T))[1][:, -1]
            summary[f"{end}_{side}_tip_travel_{unit}"] = _compute_robust_range(
                points @ main_direction
            )
    return summary


def summarise_frames(
    frames: Mapping[int, ValveMeasures], spacing: tuple[float, float], unit: str
) -> dict[str, Any]:
    """Each measure's median, source and range over the expanded frames, and the corners' motion.

    Whatever describes a length comes from the same frames as that length.
    """
    summary: dict[str, Any] = {}
    for name in (*LENGTHS, *DEPTHS):
        summary |= _summarise_length(frames, name, unit)
    summary |= _summarise_angles(frames)
    if any(summary.get(f"{name}_source") == "reviewer" for name in HEIGHTS):
        # The two heights may come from different frames.
        summary.pop("asymmetry_percent", None)
        heights = [summary[key] for name in HEIGHTS if (key := f"{name}_{unit}") in summary]
        if len(heights) == 2:
            summary["asymmetry_percent"] = 100 * (max(heights) / min(heights) - 1)
    if inflow_frames := select_frames(frames, "inflow_width"):
        widest = max(inflow_frames, key=lambda index: frames[index].lengths["inflow_width"])
        summary["maximum_extension_frame"] = widest + 1
        summary[f"maximum_inflow_width_{unit}"] = frames[widest].lengths["inflow_width"]
    return summary | _summarise_tip_travel(frames, spacing, unit)


def summarise_legacy_rims(
    frames: Mapping[int, ValveMeasures], spacing: tuple[float, float], unit: str
) -> dict[str, Any]:
    """The summary that release 0.4.0 gave for its rims, which may have been signed.

    Only the lengths are the reviewer's. Every other value is pooled over all frames.
    """
    pooled = {i: dataclasses.replace(f, reviewer_lengths=frozenset()) for i, f in frames.items()}
    keys = {f"{name}_{suffix}" for name in (*LENGTHS, *DEPTHS) for suffix in (unit, "source")}
    lengths = {
        key: value for key, value in summarise_frames(frames, spacing, unit).items() if key in keys
    }
    return summarise_frames(pooled, spacing, unit) | lengths
