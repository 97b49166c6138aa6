"""Training of the outline network: its loss and its validation score."""

import functools
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import optax

from thv_jax.data.batches import Sampler
from thv_jax.data.example import Example
from thv_jax.errors import UserError
from thv_jax.models.outline import OutlineEstimate, compute_cell_centres
from thv_jax.models.store import Model, load_model
from thv_jax.recipe import Forward, Recipe
from thv_jax.training.step import Batch
from thv_jax.valve.simulator.strut_maps import MIN_STRUT_PX, MapSources, RoiExample
from thv_jax.valve.tracing import roi_prediction, views
from thv_jax.valve.tracing.outline import estimate_outline
from thv_jax.valve.tracing.rois import ROI_PX, Box, Roi
from thv_jax.valve.tracing.views import LEVELS, STAGES, VIEW_PX, StrutMap
from thv_jax.valve.training.outline_sampler import (
    MAX_TILT_DEG,
    Augmentation,
    compute_targets,
    make_view_sampler,
)

_CORNER_TOLERANCE = 0.03  # of the valve's height, for a corner to count in validation


def _compute_robust_loss(error: jax.Array) -> jax.Array:
    """A robust loss: L1 for small errors and logarithmic for large ones, as of hidden corners."""
    return 2 * jnp.log1p(jnp.abs(error) / 2)


def _compute_lengths(estimate: OutlineEstimate, rows: np.ndarray) -> jax.Array:
    """One estimate's five lengths, taking its inflow to be below."""
    top, bottom, *heights = views.compute_rim_lengths(
        estimate.corners[:, 0] + 1j * estimate.corners[:, 1]
    )
    top_y, bottom_y = jax.lax.stop_gradient(estimate.corners[:, 1].reshape(2, 2).mean(axis=1))
    levels = top_y + np.linspace(0, 1, LEVELS)[views.WAIST] * (bottom_y - top_y)
    waist = jnp.interp(levels, rows, estimate.sides[:, 1] - estimate.sides[:, 0]).min()
    factor = 1 / jnp.cos(jnp.radians(jnp.clip(estimate.tilt_deg, 0, MAX_TILT_DEG)))
    return jnp.stack([bottom, waist, top, *(height * factor for height in heights)])


def _compute_example_loss(estimate: OutlineEstimate, targets: dict[str, jax.Array]) -> jax.Array:
    """A weighted sum over the network's outputs. Each counts only where its target is defined."""
    rows, sides = compute_cell_centres(VIEW_PX, len(estimate.sides)), targets["sides"]
    corners = sides[jnp.array([0, -1])].reshape(4, 2)
    votes = (
        estimate.vote_weights * _compute_robust_loss(estimate.votes - corners).sum(axis=-1)
    ).sum(axis=0)
    edges = jnp.stack(
        [jnp.interp(rows, side[:, 1], side[:, 0]) for side in sides.swapaxes(0, 1)], 1
    )
    beside = (rows[:, None] > sides[0, :, 1]) & (rows[:, None] < sides[-1, :, 1])
    tilt_error = estimate.tilt_deg - targets["tilt_deg"]
    errors = jnp.append(_compute_lengths(estimate, rows) - targets["lengths"], tilt_error)
    # With `log_errors` this is a Laplace negative log-likelihood. Only they learn from it.
    calibration = jax.lax.stop_gradient(jnp.abs(errors)) / jnp.exp(estimate.log_errors)
    outline = (
        _compute_robust_loss(estimate.corners - corners).mean()
        + 0.2 * votes.mean()
        + (beside * _compute_robust_loss(estimate.sides - edges)).sum() / (beside.sum() + 1)
        + 0.5 * _compute_robust_loss(errors[:-1]).mean()
        + 0.15 * (_compute_robust_loss(calibration / 4) * 4 + estimate.log_errors).mean()
        + 0.7 * optax.sigmoid_binary_cross_entropy(estimate.inflow_below, targets["inflow_below"])
    )
    single_and_open = (targets["valves"] == 1) & (targets["stage"] == STAGES.index("expanded"))
    stage = targets["stage"].astype(int)
    return (
        jnp.where(targets["has_outline"], outline, 0)
        + 0.3 * single_and_open * _compute_robust_loss(tilt_error)
        + 1.5 * targets["has_axis"] * jnp.abs(estimate.axis - targets["axis"]).sum()
        + optax.softmax_cross_entropy_with_integer_labels(estimate.stage, stage)
        + 2 * optax.sigmoid_binary_cross_entropy(estimate.several, targets["valves"] > 1)
    )


class OutlineRecipe(Recipe):
    """The outline network, which learns from simulated strut maps alone."""

    sections: ClassVar = {"augment": Augmentation, "simulator": MapSources}
    score_name = "corners_found"

    @property
    def input_shape(self) -> tuple[int, ...]:
        return (VIEW_PX, VIEW_PX, 2) if self._has_image_channel else (VIEW_PX, VIEW_PX)

    @property
    def _has_image_channel(self) -> bool:
        return bool(self.spec.network.get("image_channel"))

    @functools.cached_property
    def _segmentation_model(self) -> Model | None:
        sources = self.section("simulator")
        return load_model(sources.tracer) if sources.traced_share else None

    def sampler(self) -> Sampler:
        if self.config.data.source:
            raise UserError(
                f"data.source is {self.config.data.source!r}, but the outline network needs true "
                "shapes, which only simulation gives. Leave out --config.data.source."
            )
        return make_view_sampler(self.section("augment"), self._segmentation_model)

    def losses(self, forward: Forward, batch: Batch, keys: jax.Array) -> jax.Array:
        inputs = batch["picture"]
        if self._has_image_channel:
            inputs = jnp.stack([inputs, batch["image"]], axis=-1)
        return jax.vmap(_compute_example_loss)(forward(inputs), batch) * batch["has_struts"]

    def _get_strut_map(self, example: RoiExample) -> StrutMap:
        if example.is_strut_map:
            return StrutMap(example.image)
        model, roi = self._segmentation_model, Roi(Box(0, 0, *example.image.shape), 1.0)
        assert model
        struts = roi_prediction.predict_roi(model, example.image, roi, ROI_PX).struts
        struts = 255 * struts * next(roi_prediction.find_objects(struts), 0)
        image = roi_prediction.preprocess_roi(
            example.image, roi, model.spec.preprocessing["normalisation"]
        )
        return StrutMap(struts.astype(np.uint8), image=image)

    def score(self, model: Model, example: Example) -> float:
        """The fraction of an open valve's corners that are found within 3% of its height."""
        assert isinstance(example, RoiExample)
        targets = compute_targets(example)
        if targets["valves"] != 1 or STAGES[targets["stage"]] != "expanded":
            return np.nan
        struts = self._get_strut_map(example)
        if len(struts.list_points()) < MIN_STRUT_PX:
            return np.nan
        corners = estimate_outline(model, struts).sides[[0, -1]].ravel()
        distances = np.abs(targets["sides"][[0, -1]].reshape(-1, 1) - corners).min(axis=1)
        return float(np.mean(distances < _CORNER_TOLERANCE * targets["lengths"][-1]))
