"""The background of a simulated frame: a real angiogram or a procedural chest."""

from collections.abc import Sequence

import cv2
import numpy as np

from thv_jax.utils.noise import generate_smooth_noise
from thv_jax.valve.simulator.backgrounds import BackgroundImages

type Images = Sequence[np.ndarray] | BackgroundImages


def _sample_crop(rng: np.random.Generator, images: Images, size: int) -> np.ndarray:
    """A random square of an image, rotated and stretched so that a network cannot memorise it."""
    image = images[int(rng.integers(len(images)))]
    side = min(image.shape)
    if rng.random() < 0.2:  # whole and upright, with its own shutters and noise
        angle = int(rng.integers(4)) * np.pi / 2
        extents, centre = np.full(2, side), np.full(2, side / 2)
    else:
        angle = rng.uniform(0, 2 * np.pi)
        extents = side * rng.uniform(0.5, 1.0) * rng.uniform(0.8, 1.25, 2)
        spare = np.maximum(np.array(image.shape[::-1]) - extents.max(), 0)
        centre = np.array(image.shape[::-1]) / 2 + rng.uniform(-0.5, 0.5, 2) * spare
    spacing = extents.mean() / size
    if spacing > 1.5:  # warping alone would alias
        image = cv2.GaussianBlur(image, (0, 0), spacing / 2.5)
    cos, sin = np.cos(angle), np.sin(angle)
    axes = np.array([[cos, -sin], [sin, cos]]) * extents / size * (rng.choice([-1, 1]), 1)
    square: np.ndarray = cv2.warpAffine(
        image.astype(np.float32),
        np.c_[axes, centre - 0.5 - axes @ np.full(2, (size - 1) / 2)],
        (size, size),
        flags=cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REFLECT,
    )
    return np.asarray(np.clip(square / max(float(square.max()), 1e-6), 0.01, 1))


def _fade_arteries(rng: np.random.Generator, square: np.ndarray) -> np.ndarray:
    """An angiogram with its arteries faded, as in most TAVI frames. Bones and noise stay."""
    smooth = cv2.pyrDown(square)
    closed = cv2.morphologyEx(smooth, cv2.MORPH_CLOSE, np.ones((15, 15), np.uint8))
    arteries = np.maximum(cv2.blur(closed, (7, 7)) - smooth - 0.015, 0)
    return np.asarray(square + rng.uniform(0.75, 1) * cv2.pyrUp(arteries))


def sample_real_background(rng: np.random.Generator, images: Images, size: int) -> np.ndarray:
    """Brightness in 0..1 from a random square of a real frame, with new contrast and detail."""
    square, variate = _sample_crop(rng, images, size), rng.random()
    if variate > 0.5:
        square = _fade_arteries(rng, square)
    elif variate < 0.15:  # two frames make arteries cross, which looks most like a lattice
        square = (square * _sample_crop(rng, images, size)) ** np.float32(0.7)
        square /= square.max()
    square = square ** np.float32(rng.uniform(0.7, 1.4))
    if rng.random() < 0.25:  # edge enhancement, which makes small arteries look like wires
        detail = square - cv2.GaussianBlur(square, (0, 0), rng.uniform(2, 4))
        square = np.maximum(square + rng.uniform(0.3, 1.5) * detail, 0.01)
    if rng.random() < 0.5:  # many consoles smooth the noise away and bring out the anatomy
        square = cv2.GaussianBlur(square, (0, 0), rng.uniform(0.8, 1.8))
        for cells in (14, 45):
            square *= 1 + rng.uniform(0, 0.05) * generate_smooth_noise(
                rng, square.shape, (cells, cells)
            )
    return np.asarray(np.minimum(square, 1))


def estimate_relative_noise(background: np.ndarray) -> float:
    """The deviation of a background's own noise, relative to mid grey."""
    centre = background[len(background) // 4 : -len(background) // 4 : 4]
    second_difference = centre[:, 4:] - 2 * centre[:, 2:-2] + centre[:, :-4]
    return float(np.median(np.abs(second_difference[:, ::3])) / (0.6745 * np.sqrt(6)) / 0.5)


def sample_procedural_background(
    rng: np.random.Generator, size: int, spacing_mm: float
) -> np.ndarray:
    """Brightness in 0..1: lung, heart, diaphragm, spine and ribs."""
    shape = (size // 2, size // 2)  # anatomy is soft, so half the resolution will do
    field_mm = size * spacing_mm
    y, x = (np.indices(shape, dtype=np.float32) / shape[0] - 0.5) * field_mm
    x += 2 * generate_smooth_noise(rng, shape, (5, 5))
    y += 2 * generate_smooth_noise(rng, shape, (5, 5))

    def compute_soft_step(depth_mm: np.ndarray, softness_mm: float) -> np.ndarray:
        return np.asarray(0.5 + 0.5 * np.tanh(depth_mm / softness_mm))

    heart_x, heart_y = rng.uniform(-30, 30, 2).tolist()
    heart = compute_soft_step(
        rng.uniform(45, 80) - np.hypot(x - heart_x, y - heart_y), rng.uniform(1, 8)
    )
    dome = y - rng.uniform(0.15, 0.6) * field_mm - (x - rng.uniform(-50, 50)) ** 2 / 180
    density = rng.uniform(0.1, 0.6) * heart + rng.uniform(0, 0.6) * compute_soft_step(
        dome, rng.uniform(0.6, 4)
    )

    from_spine = np.abs(x - rng.uniform(-0.4, 0.4) * field_mm - rng.uniform(-0.2, 0.2) * y)
    vertebra = np.cos(2 * np.pi * (y / rng.uniform(22, 30) + rng.random()))
    spine = compute_soft_step(19 + 1.5 * vertebra - from_spine, rng.uniform(0.5, 2))
    end_plates = np.exp(-(((vertebra - 0.8) / 0.12) ** 2)) - compute_soft_step(vertebra - 0.9, 0.05)
    density += spine * (rng.uniform(0.05, 0.35) + rng.uniform(0, 0.12) * end_plates)
    for slope in (rng.uniform(0.1, 0.6), -rng.uniform(0.2, 0.9)):
        rib = np.cos(2 * np.pi * ((y - slope * from_spine) / rng.uniform(28, 44) + rng.random()))
        cortex = np.exp(-(((rib - 0.35) / 0.15) ** 2))
        density += (
            rng.uniform(0, 0.1)
            * (1 - 0.6 * heart)
            * (compute_soft_step(rib - 0.3, 0.15) + rng.random() * cortex)
        )
    for cells, strength in ((4, 0.15), (12, 0.06), (36, 0.05), (90, 0.04)):
        texture = generate_smooth_noise(rng, shape, (cells, cells))
        density += rng.uniform(0.3, 1) * strength * texture * (1.2 - 0.8 * heart)

    density = cv2.resize(density, (size, size), interpolation=cv2.INTER_CUBIC)
    return np.asarray(np.exp(np.percentile(density[::8, ::8], 2) - density) * 0.9)
