"""Reads frames by index from files that can only be read from the start, such as videos."""

import numpy as np

from thv_jax.errors import UserError
from thv_jax.io.sequence import ImageSequence


class IndexedFrameReader:
    """A file's frames by index. Reading in order costs one pass over the file."""

    def __init__(self, sequence: ImageSequence) -> None:
        self.sequence = sequence
        self._next_index, self._loaders = 0, self.sequence.loaders()

    def read_frame(self, index: int) -> np.ndarray:
        if index < self._next_index:
            self._next_index, self._loaders = 0, self.sequence.loaders()
        for _ in range(index + 1 - self._next_index):
            load = next(self._loaders, None)
        self._next_index = index + 1
        if load is None:
            raise UserError(
                f"{self.sequence.path} is damaged before frame {index + 1}. Copy it again."
            )
        return load()
