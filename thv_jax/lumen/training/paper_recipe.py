"""The lumen paper's method: one patch of the polar frame's A-lines for each radius."""

import dataclasses
import functools
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from thv_jax.data.batches import Arrays, Sampler
from thv_jax.data.example import Example
from thv_jax.errors import UserError
from thv_jax.lumen.geometry import RAYS
from thv_jax.lumen.tracing.frame import Postprocessing
from thv_jax.lumen.tracing.preprocessing import Preprocessing, extract_patch
from thv_jax.lumen.training import losses
from thv_jax.lumen.training.targets import FINE_RAYS, compute_smoothed_radii
from thv_jax.recipe import Forward, Recipe
from thv_jax.training.step import Batch


@dataclasses.dataclass(frozen=True)
class _Labels:
    """The settings under `labels`."""

    spline_knots: int = FINE_RAYS  # around the contour; a knot for each ray does not smooth

    def __post_init__(self) -> None:
        if not 4 <= self.spline_knots <= FINE_RAYS:
            raise UserError(
                f"--config.labels.spline_knots must be from 4 to {FINE_RAYS}, "
                f"not {self.spline_knots}."
            )


@dataclasses.dataclass(frozen=True)
class _Augmentation:
    """The settings under `augment`. The paper has none, but it also has 13,342 frames."""

    flip: bool = False
    zoom: float = 0.0  # the maximum relative change of the depth scale


def augment_patch(
    key: jax.Array, patch: jax.Array, radius: jax.Array, flip: bool, zoom: float
) -> tuple[jax.Array, jax.Array]:
    """Mirrors a patch's A-lines, and zooms its depth together with its radius in samples."""
    flip_key, zoom_key = jax.random.split(key)
    if flip:
        patch = jnp.where(jax.random.bernoulli(flip_key), patch[::-1], patch)
    if zoom:
        scale, depth = (1 + zoom) ** jax.random.uniform(zoom_key, minval=-1), patch.shape[1]
        source = jnp.clip((jnp.arange(depth) + 0.5) / scale - 0.5, 0, depth - 1)
        near, far = (patch[:, rounded(source).astype(int)] for rounded in (jnp.floor, jnp.ceil))
        patch, radius = near + (far - near) * (source % 1), jnp.minimum(radius * scale, depth)
    return patch, radius


class PatchRecipe(Recipe):
    """The network learns from one random patch of each frame, which is extracted on the device."""

    sections: ClassVar = {
        "model.preprocessing": Preprocessing,
        "model.postprocessing": Postprocessing,
        "labels": _Labels,
        "augment": _Augmentation,
    }
    built_in_losses: ClassVar = {"mse": losses.compute_squared_error}

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.spec.build_network().window, self.section("model.preprocessing").depth

    def sampler(self) -> Sampler:
        preprocess, knots = self.section("model.preprocessing"), self.section("labels").spline_knots

        def preprocess_example(example: Example) -> Arrays:
            assert example.geometry is not None
            # In depth samples: at the published learning rate, outputs reach hundreds in a step.
            samples_per_px = preprocess.depth / example.geometry.field_px
            radii = compute_smoothed_radii(example.mask, example.geometry, knots) * samples_per_px
            return {
                "polar": preprocess(example.image, example.geometry),
                "radii": radii.astype(np.float32),
            }

        return Sampler(preprocess_example, preprocess_once=True)

    def losses(self, forward: Forward, batch: Batch, keys: jax.Array) -> jax.Array:
        ray_keys, dropout_keys = jax.vmap(jax.random.split, out_axes=1)(keys)
        rays = jax.vmap(lambda key: jax.random.randint(key, (), 0, RAYS))(ray_keys)
        patches = jax.vmap(extract_patch, (0, 0, None))(batch["polar"], rays, self.input_shape[0])
        radii = batch["radii"][jnp.arange(len(rays)), rays]
        augmentation = self.section("augment")
        augment_keys = jax.vmap(jax.random.fold_in, (0, None))(ray_keys, 1)
        augment_patches = jax.vmap(
            functools.partial(augment_patch, flip=augmentation.flip, zoom=augmentation.zoom)
        )
        patches, radii = augment_patches(augment_keys, patches, radii)
        return self.chosen_loss(forward(patches, dropout_keys), radii)
