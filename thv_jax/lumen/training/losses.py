"""Losses of the lumen networks."""

import jax
import jax.numpy as jnp
import optax

from thv_jax.lumen.tracing.strut_maps import render_heat_map
from thv_jax.models.polar import compute_depth_quantile


def compute_wall_loss(depth_logits: jax.Array, radii: jax.Array) -> jax.Array:
    """Each ray's loss, for logits [..., depth] and radii [...] as fractions of the depth.

    Cross-entropy makes the distribution sharp. The ranked probability score, Σ(CDF − true CDF)²,
    grows with the distance from the wall. Both are proper scores, so the spread estimates the
    uncertainty.
    """
    depth = depth_logits.shape[-1]
    # A uniform spread two bins wide, so that the median can fall anywhere inside a bin.
    true_cdf = jnp.clip((jnp.arange(1, depth + 1) - radii[..., None] * depth + 1) / 2, 0, 1)
    true_cdf = true_cdf.at[..., -1].set(1)
    log_mass = jax.nn.log_softmax(depth_logits)
    cross_entropy = -(jnp.diff(true_cdf, prepend=0) * log_mass).sum(axis=-1)
    ranked = ((jnp.cumsum(jnp.exp(log_mass), axis=-1) - true_cdf) ** 2).sum(axis=-1)
    return cross_entropy + 0.25 * ranked


def compute_strut_loss(logits: jax.Array, struts: jax.Array) -> jax.Array:
    """One frame's divergence from the heat map of its struts, summed over the cells."""
    target = render_heat_map(struts, logits.shape)
    entropy = jax.scipy.special.entr(target) + jax.scipy.special.entr(1 - target)
    return jnp.sum(optax.sigmoid_binary_cross_entropy(logits, target) - entropy)


def compute_squared_error(predicted: jax.Array, radii: jax.Array) -> jax.Array:
    """The lumen paper's loss: the squared error of each radius."""
    return jnp.square(predicted - radii)


def compute_median_squared_error(depth_logits: jax.Array, radii: jax.Array) -> jax.Array:
    """The squared error, in depth bins, of the median of each ray's distribution.

    The arguments are those of `compute_wall_loss`. It does not constrain the spread, so such a
    model's uncertainties are not calibrated.
    """
    depth = depth_logits.shape[-1]
    return compute_squared_error(depth * compute_depth_quantile(depth_logits, 0.5), depth * radii)
