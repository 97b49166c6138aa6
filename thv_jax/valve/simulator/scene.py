"""A simulated TAVI patient, and one frame of their procedure with its true label."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from thv_jax.utils.noise import sample_log_uniform
from thv_jax.valve.simulator import anatomy, devices, hardware, placement
from thv_jax.valve.simulator.coronaries import render_coronary_tree
from thv_jax.valve.simulator.detector import (
    Detector,
    compute_field_mask,
    render_exposure,
    sample_detector,
)
from thv_jax.valve.simulator.implants import Implant, sample_implant, sample_second_implant
from thv_jax.valve.simulator.tubes import add_tubes

SIZE_PX = 512
# Behind something dense, a strut fainter than this many noise deviations is not labelled.
_VISIBLE_CONTRAST_TO_NOISE = 1.5
_MIN_OCCLUDER_DENSITY = 0.4  # the optical density from which an object can hide a strut
_BLACK_BORDER = 0.15  # a real background this dark is a shutter, which hides struts too
_SECOND_VALVE_PROBABILITY = 0.12
_RELEASED_STAGES = ("expanded", "contrast")


@dataclasses.dataclass(frozen=True)
class Patient:
    """Everything that stays the same through a cine."""

    valve: Implant
    second_valve: Implant | None  # it is there once the first has been released
    detector: Detector
    background: np.ndarray
    hardware: np.ndarray
    noise: float  # the detector's and a real background's own, together
    strut_contrast: float  # optical density of one strut, after blur
    # Deep struts are darker by this fraction where they are seen from the side.
    edge_darkening: float
    heartbeat_mm: np.ndarray
    breathing_mm: np.ndarray
    heart_rate_hz: float
    seed: int


@dataclasses.dataclass(frozen=True)
class RenderedFrame:
    """One frame, its label, and the valves that it shows."""

    image: np.ndarray
    label: np.ndarray
    valves: tuple[Implant, ...]


def sample_patient(
    rng: np.random.Generator, backgrounds: anatomy.Images, families: Sequence[str]
) -> Patient:
    """Samples a patient, mostly over one of the real `backgrounds` if there are any."""
    valve = sample_implant(rng, families, SIZE_PX)
    spacing_mm, has_second = valve.pose.spacing_mm, rng.random() < _SECOND_VALVE_PROBABILITY
    if len(backgrounds) and rng.random() < 0.85:
        background = anatomy.sample_real_background(rng, backgrounds, SIZE_PX)
    else:
        background = anatomy.sample_procedural_background(rng, SIZE_PX, spacing_mm)
    detector = sample_detector(rng, SIZE_PX, spacing_mm)
    noise = float(np.hypot(detector.noise, anatomy.estimate_relative_noise(background)))
    # Cobalt-chromium frames, which balloons expand, cast darker shadows than nitinol ones.
    min_contrast_to_noise, max_contrast = (
        (3.0, 0.8) if valve.lattice.balloon_expandable else (2.1, 0.45)
    )
    return Patient(
        valve=valve,
        second_valve=sample_second_implant(rng, valve, families) if has_second else None,
        detector=detector,
        background=background,
        hardware=hardware.render_static_hardware(rng, SIZE_PX, spacing_mm, valve.pose.centre_px),
        noise=noise,
        strut_contrast=sample_log_uniform(
            rng, np.clip(min_contrast_to_noise * noise, 0.03, 0.3), max_contrast
        ),
        edge_darkening=max(rng.uniform(-0.7, 1.4), 0),
        heartbeat_mm=rng.normal(0, 1.5, 2),
        breathing_mm=rng.normal(0, (0.7, 2.5)),
        heart_rate_hz=rng.uniform(0.9, 1.7),
        seed=int(rng.integers(2**31)),
    )


def _apply_motion(patient: Patient, valve: Implant, time_s: float) -> Implant:
    beat, pose = np.sin(2 * np.pi * patient.heart_rate_hz * time_s), valve.pose
    shift_mm = patient.heartbeat_mm * beat + patient.breathing_mm * np.sin(np.pi * time_s / 2)
    return Implant(
        valve.lattice,
        dataclasses.replace(valve.shape, expansion=valve.shape.expansion * (1 + 0.01 * beat)),
        dataclasses.replace(
            pose,
            centre_px=pose.centre_px + shift_mm / pose.spacing_mm,
            rotation_rad=pose.rotation_rad + 0.03 * beat,
        ),
    )


def render_frame(patient: Patient, stage: str, progress: float, time_s: float) -> RenderedFrame:
    """The frame that is `progress` (0 to 1) of the way through a stage.

    The label is the struts at their projected width, at least 1 pixel. Struts inside the sheath,
    behind a shutter or hidden by something dense are background.
    """
    first = _apply_motion(patient, patient.valve.advance_to_stage(stage, progress), time_s)
    valves = [] if stage == "absent" else [first]
    if patient.second_valve and stage in _RELEASED_STAGES:
        valves.append(_apply_motion(patient, patient.second_valve, time_s))
    density = patient.hardware + _render_surroundings(patient, first, stage)
    label = np.zeros(density.shape, bool)
    if valves:
        occluders = density.copy()
        for valve in valves:
            _add_struts(patient, valve, density, label)
        pixels = np.flatnonzero(label & compute_field_mask(patient.detector, label.shape))
        hidden = _find_hidden_pixels(
            patient, patient.background.flat[pixels], occluders.flat[pixels]
        )
        label = np.zeros_like(label)
        label.flat[pixels[~hidden]] = True
    rng = np.random.default_rng([patient.seed, round(1000 * time_s)])
    image = render_exposure(rng, patient.detector, patient.background, density)
    return RenderedFrame(image, label, tuple(valves))


def _add_struts(patient: Patient, valve: Implant, density: np.ndarray, label: np.ndarray) -> None:
    """Adds a valve to the density and the label, in place. Sheathed struts get no label."""
    lattice, pose, points_mm = valve.lattice, valve.pose, valve.compute_strut_points_mm()
    points = pose.project_points(points_mm)
    # A strut that points along the beam casts a shorter, darker shadow.
    true_px = np.linalg.norm(np.diff(points_mm, axis=1), axis=-1) / pose.spacing_mm
    projected_px = np.linalg.norm(np.diff(points, axis=1), axis=-1)
    darkening = np.minimum(true_px / (projected_px + 1e-6), 2.5)
    sideways = points_mm[:, 1:, 0] ** 2 / (points_mm[:, 1:, :2] ** 2).sum(axis=-1)
    darkening *= (1 + patient.edge_darkening * sideways) / (1 + patient.edge_darkening / 3)
    # Laser-cut struts are not all equally thick, and one end may be finer than the other.
    rng = np.random.default_rng(patient.seed)
    darkening *= rng.lognormal(0, 0.12, (len(points), 1))
    darkening *= np.exp(rng.normal(-0.1, 0.4) * (lattice.struts[:, 1:, 1] - 0.5))
    if lattice.balloon_expandable:  # packed struts shade each other, so they add up to less
        darkening *= 1 - rng.uniform(0, 0.5) * (1 - valve.shape.opened)

    width_px = min(lattice.strut_width_mm / pose.spacing_mm, 5.5)
    spread_px = np.hypot(np.hypot(patient.detector.blur_px, 0.3), width_px / 4)
    peak = patient.strut_contrast * max(
        1.0, np.sqrt(2 * np.pi) * spread_px / (np.pi / 4 * width_px)
    )
    if lattice.balloon_expandable and not valve.shape.opened:
        length_mm = lattice.height_mm * (1 + valve.shape.elongation)
        contrast = rng.uniform(0, 1.2) * min(patient.strut_contrast, 0.3)
        devices.add_crimped_body(density, pose, length_mm, valve.shape.crimped_mm, contrast)
    is_unsheathed, sheath_transmission = valve.compute_unsheathed_mask(), rng.uniform(0.2, 0.6)
    for relative_width in np.unique(lattice.relative_widths):
        for selected, factor, target in (
            (is_unsheathed, 1.0, label),
            (~is_unsheathed, sheath_transmission, None),
        ):
            pieces = selected & (lattice.relative_widths == relative_width)[:, None]
            if not pieces.any():
                continue
            starts, ends = points[:, :-1][pieces], points[:, 1:][pieces]
            darkness = factor * peak * np.sqrt(relative_width) * darkening[pieces]
            add_tubes(density, starts, ends, width_px * relative_width, darkness, target)


def _render_surroundings(patient: Patient, valve: Implant, stage: str) -> np.ndarray:
    """Optical density of the wires, catheters and contrast that move with the valve."""
    # A generator for each object keeps it the same whichever others are in the frame.
    generators = np.random.default_rng(patient.seed).spawn(9)
    presence_rng, wire, pigtail, calcium, system, balloon, root, arteries, surgical = generators
    has_wire, has_pigtail, has_calcium, has_surgical = presence_rng.random(4) < (
        0.6,
        0.7,
        0.5,
        0.15,
    )
    artery_probability = 0.6 if stage == "absent" else 0.12  # they are mostly filmed beforehand
    has_system, injecting, has_arteries = presence_rng.random(3) < (0.2, 0.45, artery_probability)
    lattice, pose = valve.lattice, valve.pose
    density = np.zeros((SIZE_PX, SIZE_PX), np.float32)
    annulus_mm = presence_rng.uniform(2, 12) - lattice.height_mm / 2
    delivering = stage in ("crimped", "deploying", "balloon")
    if has_wire or delivering:
        devices.add_guidewire(wire, density, pose, off_axis_mm=0.0 if delivering else 11.0)
    if has_pigtail or stage == "contrast":
        devices.add_pigtail(pigtail, density, pose)
    if has_surgical:
        diameter_mm = (
            float(lattice.interpolate_diameter_mm(np.array(0.15))) * valve.shape.expansion + 1
        )
        hardware.add_surgical_valve(surgical, density, pose, annulus_mm - 2, diameter_mm)
    elif has_calcium:
        devices.add_calcium(calcium, density, pose, annulus_mm)
    if delivering or (has_system and stage != "absent"):
        _add_delivery_system(system, density, valve)
    if lattice.balloon_expandable and stage in ("deploying", "balloon"):
        waist_mm = placement.compute_diameter_mm(lattice, valve.shape, np.linspace(0, 1, 9)).min()
        devices.add_balloon(balloon, density, pose, lattice.height_mm, waist_mm)
    if stage == "contrast" or (injecting and stage in ("absent", "crimped", "deploying")):
        devices.add_root_contrast(root, density, pose, annulus_mm)
    if has_arteries:
        density += render_coronary_tree(arteries, SIZE_PX)
    return density


def _add_delivery_system(rng: np.random.Generator, density: np.ndarray, valve: Implant) -> None:
    lattice, shape = valve.lattice, valve.shape
    if lattice.balloon_expandable:
        length_mm = lattice.height_mm * (1 + shape.elongation)
        devices.add_balloon_catheter(rng, density, valve.pose, length_mm)
        return
    edge = 1 - shape.opened if shape.outflow_first else shape.opened
    bottom_mm, edge_mm, top_mm = placement.compute_axial_position_mm(
        lattice, shape, np.array([0, edge, 1])
    )
    if shape.opened >= 1:
        capsule_mm = top_mm + 14, top_mm + 40
    elif shape.outflow_first:
        capsule_mm = bottom_mm - 6, edge_mm
    else:
        capsule_mm = edge_mm, edge_mm + lattice.height_mm + 6
    devices.add_sheath(rng, density, valve.pose, capsule_mm, min(capsule_mm[0], bottom_mm) - 3)


def _find_hidden_pixels(
    patient: Patient, background: np.ndarray, density: np.ndarray
) -> np.ndarray:
    """Which pixels could show no strut: in the noise behind something dense, or saturated."""
    detector = patient.detector
    light = background * detector.compute_transmission(density)
    signal = (light - background * detector.scatter) * patient.strut_contrast
    faint = signal < _VISIBLE_CONTRAST_TO_NOISE * patient.noise * np.sqrt(0.5 * light)
    dark = (density > _MIN_OCCLUDER_DENSITY) | (background < _BLACK_BORDER)
    saturated = light * (1 - patient.strut_contrast / 2) > detector.gain ** (-1 / detector.gamma)
    return np.asarray((faint & dark) | saturated)
