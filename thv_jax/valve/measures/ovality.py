"""A lower bound on a valve frame's ovality, from its widths in two views."""

import dataclasses

import numpy as np

from thv_jax.errors import UserError

_MIN_SEPARATION_DEG = 30.0


@dataclasses.dataclass(frozen=True)
class View:
    """A C-arm position, and the valve's axis in its image, clockwise from upright."""

    primary_deg: float  # LAO above 0, RAO below
    secondary_deg: float  # cranial above 0
    axis_deg: float

    def compute_width_direction(self) -> np.ndarray:
        """The unit vector along which this view measures width, as (left, head, front)."""
        primary, secondary, axis = np.radians([self.primary_deg, self.secondary_deg, self.axis_deg])
        right = np.array([np.cos(primary), 0, -np.sin(primary)])
        up = np.array(
            [
                -np.sin(primary) * np.sin(secondary),
                np.cos(secondary),
                -np.cos(primary) * np.sin(secondary),
            ]
        )
        return np.asarray(np.cos(axis) * right - np.sin(axis) * up)


def compute_separation_deg(first: View, second: View) -> float:
    """How far apart two views are around the valve's own axis, from 0 to 90."""
    return float(
        np.degrees(
            np.arccos(
                min(abs(first.compute_width_direction() @ second.compute_width_direction()), 1)
            )
        )
    )


def compute_min_ovality(widths: tuple[float, float], separation_deg: float) -> dict[str, float]:
    """The roundest ellipse that has these two widths in directions `separation_deg` apart.

    An ellipse has three unknowns, so two views give a lower bound. It is exact if they lie
    symmetrically about a direction 45° from the long axis, as views along both axes do.
    """
    if separation_deg < _MIN_SEPARATION_DEG:
        raise UserError(
            f"The views are only {int(separation_deg)}° apart around the valve's axis. Choose two "
            f"at least {_MIN_SEPARATION_DEG:.0f}° apart."
        )
    # A width's square is mean + amplitude·cos(2·angle), with the angle taken from the long axis.
    mean = (widths[0] ** 2 + widths[1] ** 2) / 2
    amplitude = abs(widths[0] ** 2 - widths[1] ** 2) / (2 * np.sin(np.radians(separation_deg)))
    long, short = np.sqrt([mean + amplitude, max(mean - amplitude, 0)])
    return {
        "long_mm": float(long),
        "short_mm": float(short),
        "ovality_percent_at_least": float(100 * (1 - short / long)),
    }
