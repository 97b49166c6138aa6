"""Which peaks of the heat map count as struts, on round lumens with peaks placed by hand."""

import dataclasses

import numpy as np
import pytest

from tests.lumen.pullbacks import make_frame
from thv_jax.lumen.tracing.strut_selection import compute_min_peak_height, select_struts

THRESHOLD = 0.25
RING = [(turns, 200, 0.9) for turns in np.arange(0.04, 1, 1 / 12)]


def make_frame_with_peaks(*peaks):
    return dataclasses.replace(make_frame(7), strut_peaks=np.reshape(peaks, (-1, 3)))


def count_selected_struts(*predictions):
    return len(select_struts(predictions, THRESHOLD)[0].strut_candidates)


@pytest.mark.parametrize(("height", "count"), [(0.24, 0), (0.26, 1)])
def test_select_struts_applies_the_threshold_to_an_isolated_peak(height, count):
    assert count_selected_struts(make_frame_with_peaks((0.5, 200, height))) == count


def test_select_struts_keeps_a_low_peak_on_the_stent_and_drops_an_echo():
    assert count_selected_struts(make_frame_with_peaks(*RING, (0.5, 201, 0.15))) == len(RING) + 1
    assert count_selected_struts(make_frame_with_peaks(*RING, (0.5, 290, 0.4))) == len(RING)


def test_select_struts_keeps_a_second_stent():
    assert (
        count_selected_struts(
            make_frame_with_peaks(*RING, *((turns + 0.03, 235, 0.6) for turns, *_ in RING))
        )
        == 24
    )


def test_neighbouring_frames_add_struts_and_never_remove_them():
    assert (
        count_selected_struts(
            make_frame_with_peaks((0.5, 200, 0.15)), None, make_frame_with_peaks(*RING)
        )
        == 1
    )
    assert (
        count_selected_struts(make_frame_with_peaks((0.5, 290, 0.3)), make_frame_with_peaks(*RING))
        == 1
    )


def test_peak_at_the_min_height_is_never_selected():
    faint = make_frame_with_peaks(*RING, (0.5, 200, compute_min_peak_height(THRESHOLD)))
    assert count_selected_struts(faint, *[make_frame_with_peaks(*RING)] * 3) == len(RING)


def test_frames_without_peaks_have_no_struts():
    assert count_selected_struts(make_frame_with_peaks(), make_frame_with_peaks(*RING)) == 0


@pytest.mark.parametrize(("offset_turns", "expected_count"), [(0.002, 12), (0.03, 13)])
def test_peak_in_the_lumen_is_dropped_only_in_front_of_a_strut(offset_turns, expected_count):
    assert (
        count_selected_struts(make_frame_with_peaks(*RING, (RING[3][0] + offset_turns, 120, 0.9)))
        == expected_count
    )


def test_malapposed_struts_are_kept_in_front_of_an_echo():
    malapposed = [(turns, 120, height) for turns, _, height in RING]
    (prediction,) = select_struts(
        [make_frame_with_peaks(*malapposed, (RING[3][0], 150, 0.9))], THRESHOLD
    )
    assert (prediction.strut_candidates[:, 1] == 120).sum() == len(RING)
