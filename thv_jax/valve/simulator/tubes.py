"""X-ray shadows of wires and tubes, with subpixel accuracy. Points are (x, y) pixels."""

import cv2
import numpy as np
from scipy import interpolate


def interpolate_spline(points: np.ndarray, count: int = 48) -> np.ndarray:
    """A smooth path through control points."""
    chords = np.linalg.norm(np.diff(points, axis=0), axis=1) + 1e-3
    along = np.concatenate([[0], np.cumsum(chords)])
    curve = interpolate.make_interp_spline(along, points, k=2, check_finite=False)
    return np.asarray(curve(np.linspace(0, along[-1], count)))


def add_tubes(
    density: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
    width_px: float,
    peak: float | np.ndarray,
    label: np.ndarray | None = None,
) -> None:
    """Adds straight pieces of solid round wire to an optical density map, in place.

    A disc dragged along a line leaves exactly the shadow of a cylinder, and crossing wires add up.

    Args:
        density: [H, W] float32.
        starts, ends: [N, 2].
        width_px: The wire's diameter.
        peak: Optical density on the wire's axis before any blur, for all pieces or for each.
        label: If given, [H, W] bool that is set where a pixel's centre lies on a wire, counting
            a wire as at least 1 pixel wide.
    """
    radius = max(float(width_px) / 2, 0.5)  # a NumPy scalar would turn all below into float64
    lengths = np.linalg.norm(ends - starts, axis=1)
    step = min(0.6 * radius, 0.9 + 0.1 * radius)
    counts = np.maximum(np.ceil(lengths / step), 1).astype(int)
    piece = np.repeat(np.arange(len(counts)), counts)
    along = (np.arange(len(piece)) - (np.cumsum(counts) - counts)[piece] + 0.5) / counts[piece]
    centres = (starts[piece] + along[:, None] * (ends - starts)[piece]).astype(np.float32)
    mass = (peak * np.pi / 4 * width_px * lengths / counts)[piece].astype(np.float32)

    height, width = density.shape
    x, y = centres.T
    near = (x > -radius) & (x < width + radius) & (y > -radius) & (y < height + radius)
    centres, mass = centres[near], mass[near]
    offsets = np.arange(int(np.ceil(2 * radius + 1)), dtype=np.float32)[:, None]
    x, y = (np.ceil(centres[:, axis] - radius - 0.5) + offsets for axis in (0, 1))
    down, across = (y - centres[:, 1])[:, None], (x - centres[:, 0])[None]
    distance = np.sqrt(down**2 + across**2)
    cover = np.clip(radius + 0.5 - distance, 0, 1)
    cover *= mass / cover.sum(axis=(0, 1))
    rows_inside, columns_inside = (y >= 0) & (y < height), (x >= 0) & (x < width)
    inside = rows_inside[:, None] & columns_inside[None]
    cover *= inside
    rows, columns = np.clip(y, 0, height - 1), np.clip(x, 0, width - 1)
    pixels = (rows.astype(np.intp) * width)[:, None] + columns.astype(np.intp)[None]
    np.add.at(density.reshape(-1), pixels.ravel(), cover.ravel())
    if label is not None:
        # Discs alone would leave notches between them, which break a 1-pixel line.
        cos, sin = ((ends - starts) / (lengths[:, None] + 1e-9))[piece[near]].astype(np.float32).T
        on_wire = (np.abs(down * cos - across * sin) <= radius) & (
            distance <= np.hypot(radius, step / 2)
        )
        label.reshape(-1)[pixels[inside & on_wire]] = True


def add_path(
    density: np.ndarray, path: np.ndarray, width_px: float, peak: float, bore: float = 0.0
) -> None:
    """Adds a wire along [N, 2] points, or a catheter whose `bore` is that fraction of its width."""
    add_tubes(density, path[:-1], path[1:], width_px, peak)
    if bore:
        add_tubes(density, path[:-1], path[1:], width_px * bore, -peak * bore)


def add_band(
    density: np.ndarray, path: np.ndarray, width_px: float, peak: float, bore: float = 0.0
) -> None:
    """Adds an even shadow along [N, 2] points, with a lighter core if it has a `bore`.

    It is coarser than `add_path`, but its cost does not grow with the width.
    """
    region, cover, points = _crop_to_points(density, path, width_px + 4)
    if not region.size:
        return
    for fraction, value in ((1.0, 255), (bore, 140))[: 1 + bool(bore)]:
        thickness = max(round(fraction * width_px), 1)
        cv2.polylines(cover, [points], False, value, thickness, cv2.LINE_AA, 4)
    region += cv2.blur(cover, (3, 3)) * np.float32(peak / 255)


def add_polygon(density: np.ndarray, corners: np.ndarray, peak: float) -> None:
    """Adds a uniform shadow inside [N, 2] `corners`."""
    region, cover, points = _crop_to_points(density, corners, 3)
    if region.size:
        cv2.fillPoly(cover, [points], 255, cv2.LINE_AA, 4)
        region += cover * np.float32(peak / 255)


def _crop_to_points(
    density: np.ndarray, points: np.ndarray, margin_px: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A view of `density` around `points`, a blank mask for it, and the points in 1/16 pixels."""
    corner = np.maximum(points.min(axis=0) - margin_px, 0).astype(int)
    right, bottom = np.maximum(points.max(axis=0) + margin_px, 0).astype(int)
    region = density[corner[1] : bottom, corner[0] : right]
    return (
        region,
        np.zeros(region.shape, np.uint8),
        np.rint(16 * (points - corner)).astype(np.int32),
    )
