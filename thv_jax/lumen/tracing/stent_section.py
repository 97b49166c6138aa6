"""A stent in one cross-section: its contour, and how far each strut is from the wall."""

import dataclasses

import numpy as np

from thv_jax.lumen.geometry import (
    RAYS,
    compute_centroid,
    compute_wall_points,
    interpolate_radii,
    resample_radii,
)

_ORDERS = np.arange(1, 7)  # the contour is a Fourier series in the angle, of these orders
# How far the stent's shape may differ from the lumen's at each order, as a fraction of the radius:
# a little if the struts lie at the wall, and more for each fraction of the radius between them.
_PRIOR_SIGMA, _PRIOR_SIGMA_PER_OFFSET = 0.03 / _ORDERS, 0.5 / _ORDERS**2.5
_STRUT_SCATTER = 0.012  # of the radius, about the smooth contour
_ITERATION_COUNT = 5  # of reweighting, in which struts behind the contour lose weight
_MIN_STRUTS = 4  # three would fix a circle, and leave nothing to check it by
_MAX_GAP_RAD = np.pi  # with no strut in half of the turn, the contour is unconstrained
_POINT_COUNT = 2 * RAYS
_ANGLES = 2 * np.pi * np.arange(_POINT_COUNT) / _POINT_COUNT


@dataclasses.dataclass(frozen=True, eq=False)
class StentSection:
    """The struts of one frame and the contour through them. Lengths are in pixels."""

    struts: np.ndarray  # [n, (turns clockwise from the top, radius)]
    wall_distances_px: np.ndarray  # positive in the lumen, and negative under a cover
    radii_px: np.ndarray | None = None  # of the contour on each ray, if enough struts show
    area_px2: float | None = None


def _compute_harmonics(angles: np.ndarray) -> np.ndarray:
    phases = angles[:, None] * _ORDERS
    return np.column_stack([np.ones(len(angles)), np.cos(phases), np.sin(phases)])


_HARMONICS = _compute_harmonics(_ANGLES)


def _fit_contour(struts: np.ndarray, wall: np.ndarray) -> np.ndarray:
    """The radii at `_ANGLES` of a smooth contour through the inner layer of struts.

    Both arguments are complex points around the lumen's centroid. Where no strut shows, the contour
    follows the lumen's shape, and the more loosely the further the struts are from the wall.
    """
    lumen, angles = interpolate_radii(wall, _ANGLES), np.angle(struts)
    size = max(float(np.median(np.abs(struts))), 1e-6)
    wall_offset = float(np.abs(np.abs(struts) - interpolate_radii(wall, angles)).mean() / size)
    shape = (
        np.einsum("pk,p", _HARMONICS, lumen) * np.r_[1, np.full(2 * len(_ORDERS), 2)] / _POINT_COUNT
    )
    # New tissue and thrombus shape the lumen, so a deep stent is rounder than it.
    shape[1:] *= np.tile(np.exp(-wall_offset * _ORDERS**2 / 2), 2)
    prior_sigma = np.r_[1, np.tile(_PRIOR_SIGMA + wall_offset * _PRIOR_SIGMA_PER_OFFSET, 2)]
    basis, weights = _compute_harmonics(angles), np.ones(len(struts))
    targets = np.abs(struts) - basis @ shape
    for remaining in range(_ITERATION_COUNT)[::-1]:
        # Strongly regularised at first, so that the contour cannot alternate between two layers.
        scatter = _STRUT_SCATTER * 1.5**remaining
        weighted = basis.T * weights
        change = np.linalg.solve(
            weighted @ basis + np.diag((scatter / prior_sigma) ** 2), weighted @ targets
        )
        residuals = (targets - basis @ change) / (size * _STRUT_SCATTER)
        weights = 1 / (1 + (residuals / np.where(residuals > 0, 2, 8)) ** 2) ** 2
    return np.asarray(np.maximum(np.einsum("pk,k", _HARMONICS, shape + change), 0))


def measure_struts(struts: np.ndarray, lumen_radii_px: np.ndarray) -> StentSection:
    """Measures [n ≥ 1, (turns, radius)] struts against the lumen's radii."""
    radii = resample_radii(lumen_radii_px, _POINT_COUNT)
    wall, angles = compute_wall_points(radii), 2 * np.pi * struts[:, 0]
    points = struts[:, 1] * np.exp(1j * angles)
    sides, from_corners = np.roll(wall, -1) - wall, points[:, None] - wall
    projections = ((from_corners * sides.conj()).real / np.maximum(np.abs(sides) ** 2, 1e-12)).clip(
        0, 1
    )
    in_lumen = struts[:, 1] < np.interp(angles, _ANGLES, radii, period=2 * np.pi)
    distances = np.abs(from_corners - projections * sides).min(axis=1) * np.where(in_lumen, 1, -1)

    centroid = compute_centroid(wall)
    sorted_angles = np.sort(np.angle(points - centroid))
    widest_gap = np.diff(sorted_angles, append=sorted_angles[0] + 2 * np.pi).max()
    if len(struts) < _MIN_STRUTS or widest_gap > _MAX_GAP_RAD:
        return StentSection(struts, distances)
    fitted = _fit_contour(points - centroid, wall - centroid)
    on_rays = interpolate_radii(centroid + compute_wall_points(fitted), _ANGLES[::2])
    return StentSection(struts, distances, on_rays, float(np.pi * np.mean(fitted**2)))
