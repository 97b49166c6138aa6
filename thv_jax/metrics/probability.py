"""Probability maps [..., H, W]: their AUROC, and three binarisation methods."""

import numpy as np

from thv_jax.metrics.arrays import Array, map_frames

_OTSU_BINS = 256


def auroc(probability: Array, label: Array) -> Array:
    """The area under the ROC curve over a frame's pixels.

    It is the probability that a label pixel ranks above a background pixel. Ties count half.

    Args:
        probability: Probability maps [..., H, W].
        label: Masks [..., H, W].

    Returns:
        Scores [...] in 0..1. NaN where the label is empty or full.
    """
    return map_frames(_compute_frame_auroc, "(h,w),(h,w)->()", np.float32, probability, label)


def _compute_frame_auroc(probability: np.ndarray, label: np.ndarray) -> float:
    positives = np.sort(probability[label.astype(bool, copy=False)])
    all_values = np.sort(probability, axis=None)
    positive_count, negative_count = len(positives), len(all_values) - len(positives)
    if not (positive_count and negative_count):
        return np.nan
    doubled_ranks = sum(
        int(all_values.searchsorted(positives, side).sum()) for side in ("left", "right")
    )
    return (doubled_ranks - positive_count**2) / (2 * positive_count * negative_count)


def threshold(probability: Array, level: float = 0.5) -> Array:
    """Binarises at a fixed level.

    Args:
        probability: Probability maps [..., H, W].
        level: The value that a foreground pixel exceeds.

    Returns:
        Boolean masks [..., H, W].
    """
    return probability > level


def otsu(probability: Array) -> Array:
    """Binarises each frame at Otsu's threshold on 256 bins, as scikit-image computes it.

    Args:
        probability: Probability maps [..., H, W].

    Returns:
        Boolean masks [..., H, W]. A constant map gives an empty mask.
    """
    return map_frames(_compute_otsu_mask, "(h,w)->(h,w)", np.bool_, probability)


def _compute_otsu_mask(probability: np.ndarray) -> np.ndarray:
    probability = probability.astype(np.result_type(probability, np.float32), copy=False)
    low, high = probability.min(), probability.max()
    edges = np.linspace(low, high, _OTSU_BINS + 1, dtype=probability.dtype)
    if not (np.diff(edges) > 0).all():
        return np.asarray(probability > (low + high) / 2)
    # Nearly every pixel is in the first bin, and only the rest need sorting.
    rest = np.sort(probability[probability >= edges[1]])
    below = (probability.size - len(rest) + rest.searchsorted(edges[1:-1])).astype(float)
    centres = (edges[:-1] + edges[1:]) / 2
    mass = np.cumsum(np.diff(below, prepend=0, append=probability.size) * centres)
    above = probability.size - below
    between_class_variance = (
        below * above * (mass[:-1] / below - (mass[-1] - mass[:-1]) / above) ** 2
    )
    return np.asarray(probability > centres[between_class_variance.argmax()])


def pkfp(probability: Array, k: Array) -> Array:
    """Keeps the `k` most probable pixels: the valve paper's prior knowledge of foreground pixels.

    Args:
        probability: Probability maps [..., H, W].
        k: The pixel count: a scalar, or [...]. Ties are broken in row-major order.

    Returns:
        Boolean masks [..., H, W], each with `k` pixels, or all if there are fewer.
    """
    return map_frames(_compute_pkfp_mask, "(h,w),()->(h,w)", np.bool_, probability, k)


def _compute_pkfp_mask(probability: np.ndarray, k: int) -> np.ndarray:
    flat, k = probability.ravel(), min(int(k), probability.size)
    if k <= 0:
        return np.zeros(probability.shape, bool)
    cutoff = np.partition(flat, flat.size - k)[flat.size - k]
    mask = flat > cutoff
    mask[np.flatnonzero(flat == cutoff)[: k - np.count_nonzero(mask)]] = True
    return np.asarray(mask.reshape(probability.shape))
