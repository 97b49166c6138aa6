"""Estimates a valve's outline, stage and orientation from a map of its struts."""

import dataclasses
import functools
import itertools
from typing import Any

import cv2
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from thv_jax.models.outline import STAGE_CLASS_COUNT, compute_cell_centres
from thv_jax.models.store import Model, load_model
from thv_jax.valve.tracing import views
from thv_jax.valve.tracing.roi_prediction import LOW_PROBABILITY_THRESHOLD
from thv_jax.valve.tracing.rois import Box, Roi, compute_bounding_box
from thv_jax.valve.tracing.tips import snap_outflow_corners
from thv_jax.valve.tracing.views import LEVELS, VIEW_PX, StrutMap, View
from thv_jax.xray.preprocessing import resize_image

SUBMODEL_NAME = "outline"  # the outline network's name within a valve model
MAX_TTA_COUNT = 4  # a view is used unchanged, mirrored, upside down, and both
_ROTATION_TOLERANCE_RAD = np.radians(5)  # a view this near the valve's axis has converged
_MAX_ROTATION_ITERATIONS = 4  # one or two are usual; a round object never converges
# The logit margin that `expanded` needs, because the size of an opening valve is misleading.
_EXPANDED_MARGIN = 3.5
_SEVERAL_BIAS = 0.7  # a logit: measuring two valves as one is twice as bad as withholding one
# A valve is cut off if struts within `_EDGE_BAND` of an edge span `_MIN_CUT_EXTENT` along it, which
# a tab or a tip does not, or if a corner lies `_CORNER_OUTSIDE` beyond it. All are relative to its
# size.
_EDGE_BAND, _MIN_CUT_EXTENT, _CORNER_OUTSIDE = 0.01, 0.15, 0.02


@dataclasses.dataclass(frozen=True)
class Outline:
    """A valve frame in its image. Points are x + iy, and lengths are in widths of a pixel.

    Left and right are as seen with the outflow up.
    """

    sides: np.ndarray  # [LEVELS, (left, right)], from the inflow's corners to the outflow's
    tilt_deg: float  # towards the beam or away from it
    errors: np.ndarray  # the expected absolute error of each of `views.LENGTHS`
    ends_evidence: float  # the logit that the orientation (inflow to outflow) is right
    stages: np.ndarray  # the log-probability of each of `views.STAGES`
    several: float  # the logit of more than one valve
    cut_off: bool = False  # whether the valve goes on past the image's edge

    @property
    def presence_logit(self) -> float:
        """The logit that the struts are a valve's."""
        return float(np.logaddexp.reduce(self.stages[1:]) - self.stages[0])

    @property
    def stage_scores(self) -> np.ndarray:
        """Log-probabilities of the three stages of a valve, with a penalty for `expanded`."""
        return np.asarray(self.stages[1:] - (0, 0, _EXPANDED_MARGIN))

    @property
    def axis(self) -> complex:
        """The direction from the inflow to the outflow, of length 1."""
        along = complex(self.sides[-1].sum() - self.sides[0].sum())
        return along / abs(along) if along else -1j

    @property
    def rotation_rad(self) -> float:
        """The angle of the axis, clockwise from upright."""
        return float(np.angle(1j * self.axis))

    @property
    def foreshortening_factor(self) -> float:
        """The factor that corrects a length along the axis for foreshortening."""
        return float(1 / np.cos(np.radians(self.tilt_deg)))

    def swap_ends(self) -> Outline:
        """The same frame with its inflow and outflow swapped."""
        return dataclasses.replace(
            self,
            sides=self.sides[::-1, ::-1],
            errors=self.errors[views.SWAPPED_ENDS_ORDER],
            ends_evidence=-self.ends_evidence,
        )


def _build_strut_map(
    probability_uint8: np.ndarray, image: np.ndarray | None, roi: Roi, aspect: float
) -> StrutMap:
    """An ROI's strut map on square pixels. The frame's are `aspect` times as tall as wide."""
    box, columns = roi.box, probability_uint8.shape[1]
    pixel_size = box.shape[1] / columns
    square = cv2.resize(
        probability_uint8, (columns, max(round(box.shape[0] * aspect / pixel_size), 1))
    )
    corner = complex(box.left - 0.5, (box.top - 0.5) * aspect)
    image = None if image is None else resize_image(image, square.shape)
    return StrutMap(square, corner + pixel_size * (0.5 + 0.5j), pixel_size, image)


@functools.cache
def load_outline_model() -> Model:
    """The outline network of the bundled valve model."""
    return load_model("valve").submodels[SUBMODEL_NAME]


@functools.partial(jax.jit, static_argnums=0)
def _apply_network(
    network: nn.Module, params: Any, inputs: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The fields of an `OutlineEstimate`, packed into a row of scalars and an array of points.

    Fetching its eight arrays one by one would add a fifth to the network's time.
    """
    estimate: Any = jax.tree.map(lambda x: x[0], network.apply({"params": params}, inputs[None]))
    scalars = [
        estimate.tilt_deg,
        estimate.inflow_below,
        estimate.several,
        estimate.stage,
        estimate.log_errors,
    ]
    return jnp.hstack(scalars), jnp.vstack([estimate.axis, estimate.corners, estimate.sides])


def _predict_view(
    model: Model, inputs: np.ndarray, mirrored: bool, is_upside_down: bool
) -> tuple[Outline, complex]:
    """Runs the network on one view, mirrored or upside down, and inverts that transform.

    Returns the outline in the view's pixels, with the inflow below. The second value is a complex
    number whose angle is twice the axis's from the vertical, so that an axis and its reverse are
    the same.
    """
    inputs = inputs[::-1, ::-1] if is_upside_down else inputs
    outputs = _apply_network(model.network, model.params, inputs[:, :: 1 - 2 * mirrored])
    scalars, pairs = map(np.asarray, outputs)
    tilt_deg, inflow_below, several = scalars[:3].tolist()
    stages, errors = scalars[3 : 3 + STAGE_CLASS_COUNT], np.exp(scalars[3 + STAGE_CLASS_COUNT : -1])
    axis, top_left, top_right, bottom_left, bottom_right = pairs[:5] @ (1, 1j)
    edges = pairs[5:]
    rows = compute_cell_centres(VIEW_PX, len(edges))
    sides = np.linspace((bottom_left, bottom_right), (top_left, top_right), LEVELS)
    for side, edge in zip(sides.T, edges.T, strict=True):
        side.real[2:-2] = np.interp(side.imag[2:-2], rows, edge)
    if mirrored:
        sides, errors, axis = -sides[:, ::-1].conj(), errors[views.MIRRORED_ORDER], axis.conjugate()
    stages = stages - np.logaddexp.reduce(stages)
    outline = Outline(
        sides, max(tilt_deg, 0), errors, inflow_below, stages, several + _SEVERAL_BIAS
    )
    return dataclasses.replace(
        outline, sides=-sides
    ).swap_ends() if is_upside_down else outline, axis


def _average_outlines(outlines: list[Outline], view: View) -> Outline:
    """The mean of several estimates from one view, in the frame's coordinates."""

    def average_field(name: str) -> Any:
        return sum(getattr(outline, name) for outline in outlines) / len(outlines)

    stages = average_field("stages")
    return Outline(
        view.to_frame(average_field("sides")),
        average_field("tilt_deg"),
        average_field("errors") * abs(view.step),
        average_field("ends_evidence"),
        stages - np.logaddexp.reduce(stages),
        average_field("several"),
    )


def estimate_outline(
    model: Model,
    struts: StrutMap,
    rotation_rad: float | None = None,
    tta_count: int = MAX_TTA_COUNT,
) -> Outline:
    """The outline of the struts in a map, which must not be empty.

    The view is rotated until the valve is upright, starting from `rotation_rad` if that is known.
    The estimates from `tta_count` (1 to 4) flips of it are then averaged.
    """
    points, angle_rad = struts.list_points(), rotation_rad or 0.0
    sample_view = functools.partial(
        views.sample_view, struts, image_channel=model.network.image_channel
    )
    if rotation_rad is None:  # try four angles, since the network is most accurate near upright
        angles_rad = np.pi * np.arange(4) / 4
        rotated_inputs = (
            sample_view(views.fit_view(points, angle_rad)) for angle_rad in angles_rad
        )
        axes = np.array(
            [_predict_view(model, inputs, False, False)[1] for inputs in rotated_inputs]
        )
        angle_rad = float(np.angle((axes * np.exp(2j * angles_rad)).sum()) / 2)
    for remaining_iterations in reversed(range(_MAX_ROTATION_ITERATIONS)):
        view = views.fit_view(points, angle_rad)
        inputs = sample_view(view)
        first, axis = _predict_view(model, inputs, False, False)
        if (
            abs(error_rad := np.angle(axis) / 2) < _ROTATION_TOLERANCE_RAD
            or not remaining_iterations
        ):
            break
        angle_rad += error_rad
    others = (
        _predict_view(model, inputs, bool(flip_bits & 1), bool(flip_bits & 2))[0]
        for flip_bits in range(1, tta_count)
    )
    outline = _average_outlines([first, *others], view)
    outline = outline if outline.ends_evidence >= 0 else outline.swap_ends()
    return dataclasses.replace(outline, sides=snap_outflow_corners(outline.sides, struts))


def _has_struts_at_edge(probability_uint8: np.ndarray, roi: Roi, field: Box) -> bool:
    box = roi.box
    at_edges = (
        box.top <= field.top,
        box.left <= field.left,
        box.bottom >= field.bottom,
        box.right >= field.right,
    )
    if not any(at_edges):
        return False
    is_strut = probability_uint8 > 255 * LOW_PROBABILITY_THRESHOLD
    size_px = max(compute_bounding_box(is_strut).shape)
    band_px = max(round(_EDGE_BAND * size_px), 1)
    sides = itertools.compress((is_strut, is_strut.T, is_strut[::-1], is_strut.T[::-1]), at_edges)
    touching = (np.flatnonzero(side[:band_px].any(axis=0)) for side in sides)
    return any(len(indices) and np.ptp(indices) > _MIN_CUT_EXTENT * size_px for indices in touching)


def has_corner_outside(outline: Outline, field: Box, aspect: float) -> bool:
    """Whether any corner of an outline lies clearly outside a part of the frame."""
    corners = outline.sides[[0, -1]].ravel()
    x, y = corners.real + 0.5, corners.imag + 0.5 * aspect
    beyond = [field.left - x, x - field.right, field.top * aspect - y, y - field.bottom * aspect]
    return bool(np.max(beyond) > _CORNER_OUTSIDE * 2 * np.abs(corners - corners.mean()).max())


def estimate_roi_outline(
    model: Model,
    probability_uint8: np.ndarray,
    roi: Roi,
    field: Box,
    aspect: float,
    rotation_rad: float | None = None,
    tta_count: int = MAX_TTA_COUNT,
    image: np.ndarray | None = None,
) -> Outline:
    """As `estimate_outline` for an ROI's strut map, but also sets `cut_off`.

    The network either takes a valve that leaves the `field` of view for a smaller one, or predicts
    corners outside it. So both the struts and the corners are checked against the edge.
    """
    outline = estimate_outline(
        model, _build_strut_map(probability_uint8, image, roi, aspect), rotation_rad, tta_count
    )
    cut_off = _has_struts_at_edge(probability_uint8, roi, field) or has_corner_outside(
        outline, field, aspect
    )
    return dataclasses.replace(outline, cut_off=cut_off)
