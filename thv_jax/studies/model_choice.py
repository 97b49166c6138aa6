"""The valve paper's rule for choosing a model."""

import numpy as np
from numpy.typing import ArrayLike


def find_nearest_to_origin(mean_d1: ArrayLike, mean_d2: ArrayLike) -> int:
    """The index of the model whose (D1, D2) is nearest 0, with each divided by its maximum."""
    points = np.array([mean_d1, mean_d2], float)
    maxima = np.maximum(np.nanmax(points, axis=1, keepdims=True), np.finfo(float).tiny)
    return int(np.nanargmin(np.linalg.norm(points / maxima, axis=0)))
