"""Training of a whole-frame network."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import jax

from thv_jax.data.batches import Sampler
from thv_jax.errors import UserError
from thv_jax.models.store import Model
from thv_jax.recipe import Forward, Recipe
from thv_jax.training.step import Batch
from thv_jax.xray import losses
from thv_jax.xray.augment import Augmentation, augment_pair
from thv_jax.xray.crops import Crop, make_crop_sampler
from thv_jax.xray.preprocessing import Preprocessing
from thv_jax.xray.whole_frame import Postprocessing

_PRESENCE_WEIGHT = 0.15  # of the presence head's loss, beside that of the pixels


class WholeFrameRecipe(Recipe):
    """A network from images [B, H, W] to logits of that shape, which learns from crops."""

    sections: ClassVar = {
        "model.preprocessing": Preprocessing,
        "model.postprocessing": Postprocessing,
        "crop": Crop,
        "augment": Augmentation,
    }
    built_in_losses: ClassVar = {
        "dice": losses.compute_dice_loss,
        "cross_entropy": losses.compute_cross_entropy,
        "focal": losses.compute_focal_loss,
        "mse": losses.compute_mse,
    }

    @property
    def _presence_threshold(self) -> float:
        return float(self.spec.network.get("presence_threshold", 0))

    @property
    def input_shape(self) -> tuple[int, ...]:
        return (self.section("crop").size,) * 2

    def sampler(self) -> Sampler:
        crop, preprocessing = self.section("crop"), self.section("model.preprocessing")
        multiple = getattr(self.spec.build_network(), "size_multiple", 1)
        if crop.size % multiple or preprocessing.working_size % multiple:
            raise UserError(
                f"crop.size ({crop.size}) and working_size ({preprocessing.working_size}) must be "
                f"multiples of {multiple} for this network."
            )
        if not 0 <= self._presence_threshold < 1:
            raise UserError(
                "--config.model.network.presence_threshold must be from 0 to under 1, "
                f"not {self._presence_threshold:g}."
            )
        return make_crop_sampler(crop, preprocessing)

    def augment(self, key: jax.Array, sample: Batch) -> Batch:
        image, label = augment_pair(key, sample["image"], sample["label"], self.section("augment"))
        return {**sample, "image": image, "label": label}

    def losses(self, forward: Forward, batch: Batch, keys: jax.Array) -> jax.Array:
        images, labels = batch["image"], batch["label"]
        if not self._presence_threshold:
            return self.chosen_loss(forward(images), labels)
        logits, presence = forward(images, True)
        pixel_losses = self.chosen_loss(logits, labels)
        return pixel_losses + _PRESENCE_WEIGHT * losses.compute_presence_loss(presence, labels)

    def learning_settings(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """The presence threshold does not affect training, except that 0 removes the head."""
        values = super().learning_settings(values)
        has_head = bool(values.pop("model.network.presence_threshold", 0))
        return {**values, "model.network.presence_threshold > 0": has_head}

    def starting_params(self, start: Model, random_params: Callable[[], Any]) -> Any:
        """The starting weights, with a presence head added or dropped as the config asks."""
        network = {**start.spec.network, "presence_threshold": self._presence_threshold}
        adapted = Model(dataclasses.replace(start.spec, network=network), start.params)
        params = dict(super().starting_params(adapted, random_params))
        if self._presence_threshold and "presence" not in params:
            params["presence"] = random_params()["presence"]
        elif start.spec.network.get("presence_threshold") and not self._presence_threshold:
            del params["presence"]
        return params
