"""The source's own frames, as the viewer shows them."""

import threading
from pathlib import Path
from typing import Any

import numpy as np

from thv_jax.errors import UserError
from thv_jax.io.frame_access import IndexedFrameReader
from thv_jax.io.inputs import iterate_source_candidates
from thv_jax.io.sequence import ImageSequence, sanitise_frame
from thv_jax.results.record import CaseMetadata
from thv_jax.results.traces import SequencePredictions
from thv_jax.task import task_named


def reopen_source(metadata: CaseMetadata) -> ImageSequence:
    """The sequence that a result was made from. Raises if it is gone or has changed."""
    path = Path(metadata.input.path)
    if not path.exists():
        raise UserError(
            f"The source is no longer at {path}. Run thv segment on it where it is now, with the "
            "same --out; every edit is kept."
        )
    series_files = [Path(file) for file in metadata.input.series_files]
    candidates = iterate_source_candidates(path, series_files, task_named(metadata.task).imaging)
    if (sequence := next(filter(metadata.input.is_unchanged, candidates), None)) is None:
        raise UserError(
            f"{path} has changed since it was segmented. Put the original back, or run thv "
            "segment on the original where it is now, with the same --out."
        )
    return sequence


class SourceImages:
    """Frames at their full resolution, in any order and from any thread."""

    def __init__(self, sequence: ImageSequence, predictions: SequencePredictions[Any]) -> None:
        self._sequence, self._predictions, self._lock = sequence, predictions, threading.Lock()
        # A video's loaders hold decoded pixels, so keeping them all would take too much memory.
        has_random_access = sequence.header.dicom or sequence.frame_files
        self._loaders = list(sequence.loaders()) if has_random_access else []
        self._frame_access = IndexedFrameReader(sequence)

    def __getitem__(self, index: int) -> np.ndarray:
        if self._loaders:
            pixels = self._loaders[index]()
        else:
            with self._lock:
                pixels = self._frame_access.read_frame(index)
        task = task_named(self._predictions.provenance.spec.task)
        return task.picture(self._predictions, index, sanitise_frame(pixels, self._sequence.path))
