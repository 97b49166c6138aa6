"""A quantile made of operations that ONNX has."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def compute_quantile(values: jax.Array, level: float, count: Any = None) -> jax.Array:
    """Like `np.quantile` of the `count` largest values, or of all. It sorts with `top_k`."""
    count = values.size if count is None else count
    descending = jax.lax.top_k(values.ravel(), values.size)[0]
    distance = jnp.abs(np.arange(values.size, dtype=np.float32) - (1 - level) * (count - 1))
    return (descending * jnp.maximum(1 - distance, 0)).sum()
