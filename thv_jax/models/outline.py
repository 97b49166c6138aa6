"""The network that estimates a valve's outline from a probability map of its struts."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from thv_jax.models.unet import CompactUNet, apply_activation

STAGE_CLASS_COUNT = 4  # no valve, and three stages
ERROR_OUTPUT_COUNT = 6  # five lengths and the tilt
_SMALL_INIT = nn.initializers.normal(0.02)


class OutlineEstimate(NamedTuple):
    """The estimates for a batch of strut maps. Coordinates are pixels from the map's centre.

    The corners and sides hold only if the valve's axis is about vertical.
    """

    corners: jax.Array  # [B, (top left, top right, bottom left, bottom right), (x, y)]
    sides: jax.Array  # [B, row of cells, (left, right)]: x of the outline
    tilt_deg: jax.Array  # [B], towards the beam or away from it
    log_errors: jax.Array  # [B, ERRORS]: the logarithm of each expected absolute error
    axis: jax.Array  # [B, 2]: cosine and sine of twice the axis's angle from the vertical
    inflow_below: jax.Array  # [B], a logit
    stage: jax.Array  # [B, CLASSES], logits
    several: jax.Array  # [B], the logit of more than one valve
    votes: jax.Array  # [B, cell, corner, (x, y)]: each cell's estimate of each corner
    vote_weights: jax.Array  # [B, cell, corner], summing to 1 over the cells


def compute_cell_centres(size_px: int, cells: int) -> np.ndarray:
    """Returns the centre of each row or column of cells, in pixels from the map's centre."""
    return (np.arange(cells, dtype=np.float32) - (cells - 1) / 2) * size_px / cells


class OutlineNet(CompactUNet):
    """Maps square strut maps [B, S, S] to an `OutlineEstimate`.

    Every cell of the U-Net's finest level votes for each corner, so a corner that is hidden can
    still be located from the struts near it. The stage, tilt and axis come from coarser levels.

    Attributes:
        image_channel: Whether the input is [B, S, S, 2], with the normalised X-ray image, or zeros,
            as its second channel. The image shows struts that the map lacks, and their context.
    """

    image_channel: bool = False

    @nn.compact
    def __call__(self, maps: jax.Array) -> OutlineEstimate:  # type: ignore[override]
        coarse, middle, *_, fine = self.compute_features(maps)
        batch, cells, _, _ = fine.shape
        centres, cell_px = compute_cell_centres(maps.shape[1], cells), maps.shape[1] / cells
        x, y = jnp.meshgrid(centres, centres)
        local = nn.relu(nn.Dense(48)(apply_activation(fine, True)))
        local = nn.Dense(16, kernel_init=_SMALL_INIT)(local).astype(jnp.float32)

        # A prior weights each corner towards its quadrant, and each side towards its half.
        quadrant_prior = jnp.stack([-x - y, x - y, y - x, x + y], axis=-1) / 24
        weights = nn.softmax((2 * local[..., :4] + quadrant_prior).reshape(batch, -1, 4), axis=1)
        offsets = 2 * cell_px * local[..., 4:12].reshape(batch, -1, 4, 2)
        votes = jnp.stack([x, y], axis=-1).reshape(-1, 1, 2) + offsets
        corners = (weights[..., None] * votes).sum(axis=1)
        side_weights = nn.softmax(2 * local[..., 12:14] + jnp.stack([-x, x], axis=-1) / 24, axis=2)
        sides = (side_weights * (x[..., None] + cell_px * local[..., 14:])).sum(axis=2)

        texture = nn.relu(nn.Dense(96)(apply_activation(middle, True)))
        pooled = [
            nn.Dense(96)(apply_activation(coarse, True).reshape(batch, -1)),
            4 * texture.mean(axis=(1, 2)),
            texture.max(axis=(1, 2)) / 2,
        ]
        global_features = nn.relu(
            nn.Dense(128)(apply_activation(jnp.concatenate(pooled, axis=-1), True))
        )
        values = nn.Dense(5 + STAGE_CLASS_COUNT, kernel_init=_SMALL_INIT)(global_features).astype(
            jnp.float32
        )
        # The scatter of the votes is the best predictor of a corner's error.
        scatter = (weights[..., None] * jnp.abs(votes - corners[:, None])).sum(axis=1)
        scatter = jax.lax.stop_gradient(jnp.log(scatter + 0.1)).reshape(batch, -1)
        error_features = nn.relu(nn.Dense(64)(jnp.concatenate([global_features, scatter], axis=-1)))
        return OutlineEstimate(
            corners=corners,
            sides=sides,
            tilt_deg=12 + 10 * values[:, 0],
            log_errors=nn.Dense(ERROR_OUTPUT_COUNT, kernel_init=_SMALL_INIT)(error_features).astype(
                jnp.float32
            ),
            axis=values[:, 1:3],
            inflow_below=values[:, 3],
            several=values[:, 4],
            stage=values[:, 5:],
            votes=votes,
            vote_weights=weights,
        )
