"""Decides which peaks of the network's heat map are struts, by whether they lie on one surface.

A stent is a smooth tube, so neighbouring struts lie at about the same distance from the lumen's
wall, within a frame and from one frame to the next. Reverberations, macrophages and clumps of blood
look like struts, but lie at any depth. A low peak is therefore selected if its neighbours agree
with it, and an isolated peak has to be high.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from thv_jax.lumen.geometry import compute_centroid, compute_wall_points, interpolate_radii
from thv_jax.lumen.tracing.prediction import LumenPrediction

_NEIGHBOUR_FRAMES = 3  # on each side: about one ring of a stent
_NEIGHBOUR_RAD = 0.6  # the standard deviation of the angular kernel that weights neighbours
# Two struts' distances from the wall differ by about this fraction of the stent's radius, and by
# the second fraction more for each radian between them.
_DEPTH_TOLERANCE, _DRIFT_PER_RAD = 0.03, 0.05
# A peak with this much agreement keeps the network's own odds. It is also what a peak without any
# neighbour gets, through a prior that weighs a fifth of one clear strut.
_NEUTRAL_AGREEMENT, _PRIOR_WEIGHT = 0.27, 0.2
_A_LINE_TURNS = 1 / 200  # the angular resolution of the heat map


@dataclasses.dataclass(frozen=True)
class _Peaks:
    """One frame's peaks, as seen from the lumen's centroid."""

    angles: np.ndarray
    beyond_wall: np.ndarray  # in pixels; negative inside the lumen
    weights: np.ndarray  # 1 for a clear strut, and less for a faint one
    mean_radius: float


def _compute_odds(probability: np.ndarray | float) -> np.ndarray:
    complement = np.asarray(1 - probability).clip(min=1e-9)
    odds: np.ndarray = probability / complement
    return odds


def compute_min_peak_height(threshold: float) -> float:
    """The lowest peak that could still pass `threshold`, if all its neighbours agreed with it."""
    odds = float(_compute_odds(threshold)) * _NEUTRAL_AGREEMENT
    return odds / (1 + odds)


def _describe_peaks(prediction: LumenPrediction | None) -> _Peaks | None:
    if not prediction or prediction.strut_peaks is None or not len(prediction.strut_peaks):
        return None
    turns, radii, heights = prediction.strut_peaks.T
    wall = compute_wall_points(prediction.radii_px)
    centroid = compute_centroid(wall)
    points = radii * np.exp(2j * np.pi * turns) - centroid
    angles, distances = np.angle(points), np.abs(points)
    beyond_wall = distances - interpolate_radii(wall - centroid, angles)
    return _Peaks(angles, beyond_wall, np.minimum(2 * heights, 1) ** 2, float(distances.mean()))


def _compute_agreement(frame_peaks: _Peaks, neighbours: Sequence[_Peaks]) -> np.ndarray:
    """For each peak, the weighted fraction of the peaks around it that lie at its own depth.

    Neighbouring frames can only raise it, because a directory's images may be unrelated.
    """
    angles, beyond_wall, weights = (
        np.concatenate([getattr(peaks, name) for peaks in (frame_peaks, *neighbours)])
        for name in ("angles", "beyond_wall", "weights")
    )
    angle_differences = np.abs((frame_peaks.angles[:, None] - angles + np.pi) % (2 * np.pi) - np.pi)
    votes = weights * np.exp(-((angle_differences / _NEIGHBOUR_RAD) ** 2) / 2)
    np.fill_diagonal(votes, 0)  # no peak votes for itself
    tolerance = max(frame_peaks.mean_radius, 1e-6) * (
        _DEPTH_TOLERANCE + _DRIFT_PER_RAD * angle_differences
    )
    agreeing_votes = votes * np.exp(
        -(((frame_peaks.beyond_wall[:, None] - beyond_wall) / tolerance) ** 2) / 2
    )
    frame_agreement, neighbourhood_agreement = (
        (agreeing_votes[:, :voter_count].sum(axis=1) + _PRIOR_WEIGHT * _NEUTRAL_AGREEMENT)
        / (votes[:, :voter_count].sum(axis=1) + _PRIOR_WEIGHT)
        for voter_count in (len(frame_peaks.angles), len(angles))
    )
    return np.asarray(np.maximum(frame_agreement, neighbourhood_agreement))


def _find_specks(
    peaks: np.ndarray, is_selected: np.ndarray, agreement: np.ndarray, peaks_in_lumen: np.ndarray
) -> np.ndarray:
    """The peaks in the lumen in front of a selected peak of higher agreement on their A-line.

    Metal would hide that peak, so they are specks in front of a strut and its shadow.
    """
    turns, radii = peaks[:, 0], peaks[:, 1]
    same_line = np.abs((turns[:, None] - turns + 0.5) % 1 - 0.5) < _A_LINE_TURNS
    behind = same_line & is_selected & (radii > radii[:, None]) & (agreement > agreement[:, None])
    return np.asarray(peaks_in_lumen & behind.any(axis=1))


def select_struts(
    predictions: Sequence[LumenPrediction | None], threshold: float
) -> tuple[LumenPrediction | None, ...]:
    """Consecutive frames' predictions, with `strut_candidates` chosen from their `strut_peaks`.

    A peak's odds are multiplied by its agreement with its neighbours, relative to a neutral one.
    It is selected if the resulting probability is above `threshold`, unless it is a speck.
    """
    peaks, selected = [_describe_peaks(prediction) for prediction in predictions], list(predictions)
    for index, (prediction, frame_peaks) in enumerate(zip(predictions, peaks, strict=True)):
        if not prediction or prediction.strut_peaks is None:
            continue
        is_selected = np.zeros(0, bool)
        if frame_peaks:
            nearby = peaks[max(index - _NEIGHBOUR_FRAMES, 0) : index + _NEIGHBOUR_FRAMES + 1]
            agreement = _compute_agreement(
                frame_peaks, [other for other in nearby if other and other is not frame_peaks]
            )
            odds = _compute_odds(prediction.strut_peaks[:, 2]) * agreement / _NEUTRAL_AGREEMENT
            is_selected = odds > _compute_odds(threshold)
            is_selected &= ~_find_specks(
                prediction.strut_peaks,
                is_selected,
                agreement,
                peaks_in_lumen=frame_peaks.beyond_wall < 0,
            )
        selected[index] = dataclasses.replace(
            prediction, strut_candidates=prediction.strut_peaks[is_selected, :2]
        )
    return tuple(selected)
