"""A reviewer's edits of a pullback, on phantoms whose values are known in closed form."""

import dataclasses
import json

import numpy as np
import pytest

from tests.lumen.pullbacks import (
    SPACING_MM,
    compute_radius_px,
    make_frame,
    make_frames,
    make_predictions,
)
from thv_jax.errors import UserError
from thv_jax.lumen.geometry import compute_contour_points
from thv_jax.lumen.measures.pullback import measure_predictions
from thv_jax.lumen.review.edits import RedrawContour, ReshapeContour
from thv_jax.lumen.review.lesion_edits import AddLesion, RemoveLesion, SetReferences
from thv_jax.lumen.review.page import build_frame_view, build_pullback_page
from thv_jax.lumen.review.strut_edits import EditStrut
from thv_jax.lumen.settings import FrameStruts
from thv_jax.results import history
from thv_jax.results.case import Case
from thv_jax.results.corrections import Contours, Drawing
from thv_jax.results.edits import EditContext, Restore, SetReviewStatus
from thv_jax.results.record import CaseMetadata, InputFingerprint, from_builtins, to_builtins
from thv_jax.viewer.html import encode_json

# The first lesion ends at a major branch, so it has no proximal reference.
BRANCHED = make_frames((20, 7), (10, 8), (10, 2), (6, 5, "side_branch"), (20, 6), (5, 3), (20, 6))
STENTED = make_frames((20, 6)) + [make_frame(5, stent_mm2=7)] * 20 + make_frames((20, 6))


class Session:
    """Applies edits as the review server does, with the case passed through JSON each time."""

    def __init__(self, frame_predictions, header_fields=None, **case_fields):
        self.predictions = make_predictions(frame_predictions, **header_fields or {})
        case = Case(**{"spacing_mm": SPACING_MM, "frame_spacing_mm": 0.2} | case_fields)
        self.load_metadata(
            CaseMetadata(InputFingerprint("pullback", "digest", "stamp"), "lumen", case, "", "")
        )

    def load_metadata(self, metadata):
        self.metadata = from_builtins(json.loads(json.dumps(to_builtins(metadata))), CaseMetadata)
        self.measurement = measure_predictions(self.predictions, self.metadata.case)
        self.summary, self.rows = self.measurement.summary, self.measurement.rows

    def apply_edit(self, edit):
        change = edit.apply(EditContext(self.predictions, self.measurement, self.metadata.case))
        if change.case != self.metadata.case:
            self.load_metadata(
                history.add_step(self.metadata, change.case, change.description, change.frame)
            )

    def get_summary_values(self):
        return {
            labeled_value.name: labeled_value
            for labeled_value in build_pullback_page(
                self.predictions, self.measurement
            ).headline_values
        }


def make_circle(area_mm2, point_count=100):
    radii_px = np.full(point_count, compute_radius_px(area_mm2))
    return [tuple(point) for point in compute_contour_points(radii_px).tolist()]


def get_struts(session, number):
    section = session.measurement.details.sections[number - 1]
    turns, radii_px = section.struts.T if section else np.zeros((2, 0))
    return radii_px * np.exp(2j * np.pi * (turns - 0.25))


def scale_struts(session, number, factor):
    for old in get_struts(session, number):
        new = old * factor
        session.apply_edit(EditStrut(number, (old.real, old.imag), (new.real, new.imag)))


def omit_keys(row, *fragments):
    return {key: value for key, value in row.items() if not any(f in key for f in fragments)}


def test_set_references_leaves_a_missing_reference_missing():
    session = Session(BRANCHED)
    session.apply_edit(SetReferences(31, (10, None)))
    lesion = session.summary["lesions"][0]
    assert (lesion["distal_reference_frame"], lesion["distal_reference_source"]) == (10, "reviewer")
    assert lesion["proximal_missing_reason"] == "No clear frame before a major branch"
    assert lesion["area_stenosis_percent"] == pytest.approx(100 * 5 / 7)
    session.apply_edit(SetReferences(31, (None, 80)))  # beyond a branch and the next lesion
    first, second = session.summary["lesions"]
    assert first["area_stenosis_percent"] == pytest.approx(100 * 4.5 / 6.5)
    assert second == Session(BRANCHED).summary["lesions"][1]
    session.apply_edit(SetReferences(31))
    assert session.summary == Session(BRANCHED).summary


def test_excluded_reference_is_not_replaced():
    session = Session(BRANCHED)
    session.apply_edit(SetReferences(31, (10, None)))
    session.apply_edit(SetReviewStatus(10, 10, "excluded"))
    assert "area_stenosis_percent" not in session.summary
    assert "frame, 10, is left out" in session.summary["lesions"][0]["distal_missing_reason"]


def test_reference_survives_a_correction_that_removes_the_minimum_from_its_lesion():
    session = Session(BRANCHED)
    session.apply_edit(SetReferences(31, (10, None)))
    session.apply_edit(RedrawContour(31, make_circle(8)))
    first, _ = session.summary["lesions"]
    assert (first["minimal_area_frame"], first["distal_reference_frame"]) == (32, 10)


@pytest.mark.parametrize("number", [5, 30, 50, 66])
def test_add_lesion_keeps_other_lesions(number):
    session = Session(BRANCHED)
    original = session.summary
    session.apply_edit(AddLesion(number))
    lesions = session.summary["lesions"]
    assert [lesion for lesion in lesions if lesion["source"] == "model"] == original["lesions"]
    (added,) = (lesion for lesion in lesions if lesion["source"] == "reviewer")
    assert (added["minimal_area_frame"], added["references"]) == (number, "automatic")
    session.apply_edit(RemoveLesion(number))
    assert session.summary == original


def test_add_lesion_measures_a_narrowing_at_the_start_of_the_pullback():
    session = Session(make_frames((3, 2.5), (1, 2), (6, 2.5), (30, 8)))
    assert session.summary["lesions"] == []
    session.apply_edit(AddLesion(8))
    expected = {"lesion_minimal_area_frame": 4, "lesion_length_mm": 2, "area_stenosis_percent": 75}
    assert {key: session.summary[key] for key in expected} == pytest.approx(expected)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (AddLesion(35), "already belongs to the lesion at frame 31"),
        (AddLesion(3), "no contour"),
        (AddLesion(90), "outside the frames to summarise"),
        (RemoveLesion(31), "no lesion that a reviewer added"),
        (SetReferences(31, (35, None)), "minimum, frame 31"),
        (SetReferences(31, (3, None)), "no contour"),
        (RedrawContour(10, make_circle(0.3)), "inside the catheter"),
        (ReshapeContour(10, [(0, -10), *make_circle(7)[1:]]), "inside the catheter"),
        (EditStrut(10, new=(5, 5)), "inside the catheter"),
    ],
)
def test_invalid_edit_is_rejected(edit, message):
    with pytest.raises(UserError, match=message):
        Session(BRANCHED, excluded=(3,), frame_range=(1, 85)).apply_edit(edit)


def test_contour_on_the_sheath_is_accepted():
    session = Session(BRANCHED)
    session.apply_edit(RedrawContour(35, make_circle(0.6)))
    assert session.summary["minimal_area_mm2"] == pytest.approx(0.6, rel=0.01)


def test_catheter_ring_limits_contours_without_a_spacing():
    geometry = dataclasses.replace(BRANCHED[0].scan, ring_px=40.0)
    session = Session([dataclasses.replace(BRANCHED[0], scan=geometry)], spacing_mm=None)
    with pytest.raises(UserError, match="radius is 40 px"):
        session.apply_edit(RedrawContour(1, make_circle(0.2)))


def test_contour_file_inside_the_catheter_is_rejected_unless_already_stored():
    drawing = Drawing(10, shapes=([np.array(make_circle(0.2, 30)) + 349.5],))
    with pytest.raises(UserError, match=r"frame 10 in a\.zip is inside the catheter"):
        Session(BRANCHED, contours=Contours("a.zip", (drawing,)))
    stored = Session(BRANCHED, contours=Contours("a.zip", (drawing.confirm_change(9),)))
    assert stored.summary["minimal_area_mm2"] == pytest.approx(0.2, rel=0.03)


def test_reviewer_struts_set_the_minimal_stent_area():
    session = Session(STENTED)
    scale_struts(session, 30, np.sqrt(5.1 / 7))
    assert session.summary["minimal_stent_area_mm2"] == pytest.approx(5.1, rel=1e-3)
    assert session.summary["stent_expansion_percent"] == pytest.approx(85, rel=1e-3)
    assert session.summary["stents"][0]["minimal_stent_area_source"] == "reviewer"
    outlier = Session([*STENTED[:29], make_frame(5, stent_mm2=5.1), *STENTED[30:]])
    assert outlier.summary["minimal_stent_area_mm2"] == pytest.approx(7, rel=1e-3)


def test_stored_struts_of_0_4_0_keep_their_numbers_until_edited():
    struts = [[index / 10, float(compute_radius_px(5.1))] for index in range(10)]
    session = Session(
        STENTED, struts=(from_builtins({"frame": 30, "places": struts}, FrameStruts),)
    )
    assert session.summary["minimal_stent_area_mm2"] == pytest.approx(7, rel=1e-3)
    assert any("frame 30" in note and "5.10 mm²" in note for note in session.measurement.notes)
    scale_struts(session, 30, 1)
    assert session.summary["minimal_stent_area_mm2"] == pytest.approx(5.1, rel=1e-3)


def test_editing_a_reference_pair_of_release_0_4_0_keeps_its_other_frame():
    session = Session(BRANCHED, references=((10, 50),))
    session.apply_edit(SetReferences(31, (25, None)))
    assert session.summary["area_stenosis_percent"] == pytest.approx(100 * 5 / 7)
    assert session.summary["proximal_reference_frame"] == 50


def test_duplicate_strut_is_rejected():
    session = Session(STENTED)
    session.apply_edit(EditStrut(30, new=(40, 140)))
    with pytest.raises(UserError, match="already has a strut"):
        session.apply_edit(EditStrut(30, new=(41, 140)))


def test_struts_have_no_state_without_a_spacing():
    session = Session(STENTED, spacing_mm=None)
    stent = json.loads(
        encode_json(build_frame_view(session.predictions, session.measurement, 30).drawing)
    )["stent"]
    assert {state for *_, state in stent["struts"]} == {""}


GAP_AFTER_FRAME_15 = {"frame_places": (*range(15), *range(25, 101))}


@pytest.mark.parametrize(
    ("frame_predictions", "options", "label", "reason"),
    [
        (BRANCHED, {"excluded": tuple(range(1, 92))}, "Volume", "Every frame is left out"),
        (
            make_frames((9, 3, "guide_catheter")),
            {},
            "Minimal lumen area",
            "All in the guide catheter",
        ),
        (make_frames((9, 3, "out_of_view")), {}, "Minimal lumen area", "Every frame is flagged"),
        (make_frames((1, 3)), {"frame_spacing_mm": None}, "Area stenosis", "Needs several frames"),
        (BRANCHED, {"frame_spacing_mm": None}, "Area stenosis", "Needs the frame spacing"),
        (BRANCHED, {"frame_range": (1, 20)}, "Area stenosis", "No lesion in the frame range"),
        (BRANCHED, {"header_fields": GAP_AFTER_FRAME_15}, "Area stenosis", "Frames are missing"),
        (BRANCHED, {"spacing_mm": None}, "Volume", "Needs the pixel spacing"),
        (STENTED, {"spacing_mm": None}, "Malapposed struts", "Needs the pixel spacing"),
        (STENTED, {"frame_spacing_mm": None}, "Malapposed struts", "Needs the frame spacing"),
        (STENTED, {"frame_spacing_mm": None}, "Stent length", "Needs the frame spacing"),
        (STENTED[20:40], {}, "Expansion", "No reference on either side"),
    ],
)
def test_summary_value_gives_the_reason_when_missing(frame_predictions, options, label, reason):
    labeled_value = Session(frame_predictions, **options).get_summary_values()[label]
    assert (labeled_value.value, labeled_value.explanation) == (None, reason)


def make_random_pullback(rng):
    """70 frames with several lesions, flagged frames, a branch and a stent."""
    indices = np.arange(70)
    areas = 6 + 2.5 * np.sin(indices / rng.uniform(2.5, 5) + rng.uniform(0, 6))
    areas *= rng.normal(1, 0.01, 70)
    branch_start = rng.integers(5, 30)
    return [
        make_frame(
            area,
            *("side_branch",) * int(0 <= index - branch_start < 5),
            *("poor_flush",) * int(rng.random() < 0.06),
            stent_mm2=area + 1 if 40 <= index < 60 else None,
        )
        for index, area in enumerate(areas)
    ]


def get_lesions(session):
    """Each lesion's summary under the frame that identifies it in edits."""
    anchors = (lesion.anchor + 1 for lesion in session.measurement.details.lesions)
    return dict(zip(anchors, session.summary["lesions"], strict=True))


def assert_frames_unchanged(session, before, except_number=None):
    for number, (old, new) in enumerate(zip(before.rows, session.rows, strict=True), 1):
        assert number == except_number or old == new


def assert_other_lesions_unchanged(session, before, lesions, anchor):
    assert_frames_unchanged(session, before)
    assert session.measurement.flags == before.flags
    dependent = ("lesion", "reference", "stenosis")
    assert omit_keys(session.summary, *dependent) == omit_keys(before.summary, *dependent)
    assert get_lesions(session) | {anchor: None} == lesions | {anchor: None}


def check_reference_edit(session, rng, entered):
    before, lesions = session.measurement, get_lesions(session)
    lesion = before.details.lesions[rng.integers(len(lesions))]
    anchor, side_index = lesion.anchor + 1, int(rng.integers(2))
    side = ("distal", "proximal")[side_index]
    number = int(lesion.narrowest + 1 + (2 * side_index - 1) * rng.integers(1, 25))
    session.apply_edit(SetReferences(anchor, (None, number) if side_index else (number, None)))
    entered["references"][anchor, side] = number
    assert_other_lesions_unchanged(session, before, lesions, anchor)
    dependent = (side, "stenosis", "references", "reference_distance")
    old, new = lesions[anchor], get_lesions(session)[anchor]
    assert omit_keys(new, *dependent) == omit_keys(old, *dependent)


def check_added_lesion(session, rng, entered):
    before, lesions, number = session.measurement, get_lesions(session), int(rng.integers(1, 71))
    session.apply_edit(AddLesion(number))
    entered["lesions"].add(number)
    assert_other_lesions_unchanged(session, before, lesions, number)


def check_strut_edit(session, rng, entered):
    before, number = session.measurement, int(rng.integers(41, 61))
    if not len(struts := get_struts(session, number)):
        raise UserError("The frame is excluded.")
    new = struts[0] * rng.uniform(0.75, 1.05)
    session.apply_edit(EditStrut(number, (struts[0].real, struts[0].imag), (new.real, new.imag)))
    entered["struts"][number] = np.append(struts[1:], new)
    assert_frames_unchanged(session, before, number)
    dependent = ("strut", "stent", "neointimal")
    old_row, new_row = before.rows[number - 1], session.rows[number - 1]
    assert omit_keys(new_row, *dependent) == omit_keys(old_row, *dependent)
    assert omit_keys(session.summary, "stent") == omit_keys(before.summary, "stent")
    assert session.measurement.flags == before.flags


def check_contour_edit(session, rng, entered):
    before, number, area = session.measurement, int(rng.integers(1, 71)), rng.uniform(1, 9)
    session.apply_edit((RedrawContour, ReshapeContour)[rng.integers(2)](number, make_circle(area)))
    entered["areas"][number] = area
    assert_frames_unchanged(session, before, number)


def check_verdict(session, rng, entered):
    before, number = session.measurement, int(rng.integers(1, 71))
    session.apply_edit(
        SetReviewStatus(number, number, ("accepted", "excluded", "unreviewed")[rng.integers(3)])
    )
    assert_frames_unchanged(session, before, number)


def check_restore(session, rng, entered):
    before, number = session.measurement, int(rng.choice([1, *entered["areas"]]))
    session.apply_edit(Restore(number))
    for name in ("areas", "struts"):
        entered[name].pop(number, None)
    assert_frames_unchanged(session, before, number)


def assert_reported_as_entered(session, entered):
    excluded, lesions = set(session.metadata.case.excluded or ()), get_lesions(session)
    assert entered["lesions"] <= lesions.keys()
    for (anchor, side), number in entered["references"].items():
        expected = None if number in excluded else number
        assert lesions[anchor].get(f"{side}_reference_frame") == expected
    chosen = {
        (anchor, side)
        for anchor, lesion in lesions.items()
        for side in ("distal", "proximal")
        if lesion.get(f"{side}_reference_source") == "reviewer"
    }
    assert chosen <= entered["references"].keys()
    for number in entered["areas"].keys() - excluded:
        area = session.rows[number - 1]["area_mm2"]
        assert area == pytest.approx(entered["areas"][number], rel=0.01)
        assert session.summary["minimal_area_mm2"] <= area
    for number in entered["struts"].keys() - excluded:
        distances = np.abs(get_struts(session, number)[:, None] - entered["struts"][number])
        assert distances.shape == (10, 10) and distances.min(axis=0).max() < 0.02
        stent_area = session.rows[number - 1]["stent_area_mm2"]
        assert session.summary["minimal_stent_area_mm2"] <= stent_area


@pytest.mark.parametrize("seed", range(6))
def test_random_edits_are_local_reported_as_entered_and_reversible(seed):
    rng = np.random.default_rng(seed)
    session = Session(make_random_pullback(rng))
    entered = {"references": {}, "lesions": set(), "struts": {}, "areas": {}}
    checks = [check_reference_edit, check_added_lesion, check_strut_edit, check_contour_edit] * 2
    checks += [check_verdict, check_restore]

    def take_snapshot():
        measurement = session.measurement
        page = build_pullback_page(session.predictions, measurement)
        return (
            session.metadata.case,
            session.rows,
            measurement.flags,
            session.summary,
            page.task_data,
        )

    snapshots = [take_snapshot()]
    for check in rng.permutation(checks * 3):
        try:
            check(session, rng, entered)
        except UserError:
            continue
        assert_reported_as_entered(session, entered)
        if session.metadata.case != snapshots[-1][0]:
            snapshots.append(take_snapshot())
    assert len(snapshots) > 15
    for expected in snapshots[-2::-1]:
        session.load_metadata(history.undo(session.metadata))
        assert take_snapshot() == expected
