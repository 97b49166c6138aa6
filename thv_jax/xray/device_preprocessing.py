"""`xray.preprocessing` in JAX, for training on the device and for export to ONNX.

`segment` preprocesses with OpenCV, which is faster but cannot be traced. Resampling is linear, so
its matrices are taken from that same code. Tests check that the other steps give the same result.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from thv_jax.utils.quantile import compute_quantile
from thv_jax.xray import preprocessing


def _apply_separable(image: jax.Array, build_matrix: Callable[[int], np.ndarray]) -> jax.Array:
    return build_matrix(0) @ image @ build_matrix(1).T


def resize_image(image: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    def build_matrix(axis: int) -> np.ndarray:
        return preprocessing.resize_image(
            np.eye(image.shape[axis]), (shape[axis], image.shape[axis])
        )

    return image if image.shape == shape else _apply_separable(image, build_matrix)


def _normalise_local_contrast(image: jax.Array) -> jax.Array:
    coarse = resize_image(image, preprocessing.compute_coarse_shape(image.shape))
    blurred = _apply_separable(
        coarse,
        lambda axis: preprocessing.blur_vertically(np.eye(coarse.shape[axis], dtype=np.float32)),
    )
    mean = resize_image(blurred, image.shape)
    contrast = (image - mean) / (mean + 0.25 * coarse.mean() + 1e-12)
    magnitudes = jnp.abs(contrast[::5, ::5])
    count = (magnitudes > 1e-4).astype(jnp.float32).sum()
    contrast *= 0.5 / jnp.maximum(compute_quantile(magnitudes, 0.6, count), 0.004)
    return contrast / (1 + 0.15 * jnp.abs(contrast))


def _normalise_unit_range(image: jax.Array) -> jax.Array:
    return (image - image.min()) / jnp.maximum(image.max() - image.min(), 1e-12)


NORMALISATIONS = {"local_contrast": _normalise_local_contrast, "unit_range": _normalise_unit_range}
