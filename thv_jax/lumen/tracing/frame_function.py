"""A lumen model with its preprocessing as one JAX function, for export to ONNX.

`segment` preprocesses with OpenCV, which is faster but cannot run under `jax.jit`. The sample
points are taken from that same code, and tests check that the rest is equivalent.
"""

import jax
import jax.numpy as jnp
import numpy as np

from thv_jax.io.oct_geometry import OctGeometry
from thv_jax.lumen.geometry import compute_polar_taps
from thv_jax.lumen.tracing.frame import Postprocessing, estimate_wall
from thv_jax.lumen.tracing.preprocessing import Preprocessing
from thv_jax.models.store import Model
from thv_jax.task import FrameFunction
from thv_jax.utils import settings
from thv_jax.utils.quantile import compute_quantile


def _normalise_display_range(polar: jax.Array) -> jax.Array:
    floor, tissue, peak = (compute_quantile(polar[::3, ::3], level) for level in (0.1, 0.92, 0.995))
    value_range = jnp.maximum(peak - floor, 1e-12)
    gamma = np.log(0.35) / jnp.log(jnp.clip((tissue - floor) / value_range, 0.015, 0.35))
    return jnp.clip((polar - floor) / value_range, 0, 1.5) ** gamma


def _normalise_log_standard(polar: jax.Array) -> jax.Array:
    logarithm = jnp.log(jnp.maximum(polar, 0) / jnp.maximum(polar.max(), 1e-12) + 1 / 255)
    centred = logarithm - logarithm.mean()
    return centred / (jnp.sqrt((centred**2).mean()) + 1e-6)


_NORMALISATIONS = {
    "display_range": _normalise_display_range,
    "log_standard": _normalise_log_standard,
}


def make_radii_function(model: Model, geometry: OctGeometry) -> FrameFunction:
    """A function from a grey frame to its 100 `radii_px`."""
    preprocessing = settings.parse_section(Preprocessing, model.spec.preprocessing)
    interpolate_above_bins = settings.parse_section(
        Postprocessing, model.spec.postprocessing
    ).bridge_above_bins
    a_lines, depth = preprocessing.a_lines, preprocessing.depth
    pixels, weights = compute_polar_taps(geometry, a_lines, depth)

    def predict_radii(image: jax.Array) -> dict[str, jax.Array]:
        polar = (
            (image.ravel()[pixels] * weights)
            .sum(axis=0)
            .reshape(a_lines, 2, depth, 2)
            .mean(axis=(1, 3))
        )
        polar = _NORMALISATIONS[preprocessing.normalisation](polar)
        estimate = estimate_wall(model.network, model.params, polar, interpolate_above_bins)
        return {"radii_px": estimate.radii * geometry.field_px}

    return predict_radii
