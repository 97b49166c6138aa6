"""Flags a contour that is larger than both of its neighbours by more than a vessel can be.

The network sees one frame, and can be confident of a wall that includes a second lumen. Such a
frame would be the largest nearby, and so become a reference.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from thv_jax.lumen.tracing.prediction import LumenPrediction

_MAX_PROTRUSION = 0.2  # of the mean radius, beyond both neighbours' walls on one ray
_MAX_AREA_RATIO = 1.15  # to the larger neighbour


def _is_outlier(
    predecessor: LumenPrediction, prediction: LumenPrediction, successor: LumenPrediction
) -> bool:
    neighbours_px = np.stack([predecessor.radii_px, successor.radii_px])
    area, neighbour_area = (prediction.radii_px**2).sum(), (neighbours_px**2).sum(axis=1).max()
    protrusion_px = (prediction.radii_px - neighbours_px.max(axis=0)).max()
    protrudes = protrusion_px > _MAX_PROTRUSION * prediction.radii_px.mean()
    return bool(area > neighbour_area * (1 if protrudes else _MAX_AREA_RATIO))


def flag_outliers(
    predictions: Sequence[LumenPrediction | None], acquisition_starts: Sequence[int] = (0,)
) -> tuple[LumenPrediction | None, ...]:
    """`predictions`, with the flag `outlier` on such frames. Acquisitions are separate."""
    flagged = list(predictions)
    for index in range(1, len(predictions) - 1):
        predecessor, prediction, successor = predictions[index - 1 : index + 2]
        if (
            not (predecessor and prediction and successor)
            or index in acquisition_starts
            or index + 1 in acquisition_starts
        ):
            continue
        if not prediction.flags and _is_outlier(predecessor, prediction, successor):
            flagged[index] = dataclasses.replace(prediction, flags=("outlier",))
    return tuple(flagged)
