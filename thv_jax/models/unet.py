"""The compact U-Net behind both default models."""

import math
from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

_HE_NORMAL = nn.initializers.he_normal()
_GATE_SLOPE = 20.0  # how fast the pixels' logits fall as the presence logit drops under threshold
_MAX_GATE_LOGIT = 30.0  # any more, and probabilities would round to 0 and lose their order


def depth_to_space(x: jax.Array, rows: int, columns: int) -> jax.Array:
    """Moves channels into space: [B, H, W, rows·columns·C] to [B, H·rows, W·columns, C]."""
    batch, height, width, _ = x.shape
    x = x.reshape(batch, height, width, rows, columns, -1).swapaxes(2, 3)
    return x.reshape(batch, height * rows, width * columns, -1)


def _space_to_depth(x: jax.Array, rows: int, columns: int) -> jax.Array:
    batch, height, width, _ = x.shape
    x = x.reshape(batch, height // rows, rows, width // columns, columns, -1).swapaxes(2, 3)
    return x.reshape(batch, height // rows, width // columns, -1)


class _Conv(nn.Module):
    """A 3×3 convolution that keeps the size, and may join the last row to the first."""

    features: int
    circular_rows: bool
    starts_at_zero: bool = False

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        if self.circular_rows:
            x = jnp.concatenate([x[:, -1:], x, x[:, :1]], axis=1)
        padding = ((0, 0) if self.circular_rows else (1, 1), (1, 1))
        init = nn.initializers.zeros if self.starts_at_zero else _HE_NORMAL
        return nn.Conv(self.features, (3, 3), padding=padding, kernel_init=init)(x)


def apply_activation(x: jax.Array, normalised: bool) -> jax.Array:
    """A ReLU, after standardising each pixel's channels if `normalised`.

    Without that, the activations of the coarse levels grow until their units stop learning.
    """
    if normalised:  # a variance in bfloat16 would be mostly rounding error
        x = jax.nn.standardize(x.astype(jnp.float32), epsilon=1e-2).astype(x.dtype)
    return nn.relu(x)


class _Residual(nn.Module):
    """Two convolutions added to their input. It starts as the identity."""

    circular_rows: bool
    normalised: bool

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        y = _Conv(x.shape[-1], self.circular_rows)(apply_activation(x, self.normalised))
        return x + _Conv(x.shape[-1], self.circular_rows, starts_at_zero=True)(nn.relu(y))


class _Presence(nn.Module):
    """One logit for whether an image shows the object: the maximum over all positions."""

    @nn.compact
    def __call__(self, features: jax.Array, logits: jax.Array) -> jax.Array:
        side = logits.shape[1] // features.shape[1]
        probabilities = _space_to_depth(jax.lax.stop_gradient(nn.sigmoid(logits)), side, side)
        coverage = [4 * x.mean(axis=-1, keepdims=True) for x in (probabilities, probabilities**4)]
        x = jnp.concatenate([apply_activation(features, True), *coverage], axis=-1)
        x = nn.relu(_Conv(32, False)(nn.relu(nn.Dense(32)(x))))
        x = nn.relu(_Conv(32, False)(x))
        return nn.Dense(1)(x).max(axis=(1, 2, 3))


class CompactUNet(nn.Module):
    """Maps images [B, H, W] to logits, one per pixel unless `output_patch` is smaller.

    Each `patch` of pixels is moved into channels first, and back last. No detail is lost, so
    1-pixel wires survive, and every convolution is wide enough to run at a CPU's full speed.
    There are no batch statistics: an example's result never depends on its batch.

    Attributes:
        widths: Channels at each level; every level halves both sides.
        down_blocks: Residual blocks at each level on the way down.
        up_blocks: Residual blocks at each level but the last on the way up.
        presence_threshold: Above 0, a second head predicts whether the object is in the image at
            all, and all logits fall steeply as its probability drops below this.
    """

    widths: Sequence[int]
    down_blocks: Sequence[int]
    up_blocks: Sequence[int]
    patch: Sequence[int] = (4, 4)
    output_patch: Sequence[int] = (4, 4)
    circular_rows: bool = False
    output_bias: float = -3.0  # thin structures cover few pixels
    presence_threshold: float = 0.0

    @property
    def size_multiple(self) -> int:
        """The number that a square input's size must be a multiple of."""
        return int(max(self.patch) * 2 ** (len(self.widths) - 1))

    @nn.nowrap
    def get_block_names(self) -> dict[tuple[str, int, int], str]:
        """Returns each residual block's parameter name, by (direction, level, index)."""
        stacks = [("down", level, count) for level, count in enumerate(self.down_blocks)]
        stacks += [("up", level, count) for level, count in enumerate(self.up_blocks)][::-1]
        positions = [
            (direction, level, index)
            for direction, level, count in stacks
            for index in range(count)
        ]
        return {
            position: f"{_Residual.__name__}_{number}" for number, position in enumerate(positions)
        }

    @nn.nowrap
    def compute_features(self, images: jax.Array) -> list[jax.Array]:
        """Returns the decoder's features at each level, from the coarsest to the finest."""
        x = _space_to_depth(images.reshape(*images.shape[:3], -1), *self.patch)
        x = _Conv(self.widths[0], self.circular_rows)(x)
        skips = []
        for level, (width, blocks) in enumerate(zip(self.widths, self.down_blocks, strict=True)):
            if level:
                skips.append(x)
                x = nn.Dense(width)(_space_to_depth(x, 2, 2))
            for _ in range(blocks):
                x = _Residual(self.circular_rows, normalised=level > 0)(x)
        decoded = [x]
        for level, (skip, blocks) in reversed(
            list(enumerate(zip(skips, self.up_blocks, strict=True)))
        ):
            x = skip + depth_to_space(nn.Dense(4 * skip.shape[-1])(apply_activation(x, True)), 2, 2)
            for _ in range(blocks):
                x = _Residual(self.circular_rows, normalised=level > 0)(x)
            decoded.append(x)
        return decoded

    @nn.compact
    def __call__(self, images: jax.Array, both_heads: bool = False) -> Any:
        """Returns the gated logits or, with `both_heads`, (pixel logits, presence logit)."""
        decoded = self.compute_features(images)
        rows, columns = self.output_patch
        x = nn.Dense(rows * columns, kernel_init=nn.initializers.normal(0.02))(decoded[-1])
        x += self.output_bias
        logits = depth_to_space(x, rows, columns)[..., 0]
        if not self.presence_threshold:
            return logits
        presence = _Presence(name="presence")(decoded[1], x)
        if both_heads:
            return logits, presence
        presence_deficit = (
            math.log(self.presence_threshold / (1 - self.presence_threshold)) - presence
        )
        return logits - jnp.clip(_GATE_SLOPE * presence_deficit, 0, _MAX_GATE_LOGIT)[:, None, None]


def transfer_block_params(
    params: Any, source: nn.Module, target: nn.Module, random_params: Any
) -> Any:
    """Maps the `params` of `source` to a `target` with other numbers of residual blocks.

    A block that `source` lacks comes from `random_params`. It is initialised to the identity, so a
    deeper network gives the same outputs until it is trained.
    """
    source_names = source.get_block_names()
    non_block_params = {
        name: value for name, value in params.items() if name not in source_names.values()
    }
    return non_block_params | {
        name: params[source_names[position]] if position in source_names else random_params[name]
        for position, name in target.get_block_names().items()
    }
