"""Exact Euclidean distances between masks.

An empty label gives NaN. An empty prediction of a non-empty label gives the image's diagonal.
"""

import math
from collections.abc import Sequence

import numpy as np

from thv_jax.metrics.arrays import Array, get_namespace, map_frames
from thv_jax.metrics.mask_pair import MaskPair
from thv_jax.metrics.surface import Spacing, compute_distances_to, compute_surface

DISTANCES = ("d1", "hausdorff", "hausdorff_directed", "hd95", "mean_surface_distance")
_FROM_LABEL = ("d1", "hausdorff_directed")


def label_distances(prediction: Array, label: Array, spacing: Array = 1.0) -> dict[str, Array]:
    """The valve paper's distances from every label pixel to the nearest predicted pixel.

    Args:
        prediction: Masks [..., H, W].
        label: Masks [..., H, W].
        spacing: The pixel size: a scalar, or [..., 2] between rows and between columns.

    Returns:
        `d1`, the mean, and `hausdorff_directed`, the maximum. Each is [...], in `spacing`'s unit.
    """
    return _compute_batched_distances(_FROM_LABEL, prediction, label, spacing)


def hausdorff(prediction: Array, label: Array, spacing: Array = 1.0) -> Array:
    """The symmetric Hausdorff distance between all pixels of the two masks.

    Args:
        prediction: Masks [..., H, W].
        label: Masks [..., H, W].
        spacing: The pixel size: a scalar, or [..., 2] between rows and between columns.

    Returns:
        Distances [...], in `spacing`'s unit.
    """
    return _compute_batched_distances(("hausdorff",), prediction, label, spacing)["hausdorff"]


def surface_distances(prediction: Array, label: Array, spacing: Array = 1.0) -> dict[str, Array]:
    """Statistics of the pooled distances from each mask's surface to the other's, as in MedPy.

    A surface pixel has one of its four neighbours outside the mask.

    Args:
        prediction: Masks [..., H, W].
        label: Masks [..., H, W].
        spacing: The pixel size: a scalar, or [..., 2] between rows and between columns.

    Returns:
        `hd95` (the 95th percentile) and `mean_surface_distance`, each [...] in `spacing`'s unit.
    """
    return _compute_batched_distances(("hd95", "mean_surface_distance"), prediction, label, spacing)


def _compute_batched_distances(
    names: Sequence[str], prediction: Array, label: Array, spacing: Array
) -> dict[str, Array]:
    def score_frame(prediction: np.ndarray, label: np.ndarray, spacing: np.ndarray) -> np.ndarray:
        distances = compute_frame_distances(
            MaskPair(prediction, label), tuple(spacing.tolist()), names
        )
        return np.array(list(distances.values()))

    spacing = get_namespace(spacing).asarray(spacing) * np.ones(2)
    signature = "(h,w),(h,w),(s)->(n)"
    values = map_frames(
        score_frame, signature, np.float32, prediction, label, spacing, vector_length=len(names)
    )
    return {name: values[..., index] for index, name in enumerate(names)}


def compute_frame_distances(
    pair: MaskPair, spacing: Spacing = (1, 1), names: Sequence[str] = DISTANCES
) -> dict[str, float]:
    """The distances `names` of one frame, computed together to reuse the searches."""
    if not (pair.labelled_px and pair.predicted_px):
        diagonal = math.hypot(*np.multiply(pair.frame_shape, spacing))
        return dict.fromkeys(names, diagonal if pair.labelled_px else math.nan)
    label, prediction = pair.label, pair.prediction
    if set(names) <= set(_FROM_LABEL):
        false_negatives = compute_distances_to(
            prediction, np.flatnonzero(label > prediction), spacing
        )
        scores = _compute_label_distances(false_negatives, pair)
    else:
        surfaces = compute_surface(label), compute_surface(prediction)
        false_negatives, from_label = _compute_directed_distances(
            label > prediction, *surfaces, spacing
        )
        false_positives, from_prediction = _compute_directed_distances(
            prediction > label, *surfaces[::-1], spacing
        )
        # The pixels that both surfaces have count once for each, at a distance of 0.
        zeros = np.zeros(2 * np.count_nonzero(surfaces[0] & surfaces[1]))
        pooled = np.concatenate([zeros, np.sort(np.concatenate([from_label, from_prediction]))])
        scores = _compute_label_distances(false_negatives, pair) | {
            "hausdorff": max(false_negatives.max(initial=0), false_positives.max(initial=0)),
            "hd95": _compute_sorted_quantile(pooled, 0.95),
            "mean_surface_distance": pooled.mean(),
        }
    return {name: float(scores[name]) for name in names}


def _compute_label_distances(false_negatives: np.ndarray, pair: MaskPair) -> dict[str, float]:
    """`label_distances`, from the distances of the label pixels outside the prediction."""
    return {
        "d1": false_negatives.sum() / pair.labelled_px,
        "hausdorff_directed": false_negatives.max(initial=0),
    }


def _compute_directed_distances(
    outside: np.ndarray, source_surface: np.ndarray, target_surface: np.ndarray, spacing: Spacing
) -> tuple[np.ndarray, np.ndarray]:
    """The distances above 0 to a target mask, from a source's pixels `outside` it and its surface.

    One search gives both: from a pixel outside a mask, the mask's nearest pixel is on its surface.
    """
    indices = np.flatnonzero(outside | (source_surface > target_surface))
    distances = compute_distances_to(target_surface, indices, spacing)
    return distances.compress(outside.take(indices)), distances.compress(
        source_surface.take(indices)
    )


def _compute_sorted_quantile(values: np.ndarray, level: float) -> float:
    """As `np.quantile`, which takes several times as long."""
    rank = level * (len(values) - 1)
    low, high = values[math.floor(rank)], values[math.ceil(rank)]
    return float(low + rank % 1 * (high - low))
