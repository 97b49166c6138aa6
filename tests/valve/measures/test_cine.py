"""The measuring step on outlines of known shape, without any network."""

import dataclasses

import numpy as np
import pytest

from tests.valve.stubs import EMPTY, get_column, make_frame, make_predictions
from thv_jax.io.sequence import Header
from thv_jax.results.case import Case
from thv_jax.valve.measures.cine import measure_cine


def measure_frames(frames, header=None, **fields):
    return measure_cine(make_predictions(frames, header), Case(**fields))


def test_measure_cine_reports_lengths_and_intervals():
    level = np.linspace(0.2, 0.8, 601)
    waist = 25 * (1 + 0.2 * level - 0.2 * np.sin(np.pi * level)).min()
    (row,) = measure_frames([make_frame(tilt_deg=20.0)], nominal_mm=26).rows
    expected = {"inflow_width_mm": 25, "waist_width_mm": waist, "outflow_width_mm": 30}
    expected |= {"left_height_mm": 37.5 / np.cos(np.radians(20)), "axis_deg": 0}
    expected["inflow_expansion_percent"] = 100 * 25 / 26
    assert {name: row[name] for name in expected} == pytest.approx(expected, abs=0.01)
    assert 0.5 < row["inflow_width_ci95_mm"] < 1.25


def test_measure_cine_gives_every_frame_the_same_columns():
    rows = measure_frames([EMPTY, make_frame(), make_frame(stage="crimped")]).rows
    assert len({tuple(row) for row in rows}) == 1


def test_measure_cine_withholds_uncertain_length():
    result = measure_frames([make_frame(errors=np.array([1, 1, 20, 20, 1.0]))])
    assert result.flags == [("unclear_outflow",)]
    assert "outflow_width_mm" not in result.summary and result.summary["inflow_width_mm"] == 25


def test_low_confidence_valve_needs_acceptance_by_neighbours_or_reviewer():
    single_frame = measure_frames([make_frame(margin=-1.0)])
    assert single_frame.flags == [("doubtful_valve",)] and get_column(single_frame, "present") == [
        False
    ]
    assert get_column(single_frame, "inflow_width_mm") == [None] and get_column(
        single_frame, "mask_area_mm2"
    ) == [0]
    assert (
        measure_frames([make_frame(margin=-1.0)], accept_doubtful=True).summary["inflow_width_mm"]
        == 25
    )
    assert all(
        get_column(measure_frames([make_frame(), make_frame(margin=-1.0), make_frame()]), "present")
    )
    assert not any(
        get_column(measure_frames([EMPTY, EMPTY, make_frame(margin=1.0), EMPTY, EMPTY]), "present")
    )


def test_presence_rejects_distant_low_confidence_object():
    result = measure_frames([make_frame(margin=-0.5, down=200.0), make_frame(), make_frame()])
    assert get_column(result, "present") == [False, True, True]
    assert result.flags[0] == ("doubtful_valve",)


def test_measure_cine_gives_small_valve_no_stage_or_size():
    result = measure_frames([make_frame(25.0)], Header())
    assert result.flags == [("too_small",)] and get_column(result, "stage") == ["unclear"]
    assert get_column(result, "inflow_width_px") == [None]


def test_decode_stages_enforces_stage_order():
    stages = ["crimped"] * 3 + ["deploying"] * 3 + ["expanded"] * 6
    noisy_stages = [*stages[:4], "expanded", "deploying", *stages[5:], "deploying", "deploying"]
    result = measure_frames([*(make_frame(stage=stage) for stage in noisy_stages), None])
    assert get_column(result, "stage") == [*stages[:4], "deploying", "deploying", *stages[5:]] + [
        "expanded",
        "expanded",
        "unclear",
    ]
    assert result.flags[-2] == ("unclear_outline",)


@pytest.mark.parametrize("balloon", [-9.0, 9.0])
def test_summary_omits_size_if_cine_ends_during_inflation(balloon):
    widths = np.linspace(60, 80, 20) if balloon < 0 else np.full(20, 80)
    result = measure_frames([make_frame(width, balloon=balloon) for width in widths], nominal_mm=26)
    assert set(get_column(result, "stage")) == {"deploying"}
    assert not {"inflow_expansion_percent", "inflow_width_mm"} & result.summary.keys()


def test_summary_reports_smoothed_plateau_size():
    noise = np.random.default_rng(0).normal(0, 1, 40)
    widths = np.append(np.linspace(60, 100, 20), 100 + noise)
    result = measure_frames([make_frame(width) for width in widths])
    assert 15 <= get_column(result, "stage").index("expanded") <= 22
    assert result.summary["inflow_width_mm"] == pytest.approx(25, abs=0.1)
    assert np.std(get_column(result, "inflow_width_mm")[25:]) < 0.7 * 0.25 * noise[5:].std()


def test_orientation_ignores_outlier_frame_and_flags_ambiguity():
    swapped = dataclasses.replace(make_frame().outline.swap_ends(), ends_evidence=1.0)
    frames = [make_frame(), dataclasses.replace(make_frame(), outline=swapped), make_frame()]
    assert get_column(measure_frames(frames), "inflow_width_mm") == pytest.approx([25] * 3)
    ambiguous = measure_frames(frames[1:2])
    assert "ends_ambiguous" in ambiguous.flags[0] and "inflow_width_mm" not in ambiguous.summary
    marked = measure_frames(frames[1:2], annulus_px=(100 + 280j, 400 + 280j))
    assert marked.flags == [()] and marked.summary["inflow_width_mm"] == pytest.approx(25)


@pytest.mark.parametrize(
    ("annulus", "flag"),
    [
        ((100 + 160j, 400 + 160j), "annulus_not_at_inflow"),
        ((100 + 500j, 400 + 500j), "annulus_not_at_inflow"),
        ((250 + 100j, 260 + 400j), "annulus_along_axis"),
    ],
)
def test_invalid_annulus_is_flagged_and_gives_no_depth_or_swap(annulus, flag):
    result = measure_frames([make_frame()], annulus_px=annulus)
    assert result.flags == [(flag,)] and "no depth" in result.notes[0]
    assert result.summary["inflow_width_mm"] == 25 and "left_depth_mm" not in result.summary


def test_annulus_applies_to_one_frame():
    moving, annulus = [make_frame(down=down) for down in (0, 8, 16)], (100 + 280j, 400 + 280j)
    named = measure_frames(moving, annulus_px=annulus, annulus_frame=2)
    assert get_column(named, "left_depth_mm") == [None, pytest.approx(7), None]
    assert named.summary["left_depth_mm"] == pytest.approx(7)
    unnamed = measure_frames(moving, annulus_px=annulus)
    assert "left_depth_mm" not in unnamed.summary and "--annulus_frame" in unnamed.notes[0]
    assert measure_frames([make_frame()] * 3, annulus_px=annulus).summary[
        "left_depth_mm"
    ] == pytest.approx(5)


def test_summary_separates_acquisitions_and_frame_ranges():
    frames = [make_frame(100)] * 3 + [make_frame(90)] * 3
    header = Header(spacing_mm=(0.25, 0.25), run_starts=(0, 3))
    summary = measure_frames(frames, header).summary
    assert "inflow_width_mm" not in summary
    assert [acquisition["inflow_width_mm"] for acquisition in summary["runs"]] == pytest.approx(
        [25, 22.5]
    )
    range_summary = measure_frames(frames, header, frame_range=(4, 6)).summary
    assert range_summary["inflow_width_mm"] == pytest.approx(22.5)


def test_measure_cine_skips_frames_with_several_valves():
    result = measure_frames([make_frame(several=5.0)] * 2)
    assert result.flags == [("several_valves",)] * 2 and result.summary["frames_measured"] == 0


def test_measure_cine_discards_implausible_spacing():
    result = measure_frames([make_frame()], Header(spacing_mm=(0.025, 0.025)))
    assert result.unit == "px" and result.summary["inflow_width_px"] == 100
    assert "2.5 mm wide" in result.header.spacing_source


def test_smoothing_skips_drawn_frame():
    drawn = dataclasses.replace(make_frame(110.0), drawn=True)
    widths_mm = get_column(
        measure_frames([make_frame()] * 4 + [drawn] + [make_frame()] * 4), "inflow_width_mm"
    )
    assert widths_mm == pytest.approx([25] * 4 + [27.5] + [25] * 4)


def test_slanted_annulus_gives_no_depth():
    assert measure_frames([make_frame()], annulus_px=(200 + 320j, 300 + 240j)).flags == [
        ("annulus_along_axis",)
    ]
