"""The grammar of wire frames: rows of struts stacked along an axis, and attachments to them.

A point is (revolutions around the axis, level along it). `make_*` returns a row for `stack_rows`,
and `attach_*` returns struts at absolute levels.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

_PARAMETER = np.linspace(0.0, 1.0, 7)  # the points of one strut


@dataclasses.dataclass(frozen=True)
class Struts:
    """Struts on a surface of revolution, or offset from it."""

    points: np.ndarray  # [strut, point, (revolutions, level)]
    relative_widths: np.ndarray  # [strut]
    relative_radii: np.ndarray  # [strut, point], 1 on the surface

    def select(self, mask: np.ndarray) -> Struts:
        """The struts for which `mask` is true."""
        return Struts(self.points[mask], self.relative_widths[mask], self.relative_radii[mask])


@dataclasses.dataclass(frozen=True)
class Row:
    """Struts from level 0 to 1, with a lower tip at 0 revolutions."""

    struts: Struts
    height: float  # relative to the other rows
    phase_shift: float = 0.0  # revolutions from a lower tip to an upper tip


@dataclasses.dataclass(frozen=True)
class Stack:
    """Stacked rows. `levels` and `phases` locate a tip on each row boundary, from the bottom."""

    struts: Struts
    levels: np.ndarray
    phases: np.ndarray


def concatenate_struts(*groups: Struts) -> Struts:
    """The struts of all `groups`."""
    return Struts(
        np.concatenate([group.points for group in groups]),
        np.concatenate([group.relative_widths for group in groups]),
        np.concatenate([group.relative_radii for group in groups]),
    )


def _repeat_struts(count: int, revolutions: np.ndarray, levels: np.ndarray, width: float) -> Struts:
    """Struts [..., point], repeated `count` times around the axis."""
    motif = np.stack(np.broadcast_arrays(revolutions, levels), axis=-1)
    offsets = np.outer(np.arange(count) / count, (1, 0))[:, None, None]
    points = (motif.reshape(-1, len(_PARAMETER), 2) + offsets).reshape(-1, len(_PARAMETER), 2)
    return Struts(points, np.full(len(points), width), np.ones(points.shape[:2]))


def _position_row(row: Row, low: float, high: float, phase: float) -> Struts:
    points = row.struts.points * (1, high - low) + (phase, low)
    return dataclasses.replace(row.struts, points=points)


def make_ring(
    count: int, height: float, bend: float, width: float = 1.0, asymmetry: float = 0.0
) -> Row:
    """A zigzag of `count` Vs. Two of them, stacked, form a row of diamond cells.

    Struts are straight at `bend` 0 and meet at a tangent at 1. A positive `asymmetry` rounds the
    lower tips and sharpens the upper ones.
    """
    offset = (1 - bend) * _PARAMETER + bend * (1 - np.cos(np.pi * _PARAMETER)) / 2
    offset = offset + asymmetry * _PARAMETER * (1 - _PARAMETER)
    revolutions = np.outer((-1, 1), offset) / (2 * count)
    return Row(_repeat_struts(count, revolutions, _PARAMETER, width), height, 0.5 / count)


def make_diamonds(
    rng: np.random.Generator,
    count: int,
    ring_count: int,
    height: float,
    growth: float,
    width: float = 1.0,
) -> list[Row]:
    """Rings joined at their tips, of total `height`. The last is `growth` times the first's."""
    heights = growth ** np.linspace(0, 1, ring_count) * rng.uniform(0.9, 1.1, ring_count)
    bend = rng.uniform(0.1, 1.0)
    return [make_ring(count, h, bend, width) for h in height * heights / heights.sum()]


def make_links(count: int, height: float, width: float = 1.0, amplitude: float = 0.0) -> Row:
    """`count` axial links from tip to tip, S-shaped by `amplitude` revolutions. 0 leaves a gap."""
    revolutions = amplitude * np.sin(2 * np.pi * _PARAMETER)
    return Row(_repeat_struts(count, revolutions, _PARAMETER, width), height)


def make_arches(rng: np.random.Generator, count: int, height: float) -> Row:
    """`count` arches from tip to tip, between pointed and round."""
    angle = np.pi * (np.arange(6)[:, None] + _PARAMETER) / 6
    roundness = rng.uniform(0.0, 0.7)
    offset = roundness * (1 - np.cos(angle)) / 2 + (1 - roundness) * (
        angle / np.pi + rng.uniform(0, 0.12) * np.sin(2 * angle)
    )
    return Row(_repeat_struts(count, offset / count, np.sin(angle), 1.0), height, 0.5 / count)


def make_braid(count: int, height: float, twist: float) -> Row:
    """`count` wires wound each way through `twist` revolutions."""
    levels = (np.arange(4)[:, None] + _PARAMETER) / 4
    revolutions = np.array([-twist, twist])[:, None, None] * levels
    return Row(_repeat_struts(count, revolutions, levels, 1.0), height, twist)


def scale_width(row: Row, factor: float) -> Row:
    """The row with struts `factor` times as wide."""
    widths = factor * row.struts.relative_widths
    return dataclasses.replace(row, struts=dataclasses.replace(row.struts, relative_widths=widths))


def stack_rows(rows: Sequence[Row], top: float = 1.0, phase: float = 0.0) -> Stack:
    """Stacks `rows` from level 0 to `top`, each on the upper tips of the previous one."""
    levels = np.cumsum([0, *(row.height for row in rows)])
    levels = top * levels / levels[-1]
    phases = np.cumsum([phase, *(row.phase_shift for row in rows)])
    groups = [_position_row(row, levels[i], levels[i + 1], phases[i]) for i, row in enumerate(rows)]
    return Stack(concatenate_struts(*groups), levels, phases)


def attach_posts(count: int, low: float, high: float, phase: float, width: float) -> Struts:
    """Axial bars between two levels. Very short ones are markers or welds."""
    return _position_row(make_links(count, 1.0, width), low, high, phase)


def attach_markers(rng: np.random.Generator) -> Struts:
    """Three radiopaque dots near the inflow with probability 0.5, or else no struts."""
    level, phase = rng.uniform(0.04, 0.15), rng.random()
    return attach_posts(int(rng.choice([0, 3])), level, level + 0.015, phase, rng.uniform(2, 3.5))


def attach_tabs(rng: np.random.Generator, count: int, crown: float, phase: float) -> Struts:
    """The tabs that the delivery system holds, from `crown` to 1: posts, or eyelets on a stem."""
    if rng.random() < 0.5:
        return attach_posts(count, crown, 1.0, phase, rng.uniform(1.5, 3.0))
    angle, length, width = 2 * np.pi * _PARAMETER, 1 - crown, rng.uniform(1.0, 1.8)
    levels = 1 - length * (1 + np.cos(angle)) / 3
    return concatenate_struts(
        attach_posts(count, crown, crown + length / 3, phase, width),
        _repeat_struts(count, phase + 0.01 * np.sin(angle), levels, width),
    )


def attach_arms(row: Row, root: float, tip: float, phase: float, flare: float = 0.0) -> Struts:
    """`row` between the levels `root` and `tip`, with its radius `flare` larger at `tip`."""
    radii = 1 + flare * row.struts.points[..., 1]
    return dataclasses.replace(_position_row(row, root, tip, phase), relative_radii=radii)
