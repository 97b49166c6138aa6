import cv2
import numpy as np
import pytest

from thv_jax.errors import UserError
from thv_jax.valve.measures.lengths import measure_valve
from thv_jax.valve.measures.ovality import View, compute_min_ovality, compute_separation_deg


def test_measure_valve_accepts_arbitrary_masks():
    rng = np.random.default_rng(0)
    for _ in range(60):
        mask = np.zeros((200, 240), np.uint8)
        points = rng.integers(10, rng.integers(12, 190, 2), (rng.integers(2, 9), 2)).astype(
            np.int32
        )
        measures = measure_valve(
            cv2.polylines(mask, [points], False, 1, int(rng.integers(1, 9))) > 0
        )
        assert (measures.flags or measures.lengths) and np.isfinite(
            list(measures.lengths.values())
        ).all()


def test_two_views_bound_ovality_from_below():
    assert compute_separation_deg(View(-30, 0, 0), View(45, 0, 0)) == pytest.approx(75)
    assert compute_separation_deg(View(0, -20, 90), View(0, 30, 90)) == pytest.approx(50)
    assert compute_separation_deg(View(0, -20, 0), View(0, 30, 0)) == pytest.approx(0, abs=1e-5)

    def compute_width(degrees):
        return np.hypot(28 * np.cos(np.radians(degrees)), 21 * np.sin(np.radians(degrees)))

    assert compute_min_ovality((compute_width(15), compute_width(75)), 60) == pytest.approx(
        {"long_mm": 28, "short_mm": 21, "ovality_percent_at_least": 25}
    )
    assert all(
        compute_min_ovality((compute_width(a), compute_width(a + 90)), 90)[
            "ovality_percent_at_least"
        ]
        <= 25.001
        for a in range(0, 180, 10)
    )
    with pytest.raises(UserError, match="apart"):
        compute_min_ovality((24, 25), 10)
