"""Segments and measures in-memory frames, as `thv segment` does."""

import dataclasses
from collections.abc import Callable
from pathlib import Path

import numpy as np

from thv_jax.io.frame_store import FrameStore
from thv_jax.io.sequence import ImageSequence, make_frame_names
from thv_jax.results.case import Case
from thv_jax.task import task_named
from thv_jax.valve.measures.lengths import ValveMeasures


@dataclasses.dataclass(frozen=True)
class SegmentedSequence:
    """Each frame's measures and mask, and the summary of them all."""

    frames: list[ValveMeasures]
    masks: list[np.ndarray]
    summary: dict
    remeasure: Callable[..., list[ValveMeasures]]  # the measures with more fields of the `Case` set


def segment_images(model, images, **settings):
    """Segments and measures `images` as one sequence. `settings` are fields of a `Case`."""
    task, case = task_named(model.task), Case(**settings)
    sequence = ImageSequence(
        Path("frames"), make_frame_names(len(images)), lambda: (image.copy for image in images)
    )
    with FrameStore() as store:
        predictions = task.trace(model, sequence, case, store)
        measurement = task.measure(predictions, case)
        masks = [task.view(predictions, measurement, index).mask() for index in range(len(images))]

    def remeasure(**overrides):
        return task.measure(predictions, dataclasses.replace(case, **overrides)).details.frames

    return SegmentedSequence(measurement.details.frames, masks, measurement.summary, remeasure)
