"""The host's index of the frame pool: maps frames to slots, and lists each step's misses.

The pool is a direct-mapped cache on the device. Its capacity and its history affect only how often
a frame is read, never the contents of a batch.
"""

import math
from typing import NamedTuple

import numpy as np

from thv_jax.data.batches import Batches


class StepPlan(NamedTuple):
    """The pool accesses of one step. `frame_ids` and `slots` have an entry for each example."""

    step: int
    frame_ids: np.ndarray
    slots: np.ndarray
    missing: np.ndarray  # the indices of the examples whose frames must first be uploaded


class PoolIndex:
    """Assigns frames to slots. Plans must be created and executed in step order.

    The labelled frames have a slot each if there are at most `max_labelled_frames`. Otherwise they
    are streamed through one slot for each example, as are the samples of a `Sampler.draw`. The
    simulated frames share a ring buffer of slots.
    """

    def __init__(self, batches: Batches, max_labelled_frames: int) -> None:
        self._batches, self._streams_all = batches, batches.sampler.draw is not None
        self._streams_labelled = self._streams_all or batches.labelled_count > max_labelled_frames
        self._ring_start = batches.batch_size if self._streams_labelled else batches.labelled_count
        self._ring_size = 0 if self._streams_all else batches.simulated_id_range
        self.capacity = self._ring_start + self._ring_size
        self._resident_ids = np.full(self.capacity, -1)

    @property
    def uploads_per_step(self) -> int:
        """About how many frames a step uploads, after the first epoch if frames are simulated."""
        batches = self._batches
        reuse = batches.simulated_reuse if batches.simulate and not self._streams_labelled else 1
        return math.ceil(batches.batch_size / reuse)

    def plan_step(self, step: int) -> StepPlan:
        """Plans a step, and records its frames as resident."""
        frame_ids = self._batches.select_frames(step)
        is_labelled = frame_ids < self._batches.labelled_count
        is_streamed = self._streams_all | (is_labelled & self._streams_labelled)
        ring_slots = self._ring_start + frame_ids % max(self._ring_size, 1)
        slots = np.where(is_labelled, frame_ids, ring_slots)
        slots = np.where(is_streamed, np.arange(len(slots)), slots).astype(np.int32)
        absent = np.flatnonzero(is_streamed | (self._resident_ids[slots] != frame_ids))
        self._resident_ids[slots] = frame_ids
        first_uses = np.unique(slots[absent], return_index=True)[1]
        return StepPlan(step, frame_ids, slots, absent[first_uses])
