import jax
import numpy as np
import optax
import pytest

from thv_jax.xray import losses

RNG = np.random.default_rng(0)
LOGITS = RNG.normal(0, 3, (2, 5, 7)).astype(np.float32)
LABELS = (RNG.random((2, 5, 7)) < 0.3).astype(np.float32)


def test_focal_loss_matches_optax_and_reduces_to_cross_entropy():
    expected = optax.sigmoid_focal_loss(LOGITS, LABELS, alpha=0.25, gamma=2.0).mean(axis=(1, 2))
    np.testing.assert_allclose(
        losses.compute_focal_loss(LOGITS, LABELS, 0.25, 2.0), expected, rtol=1e-5
    )
    np.testing.assert_allclose(
        2 * losses.compute_focal_loss(LOGITS, LABELS, 0.5, 0.0),
        losses.compute_cross_entropy(LOGITS, LABELS),
        rtol=1e-5,
    )


@pytest.mark.parametrize("gamma", [0.0, 0.1, 2.0])
def test_focal_loss_is_stable_at_large_logits(gamma):
    logits, labels = np.array([[-1e4, 1e4, -1e4, 1e4]]), np.array([[0.0, 0, 1, 1]])
    value, gradient = jax.value_and_grad(losses.compute_focal_loss)(logits, labels, 0.25, gamma)
    assert float(value) == pytest.approx(1e4 / 4)
    np.testing.assert_allclose(gradient, [[0, 0.75 / 4, -0.25 / 4, 0]], atol=1e-6)


def test_soft_dice_of_a_hard_mask_is_one_minus_dice():
    logits, labels = np.array([[50.0, 50, -50, -50]]), np.array([[1.0, 0, 1, 1]])
    assert float(losses.compute_soft_dice(logits, labels, 0.0)) == pytest.approx(1 - 2 / 5)


@pytest.mark.parametrize("scale", [0.0, 1.0, 1e4])
def test_cross_entropy_and_its_gradient_match_optax(scale):
    def compute_optax_loss(logits):
        return optax.sigmoid_binary_cross_entropy(logits, LABELS[0]).mean()

    results = jax.value_and_grad(losses.compute_cross_entropy)(scale * LOGITS[0], LABELS[0])
    for actual, expected in zip(
        results, jax.value_and_grad(compute_optax_loss)(scale * LOGITS[0]), strict=True
    ):
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-7)


def test_presence_loss_ignores_crop_with_few_labelled_pixels():
    labels = np.arange(900).reshape(30, 30) < np.array([0, 20, 600])[:, None, None]
    expected = [-np.log(0.2), 0, -np.log(0.8)]
    np.testing.assert_allclose(losses.compute_presence_loss(np.log(4), labels), expected, rtol=1e-5)
