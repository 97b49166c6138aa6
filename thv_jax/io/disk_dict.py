"""Stores Python objects in a temporary file, so that memory does not grow with their count."""

import pickle
from pathlib import Path

import imagecodecs

from thv_jax.io.frame_store import FrameStore

_KIND = "item"


class DiskBackedDict[Item](FrameStore):
    """A thread-safe map from index to item. Closing it deletes its file in `directory`.

    Pickling is safe here, because the file has no name and only this process reads it.
    """

    def __init__(self, directory: Path | None = None, compress: bool = True) -> None:
        super().__init__(directory)
        self._compress = compress

    def __contains__(self, index: int) -> bool:
        return self.has_entry(_KIND, index)

    def __setitem__(self, index: int, item: Item) -> None:
        content = pickle.dumps(item, pickle.HIGHEST_PROTOCOL)
        if self._compress:
            content = bytes(imagecodecs.zstd_encode(content, level=1))
        self.put_bytes(_KIND, index, content)

    def __getitem__(self, index: int) -> Item:
        content = self.get_bytes(_KIND, index)
        item: Item = pickle.loads(imagecodecs.zstd_decode(content) if self._compress else content)
        return item
