"""Intervals of true values in a boolean mask over a pullback's frames."""

import numpy as np


def find_intervals(mask: np.ndarray) -> list[range]:
    """The indices of each maximal interval of true values."""
    edges = np.flatnonzero(np.diff(np.concatenate([[False], mask, [False]]))).tolist()
    return list(map(range, edges[::2], edges[1::2], strict=True))


def fill_short_holes(mask: np.ndarray, max_hole_length: int) -> np.ndarray:
    """`mask`, with each short interval of false values between two true ones made true."""
    filled = mask.copy()
    for hole in find_intervals(~mask):
        filled[hole] = hole.start > 0 and hole.stop < len(mask) and len(hole) <= max_hole_length
    return filled
