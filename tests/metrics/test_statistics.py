import itertools

import numpy as np
import pytest
from scipy import stats

from thv_jax import metrics


def test_patient_interval_resamples_patients():
    levels = np.random.default_rng(0).normal(size=12)
    patients = np.repeat([f"p{i}" for i in range(12)], 50)
    actual = metrics.patient_interval(np.repeat(levels, 50), patients, resamples=4000)
    reference = stats.bootstrap((levels,), np.mean, method="percentile", rng=0).confidence_interval
    assert actual == pytest.approx(tuple(reference), abs=0.03)


@pytest.mark.parametrize("statistic", [np.mean, np.median])
@pytest.mark.parametrize("frames", [7, 2500])
def test_patient_interval_fast_path_matches_generic_path(statistic, frames):
    rng = np.random.default_rng(frames)
    values, patients = rng.normal(size=frames), rng.integers(5, size=frames)
    expected = metrics.patient_interval(values, patients, lambda sample: statistic(sample))
    assert metrics.patient_interval(values, patients, statistic) == pytest.approx(expected)


def test_describe_counts_nan_and_omits_single_patient_interval():
    summary = metrics.describe([1.0, 3.0, np.nan], ["a", "a", "b"])
    assert (summary["mean"], summary["frames"], summary["undefined"]) == (2.0, 2, 1)
    assert np.isnan(summary["mean_ci95"]).all()


def test_wilcoxon_matches_the_enumerated_null_distribution():
    values = np.array([0.5, 1.2, 2.3, 0.9, 1.9, 2.6, 0.1])
    ranks = stats.rankdata(np.abs(values - 2))
    null = [
        ranks[list(signs)].sum() for signs in itertools.product([False, True], repeat=len(values))
    ]
    assert metrics.wilcoxon_below([*values, np.nan], 2.0) == pytest.approx(
        np.mean(null <= ranks[values > 2].sum())
    )


def test_bland_altman_matches_known_values():
    result = metrics.bland_altman([2.0, 4.0, 9.0], [1.0, 2.0, 6.0])
    assert (result.bias, result.limit) == pytest.approx((2.0, 1.96))
    observers = metrics.among_observers([[1.0, 5.0], [2.0, 5.0], [4.0, 5.0]])
    assert (observers.bias, observers.limit) == pytest.approx(
        (0.0, 1.96 * np.sqrt(2 * (1 + 9 + 4) / 11))
    )


def test_wilcoxon_below_counts_each_patient_once():
    values, patients = np.linspace(0.5, 1.5, 300), np.arange(3).repeat(100)
    assert metrics.wilcoxon_below(values, 2.0, patients) == pytest.approx(1 / 2**3)
    assert np.isnan(metrics.wilcoxon_below(values, 2.0, ["A"] * 300))
