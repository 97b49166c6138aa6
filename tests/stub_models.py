"""Stub models that replace the bundled ones in every test without the `weights` marker.

Their networks compute in closed form what a trained network would find in the images of
phantoms.py, so the real preprocessing and postprocessing run, and retraining changes no result.
A subprocess registers them with `--plugin=tests/stub_models.py`.
"""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np

from thv_jax import registry
from thv_jax.models.outline import ERROR_OUTPUT_COUNT, OutlineEstimate, compute_cell_centres
from thv_jax.models.polar import WallEstimate
from thv_jax.models.spec import ModelSpec
from thv_jax.models.store import Model, save_model

_CERTAIN_LOGIT = 10.0
_EDGE_FILTER_BINS = 12
_CATHETER_DEPTH_FRACTION = 0.2
_MIN_WALL_STEP = 0.15  # a ray without a larger intensity step ends at the edge of the field
_WALL_SIGMA_BINS = 0.6
_MIN_STRUT_CONTRAST = 0.9  # the phantom's noise stays below this after `local_contrast`
_MIN_STRUT_PIXEL_COUNT = 500


@registry.networks.register("stub_wall")
class WallStub(nn.Module):
    """Puts the wall at the largest dark-to-bright step of each ray. It finds no struts."""

    @nn.compact
    def __call__(self, polar):
        batch_size, a_line_count, depth = polar.shape
        rays = polar.reshape(batch_size, -1, 2, depth).mean(axis=2)
        bins = np.arange(depth)
        offsets = bins[:, None] - bins
        edge_filter = np.sign(offsets) * (np.abs(offsets) <= _EDGE_FILTER_BINS) / _EDGE_FILTER_BINS
        steps = (rays @ edge_filter) * (bins > _CATHETER_DEPTH_FRACTION * depth)
        steps += (bins == depth - 1) * (_MIN_WALL_STEP - steps)
        wall_bins = (nn.softmax(100 * steps) * bins).sum(axis=-1, keepdims=True)
        wall_bins *= self.param("radius_scale", nn.initializers.ones, (1,))
        return WallEstimate(
            depth_logits=-(((bins - wall_bins) / _WALL_SIGMA_BINS) ** 2) / 2,
            finding_logits=jnp.full((batch_size, 3), -_CERTAIN_LOGIT),
            strut_logits=jnp.full((batch_size, a_line_count, depth // 2), -_CERTAIN_LOGIT),
            stent_logit=jnp.full(batch_size, -_CERTAIN_LOGIT),
        )


@registry.networks.register("stub_struts")
class StrutStub(nn.Module):
    """Classifies the darkest pixels as struts, and an image with enough of them as a valve."""

    presence_threshold: float

    def __call__(self, images, both_heads=False):
        darkness = -images
        threshold = jnp.maximum(0.45 * darkness.max((1, 2), keepdims=True), _MIN_STRUT_CONTRAST)
        logits = 4 * _CERTAIN_LOGIT * (darkness / threshold - 1)
        is_present = (logits > 0).sum(axis=(1, 2)) >= _MIN_STRUT_PIXEL_COUNT
        presence_logits = jnp.where(is_present, _CERTAIN_LOGIT, -_CERTAIN_LOGIT)
        return (logits, presence_logits) if both_heads else logits


@registry.networks.register("stub_outline")
class OutlineStub(nn.Module):
    """Reads an expanded, untilted valve from the extent of a strut map.

    The axis is the map's principal axis, and the inflow is the narrower end.
    """

    image_channel: bool = False

    def __call__(self, maps):
        batch_size, size_px, _ = maps.shape
        x, y = np.meshgrid(*[compute_cell_centres(size_px, size_px)] * 2)
        mask = maps > 0.75
        points, flat_mask = (x + 1j * y).ravel(), mask.reshape(batch_size, -1)
        centres = (flat_mask * points).sum(1, keepdims=True) / flat_mask.sum(1, keepdims=True)
        axes = -(flat_mask * (points - centres) ** 2).sum(axis=1)
        axes /= jnp.abs(axes) + 1e-6
        diagonals = np.stack([-x - y, x - y, y - x, x + y], axis=-1).reshape(-1, 4)
        corner_indices = jnp.where(flat_mask[..., None], diagonals, -np.inf).argmax(axis=1)
        corners = jnp.asarray(points)[corner_indices]
        left, right = (s * jnp.where(mask, s * x, 0).max(axis=2) for s in (-1, 1))
        flare_px = (corners[:, 1] - corners[:, 0] - corners[:, 3] + corners[:, 2]).real
        return OutlineEstimate(
            corners=jnp.stack([corners.real, corners.imag], axis=-1),
            sides=jnp.stack([left, right], axis=-1),
            tilt_deg=jnp.zeros(batch_size),
            log_errors=jnp.full((batch_size, ERROR_OUTPUT_COUNT), np.log(0.2)),
            axis=jnp.stack([axes.real, axes.imag], axis=-1),
            inflow_below=flare_px,
            stage=jnp.tile(jnp.array([0, 0, 0, _CERTAIN_LOGIT]), (batch_size, 1)),
            several=jnp.full(batch_size, -_CERTAIN_LOGIT),
            votes=None,
            vote_weights=None,
        )


def write_stub_models(directory):
    """Writes the models `directory/valve` and `directory/lumen`."""
    lumen_spec = ModelSpec(
        "lumen",
        {"name": "stub_wall"},
        {"a_lines": 200, "depth": 256, "normalisation": "display_range"},
        {"bridge_above_bins": 1.0},
    )
    save_model(Model(lumen_spec, {"radius_scale": np.ones(1)}), directory / "lumen")
    valve_spec = ModelSpec(
        "valve",
        {"name": "stub_struts", "presence_threshold": 0.9},
        {"close_ups": True, "normalisation": "local_contrast", "working_size": 512},
    )
    outline_model = Model(ModelSpec("valve", {"name": "stub_outline"}), {})
    save_model(Model(valve_spec, {}, submodels={"outline": outline_model}), directory / "valve")
