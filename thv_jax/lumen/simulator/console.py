"""Renders a cross-section as a console saves it: raw A-lines, or a Cartesian export."""

import dataclasses

import cv2
import numpy as np

from thv_jax.io.oct_geometry import OctGeometry
from thv_jax.lumen.geometry import render_cross_section
from thv_jax.lumen.simulator.annotations import draw_annotations, draw_console_marks
from thv_jax.lumen.simulator.tissue import Section
from thv_jax.utils.noise import apply_jpeg_compression, sample_log_uniform

DEPTH = 384
IMAGE_FORMATS = ("export", "polar", "raw")

_LEVELS = np.linspace(0, 1, 256)
_SEPIA = np.stack(
    [
        np.interp(_LEVELS, (0, 0.3, 0.65, 1), c)
        for c in ((0, 150, 240, 255), (0, 45, 160, 255), (0, 5, 25, 190))
    ],
    axis=-1,
).astype(np.uint8)


@dataclasses.dataclass(frozen=True)
class Console:
    """One system's optics and display."""

    image_format: str
    field_mm: float  # diameter
    size_px: int  # of an export
    focus_mm: float
    noise_floor: float
    speckle: float
    black_level: float  # in decades above the noise floor
    white_level: float
    gamma: float
    sepia: bool
    overlay_angle: float | None
    jpeg_quality: int  # 0 for lossless
    blur: float  # in samples
    annotation_seed: int  # 0 for no annotations


def sample_console(rng: np.random.Generator, image_formats: tuple[str, ...]) -> Console:
    """Samples a console that saves one of these `IMAGE_FORMATS`."""
    return Console(
        image_format=image_formats[rng.integers(len(image_formats))],
        field_mm=round(sample_log_uniform(rng, 4.8, 11), 1),
        size_px=int(rng.choice([384, 512, 704])),
        focus_mm=rng.uniform(1.3, 3.5),
        noise_floor=sample_log_uniform(rng, 0.001, 0.012),
        speckle=rng.uniform(0.55, 1.0),
        black_level=rng.uniform(-0.3, 0.5) - 0.7 * (rng.random() < 0.15),
        white_level=sample_log_uniform(rng, 0.7, 4),
        gamma=rng.uniform(1.0, 2.0),
        sepia=rng.random() < 0.7,
        overlay_angle=rng.uniform(0, np.pi) if rng.random() < 0.4 else None,
        jpeg_quality=int(rng.integers(70, 98)) * (rng.random() < 0.5),
        blur=sample_log_uniform(rng, 0.45, 1.2),
        annotation_seed=int(rng.integers(1, 2**31)) * (rng.random() < 0.25),
    )


def compute_illumination(console: Console, section: Section) -> np.ndarray:
    """The intensity that fibrous tissue returns from each point, after attenuation and defocus."""
    step_mm = console.field_mm / 2 / DEPTH
    transmission = np.exp(
        -step_mm * np.minimum(np.cumsum(section.attenuation, axis=1), 30 / step_mm)
    )
    return np.asarray(
        transmission / (1 + (np.maximum(section.radius - 1, 0) / console.focus_mm) ** 2 * 3)
    )


def simulate_intensity(
    rng: np.random.Generator, console: Console, returned: np.ndarray
) -> np.ndarray:
    """Linear intensity on each A-line: the `returned` light, blurred, with noise and speckle."""
    signal = cv2.GaussianBlur(returned, (5, 5), sigmaX=console.blur, sigmaY=1.1 * console.blur)
    speckle = cv2.GaussianBlur(
        rng.standard_exponential(returned.shape[:2], dtype=np.float32), (3, 3), 0.38
    )
    return np.asarray((signal + console.noise_floor) * (1 + console.speckle * (speckle - 1)))


def apply_tone_curve(console: Console, intensity: np.ndarray) -> np.ndarray:
    """The grey level of each intensity, from 0 for black to 1 for white."""
    black = console.noise_floor * 10**console.black_level
    level = np.log(np.maximum(intensity / black, 1)) / float(np.log(console.white_level / black))
    return cv2.pow(level, console.gamma)


def export_image(
    console: Console, intensity: np.ndarray, catheter_mm: float
) -> tuple[np.ndarray, OctGeometry]:
    """The image as the console saves it, and its geometry."""
    geometry = OctGeometry("polar_left", (intensity.shape[0], intensity.shape[1]))
    if console.image_format == "raw":
        return np.minimum(intensity * 4000, 65535).astype(np.uint16), geometry
    image = cv2.convertScaleAbs(apply_tone_curve(console, intensity), alpha=255)
    if console.image_format == "polar":
        return image, geometry
    image = render_cross_section(image, geometry, console.size_px)
    image = cv2.cvtColor(image, cv2.COLOR_GRAY2RGB)
    if console.sepia:
        image = cv2.LUT(image, _SEPIA[:, None])
    if console.overlay_angle is not None:
        draw_console_marks(image, console.field_mm, console.overlay_angle, catheter_mm)
    if console.annotation_seed:
        draw_annotations(np.random.default_rng(console.annotation_seed), image)
    if console.jpeg_quality:
        image = apply_jpeg_compression(image, console.jpeg_quality)
    return image, OctGeometry("cartesian", (console.size_px, console.size_px))
