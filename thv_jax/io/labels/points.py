"""Reads a table of points that were marked on images, such as stent struts."""

import collections
from pathlib import Path

import numpy as np

from thv_jax.errors import UserError
from thv_jax.io.csv_table import parse_number, read_csv_table
from thv_jax.io.oct_geometry import OctGeometry

_SYNONYMS = {"x": "x_px", "y": "y_px", "slice": "frame"}  # the headings of ImageJ's Results


class PointTable:
    """A table of `x_px`, `y_px` and, if it covers several frames, `frame`."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._frames: dict[int | None, list[list[float]]] = collections.defaultdict(list)
        for row in read_csv_table(path, ("x_px", "y_px"), ("frame",), _SYNONYMS, allow_empty=True):
            point = [parse_number(row.get_text(column)) for column in ("x_px", "y_px")]
            frame = parse_number(row.get_value("frame") or "0")
            if not (np.isfinite(point).all() and frame.is_integer() and frame >= 0):
                raise UserError(
                    f"{path} line {row.line} is not a point: {row.cells}. Give x_px and y_px as "
                    "numbers, and frame as an integer."
                )
            self._frames[int(frame) if row.get_value("frame") else None].append(point)
        if None in self._frames and len(self._frames) > 1:
            raise UserError(f"Only some rows of {path} have a frame. Fill in the others.")

    def get_points(self, frame: int | None, shape: tuple[int, ...], in_stack: bool) -> np.ndarray:
        """Returns one frame's points, [n, (x, y)]. `in_stack` means a multi-frame image."""
        has_frame_numbers = None not in self._frames
        if self._frames and has_frame_numbers and frame is None:
            raise UserError(
                f"{self._path} has frame numbers, but the manifest does not say which this image "
                "is. Fill in its frame column."
            )
        if in_stack and not has_frame_numbers:
            raise UserError(f"{self._path} is for several frames. Give it a frame column.")
        if in_stack and 0 in self._frames:
            raise UserError(f"{self._path} has a frame 0. Count the frames from 1.")
        points = np.reshape(self._frames.get(frame if has_frame_numbers else None, []), (-1, 2))
        if ((points < -1) | (points > shape[1::-1])).any():
            raise UserError(
                f"{self._path} has a point outside its image, which is {shape[1]}×{shape[0]}. "
                "Give x and y in the image's pixels."
            )
        return points


def to_polar_coordinates(points: np.ndarray, geometry: OctGeometry) -> np.ndarray:
    """Converts [n, (x, y)] to [n, (angle in revolutions, pixels from the catheter's axis)]."""
    if not geometry.polar:
        x, y = (points - geometry.centre).T
        return np.column_stack([np.arctan2(x, -y) / (2 * np.pi) % 1, np.hypot(x, y)])
    depth, line = points.T if geometry.depth_axis == 1 else points.T[::-1]
    if geometry.layout in ("polar_right", "polar_bottom"):
        depth = geometry.shape[geometry.depth_axis] - 1 - depth
    swept = line / (geometry.shape[1 - geometry.depth_axis] - geometry.padded_lines)
    revolutions = (geometry.first_line_turns + swept * (1 if geometry.clockwise else -1)) % 1
    return np.column_stack([revolutions, depth + 0.5 + geometry.depth_offset_px])
