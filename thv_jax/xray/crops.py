"""Samples the training crops of an X-ray network."""

import dataclasses

import cv2
import jax
import jax.numpy as jnp
import numpy as np

from thv_jax.data.batches import Arrays, Sampler
from thv_jax.data.example import Example
from thv_jax.training.step import Batch
from thv_jax.xray.preprocessing import (
    Preprocessing,
    normalise_local_contrast,
    pad_image,
    resize_image,
)

_CELL_PX = 16
_POINT_COUNT = 512  # of each kind, kept with a frame as centres for its crops
_NEGATIVE_CONTRAST_RANGE = (
    0.1,
    0.6,
)  # of a line that resembles a strut, in the network's input
_MIN_NEGATIVE_LENGTH_PX = 15  # shorter pieces are noise


@dataclasses.dataclass(frozen=True)
class Crop:
    """The settings under `crop`. The remaining fraction of the crops lies anywhere."""

    size: int
    foreground_share: float = 0.0  # around labelled pixels
    decoy_share: float = 0.0  # around hard negatives: unlabelled lines that resemble the object


def find_foreground_indices(label: np.ndarray) -> np.ndarray:
    """The flat index of one labelled pixel in each cell of a coarse grid that has any.

    Crops around these show a lone strut or a thin branch as often as a dense mesh.
    """
    pixels = np.flatnonzero(label > 0)
    rows, columns = np.divmod(pixels, label.shape[1])
    cells = rows // _CELL_PX * label.shape[1] + columns // _CELL_PX
    return np.asarray(pixels[np.unique(cells, return_index=True)[1]])


def find_faint_line_indices(image: np.ndarray, label: np.ndarray) -> np.ndarray:
    """The flat indices of hard negatives: unlabelled pixels where long, faint lines are dense."""
    smooth = cv2.GaussianBlur(image, (0, 0), 1.0)
    darkness = cv2.blur(smooth, (7, 7)) - smooth
    min_contrast, max_contrast = _NEGATIVE_CONTRAST_RANGE
    lines = darkness > min_contrast
    _, components, boxes, _ = cv2.connectedComponentsWithStats(lines.view(np.uint8))
    lines &= (boxes[:, 2:4].max(axis=1) > _MIN_NEGATIVE_LENGTH_PX)[components.view(np.int32)]
    lines &= cv2.dilate(np.abs(darkness), np.ones((7, 7), np.uint8)) < max_contrast
    indices = np.flatnonzero(lines & (cv2.blur(label, (81, 81)) < 1e-4))
    line_density = cv2.blur(lines.view(np.uint8) * np.uint8(255), (61, 61)).ravel()[indices]
    return indices[np.argsort(line_density, kind="stable")[4 * len(indices) // 5 :]]


def select_points(flat_indices: np.ndarray, column_count: int) -> np.ndarray:
    """`_POINT_COUNT` evenly spread (row, column) points of some pixels, or all −1 without any."""
    if not len(flat_indices):
        return np.full((_POINT_COUNT, 2), -1, np.int16)
    selected = flat_indices[np.arange(_POINT_COUNT) * len(flat_indices) // _POINT_COUNT]
    return np.column_stack(np.divmod(selected, column_count)).astype(np.int16)


def find_hard_negatives(image: np.ndarray, label: np.ndarray) -> np.ndarray:
    """(row, column) points away from the label with many lines, faint ones or strong ones."""
    # Half the resolution is four times as fast, and the points only have to centre a crop.
    half_shape = tuple((side + 1) // 2 for side in image.shape)
    contrast, label = (
        normalise_local_contrast(resize_image(image, half_shape)),
        resize_image(label, half_shape),
    )
    faint = find_faint_line_indices(contrast, label)
    texture = cv2.blur(np.abs(contrast - cv2.blur(contrast, (3, 3))), (13, 13))
    texture *= cv2.blur(label, (31, 31)) < 1e-4
    strong = np.flatnonzero(texture > np.quantile(texture[::4, ::4], 0.96))
    points = [select_points(indices, half_shape[1])[::2] for indices in (faint, strong)]
    return 2 * np.concatenate([points[0] if len(faint) else points[1], points[1]])


def make_crop_sampler(settings: Crop, preprocess: Preprocessing) -> Sampler:
    """Square crops at the working scale: around foreground or other dark lines, or anywhere."""
    size, pool_size = settings.size, max(settings.size, preprocess.working_size)

    def preprocess_example(example: Example) -> Arrays:
        image = preprocess(example.image)
        label = pad_image(resize_image(example.mask, image.shape), size)
        image = pad_image(image, size)
        negatives = (
            find_faint_line_indices(image, label) if settings.decoy_share else np.empty(0, int)
        )
        return {
            "image": pad_image(image, pool_size).astype(np.float16),
            "label": cv2.convertScaleAbs(pad_image(label, pool_size), alpha=255),
            "shape": np.array(image.shape, np.int32),
            "foreground": select_points(find_foreground_indices(label), image.shape[1]),
            "hard_negatives": select_points(negatives, image.shape[1]),
        }

    def extract_crop(key: jax.Array, frame: Batch) -> Batch:
        kind, point, *offsets = jax.random.uniform(key, (4,))
        index, offset, free_px = (
            (point * _POINT_COUNT).astype(int),
            jnp.stack(offsets),
            frame["shape"] - size,
        )
        # Drawn a little beyond the frame and clipped, or its border would seldom be in a crop.
        corner = offset * (free_px + size / 4) - size / 8
        for name, threshold in (
            ("hard_negatives", settings.foreground_share + settings.decoy_share),
            ("foreground", settings.foreground_share),
        ):
            pixel = frame[name][index]
            around_pixel = pixel - (0.25 + 0.5 * offset) * size
            corner = jnp.where((kind < threshold) & (pixel >= 0), around_pixel, corner)
        start = jnp.clip(corner.astype(int), 0, free_px)
        image, label = (
            jax.lax.dynamic_slice(frame[name], start, (size, size)).astype(jnp.float32)
            for name in ("image", "label")
        )
        return {"image": image, "label": label / 255}

    return Sampler(preprocess_example, extract=extract_crop)
