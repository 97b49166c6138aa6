"""The segmentation network's strut probabilities in an ROI, and the objects in such a map."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import cv2
import flax.linen as nn
import jax
import numpy as np

from thv_jax.models.store import Model
from thv_jax.utils.batching import apply_in_batches
from thv_jax.valve.tracing.rois import MAX_ZOOM, ROI_PX, Box, Roi, compute_bounding_box
from thv_jax.xray.preprocessing import NORMALISATIONS, pad_image, resize_image

LOW_PROBABILITY_THRESHOLD = 0.4  # a pixel above it counts towards an object's bounding box
# Each is a factor on an ROI's zoom, and the side of the square that holds the result.
_TTA_SCALES = ((1.0, ROI_PX), (1.5, 384))
# The eight flips and right-angle rotations of an image, each as a slice and an order of axes.
_TTA_TRANSFORMS = [
    (np.s_[::down, ::right], axes)
    for axes in ((0, 1), (1, 0))
    for right in (1, -1)
    for down in (1, -1)
]
_GAP_PX = 16  # in an ROI, struts this near each other belong to one object
_CELL_PX = 4  # objects are separated on a grid of this step, which is faster
_MAX_OBJECTS = 4  # two valves, and two false positives that may outweigh them


@dataclasses.dataclass(frozen=True)
class RoiPrediction:
    """The segmentation network's output for one ROI."""

    roi: Roi
    struts: np.ndarray  # the probability of each pixel of the zoomed ROI
    presence_logit: float  # of a valve in the ROI


def preprocess_roi(frame: np.ndarray, roi: Roi, normalisation: str) -> np.ndarray:
    """The `roi` of a grey frame, zoomed and normalised."""
    return NORMALISATIONS[normalisation](resize_image(frame[roi.box.slices], roi.shape))


@functools.partial(jax.jit, static_argnums=0)
def _apply_network(
    network: nn.Module, params: Any, images: jax.Array
) -> tuple[jax.Array, jax.Array]:
    outputs: Any = network.apply({"params": params}, images, True)
    return jax.nn.sigmoid(outputs[0]), outputs[1]


def _predict_batch(
    model: Model, images: Sequence[np.ndarray], size_px: int
) -> list[tuple[np.ndarray, float]]:
    """The strut map and presence logit of each network input. All must fit in `size_px`."""
    outputs = apply_in_batches(
        functools.partial(_apply_network, model.network, model.params),
        [pad_image(image, size_px) for image in images],
    )
    return [
        (struts[: image.shape[0], : image.shape[1]], float(presence))
        for image, (struts, presence) in zip(images, outputs, strict=True)
    ]


def _build_model_input(model: Model, frame: np.ndarray, roi: Roi) -> np.ndarray:
    return preprocess_roi(frame, roi, model.spec.preprocessing["normalisation"])


def predict_roi(
    model: Model, frame: np.ndarray, roi: Roi, size_px: int, tta_count: int = 1
) -> RoiPrediction:
    """Segments the `roi` of a grey frame, averaged over `tta_count` (1 to 8) flips and rotations.

    The zoomed ROI must fit in a square of `size_px`.
    """
    image, transforms = _build_model_input(model, frame, roi), _TTA_TRANSFORMS[:tta_count]
    outputs = _predict_batch(
        model, [image[flip].transpose(axes) for flip, axes in transforms], size_px
    )
    maps, logits = zip(*outputs, strict=True)
    restored = [
        strut_map.transpose(axes)[flip]
        for strut_map, (flip, axes) in zip(maps, transforms, strict=True)
    ]
    return RoiPrediction(roi, np.mean(restored, axis=0), float(np.mean(logits)))


def predict_rois(model: Model, requests: Sequence[tuple[np.ndarray, Roi]]) -> list[RoiPrediction]:
    """As `predict_roi` for several (frame, ROI) pairs. On a GPU they are segmented in batches."""
    outputs = _predict_batch(
        model, [_build_model_input(model, *request) for request in requests], ROI_PX
    )
    return [RoiPrediction(roi, *output) for (_, roi), output in zip(requests, outputs, strict=True)]


def predict_roi_with_tta(model: Model, frame: np.ndarray, roi: Roi) -> RoiPrediction:
    """Test-time augmentation: the mean of 8 transforms at two scales, at the finer scale.

    A fine mesh is segmented best when it is enlarged, and a faint outline at the standard size.
    """
    predictions = [
        predict_roi(model, frame, Roi(roi.box, min(scale * roi.zoom, MAX_ZOOM)), size_px, 8)
        for scale, size_px in _TTA_SCALES
    ]
    finest = predictions[-1].roi
    struts = np.mean(
        [resize_image(prediction.struts, finest.shape) for prediction in predictions], axis=0
    )
    return RoiPrediction(
        finest, struts, float(np.mean([prediction.presence_logit for prediction in predictions]))
    )


def find_objects(struts: np.ndarray, enlargement: float = 1.0) -> Iterator[np.ndarray]:
    """The connected objects of a strut map, each as a dilated mask, by descending weight.

    `enlargement` is the map's scale over that of a standard ROI.
    """
    step, gap_px = _CELL_PX, round(_GAP_PX * enlargement)
    foreground = (struts > LOW_PROBABILITY_THRESHOLD).view(np.uint8)
    coarse = cv2.dilate(foreground, np.ones((step, step), np.uint8), anchor=(0, 0))[::step, ::step]
    kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (gap_px // step + 1,) * 2)
    count, components = cv2.connectedComponents(cv2.dilate(coarse, kernel))

    def upsample_cells(cells: np.ndarray, step_px: int) -> np.ndarray:
        rows, columns = struts[::step_px, ::step_px].shape
        return cells.repeat(step // step_px, 1).repeat(step // step_px, 0)[:rows, :columns]

    labels = np.arange(1, count)
    if len(labels) > 1:
        weights = np.bincount(
            upsample_cells(components, 2).ravel(), struts[::2, ::2].ravel() ** 2, count
        )
        labels = labels[np.argsort(-weights[1:])[:_MAX_OBJECTS]]
    return (upsample_cells(components == label, 1) for label in labels)


def compute_strut_box(struts: np.ndarray) -> Box:
    """The bounding box of the pixels above `LOW_PROBABILITY_THRESHOLD`."""
    return compute_bounding_box(struts > LOW_PROBABILITY_THRESHOLD)
