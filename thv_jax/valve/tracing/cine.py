"""The prediction step of `segment`: the result that is stored for each frame of a cine."""

import collections
import dataclasses
import functools
import math
from collections.abc import Iterator

import numpy as np

from thv_jax.errors import UserError
from thv_jax.io.frame_store import FrameStore
from thv_jax.io.images.image_files import to_grey
from thv_jax.io.sequence import ImageSequence
from thv_jax.models.store import Model
from thv_jax.results.corrections import Drawing
from thv_jax.results.traces import each_frame
from thv_jax.utils.threads import map_with_prefetch
from thv_jax.valve.tracing.balloon import compute_balloon_logit
from thv_jax.valve.tracing.detections import Detection, compute_logit_margin, select_valves
from thv_jax.valve.tracing.frame import paste_detections
from thv_jax.valve.tracing.mask_outline import estimate_mask_outline
from thv_jax.valve.tracing.outline import Outline
from thv_jax.valve.tracing.rois import Box, merge_boxes
from thv_jax.valve.tracing.tracking import track_cine
from thv_jax.xray.masks import store_prediction
from thv_jax.xray.task import SegmentedFrame, segment_sequence, store_preview
from thv_jax.xray.whole_frame import WholeFramePrediction


@dataclasses.dataclass(frozen=True)
class ValveFrame(SegmentedFrame):
    """A frame's highest-scoring candidate. Its presence is decided over the whole cine."""

    margin: float | None = None  # see `compute_logit_margin`; None if the mask is empty
    balloon: float = -math.inf  # the logit of a filled balloon in it
    outline: Outline | None = None
    drawn: bool = False  # whether a reviewer made its mask


def build_frame_from_mask(
    mask: np.ndarray, aspect: float, probability: np.ndarray | None = None
) -> ValveFrame:
    """A frame whose mask is given: drawn by a reviewer, or predicted by a whole-frame model."""
    mask_px = int(np.count_nonzero(mask))
    return ValveFrame(
        (mask.shape[0], mask.shape[1]),
        mask_px,
        margin=math.inf if mask_px else None,
        outline=estimate_mask_outline(mask, aspect, probability),
    )


@functools.lru_cache(1024)  # `thv review` measures again after every edit
def build_frame_from_drawing(drawing: Drawing, shape: tuple[int, int], aspect: float) -> ValveFrame:
    """As `build_frame_from_mask`, for a mask that a reviewer has drawn."""
    return build_frame_from_mask(drawing.to_mask(shape), aspect)


def segment_whole_frames(
    model: Model, sequence: ImageSequence, store: FrameStore
) -> Iterator[ValveFrame | UserError]:
    """Segments each frame with a whole-frame model."""
    aspect = sequence.header.pixel_aspect

    def summarise_frame(pixels: np.ndarray, prediction: WholeFramePrediction) -> ValveFrame:
        frame = build_frame_from_mask(prediction.mask, aspect, prediction.probability)
        if not frame.outline:
            return frame
        balloon = compute_balloon_logit(to_grey(pixels), frame.outline, aspect)
        return dataclasses.replace(frame, balloon=balloon)

    return segment_sequence(model, sequence, store, summarise_frame)


def _store_detections(
    model: Model, detections: list[Detection], shape: tuple[int, int], store: FrameStore, index: int
) -> ValveFrame:
    """Stores the mask of a frame's valves or, without any, of its highest-scoring candidate."""
    valves = select_valves(model, detections) or detections[:1]
    region = merge_boxes(valve.roi.box for valve in valves) if valves else Box(0, 0, 1, 1)
    prediction = paste_detections(model, valves, region)

    def pad_to_frame(pixels: np.ndarray) -> np.ndarray:
        full_frame = np.zeros(shape, pixels.dtype)
        full_frame[region.slices] = pixels
        return full_frame

    store_prediction(
        store, index, pad_to_frame(prediction.mask), lambda: pad_to_frame(prediction.probability)
    )
    if not (mask_px := int(np.count_nonzero(prediction.mask))):
        return ValveFrame(shape, 0)
    outline = valves[0].outline
    if outline and len(valves) > 1:
        outline = dataclasses.replace(outline, several=math.inf)
    return ValveFrame(
        shape, mask_px, compute_logit_margin(model, valves[0]), valves[0].balloon_logit, outline
    )


def segment_with_tracking(
    model: Model, sequence: ImageSequence, store: FrameStore
) -> Iterator[ValveFrame | UserError]:
    """Segments each frame with an ROI model, which detects the valve and tracks it."""
    # The shape or the error of each frame that `track_cine` has consumed but not yet yielded.
    pending: collections.deque[tuple[int, int] | UserError] = collections.deque()

    def prepare_frame(index: int, pixels: np.ndarray) -> np.ndarray:
        store_preview(store, index, pixels, len(sequence))
        return to_grey(pixels)

    def read_frames() -> Iterator[np.ndarray | None]:
        for frame in each_frame(sequence, prepare_frame):
            pending.append(frame if isinstance(frame, UserError) else frame.shape)
            yield None if isinstance(frame, UserError) else frame

    def store_frame(
        job: tuple[int, list[Detection], tuple[int, int] | UserError],
    ) -> ValveFrame | UserError:
        index, detections, shape = job
        return (
            shape
            if isinstance(shape, UserError)
            else _store_detections(model, detections, shape, store, index)
        )

    tracked = enumerate(track_cine(model, read_frames(), sequence.header.pixel_aspect))
    return map_with_prefetch(
        store_frame, ((index, detections, pending.popleft()) for index, detections in tracked)
    )
