"""Metal struts in a cross-section. Lengths are in mm."""

import dataclasses

import numpy as np

from thv_jax.lumen.simulator import console
from thv_jax.lumen.simulator.tissue import Section, compute_ramp, find_crossing_lines
from thv_jax.lumen.simulator.vessel import VesselFeature
from thv_jax.utils.noise import sample_log_uniform

# Of the display's range. A strut whose spot and shadow are both fainter is lost in the speckle.
_MIN_CONTRAST = 0.13


def _is_strut_visible(
    system: console.Console,
    section: Section,
    line: int,
    radius: float,
    spot: float,
    optical_depth: float,
) -> bool:
    """Whether a strut has enough contrast, given the light that reaches it."""
    line_section = dataclasses.replace(section, attenuation=section.attenuation[line : line + 1])
    light = console.compute_illumination(system, line_section)[0]
    face, behind = np.searchsorted(section.radius, [radius, radius + 0.2]).clip(0, len(light) - 1)
    tissue, beyond = (light[depth] * section.scatter[line, depth] for depth in (face, behind))
    echoes = np.array(
        [tissue + spot * light[face], tissue, beyond, beyond * np.exp(-optical_depth)]
    )
    levels = np.minimum(console.apply_tone_curve(system, echoes[None] + system.noise_floor)[0], 1)
    contrast = max(levels[0] - levels[1], levels[2] - levels[3])
    return bool(contrast > _MIN_CONTRAST and radius < 0.97 * section.radius[-1])


def add_struts(
    rng: np.random.Generator,
    system: console.Console,
    section: Section,
    stent: VesselFeature,
    struts: np.ndarray,
) -> np.ndarray:
    """Paints each strut that a reviewer could see, and returns their [n, (turns, radius)].

    A strut is a bright spot, which is faint if it faces away, and a shadow behind it. One that lies
    in another shadow or too deep is neither painted nor labelled.
    """
    stent_rng, painted = np.random.default_rng([stent.seed, 5]), []
    base_brightness, bloom, opacity = (
        sample_log_uniform(stent_rng, 1.2, 14),
        stent_rng.uniform(0.018, 0.04),
        stent_rng.uniform(1.5, 6),
    )
    nearest_first = struts[:, 1].argsort()
    for angle, radius, width in struts[nearest_first].tolist():
        lines, offsets = find_crossing_lines(angle, radius, width)
        middle, cover = (
            lines[np.abs(offsets).argmin()],
            max(radius - section.get_wall_radius(angle), 0),
        )
        slope = (section.get_wall_radius(angle + 0.1) - section.get_wall_radius(angle - 0.1)) / (
            0.2 * radius
        )
        face = radius + np.clip(slope + rng.normal(0, 0.2), -0.8, 0.8) * offsets * width / 2
        # Tissue scatters light round a deep strut, so its shadow weakens and its spot gains
        # contrast.
        brightness = base_brightness * sample_log_uniform(rng, 0.25, 2) * np.exp(1.5 * cover)
        if rng.random() < 0.2 and radius > section.get_wall_radius(angle) - 0.05:
            brightness, cover = 0.05 * brightness, 0.3 * cover
        optical_depth = opacity * rng.uniform(0.6, 1.2) * np.exp(-2.2 * cover)
        # The beam blurs both, the more so the narrower they are.
        sharpness = min(len(lines) / (8 * system.blur), 1)
        if not _is_strut_visible(
            system,
            section,
            middle,
            radius,
            0.5 * sharpness * brightness,
            sharpness * min(optical_depth, 2),
        ):
            continue
        painted.append((angle / (2 * np.pi), radius))
        spot = np.exp(-((offsets / rng.uniform(0.6, 1)) ** 4)) * section.make_layer(face, bloom)
        section.scatter[lines] += brightness * spot
        shadow = compute_ramp(1 - np.abs(offsets), 0.6) * section.make_layer(face + 0.06, 0.025)
        section.attenuation[lines] += optical_depth / 0.04 * shadow
        if cover < 0.15 and rng.random() < 0.2:  # a mirror-like face saturates, and repeats itself
            section.glare[middle] += sample_log_uniform(rng, 0.005, 0.2) * (rng.random() < 0.3)
            for depth_factor in rng.uniform(1.15, 2.1, rng.integers(1, 4)):
                repeat = np.exp(-2 * offsets**2) * section.make_layer(radius * depth_factor, 0.025)
                section.glare[lines] += sample_log_uniform(rng, 0.02, 0.8) * repeat
    return np.reshape(painted, (-1, 2))
