"""From a grey frame of any size and bit depth to the network's input, and back."""

import dataclasses

import cv2
import numpy as np

from thv_jax.utils.settings import validate_choice

_DOWNSAMPLING_FACTOR = 8  # the local mean is smooth, so it is computed at an eighth of the size


def resize_image(image: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """A float32 image on another grid. Shrinking averages, so thin wires do not break."""
    image = image.astype(np.float32, copy=False)
    if image.shape == tuple(shape):
        return image
    method = cv2.INTER_AREA if shape[0] < image.shape[0] else cv2.INTER_LINEAR
    return cv2.resize(image, (shape[1], shape[0]), interpolation=method)


def compute_working_shape(shape: tuple[int, ...], working_size: int) -> tuple[int, int]:
    """The shape at which the longer side is `working_size`."""
    rows, columns = (max(1, round(side * working_size / max(shape))) for side in shape)
    return rows, columns


def compute_coarse_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(max(1, side // _DOWNSAMPLING_FACTOR) for side in shape)


def blur_vertically(coarse: np.ndarray) -> np.ndarray:
    """Smooths along the columns only."""
    return cv2.GaussianBlur(coarse, (1, 17), 0, sigmaY=2.0)


def normalise_local_contrast(image: np.ndarray) -> np.ndarray:
    """How much darker or brighter each pixel is than its surroundings, in robust deviations.

    X-ray shadows multiply, so dividing by the local mean makes a strut look the same over lung and
    over spine. The result does not change with the image's gain, and so its bit depth.
    """
    coarse = resize_image(image, compute_coarse_shape(image.shape))
    mean = resize_image(blur_vertically(blur_vertically(coarse).T).T, image.shape)
    contrast = (image - mean) / (mean + (0.25 * float(coarse.mean()) + 1e-12))
    magnitudes = np.abs(contrast[::5, ::5])
    magnitudes = magnitudes[magnitudes > 1e-4]  # flat borders would bias the scale
    scale = float(np.quantile(magnitudes, 0.6)) if magnitudes.size else 1.0
    contrast *= 0.5 / max(scale, 0.004)
    # Compress large values, or metal and shutter edges would dominate the input.
    return np.asarray(contrast / (1 + 0.15 * np.abs(contrast)))


def normalise_unit_range(image: np.ndarray) -> np.ndarray:
    """The darkest pixel at 0 and the brightest at 1."""
    return np.asarray((image - image.min()) / max(float(np.ptp(image)), 1e-12))


NORMALISATIONS = {"local_contrast": normalise_local_contrast, "unit_range": normalise_unit_range}


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    """The settings under `model.preprocessing`."""

    working_size: int  # frames are resampled until their longer side has this many pixels
    normalisation: str

    def __post_init__(self) -> None:
        validate_choice("model.preprocessing.normalisation", self.normalisation, NORMALISATIONS)

    def __call__(self, image: np.ndarray) -> np.ndarray:
        """A grey frame at the working scale, as float32."""
        shape = compute_working_shape(image.shape, self.working_size)
        return NORMALISATIONS[self.normalisation](resize_image(image, shape))


def pad_image(image: np.ndarray, size: int) -> np.ndarray:
    """Zeros below and to the right, until both sides are at least `size`."""
    if min(image.shape) >= size:
        return image
    return np.pad(image, [(0, max(0, size - side)) for side in image.shape])
