"""Metal and plastic that is not a transcatheter valve. Each function adds optical density in place.

Much of it is made of thin wire or mesh, so it provides hard negatives.
"""

import cv2
import numpy as np

from thv_jax.utils.noise import sample_log_uniform
from thv_jax.valve.simulator import grammar
from thv_jax.valve.simulator.free_lattices import sample_stent_rows
from thv_jax.valve.simulator.placement import Pose
from thv_jax.valve.simulator.tubes import add_band, add_path, add_tubes, interpolate_spline


def _to_unit_vector(heading: float) -> np.ndarray:
    return np.array([np.cos(heading), np.sin(heading)])


def _sample_path(
    rng: np.random.Generator, start: np.ndarray, heading: float, length_px: float, bend: float
) -> np.ndarray:
    """A path whose heading drifts by about `bend` radians in each sixth of its length."""
    drift = np.interp(np.linspace(0, 6, 48), np.arange(7), np.cumsum(rng.normal(0, bend, 7)))
    steps = np.stack([np.cos(heading + drift), np.sin(heading + drift)], axis=1)
    return np.asarray(start + np.cumsum(steps, axis=0) * length_px / 48)


def _resample_path(path: np.ndarray, step_px: float) -> tuple[np.ndarray, np.ndarray]:
    """Points at even steps along a path, and the unit vector across the path at each."""
    along = np.append(0, np.cumsum(np.linalg.norm(np.diff(path, axis=0), axis=1)))
    positions = np.linspace(0, along[-1], max(round(along[-1] / step_px), 3))
    points = np.column_stack([np.interp(positions, along, axis) for axis in path.T])
    tangents = np.gradient(points, axis=0)
    return points, tangents[:, ::-1] * (-1, 1) / np.linalg.norm(tangents, axis=1, keepdims=True)


def _add_lead(
    rng: np.random.Generator, density: np.ndarray, px_per_mm: float, _: np.ndarray
) -> None:
    """A wire, catheter or lead. Some are as thin and faint as struts."""
    size, heading = len(density), rng.uniform(0, 2 * np.pi)
    start = size * (rng.uniform(0.2, 0.8, 2) - 0.6 * _to_unit_vector(heading))
    path = _sample_path(rng, start, heading, rng.uniform(0.7, 1.6) * size, rng.uniform(0.1, 0.6))
    width_px = sample_log_uniform(rng, 0.35, 2.2) * px_per_mm
    bore = rng.choice([0.0, 0.65]) if width_px > 4 else 0.0
    add_shape = add_band if width_px > 8 else add_path
    add_shape(density, path, width_px, sample_log_uniform(rng, 0.08, 0.9), bore)
    if rng.random() < 0.4:  # pacing electrodes
        for electrode in (path[-2:], path[-6:-4]):
            add_band(
                density, electrode, max(width_px * 1.3, 1.5 * px_per_mm), rng.uniform(0.5, 1.5)
            )
    if rng.random() < 0.12:  # a defibrillator's coil
        add_band(
            density, path[-20:-7], 2.8 * px_per_mm, rng.uniform(0.5, 1.5), rng.choice([0, 0.4])
        )


def _add_sternal_wires(
    rng: np.random.Generator, density: np.ndarray, px_per_mm: float, valve_px: np.ndarray
) -> None:
    column, peak = valve_px[0] + rng.normal(0, 20) * px_per_mm, rng.uniform(0.3, 1.5)
    crossings, loops = [(1, 1), (1, 2), (2, 1)][rng.integers(3)]  # single, double or crossed
    angle = np.linspace(0, 2 * np.pi * loops, 8 * loops + 1)
    for row in np.arange(rng.uniform(0, 80), len(density), rng.uniform(18, 32) * px_per_mm):
        across, down = rng.uniform((6, 2), (14, 7)) * (1, crossings)
        loop_mm = np.stack([across * np.cos(crossings * angle), down * np.sin(angle + 0.8)], 1)
        twist_mm = loop_mm[-1] + np.cumsum(rng.normal((0.4, 1.2), 0.9, (5, 2)), axis=0)
        points_mm = np.concatenate([loop_mm + rng.normal(0, 0.8, loop_mm.shape), twist_mm])
        add_path(
            density,
            interpolate_spline(points_mm * px_per_mm + (column, row), 64),
            0.8 * px_per_mm,
            peak,
        )


def _add_clips(
    rng: np.random.Generator, density: np.ndarray, px_per_mm: float, valve_px: np.ndarray
) -> None:
    for _ in range(rng.integers(2, 10)):
        clip = _sample_path(
            rng, valve_px + rng.normal(0, 80, 2), rng.uniform(0, 7), 4 * px_per_mm, 0.1
        )
        add_path(density, clip[::12], 0.7 * px_per_mm, rng.uniform(0.4, 1.2))


def _add_loop(
    rng: np.random.Generator, density: np.ndarray, px_per_mm: float, _: np.ndarray
) -> None:
    """An annuloplasty ring, or slack in a lead."""
    heading, around_mm = rng.uniform(0, 2 * np.pi), rng.uniform(8, 20, 2)
    angle = np.linspace(0, rng.uniform(1.4, 2) * np.pi, 48)
    loop_mm = around_mm * np.stack([np.cos(angle), np.sin(angle + heading)], axis=1)
    loop = loop_mm * px_per_mm + rng.uniform(0.15, 0.85, 2) * len(density)
    add_path(
        density,
        loop,
        sample_log_uniform(rng, 0.4, 2) * px_per_mm,
        sample_log_uniform(rng, 0.1, 0.9),
    )


def _add_electronics(
    rng: np.random.Generator, density: np.ndarray, ends: np.ndarray, width_px: float
) -> None:
    """A dense shell between two points, with the small parts and tracks of a circuit in it."""
    add_band(density, ends, width_px, rng.uniform(0.4, 1.6), rng.uniform(0.7, 0.9))
    points, across = _resample_path(ends, width_px * rng.uniform(0.08, 0.3))
    half_width = across * width_px * rng.uniform(0.05, 0.33, (len(points), 1))
    add_tubes(
        density,
        points - half_width,
        points + half_width,
        min(width_px / 12, 5),
        rng.uniform(0.1, 0.6),
    )
    for side in rng.uniform(-0.3, 0.3, rng.integers(5)):
        track = ends + side * width_px * across[0]
        add_band(density, track, width_px * rng.uniform(0.03, 0.3), rng.uniform(0.1, 0.5))


def _add_echo_probe(
    rng: np.random.Generator, density: np.ndarray, px_per_mm: float, valve_px: np.ndarray
) -> None:
    """A transoesophageal probe. Its head often covers a rim of the valve."""
    heading, width_px = rng.normal(-np.pi / 2, 0.35), rng.uniform(10, 15) * px_per_mm
    tip = valve_px + rng.normal((0, -14), 16) * px_per_mm
    neck = tip + rng.uniform(10, 18) * px_per_mm * _to_unit_vector(heading)
    _add_electronics(rng, density, np.array([tip, neck]), width_px)
    shaft = _sample_path(
        rng, neck + width_px / 2 * _to_unit_vector(heading), heading, len(density), 0.15
    )
    add_band(density, shaft, 0.8 * width_px, rng.uniform(0.5, 2.0))
    joints, across = _resample_path(shaft, rng.uniform(2.5, 5) * px_per_mm)
    half_width = 0.38 * width_px * across
    add_tubes(
        density, joints - half_width, joints + half_width, min(px_per_mm, 4), rng.uniform(-0.4, 0.4)
    )


def _add_implant(
    rng: np.random.Generator, density: np.ndarray, px_per_mm: float, _: np.ndarray
) -> None:
    """A pacemaker's can, or something as slim as a leadless pacemaker or a pump."""
    start = rng.uniform(0.05, 0.95, 2) * len(density)
    ends = np.array(
        [start, start + rng.uniform(8, 25) * px_per_mm * _to_unit_vector(rng.uniform(0, 7))]
    )
    _add_electronics(rng, density, ends, rng.choice([5.0, 7.0, 32.0]) * px_per_mm)


def _add_wide_sheath(
    rng: np.random.Generator, density: np.ndarray, px_per_mm: float, valve_px: np.ndarray
) -> None:
    """A sheath in the descending aorta, or a cannula. Its wall may be braided or coiled."""
    heading = rng.normal(np.pi / 2, 0.25) if rng.random() < 0.75 else rng.uniform(0, 2 * np.pi)
    start = (
        valve_px + rng.normal(0, 25, 2) * px_per_mm - len(density) * 0.7 * _to_unit_vector(heading)
    )
    path = _sample_path(rng, start, heading, 1.5 * len(density), 0.07)
    width_px, peak = rng.uniform(3.5, 9) * px_per_mm, sample_log_uniform(rng, 0.05, 0.5)
    add_band(density, path, width_px, peak, rng.uniform(0.5, 0.9))
    points, across = _resample_path(path, max(rng.uniform(0.7, 2) * px_per_mm, 3))
    for side in rng.uniform(-0.35, 0.35, rng.integers(4)):  # wires inside it
        add_band(
            density, points + side * width_px * across, 0.8 * px_per_mm, rng.uniform(0.05, 0.4)
        )
    left, right = points - across * width_px / 2, points + across * width_px / 2
    lead, strands = int(rng.integers(1, 4)), np.zeros(density.shape, np.uint8)
    for starts, ends in ((left, right), (right, left))[: rng.integers(3)]:
        lines = np.rint(16 * np.stack([starts[:-lead], ends[lead:]], axis=1)).astype(np.int32)
        cv2.polylines(strands, list(lines), False, 255, 1, cv2.LINE_AA, 4)
    density += strands * np.float32(sample_log_uniform(rng, 0.03, 0.2) / 255)


def _add_cannula(
    rng: np.random.Generator, density: np.ndarray, px_per_mm: float, valve_px: np.ndarray
) -> None:
    """A tube with a coil in its wall, which may be interrupted where it has side holes."""
    heading = rng.uniform(0, 2 * np.pi)
    path = _sample_path(
        rng, valve_px + rng.normal(0, 35, 2) * px_per_mm, heading, len(density), 0.15
    )
    points, across = _resample_path(path, max(rng.uniform(0.5, 1.2) * px_per_mm, 2.5))
    revolution_count = int(rng.integers(8, 25))
    wound = (
        np.arange(len(points)) % (revolution_count + rng.integers(2) * rng.integers(4, 14))
        < revolution_count
    )
    half_width = across[wound] * rng.uniform(2.5, 5) * px_per_mm
    starts, ends = points[wound] - half_width, points[wound] + half_width
    add_tubes(density, starts, ends, min(0.4 * px_per_mm, 3), sample_log_uniform(rng, 0.15, 0.9))


def _add_bundle(
    rng: np.random.Generator, density: np.ndarray, px_per_mm: float, _: np.ndarray
) -> None:
    """Cables or wires that run together, cross and fan out."""
    size, heading = len(density), rng.uniform(0, 2 * np.pi)
    start = size * (rng.uniform(0.1, 0.9, 2) - 0.7 * _to_unit_vector(heading))
    spine, across = _resample_path(_sample_path(rng, start, heading, 1.5 * size, 0.15), size / 3)
    spread_px, width_px = (
        sample_log_uniform(rng, 2, 10) * px_per_mm,
        sample_log_uniform(rng, 0.4, 1.5) * px_per_mm,
    )
    peak = sample_log_uniform(rng, 0.06, 0.5)
    for _cable in range(rng.integers(3, 8)):
        path = interpolate_spline(spine + across * rng.normal(0, spread_px, (len(spine), 1)))
        add_band(density, path, width_px, peak * rng.uniform(0.6, 1.3))


def _add_pump(
    rng: np.random.Generator, density: np.ndarray, px_per_mm: float, _: np.ndarray
) -> None:
    """A heart pump's motor, and the short cage of straight bars through which the blood leaves."""
    along, start = (
        _to_unit_vector(rng.uniform(0, 2 * np.pi)),
        rng.uniform(0.1, 0.9, 2) * len(density),
    )
    across, radius_px = along[::-1] * (1, -1), rng.uniform(2.2, 3.5) * px_per_mm
    motor = np.array([start - rng.uniform(10, 22) * px_per_mm * along, start - radius_px * along])
    add_band(density, motor, 2 * radius_px, rng.uniform(0.8, 2))
    bars = start + np.outer(np.cos(np.arange(5) * 1.26 + rng.random()), across) * radius_px
    end = rng.uniform(6, 12) * px_per_mm * along
    add_tubes(density, bars, bars + end, min(0.6 * px_per_mm, 5), rng.uniform(0.2, 0.7))
    cannula = _sample_path(rng, start + end, float(np.arctan2(*along[::-1])), 60 * px_per_mm, 0.15)
    add_band(density, cannula, 2 * radius_px, sample_log_uniform(rng, 0.03, 0.2), 0.8)


def _project_onto_path(
    points: np.ndarray, path: np.ndarray, radius_px: float, tilt: float, roll: float
) -> np.ndarray:
    """Pixels of grammar `points` [..., 2] on a tube of `radius_px` around `path`."""
    centres, normals = _resample_path(path, radius_px)
    angle, levels = 2 * np.pi * points[..., 0] + roll, np.linspace(0, 1, len(centres))
    x, y, normal_x, normal_y = (
        np.interp(points[..., 1], levels, values) for values in (*centres.T, *normals.T)
    )
    across, along = radius_px * np.cos(angle), tilt * radius_px * np.sin(angle)
    return np.stack(
        [x + across * normal_x + along * normal_y, y + across * normal_y - along * normal_x], -1
    )


def _add_stent(
    rng: np.random.Generator,
    density: np.ndarray,
    path: np.ndarray,
    radius_px: float,
    struts: grammar.Struts,
    width_px: float,
    peak: float,
) -> None:
    points = _project_onto_path(
        struts.points[:, ::2], path, radius_px, rng.normal(0, 0.25), rng.uniform(0, 2 * np.pi)
    )
    for width in np.unique(struts.relative_widths):
        group = points[struts.relative_widths == width]
        starts, ends = group[:, :-1].reshape(-1, 2), group[:, 1:].reshape(-1, 2)
        add_tubes(density, starts, ends, width * width_px, width * peak)


def _add_stent_graft(
    rng: np.random.Generator, density: np.ndarray, px_per_mm: float, _: np.ndarray
) -> None:
    """A tube at least four diameters long, with markers. An iliac graft has a second limb."""
    heading, centre = rng.uniform(0, 2 * np.pi), rng.uniform(0.1, 0.9, 2) * len(density)
    diameter_mm = rng.uniform(10, 38)
    length_mm = rng.uniform(max(90, 4 * diameter_mm), 220)
    stack = grammar.stack_rows(
        sample_stent_rows(rng, diameter_mm, length_mm, linked=rng.random() < 0.3)
    )
    markers = [
        grammar.attach_posts(int(rng.integers(1, 5)), level, level + 1.5 / length_mm, 0.0, 2.5)
        for level in (0.01, rng.uniform(0.1, 0.9), 0.98)
    ]
    struts = grammar.concatenate_struts(stack.struts, *markers)
    width_px, peak = min(rng.uniform(0.3, 0.55) * px_per_mm, 4), sample_log_uniform(rng, 0.1, 0.7)
    start = centre - length_mm * px_per_mm / 2 * _to_unit_vector(heading)
    for _limb in range(1 + (diameter_mm < 18 and rng.random() < 0.5)):
        path = _sample_path(rng, start, heading, length_mm * px_per_mm, 0.15)
        _add_stent(rng, density, path, diameter_mm * px_per_mm / 2, struts, width_px, peak)


def _add_coronary_stent(
    rng: np.random.Generator, density: np.ndarray, px_per_mm: float, valve_px: np.ndarray
) -> None:
    """A faint mesh, half as wide as a crimped valve and without its catheter."""
    diameter_mm, length_mm = rng.uniform(2.5, 4), rng.uniform(12, 35)
    start = valve_px + rng.normal(0, 25, 2) * px_per_mm
    path = _sample_path(rng, start, rng.uniform(0, 2 * np.pi), length_mm * px_per_mm, 0.15)
    struts = grammar.stack_rows(sample_stent_rows(rng, diameter_mm, length_mm, linked=True)).struts
    peak = sample_log_uniform(rng, 0.06, 0.3)
    _add_stent(rng, density, path, diameter_mm * px_per_mm / 2, struts, 0.1 * px_per_mm, peak)


def _add_mechanical_valve(
    rng: np.random.Generator, density: np.ndarray, px_per_mm: float, valve_px: np.ndarray
) -> None:
    """A ring of some depth around two leaflets, which are lines when parallel to the beam."""
    rotation, tilt, roll = rng.uniform((0, -1.4, 0), (2 * np.pi, 1.4, 2 * np.pi))
    pose = Pose(valve_px + rng.normal(0, 30, 2) * px_per_mm, 1 / px_per_mm, rotation, tilt, roll)
    radius_mm, angle = rng.uniform(10, 15), np.linspace(0, 2 * np.pi, 49)
    ring = pose.project_points(
        radius_mm * np.column_stack([np.cos(angle), np.sin(angle), 0 * angle])
    )
    add_band(
        density,
        ring,
        sample_log_uniform(rng, 0.8, 4) * px_per_mm,
        sample_log_uniform(rng, 0.15, 1.0),
    )
    width_px, peak = rng.uniform(0.7, 1.5) * px_per_mm, sample_log_uniform(rng, 0.08, 0.6)
    for side in (-1, 1):
        leaflet = pose.project_planar_points(
            np.array([(1.5 * side, -3), (rng.uniform(2, 9) * side, 8)])
        )
        add_band(density, leaflet, width_px, peak)


def _add_electrode_snaps(
    rng: np.random.Generator, density: np.ndarray, px_per_mm: float, _: np.ndarray
) -> None:
    """The rings of ECG electrodes, each with its cable."""
    angle = np.linspace(0, 2 * np.pi, 25)
    circle = np.column_stack([np.cos(angle), np.sin(angle)]) * rng.uniform(1.5, 4.5) * px_per_mm
    for centre in rng.uniform(0, len(density), (rng.integers(1, 4), 2)):
        peak = sample_log_uniform(rng, 0.15, 1.0)
        add_band(density, centre + circle, rng.uniform(0.6, 2.5) * px_per_mm, peak)
        cable = _sample_path(rng, centre + circle[0], rng.normal(0, 0.7), len(density), 0.3)
        add_band(density, cable, rng.uniform(0.5, 1.5) * px_per_mm, peak * rng.uniform(0.1, 0.6))


def add_surgical_valve(
    rng: np.random.Generator, density: np.ndarray, pose: Pose, base_mm: float, diameter_mm: float
) -> None:
    """A sewing ring at `base_mm` on the pose's axis, a wire form with three posts, or both."""
    angle, px_per_mm = np.linspace(0, 2 * np.pi, 73), 1 / pose.spacing_mm
    posts = (1 - np.abs(np.sin(1.5 * (angle + pose.roll_rad)))) ** rng.uniform(1, 2)
    posts = np.convolve(np.pad(posts[:-1], (2, 3), "wrap"), np.full(5, 0.2), "valid")
    has_ring, has_wire = [(True, False), (False, True), (True, True)][rng.integers(3)]
    for present, rise_mm, width_mm in (
        (has_ring, rng.uniform(0, 4), sample_log_uniform(rng, 0.5, 3)),
        (has_wire, rng.uniform(10, 17), rng.uniform(0.5, 1.0)),
    ):
        circle = diameter_mm / 2 * np.array([np.cos(angle), np.sin(angle)])
        path = pose.project_points(np.column_stack([*circle, base_mm + rise_mm * posts]))
        if present:
            add_path(density, path, width_mm * px_per_mm, sample_log_uniform(rng, 0.15, 1.0))


def _add_other_surgical_valve(
    rng: np.random.Generator, density: np.ndarray, px_per_mm: float, valve_px: np.ndarray
) -> None:
    rotation, tilt, roll = rng.uniform((0, -1.3, 0), (2 * np.pi, 1.3, 2 * np.pi))
    pose = Pose(valve_px + rng.normal(0, 25, 2) * px_per_mm, 1 / px_per_mm, rotation, tilt, roll)
    add_surgical_valve(rng, density, pose, 0.0, rng.uniform(20, 32))


# Each kind of hardware, with the fraction of patients who have it.
_HARDWARE = (
    (_add_lead, 0.7),
    (_add_lead, 0.45),
    (_add_lead, 0.2),
    (_add_sternal_wires, 0.2),
    (_add_clips, 0.15),
    (_add_loop, 0.1),
    (_add_echo_probe, 0.22),
    (_add_implant, 0.1),
    (_add_wide_sheath, 0.35),
    (_add_cannula, 0.07),
    (_add_bundle, 0.12),
    (_add_pump, 0.05),
    (_add_other_surgical_valve, 0.08),
    (_add_stent_graft, 0.07),
    (_add_coronary_stent, 0.07),
    (_add_mechanical_valve, 0.05),
    (_add_electrode_snaps, 0.08),
)


def render_static_hardware(
    rng: np.random.Generator, size: int, spacing_mm: float, valve_px: np.ndarray
) -> np.ndarray:
    """The optical density of the hardware that does not move. Much of it is near the valve."""
    density = np.zeros((size, size), np.float32)
    for add_hardware, probability in _HARDWARE:
        if rng.random() < probability:
            add_hardware(rng, density, 1 / spacing_mm, valve_px)
    return np.maximum(density, 0)
