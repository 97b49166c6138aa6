"""Selects the frames of each training batch, as a pure function of the step.

There is no iterator state, so a resumed run gets exactly the batches of an uninterrupted run, on
any number of devices.
"""

import dataclasses
import functools
import math
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from thv_jax.data.example import Example, Source
from thv_jax.io.disk_dict import DiskBackedDict
from thv_jax.runtime import get_cache_directory

if TYPE_CHECKING:
    import jax

Arrays = dict[str, np.ndarray]

_INITIAL_SIMULATED_FRAMES = 96  # the first batches are drawn from this many
_HOST_CACHE_FRAMES = 384  # for `Sampler.draw`; a few hundred MB for large images


@dataclasses.dataclass(frozen=True)
class Sampler:
    """How a recipe turns examples into training samples of one fixed shape.

    Attributes:
        preprocess: Converts an example to arrays, deterministically, on the host.
        draw: Draws a random sample from those arrays with NumPy. Every sample then passes through
            the host, which cannot keep a GPU busy, so prefer `extract`.
        preprocess_once: Whether to cache preprocessed frames on disk if they are read repeatedly.
        extract: Draws a random sample from (key, arrays) with JAX, on the device. Without `draw`,
            every frame's arrays must have the same shapes, and they stay in the device's pool.
    """

    preprocess: Callable[[Example], Arrays]
    draw: Callable[[Arrays, np.random.Generator], Arrays] | None = None
    preprocess_once: bool = False
    extract: Callable[[jax.Array, dict[str, jax.Array]], dict[str, jax.Array]] | None = None


def _cache_on_disk(compute: Callable[[int], Arrays]) -> Callable[[int], Arrays]:
    """Caches `compute` in a temporary file, which is deleted with the returned function."""
    cache = DiskBackedDict[Arrays](get_cache_directory("frames"), compress=False)

    def get_arrays(index: int) -> Arrays:
        if index not in cache:
            cache[index] = compute(index)
        return cache[index]

    weakref.finalize(get_arrays, cache.close)
    return get_arrays


@functools.lru_cache(maxsize=2)
def _shuffle_epoch(seed: int, epoch: int, frame_count: int) -> np.ndarray:
    return np.random.default_rng([seed, 0, epoch]).permutation(frame_count)


@dataclasses.dataclass(frozen=True)
class Batches:
    """The frames of every batch. IDs count the labelled frames first, then the simulated ones.

    Labelled frames come once per epoch, in a new order each time. `simulated_fraction` of the
    samples come from `simulate`. Simulating a frame costs more than training on one crop of it, so
    each gives `simulated_reuse` samples on average, drawn from the newest `simulated_window`.
    """

    sampler: Sampler
    labelled: Source | None
    simulate: Callable[[int], Example] | None
    batch_size: int
    seed: int
    simulated_fraction: float
    simulated_reuse: int
    simulated_window: int = _INITIAL_SIMULATED_FRAMES

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        """A copy for another process starts with empty caches."""
        return Batches, tuple(getattr(self, field.name) for field in dataclasses.fields(self))

    @property
    def labelled_count(self) -> int:
        return 0 if self.labelled is None else len(self.labelled)

    @property
    def simulated_id_range(self) -> int:
        """An upper bound on the range of the simulated frames' IDs within one batch."""
        if self.simulate is None:
            return 0
        window = self.simulated_window if self.simulated_reuse > 1 else 0
        return window + math.ceil(self.batch_size / self.simulated_reuse) + 1

    def select_frames(self, step: int) -> np.ndarray:
        """Returns the frame ID of each example of a step's batch, without reading any frame."""
        fraction = 1.0 if self.labelled is None else self.simulated_fraction * bool(self.simulate)
        positions = step * self.batch_size + np.arange(self.batch_size + 1)
        simulated_counts = np.floor(positions * fraction).astype(int)
        simulated_indices = simulated_counts[:-1] // self.simulated_reuse
        if self.simulated_reuse > 1:
            available = simulated_indices + _INITIAL_SIMULATED_FRAMES
            rng = np.random.default_rng([self.seed, 2, step])
            ages = rng.integers(np.minimum(available, self.simulated_window))
            simulated_indices = available - 1 - ages
        frame_ids = self.labelled_count + simulated_indices
        for index in np.flatnonzero(np.diff(simulated_counts) == 0):
            position = int(positions[index] - simulated_counts[index])
            epoch, offset = divmod(position, self.labelled_count)
            frame_ids[index] = _shuffle_epoch(self.seed, epoch, self.labelled_count)[offset]
        return frame_ids

    def read_frame(self, frame_id: int, position: int) -> Arrays:
        """Returns a frame's arrays for the pool. `position`, the sample's index, seeds `draw`."""
        arrays = self._cached_preprocess(frame_id)
        if self.sampler.draw is None:
            return arrays
        return self.sampler.draw(arrays, np.random.default_rng([self.seed, 1, position]))

    @functools.cached_property
    def _cached_preprocess(self) -> Callable[[int], Arrays]:
        sampler, labelled, simulate = self.sampler, self.labelled, self.simulate
        labelled_count = self.labelled_count

        def preprocess_labelled(frame_id: int) -> Arrays:
            assert labelled is not None
            return sampler.preprocess(labelled[frame_id])

        if sampler.preprocess_once and labelled_count > _HOST_CACHE_FRAMES:
            read_labelled = _cache_on_disk(preprocess_labelled)
        else:
            read_labelled = preprocess_labelled

        @functools.lru_cache(_HOST_CACHE_FRAMES if sampler.draw else 0)
        def preprocess(frame_id: int) -> Arrays:
            if frame_id < labelled_count:
                return read_labelled(frame_id)
            assert simulate is not None
            return sampler.preprocess(simulate(frame_id - labelled_count))

        return preprocess
