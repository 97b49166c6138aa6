"""Simulated struts on a real polar frame that has none, painted on the device.

A network that sees struts in simulated tissue alone could learn that real tissue never has any.
"""

import jax
import jax.numpy as jnp

from thv_jax.lumen.geometry import RAYS
from thv_jax.lumen.tracing.strut_maps import MAX_STRUTS, compute_line_index
from thv_jax.utils.noise import map_to_log_range

_MIN_COUNT, _MAX_COUNT = 7, 16
_MIN_INTENSITY = 0.12  # of the display range: tissue darker than this could show no shadow
_TISSUE_BINS = 6  # behind a strut, over which that intensity is averaged


def paint_struts(key: jax.Array, polar: jax.Array, radii: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The frame with a stent on or in its wall, and the struts' [MOST_STRUTS, (turns, depth)].

    Depths are fractions of the field, and −1 marks padding.
    """
    line_count, bin_count = polar.shape
    stent_key, strut_key, spacing_key = jax.random.split(key, 3)
    count, phase, kind, offset, width, gain, opacity = jax.random.uniform(stent_key, (7,))
    widths, gains, opacities, lengths = jax.random.uniform(strut_key, (4, _MAX_COUNT, 1))
    count = jnp.floor(_MIN_COUNT + count * (_MAX_COUNT + 1 - _MIN_COUNT))
    coverage = jnp.where(
        kind < 0.6,
        map_to_log_range(offset, 0.015, 0.22),
        -map_to_log_range(offset, 0.005, 0.08),
    )
    indices = jnp.arange(_MAX_COUNT)
    turns = (phase + (indices + 0.2 * jax.random.normal(spacing_key, indices.shape)) / count) % 1
    walls = jnp.interp(turns * RAYS, jnp.arange(RAYS + 1), jnp.append(radii, radii[0]))
    depths = walls + coverage * (1 + 0.5 * jnp.cos(2 * jnp.pi * (turns - phase)))

    lines = jnp.asarray(compute_line_index(turns, line_count))[:, None]
    starts = (jnp.maximum(walls, depths) * bin_count).astype(int)[:, None] + 2
    tissue = polar[jnp.rint(lines).astype(int) % line_count, starts + jnp.arange(_TISSUE_BINS)]
    is_visible = (indices < count) & (depths > 0.19) & (depths < 0.95)
    is_visible &= (starts[:, 0] <= bin_count - 8) & (tissue.mean(axis=1) >= _MIN_INTENSITY)

    # Spots and shadows are separable, so each sum over the struts is a matrix product.
    across = jnp.abs(
        (jnp.arange(line_count) - lines + line_count / 2) % line_count - line_count / 2
    )
    along = jnp.arange(bin_count) + 0.5 - depths[:, None] * bin_count
    arc = (0.025 + 0.025 * width) * (0.7 + 0.8 * widths) / jnp.maximum(depths, 0.19)[:, None]
    half_width = jnp.maximum(arc * line_count / (4 * jnp.pi), 0.6)
    opacities = (0.5 + 0.5 * opacity) * (0.8 + 0.2 * opacities) * is_visible[:, None]
    shadows = (opacities * jnp.clip(half_width + 0.5 - across, 0, 1)).T @ jnp.clip(along / 3, 0, 1)
    gains = (0.1 + 0.6 * gain) * (0.3 + 1.2 * gains) + 0.5 * (depths < walls)[:, None]
    spots = (gains * is_visible[:, None] * jnp.exp(-((across / half_width) ** 2))).T
    spots = spots @ jnp.exp(-((along / (1.5 + 1.5 * lengths)) ** 2))
    struts = jnp.where(is_visible[:, None], jnp.stack([turns, depths], axis=1), -1)
    return (
        jnp.minimum(polar * jnp.maximum(1 - shadows, 0) + spots, 1.5),
        jnp.pad(struts, ((0, MAX_STRUTS - _MAX_COUNT), (0, 0)), constant_values=-1),
    )
