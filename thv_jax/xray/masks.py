"""Stores and reads an X-ray frame's mask. One that a reviewer has drawn replaces the model's."""

import dataclasses
import zlib
from collections.abc import Callable
from typing import Any

import cv2
import numpy as np

from thv_jax.io.frame_store import PROBABILITY, FrameStore
from thv_jax.results.case import Case
from thv_jax.results.corrections import Contours, Drawing
from thv_jax.results.traces import SequencePredictions
from thv_jax.viewer import images
from thv_jax.xray.preprocessing import resize_image

_MASK = "mask"
_LEVELS = 65535  # probabilities are stored in the 16 bits that `--save=probabilities` writes


def store_prediction(
    store: FrameStore, index: int, mask: np.ndarray, probability: Callable[[], np.ndarray]
) -> None:
    """Stores a frame's mask and, unless the store excludes them, its probabilities at any scale."""
    store.put_array(_MASK, index, mask)
    if PROBABILITY not in store.excluded_kinds:
        store.put_array(PROBABILITY, index, np.rint(probability() * _LEVELS).astype(np.uint16))


def get_frame_shape(predictions: SequencePredictions[Any], index: int) -> tuple[int, int]:
    """The rows and columns of a frame that could be read."""
    frame = predictions.frames[index]
    assert frame is not None
    shape: tuple[int, int] = frame.shape
    return shape


def load_mask(
    predictions: SequencePredictions[Any], index: int, drawing: Drawing | None = None
) -> np.ndarray:
    """The predicted mask of the frame at `index` or, if there is one, the reviewer's `drawing`."""
    if drawing:
        return drawing.to_mask(get_frame_shape(predictions, index))
    return predictions.store.get_array(_MASK, index)


def compute_mask_version(drawing: Drawing | None) -> int:
    """A number that changes whenever a frame's mask does, for `FrameView.tint_version`."""
    return zlib.crc32(drawing.packed) + 1 if drawing else 0


def load_probability(predictions: SequencePredictions[Any], index: int) -> np.ndarray:
    """A frame's probabilities on its pixel grid."""
    probability = predictions.store.get_array(PROBABILITY, index) / np.float32(_LEVELS)
    return resize_image(probability, get_frame_shape(predictions, index))


def drop_unchanged_drawings(
    predictions: SequencePredictions[Any],
    case: Case,
    load_written_mask: Callable[[int], np.ndarray],
) -> Case:
    """The case without the drawings that equal the masks that `segment` wrote.

    Users pass the whole directory of masks after correcting a few. Only those are corrections.
    """
    if not case.contours or all(drawing.made_in for drawing in case.contours.drawings):
        return case
    changes = {
        index: drawing
        for index, drawing in case.get_drawings(predictions.provenance.frame_names).items()
        if predictions.frames[index]
        if drawing.made_in
        or not np.array_equal(load_mask(predictions, index, drawing), load_written_mask(index))
    }
    return dataclasses.replace(case, contours=Contours.from_drawings(changes, case.contours.source))


def draw_mask(preview: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """A preview with a mask of the full-size frame drawn on it."""
    size = preview.shape[1::-1]
    small = cv2.resize(mask.view(np.uint8), size, interpolation=cv2.INTER_NEAREST_EXACT)
    return images.draw_overlay(preview, small > 0, None, outline=False)
