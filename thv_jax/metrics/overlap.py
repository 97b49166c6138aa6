"""Scores of the overlap of masks [..., H, W]."""

import numpy as np

from thv_jax.metrics.arrays import Array, get_namespace


def overlap_scores(prediction: Array, label: Array) -> dict[str, Array]:
    """Scores of the pixel-wise overlap of two masks.

    With TP, FP, FN and TN counted over pixels: Dice = 2TP / (2TP + FP + FN), Jaccard =
    TP / (TP + FP + FN), and a mask's AUROC is the mean of recall and specificity.

    Args:
        prediction: Masks [..., H, W].
        label: Masks [..., H, W].

    Returns:
        `dice`, `jaccard`, `precision`, `recall`, `accuracy` and `auroc_mask`, each [...] in 0..1.
        All but accuracy are NaN where the label is empty. An empty prediction of a label has an
        overlap of 0, so a missed frame lowers a mean instead of being omitted from it.
    """
    xp = get_namespace(prediction, label)
    prediction, label = xp.asarray(prediction, bool), xp.asarray(label, bool)
    counts = (count_pixels(mask) for mask in (prediction & label, prediction, label))
    return compute_overlap_from_counts(*counts, pixel_count=label.shape[-2] * label.shape[-1])


def count_pixels(mask: Array) -> Array:
    """The number of pixels that are set in each frame."""
    xp = get_namespace(mask)
    # NumPy counts a whole array many times faster than it counts along axes.
    return xp.asarray(xp.count_nonzero(mask, axis=(-2, -1) if mask.ndim > 2 else None))


def compute_overlap_from_counts(
    intersection: Array, predicted: Array, labelled: Array, *, pixel_count: int
) -> dict[str, Array]:
    """`overlap_scores` from the numbers of pixels in both masks, in each, and in the frame."""
    xp, union = get_namespace(intersection), predicted + labelled - intersection
    with np.errstate(invalid="ignore"):  # 0 / 0 is meant to give NaN
        recall, specificity = (
            intersection / labelled,
            (pixel_count - union) / (pixel_count - labelled),
        )
        scores = {
            "auroc_mask": (recall + specificity) / 2,
            "dice": 2 * intersection / (predicted + labelled),
            "jaccard": intersection / union,
            "precision": intersection / xp.maximum(predicted, 1),
            "recall": recall,
        }
    defined = {name: xp.where(labelled > 0, score, xp.nan) for name, score in scores.items()}
    return {"accuracy": (pixel_count - union + intersection) / pixel_count, **defined}


def d2(probability: Array, label: Array) -> Array:
    """The valve paper's D2: the predicted probability summed over all background pixels.

    Args:
        probability: Probability maps [..., H, W].
        label: Masks [..., H, W].

    Returns:
        False-positive areas [...], in pixels.
    """
    xp = get_namespace(probability, label)
    background = xp.where(xp.asarray(label, bool), 0, xp.asarray(probability, xp.float32))
    return background.sum(axis=-1).sum(axis=-1)  # two short sums keep float32 accurate
