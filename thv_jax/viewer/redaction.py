"""Makes burned-in text illegible in the images of files that get shared.

Away from the result, all detail of the size of letters is removed, whatever it shows. Near the
result, horizontal lines of text are detected and erased. docs/review.md gives the limits.
"""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np
from scipy import ndimage

_BLUR_SIDE_PX = 28  # the resolution that remains away from the result
_REGION_SIDE_PX = 128  # the resolution at which the detail region is computed
# These two are fractions of the image's longer side.
_MARGIN_FRACTION = 0.05  # around the result, where the image keeps its detail
_MAX_TEXT_HEIGHT_FRACTION = 1 / 12

_MIN_TEXT_HEIGHT_PX = 6.0
_TEXT_HEIGHT_STEP = 1.2
# For each text height, edge energy is averaged in cells: 6 rows and 2 columns per height.
_ROWS_PER_HEIGHT, _COLUMNS_PER_HEIGHT = 6, 2
_WINDOW_COLUMNS = 7  # about five letters
_MIN_LINE_ENERGY = 6000.0  # mean squared gradient times the height in pixels
_MIN_MEAN_ENERGY = 500.0  # for tall lines: a catheter's rings or speckle stay below it
_MIN_BAND_RATIO = 2.5  # of a line's energy to that just above and below it
_EXTENSION_ENERGY_FRACTION = 0.15
_INK_ROW_ENERGY_FRACTION = 0.25
_MAX_MEDIAN_RADIUS_PX = 100  # cv2.medianBlur counts a window's pixels in 16 bits


def _compute_edge_energy(image: np.ndarray) -> np.ndarray:
    """The squared horizontal gradient in the strongest channel, so ink of any colour counts."""
    padded = cv2.copyMakeBorder(image, 0, 0, 1, 1, cv2.BORDER_REPLICATE)
    gradient = cv2.absdiff(padded[:, 2:], padded[:, :-2])
    if gradient.ndim == 3:
        red, green, blue = cv2.split(gradient)
        gradient = cv2.max(cv2.max(red, green), blue)
    return np.asarray(np.square(gradient, dtype=np.float32))


def _find_line_cells(cells: np.ndarray, min_energy: float) -> Iterator[tuple[int, int, int]]:
    """Yields the top row, first column and end column of each line of text in `cells`.

    A line has strong edges throughout its height and length, and few just above and below it.
    A valve's lattice and OCT speckle continue above and below, and a wire fills only one column.
    """
    cells = np.pad(cells, ((2, 2), (0, 0)))
    pairs: np.ndarray = cv2.blur(cells, (2, 2), anchor=(1, 0))
    # Row r of each array below describes the band whose top is row r of the unpadded cells.
    inside: np.ndarray = np.minimum(pairs[2:-7], pairs[4:-5])
    inside = np.minimum(inside, pairs[6:-3])
    rows: np.ndarray = cv2.blur(cells, (_WINDOW_COLUMNS, 1))
    above: np.ndarray = np.minimum(rows[:-9], rows[1:-8])
    below: np.ndarray = np.minimum(rows[8:-1], rows[9:])
    outside: np.ndarray = np.maximum(above, below)
    window = np.ones((1, _WINDOW_COLUMNS - 1), np.uint8)
    minimum: np.ndarray = cv2.erode(
        inside, window, borderType=cv2.BORDER_CONSTANT, borderValue=(0,)
    )
    mean: np.ndarray = cv2.blur(inside, (_WINDOW_COLUMNS, 1))
    seeds: np.ndarray = minimum > np.maximum(outside, min_energy)
    seeds &= mean > _MIN_BAND_RATIO * outside
    for row in np.flatnonzero(seeds.any(axis=1)).tolist():
        # A line continues across spaces, and where its contrast with the anatomy is lower.
        threshold = _EXTENSION_ENERGY_FRACTION * np.median(minimum[row, seeds[row]])
        has_ink = inside[row] > np.maximum(outside[row], threshold)
        labels, _ = ndimage.label(ndimage.maximum_filter1d(has_ink, 5))
        for (columns,) in ndimage.find_objects(labels):
            if seeds[row, columns].any():
                yield row, columns.start, columns.stop


def _detect_text(image: np.ndarray, max_height_px: float) -> np.ndarray:
    """A mask of the horizontal lines of text in an 8-bit grey or RGB image."""
    energy, (height, width) = _compute_edge_energy(image), image.shape[:2]
    mask, reduced, text_height = np.zeros((height, width), np.uint8), energy, _MIN_TEXT_HEIGHT_PX
    while text_height < min(max_height_px, height, width * _COLUMNS_PER_HEIGHT / _WINDOW_COLUMNS):
        row_count = round(height * _ROWS_PER_HEIGHT / text_height)
        column_count = round(width * _COLUMNS_PER_HEIGHT / text_height)
        if reduced.shape[1] >= 4 * column_count:  # halving is much faster than other factors
            row_factor = 0.5 if len(reduced) >= 4 * row_count else 1
            reduced = cv2.resize(reduced, None, fx=0.5, fy=row_factor, interpolation=cv2.INTER_AREA)
        cells = cv2.resize(reduced, (column_count, row_count), interpolation=cv2.INTER_AREA)
        min_energy = max(_MIN_LINE_ENERGY / text_height, _MIN_MEAN_ENERGY)
        for row, start, stop in _find_line_cells(cells, min_energy):
            columns = slice(start * width // column_count, stop * width // column_count)
            top = max(row - 2, 0) * height // row_count
            bottom = (row + _ROWS_PER_HEIGHT + 2) * height // row_count
            profile = energy[top:bottom, columns].mean(axis=1)
            ink_rows = top + np.flatnonzero(profile >= _INK_ROW_ENERGY_FRACTION * profile.max())
            margin = 1 + len(ink_rows) // 5  # for ascenders, descenders and outlines
            mask[max(ink_rows[0] - margin, 0) : ink_rows[-1] + margin + 1, columns] = 1
        text_height *= _TEXT_HEIGHT_STEP
    return mask


def _erase_text(image: np.ndarray, max_height_px: float) -> np.ndarray:
    """Replaces each block of text by a median as tall as the block."""
    erased, (labels, _) = image.copy(), ndimage.label(_detect_text(image, max_height_px))
    for label, (rows, columns) in enumerate(ndimage.find_objects(labels), 1):
        radius = min((rows.stop - rows.start) * 2 // 3, _MAX_MEDIAN_RADIUS_PX)
        context = tuple(slice(max(s.start - radius, 0), s.stop + radius) for s in (rows, columns))
        median = cv2.medianBlur(image[context], 2 * radius + 1)
        # The median still ripples with the ink of each letter.
        median = cv2.blur(median, (2 * radius + 1, 1))
        is_text = labels[context] == label
        erased[context][is_text] = median[is_text]
    return erased


def _remove_detail(image: np.ndarray) -> np.ndarray:
    """Keeps only the mean of each cell. Unlike a convolution, this cannot be inverted."""
    cells = cv2.resize(image, _scale_size(image.shape, _BLUR_SIDE_PX), interpolation=cv2.INTER_AREA)
    return cv2.resize(cv2.blur(cv2.resize(cells, None, fx=4, fy=4), (5, 5)), image.shape[1::-1])


def _scale_size(shape: Sequence[int], longer_side: int) -> tuple[int, int]:
    """The width and height of an image of `shape`, scaled to this `longer_side`."""
    height, width = (max(round(side * longer_side / max(shape[:2])), 1) for side in shape[:2])
    return width, height


def _compute_detail_region(
    shape: Sequence[int], masks: Sequence[np.ndarray], polygons: Sequence[np.ndarray]
) -> np.ndarray:
    """An image of `shape` that is 255 on the result and its margin, and fades to 0 beyond."""
    size = _scale_size(shape, _REGION_SIDE_PX)
    result = np.zeros(size[::-1], np.uint8)
    for mask in masks:
        result |= cv2.resize(mask * np.uint8(255), size, interpolation=cv2.INTER_AREA) > 0
    for polygon in polygons:
        cv2.fillConvexPoly(result, cv2.convexHull((polygon * size).astype(np.int32)), 1)
    diameter = 2 * round(_MARGIN_FRACTION * _REGION_SIDE_PX) + 1
    region = cv2.dilate(result, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (diameter, diameter)))
    region = ndimage.binary_fill_holes(region) * np.uint8(255)  # the cells of a large valve
    return cv2.resize(cv2.blur(region, (3, 3)), (shape[1], shape[0]))


def redact_image(
    image: np.ndarray, masks: Sequence[np.ndarray] = (), polygons: Sequence[np.ndarray] = ()
) -> np.ndarray:
    """Returns a copy of `image` that shows the result in detail, and no legible text.

    Args:
        image: 8-bit grey or RGB pixels.
        masks: Boolean masks of the result. Each covers the whole image, at any resolution.
        polygons: [n, (x, y)] points as fractions of the image's width and height. The convex hull
            of each is part of the result.
    """
    redacted, region = _remove_detail(image), _compute_detail_region(image.shape, masks, polygons)
    left, top, width, height = cv2.boundingRect(region)
    if not width:
        return redacted
    # A line that only reaches into the region is detected by its part outside.
    max_height_px = max(image.shape[:2]) * _MAX_TEXT_HEIGHT_FRACTION
    pad_x, pad_y = round(max_height_px), round(max_height_px / 2)
    crop = np.s_[
        max(top - pad_y, 0) : top + height + pad_y, max(left - pad_x, 0) : left + width + pad_x
    ]
    detail = _erase_text(image[crop], max_height_px)
    weight = region[crop] / np.float32(255)
    redacted[crop] = cv2.blendLinear(detail, redacted[crop], weight, 1 - weight)
    return redacted
