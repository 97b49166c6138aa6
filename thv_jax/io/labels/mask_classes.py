"""Distinguishes multi-class masks from soft-edged ones, and selects classes by value."""

import re

import cv2
import numpy as np

from thv_jax.errors import UserError

# A class ID or grey level, or a colour as (red, green, blue).
LabelValue = int | tuple[int, ...]

MAX_CLASS_ID = 15  # values up to this are class IDs, never levels of a soft edge
_MAX_CLASS_COUNT = 32  # a mask with more distinct values has soft edges or JPEG noise
_MIN_CLASS_FRACTION = 0.02  # of the foreground pixels; a rarer value is a drawing error
_NOISE_FRACTION = 0.08  # JPEG noise within one class, as a fraction of the peak contrast
_MAX_LEVELS_NEAR_PEAK = 2  # exact classes may be 254 and 255; noise gives many values there
_MIN_NOISY_PEAK = 200  # a JPEG mask's brightest class is near white, unlike many class IDs
# The fraction of a level's pixels that lie between a darker and a brighter neighbour. It is high
# for a soft edge and low for a class.
_MIN_GRADIENT_FRACTION = 0.25
# A second class puts most of the flat, mid-strength pixels at one level. A gradient does not.
_MIN_PLATEAU_FRACTION = 0.4
_MIN_HUE_CONTRAST = 0.3  # of the peak contrast; the hue of weaker pixels is mostly noise
_MIN_SAME_HUE_COSINE = 0.9  # colours more than about 25° apart in RGB are different classes
_MAX_LISTED_VALUES = 6
_KERNEL = np.ones((3, 3), np.uint8)


def parse_label_values(text: str) -> tuple[LabelValue, ...]:
    """Parses integers, or colours such as #ff0000, separated by commas or spaces."""
    tokens = re.findall(r"[^\s,;+]+", text)
    if not all(re.fullmatch(r"-?\d+(\.0*)?|#[\da-fA-F]{6}", token) for token in tokens):
        raise UserError(
            f"{text!r} is not a list of values. Give numbers (1,2) or colours (#ff0000)."
        )
    return tuple(
        tuple(bytes.fromhex(token[1:])) if token[0] == "#" else int(float(token))
        for token in tokens
    )


def parse_classes(text: str) -> dict[str, str]:
    """Parses text such as `lumen=1 wall=2,3` to each class's values by class name."""
    prefix, *parts = re.split(r"([^\W\d][\w-]*)\s*=", text)
    classes = {
        name: values.strip(" ,;") for name, values in zip(parts[::2], parts[1::2], strict=True)
    }
    are_unique = 2 * len({name.casefold() for name in classes}) == len(parts)
    if prefix.strip() or not (
        classes and are_unique and all(map(parse_label_values, classes.values()))
    ):
        raise UserError(
            f"{text!r} names no classes. Give each class a distinct name and its values, as in "
            "'lumen=1 wall=2,3'."
        )
    return classes


def find_positive_values(pixels: np.ndarray) -> np.ndarray:
    """Returns the sorted unique values above 0. A binary mask needs no sort."""
    peak = pixels.max()
    if peak > 0 and np.count_nonzero(pixels == peak) == np.count_nonzero(pixels):
        return np.array([peak])
    return np.unique(pixels[pixels > 0])


def _is_lossy(levels: np.ndarray) -> bool:
    """Returns whether the sorted `levels` indicate JPEG noise or a soft brush."""
    near_peak = np.count_nonzero(levels > (1 - _NOISE_FRACTION) * levels[-1])
    return bool(len(levels) > _MAX_CLASS_COUNT or near_peak > _MAX_LEVELS_NEAR_PEAK)


def _has_multiple_levels(contrast: np.ndarray) -> bool:
    """Returns whether a level below the peak fills a region, as a second class would.

    The levels of a soft edge do not: they only lie between a brighter and a darker pixel.
    """
    levels, counts = np.unique(contrast[contrast > 0], return_counts=True)
    if len(levels) < 2:
        return False
    peak, common = levels[-1], levels[counts > _MIN_CLASS_FRACTION * counts.sum()]
    if peak <= MAX_CLASS_ID and not (levels % 1).any():
        return True
    brightest, darkest = cv2.dilate(contrast, _KERNEL), cv2.erode(contrast, _KERNEL)
    if not _is_lossy(levels):
        between = (darkest < contrast) & (contrast < brightest)
        return any(
            between[contrast == level].mean() < _MIN_GRADIENT_FRACTION
            for level in common[common < peak]
        )
    # Noise hides exact levels, so look for flat regions well clear of both background and peak.
    foreground = contrast > 1.5 * _NOISE_FRACTION * peak
    mid_range = foreground & (contrast < (1 - 2 * _NOISE_FRACTION) * peak)
    flat = contrast[mid_range & (brightest - darkest < _NOISE_FRACTION * peak)]
    if len(flat) <= 2 * _MIN_CLASS_FRACTION * np.count_nonzero(foreground):
        return False
    # A wide feathered edge is flat too, but its levels are spread over the whole range.
    return bool(
        np.mean(np.abs(flat - np.median(flat)) < _NOISE_FRACTION * peak / 2) > _MIN_PLATEAU_FRACTION
    )


def _has_multiple_hues(colour_contrast: np.ndarray, contrast: np.ndarray) -> bool:
    """Returns whether the high-contrast pixels have more than one hue."""
    strong = contrast > _MIN_HUE_CONTRAST * contrast.max()
    if _is_lossy(np.unique(contrast)):  # JPEG smears colour across an edge
        strong = cv2.erode(strong.view(np.uint8), _KERNEL, iterations=2) > 0
    if not strong.any():
        return False
    hues = colour_contrast[strong].astype(np.float32) + 1  # so that opaque black has a direction
    hues /= np.linalg.norm(hues, axis=1, keepdims=True)
    median_hue = np.median(hues, axis=0)
    cosines = (hues * median_hue).sum(axis=1) / np.linalg.norm(median_hue)
    return bool(np.mean(cosines < _MIN_SAME_HUE_COSINE) > _MIN_CLASS_FRACTION)


def has_multiple_classes(contrast: np.ndarray, colour_contrast: np.ndarray | None) -> bool:
    """Returns whether a mask has more than one class.

    `contrast` is each pixel's distance from the background value, [H, W]. For a colour mask,
    `colour_contrast` is each pixel's colour minus the background colour, [H, W, 3].
    """
    if contrast.min() < 0:  # such as -1 for pixels to ignore
        return True
    if colour_contrast is None and len(find_positive_values(contrast)) < 2:
        return False
    left, top, width, height = cv2.boundingRect((contrast > 0).view(np.uint8))
    roi = np.s_[max(top - 1, 0) : top + height + 1, max(left - 1, 0) : left + width + 1]
    contrast = contrast[roi].astype(np.float32)
    return _has_multiple_levels(contrast) or (
        colour_contrast is not None and _has_multiple_hues(colour_contrast[roi], contrast)
    )


def _to_grey_or_rgb(pixels: np.ndarray) -> np.ndarray:
    """Returns [H, W, 1] if all channels are equal, and otherwise 8-bit RGB."""
    pixels = np.atleast_3d(pixels)
    pixels = pixels[..., :3] if pixels.shape[2] > 2 else pixels[..., :1]
    if (pixels[..., :1] == pixels).all():
        return pixels[..., :1]
    return pixels >> 8 if pixels.dtype == np.uint16 else pixels


def format_common_values(pixels: np.ndarray) -> str:
    """Formats a mask's most frequent values in the syntax of `parse_label_values`."""
    channels = _to_grey_or_rgb(pixels)
    values, counts = np.unique(channels.reshape(-1, channels.shape[2]), axis=0, return_counts=True)
    commonest = values[np.sort(np.argsort(-counts)[:_MAX_LISTED_VALUES])].tolist()
    names = [f"{v[0]:g}" if len(v) == 1 else f"#{bytes(map(int, v)).hex()}" for v in commonest]
    return ", ".join(names) + " and more" * (len(values) > len(names))


def select_pixels(pixels: np.ndarray, values: tuple[LabelValue, ...]) -> np.ndarray:
    """Returns the mask of pixels that have one of `values`, with a tolerance for JPEG noise."""
    channels = _to_grey_or_rgb(pixels).astype(np.float32)
    levels = np.unique(channels)
    noisy = (
        len(levels) > _MAX_CLASS_COUNT
        and _is_lossy(levels[-_MAX_CLASS_COUNT:])
        and levels[-1] > _MIN_NOISY_PEAK
    )
    selected = np.zeros(channels.shape[:2], bool)
    for value in values:
        selected |= np.abs(channels - value).max(axis=2) <= (
            2 * _NOISE_FRACTION * levels[-1] if noisy else 0
        )
    return selected
