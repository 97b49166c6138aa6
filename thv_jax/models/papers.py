"""The two papers' networks, exactly as published."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from thv_jax.models.unet import depth_to_space


class PaperUNet(nn.Module):
    """The valve paper's U-Net: images [B, H, W] to logits.

    With 64 filters, 31,030,593 parameters.
    """

    filters: int = 64
    levels: int = 5

    @property
    def size_multiple(self) -> int:
        """The number that the input's height and width must be multiples of."""
        return int(2 ** (self.levels - 1))

    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        def convolve_twice(x: jax.Array, width: int) -> jax.Array:
            for _ in range(2):
                x = nn.relu(nn.Conv(width, (3, 3), kernel_init=nn.initializers.he_normal())(x))
            return x

        x, skips = images[..., None], []
        for level in range(self.levels - 1):
            skips.append(convolve_twice(x, self.filters << level))
            x = _apply_max_pool(skips[-1])
        x = convolve_twice(x, self.filters << (self.levels - 1))
        for level, skip in reversed(list(enumerate(skips))):
            width = skip.shape[-1]
            # A 2×2 up-convolution of stride 2, as the matrix product that it is.
            x = depth_to_space(nn.Dense(4 * width, use_bias=False)(x), 2, 2)
            x += self.param(f"up_bias_{level}", nn.initializers.zeros, (width,))
            x = convolve_twice(jnp.concatenate([skip, x], axis=-1), width)
        return nn.Dense(1)(x)[..., 0]


def _apply_max_pool(x: jax.Array) -> jax.Array:
    """2×2 max-pooling, in a form whose gradient is fast on a CPU."""
    x = jnp.maximum(x[:, :-1:2], x[:, 1::2])
    return jnp.maximum(x[:, :, :-1:2], x[:, :, 1::2])


class WindowNet(nn.Module):
    """The lumen paper's CNN: windows [B, A-lines, depth] to the radius at their centres.

    The radius is in depth samples. On windows of 128×488 it has 6,304,121 parameters.
    """

    window: int = 128
    filters: int = 24
    hidden: int = 512
    keep: float = 0.75

    @nn.compact
    def __call__(self, windows: jax.Array, dropout_keys: jax.Array | None = None) -> jax.Array:
        """Each window has its own dropout key, so training is the same on any hardware."""
        x = windows[..., None]
        for layer in range(4):
            x = nn.elu(nn.Conv(self.filters, (5, 5), strides=(1 if layer else 2, 1))(x))
            x = _apply_max_pool(x) if layer < 3 else x.reshape(len(x), -1)
        for layer in range(2):
            x = nn.elu(nn.Dense(self.hidden)(x))
            if dropout_keys is not None:
                keep_mask = jax.vmap(
                    lambda key: jax.random.bernoulli(key, self.keep, (2, self.hidden))
                )(dropout_keys)
                x = jnp.where(keep_mask[:, layer], x / self.keep, 0)
        return nn.Dense(1)(x)[:, 0]
