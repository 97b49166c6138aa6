"""Frames that are larger than both neighbours, on round lumens."""

import dataclasses

import numpy as np
import pytest

from tests.lumen.pullbacks import make_frame, make_frames, measure_frames
from thv_jax.lumen.tracing.outliers import flag_outliers


def add_second_lumen(prediction):
    """Four of the 100 rays are 30% longer, which adds 2.8% to the area."""
    return dataclasses.replace(
        prediction, radii_px=prediction.radii_px * np.repeat([1.3, 1], [4, 96])
    )


@pytest.mark.parametrize("outlier", [add_second_lumen(make_frame(8)), make_frame(9.5)])
def test_outlier_is_a_reference_only_once_accepted(outlier):
    predictions = flag_outliers(
        [*make_frames((10, 8)), outlier, *make_frames((10, 8), (10, 2), (10, 8))]
    )
    measurement = measure_frames(predictions)
    assert measurement.flags[10] == ("outlier",) and measurement.summary["frames_flagged"] == 1
    assert measurement.summary["area_stenosis_percent"] == pytest.approx(75)
    assert measure_frames(predictions, accepted=(11,)).summary["distal_reference_frame"] == 11


@pytest.mark.parametrize("areas", [(2, 4, 8), (8, 8, 2), (8, 2, 8), (8, 8.8, 8)])
def test_flag_outliers_ignores_tapers_steps_and_local_minima(areas):
    assert not flag_outliers([make_frame(area) for area in areas])[1].flags


@pytest.mark.parametrize("acquisition_starts", [(0, 1), (0, 2)])
def test_flag_outliers_does_not_compare_across_acquisitions(acquisition_starts):
    assert not flag_outliers([make_frame(4), make_frame(9), make_frame(4)], acquisition_starts)[
        1
    ].flags
