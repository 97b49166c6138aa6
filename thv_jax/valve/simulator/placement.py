"""Where a valve frame lies in the beam, and how it projects onto the detector."""

import dataclasses
import functools

import numpy as np

from thv_jax.valve.simulator.lattice import Lattice

_SOURCE_TO_ISOCENTRE_MM = 750.0
_MAX_BEND_RAD = 0.5
SHEATH_DIAMETER_MM = 6.3


@dataclasses.dataclass(frozen=True)
class Pose:
    """The valve's own axes in the image. Its z axis runs from inflow to outflow."""

    centre_px: np.ndarray  # (x, y)
    spacing_mm: float  # at the valve
    rotation_rad: float  # in the image, clockwise from upright
    tilt_rad: float  # towards the X-ray source
    roll_rad: float  # about its own axis
    curvature_per_mm: float = 0.0  # the axis follows the aorta, bending to the right if above 0

    def bend_points(self, points_mm: np.ndarray) -> np.ndarray:
        """Valve coordinates [..., 3] once the axis is bent."""
        across, depth, along = points_mm[..., 0], points_mm[..., 1], points_mm[..., 2]
        bend_rad = np.clip(self.curvature_per_mm * along, -_MAX_BEND_RAD, _MAX_BEND_RAD)
        bent = (
            across * np.cos(bend_rad) + bend_rad * along / 2,
            depth,
            along - across * np.sin(bend_rad),
        )
        return np.stack(bent, axis=-1)

    @functools.cached_property
    def _rotation(self) -> np.ndarray:
        sin, cos = np.sin(self.rotation_rad), np.cos(self.rotation_rad)
        across, up, to_source = np.array([[cos, sin, 0], [sin, -cos, 0], [0, 0, 1]])
        axis = np.cos(self.tilt_rad) * up + np.sin(self.tilt_rad) * to_source
        return np.stack([across, np.cross(axis, across), axis])

    def to_beam(self, points_mm: np.ndarray) -> np.ndarray:
        """Valve coordinates [..., 3] as millimetres right, down and towards the source."""
        return np.asarray(self.bend_points(points_mm) @ self._rotation)

    def project_points(self, points_mm: np.ndarray) -> np.ndarray:
        """Valve coordinates [..., 3] as pixels [..., 2], in a cone beam."""
        beam = self.to_beam(points_mm)
        magnification = _SOURCE_TO_ISOCENTRE_MM / (_SOURCE_TO_ISOCENTRE_MM - beam[..., 2:])
        return np.asarray(self.centre_px + beam[..., :2] * magnification / self.spacing_mm)

    def project_planar_points(self, across_along_mm: np.ndarray) -> np.ndarray:
        """Pixels [..., 2] of points given across and along the valve's axis."""
        return self.project_points(across_along_mm @ np.array([[1.0, 0, 0], [0, 0, 1]]))


@dataclasses.dataclass(frozen=True)
class Shape:
    """How a frame in a patient differs from its free, fully expanded shape."""

    expansion: float  # fraction of the free diameter
    ovality: float  # (long − short) / (long + short)
    ovality_rad: float
    skew: float  # one side is taller than the middle by this fraction
    opened: float = 1.0  # 0 crimped, 1 released
    outflow_first: bool = False
    flare: float = 0.65  # how far from the sheath the frame is free, in heights of the frame
    neck: float = 1.0  # above 1, it stays narrow for a while after it leaves the sheath
    crimped_mm: float = 5.5  # the diameter before it opens
    bulge: float = 0.0  # a crimped frame's middle is wider than its ends by this fraction
    elongation: float = 0.0  # closed cells are longer than open ones by this fraction


def compute_opening(lattice: Lattice, shape: Shape, level: np.ndarray) -> np.ndarray:
    """How open the frame is at each level: 0 crimped, 1 free, negative inside the sheath."""
    if shape.opened >= 1:
        return np.ones_like(level)
    if lattice.balloon_expandable:  # a balloon opens both ends before the middle
        return np.asarray(shape.opened ** (1.4 - 0.8 * (2 * level - 1) ** 2))
    released = shape.opened - (1 - level if shape.outflow_first else level)
    free = np.clip(released / shape.flare, 0, 1) ** shape.neck
    return np.where(released < 0, -1.0, np.sin(free * np.pi / 2))


def compute_diameter_mm(lattice: Lattice, shape: Shape, level: np.ndarray) -> np.ndarray:
    """The mean diameter at each level."""
    free_mm = lattice.interpolate_diameter_mm(level) * shape.expansion
    open_fraction = np.maximum(compute_opening(lattice, shape, level), 0)
    crimped_mm = shape.crimped_mm * (1 + shape.bulge * (np.sin(np.pi * level) - 0.5))
    return np.asarray(crimped_mm + (free_mm - crimped_mm) * open_fraction)


def compute_axial_position_mm(
    lattice: Lattice, shape: Shape, level: np.ndarray | float
) -> np.ndarray:
    """The height on the axis of each level, from the frame's middle."""
    levels = np.linspace(0, 1, 33)
    closed = 1 - np.maximum(compute_opening(lattice, shape, (levels[1:] + levels[:-1]) / 2), 0) ** 2
    heights = np.append(0, np.cumsum(1 + shape.elongation * closed)) * lattice.height_mm / 32
    return np.asarray(np.interp(level, levels, heights - heights[-1] / 2))


def compute_surface_points_mm(
    lattice: Lattice,
    shape: Shape,
    revolutions: np.ndarray,
    level: np.ndarray,
    roll_rad: float = 0.0,
) -> np.ndarray:
    """Points of the frame's surface in valve coordinates, [..., 3]."""
    angle = 2 * np.pi * revolutions + roll_rad
    # Calcium and uneven release leave no real lattice perfectly regular.
    angle += shape.ovality * np.sin(3 * angle + 7 * level + shape.ovality_rad) / 3
    radius = compute_diameter_mm(lattice, shape, level) / 2
    radius *= 1 + shape.ovality * np.cos(2 * (angle - shape.ovality_rad))
    height = compute_axial_position_mm(lattice, shape, level) * (1 + shape.skew * np.cos(angle))
    return np.stack([radius * np.cos(angle), radius * np.sin(angle), height], axis=-1)
