"""Writes tubes through stacked contours as watertight STL files, whole or in named parts."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

_FACET = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attribute", "<u2")])


def _triangulate_tube(rings: np.ndarray) -> list[np.ndarray]:
    """Returns the triangles [n, 3 corners, 3] of the wall, of the first cap and of the last cap."""
    next_points = np.roll(rings, -1, axis=1)
    axis_points = np.broadcast_to(rings[:, :1] * (0, 0, 1), rings.shape)
    strips = [
        (rings[:-1], next_points[:-1], next_points[1:]),
        (rings[:-1], next_points[1:], rings[1:]),
        (axis_points[0], next_points[0], rings[0]),
        (axis_points[-1], rings[-1], next_points[-1]),
    ]
    lower, upper, *caps = (np.stack(strip, axis=-2).reshape(-1, 3, 3) for strip in strips)
    return [np.concatenate([lower, upper]), *caps]


def _compute_normals(corners: np.ndarray) -> np.ndarray:
    first, second, third = corners.swapaxes(0, 1)
    first_edge, second_edge = second - first, third - first
    normals = np.cross(first_edge, second_edge)
    return np.asarray(normals / np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-30))


def write_tubes(path: Path, tubes: Sequence[np.ndarray]) -> None:
    """Writes one closed surface for each tube, which is given as rings [n ≥ 2, points, 3].

    Rings follow each other along z, and run from x towards y. Each must be visible in full from
    the z axis, where the caps meet.
    """
    corners = np.concatenate([part for rings in tubes for part in _triangulate_tube(rings)])
    path.write_bytes(_encode_binary_stl(corners, "Lumen wall in mm"))


def write_parts(directory: Path, tubes: Sequence[np.ndarray]) -> None:
    """Writes the same surface as `wall.stl`, `inlet.stl` and `outlet.stl`, for flow solvers.

    The inlet is at the highest z. The parts share their corners exactly.
    """
    directory.mkdir(exist_ok=True)
    parts = zip(*map(_triangulate_tube, tubes), strict=True)
    for name, pieces in zip(("wall", "outlet", "inlet"), parts, strict=True):
        (directory / f"{name}.stl").write_bytes(_encode_binary_stl(np.concatenate(pieces), name))


def _encode_binary_stl(corners: np.ndarray, title: str) -> bytes:
    facets = np.zeros(len(corners), _FACET)
    facets["corners"], facets["normal"] = corners, _compute_normals(corners)
    return title.encode().ljust(80) + np.uint32(len(facets)).tobytes() + facets.tobytes()
