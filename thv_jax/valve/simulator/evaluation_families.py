"""Named families that are sampled only on request, to evaluate a model on unseen designs."""

from collections.abc import Callable

import numpy as np

from thv_jax.valve.simulator import grammar
from thv_jax.valve.simulator.lattice import Lattice


def _sample_octagonal(rng: np.random.Generator) -> Lattice:
    """Balloon-expandable: two rows of tall cells, whose links each open into a small rhombus."""
    count, ring_height = int(rng.choice([9, 12])), rng.uniform(0.45, 0.7)
    ring = grammar.make_ring(count, ring_height, rng.uniform(0, 0.3))
    links = grammar.make_links(count, 1.0)
    offset = rng.uniform(0.1, 0.2) / count * np.array([0, 0, 0.5, 1, 0.5, 0, 0])
    sides = [links.struts.points + np.outer(sign * offset, (1, 0)) for sign in (-1, 1)]
    struts = grammar.concatenate_struts(
        *(
            grammar.Struts(points, links.struts.relative_widths, links.struts.relative_radii)
            for points in sides
        )
    )
    rhombi, diameter = grammar.Row(struts, 1.0), rng.uniform(20, 32)
    knots = ((0.0, diameter), (0.5, diameter * rng.uniform(0.92, 1)), (1.0, diameter * 1.03))
    wires = grammar.stack_rows([ring, rhombi, ring, rhombi, ring]).struts
    return Lattice("octagonal", wires, rng.uniform(0.3, 0.5), rng.uniform(17, 22), knots, True)


def _sample_ladder(rng: np.random.Generator) -> Lattice:
    """Self-expanding: diamonds at the inflow, under zigzags that six long posts connect."""
    inflow, bend = rng.uniform(23, 31), rng.uniform(0.3, 0.9)
    rows = grammar.make_diamonds(rng, 12, int(rng.integers(3, 5)), rng.uniform(2.5, 3.5), 1.0)
    for _ in range(3):
        rows += [grammar.make_links(6, 0.5, 1.5), grammar.make_ring(12, 0.9, bend)]
    stack = grammar.stack_rows(rows)
    wires = grammar.concatenate_struts(stack.struts, grammar.attach_markers(rng))
    knots = (
        (0.0, inflow),
        (0.3, inflow * rng.uniform(0.88, 0.96)),
        (0.7, inflow * rng.uniform(1.0, 1.15)),
        (1.0, inflow * rng.uniform(0.95, 1.1)),
    )
    return Lattice("ladder", wires, rng.uniform(0.3, 0.5), rng.uniform(35, 45), knots)


def _sample_petal(rng: np.random.Generator) -> Lattice:
    """Self-expanding: large cells that end in a flared crown of six round petals."""
    inflow = rng.uniform(23, 31)
    rows = grammar.make_diamonds(rng, 12, int(rng.integers(3, 6)), 1.0, rng.uniform(1, 1.5))
    rows += [
        grammar.make_ring(6, rng.uniform(0.3, 0.5), 1.0, 1.2),
        grammar.scale_width(grammar.make_arches(rng, 6, rng.uniform(0.35, 0.6)), 1.2),
    ]
    waist = (rng.uniform(0.3, 0.5), inflow * rng.uniform(0.85, 0.95))
    knots = ((0.0, inflow), waist, (1.0, inflow * rng.uniform(1.15, 1.45)))
    wires = grammar.stack_rows(rows).struts
    return Lattice("petal", wires, rng.uniform(0.3, 0.55), rng.uniform(38, 52), knots)


EVALUATION_FAMILIES: dict[str, Callable[[np.random.Generator], Lattice]] = {
    "octagonal": _sample_octagonal,
    "ladder": _sample_ladder,
    "petal": _sample_petal,
}
