"""Array dispatch, so that one implementation of a metric serves NumPy, JAX and `jit`.

An arithmetic metric uses the namespace of its input, from `get_namespace`. A data-dependent one
(sorting, distances, thinning) is written in NumPy for a single frame, and `map_frames` batches it.
On a CPU that is at least as fast as XLA, and needs no compilation for each image size.
"""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

Array = Any  # a NumPy array or a JAX array


def get_namespace(*arrays: Any) -> Any:
    """`jax.numpy` if any of the arrays is JAX's, and otherwise `numpy`."""
    jax = sys.modules.get("jax")  # there can be no JAX array unless JAX has been imported
    has_jax_array = jax and any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(arrays))
    return jax.numpy if jax and has_jax_array else np


def map_frames(
    function: Callable[..., Any], signature: str, dtype: type, *arrays: Any, vector_length: int = 0
) -> Array:
    """Applies a NumPy function of one frame over the arrays' batch axes, which are broadcast.

    `signature` names the axes of one frame's arguments and result, as for `np.vectorize`. The
    result is a scalar, an image "(h,w)", or a vector "(n)" of `vector_length`. Under `jit` or
    `vmap` the function runs as a callback on the host.
    """

    def run_on_host(*arrays: Any) -> Any:
        return np.vectorize(function, [dtype], signature=signature)(*map(np.asarray, arrays))

    if (xp := get_namespace(*arrays)) is np:
        return run_on_host(*arrays)
    import jax

    arrays = tuple(map(xp.asarray, arrays))
    if not any(isinstance(array, jax.core.Tracer) for array in arrays):
        return xp.asarray(run_on_host(*arrays))  # a callback would have to be compiled first

    def make_zero_result(image: jax.Array, *_: jax.Array) -> jax.Array:
        shape = (
            image.shape
            if signature.endswith("(h,w)")
            else (vector_length,)
            if vector_length
            else ()
        )
        return jax.numpy.zeros(shape, dtype)

    result = jax.eval_shape(xp.vectorize(make_zero_result, signature=signature), *arrays)
    return jax.pure_callback(run_on_host, result, *arrays, vmap_method="sequential")
