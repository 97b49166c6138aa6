"""Stores each frame's large data, such as its mask, on disk so that memory use is constant."""

import io
import tempfile
import threading
from collections.abc import Collection
from pathlib import Path
from typing import Self

import imagecodecs
import numpy as np

PREVIEW = "preview"  # the JPEG that the page shows; every task stores one for each frame
PROBABILITY = "probability"  # several times larger than the rest, so stored only on request


def encode_array(array: np.ndarray) -> bytes:
    """Encodes `array` as a `.npy` file in Zstandard, which is several times as fast as PNG."""
    file = io.BytesIO()
    np.save(file, array, allow_pickle=False)
    return bytes(imagecodecs.zstd_encode(file.getvalue(), level=1))


def decode_array(content: bytes) -> np.ndarray:
    return np.asarray(np.load(io.BytesIO(imagecodecs.zstd_decode(content))))


class FrameStore:
    """Bytes or arrays by kind and frame index, in a temporary file in `directory`.

    It is thread-safe. Closing it deletes the file. Entries of `excluded_kinds` are discarded.
    """

    def __init__(self, directory: Path | None = None, excluded_kinds: Collection[str] = ()) -> None:
        self.excluded_kinds = excluded_kinds
        self._file = tempfile.TemporaryFile(dir=directory)  # noqa: SIM115
        self._extents: dict[tuple[str, int], tuple[int, int]] = {}
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._file.close()

    def has_entry(self, kind: str, index: int) -> bool:
        return (kind, index) in self._extents

    def list_entries(self) -> list[tuple[str, int]]:
        """Returns the kind and frame index of everything that is stored."""
        return sorted(self._extents)

    def put_bytes(self, kind: str, index: int, content: bytes) -> None:
        if kind in self.excluded_kinds:
            return
        with self._lock:
            self._extents[kind, index] = self._file.seek(0, io.SEEK_END), len(content)
            self._file.write(content)

    def get_bytes(self, kind: str, index: int) -> bytes:
        with self._lock:
            start, length = self._extents[kind, index]
            self._file.seek(start)
            return self._file.read(length)

    def put_array(self, kind: str, index: int, array: np.ndarray) -> None:
        self.put_bytes(kind, index, encode_array(array))

    def get_array(self, kind: str, index: int) -> np.ndarray:
        return decode_array(self.get_bytes(kind, index))
