"""The lumen's area along one acquisition: the input of every longitudinal measurement."""

import dataclasses
import functools
from collections.abc import Mapping

import numpy as np

from thv_jax.io.limits import MAX_SPACING_MM
from thv_jax.results.tables import Row

# One missing frame is interpolated, as is an interval too short to hide a lesion.
_GAP_STEPS, _MIN_GAP_MM = 2.5, 0.5
# A minimum is omitted if low-confidence frames could make it more than this many times too large.
_MINIMUM_TOLERANCE = 1.1
_WORST_CASE_FACTOR = 0.2  # a low-confidence area may be too large by this × its uncertainty
_ROUNDING_MM = 1e-6
MISSING_FRAMES = "Frames are missing"


def compute_median_step(positions: np.ndarray) -> float:
    """The median distance from one frame to the next."""
    steps = np.sort(np.diff(positions))
    return float(steps[steps > 0][(np.count_nonzero(steps > 0) - 1) // 2]) if steps.any() else 1.0


def find_gaps(positions: np.ndarray, frame_spacing_mm: float | None) -> np.ndarray:
    """For each frame but the last, whether a gap that is too long to interpolate follows it."""
    steps = np.diff(positions)
    is_large_step = steps > _GAP_STEPS * compute_median_step(positions)
    if not frame_spacing_mm:
        return np.asarray(is_large_step)
    steps_mm = steps * frame_spacing_mm
    return np.asarray((is_large_step & (steps_mm > _MIN_GAP_MM)) | (steps_mm > MAX_SPACING_MM))


@dataclasses.dataclass(frozen=True)
class Reference:
    """The index of a lesion's or a stent's reference frame on one side, or why there is none."""

    index: int | None
    missing_reason: str = ""
    by_reviewer: bool = False

    def shift_index(self, offset: int) -> Reference:
        return self if self.index is None else dataclasses.replace(self, index=self.index + offset)


@dataclasses.dataclass(frozen=True)
class Profile:
    """Each array has a value for every frame of the acquisition. Indices count from its start."""

    areas: np.ndarray  # NaN where there is no contour, and in the guide catheter
    diameters: np.ndarray  # the mean through the centroid
    flagged: np.ndarray  # a flagged frame is never a reference
    confident: np.ndarray  # whether its area can be the minimum, flagged or not
    uncertainties: np.ndarray  # the uncertainty of a flagged frame's area, as a fraction; else 0
    in_guide: np.ndarray
    at_major_branch: np.ndarray
    stented: np.ndarray
    frame_positions: np.ndarray  # in frame spacings
    frame_spacing_mm: float | None
    unit: str
    first_frame: int = 1  # the number of the acquisition's first frame
    proximal_first: bool = False

    @functools.cached_property
    def gaps(self) -> np.ndarray:
        return find_gaps(self.frame_positions, self.frame_spacing_mm)

    @functools.cached_property
    def positions_mm(self) -> np.ndarray:
        return self.frame_positions * (self.frame_spacing_mm or np.nan)

    @functools.cached_property
    def widths_mm(self) -> np.ndarray:
        """The length of vessel that each frame represents: half way to each neighbour."""
        steps = np.where(
            self.gaps, compute_median_step(self.frame_positions), np.diff(self.frame_positions)
        )
        steps = np.pad(steps, 1, "edge") if len(steps) else np.ones(2)
        return np.asarray(steps[:-1] + steps[1:]) / 2 * (self.frame_spacing_mm or np.nan)

    @functools.cached_property
    def interpolated_areas(self) -> np.ndarray:
        """The areas, interpolated across flagged frames unless those are confident and narrower.

        A branch's ostium enlarges the lumen, which must not count as the healthy area.
        """
        known = ~self.flagged if not self.flagged.all() else self.confident
        if not known.any():
            return np.full(len(known), np.nan)
        interpolated = np.interp(
            self.frame_positions, self.frame_positions[known], self.areas[known]
        )
        return np.where(self.confident, np.fmin(interpolated, self.areas), interpolated)

    def find_narrowest(self, frames: range) -> int | None:
        """The narrowest confident frame, with each flagged area enlarged by its uncertainty."""
        areas = np.where(self.confident, self.areas * (1 + self.uncertainties), np.inf)[frames]
        return frames[areas.argmin()] if np.isfinite(areas).any() else None

    def find_possibly_narrower(self, frames: range, narrowest: int) -> np.ndarray:
        """The indices of the low-confidence frames that could hide a clearly smaller lumen.

        One such frame alone does not count, because no vessel narrows for a single frame.
        """
        min_areas = self.areas * np.exp(-_WORST_CASE_FACTOR * self.uncertainties)
        smaller = ~self.confident & (min_areas * _MINIMUM_TOLERANCE < self.areas[narrowest])
        padded = np.pad(smaller, 1, constant_values=True)
        return frames.start + np.flatnonzero((smaller & (padded[:-2] | padded[2:]))[frames])

    def find_reference(
        self, end: int, direction: int, search_mm: float, barriers: Mapping[str, np.ndarray]
    ) -> Reference:
        """The largest unflagged frame within `search_mm` of index `end`, on one side of it.

        The search stops at a major branch, the guide catheter and each of `barriers`, which maps a
        description to a mask of frames. There is no result if the search would cross a gap.
        """
        barriers = {
            "the guide catheter": self.in_guide,
            "a major branch": self.at_major_branch,
            **barriers,
        }
        onward = np.arange(end + direction, len(self.areas) if direction > 0 else -1, direction)
        distances_mm = np.abs(self.positions_mm - self.positions_mm[end])
        in_range = onward[distances_mm[onward] <= search_mm + _ROUNDING_MM]
        blocked = np.any(list(barriers.values()), axis=0)
        searched = in_range[~np.logical_or.accumulate(blocked[in_range])]
        passed = np.append(end, searched)
        if np.pad(self.gaps, 1)[passed[distances_mm[passed] < search_mm] + (direction > 0)].any():
            return Reference(None, MISSING_FRAMES)
        if len(candidates := searched[~self.flagged[searched]]):
            return Reference(int(candidates[self.areas[candidates].argmax()]))
        if len(searched) < len(in_range):
            barrier = next(name for name, mask in barriers.items() if mask[in_range[len(searched)]])
            return Reference(None, f"No clear frame before {barrier}")
        if len(in_range) == len(onward):
            return Reference(None, "No clear frame before the pullback's end")
        return Reference(None, f"No clear frame within {search_mm:g} mm")

    def summarise_extent(self, frames: range) -> Row:
        """The ends and length of `frames`, as summary keys. There is no length across a gap."""
        first, last = frames[0], frames[-1]
        row: Row = {"first_frame": first + self.first_frame, "last_frame": last + self.first_frame}
        if self.frame_spacing_mm:
            row |= {"start_mm": self.positions_mm[first], "end_mm": self.positions_mm[last]}
            if not self.gaps[max(first - 1, 0) : last + 1].any():
                row["length_mm"] = self.widths_mm[frames].sum()
        return row

    def summarise_frame(self, index: int, name: str, area_name: str = "") -> Row:
        """One frame's lumen, as the keys of a summary that start with `name`."""
        row = {
            f"{area_name or name + '_area'}_{self.unit}2": self.areas[index],
            f"{name}_frame": index + self.first_frame,
            f"{name}_diameter_{self.unit}": self.diameters[index],
        }
        position = {f"{name}_position_mm": self.positions_mm[index]}
        return row | position if self.frame_spacing_mm else row

    def summarise_references(self, before: Reference, after: Reference) -> Row:
        """The references at a lower and a higher index, as the distal and the proximal one."""
        distal, proximal = (after, before) if self.proximal_first else (before, after)
        row: Row = {}
        for side, reference in (("distal", distal), ("proximal", proximal)):
            if reference.index is None:
                row[f"{side}_missing_reason"] = reference.missing_reason
            else:
                row |= self.summarise_frame(reference.index, f"{side}_reference")
                row[f"{side}_reference_source"] = "reviewer" if reference.by_reviewer else "model"
        return row
