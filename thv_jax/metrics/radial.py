"""Scores of contours given as radii [..., rays], and of areas."""

import numpy as np

from thv_jax.metrics.arrays import Array, get_namespace
from thv_jax.metrics.overlap import count_pixels


def radial_error(predicted: Array, labelled: Array) -> Array:
    """The mean absolute difference of two contours' radii.

    Args:
        predicted: Radii [..., rays].
        labelled: Radii [..., rays], in the same unit.

    Returns:
        Errors [...], in the unit of the radii.
    """
    xp = get_namespace(predicted, labelled)
    return xp.abs(xp.subtract(predicted, labelled)).mean(axis=-1)


def area(mask: Array, spacing: Array = 1.0) -> Array:
    """The area of masks.

    Args:
        mask: Masks [..., H, W].
        spacing: The pixel size: a scalar, or [..., 2] between rows and between columns.

    Returns:
        Areas [...], in the square of `spacing`'s unit.
    """
    xp = get_namespace(mask, spacing)
    return count_pixels(xp.asarray(mask)) * xp.prod(xp.asarray(spacing) * xp.ones(2), axis=-1)


def area_error_percent(predicted: Array, labelled: Array) -> Array:
    """The relative error of an area: 100·|predicted − labelled| / labelled.

    Args:
        predicted: Areas [...].
        labelled: Areas [...], in the same unit.

    Returns:
        Percentages [...]. NaN where `labelled` is 0.
    """
    xp = get_namespace(predicted, labelled)
    with np.errstate(divide="ignore", invalid="ignore"):
        error = 100 * xp.abs(xp.subtract(predicted, labelled)) / labelled
    return xp.where(xp.asarray(labelled) > 0, error, xp.nan)
