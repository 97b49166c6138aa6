"""Regions of interest (ROIs): the parts of a frame that the network segments, each at a zoom."""

import dataclasses
import math
from collections.abc import Iterable

import cv2
import numpy as np

ROI_PX = 256  # the side of the square in which one object is segmented
VALVE_PX = 200  # the longer side of a valve's bounding box in an ROI
MAX_ZOOM = 4.0  # a higher zoom adds only blur
_MAX_ZOOM_RATIO = 1.1  # the network is trained on ROIs whose zoom is off by this factor
_TEMPLATE_PX = 96  # several cells of a valve, and far more than it moves between frames


@dataclasses.dataclass(frozen=True)
class Box:
    """A rectangle of a frame's pixels. `bottom` and `right` lie just outside it."""

    top: int
    left: int
    bottom: int
    right: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.bottom - self.top, self.right - self.left

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.bottom), slice(self.left, self.right)

    @property
    def centre(self) -> np.ndarray:
        """Its row and column, counted from the frame's corner."""
        return np.array([self.top + self.bottom, self.left + self.right]) / 2

    def to_relative_box(self, other: Box) -> Box:
        """The same rectangle, relative to the top left corner of `other`."""
        rows, columns = other.top, other.left
        return Box(self.top - rows, self.left - columns, self.bottom - rows, self.right - columns)

    def compute_overlap_fraction(self, other: Box) -> float:
        """The fraction of this box that lies inside `other`."""
        rows = min(self.bottom, other.bottom) - max(self.top, other.top)
        columns = min(self.right, other.right) - max(self.left, other.left)
        return max(rows, 0) * max(columns, 0) / max(self.shape[0] * self.shape[1], 1)


def merge_boxes(boxes: Iterable[Box]) -> Box:
    """The smallest box that holds all of these."""
    tops, lefts, bottoms, rights = zip(*map(dataclasses.astuple, boxes), strict=True)
    return Box(min(tops), min(lefts), max(bottoms), max(rights))


def compute_bounding_box(mask: np.ndarray) -> Box:
    """The bounding box of a boolean mask."""
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    return Box(top, left, top + height, left + width)


@dataclasses.dataclass(frozen=True)
class Roi:
    """A box of the frame, and the factor by which it is enlarged for the network."""

    box: Box
    zoom: float

    @property
    def shape(self) -> tuple[int, int]:
        """Its rows and columns once enlarged."""
        rows, columns = (max(round(side * self.zoom), 1) for side in self.box.shape)
        return rows, columns

    def to_frame(self, box: Box) -> Box:
        """Converts `box` from the zoomed ROI's pixels to the frame's."""
        top, left = self.box.top, self.box.left
        return Box(
            round(top + box.top / self.zoom),
            round(left + box.left / self.zoom),
            round(top + box.bottom / self.zoom),
            round(left + box.right / self.zoom),
        )

    def is_near(self, other: Roi, max_offset_px: float) -> bool:
        """Whether `other` has a similar zoom, and is within `max_offset_px` zoomed pixels."""
        shift_px = np.abs(other.box.centre - self.box.centre).max() * self.zoom
        return bool(
            1 / _MAX_ZOOM_RATIO < other.zoom / self.zoom < _MAX_ZOOM_RATIO
            and shift_px < max_offset_px
        )


def make_roi(centre: np.ndarray, zoom: float, size_px: int, field: Box) -> Roi:
    """The ROI of `size_px` enlarged pixels that is nearest `centre` and inside the field."""
    rows, columns = (min(int(size_px / zoom), side) for side in field.shape)
    top = min(max(math.floor(centre[0] - rows / 2), field.top), field.bottom - rows)
    left = min(max(math.floor(centre[1] - columns / 2), field.left), field.right - columns)
    return Roi(Box(top, left, top + rows, left + columns), zoom)


def fit_roi(box: Box, field: Box) -> Roi:
    """The ROI that shows an object at the standard size."""
    return make_roi(box.centre, min(VALVE_PX / max(*box.shape, 1), MAX_ZOOM), ROI_PX, field)


def extract_template(frame: np.ndarray, roi: Roi) -> np.ndarray:
    """The patch in the middle of `roi`, at full size, by which its motion is measured."""
    middle = make_roi(roi.box.centre, 1.0, _TEMPLATE_PX, roi.box)
    return frame[middle.box.slices].astype(np.float32)


def track_roi(roi: Roi, template: np.ndarray, frame: np.ndarray, field: Box) -> Roi:
    """The `roi` in an adjacent frame, moved with its `template` by phase correlation.

    It moves by whole pixels and keeps its zoom. The struts then have the same position in the
    network's input in every frame, which keeps their lengths stable.
    """
    taper = cv2.createHanningWindow(template.shape[::-1], cv2.CV_32F)
    (right, down), _ = cv2.phaseCorrelate(template.copy(), extract_template(frame, roi), taper)
    shift = np.rint(np.nan_to_num((down, right)))
    return make_roi(roi.box.centre + shift, roi.zoom, ROI_PX, field)
