"""Locates the guide catheter, the branches and the stents along the whole pullback.

Each function takes the frames of one interval that has no gap. None marks a frame without a
prediction.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from thv_jax.lumen.tracing.intervals import fill_short_holes, find_intervals
from thv_jax.lumen.tracing.prediction import LumenPrediction

Predictions = Sequence[LumenPrediction | None]

_DEFAULT_FRAME_SPACING_MM = 0.2  # sizes neighbourhoods only; no reported length uses it
_NEARBY_MM = 2.0  # frames within this distance show much the same vessel
_BORE_TOLERANCE = 0.05  # of the guide catheter's area
_WEAK_BRANCH_PROBABILITY = 0.05  # too low to flag a frame, but extends a flagged branch
_MAX_OSTIUM_EXTENSION_MM = 1.2  # beyond the frames that clearly show the branch
_ENLARGED_AREA_RATIO = (
    1.05  # a lumen this many times the median area nearby may include part of a branch
)
_MIN_MAJOR_OSTIUM_MM = 1.0  # a shorter ostium is of a branch too small to change the vessel's size
_MAX_BLOOD_GAP_FRAMES = 2  # frames; blood does not clear and come back any faster
_MIN_STENT_MM = 3.0  # stents are 8 mm or more, but blood or the pullback's end may hide part
_SINGLE_FRAME_STENT_PROBABILITY = 0.99  # the probability at which one image suffices


@dataclasses.dataclass(frozen=True)
class Segment:
    """An interval of the pullback that lies in the guide catheter, at a branch or in a stent."""

    kind: str  # guide_catheter, major_branch, minor_branch or stent
    frames: range  # their indices


def _count_frames(length_mm: float, frame_spacing_mm: float | None) -> int:
    return int(
        np.clip(np.ceil(length_mm / (frame_spacing_mm or _DEFAULT_FRAME_SPACING_MM) - 1e-6), 1, 100)
    )


def _mark_flag(predictions: Predictions, flag: str) -> np.ndarray:
    return np.array(
        [bool(prediction and flag in prediction.flags) for prediction in predictions], bool
    )


def _compute_relative_areas(predictions: Predictions) -> np.ndarray:
    return np.array(
        [
            prediction.radii_px @ prediction.radii_px if prediction else np.nan
            for prediction in predictions
        ]
    )


def _dilate_within(marked: np.ndarray, allowed: np.ndarray, max_steps: int) -> np.ndarray:
    """Extends each interval of `marked` frames by up to `max_steps` `allowed` frames."""
    for _ in range(max_steps):
        padded = np.pad(marked, 1)
        adjacent = padded[:-2] | padded[2:]
        reached = allowed & adjacent
        marked = marked | reached
    return marked


def mark_guide_catheter(predictions: Predictions) -> np.ndarray:
    """Whether each frame lies in the guide catheter.

    Once the imaging catheter has been pulled into the guide, it stays there. So the guide is the
    longest interval from one end of the pullback in which at least as many frames show it as show a
    clear vessel of another size. Its soft tip has no braid and is harder to recognise, so adjoining
    frames of the same bore count as guide too.
    """
    if not (shows_guide := _mark_flag(predictions, "guide_catheter")).any():
        return shows_guide
    areas, inside = _compute_relative_areas(predictions), np.zeros(len(predictions), bool)
    same_bore = np.abs(areas / np.median(areas[shows_guide]) - 1) < _BORE_TOLERANCE
    clear = ~same_bore & [bool(prediction and not prediction.flags) for prediction in predictions]
    for direction in (1, -1):  # images do not record the pullback's direction
        vote_margin = np.cumsum((shows_guide.astype(int) - clear)[::direction])
        # The guide can only be at the end that is nearer to the frames that show it.
        nearer = np.argmax(shows_guide[::direction]) <= np.argmax(shows_guide[::-direction])
        best = np.flatnonzero(
            shows_guide[::direction] & (vote_margin >= max(vote_margin.max(), 0)) & nearer
        )
        inside[::direction][: best.max(initial=-1) + 1] = True
    for interval in find_intervals(inside | same_bore):
        inside[interval] = inside[interval].any()
    return inside


def mark_branch_ostia(
    predictions: Predictions, frame_spacing_mm: float | None, threshold: float
) -> np.ndarray:
    """The frames whose probability of a branch passes `threshold`, and the rest of its ostium.

    Past the carina the two lumens merge into one smooth oval, which a single frame cannot tell from
    a wide vessel. So a flag extends along frames that are enlarged or have a weak branch
    probability.
    """
    probability = np.array(
        [prediction.branch_probability if prediction else 0 for prediction in predictions]
    )
    if not (flagged := probability > threshold).any():
        return flagged
    half_width, areas = (
        max(_count_frames(_NEARBY_MM, frame_spacing_mm), 2),
        _compute_relative_areas(predictions),
    )
    known, enlarged = np.flatnonzero(np.isfinite(areas)), np.zeros(len(areas), bool)
    padded = np.pad(areas[known], half_width, "edge")
    nearby = np.lib.stride_tricks.sliding_window_view(padded, 2 * half_width + 1)
    enlarged[known] = areas[known] > _ENLARGED_AREA_RATIO * np.median(nearby, axis=1)
    candidates = enlarged | (probability > _WEAK_BRANCH_PROBABILITY)
    return _dilate_within(
        flagged, candidates, _count_frames(_MAX_OSTIUM_EXTENSION_MM, frame_spacing_mm)
    )


def mark_stented_frames(predictions: Predictions, frame_spacing_mm: float | None) -> np.ndarray:
    """Whether each frame lies in a stent. Short intervals that show none are filled.

    Images without a frame spacing may be unrelated, so there one clear frame is enough.
    """
    shows_stent = np.array(
        [bool(prediction and prediction.shows_stent) for prediction in predictions], bool
    )
    min_frame_count = min(_count_frames(_MIN_STENT_MM, frame_spacing_mm), len(predictions))
    inside = np.zeros(len(predictions), bool)
    for interval in find_intervals(
        fill_short_holes(shows_stent, _count_frames(_NEARBY_MM, frame_spacing_mm))
    ):
        inside[interval] = len(interval) >= min_frame_count and shows_stent[interval].mean() >= 0.5
    if not frame_spacing_mm:
        inside |= shows_stent & [
            bool(prediction and prediction.stent_probability > _SINGLE_FRAME_STENT_PROBABILITY)
            for prediction in predictions
        ]
    return inside


def find_segments(
    predictions: Predictions, frame_spacing_mm: float | None, threshold: float
) -> list[Segment]:
    """All segments, in order. `threshold` is the probability above which a branch counts."""
    guide = mark_guide_catheter(predictions)
    in_vessel = [
        None if in_guide else prediction
        for prediction, in_guide in zip(predictions, guide, strict=True)
    ]
    min_major_frames = _count_frames(_MIN_MAJOR_OSTIUM_MM, frame_spacing_mm)
    segments = [
        *(Segment("guide_catheter", interval) for interval in find_intervals(guide)),
        *(
            Segment("stent", interval)
            for interval in find_intervals(
                mark_stented_frames(in_vessel, frame_spacing_mm) & ~guide
            )
        ),
        *(
            Segment(
                "major_branch" if len(interval) >= min_major_frames else "minor_branch", interval
            )
            for interval in find_intervals(
                fill_short_holes(mark_branch_ostia(in_vessel, frame_spacing_mm, threshold), 1)
            )
        ),
    ]
    return sorted(segments, key=lambda segment: segment.frames.start)


def mark_segment_frames(segments: Sequence[Segment], frame_count: int, *kinds: str) -> np.ndarray:
    """Whether each of `frame_count` frames lies in a segment of one of these kinds."""
    inside = np.zeros(frame_count, bool)
    for segment in segments:
        inside[segment.frames] |= segment.kind in kinds
    return inside


def compute_pullback_flags(
    predictions: Predictions, segments: Sequence[Segment]
) -> list[tuple[str, ...]]:
    """Each frame's flags, once the segments are known."""
    guide = mark_segment_frames(segments, len(predictions), "guide_catheter")
    ostia = mark_segment_frames(segments, len(predictions), "major_branch", "minor_branch")
    # Dense blood can resemble a wall next to the catheter, with a low predicted uncertainty.
    blood = fill_short_holes(_mark_flag(predictions, "poor_flush"), _MAX_BLOOD_GAP_FRAMES)
    flags: list[tuple[str, ...]] = []
    for prediction, in_guide, at_ostium, in_blood in zip(
        predictions, guide, ostia, blood, strict=True
    ):
        if not prediction or in_guide:
            flags.append(("guide_catheter",) if prediction else ())
            continue
        # In mid-vessel, a frame that looks like the guide shows something that hides the wall.
        frame_flags = [
            flag for flag in prediction.flags if flag not in ("guide_catheter", "side_branch")
        ]
        if at_ostium:
            frame_flags = [
                "side_branch",
                *(flag for flag in frame_flags if flag not in ("uncertain", "outlier")),
            ]
        flags.append(tuple(frame_flags) or ("uncertain",) * bool(prediction.flags or in_blood))
    return flags
