"""The lesions of a pullback: local minima of its area, each compared with its own segment."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from thv_jax.lumen.measures.profile import MISSING_FRAMES, Profile, Reference
from thv_jax.lumen.settings import LesionEdit
from thv_jax.lumen.tracing.intervals import find_intervals
from thv_jax.results.tables import Row

REFERENCE_SEARCH_MM = 10.0  # from the lesion's end, as the consensus definition has it
_LESION_AREA_FRACTION = 0.8  # of the healthy area, below which a frame is part of a lesion
_MIN_LENGTH_MM = 0.45  # a shorter narrowing is a segmentation error
_NOT_SEARCHED = Reference(None)


@dataclasses.dataclass(frozen=True)
class Lesion:
    """A narrowing and its references. Frames are given by their indices."""

    frames: range
    narrowest: int
    anchor: int  # identifies it in edits: the frame that a reviewer chose, or else `narrowest`
    before: Reference = _NOT_SEARCHED  # at a lower index
    after: Reference = _NOT_SEARCHED  # at a higher index
    entry_index: int | None = None  # of the reviewer's entry for it in `Case.references`
    added: bool = False  # whether it exists only because of that entry
    confident: bool = True  # False if a low-confidence frame is, or may be, its minimum
    complete: bool = True  # False if a gap hides part of it or of its references

    def shift_indices(self, offset: int) -> Lesion:
        """The same lesion, with indices that count from `offset` frames earlier."""
        return dataclasses.replace(
            self,
            frames=range(self.frames.start + offset, self.frames.stop + offset),
            narrowest=self.narrowest + offset,
            anchor=self.anchor + offset,
            before=self.before.shift_index(offset),
            after=self.after.shift_index(offset),
        )


def _find_interval_around(marked: np.ndarray, index: int, offset: int = 0) -> range:
    """The interval of marked frames around `index`. `marked` starts at frame `offset`."""
    interval = next(
        (interval for interval in find_intervals(marked) if index - offset in interval), None
    )
    return (
        range(interval.start + offset, interval.stop + offset)
        if interval
        else range(index, index + 1)
    )


def _mark_bounding_branches(profile: Profile, narrowest: int) -> np.ndarray:
    """The frames at major branches that bound the segment of the lesion at `narrowest`.

    A minimum within a branch's ostium belongs to the segment at the nearer end of that ostium, or
    to the narrower segment if it lies half way.
    """
    bounding = profile.at_major_branch.copy()
    ostium, areas = (
        _find_interval_around(bounding, narrowest),
        np.pad(profile.interpolated_areas, 1, "edge"),
    )
    before = narrowest - ostium[0], areas[ostium.start]
    after = ostium[-1] - narrowest, areas[ostium.stop + 1]
    first, last = (ostium[0], narrowest) if before < after else (narrowest, ostium[-1])
    bounding[first : last + 1] = False
    return bounding


def _find_tightest_narrowing(profile: Profile, search_range: range) -> Lesion | None:
    """The tightest narrowing in `search_range` with a wider vessel on both sides, so no taper."""
    areas = profile.interpolated_areas[search_range]
    healthy = np.minimum(np.maximum.accumulate(areas), np.maximum.accumulate(areas[::-1])[::-1])
    narrow_indices = np.flatnonzero(
        (areas < _LESION_AREA_FRACTION * healthy) & profile.confident[search_range]
    )
    if not len(narrow_indices):
        return None
    narrowest = search_range[
        narrow_indices[(areas * (1 + profile.uncertainties[search_range]))[narrow_indices].argmin()]
    ]
    return Lesion(_find_extent(profile, narrowest, search_range, np.inf), narrowest, narrowest)


def _find_extent(profile: Profile, index: int, search_range: range, default_area: float) -> range:
    """The narrow frames of `search_range` around `index`.

    `default_area` is used as the healthy area if the vessel widens on neither side.
    """
    # A branch changes the vessel's size, so the healthy area is taken from this side of it.
    segment = _find_interval_around(
        ~_mark_bounding_branches(profile, index)[search_range], index, search_range.start
    )
    areas, middle = profile.interpolated_areas[segment], index - segment.start
    sides = (areas[: middle + 1].max(), areas[middle:].max())
    recovered = [side for side in sides if areas[middle] < _LESION_AREA_FRACTION * side]
    narrow = areas < _LESION_AREA_FRACTION * min(recovered, default=default_area)
    return _find_interval_around(narrow, index, segment.start)


def _find_narrowings(profile: Profile) -> list[Lesion]:
    lesions, unsearched = [], find_intervals(~profile.in_guide)
    while unsearched:
        search_range = unsearched.pop()
        if search_range and (lesion := _find_tightest_narrowing(profile, search_range)):
            if profile.widths_mm[lesion.frames].sum() > _MIN_LENGTH_MM:
                lesions.append(lesion)
            unsearched += [
                range(search_range.start, lesion.frames[0]),
                range(lesion.frames.stop, search_range.stop),
            ]
    return lesions


def _mark_frames(profile: Profile, lesions: Sequence[Lesion]) -> np.ndarray:
    mask = np.zeros(len(profile.areas), bool)
    for lesion in lesions:
        mask[lesion.frames] = True
    return mask


def _make_reviewer_reference(profile: Profile, frame: int) -> Reference:
    index = frame - profile.first_frame
    if 0 <= index < len(profile.areas) and np.isfinite(profile.areas[index]):
        return Reference(index, by_reviewer=True)
    return Reference(None, f"The chosen frame, {frame}, is left out", by_reviewer=True)


def _make_pair_lesion(profile: Profile, pair: tuple[int, int], entry_index: int) -> Lesion | None:
    """The lesion between a pair of reference frames, which is how release 0.4.0 stored an edit."""
    first, last = (frame - profile.first_frame for frame in sorted(pair))
    inside = range(first + 1, last)
    if not (first >= 0 and last < len(profile.areas)):
        return None
    if (narrowest := profile.find_narrowest(inside)) is None:
        return None
    before, after = (_make_reviewer_reference(profile, frame) for frame in sorted(pair))
    narrow = profile.interpolated_areas[inside] < _LESION_AREA_FRACTION * np.fmin(
        *profile.areas[[first, last]]
    )
    frames, complete = (
        _find_interval_around(narrow, narrowest, inside.start),
        not profile.gaps[first:last].any(),
    )
    return Lesion(frames, narrowest, narrowest, before, after, entry_index, complete=complete)


def _make_added_lesion(profile: Profile, index: int, occupied: np.ndarray) -> Lesion:
    """The narrowing around `index`, outside the `occupied` frames of other lesions.

    It is that frame alone if the vessel is not narrow there, or narrows on into another lesion.
    """
    frames = _find_extent(
        profile, index, _find_interval_around(~occupied & ~profile.in_guide, index), 0.0
    )
    narrowest = profile.find_narrowest(frames)
    if narrowest is None or occupied[max(frames.start - 1, 0) : frames.stop + 1].any():
        frames, narrowest = range(index, index + 1), index
    return Lesion(frames, narrowest, index, added=True)


def _assign_references(
    profile: Profile, lesion: Lesion, in_lesions: np.ndarray, entry: LesionEdit | None = None
) -> Lesion:
    """`lesion` with the references of `entry`. The other sides are as they would be without it."""
    # A stented lumen is no measure of the native vessel's size.
    stented = profile.stented & ~profile.stented[lesion.narrowest]
    barriers = {"another lesion": in_lesions, "a stent": stented}
    first, last = lesion.frames[0], lesion.frames[-1]
    touches_gap = profile.gaps[max(first - 1, 0) : last + 1].any()
    references = [
        Reference(None, MISSING_FRAMES)
        if touches_gap
        else profile.find_reference(end, direction, REFERENCE_SEARCH_MM, barriers)
        for end, direction in ((first, -1), (last, 1))
    ]
    # If a branch cuts one side short, its largest frame is still diseased, and is no reference.
    min_area = profile.areas[lesion.narrowest] / _LESION_AREA_FRACTION
    areas = [np.nan if side.index is None else profile.areas[side.index] for side in references]
    if any(area > min_area for area in areas):
        references = [
            Reference(None, "The vessel is still narrow on that side") if area <= min_area else side
            for side, area in zip(references, areas, strict=True)
        ]
    chosen_frames = (entry.before, entry.after) if entry else (None, None)
    before, after = (
        automatic if frame is None else _make_reviewer_reference(profile, frame)
        for automatic, frame in zip(references, chosen_frames, strict=True)
    )
    complete = not touches_gap and MISSING_FRAMES not in (
        before.missing_reason,
        after.missing_reason,
    )
    return dataclasses.replace(lesion, before=before, after=after, complete=complete)


def _match_narrowing(narrowings: Sequence[Lesion], index: int, added: bool) -> Lesion | None:
    """The narrowing that contains `index`.

    A corrected frame may have left its narrowing, so an adjoining one also matches, unless `added`.
    """
    matches = [narrowing for narrowing in narrowings if index in narrowing.frames]
    if not added:
        matches += [
            narrowing
            for narrowing in narrowings
            if index in (narrowing.frames.start - 1, narrowing.frames.stop)
        ]
    return matches[0] if matches else None


def find_lesions(
    profile: Profile, entries: Sequence[LesionEdit | tuple[int, int]] = ()
) -> list[Lesion]:
    """Every lesion of the acquisition, in order. It needs the frame spacing.

    `entries` is `Case.references`. A `LesionEdit` changes or adds one lesion and leaves the others
    as they are. A pair of frames replaces the lesions between them.
    """
    if not profile.frame_spacing_mm:
        return []
    narrowings, lesions = _find_narrowings(profile), []
    for entry_index, pair in enumerate(entries):
        if isinstance(pair, tuple) and (lesion := _make_pair_lesion(profile, pair, entry_index)):
            lesions.append(lesion)
            narrowings = [
                narrowing
                for narrowing in narrowings
                if not min(pair) <= narrowing.narrowest + profile.first_frame <= max(pair)
                and lesion.narrowest not in narrowing.frames
            ]
    in_lesions = _mark_frames(profile, narrowings + lesions)
    for entry_index, entry in enumerate(entries):
        if isinstance(entry, tuple):
            continue
        if not 0 <= (index := entry.frame - profile.first_frame) < len(profile.areas):
            continue  # it belongs to another acquisition
        if lesion := _match_narrowing(narrowings, index, entry.added):
            narrowings.remove(lesion)
        else:
            lesion = _make_added_lesion(profile, index, _mark_frames(profile, narrowings + lesions))
        lesion = dataclasses.replace(lesion, anchor=index, entry_index=entry_index)
        lesions.append(_assign_references(profile, lesion, in_lesions, entry))
    lesions += [_assign_references(profile, narrowing, in_lesions) for narrowing in narrowings]
    return [
        dataclasses.replace(
            lesion,
            confident=bool(profile.confident[lesion.narrowest])
            and not len(profile.find_possibly_narrower(lesion.frames, lesion.narrowest)),
        )
        for lesion in sorted(lesions, key=lambda lesion: lesion.narrowest)
    ]


def summarise_lesion(profile: Profile, lesion: Lesion) -> Row:
    """A lesion's numbers. Those that cannot be given are left out."""
    extent = profile.summarise_extent(lesion.frames)
    row = extent if "length_mm" in extent else {}  # an end may lie in a gap
    row |= profile.summarise_references(lesion.before, lesion.after)
    references = [side.index for side in (lesion.before, lesion.after) if side.index is not None]
    if lesion.confident:
        row |= profile.summarise_frame(lesion.narrowest, "minimal_area", "minimal_area")
    if lesion.confident and lesion.complete and references:
        for name, sizes in (("area", profile.areas), ("diameter", profile.diameters)):
            size_ratio = sizes[lesion.narrowest] / sizes[references].mean()
            row[f"{name}_stenosis_percent"] = 100 * (1 - size_ratio)
    if len(references) == 2:
        row["reference_distance_mm"] = np.ptp(profile.positions_mm[references])
    by_reviewer = lesion.before.by_reviewer or lesion.after.by_reviewer
    return row | {
        "source": "reviewer" if lesion.added else "model",
        "references": "user" if by_reviewer else "automatic",
        "in_stent": bool(profile.stented[lesion.narrowest]),
    }
