"""Your own network, loss and augmentation, with an optimiser and a schedule from Optax.

Copy this file anywhere. docs/extending.md has the commands that use it.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp

from thv_jax import registry
from thv_jax.configs import vessel


@registry.networks.register("dilated")
class Dilated(nn.Module):
    """Maps pictures [B, H, W] to logits of that shape. Its fields are `model.network` settings."""

    width: int = 16
    dilations: tuple[int, ...] = (1, 2, 4, 1)

    @nn.compact
    def __call__(self, images):
        x = images[..., None]
        for dilation in self.dilations:
            x = nn.relu(nn.Conv(self.width, (3, 3), kernel_dilation=dilation)(x))
        return nn.Dense(1)(x)[..., 0]


@registry.losses.register("tversky")
def tversky(logits, labels, miss_weight=0.7):
    """One loss for each picture. Parameters after the first two are `loss` settings."""
    probability = jax.nn.sigmoid(logits)
    hits = jnp.sum(probability * labels, axis=(1, 2)) + 1
    misses = jnp.sum((1 - probability) * labels, axis=(1, 2))
    strays = jnp.sum(probability * (1 - labels), axis=(1, 2))
    return 1 - hits / (hits + miss_weight * misses + (1 - miss_weight) * strays)


@registry.augmentations.register("dead_pixels")
def dead_pixels(key, sample, dead_share=0.01):
    """Gives what it changes of a sample. Parameters after the first two are `augment` settings."""
    dead = jax.random.bernoulli(key, dead_share, sample["image"].shape)
    return {"image": jnp.where(dead, 0, sample["image"])}


def get_config():
    config = vessel.get_config().unlock()
    config.model.network = {"name": "dilated", "width": 16}
    config.loss = {"name": "tversky", "miss_weight": 0.7}
    config.augment.update(extra="dead_pixels", dead_share=0.01)
    config.optimizer.update(name="lion", learning_rate=1e-3, b1=0.9)
    config.optimizer.update(schedule="cosine_decay_schedule", alpha=0.1)
    return config.lock()


def get_sweeps(config):
    return {"misses": {f"weight{w}": {"loss.miss_weight": w} for w in (0.5, 0.7)}}
