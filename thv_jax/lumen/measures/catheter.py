"""The imaging catheter's cross-section, inside which there can be no wall and no strut."""

from collections.abc import Sequence

import numpy as np

from thv_jax.errors import UserError
from thv_jax.lumen.tracing.prediction import LumenPrediction

_SHEATH_RADIUS_MM = 0.43  # of a 2.6 Fr catheter
_MAX_RING_FRACTION = 0.8  # of the lumen's radius; a larger ring may be the wall itself
# Fractions of the catheter's radius. A wall may touch the sheath, so one point has more tolerance.
_MIN_POINT_FRACTION, _MIN_MEAN_FRACTION = 0.7, 0.95


def estimate_catheter_radius_px(
    predictions: Sequence[LumenPrediction | None], spacing_mm: tuple[float, float] | None
) -> float:
    """The sheath's radius, or 0 if unknown. It is at most the smallest predicted radius."""
    readable = [prediction for prediction in predictions if prediction]
    min_wall_px = min(float(prediction.radii_px.min()) for prediction in readable)
    if spacing_mm:
        return min(_SHEATH_RADIUS_MM / spacing_mm[1], min_wall_px)
    ring_px = float(np.median([prediction.scan.ring_px for prediction in readable]))
    lumen_px = np.median([prediction.radii_px.mean() for prediction in readable])
    return min(ring_px, min_wall_px) if ring_px < _MAX_RING_FRACTION * lumen_px else 0.0


def validate_outside_catheter(radii_px: np.ndarray, catheter_radius_px: float, name: str) -> None:
    """Raises `UserError` if the points of `name`, at `radii_px`, lie inside the catheter."""
    min_mean_px = _MIN_MEAN_FRACTION * catheter_radius_px if len(radii_px) > 1 else 0.0
    if radii_px.min() < _MIN_POINT_FRACTION * catheter_radius_px or radii_px.mean() < min_mean_px:
        raise UserError(
            f"{name} is inside the catheter: it comes within {radii_px.min():.0f} px of the axis, "
            f"and the catheter's radius is {catheter_radius_px:.0f} px. Keep it outside the sheath."
        )
