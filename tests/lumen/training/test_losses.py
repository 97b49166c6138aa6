import jax
import numpy as np
import optax
import pytest
from scipy import special

from thv_jax.lumen.training import losses
from thv_jax.models.polar import compute_depth_quantile


def test_wall_loss_of_a_uniform_distribution_matches_the_closed_form():
    # A wall between bins 1 and 2 of 4 has the true CDF (0, 1/2, 1, 1). The predicted CDF is (1/4,
    # 1/2, 3/4, 1).
    loss = losses.compute_wall_loss(np.zeros(4), np.array(0.5))
    assert float(loss) == pytest.approx(np.log(4) + 0.25 * 2 / 16)


@pytest.mark.parametrize("radius", [0.203, 0.5, 0.871])
def test_wall_loss_is_minimal_when_the_median_is_at_the_wall(radius):
    edges = np.arange(33)
    mass = np.diff(np.clip((edges - 32 * radius) / 2 + 0.5, 0, 1))
    logits, radii = np.log(mass + 1e-12).astype(np.float32), np.array(radius)
    loss, gradient = jax.value_and_grad(losses.compute_wall_loss)(logits, radii)
    assert float(loss) == pytest.approx(special.entr(mass).sum(), abs=1e-4)
    np.testing.assert_allclose(gradient, 0, atol=1e-5)
    assert float(compute_depth_quantile(logits, 0.5)) == pytest.approx(radius, abs=1e-4)


def test_wall_loss_grows_with_the_distance_and_stays_finite_at_the_edges():
    peaks = 20 * np.eye(32, dtype=np.float32)[[12, 20, 31]]
    assert (np.diff(losses.compute_wall_loss(peaks, np.full(3, 0.1))) > 1).all()
    assert np.isfinite(losses.compute_wall_loss(1e3 * peaks, np.array([0.0, 1.0, 1.0]))).all()


def test_mse_is_the_squared_error_of_each_radius():
    predicted, radii = np.random.default_rng(0).uniform(0, 488, (2, 5)).astype(np.float32)
    np.testing.assert_allclose(
        losses.compute_squared_error(predicted, radii), optax.squared_error(predicted, radii)
    )
    peak_at_bin_12 = 50 * np.eye(32, dtype=np.float32)[12]
    assert float(
        losses.compute_median_squared_error(peak_at_bin_12, np.array(0.5))
    ) == pytest.approx(3.5**2)
