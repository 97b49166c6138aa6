"""Resamples a strut map so that its valve is upright, and measures between an outline's corners.

Points are complex numbers, x + iy, so that a rotation is a multiplication.
"""

import dataclasses
from typing import Any

import cv2
import numpy as np

VIEW_PX = 128
LENGTHS = ("inflow_width", "waist_width", "outflow_width", "left_height", "right_height")
SWAPPED_ENDS_ORDER = [2, 1, 0, 4, 3]  # the order of `LENGTHS` with inflow and outflow swapped
MIRRORED_ORDER = [0, 1, 2, 4, 3]  # the same with left and right swapped
STAGES = ("absent", "crimped", "deploying", "expanded")
LEVELS = 41  # how many widths an outline has, at even steps from rim to rim
WAIST = slice(8, -8)  # the levels in the middle 60% of the height, which hold the waist
STRUTS_PX = 100  # the struts' longer extent in a view; the rest is room for hidden corners
_OUTLIER_FRACTION = 0.002  # of the strut pixels, which may lie outside that extent on each side
MIN_PROBABILITY_UINT8 = 64  # of 255; fainter pixels do not count towards the struts' extent


@dataclasses.dataclass(frozen=True)
class StrutMap:
    """Strut probabilities from 0 to 255, on a grid of square pixels that lies in a frame."""

    probability_uint8: np.ndarray
    origin: complex = 0j  # where the middle of its first pixel lies
    pixel_size: float = 1.0  # the length of its pixels' sides
    image: np.ndarray | None = None  # the normalised X-ray image on the same grid, if it is known

    def list_points(self) -> np.ndarray:
        """The frame coordinates of its strut pixels."""
        rows, columns = np.divmod(
            np.flatnonzero(self.probability_uint8 > MIN_PROBABILITY_UINT8),
            self.probability_uint8.shape[1],
        )
        return np.asarray(self.origin + self.pixel_size * (columns + 1j * rows))


@dataclasses.dataclass(frozen=True)
class View:
    """A square that is rotated and scaled to hold a valve upright."""

    centre: complex
    step: complex  # from one of its pixels to the next on the right

    def to_frame(self, points: Any) -> Any:
        """Points given in pixels from the view's middle, in the frame."""
        return self.centre + self.step * points

    def from_frame(self, points: Any) -> Any:
        """The inverse of `to_frame`."""
        return (points - self.centre) / self.step


def fit_view(points: np.ndarray, rotation_rad: float) -> View:
    """The view that holds strut `points`, with their axis `rotation_rad` clockwise from upright."""
    phasor = np.exp(1j * rotation_rad)
    upright, outlier_count = points / phasor, int(_OUTLIER_FRACTION * len(points))
    low, high = np.sort(np.array([upright.real, upright.imag], np.float32))[
        :, [outlier_count, -1 - outlier_count]
    ].T.tolist()
    extent = max(high[0] - low[0], high[1] - low[1], 1e-6)
    return View(phasor * (complex(*low) + complex(*high)) / 2, phasor * extent / STRUTS_PX)


def _resample_plane(plane: np.ndarray, struts: StrutMap, view: View) -> np.ndarray:
    # It is sampled twice as finely and then averaged, so that no thin strut is skipped.
    step, fine = view.step / struts.pixel_size / 2, 2 * VIEW_PX
    corner = (view.centre - struts.origin) / struts.pixel_size - step * (1 + 1j) * (fine - 1) / 2
    matrix = np.array([[step.real, -step.imag, corner.real], [step.imag, step.real, corner.imag]])
    plane = cv2.warpAffine(
        plane, matrix, (fine, fine), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    )
    return cv2.resize(plane, (VIEW_PX, VIEW_PX), interpolation=cv2.INTER_AREA)


def sample_view(struts: StrutMap, view: View, image_channel: bool = False) -> np.ndarray:
    """The network's input: [VIEW_PX, VIEW_PX] from 0 to 1, and perhaps the image as a channel."""
    # The square root brings out struts of low probability.
    probabilities = np.sqrt(
        _resample_plane(struts.probability_uint8, struts, view) / np.float32(255)
    )
    if not image_channel:
        return np.asarray(probabilities)
    if struts.image is None:
        return np.dstack([probabilities, np.zeros_like(probabilities)])
    return np.dstack([probabilities, _resample_plane(struts.image, struts, view)])


def compute_rim_lengths(corners: Any) -> tuple[Any, Any, Any, Any]:
    """The top and bottom widths and the left and right heights, as they appear in the image.

    `corners` is a NumPy or JAX array of the top left, top right, bottom left and bottom right ones.
    Heights run along the line between the rims' middles, and widths across it.
    """
    down = corners[2] + corners[3] - corners[0] - corners[1]
    upright = corners * 1j * down.conj() / (abs(down) + 1e-30)
    top_left, top_right, bottom_left, bottom_right = upright
    return (
        (top_right - top_left).real,
        (bottom_right - bottom_left).real,
        (bottom_left - top_left).imag,
        (bottom_right - top_right).imag,
    )
