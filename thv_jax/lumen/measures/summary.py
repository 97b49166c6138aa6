"""The summary of one acquisition of a pullback, within a range of its frames."""

from collections.abc import Sequence

import numpy as np

from thv_jax.lumen.measures.lesions import Lesion, summarise_lesion
from thv_jax.lumen.measures.profile import Profile
from thv_jax.lumen.tracing.intervals import find_intervals
from thv_jax.results.tables import Row

_LESION_EXTENT_KEYS = ("length_mm", "first_frame", "last_frame")
_MAX_LISTED_ITEMS = 5
FRAME_SPACING_REMEDY = "Give --frame_spacing_mm."


def _format_frame_numbers(profile: Profile, indices: np.ndarray) -> str:
    """Lists these frames by their numbers, as in "3 to 7, 12"."""
    intervals = find_intervals(np.isin(np.arange(len(profile.areas)), indices))
    ends = [
        dict.fromkeys(str(interval[end] + profile.first_frame) for end in (0, -1))
        for interval in intervals
    ]
    return ", ".join(map(" to ".join, ends[:_MAX_LISTED_ITEMS])) + ", …" * (
        len(intervals) > _MAX_LISTED_ITEMS
    )


def _summarise_minimum(profile: Profile, frame_range: range, notes: list[str]) -> Row:
    if (narrowest := profile.find_narrowest(frame_range)) is None:
        if np.isfinite(profile.areas[frame_range]).any():
            notes.append(
                "Every frame is flagged, so there is no minimal lumen area. Review the frames."
            )
        else:
            notes.append(
                "Every frame is left out or in the guide catheter, so there is no minimal lumen "
                "area."
            )
        return {}
    unit, min_area = profile.unit, profile.areas[narrowest]
    row = profile.summarise_frame(narrowest, "minimal_area", "minimal_area")
    if len(possibly_narrower := profile.find_possibly_narrower(frame_range, narrowest)):
        row = {f"minimal_area_at_most_{unit}2": min_area}
        notes.append(
            f"The wall is unclear in frames {_format_frame_numbers(profile, possibly_narrower)}, "
            "which may be the narrowest, so there is no minimal lumen area. It is at most "
            f"{min_area:.2f} {unit}². Accept, correct or exclude those frames."
        )
    elif profile.flagged[narrowest]:
        notes.append(
            f"The minimal lumen area is in frame {narrowest + profile.first_frame}, which is "
            "flagged. Review it."
        )
    if len(narrower := frame_range.start + np.flatnonzero(profile.areas[frame_range] < min_area)):
        lowest = narrower[profile.areas[narrower].argmin()]
        row[f"minimal_flagged_area_{unit}2"] = profile.areas[lowest]
        notes.append(
            f"{len(narrower)} flagged frame(s) are narrower than {min_area:.2f} {unit}², down to "
            f"{profile.areas[lowest]:.2f} {unit}² at frame {lowest + profile.first_frame}. Review "
            "them."
        )
    return row


def _summarise_lesions(profile: Profile, lesions: Sequence[Lesion], notes: list[str]) -> Row:
    """The list of lesions, and the numbers of the tightest one as top-level keys."""
    rows = [summarise_lesion(profile, lesion) for lesion in lesions]
    for lesion, lesion_row in zip(lesions, rows, strict=True):
        notes += [
            f"The lesion at frame {lesion.narrowest + profile.first_frame} has no {side} "
            f"reference: {reason[0].lower()}{reason[1:]}."
            for side in ("distal", "proximal")
            if lesion.complete and (reason := lesion_row.get(f"{side}_missing_reason"))
        ]
    row: Row = {}
    if lesions:
        areas = np.nan_to_num([profile.areas[lesion.narrowest] for lesion in lesions], nan=np.inf)
        tightest = rows[int(areas.argmin())]
        for key, value in tightest.items():
            if key in _LESION_EXTENT_KEYS or key.startswith("minimal_area"):
                row[f"lesion_{key}"] = value
            elif "_reference_" in key or "stenosis" in key:
                row[key] = value
    return row | {"lesion_count": len(rows), "lesions": rows}


def summarise_profile(profile: Profile, frame_range: range, lesions: Sequence[Lesion]) -> Row:
    """The minimal lumen area in `frame_range`, `lesions`, the length, the volume and notes."""
    notes: list[str] = []
    summary = _summarise_minimum(profile, frame_range, notes)
    if not profile.confident[frame_range].any():
        return {"notes": notes}
    if (gaps := profile.gaps[frame_range[:-1]]).any():
        after = frame_range.start + np.flatnonzero(gaps)[:_MAX_LISTED_ITEMS] + profile.first_frame
        notes.append(
            f"The frames' numbers leave {gaps.sum()} gap(s), after frame "
            f"{', '.join(map(str, after))}. The minimum is of the frames that are there, and "
            "whatever would reach across a gap is left out."
        )
    if not profile.frame_spacing_mm:
        notes.append(
            "The frame pitch is unknown, so references, stenosis, lesion length and volume are "
            f"left out. {FRAME_SPACING_REMEDY}"
        )
        return {**summary, "notes": notes}

    summary |= _summarise_lesions(profile, lesions, notes)
    vessel = frame_range.start + np.flatnonzero(~profile.in_guide[frame_range])
    widths_mm = profile.widths_mm[vessel]
    summary["length_mm"] = np.ptp(profile.positions_mm[vessel]) + widths_mm[[0, -1]].mean()
    if profile.unit == "mm" and not gaps.any():
        summary["volume_mm3"] = (profile.interpolated_areas[vessel] * widths_mm).sum()
    if flagged := int(profile.flagged[vessel].sum()):
        notes.append(
            f"Lesion length and volume bridge {flagged} flagged frame(s) by interpolation."
        )
    return {**summary, "notes": notes}
