"""Struts as peaks of a heat map over a polar frame: the network's target, and its decoding.

A strut's coordinates are (turns clockwise from the top, depth as a fraction of the field).
"""

import math

import cv2
import jax
import jax.numpy as jnp
import numpy as np

from thv_jax.lumen.geometry import RAYS

MAX_STRUTS = 48  # in a frame: two overlapping stents show up to about 40
# The standard deviations of a strut's Gaussian in the target, in cells of the heat map.
_SIGMA_COLUMNS = 1.1
_MIN_SIGMA_LINES = 0.9
_SIGMA_ACROSS = 0.008  # of the field: near the catheter, one strut covers many A-lines
_PEAK_KERNEL = np.ones((3, 5), np.uint8)
_MIN_PEAK_DISTANCE = 0.02  # of the field: peaks closer than this lie on one strut


def compute_line_index(turns: jax.Array | np.ndarray, a_lines: int) -> jax.Array | np.ndarray:
    """The row of a polar frame that shows a direction, as `geometry.to_polar` lays them out."""
    return (turns + 0.5 / RAYS) * a_lines - 0.5


def render_heat_map(struts: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """A Gaussian of height 1 at each of [n, 2] struts. A negative depth marks padding."""
    a_lines, columns = shape
    turns, depth = struts.T[:, :, None]
    line_offsets = (
        jnp.arange(a_lines) - compute_line_index(turns, a_lines) + a_lines / 2
    ) % a_lines - a_lines / 2
    sigma_lines = _SIGMA_ACROSS * a_lines / (2 * jnp.pi * jnp.maximum(depth, 0.08))
    across = jnp.exp(-((line_offsets / jnp.maximum(sigma_lines, _MIN_SIGMA_LINES)) ** 2) / 2) * (
        depth >= 0
    )
    along = jnp.exp(-(((jnp.arange(columns) + 0.5 - depth * columns) / _SIGMA_COLUMNS) ** 2) / 2)
    return jnp.minimum(across.T @ along, 1)


def find_peaks(logits: np.ndarray, threshold: float) -> np.ndarray:
    """The peaks above `threshold` as subcell [n, (turns, depth, height)], sorted by angle."""
    a_lines, columns = logits.shape
    wrapped = np.concatenate([logits[-1:], logits, logits[:1]])
    highest = cv2.dilate(wrapped, _PEAK_KERNEL)[1:-1]
    is_peak = (logits == highest) & (logits > math.log(threshold / (1 - threshold)))
    rows, depths = np.divmod(np.flatnonzero(is_peak), columns)  # np.nonzero is slow in 2-D
    if not len(rows):
        return np.zeros((0, 3))
    order = np.argsort(-logits[rows, depths], kind="stable")[:MAX_STRUTS]
    rows, depths = rows[order], depths[order]

    def compute_peak_offset(down: int, across: int) -> np.ndarray:
        """The peak's offset from its cell, by a parabola through three log-probabilities."""
        before, centre, after = (
            -np.logaddexp(
                0, -wrapped[rows + 1 + s * down, (depths + s * across).clip(0, columns - 1)]
            )
            for s in (-1, 0, 1)
        )
        return np.asarray((after - before) / np.maximum(2 * (2 * centre - before - after), 1e-6))

    turns = ((rows + compute_peak_offset(1, 0) + 0.5) / a_lines - 0.5 / RAYS) % 1
    depth = (depths + compute_peak_offset(0, 1) + 0.5) / columns
    points = depth * np.exp(2j * np.pi * turns)
    repeated = np.tril(np.abs(points[:, None] - points) < _MIN_PEAK_DISTANCE, -1).any(axis=1)
    heights = 1 / (1 + np.exp(-logits[rows, depths]))
    peaks = np.column_stack([turns, depth, heights])[~repeated]
    order = peaks[:, 0].argsort()
    return np.asarray(peaks[order])
