"""Training views for the outline network: segmented, rotated and labelled on the device."""

import dataclasses
import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.ndimage import map_coordinates

from thv_jax.data.batches import Arrays, Sampler
from thv_jax.data.example import Example
from thv_jax.models.store import Model
from thv_jax.training.step import Batch
from thv_jax.utils.noise import map_to_log_range
from thv_jax.valve.simulator.implants import Implant
from thv_jax.valve.simulator.strut_maps import MIN_STRUT_PX, RoiExample
from thv_jax.valve.tracing import views
from thv_jax.valve.tracing.roi_prediction import LOW_PROBABILITY_THRESHOLD
from thv_jax.valve.tracing.rois import ROI_PX
from thv_jax.valve.tracing.views import LENGTHS, LEVELS, STAGES, VIEW_PX, View
from thv_jax.xray import augment
from thv_jax.xray.device_preprocessing import NORMALISATIONS

MAX_TILT_DEG = 50  # a frame that is seen more nearly end on has no clear corners
# Past this fraction of its inflation, a frame's struts alone look like those of an expanded valve.
_OPEN_INFLATION = 0.7
_MAX_ROTATION_ERROR_DEG = 15  # only views this near the valve's axis train the outline
_IMAGE_DROPOUT = 0.25  # `measure_valve` is given no image
# Noise and blur vary the segmentation network's errors each time a frame is reused.
_DEGRADATION = augment.Augmentation(contrast=0.3, noise=0.4, sharpness=0.7)
_FALSE_STRUT_FRACTION = 0.015  # of an ROI without a valve, whose logits are raised until it is on
_CELL_PX = 8  # objects are separated on a grid of this step


@dataclasses.dataclass(frozen=True)
class Augmentation:
    """The settings under `augment`."""

    mask_share: float = 0.0  # the fraction of maps that are thresholded, like another tool's masks
    any_angle_share: float = 0.0  # the fraction of views at any angle; they train axis and stage


def _get_stage(valve: Implant) -> str:
    if valve.shape.opened >= (_OPEN_INFLATION if valve.lattice.balloon_expandable else 1):
        return "expanded"
    return "deploying" if valve.shape.opened else "crimped"


def compute_targets(example: Example) -> Arrays:
    """The training targets of an ROI's valve, in the ROI's pixels."""
    assert isinstance(example, RoiExample)
    stage = _get_stage(example.valves[0]) if example.valves else "absent"
    targets = {
        "stage": np.array(STAGES.index(stage)),
        "valves": np.array(len(example.valves)),
        "sides": np.outer(1j * np.arange(LEVELS, 0, -1), (1, 1)) + (0, 1),
        "lengths": np.ones(len(LENGTHS)),
        "tilt_deg": np.array(90.0),
    }
    if not example.valves:
        return targets
    valve = example.valves[0]
    geometry = valve.compute_true_geometry()
    return targets | {
        "sides": valve.pose.project_points(valve.compute_sides_mm()) @ (1, 1j),
        "lengths": np.array([geometry[f"{name}_mm"] for name in LENGTHS]) / valve.pose.spacing_mm,
        "tilt_deg": np.array(abs(geometry["tilt_deg"])),
    }


def _preprocess_example(example: Example) -> Arrays:
    assert isinstance(example, RoiExample)
    padding = [(0, ROI_PX - side) for side in example.image.shape]
    return compute_targets(example) | {
        "pixels": np.pad(example.image, padding, "symmetric"),
        "shape": np.array(example.image.shape),
        "is_strut_map": np.array(example.is_strut_map),
    }


def _pool_cells(image: jax.Array, cell_px: int) -> jax.Array:
    """[rows, columns] to [cell row, cell column, the cell's pixels]."""
    count = len(image) // cell_px
    return image.reshape(count, cell_px, count, cell_px).swapaxes(1, 2).reshape(count, count, -1)


def _select_main_object(struts: jax.Array) -> jax.Array:
    """The map without all that is not connected to its densest part, like `looks.find_objects`."""

    def dilate(cells: jax.Array) -> jax.Array:
        return jnp.asarray(nn.max_pool(cells[..., None], (3, 3), padding="SAME")[..., 0])

    cells = _pool_cells(struts, _CELL_PX)
    weights = jnp.square(cells).sum(axis=-1) * (cells.max(axis=-1) > LOW_PROBABILITY_THRESHOLD)
    density = weights * nn.avg_pool(weights[..., None], (9, 9), padding="SAME")[..., 0]
    support = dilate(jnp.sign(weights))
    region = support * (density == density.max())
    for _ in range(len(cells)):
        region = dilate(region) * support
    return struts * region.repeat(_CELL_PX, 0).repeat(_CELL_PX, 1)


def _segment_roi(model: Model, key: jax.Array, frame: Batch) -> tuple[jax.Array, jax.Array]:
    """The strut probabilities of an ROI's main object, and the normalised image."""
    rows, columns = jnp.indices(frame["pixels"].shape) < frame["shape"][:, None, None]
    image = NORMALISATIONS[model.spec.preprocessing["normalisation"]](frame["pixels"] * 1.0)
    image = augment.augment_pair(key, image, image, _DEGRADATION)[0] * (rows & columns)
    outputs: Any = model.network.apply({"params": model.params}, image[None], True)
    logits = outputs[0][0]
    cutoff = jnp.quantile(logits[::7, ::7], 1 - _FALSE_STRUT_FRACTION)
    logits -= (frame["valves"] == 0) * jnp.minimum(cutoff, 0)
    return _select_main_object(nn.sigmoid(logits) * (rows & columns)), image


def _fit_view(struts: jax.Array, rotation_rad: jax.Array) -> View:
    """`views.fit_view` in JAX. Averaging 2×2 pixels replaces the removal of outliers."""
    is_strut = _pool_cells(struts, 2).mean(axis=-1) > 0.7 * views.MIN_PROBABILITY_UINT8 / 255
    rows, columns = 2 * np.indices(is_strut.shape) + 0.5
    phasor = jnp.exp(1j * rotation_rad)
    upright = (columns + 1j * rows) / phasor
    coordinates = jnp.stack([upright.real, upright.imag])
    low = coordinates.min(axis=(1, 2), where=is_strut, initial=2 * ROI_PX)
    high = coordinates.max(axis=(1, 2), where=is_strut, initial=-2 * ROI_PX)
    x, y = (low + high) / 2
    step: Any = phasor * jnp.maximum((high - low).max(), 8) / views.STRUTS_PX
    return View(phasor * (x + 1j * y), step)  # type: ignore[arg-type]


def _sample_view(plane: jax.Array, view: View) -> jax.Array:
    """A plane in a view, sampled twice as finely and averaged, as by `views.sample_view`."""
    rows, columns = (np.indices((2 * VIEW_PX,) * 2, np.float32) - (VIEW_PX - 0.5)) / 2
    points = view.to_frame(columns + 1j * rows)
    return _pool_cells(map_coordinates(plane, [points.imag, points.real], order=1), 2).mean(axis=-1)


def _extract_view(
    augmentation: Augmentation, model: Model | None, key: jax.Array, frame: Batch
) -> Batch:
    """A view that is mostly about upright, with either end up, and mirrored or not."""
    image_key, uniform_key, normal_key = jax.random.split(key, 3)
    masking, level, kind, angle, scale, dropout, *flips = jax.random.uniform(uniform_key, (8,))
    small_angle, shift_x, shift_y = jax.random.normal(normal_key, (3,))
    struts, image = frame["pixels"] / 255, jnp.zeros(frame["pixels"].shape)
    if model:
        predicted, image = _segment_roi(model, image_key, frame)
        struts = jnp.where(frame["is_strut_map"], struts, predicted)
        image *= ~frame["is_strut_map"] & (dropout > _IMAGE_DROPOUT)
    mask = struts > (0.25 + 0.3 * level) * struts.max()
    has_struts = (struts > views.MIN_PROBABILITY_UINT8 / 255).sum() >= MIN_STRUT_PX
    struts = jnp.where(masking < augmentation.mask_share, mask, struts)

    error_rad = jnp.where(
        kind < augmentation.any_angle_share, (angle - 0.5) * np.pi, small_angle * np.radians(4)
    )
    is_upside_down, is_mirrored = (flip < 0.5 for flip in flips)
    sides = frame["sides"]
    rotation_rad = jnp.angle(1j * (sides[-1].sum() - sides[0].sum()))
    view = _fit_view(struts, rotation_rad + np.pi * is_upside_down - error_rad)
    centre = view.centre + 2 * view.step * (shift_x + 1j * shift_y)
    view = View(centre, view.step * map_to_log_range(scale, 0.94, 1.08))  # type: ignore[arg-type]
    channels = jnp.stack([jnp.sqrt(_sample_view(struts, view)), _sample_view(image, view)], axis=-1)

    sides, lengths = view.from_frame(sides), frame["lengths"] / abs(view.step)
    sides = jnp.where(is_upside_down, sides[::-1, ::-1], sides)
    lengths = jnp.where(is_upside_down, lengths[np.array(views.SWAPPED_ENDS_ORDER)], lengths)
    channels = jnp.where(is_mirrored, channels[:, ::-1], channels)
    sides = jnp.where(is_mirrored, -sides[:, ::-1].conj(), sides)
    lengths = jnp.where(is_mirrored, lengths[np.array(views.MIRRORED_ORDER)], lengths)
    error_rad = jnp.where(is_mirrored, -error_rad, error_rad)
    has_axis = (frame["valves"] > 0) & (frame["tilt_deg"] < MAX_TILT_DEG)
    is_upright = (
        has_axis & (frame["valves"] == 1) & (abs(error_rad) < np.radians(_MAX_ROTATION_ERROR_DEG))
    )
    sample = {
        "picture": channels[..., 0],
        "image": channels[..., 1],
        "sides": jnp.stack([sides.real, sides.imag], axis=-1)[::-1],  # from the top down
        "lengths": lengths,  # as if the inflow were below
        "axis": jnp.stack([jnp.cos(2 * error_rad), jnp.sin(2 * error_rad)]),
        "inflow_below": ~is_upside_down,
        "has_struts": has_struts,
        "has_axis": has_axis,
        "has_outline": is_upright & (frame["stage"] == STAGES.index("expanded")),
        **{name: frame[name] for name in ("stage", "valves", "tilt_deg")},
    }
    return {name: value.astype(jnp.float32) for name, value in sample.items()}


def make_view_sampler(augmentation: Augmentation, model: Model | None) -> Sampler:
    """`model` segments the examples that are images, and may be None if all are strut maps."""
    extract = functools.partial(_extract_view, augmentation, model)
    return Sampler(_preprocess_example, extract=extract)
