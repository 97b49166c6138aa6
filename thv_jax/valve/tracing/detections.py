"""Detections of candidate valves: ROI refinement, scoring and non-maximum suppression."""

import dataclasses
import functools
import math
from collections.abc import Sequence

import cv2
import numpy as np

from thv_jax.models.store import Model
from thv_jax.valve.tracing import roi_prediction, rois
from thv_jax.valve.tracing.balloon import compute_balloon_logit
from thv_jax.valve.tracing.outline import SUBMODEL_NAME, Outline, estimate_roi_outline
from thv_jax.valve.tracing.roi_prediction import RoiPrediction
from thv_jax.valve.tracing.rois import ROI_PX, Box, Roi

_MAX_ROI_ITERATIONS = 3  # an ROI usually converges after one or two
MAX_CENTRE_OFFSET_PX = 14  # in an ROI, which has a margin of 28 pixels
_MIN_PRESENCE_LOGIT = -2.0  # a candidate with a lower presence logit is dropped
_MIN_SIDE_PX = 20  # of an object in an ROI; even a crimped valve is wider
_NMS_OVERLAP_THRESHOLD = 0.3  # boxes with a smaller overlap fraction show different objects

# The segmentation network's logit has twice the outline network's weight, because only the image
# shows that a fine mesh belongs to another device.
_SEGMENTATION_WEIGHT = 2 / 3
_MAX_OUTLINE_LOGIT = 6.5  # the outline network can mistake diverging cables for struts
_SECOND_VALVE_LOGIT_MARGIN = 1.0  # a second valve is rarer, so it needs a higher logit
_DISPLAY_LOGIT_MARGIN = 2.0  # a candidate further below the threshold is not displayed
# An ROI with this many pixels above this probability is clearly segmented. Its object is displayed,
# at least as a low-confidence detection, whatever its logit: the presence head is what fails on an
# unfamiliar design.
_CLEAR_PIXEL_COUNT, _CLEAR_PROBABILITY = 400, 0.8


@dataclasses.dataclass(frozen=True)
class GreyFrame:
    """A grey frame in the network's polarity, with metal dark."""

    pixels: np.ndarray
    field: Box  # the field of view, without the margin
    inverted: bool  # whether `pixels` are the frame's negative

    @classmethod
    def from_pixels(cls, pixels: np.ndarray, field: Box, inverted: bool) -> GreyFrame:
        if inverted:
            pixels = (255 if pixels.dtype == np.uint8 else pixels.max()) - pixels
        return cls(pixels, field, inverted)


@dataclasses.dataclass(frozen=True)
class Detection:
    """One candidate valve, with the outputs of the segmentation and outline networks."""

    roi: Roi
    field: Box  # as in its `GreyFrame`
    inverted: bool  # as in its `GreyFrame`
    probability_uint8: np.ndarray  # strut probabilities from 0 to 255, on the zoomed ROI
    box: Box  # where its struts lie in the frame
    template: np.ndarray  # see `windows.extract_template`
    presence_logit: float  # the segmentation network's output
    is_clear: bool  # whether it is clearly segmented
    outline: Outline | None = None
    balloon_logit: float = -math.inf  # the logit of a filled balloon in it

    @functools.cached_property
    def logit(self) -> float:
        """The logit of a valve: a weighted mean of the two networks' logits."""
        outline_logit = (
            min(self.outline.presence_logit, _MAX_OUTLINE_LOGIT)
            if self.outline
            else self.presence_logit
        )
        return (
            _SEGMENTATION_WEIGHT * self.presence_logit + (1 - _SEGMENTATION_WEIGHT) * outline_logit
        )

    @functools.cached_property
    def centred_roi(self) -> Roi:
        """The ROI that shows the object centred and at the standard size."""
        return rois.fit_roi(self.box, self.field)


def extract_main_detection(
    frame: GreyFrame, roi: Roi, prediction: RoiPrediction
) -> Detection | None:
    """The main object of an ROI's `prediction`, or None if it cannot be a valve."""
    enlargement = prediction.roi.zoom / roi.zoom
    struts = prediction.struts * next(
        roi_prediction.find_objects(prediction.struts, enlargement), 0
    )
    is_clear = np.count_nonzero(struts > _CLEAR_PROBABILITY) >= _CLEAR_PIXEL_COUNT * enlargement**2
    strut_box = roi_prediction.compute_strut_box(struts)
    if (prediction.presence_logit < _MIN_PRESENCE_LOGIT and not is_clear) or min(
        strut_box.shape
    ) < _MIN_SIDE_PX:
        return None
    return Detection(
        prediction.roi,
        frame.field,
        frame.inverted,
        cv2.convertScaleAbs(struts, alpha=255),
        prediction.roi.to_frame(strut_box),
        rois.extract_template(frame.pixels, roi),
        prediction.presence_logit,
        bool(is_clear),
    )


def detect_in_roi(
    model: Model, frame: GreyFrame, roi: Roi, use_tta: bool = False
) -> Detection | None:
    """Segments `roi` and returns its main object. `use_tta` enables test-time augmentation."""
    if use_tta:
        prediction = roi_prediction.predict_roi_with_tta(model, frame.pixels, roi)
    else:
        prediction = roi_prediction.predict_roi(model, frame.pixels, roi, ROI_PX)
    return extract_main_detection(frame, roi, prediction)


def refine_roi(
    model: Model, frame: GreyFrame, roi: Roi, detection: Detection | None, use_tta: bool = False
) -> Detection | None:
    """Moves and zooms `roi` until it holds its object at the standard size.

    `detection` is the result that was already computed in `roi`.
    """
    for _ in range(_MAX_ROI_ITERATIONS - 1):
        if not detection or roi.is_near(detection.centred_roi, MAX_CENTRE_OFFSET_PX):
            break
        roi = detection.centred_roi
        detection = detect_in_roi(model, frame, roi, use_tta)
    return detection


def attach_outline(
    model: Model,
    frame: GreyFrame,
    detection: Detection,
    aspect: float,
    rotation_rad: float | None = None,
    tta_count: int = 1,
) -> Detection:
    """Adds the outline and balloon logit. See `estimate_outline` for the last two arguments."""
    outline_model, image = model.submodels[SUBMODEL_NAME], None
    if outline_model.network.image_channel:
        box = detection.roi.box
        roi = Roi(box, min(ROI_PX / max(box.shape), detection.roi.zoom))
        image = roi_prediction.preprocess_roi(
            frame.pixels, roi, model.spec.preprocessing["normalisation"]
        )
    outline = estimate_roi_outline(
        outline_model,
        detection.probability_uint8,
        detection.roi,
        detection.field,
        aspect,
        rotation_rad,
        tta_count,
        image,
    )
    balloon = compute_balloon_logit(frame.pixels, outline, aspect)
    return dataclasses.replace(detection, outline=outline, balloon_logit=balloon)


def suppress_overlapping_detections(detections: list[Detection]) -> list[Detection]:
    """Non-maximum suppression, by descending logit. Keeps only the top detection's polarity."""
    selected: list[Detection] = []
    for detection in sorted(detections, key=lambda candidate: -candidate.logit):
        overlaps = (
            max(
                detection.box.compute_overlap_fraction(other.box),
                other.box.compute_overlap_fraction(detection.box),
            )
            for other in selected
        )
        if max(overlaps, default=0) < _NMS_OVERLAP_THRESHOLD:
            selected.append(detection)
    return [detection for detection in selected if detection.inverted == selected[0].inverted]


def compute_logit_margin(model: Model, detection: Detection) -> float:
    """The detection's logit minus that of the model's presence threshold."""
    threshold = model.spec.network["presence_threshold"]
    return detection.logit - math.log(threshold / (1 - threshold))


def select_valves(model: Model, candidates: Sequence[Detection]) -> list[Detection]:
    """The `candidates` above the presence threshold. They must be sorted by descending logit."""
    return [
        detection
        for index, detection in enumerate(candidates)
        if compute_logit_margin(model, detection) > _SECOND_VALVE_LOGIT_MARGIN * (index > 0)
    ]


def select_displayed_detections(model: Model, candidates: Sequence[Detection]) -> list[Detection]:
    """The `candidates` that are valves, or are displayed as low-confidence detections."""
    return [
        detection
        for detection in candidates
        if detection.is_clear or compute_logit_margin(model, detection) > -_DISPLAY_LOGIT_MARGIN
    ]
