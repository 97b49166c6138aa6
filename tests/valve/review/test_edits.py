"""Each valve edit on outlines of known shape: 25 mm at the inflow, 30 at the outflow, 37.5 tall."""

import numpy as np
import pytest

from tests.valve.stubs import EMPTY, TASK, Reviewer, get_column, make_frame, reverse_frame
from thv_jax.errors import UserError
from thv_jax.io.sequence import Header
from thv_jax.results.case import Case
from thv_jax.results.corrections import Contours, Drawing
from thv_jax.results.record import from_builtins
from thv_jax.valve.tracing.views import LENGTHS

HIDDEN_OUTFLOW = np.array([1, 1, 20, 20, 20.0])
# Its evidence for `expanded` is so weak that a change of stage takes six such frames.
BARELY_EXPANDED = make_frame(stages=np.array([-20, -20, -4.06, 0]))
RIMS = {"inflow": [[210, 300], [290, 300]], "outflow": [[310, 100], [190, 100]]}


def get_lengths(values, unit="mm"):
    return [values.get(f"{name}_{unit}") for name in LENGTHS]


def test_rims_report_only_the_drawn_lengths():
    reviewer = Reviewer([make_frame(several=5.0, tilt_deg=20.0)])
    result = reviewer.apply_edit("rims", frame=1, **RIMS)
    assert get_lengths(result.summary) == [20, None, 30, 50, 50]
    assert result.flags == [("unplaced_points",)] and not result.summary["heights_tilt_corrected"]
    assert reviewer.get_view(1).drawing["unplaced"] == ["waist_left", "waist_right"]
    result = reviewer.apply_edit("corner", frame=1, part="waist", side=0, to=[214, 200])
    assert "waist_width_mm" not in result.summary
    result = reviewer.apply_edit("corner", frame=1, part="waist", side=1, to=[286, 200])
    assert get_lengths(result.summary) == [20, 18, 30, 50, 50] and result.flags == [()]


@pytest.mark.parametrize(
    ("stage", "expected_mm"), [(None, None), ("deploying", None), ("expanded", 20)]
)
def test_rims_on_empty_frame_are_summarised_only_if_marked_expanded(stage, expected_mm):
    result = Reviewer([EMPTY]).apply_edit("rims", frame=1, stage=stage, **RIMS)
    assert get_column(result, "inflow_width_mm") == [20]
    assert result.summary.get("inflow_width_mm") == expected_mm


def test_moved_corner_leaves_withheld_lengths_withheld():
    reviewer = Reviewer([make_frame(errors=HIDDEN_OUTFLOW)])
    waist_mm = reviewer.measurement.summary["waist_width_mm"]
    reviewer.apply_edit("corner", frame=1, part="inflow", side=1, to=[310, 300])
    result = reviewer.apply_edit("corner", frame=1, part="outflow", side=0, to=[200, 150])
    assert get_lengths(result.summary) == [27.5, waist_mm, None, None, None]
    assert "unclear_outflow" in result.flags[0]
    result = reviewer.apply_edit("corner", frame=1, part="outflow", side=1, to=[310, 150])
    assert get_lengths(result.summary) == [27.5, waist_mm, 27.5, None, 37.5]


def test_summary_never_pairs_reviewer_length_with_model_statistics():
    reviewer = Reviewer([make_frame(104)] * 3)
    before = reviewer.measurement.summary
    reviewer.apply_edit("corner", frame=2, part="inflow", side=0, to=[210, 300])
    summary = reviewer.apply_edit("corner", frame=2, part="inflow", side=1, to=[290, 310]).summary
    assert summary["inflow_width_mm"] == summary["maximum_inflow_width_mm"] == 20
    assert (summary["inflow_width_source"], summary["waist_width_source"]) == ("reviewer", "model")
    assert not {"inflow_width_ci95_mm", "left_height_ci95_mm"} & summary.keys()
    assert summary["asymmetry_percent"] == pytest.approx(100 * 10 / 150)
    for key in ("outflow_width_mm", "outflow_width_ci95_mm", "waist_width_mm"):
        assert summary[key] == before[key]


def test_reviewer_lengths_are_never_withheld():
    """The model's would be, as too small, cut off and foreshortened."""
    reviewer = Reviewer([make_frame(tilt_deg=40.0, down=-150)])
    lines = {"inflow": [[240, 180], [260, 180]], "outflow": [[230, -20], [270, -20]]}
    reviewer.set_case(Case(spacing_mm=0.6))
    result = reviewer.apply_edit("rims", frame=1, **lines)
    assert get_lengths(result.summary) == [12, None, 24, 120, 120]
    assert "foreshortened" in result.flags[0]
    assert "Not corrected for tilt" in reviewer.get_summary_values()["Left height"].explanation


def test_implausible_reviewer_width_keeps_the_spacing():
    result = Reviewer([make_frame()]).apply_edit(
        "corner", frame=1, part="inflow", side=0, to=[270, 300]
    )
    assert result.summary["inflow_width_mm"] == pytest.approx(7.5, abs=0.25)


def test_move_corner_rejects_crossing_sides():
    with pytest.raises(UserError, match="cross"):
        Reviewer([make_frame()]).apply_edit("corner", frame=1, part="inflow", side=0, to=[320, 300])


def test_move_corner_keeps_accepted_frame_and_ambiguous_orientation():
    reviewer = Reviewer([make_frame(margin=-1.0, ends_evidence=1.0)], accepted=(1,))
    result = reviewer.apply_edit("corner", frame=1, part="waist", side=0, to=[205, 225])
    assert result.summary["inflow_width_mm"] == 25 and result.flags == [("ends_ambiguous",)]


def make_deployment():
    deploying = reverse_frame(make_frame(60, "deploying"))
    return Reviewer([deploying] * 3 + [make_frame()] * 4)


def list_inflow_rows(reviewer):
    frames = range(1, len(reviewer.predictions.frames) + 1)
    return [reviewer.get_view(frame).drawing["rims"]["inflow"][0][1] for frame in frames]


@pytest.mark.parametrize("expanded_count", [0, 4])
def test_swap_in_deploying_frame_swaps_every_frame(expanded_count):
    reviewer = Reviewer(make_deployment().predictions.frames[: 3 + expanded_count])
    assert set(list_inflow_rows(reviewer)) == {300}
    reviewer.apply_edit("ends", frame=2, swap=True)
    assert set(list_inflow_rows(reviewer)) == {150}


def test_drag_in_deploying_frame_leaves_the_summary():
    reviewer = make_deployment()
    before = reviewer.measurement.summary
    assert (
        reviewer.apply_edit("corner", frame=2, part="inflow", side=0, to=[222, 300]).summary
        == before
    )
    result = reviewer.apply_edit("corner", frame=2, part="inflow", side=1, to=[278, 300])
    assert result.rows[1]["inflow_width_mm"] == pytest.approx(14)
    assert result.rows[1]["stage"] == "deploying"
    assert result.summary == before | {"frames_measured": 5}
    summary = reviewer.apply_edit("stage", frame=2, stage="expanded").summary
    assert summary["inflow_width_mm"] == pytest.approx(14)
    assert reviewer.apply_edit("stage", frame=2, stage=None).summary == result.summary


@pytest.mark.parametrize("excluded", range(1, 10))
def test_excluded_frame_changes_no_other_stage(excluded):
    reviewer = Reviewer([make_frame(60, "deploying")] * 3 + [BARELY_EXPANDED] * 6)
    expected = ["deploying"] * 3 + ["expanded"] * 6
    assert get_column(reviewer.measurement, "stage") == expected
    expected[excluded - 1] = "unclear"
    result = reviewer.apply_edit("judge", first=excluded, last=excluded, verdict="excluded")
    assert get_column(result, "stage") == expected
    assert result.summary["inflow_width_mm"] == pytest.approx(25)


def test_erased_frame_changes_no_other_stage(monkeypatch):
    monkeypatch.setattr("thv_jax.valve.measures.cine.build_frame_from_drawing", lambda *_: EMPTY)
    frames = [make_frame(60, "deploying")] * 3 + [BARELY_EXPANDED] * 6
    erased = Contours("test", (Drawing(7, made_in="page"),))
    stages = get_column(Reviewer(frames, contours=erased).measurement, "stage")
    assert stages[3:] == ["expanded"] * 3 + ["absent"] + ["expanded"] * 2


def test_calibration_scales_only_the_calibrated_still(tmp_path):
    reviewer = Reviewer([make_frame()] * 3, Header(run_starts=(0, 1, 2)))
    reviewer.apply_edit("calibrate", frame=1, ends=[[0, 0], [30, 0]], length="18 Fr")
    result = reviewer.apply_edit("calibrate", frame=3, ends=[[0, 0], [0, 20]], length="5")
    assert get_column(result, "inflow_width_mm") == [pytest.approx(20), None, 25]
    assert get_column(result, "inflow_width_px") == [None, 100, None]
    assert [run["spacing_mm"] for run in result.summary["runs"]] == [(0.2, 0.2), None, (0.25, 0.25)]
    TASK.write_files(result, tmp_path)
    profiles = (tmp_path / "width_profiles.csv").read_text().split()
    assert [profiles[i] for i in (0, 1, 12)] == [
        "frame,level,width_mm,width_px",
        "1,0,20,",
        "2,0,,100",
    ]

    reviewer.apply_edit("calibrate", frame=1, ends=[[0, 0], [20, 0]])
    result = reviewer.apply_edit("setting", name="spacing_mm", text="0.22")
    assert get_column(result, "inflow_width_mm") == pytest.approx([30, 22, 25])
    result = reviewer.apply_edit("range", first=3, last=3)
    assert (result.header.spacing_mm, result.summary["inflow_width_mm"]) == ((0.25, 0.25), 25)
    assert reviewer.apply_edit("calibrate", frame=3).summary["inflow_width_mm"] == pytest.approx(22)


def test_annulus_on_one_still_leaves_the_ends_of_another():
    reviewer = Reviewer([make_frame(ends_evidence=1.0)] * 2, Header(run_starts=(0, 1)))
    before = reviewer.measurement
    result = reviewer.apply_edit("annulus", frame=1, ends=[[100, 170], [400, 170]])
    assert (result.rows[1], result.flags[1]) == (before.rows[1], ("ends_ambiguous",))
    assert result.rows[0]["inflow_width_px"] == pytest.approx(120)


@pytest.mark.parametrize(("fraction", "is_listed"), [(0.049, False), (0.051, True), (0.15, True)])
def test_interval_over_five_percent_is_listed_for_review(fraction, is_listed):
    error_px = fraction * 150 / 3.5
    reviewer = Reviewer([make_frame(errors=np.array([1, 1, 1, error_px, error_px]))])
    result = reviewer.measurement
    assert result.rows[0]["left_height_ci95_mm"] == pytest.approx(fraction * 37.5)
    assert result.flags == [("wide_interval",) * is_listed]
    assert result.summary.get("wide_interval_lengths", []) == list(LENGTHS[3:]) * is_listed
    assert reviewer.get_page().flags["wide_interval"].needs_review
    assert (
        reviewer.apply_edit("corner", frame=1, part="outflow", side=0, to=[190, 140]).flags
        == result.flags
    )
    assert reviewer.apply_edit("corner", frame=1, part="outflow", side=1, to=[310, 140]).flags == [
        ()
    ]


@pytest.mark.parametrize(
    ("frames", "fields", "name", "reason"),
    [
        ([EMPTY], {}, "Inflow width", "No valve"),
        ([make_frame(margin=-1.0)], {}, "Inflow width", "Doubtful valve"),
        ([make_frame(several=5.0)], {}, "Inflow width", "Several valves"),
        ([make_frame(cut_off=True)], {}, "Expansion", "Cut off"),
        ([make_frame(tilt_deg=40.0)], {}, "Left height", "Foreshortened"),
        ([make_frame(25)], {}, "Inflow width", "Too little traced"),
        ([make_frame(60, "deploying")], {}, "Inflow width", "Not seen expanded"),
        ([make_frame()], {"excluded": (1,)}, "Inflow width", "Excluded"),
        ([make_frame(errors=HIDDEN_OUTFLOW)], {}, "Outflow width", "Interval wider than ±20%"),
        ([make_frame()], {}, "Left depth", "No annulus is marked"),
        ([make_frame()], {"annulus_px": (160j, 400 + 160j)}, "Left depth", "Annulus far away"),
        (
            [make_frame(), make_frame(down=16)],
            {"annulus_px": (280j, 400 + 280j)},
            "Left depth",
            "The annulus has no frame",
        ),
    ],
)
def test_summary_value_gives_reason_when_missing(frames, fields, name, reason):
    labeled_value = Reviewer(frames, **fields).get_summary_values()[name]
    assert (labeled_value.value, labeled_value.explanation) == (None, reason)


def test_still_page_has_profile_and_tilt_remark():
    reviewer = Reviewer([make_frame(tilt_deg=20.0)])
    profile, values = reviewer.get_view(1).drawing["profile"], reviewer.get_summary_values()
    assert not reviewer.get_page().charts and profile.y[::10] == pytest.approx([25, 30])
    assert "Corrected for 20° tilt" in values["Left height"].explanation
    assert "tilt" not in values["Inflow width"].explanation


def load_legacy_rims(inflow, waist, outflow, tilt_deg):
    lines = {"inflow_px": inflow, "waist_px": waist, "outflow_px": outflow}
    return from_builtins({"rims": [{"frame": 2, **lines, "tilt_deg": tilt_deg}]}, Case).rims


@pytest.mark.parametrize(("tilt_deg", "height_mm"), [(None, 50), (25.8419, 50 / 0.9), (40, 37.5)])
def test_rims_of_release_0_4_0_keep_their_numbers(tilt_deg, height_mm):
    """There, rims made any frame expanded, and a tilt over 30° left the heights to the model."""
    waist = [[214, 200], [286, 200]]
    rims = load_legacy_rims(RIMS["inflow"], waist, RIMS["outflow"][::-1], tilt_deg)
    summary = Reviewer(make_deployment().predictions.frames, rims=rims).measurement.summary
    assert get_lengths(summary) == pytest.approx([20, 18, 30, height_mm, height_mm], abs=1e-3)
    assert summary["maximum_inflow_width_mm"] == pytest.approx(25)


def test_default_widths_of_release_0_4_0_are_flagged_and_dropped_by_an_edit():
    rims = load_legacy_rims(*([[160, y], [340, y]] for y in (300, 200, 100)), None)
    reviewer = Reviewer([EMPTY, EMPTY], rims=rims)
    assert get_lengths(reviewer.measurement.summary) == [45, 45, 45, 50, 50]
    assert reviewer.measurement.flags[1] == ("default_widths",)
    reviewer.apply_edit("corner", frame=2, part="inflow", side=0, to=[210, 300])
    result = reviewer.apply_edit("corner", frame=2, part="inflow", side=1, to=[290, 300])
    assert get_lengths(result.summary) == [20, None, None, None, None]


def test_page_has_focus_box_if_first_still_has_no_valve():
    page = Reviewer([EMPTY, make_frame()], Header(run_starts=(0, 1))).get_page()
    assert page.focus_box == (0, 0, 512, 512)
