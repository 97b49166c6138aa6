"""Finds an OCT cross-section anywhere in an image: the catheter's rings and the field's edge."""

import dataclasses
import functools

import cv2
import numpy as np

from thv_jax.io.oct_geometry import OctGeometry

_SEARCH_SIDE_PX = 448  # the image is shrunk until its shorter side is this long
_RING_RADII_PX = (5, 10, 20)  # at that size; each covers radii up to 2.5 times as large
_MIN_ROUNDNESS = 0.3  # 1 if all gradients point at one centre; real catheters score from 0.35
_MIN_LOCAL_CONTRAST = (
    1e-3  # of the image's range; a margin varies by less, and even the noise floor by more
)
_MAX_OFF_AXIS_PX = (
    12  # at the search size, how far the sheath's centre may be from the optical axis
)
_MAX_OFF_AXIS_FRACTION = 0.07  # the same, of the field's radius
_MIN_FIELD_PX = 40  # at the search size, so that the catheter's outline cannot match
_MIN_EDGE_SUPPORT = 0.3  # the fraction of a circle that must show as the field's edge
_MAX_SIGNAL_OUTSIDE = (
    0.15  # the fraction of the band outside that may hold text or a longitudinal view
)
_SECTOR_COUNT = 72
# Fractions of the field's radius. A field within the first of the largest that the image can hold
# snaps to that one; a smaller field snaps to its centre only within the second.
_FULL_FIELD_TOLERANCE, _SMALL_FIELD_TOLERANCE = 0.025, 0.004


def _downscale_image(image: np.ndarray) -> tuple[np.ndarray, float]:
    scale = min(_SEARCH_SIDE_PX / min(image.shape), 1.0)
    return cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA), scale


@functools.cache
def _make_ring_kernels(inner_px: int) -> tuple[np.ndarray, np.ndarray]:
    """The cosine and sine of twice the angle, averaged over a ring."""
    y, x = np.indices((5 * inner_px + 1,) * 2) - 2.5 * inner_px
    radius, angle = np.hypot(x, y), 2 * np.arctan2(y, x)
    weight = ((radius >= inner_px) & (radius <= 2.5 * inner_px)) / np.maximum(radius, 1)
    cosine, sine = (np.float32(wave(angle) * weight / weight.sum()) for wave in (np.cos, np.sin))
    return np.asarray(cosine), np.asarray(sine)


def find_ring_centres(mean: np.ndarray) -> list[tuple[float, float]]:
    """The points (x, y) around which an image's edges are most clearly circular."""
    small, scale = _downscale_image(mean)
    small = cv2.GaussianBlur(
        np.sqrt((small - small.min()) / max(np.ptp(small), 1e-12)), (0, 0), 0.7
    )
    dx, dy = cv2.Sobel(small, -1, 1, 0), cv2.Sobel(small, -1, 0, 1)
    # With twice its angle, a gradient counts the same on both sides of a bright line.
    energy = dx**2 + dy**2 + 0.01
    doubled = (dx**2 - dy**2) / energy, 2 * dx * dy / energy
    peaks = []
    for inner_px in _RING_RADII_PX:
        kernels = _make_ring_kernels(inner_px + inner_px % 2)
        cosines, sines = (
            cv2.filter2D(part, -1, kernel, borderType=cv2.BORDER_CONSTANT)
            for part, kernel in zip(doubled, kernels, strict=True)
        )
        _, roundness, _, peak_position = cv2.minMaxLoc(cosines + sines)
        peaks.append((roundness, *((np.array(peak_position) + 0.5) / scale - 0.5).tolist()))
    centres: list[tuple[float, float]] = []
    for roundness, x, y in sorted(peaks, reverse=True):
        is_duplicate = any(np.hypot(x - a, y - b) * scale <= 2 for a, b in centres)
        if roundness > _MIN_ROUNDNESS and not is_duplicate:
            centres.append((x, y))
    return centres


def _fit_circle_centre(points: np.ndarray) -> complex:
    """The centre c of the best circle through points, since |p|² = 2 c·p + r² − |c|² is linear."""
    terms = np.column_stack([2 * points.real, 2 * points.imag, np.ones(len(points))])
    return complex(*np.linalg.lstsq(terms, np.abs(points) ** 2)[0][:2])


def _list_standard_geometries(shape: tuple[int, int]) -> list[OctGeometry]:
    """Geometries centred in the image, in a square at its top, and in its top three quarters."""
    rows, columns = shape
    centres_above_strip = (
        ((columns - 1) / 2, (height - 1) / 2) for height in (columns, 3 * rows // 4)
    )
    return [OctGeometry("cartesian", shape, centre) for centre in (None, *centres_above_strip)]


class SignalRegion:
    """The part of an image that has speckle or noise: all of the OCT field, and no margin."""

    def __init__(self, mean: np.ndarray) -> None:
        self._mean, square = mean, np.ones((3, 3), np.uint8)
        has_texture = cv2.morphologyEx(
            mean, cv2.MORPH_GRADIENT, square
        ) > _MIN_LOCAL_CONTRAST * np.ptp(mean)
        texture_fraction, self._scale = _downscale_image(has_texture.astype(np.float32))
        closed = cv2.morphologyEx((texture_fraction > 0.4).view(np.uint8), cv2.MORPH_CLOSE, square)
        self._mask = cv2.morphologyEx(closed, cv2.MORPH_OPEN, np.ones((5, 5), np.uint8))
        outlines = cv2.findContours(self._mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]
        points = np.concatenate([np.empty((0, 1, 2)), *outlines])[:, 0]
        inner = (points > 0).all(axis=1) & (
            points < np.subtract(texture_fraction.shape[::-1], 1)
        ).all(axis=1)
        self._edges = points[inner] @ np.array([1, 1j])

    def _sample_circle(self, centre: complex, radius: float) -> np.ndarray:
        """The mask along a circle, as far as that is in the image."""
        points = centre + radius * np.exp(2j * np.pi * np.arange(360) / 360)
        x, y = np.rint(points.real).astype(int), np.rint(points.imag).astype(int)
        in_image = (x >= 0) & (y >= 0) & (x < self._mask.shape[1]) & (y < self._mask.shape[0])
        return np.asarray(self._mask[y[in_image], x[in_image]])

    def _fit_edge(self, initial_centre: complex, search_px: int) -> tuple[complex, float] | None:
        """The circle that best fits the region's outline, centred within `search_px`."""
        steps = np.arange(-search_px, search_px + 1, 2)
        centres = (initial_centre + steps[:, None] + 1j * steps).ravel()
        edges, bin_count = self._edges[:: 1 + len(self._edges) // 3000], sum(self._mask.shape)
        distances = np.abs(edges - centres[:, None]).astype(int).clip(0, bin_count - 1)
        counts = np.array([np.bincount(row, minlength=bin_count) for row in distances], np.float32)
        votes = cv2.blur(counts, (3, 1))
        votes[:, :_MIN_FIELD_PX] = 0
        best, whole_px = np.unravel_index(votes.argmax(), votes.shape)
        centre, radius = complex(centres[best]), float(whole_px) + 0.5
        for _ in range(3):
            inliers = self._edges[np.abs(np.abs(self._edges - centre) - radius) < 2.5]
            if len(inliers) < 3:
                return None
            centre = _fit_circle_centre(inliers) if search_px else centre
            radius = float(np.abs(inliers - centre).mean())
        if abs(centre - initial_centre) > _MAX_OFF_AXIS_FRACTION * radius:
            return None  # the outline of a round vessel, not of the field
        inside, outside = (
            self._sample_circle(centre, radius - 3),
            self._sample_circle(centre, radius + 5),
        )
        sharp = (
            len(np.unique(np.angle(inliers - centre, deg=True).round())) > 360 * _MIN_EDGE_SUPPORT
        )
        if (
            sharp
            and inside.sum() > 360 * _MIN_EDGE_SUPPORT
            and outside.sum() < 360 * _MAX_SIGNAL_OUTSIDE
        ):
            return centre, radius
        return None

    def _measure_text_distance(self, centre: complex) -> float:
        """The distance to the nearest burned-in text, which bounds a field without a clear edge."""
        count, labels = cv2.connectedComponents(self._mask)
        y, x = np.nonzero(labels)
        components = labels[y, x].astype(np.intp)
        distance, nearest = np.abs(x + 1j * y - centre), np.full(count, np.inf)
        np.minimum.at(nearest, components, distance)
        largest = 1 + np.bincount(components, minlength=2)[1:].argmax()
        tissue = distance[components == largest].max(initial=_MIN_FIELD_PX)
        image = _downscale_image(self._mean)[0]
        bright = image[y, x] > image.min() + np.ptp(image) / 2
        is_text = np.bincount(components[bright], minlength=count) > 30
        return float(nearest[is_text & (nearest > tissue)].min(initial=np.inf)) - 2

    def _refine_edge(self, centre: complex, radius: float, exact: bool) -> tuple[complex, float]:
        """Refines the field's edge at full size, as the circle where the brightness steps most."""
        radii = radius + np.arange(-7, 6, 0.25) / self._scale
        directions = np.exp(2j * np.pi * np.arange(_SECTOR_COUNT * 20) / (_SECTOR_COUNT * 20))
        points = (centre + radii * directions[:, None]).astype(np.complex64)
        x, y = points.real.copy(), points.imag.copy()
        rays = cv2.remap(self._mean, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        sectors = np.median(rays.reshape(_SECTOR_COUNT, 20, -1), axis=1)
        steps = np.abs(sectors[:, 6:] - sectors[:, :-6])
        edges = centre + radii[3 + steps.argmax(axis=1)] * directions[10::20]
        edges = edges[steps.any(axis=1)]
        if len(edges) < _MIN_EDGE_SUPPORT * _SECTOR_COUNT:
            return centre, radius
        fitted_centre = centre
        for _ in range(6):  # text, or the border of a pasted image, makes some sectors outliers
            distances = np.abs(edges - fitted_centre)
            residuals = np.abs(distances - np.median(distances))
            fitted_centre = (
                centre
                if exact
                else _fit_circle_centre(edges[residuals <= np.quantile(residuals, 0.6)])
            )
        clear = np.count_nonzero(residuals < 0.6 / self._scale) > _MIN_EDGE_SUPPORT * _SECTOR_COUNT
        return (fitted_centre, float(np.median(distances))) if clear else (centre, radius)

    def fit_geometry(self, near_px: tuple[float, float], exact: bool) -> tuple[OctGeometry, bool]:
        """The geometry around a catheter at `near_px`, and whether the field's edge is visible.

        Unless `exact`, the edge corrects the centre: the sheath is a little off the axis.
        """
        centred, corner = (
            OctGeometry("cartesian", (self._mean.shape[0], self._mean.shape[1])),
            0.5 + 0.5j,
        )
        centre = complex(*near_px)
        near = (centre + corner) * self._scale - corner
        if edge := self._fit_edge(near, 0 if exact else _MAX_OFF_AXIS_PX):
            coarse_centre = (edge[0] + corner) / self._scale - corner
            centre, radius_px = self._refine_edge(coarse_centre, edge[1] / self._scale, exact)
        else:
            radius_px = self._measure_text_distance(near) / self._scale
        geometry = dataclasses.replace(
            centred, centre_px=(round(centre.real, 1), round(centre.imag, 1))
        )
        for standard in () if exact else _list_standard_geometries(centred.shape):
            fills = not edge or radius_px > (1 - _FULL_FIELD_TOLERANCE) * standard.field_px
            tolerance_px = (
                _FULL_FIELD_TOLERANCE if fills else _SMALL_FIELD_TOLERANCE
            ) * standard.field_px
            if abs(centre - complex(*standard.centre)) < tolerance_px:
                geometry = standard
                break
        if radius_px < (1 - _FULL_FIELD_TOLERANCE) * geometry.field_px:
            geometry = dataclasses.replace(geometry, radius_px=round(radius_px, 1))
        return geometry, edge is not None
