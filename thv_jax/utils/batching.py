"""Runs a network on several frames at once, on the devices where that is faster."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

# One small image leaves most of a GPU idle. Eight fit in the memory of a small GPU.
_ACCELERATOR_BATCH_SIZE = 8


def get_batch_size() -> int:
    """Returns the number of frames in one network call.

    It is 1 on a CPU, which gains too little from a batch to repay compiling for a second shape.
    """
    return 1 if jax.default_backend() == "cpu" else _ACCELERATOR_BATCH_SIZE


def apply_in_batches(
    network: Callable[[np.ndarray], Any], images: Sequence[np.ndarray]
) -> list[Any]:
    """Returns the network's outputs for each of `images`, of one shape, as NumPy arrays.

    `network` takes images stacked along axis 0, and returns any pytree of arrays with that axis. A
    single image is not padded, to keep the latency of live video low. Any other batch is padded to
    `get_batch_size()`, so the network is compiled for at most two shapes.
    """
    batch_size, results = get_batch_size() if len(images) > 1 else 1, []
    for start in range(0, len(images), batch_size):
        batch = list(images[start : start + batch_size])
        leaves, tree = jax.tree.flatten(
            network(np.stack(batch + batch[-1:] * (batch_size - len(batch))))
        )
        arrays = list(map(np.asarray, leaves))
        results += [jax.tree.unflatten(tree, [x[row] for x in arrays]) for row in range(len(batch))]
    return results
