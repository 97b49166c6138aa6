"""Training crops of valve frames at many scales, cut from 8-bit frames on the device."""

import functools

import cv2
import jax
import jax.numpy as jnp
import numpy as np

from thv_jax.data.batches import Arrays, Sampler
from thv_jax.data.example import Example
from thv_jax.training.step import Batch
from thv_jax.utils.noise import map_to_log_range
from thv_jax.valve.tracing import rois
from thv_jax.valve.tracing.rois import MAX_ZOOM, VALVE_PX, Box
from thv_jax.xray.crops import Crop, find_foreground_indices, find_hard_negatives, select_points
from thv_jax.xray.device_preprocessing import NORMALISATIONS
from thv_jax.xray.preprocessing import Preprocessing, pad_image, resize_image

_FRAME_PX = 512  # the side of a frame in the pool
_ROI_FRACTION = 0.6  # of the crops around a valve; the others are at a search's scale
_ROI_SIZES_PX = (0.75 * VALVE_PX, 1.1 * VALVE_PX)  # a real ROI's zoom is never exact
_SEARCH_SIZES_PX = (60, 340)  # a valve's size in a search's input
_OFFSET_PX = 28  # without a random offset, the network learns that struts are always centred
_BACKGROUND_ZOOMS = (0.45, 3.5)  # of the working scale, for crops that are not around a valve
_TAP_COUNT = 4  # source pixels for each output pixel, which allows zooms down to 1 / 3
# This fraction of the crops is inverted and has an empty label. The network then finds a valve in
# only one polarity, and does not take the halos of bright struts for one.
_INVERTED_FRACTION = 0.03


def _preprocess_example(example: Example) -> Arrays:
    """An example in `_FRAME_PX`² bytes. A larger one is shrunk, or cropped around a small valve."""
    shape, box = example.image.shape, rois.compute_bounding_box(example.mask)
    extent_px = max(box.shape)
    valve_zoom = _SEARCH_SIZES_PX[1] / extent_px if extent_px else 0
    zoom = min(max(_FRAME_PX / max(shape), valve_zoom), 1.0)
    roi = rois.make_roi(box.centre, zoom, _FRAME_PX, Box(0, 0, *shape))
    image, label = (
        resize_image(x[roi.box.slices], roi.shape) for x in (example.image, example.mask)
    )
    gain = 1.0 if example.image.dtype == np.uint8 else 255 / max(float(image.max()), 1e-12)
    return {
        "image": pad_image(cv2.convertScaleAbs(image, alpha=gain), _FRAME_PX),
        "label": pad_image(cv2.convertScaleAbs(label, alpha=255), _FRAME_PX),
        "shape": np.array(image.shape, np.float32),
        "source_side_px": np.array(zoom * max(shape), np.float32),
        "extent_px": np.array(zoom * extent_px, np.float32),
        "foreground": select_points(find_foreground_indices(label), image.shape[1]),
        "hard_negatives": find_hard_negatives(image, label),
    }


def _resample_rows(
    planes: jax.Array, centre: jax.Array, row_count: jax.Array, zoom: jax.Array, size: int
) -> tuple[jax.Array, jax.Array]:
    """`size` rows of [plane, row, column] around `centre`, and which of them lie in the frame.

    Shrinking averages areas and enlarging is linear, as in `preprocessing.resize`. Rows past the
    frame's end mirror it, as the normalisation's blur does.
    """
    length = jnp.minimum(size / zoom, row_count)
    offsets = (jnp.arange(size) + 0.5) / zoom
    mirrored = length - jnp.abs(offsets % (2 * length) - length)
    source = jnp.clip(centre - length / 2, 0, row_count - length) + mirrored
    radius = jnp.maximum(1 / zoom, 1) / 2 + 0.5
    taps = jnp.floor(source - radius + 0.5) + jnp.arange(_TAP_COUNT)[:, None]
    weights = jnp.clip(radius - jnp.abs(taps + 0.5 - source), 0, 1)
    weights, indices = weights / weights.sum(0), jnp.clip(taps, 0, row_count - 1).astype(int)
    rows = sum(planes[:, indices[tap]] * weights[tap, :, None] for tap in range(_TAP_COUNT))
    return jnp.asarray(rows), offsets < length


def resample_roi(
    planes: jax.Array, shape: jax.Array, centre: jax.Array, zoom: jax.Array, size: int
) -> tuple[jax.Array, jax.Array]:
    """`windows.make_roi` and `resize_image` in JAX, for [plane, row, column] filled up to `shape`.

    Returns the [plane, size, size] crop, and the mask of its pixels that lie in the frame.
    """
    planes, valid_rows = _resample_rows(planes, centre[0], shape[0], zoom, size)
    planes, valid_columns = _resample_rows(planes.mT, centre[1], shape[1], zoom, size)
    return planes.mT, valid_rows[:, None] & valid_columns


def _extract_crop(crop: Crop, preprocessing: Preprocessing, key: jax.Array, frame: Batch) -> Batch:
    uniform_key, point_key, offset_key = jax.random.split(key, 3)
    kind, distance, scale, polarity, *position = jax.random.uniform(uniform_key, (6,))
    points = jax.random.randint(point_key, (3,), 0, len(frame["foreground"]))

    valve_px = jnp.where(
        distance < _ROI_FRACTION,
        map_to_log_range(scale, *_ROI_SIZES_PX),
        map_to_log_range(scale, *_SEARCH_SIZES_PX),
    )
    working_zoom = preprocessing.working_size / frame["source_side_px"]
    background_zoom = map_to_log_range(scale, *_BACKGROUND_ZOOMS) * working_zoom
    is_on_valve = (frame["extent_px"] > 0) & (kind < crop.foreground_share)
    zoom = jnp.where(is_on_valve, valve_px / jnp.maximum(frame["extent_px"], 1), background_zoom)
    zoom = jnp.clip(zoom, 1 / (_TAP_COUNT - 1), MAX_ZOOM)

    negative = frame["hard_negatives"][points[0]]
    is_on_negative = (negative >= 0) & (kind < crop.foreground_share + crop.decoy_share)
    centre = jnp.where(is_on_negative, negative, (0.1 + 0.8 * jnp.stack(position)) * frame["shape"])
    valve_centre = frame["foreground"][points].mean(axis=0)  # a mean lies towards the middle
    valve_centre += jax.random.normal(offset_key, (2,)) * _OFFSET_PX / zoom
    centre = jnp.where(is_on_valve, valve_centre, centre)

    planes = jnp.stack([frame["image"], frame["label"]])
    (image, label), is_valid = resample_roi(planes, frame["shape"], centre, zoom, crop.size)
    is_inverted = polarity < _INVERTED_FRACTION
    image = NORMALISATIONS[preprocessing.normalisation](jnp.where(is_inverted, 255 - image, image))
    return {"image": image * is_valid, "label": label / 255 * (is_valid & ~is_inverted)}


def make_roi_sampler(crop: Crop, preprocessing: Preprocessing) -> Sampler:
    """Square crops at many scales: around the valve, around other dark lines, or anywhere."""
    extract = functools.partial(_extract_crop, crop, preprocessing)
    return Sampler(_preprocess_example, extract=extract)
