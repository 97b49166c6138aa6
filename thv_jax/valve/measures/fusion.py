"""Temporal fusion of a cine's frames: presence, stages and smoothed outlines."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from thv_jax.valve.tracing.outline import Outline
from thv_jax.valve.tracing.views import STAGES

# Costs and scores are in natural logarithms of odds.
_MAX_FRAME_LOGIT = 4.0  # caps a frame's weight, because adjacent frames' errors are correlated
# The same for presence. It exceeds the cost of two transitions, so one high-confidence frame can
# differ from its neighbours.
_MAX_PRESENCE_LOGIT = 8.0
_TRANSITION_COST = 3.0  # between states, so that one outlier frame changes nothing
_SMOOTHING_S = 0.08  # a Gaussian's sigma; it keeps four fifths of a heartbeat's amplitude
# An outline whose expected error is over this fraction of its width cannot show a heartbeat. It is
# smoothed over a longer time in proportion, up to this many times as long.
_MAX_RELATIVE_ERROR, _MAX_SMOOTHING_FACTOR = 0.01, 6.0
_MAX_WIDTH_RATIO = 1.2  # a neighbour that differs in width by this factor is left out of the mean
# A valve that widens by this factor in this time is still opening. A heartbeat changes it by less.
_GROWTH, _GROWTH_S = 1.04, 0.5


def _decode_viterbi(scores: np.ndarray, allowed: np.ndarray) -> list[int]:
    """Viterbi's algorithm, for `scores` [frame, state] and `allowed` changes [from, to]."""
    costs = np.where(allowed, _TRANSITION_COST * (1 - np.eye(len(allowed))), np.inf)
    total, backpointers = scores[0], []
    for frame in scores[1:]:
        options = total[:, None] - costs
        backpointers.append(options.argmax(axis=0))
        total = options.max(axis=0) + frame
    path = [int(total.argmax())]
    for backpointer in reversed(backpointers):
        path.append(int(backpointer[path[-1]]))
    return path[::-1]


def decode_presence(logits: Sequence[float | None]) -> list[bool]:
    """Which frames show a valve, from each one's log-odds. None is a frame with no candidate."""
    if not logits:
        return []
    scores_by_frame = np.array([-_MAX_FRAME_LOGIT if value is None else value for value in logits])
    scores = np.column_stack(
        [
            np.zeros(len(scores_by_frame)),
            scores_by_frame.clip(-_MAX_PRESENCE_LOGIT, _MAX_PRESENCE_LOGIT),
        ]
    )
    path = _decode_viterbi(scores, np.ones((2, 2), bool))
    return [bool(state) and value is not None for state, value in zip(path, logits, strict=True)]


def drop_distant_candidates(
    logits: Sequence[float | None], outlines: Sequence[Outline | None]
) -> list[float | None]:
    """Each frame's logit, or None for a low-confidence candidate that is far from the valve.

    Otherwise `decode_presence` would accept an artery elsewhere in the image, just because the
    neighbouring frames show a valve.
    """
    pairs = list(enumerate(zip(logits, outlines, strict=True)))
    confident = {
        index: outline
        for index, (logit, outline) in pairs
        if outline and logit is not None and logit > 0
    }
    result, indices = list(logits), np.array(list(confident))
    for index, (_, outline) in pairs if confident else ():
        if outline and index not in confident:
            sides = confident[int(indices[np.abs(indices - index).argmin()])].sides
            if abs(outline.sides.mean() - sides.mean()) > np.abs(sides - sides.mean()).max():
                result[index] = None
    return result


def _compute_mean_width(outline: Outline) -> float:
    left, right = outline.sides.T
    widths = abs(right - left)
    return float(widths.mean())


def _count_growing_frames(widths: np.ndarray, times_s: np.ndarray) -> int:
    """How many of the first frames come before the width has stopped growing."""
    if len(widths) < 3:
        return 0
    medians = np.median(np.lib.stride_tricks.sliding_window_view(widths, 3), axis=1)
    widths = np.concatenate([widths[:1], medians, widths[-1:]])  # a running median removes outliers
    for first in range(len(widths)):
        # Near the end the interval extends backwards, since a few frames cannot show a plateau.
        start = min(first, int(np.searchsorted(times_s, times_s[-1] - _GROWTH_S)))
        interval = widths[
            start : max(np.searchsorted(times_s, times_s[start] + _GROWTH_S, "right"), start + 3)
        ]
        if (
            np.median(interval[-3:]) <= _GROWTH * interval[0]
            and np.median(widths[first:]) <= _GROWTH * widths[first]
        ):
            return first
    return len(widths)


def decode_stages(
    outlines: Sequence[Outline], balloon_logits: Sequence[float], times_s: np.ndarray
) -> list[str]:
    """The stage of each frame of one valve, in an order that is possible.

    A valve may be recaptured while it deploys, but not once it has expanded. It has not expanded
    while a balloon fills it, whose logits are `balloon_logits`, nor while it is still growing.
    """
    probabilities = np.exp([outline.stage_scores for outline in outlines])
    on_balloon = probabilities[:, 2] / (1 + np.exp(-np.clip(balloon_logits, -30, 30)))
    probabilities += np.outer(on_balloon, (0, 1, -1))
    scores = np.log(
        probabilities / probabilities.max(axis=1, keepdims=True) + np.exp(-_MAX_FRAME_LOGIT)
    )
    allowed = np.array([[1, 1, 1], [1, 1, 1], [0, 0, 1]], bool)
    names = [STAGES[1 + state] for state in _decode_viterbi(scores, allowed)]
    if "expanded" in names:
        first = names.index("expanded")
        growing_count = _count_growing_frames(
            np.array(list(map(_compute_mean_width, outlines[first:]))), times_s[first:]
        )
        names[first : first + growing_count] = ["deploying"] * growing_count
    return names


def stabilise_valve_count(outlines: Sequence[Outline]) -> list[Outline]:
    """The outlines with `several` decided over time, so that it does not flicker."""
    several = decode_presence([outline.several for outline in outlines])
    return [
        dataclasses.replace(outline, several=1.0 if has_several else -1.0)
        for outline, has_several in zip(outlines, several, strict=True)
    ]


def align_orientations(outlines: Sequence[Outline]) -> list[Outline]:
    """One valve's outlines, with the inflow at the same end and their mean orientation logit."""
    aligned = [outlines[0]]
    for outline in outlines[1:]:
        aligned.append(
            outline if (outline.axis / aligned[-1].axis).real > 0 else outline.swap_ends()
        )
    mean_logit = float(np.mean([outline.ends_evidence for outline in aligned]))
    return [dataclasses.replace(outline, ends_evidence=mean_logit) for outline in aligned]


def smooth_outlines(outlines: Sequence[Outline], times_s: np.ndarray) -> list[Outline]:
    """Smooths the outlines' shape over time. Each keeps its own position and angle.

    A neighbour's weight is a Gaussian of the time between them, over its expected error squared.
    """
    centres = np.array([outline.sides[[0, -1]].mean() for outline in outlines])[:, None, None]
    axes = np.array([outline.axis for outline in outlines])[:, None, None]
    shapes = (np.array([outline.sides for outline in outlines]) - centres) / axes
    tilts, errors, widths = map(
        np.array,
        zip(*((o.tilt_deg, o.errors, _compute_mean_width(o)) for o in outlines), strict=True),
    )
    result, precisions = [], errors.mean(axis=1) ** -2.0
    for index, outline in enumerate(outlines):
        error_ratio = errors[index].mean() / widths[index] / _MAX_RELATIVE_ERROR
        sigma_s = _SMOOTHING_S * np.clip(error_ratio, 1, _MAX_SMOOTHING_FACTOR)
        bounds_s = times_s[index] + np.array([-3, 3]) * sigma_s
        neighbours = slice(*np.searchsorted(times_s, bounds_s))
        weights = precisions[neighbours] * np.exp(
            -(((times_s[neighbours] - times_s[index]) / sigma_s) ** 2) / 2
        )
        ratios = widths[neighbours] / widths[index]
        growth = np.log(ratios)
        weights *= abs(growth) < math.log(_MAX_WIDTH_RATIO)
        weights /= weights.sum()
        sides = centres[index] + axes[index] * np.einsum("i,ijk", weights, shapes[neighbours])
        result.append(
            dataclasses.replace(
                outline,
                sides=sides,
                tilt_deg=float(weights @ tilts[neighbours]),
                errors=weights @ errors[neighbours],
            )
        )
    return result
