"""Centreline Dice, which scores the segmentation of thin structures regardless of thickness."""

import math

import numpy as np

from thv_jax.metrics.arrays import Array, map_frames
from thv_jax.metrics.mask_pair import MaskPair
from thv_jax.metrics.thinning import compute_skeleton


def centreline_dice(prediction: Array, label: Array) -> Array:
    """The harmonic mean of the fractions of each mask's skeleton that lie in the other mask.

    From Shit et al. 2021.

    Args:
        prediction: Masks [..., H, W].
        label: Masks [..., H, W].

    Returns:
        Scores [...] in 0..1. NaN where the label is empty, and 0 where only the prediction is.
    """

    def score_frame(prediction: np.ndarray, label: np.ndarray) -> float:
        return compute_centreline_dice(MaskPair(prediction, label))

    return map_frames(score_frame, "(h,w),(h,w)->()", np.float32, prediction, label)


def compute_centreline_dice(pair: MaskPair) -> float:
    """`centreline_dice` of one frame."""
    if not pair.intersection_px:
        return 0.0 if pair.labelled_px else math.nan
    masks = np.stack([pair.prediction, pair.label])
    skeletons = compute_skeleton(np.concatenate(masks)).reshape(masks.shape)  # one call thins both
    precision, recall = (
        np.count_nonzero(skeleton & other_mask) / np.count_nonzero(skeleton)
        for skeleton, other_mask in zip(skeletons, masks[::-1], strict=True)
    )
    return float(2 * precision * recall / (precision + recall)) if precision or recall else 0.0
