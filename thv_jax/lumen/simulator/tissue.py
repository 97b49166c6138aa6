"""How much each point of one cross-section scatters and attenuates light. Lengths are in mm."""

import dataclasses

import numpy as np

from thv_jax.lumen.simulator.anatomy import Anatomy
from thv_jax.lumen.simulator.vessel import (
    A_LINES,
    ANGLE,
    Vessel,
    VesselFeature,
    compute_angle_offsets,
)
from thv_jax.utils.noise import generate_smooth_noise, sample_log_uniform

_MIN_BRANCH_FRACTION = 0.06  # of the area: following a smaller branch would cost under 0.03 Dice


@dataclasses.dataclass
class Section:
    """Maps of [A-line, depth]. The functions below paint on them in place."""

    radius: np.ndarray  # [depth]
    wall: np.ndarray  # [A-line, 1]
    scatter: np.ndarray  # 1 for fibrous tissue
    attenuation: np.ndarray  # per mm, there and back
    frame_classes: set[str]
    glare: np.ndarray  # echoes that no shadow dims: saturated A-lines and repeated reflections

    def make_layer(self, layer_radius: np.ndarray | float, thickness: float) -> np.ndarray:
        """A thin layer at a depth; never thinner than the samples can show."""
        thickness = max(thickness, 0.6 * float(self.radius[1] - self.radius[0]))
        return np.asarray(
            np.maximum(1 - ((self.radius - layer_radius) / (1.5 * thickness)) ** 2, 0) ** 2
        )

    def compute_distance_from_ray(self, angle: float, start: float, end: float) -> np.ndarray:
        """The distance from the part of the ray at `angle` between `start` and `end`."""
        turn = compute_angle_offsets(angle)[:, None]
        along, across = self.radius * np.cos(turn), self.radius * np.sin(turn)
        return np.asarray(np.sqrt((along - np.clip(along, start, end)) ** 2 + across**2))

    def get_wall_radius(self, angle: float) -> float:
        return float(self.wall[round(angle / (2 * np.pi) * A_LINES) % A_LINES, 0])


def compute_ramp(depth: np.ndarray, width: float) -> np.ndarray:
    """A soft step from 0 to 1, centred where `depth` is 0 and `width` wide."""
    return np.asarray(np.clip(depth * (1 / width) + 0.5, 0, 1))


def _sample_periodic_noise(rng: np.random.Generator, cells: int) -> np.ndarray:
    """[A-line, 1] periodic noise of unit standard deviation."""
    knots = np.arange(cells) * 2 * np.pi / cells
    return np.interp(ANGLE, knots, rng.standard_normal(cells), period=2 * np.pi).astype(np.float32)[
        :, None
    ]


def simulate_section(
    rng: np.random.Generator, vessel: Vessel, z_mm: float, anatomy: Anatomy, radius: np.ndarray
) -> Section:
    """The frame at `z_mm`. `rng` gives what changes from frame to frame."""
    scatter, attenuation, glare = np.zeros((3, A_LINES, len(radius)), np.float32)
    section = Section(radius, anatomy.wall[:, None], scatter, attenuation, set(), glare)
    if z_mm >= vessel.guide_from_mm:
        _add_guide_catheter(rng, section, np.random.default_rng([vessel.seed, 2]))
    else:
        _add_wall(rng, section, vessel, z_mm)
        for spots in vessel.find_features(z_mm, "spots")[:1]:
            _add_bright_spots(rng, section, spots)
        if anatomy.stent is None and vessel.find_features(z_mm, "scaffold"):
            _add_scaffold(rng, section)
    _add_blood(rng, section, vessel, z_mm)
    for wire in range((0, 1, 1, 1, 1, 1, 1, 2)[vessel.seed % 8]):
        _add_guidewire(rng, section, vessel, z_mm, wire)
    _add_sheath(np.random.default_rng(vessel.seed), section, vessel.catheter_mm)
    return section


def _add_wall(rng: np.random.Generator, section: Section, vessel: Vessel, z_mm: float) -> None:
    vessel_rng, drift = np.random.default_rng([vessel.seed, 1]), vessel.compute_drift(z_mm).tolist()
    wall, shape = section.wall, section.scatter.shape
    slope = np.clip((np.roll(wall, 2) - np.roll(wall, -2)) * A_LINES / (8 * np.pi), -3, 3)
    facing = wall / np.hypot(wall, slope)
    depth = (section.radius - wall) * facing
    for branch in vessel.find_features(z_mm, "branch"):
        depth = np.minimum(depth, _add_branch(section, branch, z_mm))

    asymmetry = np.cos(compute_angle_offsets(vessel.seed // 13 + drift[16]))[:, None]
    intima = sample_log_uniform(vessel_rng, 0.1, 0.6) * np.exp(
        0.3 * drift[17] + vessel_rng.uniform(0.2, 1) * asymmetry
    )
    outside = compute_ramp(depth - intima - vessel_rng.uniform(0.08, 0.2), 0.05)
    media = compute_ramp(depth - intima, 0.05) - outside
    fibres = generate_smooth_noise(
        rng, shape, (int(vessel_rng.integers(40, 110)), int(vessel_rng.integers(70, 160)))
    )
    grain = (0.12 + vessel_rng.uniform(0.1, 0.45) * outside) * fibres
    scatter = (
        (1 - vessel_rng.uniform(0.4, 0.85) * media)
        * np.exp(grain)
        * facing ** vessel_rng.uniform(0.5, 3.5)
    )
    attenuation = (
        vessel_rng.uniform(1.6, 4.6)
        * np.exp(0.1 * _sample_periodic_noise(rng, 70))
        * np.ones(shape, np.float32)
    )

    for plaque in vessel.find_features(z_mm, "lipid") + vessel.find_features(z_mm, "calcium"):
        feature_rng = np.random.default_rng(plaque.seed)
        extent = (
            feature_rng.uniform(0.4, 1.8) * float(np.sqrt(1 - plaque.normalise_position(z_mm) ** 2))
            + 1e-3
        )
        across = (compute_angle_offsets(plaque.angle)[:, None] / extent) ** 2
        cap = (
            sample_log_uniform(feature_rng, 0.04, 0.3)
            * (1 + across)
            * np.exp(0.2 * _sample_periodic_noise(feature_rng, 24))
        )
        if plaque.kind == "lipid":
            attenuation += (
                feature_rng.uniform(4, 11)
                * compute_ramp(depth - cap, 0.15)
                * np.clip(2 - 2 * across, 0, 1)
            )
        else:
            thickness = feature_rng.uniform(0.3, 0.9) * np.sqrt(np.maximum(1 - across, 0))
            calcium = compute_ramp(depth - cap, 0.03) - compute_ramp(depth - cap - thickness, 0.04)
            scatter *= 1 - feature_rng.uniform(0.7, 0.95) * calcium
            attenuation *= 1 - 0.4 * calcium

    # Cavities behind the wall are as dark as the lumen, but are not part of it.
    for cavity in vessel.find_features(z_mm, "neighbour"):
        feature_rng = np.random.default_rng(cavity.seed)
        size = sample_log_uniform(feature_rng, 0.05, 0.6)
        centre = section.get_wall_radius(cavity.angle) + size + feature_rng.uniform(0.08, 0.7)
        depth = np.minimum(
            depth, section.compute_distance_from_ray(cavity.angle, centre, centre) - size
        )
    for tear in vessel.find_features(z_mm, "dissection"):
        feature_rng = np.random.default_rng(tear.seed)
        along = compute_angle_offsets(tear.angle)[:, None] / feature_rng.uniform(0.3, 0.9)
        cleft = (
            feature_rng.uniform(0.03, 0.2)
            * (1 - along**2)
            * (1 - tear.normalise_position(z_mm) ** 2)
        )
        flap = feature_rng.uniform(0.05, 0.25) * (1 + along)
        depth = np.where(cleft > 0, np.minimum(depth, np.abs(depth - flap - cleft) - cleft), depth)

    tissue = compute_ramp(depth, float(section.radius[1] - section.radius[0]))
    section.scatter += scatter * tissue
    section.attenuation += attenuation * tissue


def _add_branch(section: Section, branch: VesselFeature, z_mm: float) -> np.ndarray:
    """Depth into the wall of a branch, which is a separate hole at first and then merges."""
    feature_rng, position = np.random.default_rng(branch.seed), branch.normalise_position(z_mm)
    wall = section.get_wall_radius(branch.angle)
    # A branch leaves at a slant, so its ostium is longer than it is wide.
    size = min(
        branch.length_mm / 2 / feature_rng.uniform(1.3, 2.2), 0.85 * float(section.wall.mean())
    )
    start = wall + size * (-0.4 - 1.9 * position if position < 0 else -0.4 - 0.7 * position)
    end = start + feature_rng.uniform(0, 2.2) * (1 - position**2)
    depth = section.compute_distance_from_ray(branch.angle, start, end) - size
    in_lumen = section.radius < section.wall
    added = (section.radius * ((depth < 0) & ~in_lumen)).sum() / (section.radius * in_lumen).sum()
    if start - size < wall and added > _MIN_BRANCH_FRACTION:
        section.frame_classes.add("side_branch")
    return depth


def find_crossing_lines(
    angle: float, layer_radius: float, width: float
) -> tuple[np.ndarray, np.ndarray]:
    """The A-lines near something `width` wide, and how far each passes from it, in half widths."""
    offsets = (
        compute_angle_offsets(angle)
        * layer_radius
        / max(width / 2, 0.7 * layer_radius * float(ANGLE[1]))
    )
    lines = np.flatnonzero(np.abs(offsets) < 1.6)
    return lines, offsets[lines, None]


def _add_scaffold(rng: np.random.Generator, section: Section) -> None:
    count = int(rng.integers(7, 15))
    for angle in (np.arange(count) + rng.normal(0, 0.3, count)) * 2 * np.pi / count + rng.random():
        layer_radius = max(section.get_wall_radius(angle) - 0.15, 0.5)
        lines = np.abs(compute_angle_offsets(angle)) * layer_radius < sample_log_uniform(
            rng, 0.06, 0.13
        )
        section.scatter[lines] *= np.abs(section.radius - layer_radius - 0.075) >= 0.06
        section.scatter[lines] += section.make_layer(layer_radius, 0.02) + section.make_layer(
            layer_radius + 0.15, 0.02
        )


def _add_bright_spots(rng: np.random.Generator, section: Section, spots: VesselFeature) -> None:
    """Macrophages are a grainy band with a soft shadow, and a crystal is a line without one."""
    for _ in range(rng.integers(1, 4)):
        angle, crystal = spots.angle + rng.normal(0, 0.4), rng.random() < 0.4
        depth = rng.uniform(0.15, 0.7) if crystal else rng.uniform(0.05, 0.25)
        lines, offsets = find_crossing_lines(
            angle, section.get_wall_radius(angle) + depth, rng.uniform(0.2, 0.8)
        )
        layer_radius = section.wall[lines] + depth + crystal * rng.normal(0, 0.06) * offsets
        strength = np.exp(-(offsets**2)) * (1 if crystal else rng.uniform(0.4, 1.3, offsets.shape))
        band = strength * section.make_layer(layer_radius, 0.015 if crystal else 0.05)
        section.scatter[lines] += (rng.uniform(1, 5) if crystal else rng.uniform(0.3, 2)) * band
        section.attenuation[lines] += (not crystal) * rng.uniform(8, 35) * band


def _add_guide_catheter(
    rng: np.random.Generator, section: Section, device_rng: np.random.Generator
) -> None:
    """A round tube with sharp faces. Its soft tip has no braid."""
    section.frame_classes.add("guide_catheter")
    depth, thickness = section.radius - section.wall, device_rng.uniform(0.12, 0.22)
    tube = compute_ramp(depth, 0.015) - compute_ramp(depth - thickness, 0.015)
    wires = (_sample_periodic_noise(rng, int(device_rng.integers(40, 90))) > 0.3) * (
        device_rng.random() < 0.7
    )
    braid = wires * section.make_layer(section.wall + thickness / 2, 0.025)
    outside = sample_log_uniform(device_rng, 0.02, 0.5) * compute_ramp(
        depth - thickness - 0.04, 0.05
    )
    section.scatter += sample_log_uniform(device_rng, 0.08, 0.9) * tube + 3 * braid + outside
    for face in (0.015, thickness):
        section.scatter += device_rng.uniform(0.5, 2) * section.make_layer(
            section.wall + face, 0.017
        )
    section.attenuation += 50 * braid + device_rng.uniform(3, 10) * compute_ramp(depth, 0.02)


def _add_blood(rng: np.random.Generator, section: Section, vessel: Vessel, z_mm: float) -> None:
    lumen = (section.radius < section.wall) & (section.radius > vessel.catheter_mm)
    shape = section.scatter.shape
    if vessel.seed % 3 == 0:  # single cells that the flush has left
        rows, columns = rng.integers(0, shape, (int(sample_log_uniform(rng, 30, 4000)), 2)).T
        section.scatter[rows, columns] += lumen[rows, columns] * sample_log_uniform(rng, 0.05, 0.6)
    if vessel.seed % 5 == 0:  # clumps, which shine like struts but cast little shadow
        for angle in rng.uniform(0, 2 * np.pi, rng.integers(1, 6)):
            layer_radius = vessel.catheter_mm + rng.random() * (
                section.get_wall_radius(angle) - vessel.catheter_mm
            )
            lines, offsets = find_crossing_lines(
                angle, layer_radius, sample_log_uniform(rng, 0.05, 0.3)
            )
            clump = section.make_layer(
                layer_radius + rng.normal(0, 0.05) * offsets, rng.uniform(0.02, 0.06)
            )
            section.scatter[lines] += (
                rng.uniform(0.1, 1) * np.exp(-(offsets**2)) * clump * lumen[lines]
            )
    for swirl in vessel.find_features(z_mm, "blood")[:1]:
        feature_rng = np.random.default_rng(swirl.seed)
        eddies = generate_smooth_noise(rng, shape, (7, 22)) + 0.4 * generate_smooth_noise(
            rng, shape, (24, 60)
        )
        style = feature_rng.choice(["clouds", "wisps", "filled"])
        if style == "clouds":
            density = sample_log_uniform(feature_rng, 0.03, 0.9) * np.clip(
                eddies + rng.uniform(-0.3, 0.8), 0, 1.3
            )
        elif style == "wisps":
            density = feature_rng.uniform(0.1, 0.9) * np.exp(-(((eddies - 0.8) / 0.2) ** 2))
        else:  # a film of flush mostly stays between the blood and the wall
            film = feature_rng.uniform(0.015, 0.1) * np.exp(0.6 * _sample_periodic_noise(rng, 12))
            density = feature_rng.uniform(0.15, 0.8) * (
                1 + 0.3 * np.sin(feature_rng.uniform(1, 5) * eddies)
            )
            density *= 1 - 0.85 * compute_ramp(section.radius - section.wall + film, 0.03)
        blood = min(2 - 2 * swirl.normalise_position(z_mm) ** 2, 1) * lumen * density
        section.scatter += 0.6 * blood
        section.attenuation += feature_rng.uniform(1.5, 4) * blood
        if blood.sum() / max(lumen.sum(), 1) > 0.08:
            section.frame_classes.add("poor_flush")


def _add_guidewire(
    rng: np.random.Generator, section: Section, vessel: Vessel, z_mm: float, wire: int
) -> None:
    """Adds a wire and its shadow, which hides up to a sixth of the wall."""
    feature_rng = np.random.default_rng([vessel.seed, 3, wire])
    turn, gap = vessel.compute_drift(z_mm)[18 + 2 * wire : 20 + 2 * wire].tolist()
    angle = vessel.seed // 11 + 2.5 * wire + 0.7 * turn
    size = (
        feature_rng.uniform(0.13, 0.2)
        if feature_rng.random() < 0.55
        else feature_rng.uniform(0.2, 0.36)
    )
    nearest = vessel.catheter_mm + size - feature_rng.uniform(0, 0.06)
    clearance = max(section.get_wall_radius(angle) - size - nearest, 0)
    centre = float(nearest + clearance * np.clip(feature_rng.uniform(-0.3, 0.4) + 0.45 * gap, 0, 1))
    offsets = compute_angle_offsets(angle)
    relative_offsets = centre * np.sin(offsets) / size
    lines = (np.abs(relative_offsets) < 1) & (np.abs(offsets) < 1)
    facing = np.sqrt(1 - relative_offsets[lines] ** 2)[:, None]
    front = centre * np.cos(offsets[lines])[:, None] - size * facing
    front = np.minimum(front, section.wall[lines] - 0.03)
    brightness = sample_log_uniform(feature_rng, 0.5, 10) * (
        0.03 + facing ** sample_log_uniform(feature_rng, 2, 30)
    )
    section.scatter[lines] += brightness * section.make_layer(
        front + 0.02, feature_rng.uniform(0.02, 0.04)
    )
    attenuation = feature_rng.uniform(80, 300) * facing ** feature_rng.uniform(1, 3)
    section.attenuation[lines] += attenuation * section.make_layer(front + 0.07, 0.03)
    if feature_rng.random() < 0.3:  # light that bounces between the wire and the sheath
        beads = np.exp(generate_smooth_noise(rng, (1, len(section.radius)), (1, 50))) * (
            section.radius > front
        )
        if feature_rng.random() < 0.4:
            beads = 0.2 * np.minimum(beads**3, 60)
        section.glare[lines] += (
            sample_log_uniform(rng, 0.005, 0.25)
            * facing ** feature_rng.uniform(60, 400)
            * beads
            / section.radius
        )


def _add_sheath(rng: np.random.Generator, section: Section, catheter_mm: float) -> None:
    inner = section.radius < catheter_mm + 0.06
    inner_section = dataclasses.replace(section, radius=section.radius[inner])
    rings = (
        sample_log_uniform(rng, 0.1, 1.5)
        * inner_section.make_layer(catheter_mm - 0.015, 0.012)
        * np.ones((A_LINES, 1))
    )
    for fraction in rng.uniform(0.25, 0.9, rng.integers(1, 5)):
        wobble = rng.uniform(0, 0.02) * np.cos(compute_angle_offsets(rng.uniform(0, 7)))[:, None]
        rings += sample_log_uniform(rng, 0.05, 1.2) * inner_section.make_layer(
            fraction * catheter_mm + wobble, rng.uniform(0.008, 0.02)
        )
    filled = (inner_section.radius > rng.uniform(0.3, 0.8) * catheter_mm) & (
        inner_section.radius < catheter_mm
    )
    if rng.random() < 0.25:  # light that bounces twice inside the sheath draws a ring outside it
        section.scatter += sample_log_uniform(rng, 0.01, 0.1) * section.make_layer(
            rng.uniform(1.15, 2) * catheter_mm, 0.012
        )
    if rng.random() < 0.3:  # blood or a bubble inside the sheath dims a sector
        sector = np.exp(
            -((compute_angle_offsets(rng.uniform(0, 7)) / sample_log_uniform(rng, 0.04, 0.5)) ** 2)
        )
        deposit = sector[:, None] * inner_section.make_layer(0.7 * catheter_mm, 0.04)
        section.attenuation[:, inner] += rng.uniform(5, 35) * deposit
        rings += 0.4 * deposit
    section.scatter[:, inner] += rings + sample_log_uniform(rng, 0.004, 0.25) * filled
