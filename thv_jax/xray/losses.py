"""Losses of logits [..., H, W] against labels in 0..1, one value per image."""

import jax
import jax.numpy as jnp

_MIN_POSITIVE_PX = 200  # a crop with fewer labelled pixels is not a positive example


@jax.custom_jvp
def _compute_softplus(x: jax.Array) -> jax.Array:
    # The library's goes through log1p, which takes a tenth of a training step on a CPU.
    return jnp.maximum(x, 0) + jnp.log(1 + jnp.exp(-jnp.abs(x)))


_compute_softplus.defjvps(lambda tangent, _, x: tangent * jax.nn.sigmoid(x))


def compute_cross_entropy(logits: jax.Array, labels: jax.Array) -> jax.Array:
    """The mean over pixels of −y·log p − (1 − y)·log(1 − p)."""
    return jnp.mean(_compute_softplus(logits) - logits * labels, axis=(-2, -1))


def compute_presence_loss(logit: jax.Array, labels: jax.Array) -> jax.Array:
    """The cross-entropy of the presence logit. A crop with few labelled pixels is ignored."""
    pixels = labels.sum(axis=(-2, -1))
    return (pixels >= _MIN_POSITIVE_PX) * _compute_softplus(-logit) + (
        pixels == 0
    ) * _compute_softplus(logit)


def compute_focal_loss(
    logits: jax.Array, labels: jax.Array, alpha: float = 0.25, gamma: float = 2.0
) -> jax.Array:
    """The mean over pixels of −α·y·(1 − p)^γ·log p − (1 − α)·(1 − y)·p^γ·log(1 − p).

    From Lin et al. 2017. The powers are taken in log space, so value and gradient stay finite at
    any logit, also for γ < 1.
    """
    log_p, log_q = jax.nn.log_sigmoid(logits), jax.nn.log_sigmoid(-logits)
    foreground = alpha * labels * jnp.exp(gamma * log_q) * log_p
    background = (1 - alpha) * (1 - labels) * jnp.exp(gamma * log_p) * log_q
    return -jnp.mean(foreground + background, axis=(-2, -1))


def compute_soft_dice(logits: jax.Array, labels: jax.Array, smoothing_px: float) -> jax.Array:
    """1 − (2·Σpy + s) / (Σp + Σy + s). On an empty label it penalises any probability."""
    p = jax.nn.sigmoid(logits)
    intersection, total = jnp.sum(p * labels, axis=(-2, -1)), jnp.sum(p + labels, axis=(-2, -1))
    return 1 - (2 * intersection + smoothing_px) / (total + smoothing_px)


def compute_dice_loss(
    logits: jax.Array,
    labels: jax.Array,
    smoothing_px: float = 100.0,
    cross_entropy_weight: float = 0.0,
) -> jax.Array:
    """`compute_soft_dice`, plus a multiple of the cross-entropy."""
    overlap = compute_soft_dice(logits, labels, smoothing_px)
    return overlap + cross_entropy_weight * compute_cross_entropy(logits, labels)


def compute_mse(logits: jax.Array, labels: jax.Array) -> jax.Array:
    """The mean over pixels of (p − y)², also called the Brier score."""
    return jnp.mean(jnp.square(jax.nn.sigmoid(logits) - labels), axis=(-2, -1))
