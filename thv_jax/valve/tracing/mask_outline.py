"""Estimates a valve's outline from a mask of its struts, which may come from any tool."""

import dataclasses

import cv2
import numpy as np

from thv_jax.valve.tracing import roi_prediction, rois
from thv_jax.valve.tracing.outline import Outline, estimate_roi_outline, load_outline_model
from thv_jax.xray.preprocessing import resize_image

_SECOND_VALVE_AREA_RATIO = 0.5  # an object with this fraction of the main one's area is a valve too
_MIN_PIXELS = 100  # a smaller mask has no outline


def _split_objects(struts: np.ndarray, roi: rois.Roi) -> list[np.ndarray]:
    """The strut map of each object in an ROI, the largest first."""
    struts = resize_image(struts[roi.box.slices], roi.shape)
    struts = struts / max(float(struts.max()), 1e-6)  # hairlines are faint once they are shrunk
    return [struts * region for region in roi_prediction.find_objects(struts)]


def estimate_mask_outline(
    mask: np.ndarray, aspect: float = 1.0, probability: np.ndarray | None = None
) -> Outline | None:
    """The outline of a mask's main object, or None if the mask has too few pixels.

    `aspect` is the height of a pixel over its width.
    """
    if np.count_nonzero(mask) < _MIN_PIXELS:
        return None
    mask = np.ascontiguousarray(mask, bool)
    frame = rois.Box(0, 0, *mask.shape)
    mask_roi = rois.fit_roi(rois.compute_bounding_box(mask), frame)
    main, *others = _split_objects(mask, mask_roi)
    roi = rois.fit_roi(mask_roi.to_frame(roi_prediction.compute_strut_box(main)), frame)
    struts = _split_objects(mask if probability is None else probability, roi)[0]
    probability_uint8 = cv2.convertScaleAbs(struts, alpha=255)
    outline = estimate_roi_outline(load_outline_model(), probability_uint8, roi, frame, aspect)
    if others and others[0].sum() > _SECOND_VALVE_AREA_RATIO * main.sum():
        return dataclasses.replace(outline, several=np.inf)
    return outline
