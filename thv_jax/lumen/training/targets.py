"""Converts a labelled mask to the networks' training targets."""

import functools

import cv2
import numpy as np
from scipy import ndimage

from thv_jax.io.oct_geometry import OctGeometry
from thv_jax.lumen.geometry import (
    RAYS,
    compute_contour_points,
    convert_mask_to_radii,
    render_cross_section,
)

FINE_RAYS = 4 * RAYS


@functools.cache
def _compute_smoothing_matrix(knots: int) -> np.ndarray:
    """The matrix from fine radii to `RAYS` points of their least-squares closed cubic B-spline."""
    positions = np.arange(FINE_RAYS) * knots / FINE_RAYS
    basis = np.stack(
        [
            ndimage.map_coordinates(unit, [positions], mode="grid-wrap", prefilter=False)
            for unit in np.eye(knots)
        ],
        axis=1,
    )
    return np.asarray(basis[:: FINE_RAYS // RAYS] @ np.linalg.pinv(basis))


def compute_smoothed_radii(mask: np.ndarray, geometry: OctGeometry, knots: int) -> np.ndarray:
    """The paper's label: the polar contour, smoothed and resampled by a cubic B-spline.

    Waves with more than `knots` / 2 periods in a turn are removed, and slow ones stay as they are.
    """
    fine = convert_mask_to_radii(mask, geometry, FINE_RAYS)
    return np.asarray(np.maximum(np.einsum("ij,j", _compute_smoothing_matrix(knots), fine), 0))


def mark_main_vessel_rays(mask: np.ndarray, geometry: OctGeometry) -> np.ndarray:
    """False for the rays on which a label runs out into a side branch.

    A branch is an interval of the contour outside the lumen's largest inscribed circle that is
    either too narrow for a ball of three quarters of that size, or long and leaving the field.
    """
    size = 160
    lumen = (
        render_cross_section(mask.astype(np.uint8) * np.uint8(255), geometry, size) > 127
    ).view(np.uint8)
    clearance = cv2.distanceTransform(lumen, cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
    _, inner, _, centre = cv2.minMaxLoc(clearance)
    off_track = (clearance < 0.75 * inner).view(np.uint8)
    swept = (
        cv2.distanceTransform(off_track, cv2.DIST_L2, cv2.DIST_MASK_PRECISE) < 0.75 * inner + 0.5
    )
    section = OctGeometry("cartesian", (size, size))
    radii = convert_mask_to_radii(lumen > 0, section)
    distance = np.linalg.norm(compute_contour_points(radii) + section.centre - centre, axis=1)
    narrow = radii - convert_mask_to_radii(swept, section) > 0.45 * inner + 1
    leaving = (radii > 0.45 * size) & (distance > 1.9 * inner)
    # Tiled three times, so that a branch can cross the first ray.
    seeds, outside = np.tile(narrow | leaving, 3), np.tile(distance > 1.25 * inner, 3)
    return np.asarray(~ndimage.binary_propagation(seeds, mask=outside)[RAYS : 2 * RAYS])
