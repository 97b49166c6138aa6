"""The devices and anatomy that move with the valve. Each adds optical density in place."""

import cv2
import numpy as np

from thv_jax.utils.noise import generate_smooth_noise, sample_log_uniform
from thv_jax.valve.simulator.placement import SHEATH_DIAMETER_MM, Pose
from thv_jax.valve.simulator.tubes import (
    add_band,
    add_path,
    add_polygon,
    add_tubes,
    interpolate_spline,
)


def _sample_spiral(
    rng: np.random.Generator, start: np.ndarray, radius_mm: float, revolutions: float
) -> np.ndarray:
    """A spiral that leaves `start` towards the ventricle, seen at some slant."""
    angle = np.linspace(0, 2 * np.pi * revolutions, 64)
    step_mm = radius_mm * (1 - rng.uniform(0.1, 0.65) * angle / angle[-1]) * angle[1]
    sideways = rng.choice([-1, 1]) * rng.uniform(0.3, 1.0)
    steps = np.stack([sideways * np.sin(angle), -np.cos(angle)], axis=1) * step_mm[:, None]
    return np.asarray(start + np.cumsum(steps, axis=0))


def _sample_aortic_path(rng: np.random.Generator, end_mm: np.ndarray) -> np.ndarray:
    """A path from the arch that arrives at `end_mm` along the valve's axis."""
    sweep = rng.uniform(-1, 1)
    points = np.array([(90 * sweep, 170), (28 * sweep, 95), (4 * sweep, 35), (0, 8), (0, 0)])
    return interpolate_spline(points + end_mm)


def add_guidewire(
    rng: np.random.Generator, density: np.ndarray, pose: Pose, off_axis_mm: float
) -> None:
    """The stiff wire through the valve, with its curled tip in the ventricle."""
    crossing = np.array([rng.uniform(-1, 1) * off_axis_mm, -rng.uniform(15, 50)])
    shaft = _sample_aortic_path(rng, np.array([rng.uniform(-1, 1) * off_axis_mm, 0.0]))[:-4]
    shaft = interpolate_spline(np.concatenate([shaft[::6], shaft[-1:], [crossing]]))
    tip = _sample_spiral(rng, crossing, rng.uniform(10, 24), rng.uniform(0.8, 2.0))
    path = pose.project_planar_points(np.concatenate([shaft, tip]))
    width_px, peak = 0.89 / pose.spacing_mm, sample_log_uniform(rng, 0.12, 0.9)
    soft_from = len(shaft) + 16  # the core tapers, so the tip is fainter
    add_path(density, path[: soft_from + 1], width_px, peak)
    add_path(density, path[soft_from:], width_px * rng.uniform(0.6, 1), peak * rng.uniform(0.35, 1))


def add_pigtail(rng: np.random.Generator, density: np.ndarray, pose: Pose) -> None:
    """The catheter that injects contrast into the aortic root."""
    end = rng.uniform((-16, -8), (16, 35))
    path = np.concatenate(
        [_sample_aortic_path(rng, end), _sample_spiral(rng, end, rng.uniform(5, 8), 1.05)]
    )
    width_px = rng.uniform(1.6, 2.1) / pose.spacing_mm
    add_path(
        density,
        pose.project_planar_points(path),
        width_px,
        rng.uniform(0.15, 0.6),
        rng.uniform(0.3, 0.7),
    )


def _project_axis_segment(pose: Pose, low_mm: float, high_mm: float) -> np.ndarray:
    return pose.project_planar_points(np.linspace((0, low_mm), (0, high_mm), 6))


def _add_rectangle(
    density: np.ndarray, pose: Pose, centre_mm: float, size_mm: tuple[float, float], peak: float
) -> None:
    """A uniform shadow of `size_mm` (across, along), centred at `centre_mm` on the axis."""
    corners = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) * size_mm / 2 + (0, centre_mm)
    add_polygon(density, pose.project_planar_points(corners), peak)


def add_crimped_body(
    density: np.ndarray, pose: Pose, length_mm: float, diameter_mm: float, peak: float
) -> None:
    """The diffuse shadow of the leaflets, skirt and folded balloon inside a crimped frame."""
    _add_rectangle(density, pose, 0.0, (0.95 * diameter_mm, 0.94 * length_mm), peak)


def _add_shaft_and_nose(
    rng: np.random.Generator, density: np.ndarray, pose: Pose, shaft_mm: float, nose_mm: float
) -> None:
    """The catheter down to `shaft_mm` on the axis, its core, and the cone below `nose_mm`."""
    per_mm = 1 / pose.spacing_mm
    shaft = pose.project_planar_points(_sample_aortic_path(rng, np.array([0.0, shaft_mm])))
    add_band(density, shaft, rng.uniform(2, 5.5) * per_mm, rng.uniform(0.08, 0.6), rng.random())
    core = _project_axis_segment(pose, nose_mm, shaft_mm)
    add_path(density, core, rng.uniform(1.0, 2.2) * per_mm, sample_log_uniform(rng, 0.03, 0.5))
    peak, length_mm = sample_log_uniform(rng, 0.04, 0.5), rng.uniform(10, 24)
    radius_mm, shoulder = rng.uniform(2.2, 3.2), rng.uniform(0.02, 0.45)
    profile = np.array([(0.5, 0), (1, shoulder), (0.8, shoulder + 0.25), (0.25, 1)])
    for scale in (1.0, 0.65):  # two nested outlines approximate a round cross-section
        side = profile * (scale * radius_mm, -length_mm) + (0, nose_mm)
        add_polygon(
            density,
            pose.project_planar_points(np.concatenate([side, side[::-1] * (-1, 1)])),
            1.3 * peak,
        )


def add_sheath(
    rng: np.random.Generator,
    density: np.ndarray,
    pose: Pose,
    capsule_mm: tuple[float, float],
    nose_mm: float,
) -> None:
    """A self-expanding valve's catheter, with its capsule between two heights on the axis."""
    low, high = capsule_mm
    width_px = SHEATH_DIAMETER_MM / pose.spacing_mm
    _add_shaft_and_nose(rng, density, pose, max(high, nose_mm), nose_mm)
    wall = sample_log_uniform(rng, 0.1, 1.0)
    add_band(
        density,
        _project_axis_segment(pose, low + 2, high - 2),
        width_px,
        0.6 * wall,
        rng.uniform(0.4, 0.85),
    )
    if rng.random() < 0.3:  # the ribs of a laser-cut capsule
        heights = np.arange(low, high, max(rng.uniform(0.8, 1.6), 2.5 * pose.spacing_mm))
        left, right = (
            pose.project_planar_points(np.column_stack([0 * heights + x, heights])) for x in (-3, 3)
        )
        add_tubes(density, left, right, 0.4 / pose.spacing_mm, wall * rng.uniform(0.1, 0.5))
    for height in (low, high):
        ends = pose.project_planar_points(np.array([(-3, height), (3, height)]))
        add_path(density, ends, rng.uniform(0.8, 2) / pose.spacing_mm, rng.uniform(0, 1.2))
    if rng.random() < 0.6:  # the spindle that holds the frame's tabs
        start = low + rng.uniform(3, 14)
        spindle = _project_axis_segment(pose, start, start + 2)
        add_band(density, spindle, 0.75 * width_px, rng.uniform(0.3, 1.5))


def add_balloon_catheter(
    rng: np.random.Generator, density: np.ndarray, pose: Pose, length_mm: float
) -> None:
    """The balloon catheter under a valve of this crimped length, with its marker bands."""
    half_mm, pusher_mm = length_mm / 2, length_mm / 2 + rng.uniform(2, 45)
    _add_shaft_and_nose(rng, density, pose, pusher_mm, -half_mm - rng.uniform(8, 25))
    end_mm, width_mm = half_mm + rng.uniform(-3, 2.5), rng.uniform(1.2, 2.4)
    markers = [(-end_mm, 1.1), (rng.normal(0, 1.5), rng.uniform(1.5, 3.2)), (end_mm, 1.1)]
    if rng.random() < 0.5:  # three bands on the shaft show how far the pusher is retracted
        markers += [(pusher_mm + offset_mm, 1.5) for offset_mm in (-3, 0, 3)]
    for centre_mm, marker_mm in markers:
        peak = max(rng.uniform(-0.15, 0.9), 0)
        _add_rectangle(density, pose, centre_mm, (width_mm, marker_mm), peak)


def _compute_sphere_chords(pose: Pose, size: int, spheres_mm: np.ndarray) -> np.ndarray:
    """The longest chord in mm through spheres [n, (across, along, radius)], at `size` // 4."""
    coarse = size // 4
    grid = ((np.arange(coarse) + 0.5) * size / coarse - 0.5).astype(np.float32)
    x, y = pose.project_planar_points(spheres_mm[:, :2]).astype(np.float32).T[:, :, None, None]
    radii_px = (spheres_mm[:, 2, None, None] / pose.spacing_mm).astype(np.float32)
    half_chord = np.maximum(
        (radii_px**2 - (grid[:, None] - y) ** 2 - (grid - x) ** 2).max(axis=0), 0
    )
    return cv2.GaussianBlur(2 * pose.spacing_mm * np.sqrt(half_chord), (0, 0), 0.6)


def add_root_contrast(
    rng: np.random.Generator, density: np.ndarray, pose: Pose, annulus_mm: float
) -> None:
    """Contrast swirling in the three sinuses and the ascending aorta."""
    along = np.arange(14, rng.uniform(30, 110), 4.0)
    across = rng.uniform(-0.004, 0.004) * along**2
    aorta = np.stack([across, annulus_mm + along + 6, np.full_like(along, rng.uniform(12, 17))], 1)
    sinuses = rng.normal([(-9, 10, 10), (0, 8, 10), (9, 10, 10)], 1.5) + (0, annulus_mm, 0)
    filling = _compute_sphere_chords(pose, len(density), np.concatenate([aorta, sinuses])) / 30
    filling += (
        rng.uniform(0, 1)
        * _compute_sphere_chords(pose, len(density), sinuses[rng.integers(3), None])
        / 20
    )
    swirl = 0.2 * generate_smooth_noise(rng, filling.shape, (9, 9))
    swirl += 0.07 * generate_smooth_noise(rng, filling.shape, (40, 40))
    filling *= sample_log_uniform(rng, 0.2, 1.2) * (1 + rng.random() * swirl)
    density += cv2.resize(filling, density.shape[::-1])


def add_balloon(
    rng: np.random.Generator, density: np.ndarray, pose: Pose, length_mm: float, diameter_mm: float
) -> None:
    """A balloon filled with dilute contrast, which tapers beyond its straight `length_mm`."""
    taper_mm = diameter_mm * rng.uniform(0.4, 0.8)
    along = np.linspace(-length_mm / 2 - taper_mm, length_mm / 2 + taper_mm, 25)
    narrowing = np.clip((np.abs(along) - length_mm / 2) / taper_mm, 0, 0.85)
    radii = diameter_mm / 2 * (1 - narrowing)
    spheres = np.stack([0 * along, along + rng.normal(0, 1.5), radii], axis=1)
    filling = sample_log_uniform(rng, 0.011, 0.045) * _compute_sphere_chords(
        pose, len(density), spheres
    )
    density += cv2.resize(filling, density.shape[::-1])


def add_calcium(
    rng: np.random.Generator, density: np.ndarray, pose: Pose, annulus_mm: float
) -> None:
    """Lumps on the native leaflets."""
    for _ in range(rng.integers(1, 6)):
        lump = rng.uniform((-14, 0), (14, 12)) + np.cumsum(rng.normal(0, 1.2, (5, 2)), axis=0)
        width_px = rng.uniform(1.5, 3.5) / pose.spacing_mm
        add_path(
            density,
            pose.project_planar_points(lump + (0, annulus_mm)),
            width_px,
            rng.uniform(0.03, 0.15),
        )
