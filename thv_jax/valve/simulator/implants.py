"""An implanted valve: its state at each stage, its struts in the image, and its true geometry."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from thv_jax.utils.noise import sample_log_uniform
from thv_jax.valve.simulator import placement
from thv_jax.valve.simulator.evaluation_families import EVALUATION_FAMILIES
from thv_jax.valve.simulator.free_lattices import FREE_FAMILY, sample_free_lattice
from thv_jax.valve.simulator.lattice import FAMILIES, Lattice
from thv_jax.valve.simulator.placement import Pose, Shape
from thv_jax.valve.tracing.views import LEVELS, WAIST

LATTICE_SAMPLERS = {**FAMILIES, FREE_FAMILY: sample_free_lattice, **EVALUATION_FAMILIES}
_AORTIC_PROBABILITY = 0.8  # the others point any way, as mitral, tricuspid and pulmonary valves do


@dataclasses.dataclass(frozen=True)
class Implant:
    """One valve frame, its shape and where it lies."""

    lattice: Lattice
    shape: Shape
    pose: Pose

    def advance_to_stage(self, stage: str, progress: float) -> Implant:
        """The same valve, `progress` (0 to 1) of the way through a stage of the procedure."""
        start = 0.15 if self.lattice.balloon_expandable else 0.35
        opened = {"crimped": 0.0, "deploying": start + (0.97 - start) * progress}.get(stage, 1.0)
        # Until it is released, the frame follows the curve of its catheter.
        curvature = self.pose.curvature_per_mm * (3 if stage == "deploying" else 1)
        return Implant(
            self.lattice,
            dataclasses.replace(self.shape, opened=opened),
            dataclasses.replace(self.pose, curvature_per_mm=curvature),
        )

    def compute_strut_points_mm(self) -> np.ndarray:
        """Every strut in valve coordinates, [strut, point, 3]."""
        revolutions, levels = np.moveaxis(self.lattice.struts, -1, 0)
        points_mm = placement.compute_surface_points_mm(
            self.lattice, self.shape, revolutions, levels, self.pose.roll_rad
        )
        points_mm[..., :2] *= self.lattice.wires.relative_radii[..., None]
        return points_mm

    def compute_unsheathed_mask(self) -> np.ndarray:
        """Which pieces of each strut are outside the sheath, [strut, piece]."""
        levels = self.lattice.struts[:, 1:, 1]
        if self.lattice.balloon_expandable:
            return np.ones(levels.shape, bool)
        return np.asarray(placement.compute_opening(self.lattice, self.shape, levels) > 0)

    def compute_sides_mm(self) -> np.ndarray:
        """Both ends of the frame's width in this view, [level, (left, right), 3].

        The levels run from the inflow to the end of the cells, without tabs.
        """
        revolutions, levels = np.meshgrid(
            np.linspace(0, 1, 73), np.linspace(0, self.lattice.crown, LEVELS)
        )
        rings = placement.compute_surface_points_mm(self.lattice, self.shape, revolutions, levels)
        sides = rings[:, [36, 0]] * (1, 0, 1)
        sides[..., 0] = np.column_stack([rings[..., 0].min(axis=1), rings[..., 0].max(axis=1)])
        return np.asarray(sides)

    def compute_true_geometry(self) -> dict[str, float]:
        """The lengths that a perfect measurement would give, and the pose."""
        sides_mm, pose = self.compute_sides_mm(), self.pose
        bent = pose.bend_points(sides_mm)
        widths, heights = np.ptp(bent[..., 0], axis=1), bent[-1, :, 2] - bent[0, :, 2]
        inflow, outflow = pose.project_points(sides_mm[[0, -1]]).mean(axis=1)
        geometry = {
            "left_height_mm": heights[0],
            "right_height_mm": heights[1],
            "inflow_width_mm": widths[0],
            "waist_width_mm": widths[WAIST].min(),
            "outflow_width_mm": widths[-1],
            "ovality": self.shape.ovality,
            "lean_deg": np.degrees(pose.rotation_rad),
            "tilt_deg": np.degrees(pose.tilt_rad),
            "inflow_x_px": inflow[0],
            "inflow_y_px": inflow[1],
            "outflow_x_px": outflow[0],
            "outflow_y_px": outflow[1],
        }
        return {name: float(value) for name, value in geometry.items()}


def _sample_shape(rng: np.random.Generator, lattice: Lattice) -> Shape:
    outflow_first = lattice.outflow_first
    return Shape(
        expansion=rng.uniform(0.85, 1.0),
        ovality=rng.uniform(0, 0.1),
        ovality_rad=rng.uniform(0, np.pi),
        skew=rng.normal(0, 0.03),
        outflow_first=outflow_first,
        # Arches stay folded long after they leave the sheath.
        flare=sample_log_uniform(rng, 0.45, 5.0 if outflow_first else 1.1),
        neck=1.0 if outflow_first else max(rng.uniform(0.6, 2.2), 1.0),
        crimped_mm=rng.uniform(5.8, 9.5) if lattice.balloon_expandable else 5.5,
        bulge=rng.uniform(-0.05, 0.25) * lattice.balloon_expandable,
        elongation=rng.uniform(0.15 * lattice.balloon_expandable, 0.5),
    )


def _sample_lattice(rng: np.random.Generator, families: Sequence[str]) -> Lattice:
    family = families[int(rng.integers(len(families)))]
    return LATTICE_SAMPLERS[family](rng)


def sample_implant(rng: np.random.Generator, families: Sequence[str], size_px: int) -> Implant:
    """A valve that spans between a ninth and four fifths of a square image."""
    lattice = _sample_lattice(rng, families)
    span_mm = max(lattice.height_mm, *(diameter for _, diameter in lattice.knots))
    finest, coarsest = max(span_mm / 0.82 / size_px, 0.09), min(9 * span_mm / size_px, 0.44)
    spacing_mm = round(sample_log_uniform(rng, finest, coarsest), 4)
    margin_px = min(0.6 * span_mm / spacing_mm + 50, 0.45 * size_px)
    aortic = rng.random() < _AORTIC_PROBABILITY
    pose = Pose(
        centre_px=rng.uniform(margin_px, size_px - margin_px, 2),
        spacing_mm=spacing_mm,
        rotation_rad=rng.normal(-0.6, 0.5) if aortic else rng.uniform(-np.pi, np.pi),
        tilt_rad=rng.normal(0, 0.25) if rng.random() < 0.9 else rng.uniform(-1.3, 1.3),
        roll_rad=rng.uniform(0, 2 * np.pi),
        curvature_per_mm=rng.normal(0, 0.002),
    )
    return Implant(lattice, _sample_shape(rng, lattice), pose)


def sample_second_implant(
    rng: np.random.Generator, first: Implant, families: Sequence[str]
) -> Implant:
    """Another valve inside the first, or in a row with it. Half are of the same design."""
    lattice = first.lattice if rng.random() < 0.45 else _sample_lattice(rng, families)
    # Most are put where the first one is, so their inflows lie close together.
    separation = rng.uniform(0.06, 0.35) if rng.random() < 0.6 else rng.uniform(0.35, 0.9)
    along_mm = rng.choice([-1, 1]) * separation * min(lattice.height_mm, first.lattice.height_mm)
    along_mm += (lattice.height_mm - first.lattice.height_mm) / 2
    pose = dataclasses.replace(
        first.pose,
        centre_px=first.pose.project_planar_points(np.array([rng.normal(0, 0.7), along_mm])),
        rotation_rad=first.pose.rotation_rad + rng.normal(0, 0.07),
        tilt_rad=first.pose.tilt_rad + rng.normal(0, 0.07),
        roll_rad=rng.uniform(0, 2 * np.pi),
    )
    diameter_ratio = first.lattice.interpolate_diameter_mm(
        np.array(0.2)
    ) / lattice.interpolate_diameter_mm(np.array(0.2))
    expansion = first.shape.expansion * float(np.clip(0.97 * diameter_ratio, 0.7, 1.2))
    shape = dataclasses.replace(_sample_shape(rng, lattice), expansion=expansion)
    is_crimped = lattice.balloon_expandable and rng.random() < 0.15
    return Implant(lattice, shape, pose).advance_to_stage(
        "crimped" if is_crimped else "expanded", 0
    )
