"""Scores of masks, probability maps and radii, and statistics of those scores.

The scores take NumPy or JAX arrays with any batch axes, and work under `jit` and `vmap`. Importing
them does not import JAX.
"""

from thv_jax.metrics.centreline import centreline_dice
from thv_jax.metrics.distance import hausdorff, label_distances, surface_distances
from thv_jax.metrics.overlap import d2, overlap_scores
from thv_jax.metrics.probability import auroc, otsu, pkfp, threshold
from thv_jax.metrics.radial import area, area_error_percent, radial_error
from thv_jax.metrics.statistics import (
    among_observers,
    bland_altman,
    describe,
    paired,
    patient_interval,
    wilcoxon_below,
)

__all__ = [
    "among_observers",
    "area",
    "area_error_percent",
    "auroc",
    "bland_altman",
    "centreline_dice",
    "d2",
    "describe",
    "hausdorff",
    "label_distances",
    "otsu",
    "overlap_scores",
    "paired",
    "patient_interval",
    "pkfp",
    "radial_error",
    "surface_distances",
    "threshold",
    "wilcoxon_below",
]
