"""Measurements from radii or areas alone. Lengths are in the unit of the input."""

import dataclasses
from typing import Any

import numpy as np

from thv_jax.lumen.geometry import (
    compute_centroid,
    compute_wall_points,
    interpolate_radii,
    resample_radii,
)
from thv_jax.lumen.measures.lesions import find_lesions
from thv_jax.lumen.measures.profile import Profile
from thv_jax.lumen.measures.summary import summarise_profile

_CONTOUR_POINT_COUNT = 400


@dataclasses.dataclass(frozen=True)
class CrossSection:
    """One frame's lumen. Diameters are chords through its centroid, not through the catheter."""

    area: float
    min_diameter: float
    max_diameter: float
    mean_diameter: float
    eccentricity: float  # (longest − shortest) / longest


def measure_cross_section(radii: np.ndarray) -> CrossSection:
    """Measures the smooth contour through evenly spaced radii.

    Args:
        radii: [n] distances from the catheter's axis to the wall, in any unit of length. Ray k
            points k/n of a turn clockwise from the top.

    Returns:
        The `area` in that unit squared, `min_diameter`, `max_diameter` and `mean_diameter` in that
        unit, and the `eccentricity`. All are 0 for an empty contour.
    """
    wall = compute_wall_points(resample_radii(radii, _CONTOUR_POINT_COUNT))
    area = float((wall.conj() * np.roll(wall, -1)).imag.sum() / 2)  # the shoelace formula
    if area <= 0:
        return CrossSection(0.0, 0.0, 0.0, 0.0, 0.0)
    centroid_radii = interpolate_radii(
        wall - compute_centroid(wall),
        np.arange(_CONTOUR_POINT_COUNT) * 2 * np.pi / _CONTOUR_POINT_COUNT,
    )
    chords = (
        centroid_radii[: _CONTOUR_POINT_COUNT // 2] + centroid_radii[_CONTOUR_POINT_COUNT // 2 :]
    )
    shortest, longest = float(chords.min()), float(chords.max())
    return CrossSection(area, shortest, longest, float(chords.mean()), 1 - shortest / longest)


def measure_pullback(
    areas: np.ndarray,
    flagged: np.ndarray,
    frame_spacing_mm: float | None,
    unit: str,
    first_frame: int = 1,
    places: np.ndarray | None = None,
    proximal_first: bool = False,
    major_branches: np.ndarray | None = None,
) -> dict[str, Any]:
    """Finds the minimal lumen area and, given the frame spacing, every lesion, from areas alone.

    Areas do not say why a frame is flagged, so every flagged frame has low confidence: its area is
    interpolated, and if several in a row are clearly narrower than the rest, there is no minimum.

    Args:
        areas: [frames] lumen areas in `unit` squared. NaN marks a frame without a contour.
        flagged: [frames] booleans, true for the frames that need review.
        frame_spacing_mm: The distance between frames, or None if it is unknown.
        unit: "mm" or "px". It is the suffix of the result's keys.
        first_frame: The number of the first frame.
        places: [frames] positions in frame spacings, if they are not 0, 1, 2 and so on.
        proximal_first: Whether the frames are ordered from proximal to distal.
        major_branches: [frames] booleans, true at the ostia of major branches. The search for a
            reference stops there.

    Returns:
        The summary's keys, as docs/pullbacks.md defines them. A value that cannot be computed is
        absent, and `notes` gives the reason.
    """
    areas, all_false = np.asarray(areas, float), np.zeros(len(areas), bool)
    flagged = np.asarray(flagged, bool) | np.isnan(areas)
    profile = Profile(
        areas=areas,
        diameters=2 * np.sqrt(areas / np.pi),
        flagged=flagged,
        confident=~flagged,
        uncertainties=np.zeros(len(areas)),
        in_guide=all_false,
        at_major_branch=all_false if major_branches is None else np.asarray(major_branches, bool),
        stented=all_false,
        frame_positions=np.arange(len(areas)) if places is None else places,
        frame_spacing_mm=frame_spacing_mm,
        unit=unit,
        first_frame=first_frame,
        proximal_first=proximal_first,
    )
    return summarise_profile(profile, range(len(areas)), find_lesions(profile))
