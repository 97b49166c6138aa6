"""The shapes in one cross-section: the wall, and the struts of any stent. Lengths are in mm."""

import dataclasses

import numpy as np

from thv_jax.lumen.simulator.vessel import (
    A_LINES,
    ANGLE,
    LENGTH_MM,
    Vessel,
    VesselFeature,
    compute_angle_offsets,
)
from thv_jax.utils.noise import sample_log_uniform

_FRESH_PROBABILITY = 0.45
_OVERLAP_PROBABILITY = 0.2
_STENT_EDGE_MM = 1.0  # over which a vessel takes on its stent's shape


@dataclasses.dataclass(frozen=True)
class Anatomy:
    """A cross-section as seen from the catheter's axis."""

    wall: np.ndarray  # the main vessel's radius on each A-line
    struts: np.ndarray  # [n, (angle, radius of the face towards the lumen, width)]
    stent: np.ndarray | None  # on each A-line, the radius of the contour through the inner struts


def is_fresh_stent(stent: VesselFeature) -> bool:
    """Whether `stent` has just been implanted, so that no tissue has grown over it."""
    return bool(np.random.default_rng([stent.seed, 1]).random() < _FRESH_PROBABILITY)


def _compute_lobes(vessel: Vessel, z_mm: float) -> np.ndarray:
    """Plaque that bulges in, and corners of lumen between plaques, as logarithms of the radius."""
    shape = np.zeros(A_LINES)
    for lobes in vessel.find_features(z_mm, "lobes")[:1]:
        feature_rng = np.random.default_rng(lobes.seed)
        for _ in range(feature_rng.integers(1, 5)):
            offsets = compute_angle_offsets(
                feature_rng.uniform(0, 2 * np.pi)
            ) / feature_rng.uniform(0.2, 0.6)
            height = feature_rng.uniform(-0.33, 0.25) * (1 - lobes.normalise_position(z_mm) ** 2)
            shape += height * np.exp(-(np.abs(offsets) ** feature_rng.uniform(1.3, 2)))
    return shape


def _compute_outline(vessel: Vessel, z_mm: float, stent: VesselFeature | None) -> np.ndarray:
    """The lumen's radii from its centre. A stent rounds it, and a fresh one opens it."""
    drift = vessel.compute_drift(z_mm)
    middle, length, loss = vessel.stenosis
    roughness, stent_weight = vessel.roughness, 0.0
    if stent:
        stent_weight = min(
            (1 - abs(stent.normalise_position(z_mm))) * stent.length_mm / 2 / _STENT_EDGE_MM, 1
        )
        roughness += stent_weight * (min(roughness, 0.6) - roughness)
        loss *= 1 - 0.7 * stent_weight * is_fresh_stent(stent)
    size = vessel.radius_mm * (0.85 + 0.3 * z_mm / LENGTH_MM) * (1 + 0.06 * drift[0])
    size *= 1 - loss * np.exp(-(((z_mm - middle) / length) ** 2))
    order = np.arange(2, 8)[:, None]
    harmonics = drift[1:7, None] * np.cos(order * ANGLE) + drift[7:13, None] * np.sin(order * ANGLE)
    shape = roughness * (0.26 * order**-2.2 * harmonics).sum(axis=0)
    return np.asarray(size * np.exp(shape + (1 - stent_weight) * _compute_lobes(vessel, z_mm)))


def _compute_stent_layers(
    vessel: Vessel, z_mm: float, stent: VesselFeature, outline: np.ndarray
) -> list[np.ndarray]:
    """The radii of each layer of struts from the lumen's centre, the innermost first."""
    feature_rng, drift = np.random.default_rng([stent.seed, 2]), vessel.compute_drift(z_mm)
    side = np.cos(compute_angle_offsets(stent.angle + 0.5 * drift[22]))
    if is_fresh_stent(stent):
        protrusion = feature_rng.uniform(-0.02, 0.11)  # sunk into the wall, or lying on it
        gap = (
            feature_rng.uniform(0.15, 0.6)
            * (feature_rng.random() < 0.5)
            * np.clip(drift[23] + 0.3, 0, 1)
        )
        inner = outline - protrusion - min(gap, 0.4 * outline.mean()) * ((1 + side) / 2) ** 2
    else:
        cover = min(sample_log_uniform(feature_rng, 0.05, 0.8) * np.exp(0.25 * drift[23]), 0.9)
        rounded = outline + min(cover, 0.5) * (outline.mean() - outline)
        inner = np.maximum(
            rounded + cover * (1 + feature_rng.uniform(0, 0.7) * side), outline + 0.03
        )
    overlaps = (
        feature_rng.random() < _OVERLAP_PROBABILITY and abs(stent.normalise_position(z_mm)) < 0.6
    )
    layer_distance = feature_rng.uniform(0.12, 0.4) * (
        1 + 0.3 * np.cos(compute_angle_offsets(stent.seed))
    )
    return [inner, inner + layer_distance] if overlaps else [inner]


def _sample_struts(rng: np.random.Generator, stent: VesselFeature, layer: np.ndarray) -> np.ndarray:
    """Where a frame cuts a ring of zigzags, as [n, (position x + iy, width)].

    The struts are evenly spread half way along the ring, and pair up towards its crowns, where each
    pair merges into one wide strut.
    """
    feature_rng = np.random.default_rng([stent.seed, 3])
    crowns, width = int(feature_rng.integers(5, 11)), feature_rng.uniform(0.07, 0.15)
    crown_step = 2 * np.pi / crowns
    spread = np.clip(rng.uniform(-0.03, 0.3) + rng.normal(0, 0.05, crowns), 0, 0.3) * crown_step
    middles = rng.uniform(0, crown_step) + crown_step * (
        np.arange(crowns) + rng.normal(0, 0.07, crowns)
    )
    merged = 2 * spread * layer.mean() < width + 0.1
    angles = np.concatenate([middles[merged], *((middles + s * spread)[~merged] for s in (-1, 1))])
    widths = width * rng.uniform(0.8, 1.3, len(angles))
    widths[: merged.sum()] *= rng.uniform(1, 2.6, merged.sum())
    radii = np.interp(angles, ANGLE, layer, period=2 * np.pi) + rng.normal(0, 0.012, len(angles))
    in_plane = rng.random(len(angles)) > rng.uniform(0, 0.35)  # others pass between the rings
    return np.column_stack([radii * np.exp(1j * angles), widths])[in_plane]


def _recentre_on_catheter(outline: np.ndarray, catheter: complex) -> np.ndarray:
    points = outline * np.exp(1j * ANGLE) - catheter
    view_angles = np.maximum.accumulate(np.unwrap(np.angle(points)))  # overhangs occlude the wall
    return np.asarray(np.interp(ANGLE, view_angles, np.abs(points), period=2 * np.pi))


def _compute_thrombus_height(vessel: Vessel, z_mm: float) -> np.ndarray:
    """The thrombus's height on each A-line. It is attached to the wall, so it is not lumen."""
    height = np.zeros(A_LINES)
    for clot in vessel.find_features(z_mm, "thrombus"):
        rng = np.random.default_rng(clot.seed)
        bulk = 2.5 if rng.random() < 0.3 else 1.0
        for _ in range(3):
            offsets = compute_angle_offsets(clot.angle + rng.normal(0, 0.25 * bulk))
            lump = np.exp(-((offsets / (bulk * rng.uniform(0.06, 0.25))) ** 2))
            height += (
                bulk
                * sample_log_uniform(rng, 0.04, 0.35)
                * (1 - clot.normalise_position(z_mm) ** 2)
                * lump
            )
    return height


def sample_anatomy(rng: np.random.Generator, vessel: Vessel, z_mm: float) -> Anatomy:
    """The frame at `z_mm`. `rng` gives what changes from frame to frame."""
    drift, in_guide = vessel.compute_drift(z_mm), z_mm >= vessel.guide_from_mm
    stent = None if in_guide else next(iter(vessel.find_features(z_mm, "stent")), None)
    outline = _compute_outline(vessel, z_mm, stent)
    if in_guide:
        outline = np.full(A_LINES, 0.72 + 0.3 * (vessel.seed % 5) / 4)
    outline = np.maximum(outline, vessel.catheter_mm + 0.03)
    layers = _compute_stent_layers(vessel, z_mm, stent, outline) if stent else []
    layers = [np.maximum(layer, vessel.catheter_mm + 0.03) for layer in layers]

    # The catheter mostly lies near the wall.
    catheter_angle, free_radii = vessel.seed + 1.2 * drift[13], np.min([outline, *layers], axis=0)
    clearance = np.interp(catheter_angle, ANGLE, free_radii, period=2 * np.pi) - vessel.catheter_mm
    catheter = clearance * np.clip(0.65 + 0.33 * drift[14], 0, 1.02) * np.exp(1j * catheter_angle)

    struts = np.zeros((0, 2))
    if stent:
        layer_struts = [_sample_struts(rng, stent, layer) for layer in layers]
        struts = np.concatenate(layer_struts)
        # Thin tissue drapes over struts, and a fresh stent presses grooves into the wall.
        relief = np.random.default_rng([stent.seed, 4]).uniform(-0.04, 0.08)
        touching = np.exp(-(((layers[0] - outline - 0.03) / 0.08) ** 2))
        for point in layer_struts[0][:, 0]:
            proximity = np.exp(-((compute_angle_offsets(np.angle(point)) * abs(point) / 0.13) ** 2))
            outline = outline - relief * proximity * touching

    wall = _recentre_on_catheter(outline, catheter) - (
        0 if in_guide else _compute_thrombus_height(vessel, z_mm)
    )
    # The vessel moves during a turn, which leaves a step at the seam.
    seam_step = 0.012 * drift[15] ** 3 + 0.06 * drift[15] * (vessel.seed % 7 < 2)
    wall += seam_step * compute_angle_offsets(vessel.seed // 7) / np.pi
    nearest, points = vessel.catheter_mm + 0.01, struts[:, 0] - catheter
    return Anatomy(
        np.maximum(wall, nearest).astype(np.float32),
        np.column_stack(
            [np.angle(points) % (2 * np.pi), np.maximum(abs(points), nearest), struts[:, 1].real]
        ),
        np.maximum(_recentre_on_catheter(layers[0], catheter), nearest) if layers else None,
    )
