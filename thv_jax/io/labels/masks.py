"""Converts label images of any encoding to boolean masks."""

import numpy as np

from thv_jax.errors import UserError
from thv_jax.io.labels.mask_classes import (
    MAX_CLASS_ID,
    LabelValue,
    format_common_values,
    has_multiple_classes,
    select_pixels,
)

# The background is white if this fraction of the border exceeds this fraction of full scale. The
# margins allow for JPEG noise, and for an object that touches the border.
_WHITE_BORDER_FRACTION, _WHITE_LEVEL = 0.9, 0.75


def _get_border_pixels(pixels: np.ndarray) -> np.ndarray:
    return np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])


def _infer_full_scale(pixels: np.ndarray) -> float:
    return 65535 if pixels.max() > 255 else 255


def has_white_background(pixels: np.ndarray) -> bool:
    """Returns whether nearly all of the mask's border is bright and opaque."""
    border = _get_border_pixels(pixels)
    if not border.any():
        return False
    darkest_channel = border.reshape(len(border), -1).min(axis=1)
    return bool(
        np.mean(darkest_channel > _WHITE_LEVEL * _infer_full_scale(border)) > _WHITE_BORDER_FRACTION
    )


def _compute_contrast(pixels: np.ndarray) -> np.ndarray:
    """Returns each pixel's distance from the background value, [H, W]."""
    if has_white_background(pixels):
        colour = pixels[..., :3].min(axis=2) if pixels.ndim == 3 else pixels
        return np.asarray(colour.max() - colour)
    if pixels.ndim == 2:
        return pixels
    has_alpha = pixels.shape[2] in (2, 4)
    colour = np.maximum.reduce([pixels[..., c] for c in range(pixels.shape[2] - has_alpha)])
    if not has_alpha or pixels[..., -1].min() == pixels[..., -1].max():
        return np.asarray(colour)
    # If the border is transparent, every opaque pixel is foreground, even a black one.
    alpha = pixels[..., -1]
    return np.asarray(
        alpha if np.median(_get_border_pixels(alpha)) == 0 else colour * (alpha / alpha.max())
    )


def _compute_colour_contrast(pixels: np.ndarray) -> np.ndarray | None:
    """Returns each pixel's colour minus the background's, or None if the image is grey."""
    if pixels.ndim == 2 or pixels.shape[2] < 3:
        return None
    colour = pixels[..., :3]
    return colour.max() - colour if has_white_background(pixels) else colour


def validate_single_class(pixels: np.ndarray, source: object, remedy: str) -> None:
    """Raises UserError if a mask has several classes, or a value for pixels to ignore."""
    if pixels.dtype != bool and has_multiple_classes(
        _compute_contrast(pixels), _compute_colour_contrast(pixels)
    ):
        raise UserError(
            f"{source} has several classes, with the values {format_common_values(pixels)}. "
            f"{remedy}"
        )


class MaskConverter:
    """Converts one set of labels to masks, and rejects a set that has several classes.

    `option` is the flag that selects the object's values. Error messages name it.
    """

    def __init__(self, option: str) -> None:
        self._remedy = f"Give the object's values as {option}."
        self._sources_by_class: dict[int, object] = {}  # the first source of each class ID

    def __call__(
        self, pixels: np.ndarray, values: tuple[LabelValue, ...], source: object
    ) -> np.ndarray:
        """Returns the mask of pixels with one of `values`, or by default the foreground."""
        if values:
            return select_pixels(pixels, values)
        validate_single_class(pixels, source, self._remedy)
        if pixels.dtype.kind in "iu" and 0 < (number := int(pixels.max())) <= MAX_CLASS_ID:
            self._sources_by_class.setdefault(number, source)
        if len(self._sources_by_class) > 1:
            examples = " and ".join(
                f"{n} in {file}" for n, file in list(self._sources_by_class.items())[:2]
            )
            raise UserError(f"The labels have several classes: {examples}. {self._remedy}")
        return to_mask(pixels)


def to_mask(pixels: np.ndarray) -> np.ndarray:
    """Converts a 0/1, 0/255, coloured, transparent or black-on-white image to a boolean mask.

    Anti-aliased and JPEG edges are thresholded at half the peak contrast, which preserves area.
    """
    if pixels.dtype == bool:
        pixels = pixels.astype(np.uint8) * 255
    contrast, is_on_white = _compute_contrast(pixels), has_white_background(pixels)
    peak, is_integer = contrast.max(), contrast.dtype.kind in "iu"
    if is_integer and peak <= MAX_CLASS_ID and not is_on_white:
        return np.asarray(contrast > 0)
    half = peak // 2 if is_integer else peak / 2  # a float threshold would convert every pixel
    return np.asarray(contrast > max(half, MAX_CLASS_ID if is_on_white else 0))
