"""Snaps the outflow's corners to the outermost struts, where a reviewer would put callipers.

The outflow has few, large cells, so the rim that the network fits often passes outside their tips.
"""

import cv2
import numpy as np

from thv_jax.valve.tracing.views import StrutMap

# The search offsets from each corner: inwards along the rim, as fractions of its width, and towards
# the inflow, as fractions of the valve's height.
_ACROSS, _ALONG = np.linspace(0, 0.04, 21), np.array([0, 0.005, 0.01])
_FULL_SHIFT_PROBABILITY = 0.5  # a less probable strut moves the corner only part of the way
_STOP_PROBABILITY = 0.8  # such a strut stops the corner, even with a more probable one further in
_SHARPNESS = 4  # probabilities are raised to this power, so the corner stops at a strut's middle


def snap_outflow_corners(sides: np.ndarray, struts: StrutMap) -> np.ndarray:
    """The `sides` of an outline, with each outflow corner moved inwards until it meets a strut.

    The move changes smoothly with the map, so lengths do not jump from frame to frame.
    """
    corners, inwards = sides[-1], sides[-1, ::-1] - sides[-1]
    down = sides[0].mean() - corners.mean()
    points = corners[:, None, None] + inwards[:, None, None] * _ACROSS[:, None] + _ALONG * down
    coordinates = (points - struts.origin) / struts.pixel_size
    x, y = np.array([coordinates.real, coordinates.imag], np.float32).reshape(2, 1, -1)
    samples = cv2.remap(struts.probability_uint8.astype(np.float32), x, y, cv2.INTER_LINEAR)
    samples = samples.reshape(coordinates.shape)
    running_max = np.maximum.accumulate(samples.max(axis=2) / 255, axis=1)
    max_probability = running_max[:, -1] + 1e-6
    stop_probability = max_probability.clip(max=_STOP_PROBABILITY)
    fractions = running_max / stop_probability[:, None]
    stopped = fractions.clip(max=1) ** _SHARPNESS
    shift = _ACROSS[1] * (1 - stopped).sum(axis=1)
    moved = corners + inwards * shift * np.minimum(max_probability / _FULL_SHIFT_PROBABILITY, 1)
    return np.vstack([sides[:-1], moved])
