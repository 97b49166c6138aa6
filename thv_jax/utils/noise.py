"""Random numbers and textures that both simulators use."""

from typing import Any

import cv2
import numpy as np


def sample_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    """Samples a number between `low` and `high`, uniformly on a logarithmic scale."""
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def map_to_log_range(fraction: Any, low: float, high: float) -> Any:
    """Maps a uniform number from 0 to 1, of NumPy or JAX, to a log-uniform one."""
    return low * (high / low) ** fraction


def generate_smooth_noise(
    rng: np.random.Generator, shape: tuple[int, ...], cells: tuple[int, int]
) -> np.ndarray:
    """Returns noise of standard deviation near 1, interpolated from `cells` (rows, columns)."""
    coarse = rng.standard_normal(cells, dtype=np.float32)
    return cv2.resize(coarse, shape[::-1], interpolation=cv2.INTER_CUBIC)


def apply_jpeg_compression(image: np.ndarray, quality: int) -> np.ndarray:
    """Returns an 8-bit image after JPEG compression and decompression."""
    _, encoded = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, quality])
    return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_UNCHANGED))
