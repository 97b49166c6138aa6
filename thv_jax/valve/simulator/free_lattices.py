"""Lattices sampled from the whole grammar, without reference to any named family."""

import numpy as np

from thv_jax.utils.noise import sample_log_uniform
from thv_jax.valve.simulator import grammar
from thv_jax.valve.simulator.grammar import Row, Stack, Struts
from thv_jax.valve.simulator.lattice import Lattice, sample_crown_knot

FREE_FAMILY = "free"
_BALLOON_EXPANDABLE_PROBABILITY = 0.36


def _sample_tier(
    rng: np.random.Generator,
    count: int,
    height_mm: float,
    diameter_mm: float,
    link_probability: float,
) -> list[Row]:
    """Rings of `count` Vs that fill `height_mm`, joined at their tips or by links."""
    half_cell_mm = np.pi * diameter_mm / count / 2
    ring_height_mm = max(half_cell_mm * sample_log_uniform(rng, 0.65, 2.0), 2.4)
    bend, asymmetry = rng.uniform(-0.15, 1.0), rng.normal(0, 0.4) * (rng.random() < 0.35)
    growth, link_ratio = sample_log_uniform(rng, 0.85, 2.0), sample_log_uniform(rng, 0.2, 1.6)
    link_count = count if rng.random() < 0.7 else int(rng.choice([3, max(count // 2, 3)]))
    link_width, amplitude = rng.uniform(0.9, 1.7), 0.15 / count * (rng.random() < 0.15)
    ring_count = round(height_mm / ring_height_mm / (1 + link_probability * link_ratio))
    nested = link_probability > 0 and rng.random() < 0.25  # parallel rings form chevron cells
    rows: list[Row] = []
    for index, height in enumerate(growth ** np.linspace(0, 1, np.clip(ring_count, 1, 12))):
        if index and rng.random() < link_probability:
            link_height = height * link_ratio * rng.uniform(0.7, 1.4)
            links = grammar.make_links(link_count, link_height, link_width, amplitude)
            if nested:  # the links continue to the upper tips of the next ring
                points = links.struts.points * (1, 1 + height / link_height)
                struts = Struts(points, links.struts.relative_widths, links.struts.relative_radii)
                links = Row(struts, link_height, 0.5 / count)
            rows.append(links)
        rows.append(grammar.make_ring(count, height, bend, 1.0, asymmetry * (-1) ** index))
    scale = height_mm / sum(row.height for row in rows)
    return [Row(row.struts, scale * row.height, row.phase_shift) for row in rows]


def _sample_rows(
    rng: np.random.Generator, count: int, height_mm: float, diameter_mm: float, on_balloon: bool
) -> list[Row]:
    """One to three tiers. As in real valves, those nearer to the outflow are more open."""
    tier_count = int(rng.choice([1, 2, 2] if height_mm < 28 else [1, 1, 2, 2, 2, 3]))
    heights_mm = rng.uniform(0.6, 1.4, tier_count)
    heights_mm *= height_mm / heights_mm.sum()
    rows: list[Row] = []
    width = 1.0
    for index, tier_mm in enumerate(heights_mm):
        if index:
            divisors = [n for n in range(3, count + 1) if count % n == 0]
            if rng.random() >= (0.7 if on_balloon else 0.3):
                count = int(rng.choice(divisors))
            width *= rng.uniform(0.9, 1.5)
            if rng.random() < (0.8 if on_balloon else 0.4):
                link_mm = tier_mm * rng.uniform(0.15, 0.65)
                rows.append(grammar.make_links(count, link_mm, width * rng.uniform(1.0, 1.6)))
                tier_mm -= link_mm
        if not on_balloon and index == 0 and rng.random() < 0.1:
            twist = tier_mm / (np.pi * diameter_mm) * rng.uniform(0.6, 1.6)
            tier = [grammar.make_braid(count * (1 + (count < 12)), tier_mm, twist)]
        elif 0 < index == tier_count - 1 and count <= 6 and rng.random() < 0.45:
            tier = [grammar.make_arches(rng, count, tier_mm)]
        else:
            link_probability = rng.choice([0, 0.5, 1] if on_balloon else [0, 0, 0, 0, 0.4, 1])
            tier = _sample_tier(rng, count, tier_mm, diameter_mm, link_probability)
        rows += [grammar.scale_width(row, width) for row in tier]
    return rows


def _cut_access_openings(rng: np.random.Generator, stack: Stack) -> Struts:
    """The stack's struts without those in three diamond-shaped coronary access windows."""
    boundary = len(stack.levels) * 3 // 5
    revolutions, levels = stack.struts.points.mean(axis=1).T
    angular = np.abs((3 * (revolutions - stack.phases[boundary]) + 0.5) % 1 - 0.5)
    axial = np.abs(levels - stack.levels[boundary])
    return stack.struts.select(angular / rng.uniform(0.15, 0.3) + axial / 0.17 > 1)


def _sample_attachments(
    rng: np.random.Generator, stack: Stack, count: int, height_mm: float, on_balloon: bool
) -> list[Struts]:
    levels, phases, crown = stack.levels, stack.phases, stack.levels[-1]
    groups = [grammar.attach_markers(rng)] if rng.random() < 0.6 else []
    if crown < 1:
        groups.append(grammar.attach_tabs(rng, int(rng.choice([2, 3, 3, 6])), crown, phases[-1]))
    if rng.random() < 0.45:  # commissure posts
        low = crown * rng.uniform(0.35, 0.75)
        high = min(low + sample_log_uniform(rng, 2.5, 14) / height_mm, crown)
        groups.append(grammar.attach_posts(3, low, high, rng.choice(phases), rng.uniform(1.5, 3.5)))
    if rng.random() < 0.2:  # junctions that are welded, or wider than the struts
        half_length, width = rng.uniform(0.2, 0.7) / height_mm, rng.uniform(1.3, 2.0)
        groups += [
            grammar.attach_posts(count, level - half_length, level + half_length, phase, width)
            for level, phase in zip(levels[1:-1], phases[1:-1], strict=True)
            if level < crown / 2 or on_balloon
        ]
    if not on_balloon and rng.random() < 0.3:  # locators that clasp the native leaflets
        arms = grammar.scale_width(grammar.make_arches(rng, 3, 1.0), rng.uniform(1, 2))
        root, tip = crown * rng.uniform((0.55, 0.12), (0.95, 0.4))
        groups.append(grammar.attach_arms(arms, root, tip, phases[-1], rng.uniform(0, 0.15)))
        if rng.random() < 0.5:
            phase = phases[-1] + 1 / 6
            groups.append(grammar.attach_posts(3, tip, tip + 1 / height_mm, phase, 3.0))
    if not on_balloon and rng.random() < 0.15:  # an anchoring crown that protrudes from the wall
        root, ring = crown * rng.uniform(0.2, 0.45), grammar.make_ring(count, 1.0, rng.random())
        tip = root + rng.uniform(3, 6) / height_mm
        groups.append(grammar.attach_arms(ring, root, tip, phases[0], rng.uniform(0.05, 0.2)))
    return groups


def _sample_profile(
    rng: np.random.Generator, inflow_mm: float, height_mm: float, on_balloon: bool
) -> tuple[tuple[float, float], ...]:
    """(level, diameter in mm) knots. A taller frame deviates further from a cylinder."""
    deviation = 0.3 if on_balloon else min(height_mm / inflow_mm / 1.5, 1.0)
    waist_mm = inflow_mm * (1 - deviation * rng.uniform(-0.08, 0.36))
    waist = (rng.uniform(0.15, 0.55), waist_mm)
    outflow_mm = min(waist_mm * (1 + deviation * rng.uniform(-0.12, 0.75)), 48.0)
    if on_balloon or rng.random() < 0.3:
        return (0.0, inflow_mm), waist, (1.0, outflow_mm)
    shoulder = (rng.uniform(waist[0] + 0.25, 0.9), outflow_mm)
    return (0.0, inflow_mm), waist, shoulder, sample_crown_knot(rng, outflow_mm)


def sample_free_lattice(rng: np.random.Generator) -> Lattice:
    """A valve frame of any cell count, row structure, strut width and profile."""
    on_balloon = rng.random() < _BALLOON_EXPANDABLE_PROBABILITY
    inflow_mm = rng.uniform(19, 32) if on_balloon else rng.uniform(21, 40)
    aspect = rng.uniform(0.58, 1.15) if on_balloon else rng.uniform(0.7, 2.1)
    height_mm = float(np.clip(inflow_mm * aspect, 14, 60))
    # Three leaflets make most counts multiples of 3.
    count = int(rng.choice([6, 8, 9, 9, 10, 12, 12, 12, 15, 15, 16, 18, 24]))
    crown = 1.0 if on_balloon or rng.random() < 0.35 else 1 - rng.uniform(1.8, 4) / height_mm
    stack = grammar.stack_rows(_sample_rows(rng, count, height_mm, inflow_mm, on_balloon), crown)
    has_windows = not on_balloon and len(stack.levels) > 7 and rng.random() < 0.2
    wires = grammar.concatenate_struts(
        _cut_access_openings(rng, stack) if has_windows else stack.struts,
        *_sample_attachments(rng, stack, count, height_mm, on_balloon),
    )
    width_mm = (
        sample_log_uniform(rng, 0.28, 0.8) if on_balloon else sample_log_uniform(rng, 0.2, 0.7)
    )
    return Lattice(
        FREE_FAMILY,
        wires,
        min(width_mm, 8 / count),  # wider struts could not be crimped
        height_mm,
        _sample_profile(rng, inflow_mm, height_mm, on_balloon),
        on_balloon,
        crown,
        outflow_first=not on_balloon and rng.random() < 0.15,
    )


def sample_stent_rows(
    rng: np.random.Generator, diameter_mm: float, length_mm: float, linked: bool
) -> list[Row]:
    """Identical rings along a vascular stent: separate, or if `linked` joined as a valve's are."""
    count = int(rng.integers(5, 11))
    ring_mm = np.pi * diameter_mm / count * rng.uniform(0.6, 1.4)
    gap_mm = ring_mm * rng.uniform(0.1, 0.7) * (not linked or rng.random() < 0.6)
    ring = grammar.make_ring(count, ring_mm, rng.uniform(-0.3, 0.6))
    links = grammar.make_links(int(rng.integers(1, 4)) if linked else 0, gap_mm)
    if not linked and rng.random() < 0.7:  # in phase, rather than tip to tip
        links = Row(links.struts, gap_mm, 0.5 / count)
    ring_count = max(round(length_mm / (ring_mm + gap_mm)), 2)
    return ([ring, links] * ring_count)[:-1] if gap_mm else [ring] * ring_count
