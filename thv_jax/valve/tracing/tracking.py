"""Tracks valves from frame to frame, which costs far less than searching every frame."""

import collections
import contextlib
import functools
import itertools
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from thv_jax.io.scene_cuts import compute_frame_descriptor
from thv_jax.models.store import Model
from thv_jax.utils import batching
from thv_jax.utils.threads import map_with_prefetch
from thv_jax.valve.tracing import roi_prediction, rois
from thv_jax.valve.tracing.detections import (
    MAX_CENTRE_OFFSET_PX,
    Detection,
    GreyFrame,
    attach_outline,
    extract_main_detection,
    refine_roi,
    select_displayed_detections,
    select_valves,
    suppress_overlapping_detections,
)
from thv_jax.valve.tracing.rois import Roi
from thv_jax.valve.tracing.search import search_frame

SEARCH_INTERVAL_FRAMES = 8  # while no valve is tracked; a detection is then tracked backwards
_TRACKED_SEARCH_INTERVAL_FRAMES = 30  # while a valve is tracked, in case a second appears
_MIN_SCENE_CORRELATION = 0.5  # of two frame descriptors; adjacent real frames have over 0.9
_PREFETCH_BATCH_COUNT = 2  # keeps the network busy; more are wasted when an ROI is reset


class _RoiRequest(NamedTuple):
    """The ROI in which to detect one object in one frame."""

    frame: GreyFrame
    roi: Roi


# For each object in a frame: its ROI, and the detection in that ROI before refinement.
_InitialDetections = list[tuple[_RoiRequest, Detection | None]]


def _is_centred(detection: Detection) -> bool:
    """Whether a detection can keep its ROI. Otherwise the ROI is reset around it."""
    return detection.roi.is_near(detection.centred_roi, MAX_CENTRE_OFFSET_PX / 2)


def _generate_roi_requests(
    detection: Detection, frames: Iterable[np.ndarray]
) -> Iterator[_RoiRequest]:
    """A detection's ROI in each of the next `frames`, assuming that it stays centred."""
    roi, template = (
        (detection.roi, detection.template)
        if _is_centred(detection)
        else (detection.centred_roi, None)
    )
    for frame in frames:
        grey_frame = GreyFrame.from_pixels(frame, detection.field, detection.inverted)
        if template is not None:
            roi = rois.track_roi(roi, template, grey_frame.pixels, detection.field)
        yield _RoiRequest(grey_frame, roi)
        template = rois.extract_template(grey_frame.pixels, roi)


def _detect_batch(model: Model, batch: Sequence[Sequence[_RoiRequest]]) -> list[_InitialDetections]:
    """Segments the ROIs of several frames in one batch."""
    inputs = [(grey_frame.pixels, roi) for requests in batch for grey_frame, roi in requests]
    predictions = iter(roi_prediction.predict_rois(model, inputs))
    return [
        [(request, extract_main_detection(*request, next(predictions))) for request in requests]
        for requests in batch
    ]


def _refine_detections(
    model: Model,
    initial_detections: _InitialDetections,
    previous: Sequence[Detection],
    aspect: float,
) -> list[Detection]:
    """A frame's refined detections, each with an outline estimated at its `previous` rotation."""
    detections = []
    for ((grey_frame, roi), initial), previous_detection in zip(
        initial_detections, previous, strict=True
    ):
        if refined := refine_roi(model, grey_frame, roi, initial):
            rotation_rad = (
                previous_detection.outline.rotation_rad if previous_detection.outline else None
            )
            detections.append(attach_outline(model, grey_frame, refined, aspect, rotation_rad))
    return suppress_overlapping_detections(detections)


def track_detections(
    model: Model, frame: np.ndarray, aspect: float, previous: list[Detection]
) -> list[Detection]:
    """Tracks an adjacent frame's detections into this grey frame. Most need one ROI each."""
    (initial_detections,) = _detect_batch(
        model, [[next(_generate_roi_requests(detection, [frame])) for detection in previous]]
    )
    return _refine_detections(model, initial_detections, previous, aspect)


class _FrameBuffer:
    """Yields each frame, and whether the next one is missing or shows another scene.

    Later frames can be read ahead, and are buffered until they are yielded.
    """

    def __init__(self, frames: Iterable[np.ndarray | None]) -> None:
        described = (
            (frame, np.zeros(1) if frame is None else compute_frame_descriptor(frame))
            for frame in frames
        )
        self._pairs = itertools.pairwise(itertools.chain(described, [(None, np.zeros(1))]))
        self._frames: collections.deque[tuple[np.ndarray | None, bool]] = collections.deque()
        self._current_index = 0  # the index of the first buffered frame

    def __iter__(self) -> Iterator[tuple[np.ndarray | None, bool]]:
        while self._frames or self._read_frame():
            yield self._frames[0]
            self._frames.popleft()
            self._current_index += 1

    def peek_scene(self) -> Iterator[np.ndarray]:
        """The frames from the current one to the last of its scene."""
        for index in itertools.count(self._current_index):
            if index == self._current_index + len(self._frames):
                self._read_frame()
            frame, ends_scene = self._frames[index - self._current_index]
            assert frame is not None
            yield frame
            if ends_scene:
                return

    def _read_frame(self) -> bool:
        if not (pair := next(self._pairs, None)):
            return False
        (frame, descriptor), (next_frame, next_descriptor) = pair
        has_same_size = (
            frame is not None and next_frame is not None and frame.shape == next_frame.shape
        )
        self._frames.append(
            (
                frame,
                not (
                    has_same_size and (descriptor * next_descriptor).sum() > _MIN_SCENE_CORRELATION
                ),
            )
        )
        return True


class _Tracker:
    """Computes `track_detections` for the current frame, and prefetches later frames' results.

    While an object stays centred, its ROI moves by phase correlation alone. The next ROIs are
    therefore known before this one is segmented, and can be segmented on other threads and in
    batches. When an object needs another ROI, the prefetched results are discarded.
    """

    def __init__(self, model: Model, buffer: _FrameBuffer, aspect: float) -> None:
        self._model, self._buffer, self._aspect = model, buffer, aspect
        self._prefetched: Generator[_InitialDetections] | None = None
        self._rois: list[tuple[Roi, bool]] = []  # with their polarity, in the last frame

    def track_frame(self, previous: list[Detection]) -> list[Detection]:
        """Must be called once for each readable frame, with the previous frame's detections."""
        # Sort by position, so that a change in the order of the logits does not reset the ROIs.
        previous = sorted(
            previous, key=lambda detection: (detection.roi.box.top, detection.roi.box.left)
        )
        has_same_rois = self._rois == [
            (detection.roi, detection.inverted) for detection in previous
        ]
        if not (has_same_rois and all(map(_is_centred, previous))):
            self.close()
        if not previous:
            return []
        self._prefetched = self._prefetched or self._prefetch_detections(previous)
        initial_detections = next(self._prefetched)
        self._rois = [(roi, grey_frame.inverted) for (grey_frame, roi), _ in initial_detections]
        return _refine_detections(self._model, initial_detections, previous, self._aspect)

    def close(self) -> None:
        """Discards the prefetched results."""
        if self._prefetched:
            self._prefetched.close()
        self._prefetched, self._rois = None, []

    def _prefetch_detections(self, previous: list[Detection]) -> Generator[_InitialDetections]:
        frames = zip(
            *(
                _generate_roi_requests(detection, self._buffer.peek_scene())
                for detection in previous
            ),
            strict=True,
        )
        # Batches start small and grow, so little is wasted on an object that keeps changing.
        sizes = (min(count, batching.get_batch_size()) for count in itertools.count(1))
        batches = itertools.takewhile(bool, (list(itertools.islice(frames, n)) for n in sizes))
        results = map_with_prefetch(
            functools.partial(_detect_batch, self._model), batches, _PREFETCH_BATCH_COUNT
        )
        with contextlib.closing(results):
            yield from itertools.chain.from_iterable(results)


def track_cine(
    model: Model, frames: Iterable[np.ndarray | None], aspect: float = 1.0
) -> Iterator[list[Detection]]:
    """The candidates in each grey frame, by descending logit. None is an unreadable frame.

    A search costs as much as tracking a valve through several frames, so only some frames are
    searched. While no valve is tracked, frames are buffered until the next search.
    """
    buffer = _FrameBuffer(frames)
    pending: list[tuple[np.ndarray, list[Detection]]] = []
    detections: list[Detection] = []
    starts_scene, frames_since_search = True, 0
    with contextlib.closing(_Tracker(model, buffer, aspect)) as tracker:
        for frame, ends_scene in buffer:
            if frame is None:
                yield []
                continue
            had_valve = bool(select_valves(model, detections))
            detections, frames_since_search = (
                tracker.track_frame(detections),
                frames_since_search + 1,
            )
            valves = select_valves(model, detections)
            if valves:
                is_search_due = frames_since_search >= _TRACKED_SEARCH_INTERVAL_FRAMES
            else:
                # A valve that is slightly below the threshold is still tracked, so it is not lost.
                is_lost = had_valve and not select_displayed_detections(model, detections)
                is_search_due = (
                    starts_scene
                    or ends_scene
                    or is_lost
                    or frames_since_search >= SEARCH_INTERVAL_FRAMES
                )
            if is_search_due:
                is_single_frame = starts_scene and ends_scene
                detections = suppress_overlapping_detections(
                    detections + search_frame(model, frame, aspect, is_single_frame, valves)
                )
                frames_since_search = 0
            detections = select_displayed_detections(model, detections)
            pending.append((frame, detections))
            if is_search_due or valves:
                yield from _track_backwards(model, pending, aspect)
                pending.clear()
            starts_scene, detections = ends_scene, [] if ends_scene else detections


def _track_backwards(
    model: Model, pending: list[tuple[np.ndarray, list[Detection]]], aspect: float
) -> Iterator[list[Detection]]:
    """The candidates of the `pending` frames, with the last one's valves tracked to the first."""
    results = [pending[-1][1]]
    for frame, detections in pending[-2::-1]:
        tracked = track_detections(model, frame, aspect, select_valves(model, results[-1]))
        results.append(
            select_displayed_detections(
                model, suppress_overlapping_detections(detections + tracked)
            )
        )
    return reversed(results)
