"""A valve frame, and the named families of the grammar. None is any manufacturer's design."""

import dataclasses
from collections.abc import Callable

import numpy as np

from thv_jax.valve.simulator import grammar
from thv_jax.valve.simulator.grammar import Struts, concatenate_struts, stack_rows


@dataclasses.dataclass(frozen=True)
class Lattice:
    """A fully expanded frame. Level runs from 0 at the inflow to 1 at the outflow."""

    family: str
    wires: Struts
    strut_width_mm: float
    height_mm: float
    knots: tuple[tuple[float, float], ...]  # (level, diameter in mm)
    balloon_expandable: bool = False
    crown: float = 1.0  # the level at which the cells end; only tabs reach beyond
    outflow_first: bool = False  # the end that leaves the sheath first

    @property
    def struts(self) -> np.ndarray:
        """[strut, point, (revolutions around the axis, level)]."""
        return self.wires.points

    @property
    def relative_widths(self) -> np.ndarray:
        """[strut], width relative to `strut_width_mm`."""
        return self.wires.relative_widths

    def interpolate_diameter_mm(self, level: np.ndarray) -> np.ndarray:
        """The diameter at each level, interpolated smoothly between the knots."""
        levels, diameters = np.array(self.knots).T
        index = np.interp(level, levels, np.arange(len(levels)))
        eased = index - 0.7 * np.sin(2 * np.pi * index) / (2 * np.pi)
        return np.asarray(np.interp(eased, np.arange(len(levels)), diameters))


def sample_crown_knot(rng: np.random.Generator, widest_mm: float) -> tuple[float, float]:
    """The last knot. It may lie past the frame's end, whose tips then still curve inwards."""
    level = rng.uniform(1.0, 1.2)
    return level, widest_mm * rng.uniform(1.4 - 0.6 * level, 1.04)


def _sample_hourglass(rng: np.random.Generator) -> Lattice:
    count, ring_count = int(rng.choice([12, 15, 15])), int(rng.integers(6, 13))
    inflow, crown = rng.uniform(21, 34), rng.uniform(0.92, 0.96)
    rows = grammar.make_diamonds(rng, count, ring_count, 1.0, rng.uniform(1.0, 2.4))
    cells = stack_rows(rows, crown)
    tabs = grammar.attach_tabs(rng, int(rng.choice([2, 2, 3])), crown, cells.phases[-1])
    waist = (rng.uniform(0.2, 0.55), min(inflow * rng.uniform(0.7, 1.0), 26.0))
    outflow = rng.uniform(28, 38)
    shoulder = (rng.uniform(max(0.62, waist[0] + 0.2), 0.88), outflow)
    knots = ((0.0, inflow), waist, shoulder, sample_crown_knot(rng, outflow))
    wires = concatenate_struts(cells.struts, tabs, grammar.attach_markers(rng))
    return Lattice(
        "hourglass", wires, rng.uniform(0.25, 0.55), rng.uniform(42, 57), knots, crown=crown
    )


def _sample_barrel(rng: np.random.Generator) -> Lattice:
    count, ring_count = int(rng.choice([6, 9, 9, 12])), int(rng.integers(4, 8))
    inflow, crown = rng.uniform(22, 31), 0.95
    rows = grammar.make_diamonds(rng, count, ring_count, 1.0, rng.uniform(0.9, 2.4))
    cells = stack_rows(rows, crown)
    bulge = (rng.uniform(0.6, 0.85), inflow * rng.uniform(1.0, 1.65))
    waist = (rng.uniform(0.15, 0.45), inflow * rng.uniform(0.88, 1.0))
    knots = ((0.0, inflow), waist, bulge, sample_crown_knot(rng, bulge[1]))
    tabs = grammar.attach_tabs(rng, 3, crown, cells.phases[-1])
    wires = concatenate_struts(cells.struts, tabs, grammar.attach_markers(rng))
    return Lattice(
        "barrel", wires, rng.uniform(0.35, 0.65), rng.uniform(32, 52), knots, crown=crown
    )


def _sample_open_arch(rng: np.random.Generator) -> Lattice:
    count, ring_count = int(rng.choice([12, 15, 18])), int(rng.integers(3, 6))
    inflow, top, post_top = rng.uniform(24, 32), rng.uniform(0.3, 0.45), rng.uniform(0.52, 0.62)
    arches = grammar.make_arches(rng, 3, 1 - post_top)
    rows = [
        *grammar.make_diamonds(rng, count, ring_count, top, rng.uniform(0.9, 1.4)),
        grammar.make_links(3, post_top - top, rng.uniform(1.2, 2.4)),
        grammar.scale_width(arches, rng.uniform(0.85, 1.4)),
    ]
    waist = (top * 0.6, inflow * rng.uniform(0.8, 0.95))
    knots = (
        (0.0, inflow),
        waist,
        (top, inflow * rng.uniform(0.95, 1.15)),
        (post_top, inflow * 0.92),
        (1.0, rng.uniform(22, 38)),
    )
    wires, width_mm = stack_rows(rows).struts, rng.uniform(0.3, 0.55)
    return Lattice("open_arch", wires, width_mm, rng.uniform(42, 58), knots, outflow_first=True)


def _sample_short_cylinder(rng: np.random.Generator, family: str, wires: Struts) -> Lattice:
    diameter = rng.uniform(20, 31)
    outflow = diameter * rng.uniform(0.94, 1.12)
    waist = (rng.uniform(0.3, 0.6), min(diameter, outflow) * rng.uniform(0.86, 1.01))
    height_mm = max(14.0, diameter * rng.uniform(0.6, 1.0))
    knots = ((0.0, diameter), waist, (1.0, outflow))
    return Lattice(family, wires, rng.uniform(0.3, 0.6), height_mm, knots, True)


def _sample_hexagonal(rng: np.random.Generator) -> Lattice:
    count, row_count = int(rng.choice([6, 9, 9, 12, 12, 15])), int(rng.choice([1, 2, 2, 3, 3]))
    heights = rng.uniform(0.7, 1.4, 2 * row_count + 1)
    heights[-2] *= rng.uniform(1, 2.5)  # the outflow's cells are the most open
    bend, link_width = rng.uniform(0, 0.5), rng.uniform(1.0, 1.4)
    rows = [
        grammar.make_links(count, h, link_width) if i % 2 else grammar.make_ring(count, h, bend)
        for i, h in enumerate(heights)
    ]
    return _sample_short_cylinder(rng, "hexagonal", stack_rows(rows).struts)


def _sample_zigzag(rng: np.random.Generator) -> Lattice:
    """Small cells at the inflow under one row of tall, open ones."""
    count, ring_count = int(rng.choice([9, 12, 12, 12])), int(rng.choice([1, 2, 2, 3, 3, 3, 4]))
    top, link_top = rng.uniform(0.45, 0.66), rng.uniform(0.8, 0.9)
    # Half of them start with a row of hexagons: a ring and short links.
    ring_top, base = rng.uniform((0.1, 0.2), (0.15, 0.3)) * (rng.random() < 0.5)
    cells = grammar.make_diamonds(rng, count, ring_count, top - base, 1.0)
    base_rows = [
        grammar.make_ring(count, ring_top, rng.uniform(0, 0.5)),
        grammar.make_links(count, base - ring_top, 1.1),
    ]
    links = grammar.make_links(count, link_top - top, rng.uniform(1.0, 1.4))
    commissures = grammar.attach_posts(
        3, top, link_top, ring_count / 2 / count, rng.uniform(1.3, 2.4)
    )
    rows = [*cells, links, grammar.make_ring(count, 1 - link_top, rng.uniform(0, 0.5), 1.1)]
    stack = stack_rows([*base_rows, *rows], phase=-0.5 / count) if base else stack_rows(rows)
    return _sample_short_cylinder(rng, "zigzag", concatenate_struts(stack.struts, commissures))


def _sample_braided(rng: np.random.Generator) -> Lattice:
    """A self-expanding mesh of wires wound both ways, locked by three posts."""
    braid = grammar.make_braid(int(rng.integers(12, 19)), 1.0, rng.uniform(0.15, 0.3))
    posts = grammar.attach_posts(3, 0.35, 0.9, 0, rng.uniform(1.5, 2.5))
    lattice = _sample_short_cylinder(rng, "braided", concatenate_struts(braid.struts, posts))
    return dataclasses.replace(lattice, balloon_expandable=False)


def _sample_tiered(rng: np.random.Generator) -> Lattice:
    """Fine cells at the inflow under a tier of larger ones, of any height and profile."""
    count, upper_count = int(rng.choice([12, 15, 18, 24])), int(rng.choice([3, 6, 6, 9, 12]))
    top, ring_count = rng.uniform(0.25, 0.7), int(rng.integers(2, 7))
    crown = float(rng.choice([1.0, rng.uniform(0.9, 0.96)]))
    upper = grammar.make_diamonds(
        rng, upper_count, int(rng.integers(1, 4)), crown - top, rng.uniform(0.7, 1.5)
    )
    lower = grammar.make_diamonds(rng, count, ring_count, top, rng.uniform(0.8, 1.6))
    markers, upper_width = grammar.attach_markers(rng), rng.uniform(1.0, 1.7)
    cells = stack_rows([*lower, *(grammar.scale_width(row, upper_width) for row in upper)], crown)
    groups = [cells.struts, markers]
    if crown < 1:
        groups.append(grammar.attach_tabs(rng, 3, crown, cells.phases[-1]))
    for _ in range(rng.choice([0, 0, 1, 2])):  # arms that reach down behind the native leaflets
        low, high = top * rng.uniform(0.5, 1), crown * rng.uniform(0.75, 1)
        arms = grammar.make_ring(3, 1.0, 1.0, rng.uniform(1, 2.2))
        groups.append(grammar.attach_arms(arms, high, low, 0.0))
    if rng.random() < 0.4:  # commissure posts
        level = rng.uniform(top, crown - 0.1)
        groups.append(grammar.attach_posts(3, level, level + 0.08, rng.random(), rng.uniform(2, 4)))
    inflow = rng.uniform(22, 36)
    diameters = inflow * np.cumprod([1, *rng.uniform((0.78, 0.9, 0.85), (1.05, 1.25, 1.12))])
    levels = (0.0, rng.uniform(0.2, 0.45), rng.uniform(0.55, 0.8), 1.0)
    knots = tuple(zip(levels, diameters.tolist(), strict=True))
    wires, height_mm = concatenate_struts(*groups), inflow * rng.uniform(0.85, 1.6)
    return Lattice("tiered", wires, rng.uniform(0.25, 0.5), height_mm, knots, crown=crown)


def _sample_flared(rng: np.random.Generator) -> Lattice:
    """Equal cells on a cone, so that only the diameter distinguishes outflow from inflow."""
    count, inflow = int(rng.choice([6, 9, 12, 15, 18])), rng.uniform(20, 30)
    cells = stack_rows(grammar.make_diamonds(rng, count, int(rng.integers(4, 11)), 1.0, 1.0))
    outflow, level = inflow * rng.uniform(1.08, 1.5), rng.uniform(0.2, 0.6)
    middle = (level, (inflow + level * (outflow - inflow)) * rng.uniform(0.85, 1.05))
    knots = ((0.0, inflow), middle, (1.0, outflow))
    width_mm, height_mm = rng.uniform(0.2, 0.5), inflow * rng.uniform(1.0, 1.9)
    return Lattice("flared", cells.struts, width_mm, height_mm, knots)


FAMILIES: dict[str, Callable[[np.random.Generator], Lattice]] = {
    "hourglass": _sample_hourglass,
    "barrel": _sample_barrel,
    "open_arch": _sample_open_arch,
    "hexagonal": _sample_hexagonal,
    "zigzag": _sample_zigzag,
    "braided": _sample_braided,
    "tiered": _sample_tiered,
    "flared": _sample_flared,
}
