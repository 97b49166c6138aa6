"""Statistics of a cohort, from the scores of its frames. NaN marks a frame with no score."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

_MAX_BATCH_VALUES = 1 << 21  # in one batch of resamples, which limits the memory
_Z_95 = 1.96  # 95% of a normal distribution lies within this many deviations of its mean


def _compute_resample_statistics(
    statistic: Callable[..., Any], values: np.ndarray, counts: np.ndarray
) -> Any:
    """The statistic of each resample, from `counts` [resamples, values] of the sorted `values`."""
    if statistic is np.mean:
        return counts @ values / counts.sum(axis=1)
    if statistic is np.median:
        ends = counts.cumsum(axis=1)
        middles = (ends[:, -1:] - 1) // 2, ends[:, -1:] // 2
        return sum(values[(ends > middle).argmax(axis=1)] for middle in middles) / 2
    return [statistic(np.repeat(values, row)) for row in counts]


def patient_interval(
    values: ArrayLike,
    patients: Sequence[str],
    statistic: Callable[[np.ndarray], Any] = np.mean,
    resamples: int = 1000,
    seed: int = 0,
) -> tuple[float, float]:
    """The 95% percentile interval of a statistic of frames, resampling whole patients.

    This is a cluster bootstrap. A patient's frames are correlated, so resampling single frames
    would give far too narrow an interval.

    Args:
        values: A score for each frame [N]. NaN values are omitted.
        patients: Each frame's patient [N].
        statistic: Reduces a vector of scores to a scalar.
        resamples: The number of bootstrap samples.
        seed: The seed of the resampling.

    Returns:
        The lower and upper bound. Both are NaN with fewer than two patients.
    """
    values = np.asarray(values, float)
    scored = ~np.isnan(values)
    names, patient_index = np.unique(np.asarray(patients)[scored], return_inverse=True)
    if len(names) < 2:
        return np.nan, np.nan
    draws = np.random.default_rng(seed).multinomial(
        len(names), np.full(len(names), 1 / len(names)), resamples
    )
    order = np.argsort(values[scored])
    batches = np.array_split(draws, min(1 + resamples * len(order) // _MAX_BATCH_VALUES, resamples))
    results = [
        _compute_resample_statistics(
            statistic, values[scored][order], batch[:, patient_index[order]]
        )
        for batch in batches
    ]
    low, high = np.quantile(np.concatenate(results), (0.025, 0.975))
    return float(low), float(high)


def describe(values: ArrayLike, patients: Sequence[str]) -> dict[str, Any]:
    """Summary statistics of a score.

    Args:
        values: A score for each frame [N]. NaN values are omitted.
        patients: Each frame's patient [N].

    Returns:
        The counts `frames` and `undefined`. If any value is defined, also `mean`, `std`, `min`,
        `q1`, `median`, `q3`, `max`, and `mean_ci95` and `median_ci95` from `patient_interval`.
    """
    values = np.asarray(values, float)
    scored = values[~np.isnan(values)]
    counts = {"frames": len(scored), "undefined": len(values) - len(scored)}
    if not len(scored):
        return counts
    quartiles = np.quantile(scored, np.linspace(0, 1, 5))
    return {
        "mean": scored.mean(),
        "std": scored.std(ddof=1) if len(scored) > 1 else np.nan,
        **dict(zip(("min", "q1", "median", "q3", "max"), quartiles, strict=True)),
        "mean_ci95": patient_interval(values, patients),
        "median_ci95": patient_interval(values, patients, np.median),
        **counts,
    }


def paired(first: ArrayLike, second: ArrayLike, patients: Sequence[str]) -> dict[str, Any]:
    """Compares two sets of scores on the frames where both are defined.

    Args:
        first: A score for each frame [N].
        second: Another score for each of the same frames [N].
        patients: Each frame's patient [N].

    Returns:
        The means `first`, `second` and `difference` (second − first); `difference_ci95` from
        `patient_interval`; `p` from the two-sided signed-rank test on the patients' mean
        differences; and the counts `frames`, `frames_higher`, `frames_lower` and `patients`.
    """
    from scipy import stats  # slow to import

    both = np.array([first, second], float)
    scored = ~np.isnan(both).any(axis=0)
    both, names = both[:, scored], np.asarray(patients)[scored]
    differences, patient_index = both[1] - both[0], np.unique(names, return_inverse=True)[1]
    patient_means = np.bincount(patient_index, differences) / np.bincount(patient_index)
    testable = len(patient_means) > 1 and patient_means.any()
    return {
        "first": float(both[0].mean()),
        "second": float(both[1].mean()),
        "difference": float(differences.mean()),
        "difference_ci95": patient_interval(differences, names.tolist()),
        "p": float(stats.wilcoxon(patient_means).pvalue) if testable else np.nan,
        "frames": len(differences),
        "frames_higher": int((differences > 0).sum()),
        "frames_lower": int((differences < 0).sum()),
        "patients": len(patient_means),
    }


def wilcoxon_below(values: ArrayLike, limit: float, patients: Sequence[str] | None = None) -> float:
    """The one-tailed Wilcoxon signed-rank test that the median of `values` is under `limit`.

    Args:
        values: A score for each frame [N]. NaN values are omitted.
        limit: The median under the null hypothesis.
        patients: Each frame's patient [N]. If given, the test uses each patient's median.

    Returns:
        The p-value. NaN if no value differs from `limit`, or `patients` names fewer than two.
    """
    from scipy import stats  # slow to import

    differences = np.asarray(values, float) - limit
    scored = ~np.isnan(differences)
    differences = differences[scored]
    if patients is not None:
        names = np.asarray(patients)[scored]
        differences = np.array([np.median(differences[names == name]) for name in set(names)])
        if len(differences) < 2:
            return np.nan
    return (
        float(stats.wilcoxon(differences, alternative="less").pvalue)
        if differences.any()
        else np.nan
    )


@dataclasses.dataclass(frozen=True)
class BlandAltman:
    """Agreement of paired measurements. 95% of differences lie within bias ± limit."""

    means: np.ndarray
    differences: np.ndarray
    bias: float
    limit: float


def bland_altman(first: ArrayLike, second: ArrayLike) -> BlandAltman:
    """Bland–Altman analysis of paired measurements.

    Args:
        first: Measurements of any shape.
        second: Measurements in the same unit, broadcast against `first`.

    Returns:
        The pairs' `means` and `differences` (first − second), the mean difference `bias`, and
        `limit`: 1.96 sample standard deviations of the differences.
    """
    first, second = (
        array.ravel() for array in np.broadcast_arrays(np.asarray(first, float), second)
    )
    differences = first - second
    limit = _Z_95 * differences.std(ddof=1) if differences.size > 1 else np.nan
    return BlandAltman((first + second) / 2, differences, float(differences.mean()), float(limit))


def among_observers(measurements: ArrayLike) -> BlandAltman:
    """Bland–Altman analysis over every ordered pair of observers.

    Args:
        measurements: An array [observers, frames].

    Returns:
        The result of `bland_altman`. Its bias is 0, because each pair is taken in both orders.
    """
    measurements = np.asarray(measurements, float)
    first, second = np.nonzero(~np.eye(len(measurements), dtype=bool))
    return bland_altman(measurements[first], measurements[second])
