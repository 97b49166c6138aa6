import numpy as np
import pytest

from thv_jax.io.oct_geometry import OctGeometry
from thv_jax.lumen.tracing.flags import FRAME_CLASSES, compute_frame_flags
from thv_jax.lumen.tracing.frame import with_neighbours
from thv_jax.lumen.tracing.occlusion import interpolate_occluded_radii
from thv_jax.lumen.tracing.prediction import LumenPrediction
from thv_jax.models.store import load_model

ANGLE = 2 * np.pi * np.arange(100) / 100
# A circle of radius 0.5 whose centre is 0.25 from the catheter.
CIRCLE = 0.25 * np.cos(ANGLE) + np.sqrt(0.5**2 - (0.25 * np.sin(ANGLE)) ** 2)


def compute_flags(radii=CIRCLE, uncertainty=0.002, **overrides):
    probabilities = dict.fromkeys(FRAME_CLASSES, 0.0) | overrides
    spread = np.full(100, uncertainty)
    return compute_frame_flags(
        radii, spread, probabilities, 256, class_threshold=0.25, max_uncertainty=0.04
    )


def make_prediction(area, *flags, branch_probability=0.0):
    radii = np.full(100, np.sqrt(area / np.pi))
    return LumenPrediction(
        OctGeometry("cartesian", (64, 64)),
        radii,
        0 * radii,
        flags,
        0.9 if flags else branch_probability,
    )


def test_frame_flags_name_each_reason_for_review():
    assert compute_flags() == ()
    assert compute_flags(side_branch=0.9) == ("side_branch",)
    assert compute_flags(np.minimum(1.4 * CIRCLE, 1)) == ("out_of_view",)
    assert compute_flags(uncertainty=0.03) == ("uncertain",)


def test_poor_flush_flag_requires_an_uncertain_wall():
    assert compute_flags(poor_flush=0.9) == ()
    assert compute_flags(uncertainty=0.03, poor_flush=0.9) == ("poor_flush",)


@pytest.mark.parametrize("direction", [1, -1])
def test_branch_flag_extends_over_the_whole_ostium(direction):
    pullback = [make_prediction(5) for _ in range(40)]
    pullback[9:14] = (
        make_prediction(5, branch_probability=0.1),
        make_prediction(5, "side_branch"),
        make_prediction(7),
        make_prediction(6),
        make_prediction(5.1),
    )
    pullback[25], pullback[30], pullback[35] = (
        make_prediction(7),
        make_prediction(5, branch_probability=0.1),
        None,
    )
    pullback_flags = with_neighbours(load_model("lumen"), pullback[::direction], 0.4)[::direction]
    assert {i: flags for i, flags in enumerate(pullback_flags) if flags} == dict.fromkeys(
        range(9, 13), ("side_branch",)
    ) | {25: ("outlier",)}


def test_ostium_stays_flagged_after_the_branch_frame_is_corrected():
    pullback = [
        *[make_prediction(5)] * 10,
        make_prediction(5, branch_probability=0.9),
        make_prediction(7),
        *[make_prediction(5)] * 10,
    ]
    assert with_neighbours(load_model("lumen"), pullback, 0.4)[11] == ("side_branch",)
    assert with_neighbours(load_model("lumen"), [None], 0.4) == [()]


def test_branch_flag_does_not_extend_along_a_taper():
    pullback = [make_prediction(2 * 1.1**i, *["side_branch"] * (i == 10)) for i in range(20)]
    assert [
        i for i, flags in enumerate(with_neighbours(load_model("lumen"), pullback, 0.4)) if flags
    ] == [10]


@pytest.mark.parametrize("first", [0, 20, 45, 95])
def test_interpolation_moves_only_occluded_radii_to_the_true_circle(first):
    occluded = (first + np.arange(8)) % 100
    radii, uncertainty = CIRCLE.copy(), np.full(100, 0.002)
    radii[occluded] -= 0.02
    uncertainty[occluded] = 0.03
    error = np.abs(
        interpolate_occluded_radii(np.float32(radii), np.float32(uncertainty), 0.004) - CIRCLE
    )
    assert error[occluded].max() < 0.005 and np.delete(error, occluded).max() < 0.0005


def test_interpolation_moves_a_radius_by_at_most_its_uncertainty():
    rng = np.random.default_rng(0)
    for _ in range(20):
        radii, uncertainty = 10 ** rng.uniform(-3, 0, (2, 100)).astype(np.float32)
        assert (
            np.abs(interpolate_occluded_radii(radii, uncertainty, 0.004) - radii)
            <= uncertainty + 1e-6
        ).all()
