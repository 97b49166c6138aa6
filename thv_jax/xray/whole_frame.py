"""Segments an X-ray frame with one network whose input is the whole frame."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import cv2
import flax.linen as nn
import jax
import numpy as np

from thv_jax.io.images.image_files import to_grey
from thv_jax.models.store import Model
from thv_jax.utils import settings
from thv_jax.utils.batching import apply_in_batches
from thv_jax.xray.preprocessing import Preprocessing, pad_image, resize_image

# Pixels in the same or touching cells of this size belong to one object.
_CELL_PX = 16
_CONFIDENT_PROBABILITY = 0.9  # a pixel above it counts as confident
_GAP_KERNEL = np.ones((9, 9), np.uint8)  # a thin branch's mask often has gaps of a few pixels


@dataclasses.dataclass(frozen=True)
class Postprocessing:
    """The settings under `model.postprocessing`."""

    threshold: float = 0.5
    min_sure_px: int = 0  # an object with fewer confident pixels, at the working scale, is dropped
    min_sure_share: float = 0.0  # so is one with a smaller fraction, unless `min_sure_px` is 0
    stray_share: float = 0.0  # the min area ratio of a low-confidence object to the largest


@dataclasses.dataclass(frozen=True)
class WholeFramePrediction:
    """A frame's result, on the frame's pixel grid."""

    mask: np.ndarray
    probability: np.ndarray  # before small components are dropped; near 0 if the object is absent
    working_probability: np.ndarray  # the same at the network's own scale

    @property
    def present(self) -> bool:
        return bool(self.mask.any())


@functools.partial(jax.jit, static_argnums=0)
def _predict_probabilities(network: nn.Module, params: Any, inputs: jax.Array) -> jax.Array:
    logits: Any = network.apply({"params": params}, inputs)
    return jax.nn.sigmoid(logits)


def select_confident_objects(
    probability: np.ndarray, threshold: float, min_confident_px: int, min_confident_fraction: float
) -> np.ndarray:
    """Thresholds a probability map, and drops the objects that have too few confident pixels.

    Crossing arteries and wires can resemble struts, but seldom get a high probability.
    """
    rows, columns = np.divmod(np.flatnonzero(probability > threshold), probability.shape[1])
    cells = np.zeros([side // _CELL_PX + 1 for side in probability.shape], np.uint8)
    cells[rows // _CELL_PX, columns // _CELL_PX] = 1
    objects = cv2.connectedComponents(cells)[1][rows // _CELL_PX, columns // _CELL_PX]
    confident_counts = np.bincount(objects, probability[rows, columns] > _CONFIDENT_PROBABILITY)
    selected = np.zeros(probability.shape, bool)
    required_counts = np.maximum(min_confident_px, min_confident_fraction * np.bincount(objects))
    selected[rows, columns] = (confident_counts >= required_counts)[objects]
    return selected


def find_small_components(
    probability: np.ndarray, threshold: float, min_area_ratio: float
) -> np.ndarray:
    """The pixels of components that are small beside the largest, and mostly not confident.

    Pieces of catheters, ribs and wires are both. A small, confident component is not included.
    """
    foreground = probability > threshold
    components = cv2.connectedComponents(cv2.dilate(foreground.view(np.uint8), _GAP_KERNEL))[1]
    objects = components.view(np.int32)[foreground]
    sizes, confident_counts = (
        np.bincount(objects),
        np.bincount(objects, probability[foreground] > _CONFIDENT_PROBABILITY),
    )
    is_small = np.zeros_like(foreground)
    is_small[foreground] = (
        (sizes < min_area_ratio * sizes.max(initial=0)) & (confident_counts < sizes / 2)
    )[objects]
    return is_small


def _upsample_mask(pixels: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """A mask at the working scale on the frame's grid, dilated to cover the resampling's blur."""
    dilated = cv2.dilate(pixels.view(np.uint8), np.ones((3, 3), np.uint8))
    return np.asarray(cv2.resize(dilated, shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT) > 0)


def _postprocess_probability(
    working: np.ndarray, shape: tuple[int, ...], postprocessing: Postprocessing
) -> WholeFramePrediction:
    probability = resize_image(working, shape)
    mask = probability > postprocessing.threshold
    if postprocessing.min_sure_px:
        selected = select_confident_objects(
            working,
            postprocessing.threshold,
            postprocessing.min_sure_px,
            postprocessing.min_sure_share,
        )
        mask &= _upsample_mask(selected, shape)
    if postprocessing.stray_share:
        mask &= ~_upsample_mask(
            find_small_components(working, postprocessing.threshold, postprocessing.stray_share),
            shape,
        )
    return WholeFramePrediction(mask, probability, working)


def predict_whole_frames(model: Model, images: Sequence[np.ndarray]) -> list[WholeFramePrediction]:
    """Segments grey or RGB frames of any sizes, in batches if the device gains from that."""
    preprocess = settings.parse_section(Preprocessing, model.spec.preprocessing)
    postprocessing = settings.parse_section(Postprocessing, model.spec.postprocessing)
    inputs = [preprocess(to_grey(image)) for image in images]
    # The network always gets the same square, so frames of a new size need no new compilation.
    outputs = apply_in_batches(
        functools.partial(_predict_probabilities, model.network, model.params),
        [pad_image(network_input, preprocess.working_size) for network_input in inputs],
    )
    return [
        _postprocess_probability(
            output[: network_input.shape[0], : network_input.shape[1]],
            image.shape[:2],
            postprocessing,
        )
        for image, network_input, output in zip(images, inputs, outputs, strict=True)
    ]


def predict_whole_frame(model: Model, image: np.ndarray) -> WholeFramePrediction:
    """Segments a grey or RGB frame of any size."""
    return predict_whole_frames(model, [image])[0]
