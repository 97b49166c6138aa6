"""Computes the flags that mark a frame for review, from its uncertainty and classes."""

from collections.abc import Mapping

import numpy as np

# The network's frame classes, in the order of its outputs.
FRAME_CLASSES = ("side_branch", "poor_flush", "guide_catheter")
_FIELD_EDGE = 0.985  # of the field's radius: a wall this far out may lie beyond it
_OUT_OF_VIEW_RAYS = 3  # fewer rays at the edge lose too little area to matter
_MIN_SPREAD_BINS = 0.75  # training targets are two depth bins wide
_BLOOD_UNCERTAINTY_FACTOR = 0.75  # of `max_doubt`: blood lowers the threshold


def compute_area_uncertainty(radii: np.ndarray, uncertainty: np.ndarray) -> float:
    """The fraction by which the area grows if every radius grows by its uncertainty."""
    return float(2 * (radii * uncertainty).sum() / max((radii**2).sum(), 1e-12))


def compute_excess_uncertainty(
    radii: np.ndarray, uncertainty: np.ndarray, depth_bins: int
) -> float:
    """The relative area uncertainty, without the spread that even a perfectly clear wall has.

    That spread is a large fraction of a small radius, and would flag every tight stenosis.
    """
    return compute_area_uncertainty(
        radii, np.maximum(uncertainty - _MIN_SPREAD_BINS / depth_bins, 0)
    )


def compute_frame_flags(
    radii: np.ndarray,
    uncertainty: np.ndarray,
    class_probabilities: Mapping[str, float],
    depth_bins: int,
    *,
    class_threshold: float,
    max_uncertainty: float,
) -> tuple[str, ...]:
    """The flags that a frame gets from its own image. Lengths are fractions of the field."""
    excess = compute_excess_uncertainty(radii, uncertainty, depth_bins)
    flags = [name for name in FRAME_CLASSES if class_probabilities[name] > class_threshold]
    if "poor_flush" in flags and excess <= _BLOOD_UNCERTAINTY_FACTOR * max_uncertainty:
        flags.remove("poor_flush")  # the wall shows clearly through it
    if (radii > _FIELD_EDGE).sum() >= _OUT_OF_VIEW_RAYS:
        # A guide catheter is far narrower than any field, so this wall is a vessel's.
        flags = [*(flag for flag in flags if flag != "guide_catheter"), "out_of_view"]
    return tuple(flags) or ("uncertain",) * (excess > max_uncertainty)
