"""Segments the valve in one X-ray frame, alone or in a live feed."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from thv_jax.io.images.image_files import to_grey
from thv_jax.models.spec import ModelSpec
from thv_jax.models.store import Model
from thv_jax.utils import settings
from thv_jax.valve.tracing.detections import Detection, select_displayed_detections, select_valves
from thv_jax.valve.tracing.rois import Box
from thv_jax.valve.tracing.search import search_frame
from thv_jax.valve.tracing.tracking import SEARCH_INTERVAL_FRAMES, track_detections
from thv_jax.xray.preprocessing import Preprocessing, resize_image
from thv_jax.xray.whole_frame import predict_whole_frame


@dataclasses.dataclass(frozen=True)
class RoiPreprocessing(Preprocessing):
    """The settings under `model.preprocessing`. A search segments the frame at `working_size`."""

    close_ups: bool = True


@dataclasses.dataclass(frozen=True)
class Postprocessing:
    """The settings under `model.postprocessing` of an ROI model."""

    threshold: float = 0.5


@dataclasses.dataclass(frozen=True)
class ValvePrediction:
    """A frame's result, on the frame's pixel grid."""

    mask: np.ndarray
    probability: np.ndarray  # near 0 everywhere if there is no valve
    candidates: tuple[Detection, ...] = ()  # by descending logit
    frames_since_search: int = 0

    @property
    def present(self) -> bool:
        return bool(self.mask.any())


def is_roi_model(spec: ModelSpec) -> bool:
    """Whether a model detects and segments ROIs. Any other segments the whole frame at once."""
    return bool(spec.preprocessing.get("close_ups") and spec.network.get("presence_threshold"))


def paste_detections(model: Model, detections: Sequence[Detection], region: Box) -> ValvePrediction:
    """The struts of `detections`, resampled to a `region` of the frame that holds their ROIs."""
    threshold = settings.parse_section(Postprocessing, model.spec.postprocessing).threshold
    probability = np.zeros(region.shape, np.float32)
    for detection in detections:
        box = detection.roi.box.to_relative_box(region)
        roi_probability = resize_image(detection.probability_uint8 * np.float32(1 / 255), box.shape)
        np.maximum(probability[box.slices], roi_probability, out=probability[box.slices])
    return ValvePrediction(probability > threshold, probability)


def trace_valve(
    model: Model, image: np.ndarray, before: ValvePrediction | None = None
) -> ValvePrediction:
    """Segments the valve's struts in one X-ray frame.

    Args:
        model: A valve model, from `load_model`.
        image: [H, W] grey or [H, W, 3] RGB, of any size and bit depth.
        before: In a live feed, the previous frame's result. Its valve is then tracked, which is
            many times as fast as a new search.

    Returns:
        The boolean `mask` and the `probability` from 0 to 1, both [H, W], and whether a valve is
        `present`. Without a valve, the mask is empty.
    """
    if not is_roi_model(model.spec):
        whole_frame = predict_whole_frame(model, image)
        return ValvePrediction(whole_frame.mask, whole_frame.probability)
    frame, detections, frames_since_search = to_grey(image), [], 0
    if before and before.mask.shape == frame.shape:
        tracked = select_valves(model, before.candidates) or list(before.candidates[:1])
        detections = select_displayed_detections(
            model, track_detections(model, frame, 1.0, tracked)
        )
        frames_since_search = before.frames_since_search + 1
    # A low-confidence object is tracked too, so that one near the threshold does not start a search
    # in every frame.
    if not (
        select_valves(model, detections)
        or (detections and frames_since_search < SEARCH_INTERVAL_FRAMES)
    ):
        detections, frames_since_search = search_frame(model, frame, 1.0, use_tta=not before), 0
    prediction = paste_detections(model, select_valves(model, detections), Box(0, 0, *frame.shape))
    candidates = tuple(select_displayed_detections(model, detections))
    return ValvePrediction(prediction.mask, prediction.probability, candidates, frames_since_search)
