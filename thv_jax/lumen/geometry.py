"""Conversions between images, polar frames, masks and radii.

Radii are in pixels from the catheter's axis. Ray k of n is k/n of a turn clockwise from the top.
"""

import functools

import cv2
import numpy as np

from thv_jax.io.oct_geometry import OctGeometry

RAYS = 100
_CONTOUR_POINTS = 2000


def _orient_polar_image(image: np.ndarray, geometry: OctGeometry) -> np.ndarray:
    """A view of a polar image with A-lines as rows, the catheter on the left and no padding."""
    lines = image if geometry.depth_axis == 1 else image.swapaxes(0, 1)
    lines = lines[:, ::-1] if geometry.layout in ("polar_right", "polar_bottom") else lines
    return lines[: len(lines) - geometry.padded_lines]


def _wrap_polar_image(image: np.ndarray, geometry: OctGeometry) -> np.ndarray:
    """The array that `_compute_source_pixels` indexes. A polar image's first A-line is appended."""
    if not geometry.polar:
        return image
    lines = _orient_polar_image(image, geometry)
    return np.concatenate([lines, lines[:1]])


def _compute_source_pixels(
    geometry: OctGeometry, turns: np.ndarray, radius: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    if geometry.polar:
        swept = (turns - geometry.first_line_turns) * (1 if geometry.clockwise else -1) % 1
        x = np.maximum(radius - geometry.depth_offset_px - 0.5, 0)
        y = swept * (geometry.shape[1 - geometry.depth_axis] - geometry.padded_lines)
    else:
        x = geometry.centre[0] + radius * np.sin(2 * np.pi * turns)
        y = geometry.centre[1] - radius * np.cos(2 * np.pi * turns)
    x, y = (np.ascontiguousarray(m, np.float32) for m in np.broadcast_arrays(x, y))
    return x, y


@functools.lru_cache(maxsize=32)
def _compute_ray_maps(
    geometry: OctGeometry, lines: int, depth: int, first_turns: float
) -> tuple[np.ndarray, ...]:
    turns = (first_turns + np.arange(lines) / lines)[:, None]
    return _compute_source_pixels(
        geometry, turns, (np.arange(depth) + 0.5) * geometry.field_px / depth
    )


def sample_rays(
    image: np.ndarray, geometry: OctGeometry, lines: int, depth: int, first_turns: float = 0.0
) -> np.ndarray:
    """The image along evenly spaced rays from the axis to the field's edge, [lines, depth]."""
    x, y = _compute_ray_maps(geometry, lines, depth, first_turns)
    return cv2.remap(
        _wrap_polar_image(image, geometry), x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE
    )


def _get_fine_grid(a_lines: int, depth: int) -> tuple[int, int, float]:
    """A polar frame is sampled twice as finely and averaged, so that speckle does not alias."""
    return 2 * a_lines, 2 * depth, 0.25 / a_lines - 0.5 / RAYS


def compute_polar_taps(
    geometry: OctGeometry, a_lines: int, depth: int
) -> tuple[np.ndarray, np.ndarray]:
    """The flat indices and bilinear weights of each fine sample of `convert_to_polar`."""
    index = _wrap_polar_image(
        np.arange(np.prod(geometry.shape), dtype=np.int32).reshape(geometry.shape), geometry
    )
    x, y = _compute_ray_maps(geometry, *_get_fine_grid(a_lines, depth))
    columns, rows = (
        np.floor(x) + np.array([0, 1, 0, 1], np.float32)[:, None, None],
        np.floor(y) + np.array([0, 0, 1, 1], np.float32)[:, None, None],
    )
    pixels = index[
        rows.astype(int).clip(0, index.shape[0] - 1),
        columns.astype(int).clip(0, index.shape[1] - 1),
    ]
    return pixels, (1 - np.abs(x - columns)) * (1 - np.abs(y - rows))


def convert_to_polar(
    image: np.ndarray, geometry: OctGeometry, a_lines: int, depth: int
) -> np.ndarray:
    """A float32 polar frame. Each of `RAYS` equal groups of its rows is centred on one ray."""
    fine = sample_rays(image.astype(np.float32), geometry, *_get_fine_grid(a_lines, depth))
    return cv2.resize(fine, (depth, a_lines), interpolation=cv2.INTER_AREA)


@functools.lru_cache(maxsize=16)
def _compute_pixel_positions(geometry: OctGeometry) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's nearest contour point, and its distance from the axis."""
    if geometry.polar:
        turns, radius = np.zeros(geometry.shape), np.full(geometry.shape, np.inf)
        lines, depth = _orient_polar_image(turns, geometry).shape
        swept = np.arange(lines)[:, None] / lines * (1 if geometry.clockwise else -1)
        _orient_polar_image(turns, geometry)[:] = geometry.first_line_turns + swept
        _orient_polar_image(radius, geometry)[:] = np.arange(depth) + 0.5 + geometry.depth_offset_px
    else:
        y, x = np.indices(geometry.shape) - np.array(geometry.centre[::-1])[:, None, None]
        turns, radius = np.arctan2(x, -y) / (2 * np.pi), np.hypot(x, y)
    point = np.rint(turns * _CONTOUR_POINTS).astype(np.intp) % _CONTOUR_POINTS
    return point, radius.astype(np.float32)


@functools.lru_cache(maxsize=16)
def _compute_nearest_radii(geometry: OctGeometry) -> tuple[np.ndarray, np.ndarray]:
    """The minimum distance from the axis of each row of an image, and of each column."""
    radius = _compute_pixel_positions(geometry)[1]
    return radius.min(axis=1), radius.min(axis=0)


def _find_bounding_slice(marked: np.ndarray) -> slice:
    """The slice from the first true value to the last, or of all if none is true."""
    return slice(marked.argmax(), len(marked) - marked[::-1].argmax())


@functools.cache
def _compute_spline_matrix(known_count: int, count: int) -> np.ndarray:
    """The matrix from `known_count` radii to `count` points on their closed cubic spline.

    SciPy could do this too, but importing it would take a tenth of a one-frame command's time.
    """

    def evaluate_basis(positions: np.ndarray) -> np.ndarray:
        distances = np.abs(
            (positions[:, None] - np.arange(known_count) + known_count / 2) % known_count
            - known_count / 2
        )
        return np.asarray(np.maximum(2 - distances, 0) ** 3 - 4 * np.maximum(1 - distances, 0) ** 3)

    return np.asarray(
        evaluate_basis(np.arange(count) * known_count / count)
        @ np.linalg.inv(evaluate_basis(np.arange(known_count)))
    )


def resample_radii(radii: np.ndarray, count: int) -> np.ndarray:
    """`count` radii on the closed cubic B-spline through the given ones."""
    # Not `@`: BLAS would leave threads spinning on the cores that the network needs.
    return np.asarray(
        np.maximum(np.einsum("ij,j", _compute_spline_matrix(len(radii), count), radii), 0)
    )


def convert_radii_to_mask(radii_px: np.ndarray, geometry: OctGeometry) -> np.ndarray:
    """The pixels whose centres lie inside the contour, on the image's own grid."""
    point, radius = _compute_pixel_positions(geometry)
    contour = resample_radii(radii_px, _CONTOUR_POINTS).astype(np.float32)
    # A lumen fills a small part of a large image, so only the box that it can reach is tested.
    box = tuple(
        _find_bounding_slice(nearest < contour.max())
        for nearest in _compute_nearest_radii(geometry)
    )
    mask = np.zeros(geometry.shape, bool)
    mask[box] = radius[box] < contour.take(point[box])
    return mask


def convert_mask_to_radii(mask: np.ndarray, geometry: OctGeometry, rays: int = RAYS) -> np.ndarray:
    """Where each ray first leaves the mask, or 0 where it never meets it.

    A hole that a label leaves for the catheter counts as lumen.
    """
    depth = int(2 * geometry.field_px)
    coverage = (
        sample_rays(np.asarray(mask, bool).view(np.uint8) * np.uint8(255), geometry, rays, depth)
        / 255
    )
    inside = coverage >= 0.5
    has_exited = np.maximum.accumulate(inside, axis=1) & ~inside
    exit_indices = np.where(has_exited.any(axis=1), has_exited.argmax(axis=1), depth - 1)
    last, first = (
        coverage[np.arange(rays), exit_indices - 1],
        coverage[np.arange(rays), exit_indices],
    )
    crossing = exit_indices - 0.5 + (last - 0.5) / np.maximum(last - first, 1e-6)
    radii = np.where(has_exited.any(axis=1), crossing, depth * inside.any(axis=1))
    return np.asarray(radii * geometry.field_px / depth)


def compute_contour_points(radii: np.ndarray) -> np.ndarray:
    """[..., n, 2] points (x right, y down) around the catheter's axis, in the radii's unit."""
    angle = 2 * np.pi * np.arange(radii.shape[-1]) / radii.shape[-1]
    return np.stack([radii * np.sin(angle), -radii * np.cos(angle)], axis=-1)


def compute_wall_points(radii: np.ndarray) -> np.ndarray:
    """The contour as complex points, whose argument is the clockwise angle from the top."""
    return np.asarray(radii * np.exp(2j * np.pi * np.arange(len(radii)) / len(radii)))


def compute_centroid(wall: np.ndarray) -> complex:
    """The centroid of the area inside the complex points `wall`, from its sectors."""
    sector_areas = np.abs(wall) ** 2
    return complex(2 / 3 * (sector_areas * wall).sum() / max(sector_areas.sum(), 1e-12))


def interpolate_radii(points: np.ndarray, angles: np.ndarray) -> np.ndarray:
    """How far a closed contour of complex points is from the origin, at each of these angles."""
    return np.asarray(np.interp(angles, np.angle(points), np.abs(points), period=2 * np.pi))


@functools.lru_cache(maxsize=16)
def _compute_cross_section_maps(geometry: OctGeometry, size: int) -> tuple[np.ndarray, np.ndarray]:
    y, x = (np.indices((size, size)) - (size - 1) / 2) * 2 * geometry.field_px / size
    radius = np.hypot(x, y)
    x, y = _compute_source_pixels(geometry, np.arctan2(x, -y) / (2 * np.pi), radius)
    return np.where(radius < geometry.field_px, x, np.float32(-9)), y


def render_cross_section(image: np.ndarray, geometry: OctGeometry, size: int) -> np.ndarray:
    """The circular field alone, filling a square.

    The corners are dropped, because consoles burn names and dates into them.
    """
    return cv2.remap(
        _wrap_polar_image(image, geometry),
        *_compute_cross_section_maps(geometry, size),
        cv2.INTER_LINEAR,
    )


def _convert_to_image_points(geometry: OctGeometry, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Points of `_wrap_polar_image(image)` as [n, 2] (x, y) of the image itself."""
    if geometry.layout in ("polar_right", "polar_bottom"):
        x = geometry.shape[geometry.depth_axis] - 1 - x
    return np.stack([y, x] if geometry.polar and geometry.depth_axis == 0 else [x, y], axis=-1)


def compute_wall_pixels(radii_px: np.ndarray, geometry: OctGeometry) -> np.ndarray:
    """Where each ray meets the wall, as [n, 2] (x, y) in the image."""
    return _convert_to_image_points(
        geometry,
        *_compute_source_pixels(geometry, np.arange(len(radii_px)) / len(radii_px), radii_px),
    )


def convert_to_pixels(coordinates: np.ndarray, geometry: OctGeometry) -> np.ndarray:
    """[n, (turns, radius)] as [n, (x, y)] in the image. It inverts `to_polar_coordinates`."""
    return _convert_to_image_points(
        geometry, *_compute_source_pixels(geometry, coordinates[:, 0], coordinates[:, 1])
    )


def compute_outline(radii_px: np.ndarray, geometry: OctGeometry) -> np.ndarray:
    """The lumen as a polygon in the image. In a polar one it closes along the catheter's edge."""
    if not geometry.polar:
        return compute_wall_pixels(radii_px, geometry)
    x, y = _compute_source_pixels(geometry, np.arange(len(radii_px)) / len(radii_px), radii_px)
    end = geometry.shape[1 - geometry.depth_axis] - geometry.padded_lines - 0.5
    inner = np.sort(y[y < end])
    lines = np.concatenate([[-0.5], inner, [end]])
    depths = np.interp(lines, y, x, period=end + 0.5)
    return _convert_to_image_points(
        geometry, np.append(depths, [-0.5, -0.5]), np.append(lines, [end, -0.5])
    )


def undistort_mask(mask: np.ndarray, geometry: OctGeometry | None) -> np.ndarray:
    """`mask` on square pixels of the same spacing: a polar mask becomes its cross-section."""
    if not (geometry and geometry.polar):
        return mask
    return render_cross_section(mask * np.float32(1), geometry, round(2 * geometry.field_px)) > 0.5
