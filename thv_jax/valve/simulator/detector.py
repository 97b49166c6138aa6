"""From optical density to an 8-bit image: blur, scatter, noise and the console's processing."""

import dataclasses
import functools

import cv2
import numpy as np

from thv_jax.utils.noise import apply_jpeg_compression, sample_log_uniform

_MAX_EXPORT_SPACING_MM = 0.45  # coarser pixels do not resolve struts


@dataclasses.dataclass(frozen=True)
class Detector:
    """One cath lab's imaging chain."""

    blur_px: float
    motion_px: tuple[float, ...]  # how far things move during a pulse, across and down
    scatter: float  # fraction of the light that no object can block
    noise: float  # deviation relative to mid grey
    grain_px: float
    sharpening: float
    sharpening_px: float  # the radius of the bright halo beside a strut
    median_filter: bool  # noise reduction, which also breaks up faint struts
    gamma: float
    export_scale: float  # below 1, the image is downsampled, compressed and upsampled again
    nearest_upsampling: bool
    jpeg_quality: int  # 0 for lossless
    gain: float  # above 1, the lungs saturate to white
    shutters_px: tuple[int, int, int, int]  # top, bottom, left, right
    round_field: bool  # an image intensifier's
    border_grey: int
    caption: str
    annotation_seed: int  # for an ECG trace and typed measurements; 0 for none

    def compute_transmission(self, density: np.ndarray) -> np.ndarray:
        """The fraction of the light that is left behind an optical density."""
        return np.asarray((1 - self.scatter) * np.exp(-density) + self.scatter)


def sample_detector(rng: np.random.Generator, size: int, spacing_mm: float) -> Detector:
    """Samples an imaging chain."""
    # An ROI is often cut from a coarser image, which enlarges its blur and grain.
    enlarged = float(np.clip(rng.uniform(0.05, 0.27) / spacing_mm, 1, 2))
    top, bottom, left, right = (rng.uniform(0, 0.1, 4) * size * (rng.random() < 0.25)).astype(int)
    caption = f"LAO {rng.integers(40)} CRA {rng.integers(30)} {rng.integers(60, 120)} kV"
    min_export_scale = float(np.clip(spacing_mm / _MAX_EXPORT_SPACING_MM, 0.4, 1))
    return Detector(
        blur_px=rng.uniform(0.35, 1.15) * enlarged,
        motion_px=tuple(rng.normal(0, 0.15 / spacing_mm, 2) * (rng.random() < 0.3)),
        scatter=rng.uniform(0.08, 0.25),
        noise=sample_log_uniform(rng, 0.004, 0.035),
        grain_px=rng.uniform(0.3, 1.0) * enlarged,
        sharpening=sample_log_uniform(rng, 0.2, 3.0) * (rng.random() < 0.45),
        gamma=sample_log_uniform(rng, 0.75, 1.3),
        jpeg_quality=int(rng.integers(30, 98)) * (rng.random() < 0.6),
        gain=max(1.0, rng.uniform(0.5, 1.3)),
        shutters_px=(top, bottom, left, right),
        round_field=rng.random() < 0.06,
        border_grey=int(rng.choice([0, 4, 16, 90, 255])),
        caption=caption if rng.random() < 0.2 else "",
        annotation_seed=int(rng.integers(1, 2**31)) * (rng.random() < 0.2),
        sharpening_px=sample_log_uniform(rng, 1.2, 4.5),
        median_filter=rng.random() < 0.2 and spacing_mm < 0.22,
        export_scale=rng.uniform(min_export_scale, 1) if rng.random() < 0.3 else 1.0,
        nearest_upsampling=rng.random() < 0.15,
    )


def _blur_density(detector: Detector, density: np.ndarray) -> np.ndarray:
    if any(detector.motion_px):
        shifts = [np.c_[np.eye(2), offset * np.array(detector.motion_px)] for offset in (-0.5, 0.5)]
        early, late = (
            cv2.warpAffine(density, shift, density.shape[::-1], borderMode=cv2.BORDER_REPLICATE)
            for shift in shifts
        )
        density = (early + density + late) / 3
    return cv2.GaussianBlur(density, (0, 0), detector.blur_px)


def _draw_annotations(rng: np.random.Generator, image: np.ndarray) -> None:
    """Draws what consoles and operators burn in: an ECG trace, callipers and lines of text."""
    size, grey_level = len(image), int(rng.choice([255, 255, 220, 0]))
    if rng.random() < 0.6:
        columns = np.arange(size)
        phase = (columns / sample_log_uniform(rng, 8, 160) + rng.random()) % 1
        beat = np.exp(-(((phase - 0.3) / 0.03) ** 2)) - 0.3 * np.exp(-(((phase - 0.6) / 0.1) ** 2))
        rows = size * rng.uniform(0.7, 0.97) - rng.uniform(15, 70) * beat
        ecg_points = np.column_stack([columns, rows]).astype(np.int32)
        cv2.polylines(image, [ecg_points], False, grey_level, 1, cv2.LINE_AA)
    for _ in range(rng.integers(5)):
        start, end = (size * rng.uniform(0.2, 0.8, (2, 2))).astype(int).tolist()
        if rng.random() < 0.5:
            cv2.line(image, start, end, grey_level, 1, cv2.LINE_AA)
        text, height = f"{rng.uniform(15, 35):.1f} mm", rng.uniform(0.3, 0.6)
        cv2.putText(image, text, end, cv2.FONT_HERSHEY_SIMPLEX, height, grey_level, 1, cv2.LINE_AA)
    (left, top), height = (
        rng.integers(size - 60, size=2).tolist(),
        sample_log_uniform(rng, 0.3, 1.0),
    )
    for line in range(rng.choice([0, 1, 4])):
        text = rng.integers(ord("0"), ord("z"), rng.integers(4, 16), np.uint8).tobytes().decode()
        position = (left, top + round(34 * height * line))
        cv2.putText(
            image, text, position, cv2.FONT_HERSHEY_SIMPLEX, height, grey_level, 1, cv2.LINE_AA
        )


@functools.cache
def _get_noise_table(size: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(8 * size, dtype=np.float32)


def _sample_white_noise(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Standard normal noise. Each row is a random slice of a table, which is faster to sample."""
    slices = np.lib.stride_tricks.sliding_window_view(
        _get_noise_table(shape[0] * shape[1]), shape[1]
    )
    return np.asarray(slices[rng.integers(len(slices), size=shape[0])])


def _export_image(detector: Detector, image: np.ndarray) -> np.ndarray:
    """The image after the resampling and compression of a video or a slide."""
    size, scale = image.shape[::-1], detector.export_scale
    exported_size = round(scale * size[0]), round(scale * size[1])
    image = cv2.resize(image, exported_size, interpolation=cv2.INTER_AREA)
    if detector.jpeg_quality:
        image = apply_jpeg_compression(image, detector.jpeg_quality)
    interpolation = cv2.INTER_NEAREST_EXACT if detector.nearest_upsampling else cv2.INTER_CUBIC
    return cv2.resize(image, size, interpolation=interpolation)


def render_exposure(
    rng: np.random.Generator, detector: Detector, background: np.ndarray, density: np.ndarray
) -> np.ndarray:
    """The image of `density` in front of a `background` of brightness 0..1."""
    light = background * detector.compute_transmission(_blur_density(detector, density))
    grain = cv2.GaussianBlur(_sample_white_noise(rng, light.shape), (0, 0), detector.grain_px)
    deviation = float(grain[:32].std())
    grain *= np.sqrt(light)
    light = cv2.scaleAdd(grain, detector.noise * np.sqrt(0.5) / deviation, light)
    if detector.sharpening:
        kernel_px = 2 * round(2.5 * detector.sharpening_px) + 1
        smooth = cv2.GaussianBlur(light, (kernel_px, kernel_px), detector.sharpening_px)
        light = cv2.addWeighted(light, 1 + detector.sharpening, smooth, -detector.sharpening, 0)
    image = cv2.convertScaleAbs(
        np.maximum(light, 1e-6) ** np.float32(detector.gamma), alpha=255 * detector.gain
    )
    if detector.median_filter:
        image = cv2.medianBlur(image, 3)
    image[~compute_field_mask(detector, image.shape)] = detector.border_grey
    for grey_level, thickness in ((0, 3), (255, 1))[
        len(detector.caption) % 2 :
    ]:  # some are outlined
        font = cv2.FONT_HERSHEY_SIMPLEX
        cv2.putText(
            image, detector.caption, (12, 24), font, 0.5, grey_level, thickness, cv2.LINE_AA
        )
    if detector.annotation_seed:
        _draw_annotations(np.random.default_rng(detector.annotation_seed), image)
    return _export_image(detector, image)


def compute_field_mask(detector: Detector, shape: tuple[int, ...]) -> np.ndarray:
    """True where no shutter covers the image."""
    top, bottom, left, right = detector.shutters_px
    field = np.zeros(shape, bool)
    field[top : shape[0] - bottom, left : shape[1] - right] = True
    if detector.round_field:
        y, x = np.ogrid[-1 : 1 : shape[0] * 1j, -1 : 1 : shape[1] * 1j]
        field &= x**2 + y**2 < 1.15
    return field
