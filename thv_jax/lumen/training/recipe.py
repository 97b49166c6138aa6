"""The training recipe of the single-pass lumen network: its samples and its loss."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import optax

from thv_jax.data.batches import Arrays, Sampler
from thv_jax.data.example import Example
from thv_jax.errors import UserError
from thv_jax.lumen.geometry import RAYS, convert_mask_to_radii
from thv_jax.lumen.tracing.flags import FRAME_CLASSES
from thv_jax.lumen.tracing.frame import Postprocessing
from thv_jax.lumen.tracing.preprocessing import Preprocessing
from thv_jax.lumen.tracing.strut_maps import MAX_STRUTS
from thv_jax.lumen.training import losses
from thv_jax.lumen.training.augment import Augmentation, augment_sample
from thv_jax.lumen.training.painted_struts import paint_struts
from thv_jax.lumen.training.targets import mark_main_vessel_rays
from thv_jax.models.polar import PolarNet
from thv_jax.models.store import Model
from thv_jax.recipe import Forward, Recipe
from thv_jax.training.step import Batch
from thv_jax.utils.noise import map_to_log_range

_ZOOM_LIMITS = (0.42, 1.15)
_MIN_STENT_STRUTS = 3  # a frame with fewer, but not none, has no stent label


def _pad_struts(struts: np.ndarray) -> np.ndarray:
    padded = np.full((MAX_STRUTS, 2), -1, np.float32)
    padded[: len(struts)] = struts[:MAX_STRUTS]
    return padded


def _make_polar_sampler(
    preprocess: Preprocessing,
    augmentation: Augmentation,
    stent_free: bool,
    labels_include_branches: bool,
) -> Sampler:
    """Whole polar frames, with their radii and struts as fractions of the field."""

    def preprocess_example(example: Example) -> Arrays:
        geometry, frame_classes = example.geometry, example.frame_classes
        assert geometry is not None
        radii = convert_mask_to_radii(example.mask, geometry)
        # Simulated labels already cut across side branches.
        trusted = (
            mark_main_vessel_rays(example.mask, geometry)
            if frame_classes is None
            else np.ones(RAYS, bool)
        )
        class_labels = (
            {} if frame_classes is None else {name: name in frame_classes for name in FRAME_CLASSES}
        )
        if frame_classes is None and labels_include_branches:
            class_labels["side_branch"] = not trusted.all()
        struts = np.zeros((0, 2)) if example.struts is None else example.struts
        struts_known = example.struts is not None or stent_free
        return {
            "struts": _pad_struts(struts / (1, geometry.field_px)),
            "struts_known": np.array(struts_known, np.float32),
            "paintable": np.array(frame_classes is None and struts_known and not len(struts)),
            "polar": preprocess(example.image, geometry),
            "radii": (radii / geometry.field_px).astype(np.float32),
            "weight": (trusted & (radii > 0)).astype(np.float32),
            "findings": np.array(
                [class_labels.get(name, -1) for name in FRAME_CLASSES], np.float32
            ),
            "field_mm": np.array(2 * geometry.field_px * (example.spacing_mm or (0.0,))[0]),
        }

    def extract_sample(key: jax.Array, frame: Batch) -> Batch:
        choice_key, paint_key = jax.random.split(key)
        field_draw, zoom_draw, paint_draw = jax.random.uniform(choice_key, (3,))
        zoom = jnp.where(
            (frame["field_mm"] > 0) & (field_draw < augmentation.other_field_share),
            frame["field_mm"] / map_to_log_range(zoom_draw, *augmentation.field_mm),
            map_to_log_range(zoom_draw, 0.85, 1.1),
        )
        sample = {name: frame[name] for name in frame if name not in ("field_mm", "paintable")}
        if augmentation.painted_stent_share:
            is_painted = frame["paintable"] & (paint_draw < augmentation.painted_stent_share)
            painted = paint_struts(paint_key, frame["polar"], frame["radii"])
            for name, value in zip(("polar", "struts"), painted, strict=True):
                sample[name] = jnp.where(is_painted, value, frame[name])
        return {**sample, "zoom": jnp.clip(zoom, *_ZOOM_LIMITS)}

    return Sampler(preprocess_example, preprocess_once=True, extract=extract_sample)


@dataclasses.dataclass(frozen=True)
class _LossWeights:
    finding_weight: float = 0.3  # of the frame classes' cross-entropy, beside the wall's loss
    strut_weight: float = 0.03  # of the heat map's loss, which is a sum over its cells


class PolarRecipe(Recipe):
    """A network from polar frames [B, 200, depth] to a `WallEstimate`."""

    sections: ClassVar = {
        "model.preprocessing": Preprocessing,
        "model.postprocessing": Postprocessing,
        "augment": Augmentation,
        "loss": _LossWeights,
    }
    built_in_losses: ClassVar = {
        "wall": losses.compute_wall_loss,
        "mse": losses.compute_median_squared_error,
    }

    @property
    def input_shape(self) -> tuple[int, ...]:
        preprocessing = self.section("model.preprocessing")
        return preprocessing.a_lines, preprocessing.depth

    def sampler(self) -> Sampler:
        a_lines, depth = self.input_shape
        if a_lines != 2 * RAYS or depth % 32:
            raise UserError(
                "The polar network needs 200 a_lines, and a depth that is a multiple of 32, but "
                f"model.preprocessing has a_lines={a_lines} and depth={depth}."
            )
        return _make_polar_sampler(
            self.section("model.preprocessing"),
            self.section("augment"),
            self.config.data.get("stent_free", False),
            self.config.data.get("labels_follow_branches", False),
        )

    def starting_params(self, start: Model, random_params: Callable[[], Any]) -> Any:
        network, start_network = self.spec.build_network(), start.network
        if (
            isinstance(network, PolarNet)
            and isinstance(start_network, PolarNet)
            and network.is_extension_of(start_network)
        ):
            return network.extend_params(start_network, start.params, random_params())
        return super().starting_params(start, random_params)

    def augment(self, key: jax.Array, sample: Batch) -> Batch:
        return augment_sample(key, sample, self.section("augment"))

    def losses(self, forward: Forward, batch: Batch, keys: jax.Array) -> jax.Array:
        estimate = forward(batch["polar"])
        ray_losses = self.chosen_loss(estimate.depth_logits, batch["radii"]) * batch["weight"]
        class_losses = optax.sigmoid_binary_cross_entropy(
            estimate.finding_logits, batch["findings"]
        )
        class_loss = jnp.where(batch["findings"] >= 0, class_losses, 0).sum(axis=-1)
        weights = self.section("loss")
        total: jax.Array = ray_losses.mean(axis=-1) + weights.finding_weight * class_loss
        if getattr(estimate, "strut_logits", None) is None:
            return total
        strut_count = (batch["struts"][..., 1] >= 0).sum(axis=-1)
        stent = optax.sigmoid_binary_cross_entropy(estimate.stent_logit, strut_count > 0)
        stent *= (strut_count == 0) | (strut_count >= _MIN_STENT_STRUTS)
        struts = jax.vmap(losses.compute_strut_loss)(estimate.strut_logits, batch["struts"])
        stent_losses = weights.strut_weight * struts + weights.finding_weight * stent
        return total + batch["struts_known"] * stent_losses
