"""Detects a contrast-filled balloon inside a valve from its optical density."""

import numpy as np

from thv_jax.valve.tracing.outline import Outline

# Where brightness is sampled, inside the frame and beside it, in half widths from its axis.
_INSIDE, _OUTSIDE = np.linspace(0.35, 0.8, 10), np.linspace(1.15, 1.4, 10)
_BEYOND_RIMS = (0.05, 0.1, 0.15)  # in heights of the valve; a balloon is longer than its frame
# A filled balloon has an optical density of 0.2 to 0.6. Contrast in the aortic root gives under 0.1
# nine times in ten.
_DENSITY_THRESHOLD, _DENSITY_PER_LOGIT = 0.18, 0.03


def _compute_density_difference(frame: np.ndarray, outline: Outline, aspect: float) -> float:
    """The optical density inside the valve minus that beside it: the lower quartile along it.

    Contrast in the aortic root extends past the frame's sides and stops at the leaflets. A
    balloon's shadow ends where the frame does, on both sides and along its whole length.
    """
    sides, along = outline.sides[::2], (outline.sides[-1] - outline.sides[0]).mean()
    beyond = np.array(_BEYOND_RIMS)[:, None] * along
    sides = np.concatenate([sides[0] - beyond, sides, sides[-1] + beyond])
    middles = sides.mean(axis=1, keepdims=True)
    points = middles[..., None] + (sides - middles)[..., None] * np.append(_INSIDE, _OUTSIDE)
    rows = np.rint(points.imag / aspect).astype(int).clip(0, frame.shape[0] - 1)
    brightness = frame[rows, np.rint(points.real).astype(int).clip(0, frame.shape[1] - 1)]
    # The brighter samples are those between the struts.
    inside, outside = np.sort(brightness.reshape(len(sides), 2, 2, -1))[..., -3].transpose(2, 0, 1)
    return float(np.quantile(np.log((outside + 1e-6) / (inside + 1e-6)), 0.25))


def compute_balloon_logit(frame: np.ndarray, outline: Outline, aspect: float) -> float:
    """The log-odds of a filled balloon in a valve, in a grey frame in which metal is dark."""
    return (
        _compute_density_difference(frame, outline, aspect) - _DENSITY_THRESHOLD
    ) / _DENSITY_PER_LOGIT
