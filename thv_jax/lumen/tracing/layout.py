"""Finds the catheter in OCT images, and with it whether they are Cartesian or polar."""

from collections.abc import Sequence

import cv2
import numpy as np

from thv_jax.errors import UserError
from thv_jax.io.oct_geometry import LAYOUTS, OctGeometry
from thv_jax.lumen.geometry import sample_rays
from thv_jax.lumen.tracing.field import SignalRegion, find_ring_centres

_MIN_RING_STRENGTH = 0.02  # X-rays and images in the wrong layout score less
_CONFIDENT_RING_STRENGTH = 0.07  # no part of a polar image scores this much
_MIN_STRENGTH_RATIO = (
    2.0  # the best layout must score this many times any other, or it is ambiguous
)
_MIN_FIELD_PX = 8
_MIN_FIELD_FRACTION = 0.5  # without a visible edge, rings nearer the border are a guidewire's
_RING_DEPTHS = 320  # samples from the axis to the field's edge
_NEAR_AXIS = slice(6, 90)  # the samples at which a ring may lie


def _compute_ridge_profile(image: np.ndarray, geometry: OctGeometry) -> np.ndarray:
    """For each depth near the axis, how clearly a thin bright line runs all the way around."""
    rays = sample_rays(image.astype(np.float32), geometry, 192, _RING_DEPTHS)
    rays = np.sqrt((rays - rays.min()) / max(float(np.ptp(rays)), 1e-12))
    if np.quantile(rays, 0.25) > 0.5:  # an X-ray; a flushed lumen and deep tissue are dark
        return np.zeros(_NEAR_AXIS.stop - _NEAR_AXIS.start)
    sectors = rays[:, :100].reshape(16, -1, 100).mean(axis=1)
    fine = cv2.GaussianBlur(sectors, (5, 1), 0.8)
    ridge = fine - cv2.morphologyEx(fine, cv2.MORPH_OPEN, np.ones((1, 15), np.uint8))
    # Rings are a little eccentric, so each sector may have its ridge slightly elsewhere.
    ridge = cv2.dilate(ridge, np.ones((1, 5), np.uint8))[:, _NEAR_AXIS]
    # Speckle has ridges everywhere; a ring exceeds those at other depths.
    common_ridge = np.sort(ridge, axis=0)[2]
    return np.asarray(common_ridge - 2 * np.median(common_ridge))


def compute_ring_strength(images: Sequence[np.ndarray], geometry: OctGeometry) -> float:
    """How clearly a thin bright line runs all the way around the catheter, if `geometry` is right.

    The sheath draws such rings in every frame, and nothing else does.
    """
    if geometry.field_px < _MIN_FIELD_PX:
        return 0.0
    return float(np.median([_compute_ridge_profile(image, geometry).max() for image in images]))


def measure_ring_radius(images: Sequence[np.ndarray], geometry: OctGeometry) -> float:
    """The radius in pixels of the outermost clear ring, or 0 if there is none."""
    ridges = np.median([_compute_ridge_profile(image, geometry) for image in images], axis=0)
    clear = np.flatnonzero(ridges > max(_CONFIDENT_RING_STRENGTH, ridges.max() / 3))
    return (
        float(_NEAR_AXIS.start + clear[-1]) * geometry.field_px / _RING_DEPTHS
        if len(clear)
        else 0.0
    )


def _find_cartesian_geometry(
    images: Sequence[np.ndarray], mean: np.ndarray
) -> tuple[float, OctGeometry, bool]:
    """The best Cartesian geometry's ring strength, that geometry, and whether it is confident.

    A longitudinal view draws lines that resemble a polar image's rings. But a polar image has
    no round field, and no circles within circles.
    """
    signal, default_geometry = (
        SignalRegion(mean),
        OctGeometry("cartesian", (mean.shape[0], mean.shape[1])),
    )
    centred_geometry, has_edge = signal.fit_geometry(default_geometry.centre, exact=False)
    centred_strength = compute_ring_strength(images, centred_geometry)
    if has_edge and centred_strength > _MIN_RING_STRENGTH:
        return centred_strength, centred_geometry, True
    candidates = [(centred_strength, centred_geometry, False)]
    for centre in find_ring_centres(mean):
        geometry, has_edge = signal.fit_geometry(centre, exact=False)
        strength = compute_ring_strength(images, geometry)
        if has_edge and strength > _MIN_RING_STRENGTH:
            return strength, geometry, True
        # Most images have the catheter in the middle, so another centre must score clearly higher.
        better = (
            strength > _MIN_STRENGTH_RATIO * centred_strength
            or geometry.centre == centred_geometry.centre
        )
        if better and geometry.field_px > _MIN_FIELD_FRACTION * default_geometry.field_px:
            candidates.append((strength, geometry, strength > _CONFIDENT_RING_STRENGTH))
    return max(candidates, key=lambda candidate: (candidate[0], candidate[2]))


def detect_geometry(
    images: Sequence[np.ndarray],
    source: object,
    layout: str | None = None,
    centre_px: tuple[float, float] | None = None,
    option: str = "--layout",
) -> OctGeometry:
    """The geometry of a few grey frames of one pullback. `source` names them in an error."""
    shape = (images[0].shape[0], images[0].shape[1])
    if centre_px and layout and layout != "cartesian":
        raise UserError(
            f"--centre_px is for Cartesian images, but {option} is {layout!r}. Omit one of them."
        )
    if layout and layout not in (*LAYOUTS, "polar"):
        raise UserError(f"{option} is {layout!r}. Choose from polar, {', '.join(LAYOUTS)}.")
    if layout in LAYOUTS[1:]:
        return OctGeometry(layout, shape)
    mean = np.asarray(np.mean(images, axis=0, dtype=np.float32))  # tissue blurs, the rings stay
    if centre_px:
        if OctGeometry("cartesian", shape, centre_px).field_px < _MIN_FIELD_PX:
            raise UserError(
                f"--centre_px={centre_px[0]:g},{centre_px[1]:g} is not well inside {source}, which "
                f"is {shape[1]}×{shape[0]}. Give x,y in pixels."
            )
        return SignalRegion(mean).fit_geometry(centre_px, exact=True)[0]
    ranked = []
    if layout != "polar":
        strength, geometry, confident = _find_cartesian_geometry(images, mean)
        if confident or layout == "cartesian":
            return geometry if strength > _MIN_RING_STRENGTH else OctGeometry("cartesian", shape)
        ranked.append((strength, geometry))
    ranked += [
        (compute_ring_strength(images, OctGeometry(name, shape)), OctGeometry(name, shape))
        for name in LAYOUTS[1:]
    ]
    (best, geometry), (runner_up, _), *_ = sorted(ranked, key=lambda pair: -pair[0])
    if best > max(_MIN_RING_STRENGTH, _MIN_STRENGTH_RATIO * runner_up):
        return geometry
    raise UserError(
        f"{source} shows no clear OCT catheter, so its geometry is unknown. If it is OCT, give "
        f"{option}: {', '.join(LAYOUTS)} (a polar one is named after the catheter's edge)."
    )
