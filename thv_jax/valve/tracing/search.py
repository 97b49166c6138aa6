"""Detects valves in a whole frame, at any scale and polarity."""

from collections.abc import Sequence

import cv2
import numpy as np

from thv_jax.models.store import Model
from thv_jax.valve.tracing import roi_prediction, rois
from thv_jax.valve.tracing.detections import (
    Detection,
    GreyFrame,
    attach_outline,
    detect_in_roi,
    refine_roi,
    select_displayed_detections,
    select_valves,
    suppress_overlapping_detections,
)
from thv_jax.valve.tracing.outline import MAX_TTA_COUNT
from thv_jax.valve.tracing.rois import ROI_PX, Box, Roi

_FIELD_GRID_PX = 160  # the margin is detected in a copy of about this size
_MAX_MARGIN_GRADIENT = (
    0.005  # of the frame's range of greys: a margin varies only by compression noise
)
_MIN_AREA_RATIO = 0.15  # of the largest textured area; a smaller one is a logo or a thumbnail
_MIN_CANDIDATE_WEIGHT = 25.0  # the sum of squared probabilities that a candidate needs
_MAX_CANDIDATES = 3  # for each polarity
_DUPLICATE_OVERLAP_THRESHOLD = 0.6  # a box with this fraction inside another shows the same object
_MIN_TTA_LOGIT = 0.0  # a candidate with a lower presence logit gets no test-time augmentation


def find_field_of_view(frame: np.ndarray) -> Box:
    """The part of a grey frame that holds the X-ray image, without a margin of any grey level."""
    step = max(max(frame.shape) // _FIELD_GRID_PX, 1)
    grid = frame[::step, ::step].astype(np.float32)
    variation = cv2.morphologyEx(grid, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    textured: np.ndarray = (variation > _MAX_MARGIN_GRADIENT * np.ptp(grid)).view(np.uint8)
    textured = cv2.medianBlur(textured, 11)  # removes lines of text, and fills smooth patches
    stats = cv2.connectedComponentsWithStats(textured)[2][1:]
    if not len(stats):
        return Box(0, 0, *frame.shape)
    left, top, width, height, _ = stats[stats[:, 4] >= _MIN_AREA_RATIO * stats[:, 4].max()].T * step
    bottom, right = np.minimum(((top + height).max(), (left + width).max()), frame.shape).tolist()
    return Box(int(top.min()), int(left.min()), bottom, right)


def _propose_boxes(model: Model, frame: GreyFrame) -> list[Box]:
    """The bounding boxes of the struts in the whole field of view.

    The field is segmented at two scales, one for small valves and one for large ones.
    """
    proposals: list[tuple[float, Box]] = []
    for size_px in (model.spec.preprocessing["working_size"], ROI_PX):
        roi = Roi(frame.field, size_px / max(frame.field.shape))
        struts = roi_prediction.predict_roi(model, frame.pixels, roi, size_px).struts
        for region in roi_prediction.find_objects(struts):
            object_struts = struts * region
            if (weight := float(np.square(object_struts).sum())) > _MIN_CANDIDATE_WEIGHT:
                proposals.append(
                    (
                        weight / size_px,
                        roi.to_frame(roi_prediction.compute_strut_box(object_struts)),
                    )
                )
    boxes: list[Box] = []
    for _, box in sorted(proposals, key=lambda pair: -pair[0]):
        if all(
            box.compute_overlap_fraction(other) < _DUPLICATE_OVERLAP_THRESHOLD for other in boxes
        ):
            boxes.append(box)
    return boxes[:_MAX_CANDIDATES]


def _detect_around_box(model: Model, frame: GreyFrame, box: Box, use_tta: bool) -> Detection | None:
    roi = rois.fit_roi(box, frame.field)
    return refine_roi(model, frame, roi, detect_in_roi(model, frame, roi, use_tta), use_tta)


def _detect_new_objects(
    model: Model, frame: GreyFrame, aspect: float, use_tta: bool, known: Sequence[Detection]
) -> list[Detection]:
    """The objects of one polarity that are not `known`, each with its outline."""
    initial: list[Detection] = []
    for box in _propose_boxes(model, frame):
        is_new = all(
            box.compute_overlap_fraction(other.box) < _DUPLICATE_OVERLAP_THRESHOLD
            for other in (*known, *initial)
        )
        if is_new and (detection := _detect_around_box(model, frame, box, use_tta=False)):
            initial.append(detection)
    final = (
        _detect_around_box(model, frame, detection.box, use_tta=True)
        if use_tta and (detection.is_clear or detection.presence_logit > _MIN_TTA_LOGIT)
        else detection
        for detection in suppress_overlapping_detections(initial)
    )
    tta_count = MAX_TTA_COUNT if use_tta else 1
    return [
        attach_outline(model, frame, detection, aspect, None, tta_count)
        for detection in final
        if detection
    ]


def search_frame(
    model: Model, frame: np.ndarray, aspect: float, use_tta: bool, known: Sequence[Detection] = ()
) -> list[Detection]:
    """Every candidate valve in a grey frame, by descending logit.

    Args:
        aspect: The height of a pixel over its width.
        use_tta: Whether each ROI gets test-time augmentation. A single frame needs that, because it
            has no neighbours to be fused with.
        known: Valves that have been detected in this frame already. Without any, the frame's
            negative is searched too, unless the frame itself shows a valve.
    """
    field, detections = find_field_of_view(frame), list(known)
    for inverted in (known[0].inverted,) if known else (False, True):
        detections += _detect_new_objects(
            model, GreyFrame.from_pixels(frame, field, inverted), aspect, use_tta, known
        )
        if select_valves(model, suppress_overlapping_detections(detections)):
            break
    return suppress_overlapping_detections(select_displayed_detections(model, detections))
