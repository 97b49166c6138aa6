"""Classifies a tool's output as probability maps or masks by its pixel values, and converts it."""

import numpy as np

from thv_jax.io.labels.mask_classes import MAX_CLASS_ID, find_positive_values
from thv_jax.io.labels.masks import has_white_background, to_mask

# A frame with more levels than this, none above `MAX_CLASS_ID`, is a low-valued probability map.
_MAX_CLASSES_PER_FRAME = 4
# Output with more levels than this in all its files is never taken for class IDs.
_MAX_CLASS_COUNT = 8
_MAX_FLOAT_PROBABILITY = 1.001  # a float32 sigmoid or softmax may pass 1 by a rounding error


def _get_grey_channel(pixels: np.ndarray) -> np.ndarray | None:
    """Returns the one channel of an image that may be a probability map."""
    if pixels.ndim == 3 and pixels.shape[2] == 3 and (pixels[..., :1] == pixels).all():
        pixels = pixels[..., 0]
    return pixels if pixels.ndim == 2 and pixels.dtype != bool else None


class PixelValueStatistics:
    """Accumulates the pixel values of all of one tool's output, to classify that output.

    One frame is not sufficient: a map with only low probabilities resembles a mask of class IDs.
    """

    def __init__(self) -> None:
        self._levels: set[float] = {0}  # only as many as `may_be_class_ids` needs
        self._peak, self._is_continuous = 0.0, False

    def add_frame(self, pixels: np.ndarray) -> None:
        grey = _get_grey_channel(pixels)
        may_be_map = grey is not None and not has_white_background(grey)
        if may_be_map:
            self._peak = max(self._peak, float(pixels.max()))
        if self._is_continuous and not self.may_be_class_ids:
            return  # the classification is final, and finding unique values is slow
        levels = find_positive_values(pixels if grey is None else grey)
        self._levels.update(levels[:_MAX_CLASS_COUNT].tolist())
        if may_be_map:
            max_level_count = 1 if self._peak > MAX_CLASS_ID else _MAX_CLASSES_PER_FRAME
            self._is_continuous |= len(levels) > max_level_count or bool((levels % 1).any())

    @property
    def may_be_class_ids(self) -> bool:
        """Whether the values are at most `_MAX_CLASS_COUNT` integers."""
        return len(self._levels) <= _MAX_CLASS_COUNT and not any(
            level % 1 for level in self._levels
        )

    @property
    def is_binary(self) -> bool:
        """Whether there is at most one value above 0."""
        return len(self._levels) <= 2

    @property
    def scale(self) -> float | None:
        """The value that means a probability of 1, or None if all of the output is masks."""
        if not self._is_continuous:
            return None
        return (
            1.0 if self._peak < _MAX_FLOAT_PROBABILITY else 255.0 if self._peak <= 255 else 65535.0
        )


def to_probability(pixels: np.ndarray, scale: float | None) -> np.ndarray:
    """Returns `pixels` / `scale` as a float32 map in 0..1, or a boolean map for a mask."""
    grey = _get_grey_channel(pixels)
    if scale and grey is not None:
        return np.minimum(grey / np.float32(scale), 1, dtype=np.float32)
    # A uniform positive prediction is all foreground, although such a label would be empty.
    if grey is not None and grey[0, 0] > 0 and (grey == grey[0, 0]).all():
        return np.ones(grey.shape, bool)
    return to_mask(pixels)
