"""Converts an OCT image to the network's polar input."""

import dataclasses
from collections.abc import Callable

import cv2
import jax
import jax.numpy as jnp
import numpy as np

from thv_jax.io.oct_geometry import OctGeometry
from thv_jax.lumen.geometry import RAYS, convert_to_polar
from thv_jax.utils.settings import validate_choice


def normalise_display_range(pixels: np.ndarray, sample: np.ndarray | None = None) -> np.ndarray:
    """Scales the noise floor to 0 and the brightest wall to 1, as measured in `sample`.

    Raw linear data is mostly dark, so it is brightened until it looks like a console's export.
    """
    floor, tissue, peak = np.quantile(
        pixels[::3, ::3] if sample is None else sample, (0.1, 0.92, 0.995)
    )
    value_range = float(max(peak - floor, 1e-12))
    scaled = np.clip((pixels - float(floor)) / value_range, 0, 1.5, dtype=np.float32)
    gamma = np.log(0.35) / np.log(np.clip((tissue - floor) / value_range, 0.015, 0.35))
    return cv2.pow(scaled, float(gamma)) if gamma < 0.999 else scaled


def normalise_log_standard(pixels: np.ndarray) -> np.ndarray:
    """The paper's normalisation: the logarithm, at zero mean and unit standard deviation."""
    logarithm = np.log(np.maximum(pixels, 0) / max(float(pixels.max()), 1e-12) + 1 / 255)
    return np.asarray((logarithm - logarithm.mean()) / (logarithm.std() + 1e-6))


NORMALISATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "display_range": normalise_display_range,
    "log_standard": normalise_log_standard,
}


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    """The settings under `model.preprocessing`."""

    a_lines: int
    depth: int
    normalisation: str

    def __post_init__(self) -> None:
        validate_choice("model.preprocessing.normalisation", self.normalisation, NORMALISATIONS)

    def __call__(self, image: np.ndarray, geometry: OctGeometry) -> np.ndarray:
        """A grey image as a float32 polar frame, [a_lines, depth]."""
        return NORMALISATIONS[self.normalisation](
            convert_to_polar(image, geometry, self.a_lines, self.depth)
        )


def extract_patch(polar: jax.Array, ray: jax.Array, width: int) -> jax.Array:
    """The `width` A-lines centred on a ray, wrapping around the circle."""
    # Integer arithmetic, so that ties round identically under any compilation.
    first = ((2 * ray + 1) * len(polar) - (width - 1) * RAYS) // (2 * RAYS)
    return polar[(first + jnp.arange(width)) % len(polar)]
