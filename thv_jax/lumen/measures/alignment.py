"""Aligns two pullbacks of one vessel. Positions are in mm, and grow towards proximal."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from thv_jax.errors import UserError
from thv_jax.lumen.tracing.intervals import find_intervals
from thv_jax.results.tables import Row

LandmarkPair = tuple[float, float]  # one landmark's position before, and after

# The heart moves the catheter along the vessel, so two pullbacks never agree more closely.
_BRANCH_TOLERANCE_MM = 1.5
_MIN_OVERLAP_FRACTION = 0.5  # of the shorter pullback: short overlaps match by chance
# An alignment scores 1 for each pair of branches, and loses this for each branch that
# only one of the pullbacks shows.
_UNMATCHED_COST = 0.3
# It also scores 1 for each such length of untreated vessel whose two profiles differ by a factor of
# e less than unrelated profiles would.
_LENGTH_PER_POINT_MM = 12.0
_MISMATCH_FLOOR = 0.03  # the heartbeat alone makes two profiles differ by this fraction of the area
_CHANCE_SCORE = 1.0  # any one branch can be paired with any other, even in another vessel
_MIN_SCORE_LEAD = 1.5  # the best alignment's margin over every other, and over chance
_MIN_DISTINCT_SHIFT_MM = 3.0  # alignments that differ by less count as one
MAX_MISMATCH = 0.2  # of the logarithm of the native areas: above it, the vessels differ
_SCALE_LIMITS = (0.5, 2.0)  # how much two pullbacks' distances between landmarks may differ
_MAX_INTERPOLATION_MM = 4.0  # over flagged or missing frames: a major branch's ostium


@dataclasses.dataclass(frozen=True)
class AreaProfile:
    """A pullback's lumen areas, in order from distal to proximal."""

    frames: np.ndarray  # frame numbers, from 1
    positions_mm: np.ndarray
    areas_mm2: np.ndarray  # NaN where it is not known
    stented: np.ndarray
    branches_mm: np.ndarray  # the middle of each ostium

    def interpolate_areas(self, positions_mm: np.ndarray) -> np.ndarray:
        """The interpolated areas at these positions, which are NaN beyond the pullback's ends."""
        return np.asarray(
            np.interp(positions_mm, self.positions_mm, self.areas_mm2, np.nan, np.nan)
        )


def build_area_profile(
    summary: Row, rows: Sequence[Row], flags: Sequence[Sequence[str]]
) -> AreaProfile:
    """Builds the profile from a result's summary, the rows of its frames.csv and their flags."""
    columns = ("frame", "position_mm", "area_mm2")
    frames, positions, areas = np.array([[row.get(c) for c in columns] for row in rows], float).T
    positions *= -1 if summary.get("proximal_first") else 1
    first, last = summary["frame_range"]
    in_range = (frames >= first) & (frames <= last) & np.isfinite(positions)
    in_range &= ["guide_catheter" not in frame_flags for frame_flags in flags]
    order = np.flatnonzero(in_range)[np.argsort(positions[in_range], kind="stable")]
    minima = [row.get("minimal_area_frame") for row in (summary, *summary.get("lesions", ()))]
    trusted = np.array([not frame_flags for frame_flags in flags]) | np.isin(
        frames, list(filter(None, minima))
    )
    known_indices = order[(trusted & np.isfinite(areas))[order]]
    if len(known_indices) < 2:
        raise UserError(
            f"Too few frames are unflagged to compare: {len(known_indices)}, and 2 are needed. "
            "Review them."
        )

    def mark_segment_kinds(*kinds: str) -> np.ndarray:
        inside = np.zeros(len(frames), bool)
        for segment in summary.get("segments", ()):
            within = (frames >= segment["first_frame"]) & (frames <= segment["last_frame"])
            inside |= within & (segment["kind"] in kinds)
        return inside[order]

    sorted_positions = positions[order]
    interpolated_areas = np.interp(
        sorted_positions, positions[known_indices], areas[known_indices], np.nan, np.nan
    )
    gaps_mm = np.append(np.diff(positions[known_indices]), 0)[
        np.searchsorted(positions[known_indices], sorted_positions) - 1
    ]
    interpolated_areas[(gaps_mm > _MAX_INTERPOLATION_MM) & ~np.isin(order, known_indices)] = np.nan
    # Results of release 0.3.0 have flags, but no segments.
    at_ostium = mark_segment_kinds("major_branch", "minor_branch") | [
        "side_branch" in flags[i] for i in order
    ]
    branches = np.array([sorted_positions[ostium].mean() for ostium in find_intervals(at_ostium)])
    return AreaProfile(
        frames[order].astype(int),
        sorted_positions,
        interpolated_areas,
        mark_segment_kinds("stent"),
        branches,
    )


def map_positions(positions_mm: np.ndarray, pairs: Sequence[LandmarkPair]) -> np.ndarray:
    """Maps positions in the pullback after to those in the pullback before.

    They are interpolated linearly between the landmarks, and only shifted beyond them.
    """
    before, after = np.transpose(sorted(pairs))
    return np.asarray(positions_mm + np.interp(positions_mm, after, before - after))


def are_landmarks_consistent(pairs: Sequence[LandmarkPair]) -> bool:
    """Whether the landmarks have the same order and similar distances in both pullbacks."""
    before, after = np.diff(sorted(pairs), axis=0).T
    min_scale, max_scale = _SCALE_LIMITS
    fits = (after > min_scale * before - _BRANCH_TOLERANCE_MM) & (
        after < max_scale * before + _BRANCH_TOLERANCE_MM
    )
    return bool((fits & (before > 0) & (after > 0)).all())


def _match_nearest_branches(
    before: AreaProfile, after: AreaProfile, shift_mm: float
) -> tuple[LandmarkPair, ...]:
    """The branches that are each other's nearest, once `after` is shifted."""
    distances_mm = np.abs(before.branches_mm[:, None] - after.branches_mm - shift_mm)
    nearest = (distances_mm == distances_mm.min(axis=0)) & (
        distances_mm == distances_mm.min(axis=1, keepdims=True)
    )
    rows, columns = np.nonzero(nearest & (distances_mm <= _BRANCH_TOLERANCE_MM))
    return tuple(
        zip(before.branches_mm[rows].tolist(), after.branches_mm[columns].tolist(), strict=True)
    )


def _compute_native_log_areas(
    before: AreaProfile, after: AreaProfile, pairs: Sequence[LandmarkPair]
) -> np.ndarray:
    """The logarithms of both areas, [2, n], wherever both are known and no stent lies after.

    The median of each is subtracted, because a treated vessel widens as a whole.
    """
    areas = np.log(
        [before.interpolate_areas(map_positions(after.positions_mm, pairs)), after.areas_mm2]
    )
    areas = areas[:, np.isfinite(areas).all(axis=0) & ~after.stented]
    return np.asarray(areas - np.median(areas, axis=1, keepdims=True) if areas.size else areas)


def _compute_mismatch(first: np.ndarray, second: np.ndarray) -> float:
    differences = second - first
    return float(np.abs(differences - np.median(differences)).mean()) if len(first) else 0.0


def compute_native_mismatch(
    before: AreaProfile, after: AreaProfile, pairs: Sequence[LandmarkPair]
) -> float:
    """How much the areas outside stents differ, as the mean absolute logarithm of their ratio."""
    return _compute_mismatch(*_compute_native_log_areas(before, after, pairs))


def _score_alignment(
    before: AreaProfile, after: AreaProfile, pairs: Sequence[LandmarkPair], matched_count: int
) -> float:
    """The score of the alignment `pairs`, of which `matched_count` are branches."""
    positions = map_positions(after.positions_mm, pairs)
    start = max(positions[0], before.positions_mm[0])
    end = min(positions[-1], before.positions_mm[-1])
    if end - start < _MIN_OVERLAP_FRACTION * min(np.ptp(before.positions_mm), np.ptp(positions)):
        return -np.inf
    branches = np.concatenate([before.branches_mm, map_positions(after.branches_mm, pairs)])
    unmatched = np.count_nonzero((branches >= start) & (branches <= end)) - 2 * matched_count
    profiles = _compute_native_log_areas(before, after, pairs)
    if (mismatch := _compute_mismatch(*profiles)) > MAX_MISMATCH:
        return -np.inf
    # Two uniform tubes agree at any shift, so agreement is relative to the areas' variation.
    chance_mismatch = np.hypot(*np.abs(profiles).sum(axis=1)) / max(profiles.shape[1], 1)
    native_mm = profiles.shape[1] * np.median(np.diff(after.positions_mm))
    log_similarity = np.log((chance_mismatch + _MISMATCH_FLOOR) / (mismatch + _MISMATCH_FLOOR))
    return float(
        matched_count
        - _UNMATCHED_COST * unmatched
        + log_similarity * native_mm / _LENGTH_PER_POINT_MM
    )


def match_branches(before: AreaProfile, after: AreaProfile) -> list[LandmarkPair]:
    """The branches that both pullbacks show, paired using the untreated vessel's area profile.

    Every other shift competes with the best pairing, even one at which no branches meet. So
    branches that are equally spaced by chance cannot outweigh a mismatch of the areas.

    Raises:
        UserError: If no pairing leads all others by `_MIN_SCORE_LEAD`.
    """
    shifts = (before.branches_mm[:, None] - after.branches_mm).ravel()
    pairings = {_match_nearest_branches(before, after, shift) for shift in shifts}
    scores = {
        pairing: _score_alignment(before, after, pairing, len(pairing))
        for pairing in sorted(pairings)
        if are_landmarks_consistent(pairing)
    }
    best = max(scores, key=scores.__getitem__, default=None)
    if best:
        min_shift, max_shift = (before.positions_mm[[0, -1]] - after.positions_mm[[-1, 0]]).tolist()
        for shift in np.arange(min_shift, max_shift, _BRANCH_TOLERANCE_MM / 2).tolist():
            scores.setdefault(((shift, 0.0),), _score_alignment(before, after, [(shift, 0.0)], 0))
        other_scores = [
            score
            for pairing, score in scores.items()
            if abs(_compute_mean_shift(pairing) - _compute_mean_shift(best))
            > _MIN_DISTINCT_SHIFT_MM
        ]
        if scores[best] >= max([_CHANCE_SCORE, *other_scores]) + _MIN_SCORE_LEAD:
            return list(best)
    raise UserError(
        f"The pullbacks show {len(before.branches_mm)} and {len(after.branches_mm)} branches, "
        "which do not align them unambiguously. Find a landmark in both, such as a branch or "
        "calcium, and give its two frames as --landmarks=BEFORE:AFTER."
    )


def _compute_mean_shift(pairs: Sequence[LandmarkPair]) -> float:
    return float(np.mean([before - after for before, after in pairs]))
