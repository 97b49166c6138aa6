"""Identity, setting precedence, archiving and privacy in an output directory of `thv segment`."""

import codecs
import itertools
import shutil
from pathlib import Path

import numpy as np
import pydicom
import pytest

from tests.helpers import (
    REPOSITORY_ROOT,
    read_csv,
    read_json,
    read_png,
    snapshot_directory,
    write_image,
)
from tests.results.threshold_task import (
    assert_files_match_record,
    assert_list_matches_table,
    kill_after,
    make_frames,
    make_model,
    write_cine,
)
from tests.viewer.drivers import Client
from thv_jax.models.store import load_model
from thv_jax.results.record import FORMAT_VERSION, read_record
from thv_jax.workflows.segment import Options, segment, segment_cases

OUTPUT_DIRECTORY = Path("out")
SEG = frozenset({"seg"})


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_cine(tmp_path / "a", 0)


def segment_input(path="a", threshold=128, output_directory=OUTPUT_DIRECTORY, **options):
    return segment([Path(path)], make_model(threshold), output_directory, Options(**options))


def segment_table(text, name="cases.csv", **options):
    Path(name).write_text(text, "utf-8")
    return segment_cases(Path(name), make_model(), OUTPUT_DIRECTORY, Options(**options))


def sign_off(name="a", reviewer="A", output_directory=OUTPUT_DIRECTORY):
    with Client(output_directory) as client:
        client.apply_edit(name, "judge", first=2, last=2, verdict="excluded")
        client.apply_edit(name, "sign_off", reader=reviewer)


def read_states():
    with Client(OUTPUT_DIRECTORY) as client:
        client.flush_writer()
        rows = assert_list_matches_table(client, OUTPUT_DIRECTORY)
    return [(row["name"], row.get("review_state") or row["status"]) for row in rows]


def list_archived_reviewers(directory):
    summaries = sorted(directory.glob("earlier/*/summary.json"))
    return [read_json(path)["review"]["reader"] for path in summaries]


def test_segment_keeps_review_of_copied_input(tmp_path):
    for number in (1, 2):
        segment_input(write_cine(tmp_path / f"disc{number}/IM0001", number))
    sign_off("IM0001_2")
    assert not segment_input(shutil.copy("disc2/IM0001", "IM0001.dcm")).errors
    assert read_states() == [("IM0001", "not reviewed"), ("IM0001_2", "signed off")]


def test_segment_keeps_signature_of_renamed_image(tmp_path):
    segment_input(write_image(tmp_path / "first.png", make_frames(0)[0]))
    with Client(OUTPUT_DIRECTORY) as client:
        client.apply_edit("first", "sign_off", reader="A")
    segment_input(Path("first.png").rename("second.png"))
    assert read_states() == [("first", "signed off")]
    assert [path.name for path in OUTPUT_DIRECTORY.glob("first/masks/*")] == ["second.png"]


def test_segment_cases_renames_signed_case_with_row(tmp_path):
    write_cine(tmp_path / "b", 1)
    segment_table("input,name\na,\nb,\n")
    sign_off()
    for name in ("P1", "P2"):
        segment_table(f"input,name\na,{name}\nb,\n")
        assert read_states() == [(name, "signed off"), ("b", "not reviewed")]
        assert read_json(OUTPUT_DIRECTORY / name / "summary.json")["name"] == name
    segment_table("input,name\nb,\n")
    assert read_states() == [("b", "not reviewed")]
    segment_table("input,name\nb,\na,P2\n")
    assert read_states() == [("b", "not reviewed"), ("P2", "signed off")]


def test_segment_cases_creates_case_per_row_of_same_input():
    for names in (("early", "late"), ("early", "renamed")):
        segment_table("input,name,frame_range\na,{},1:1\na,{},2:2\n".format(*names))
        assert [read_record(OUTPUT_DIRECTORY / name).case.frame_range for name in names] == [
            (1, 1),
            (2, 2),
        ]
        assert [name for name, _ in read_states()] == list(names)


def test_segment_cases_deduplicates_failed_rows_of_copied_table():
    for name in ("cases.csv", "copy.csv"):
        segment_table("input,name\nmissing,\na,\nabsent,P3\n", name)
    assert read_states() == [("missing", "failed"), ("a", "not reviewed"), ("P3", "failed")]


def test_cohort_lists_failed_rerun_until_fixed():
    segment_table("input,frame_range\na,1:2\n")
    sign_off()
    for cell, state in (("1:9", "failed"), ("all", "failed"), ("1:2", "signed off")):
        segment_table(f"input,frame_range\na,{cell}\n")
        assert read_states() == [("a", state)]


@pytest.mark.parametrize("name", ["../outside", "P1"])
def test_segment_cases_skips_rename_for_invalid_or_duplicate_name(tmp_path, name):
    write_cine(tmp_path / "b", 1)
    for second_name in ("P2", name):
        segment_table(f"input,name\na,P1\nb,{second_name}\n")
    assert read_states() == [("P1", "not reviewed"), ("P2", "failed")]


def test_segment_cases_matches_invalid_row_by_path_before_name(tmp_path):
    write_cine(tmp_path / "b", 1)
    segment_table("input,name\na,P1\nb,P2\n")
    segment_table("input,name,frame_range\nb,P1,invalid\n")
    assert read_states() == [("P2", "failed")]


def test_segment_cases_clears_only_table_settings_for_empty_cell():
    segment_table("input,frame_range\na,1:1\n", spacing_mm=0.2)
    with Client(OUTPUT_DIRECTORY) as client:
        client.apply_edit("a", "range", first=2, last=2)
        client.apply_edit("a", "undo")
        client.apply_edit("a", "ruler", frame=1, ends=[[0, 0], [9, 9]])
    assert read_record(OUTPUT_DIRECTORY / "a").sources == {
        "spacing_mm": "flag",
        "frame_range": "sheet",
        "rulers": "reviewer",
    }
    segment_table("input,frame_range,spacing_mm\na,,\n")
    assert read_record(OUTPUT_DIRECTORY / "a").case.get_set_fields().keys() == {
        "spacing_mm",
        "rulers",
    }


@pytest.mark.parametrize("is_signed", [False, True])
def test_segment_keeps_settings_of_omitted_flags(is_signed):
    segment_input(spacing_mm=0.2, frame_range=(1, 1), save=SEG)
    if is_signed:
        sign_off()
    before = snapshot_directory(OUTPUT_DIRECTORY / "a")
    assert segment_input().unchanged and snapshot_directory(OUTPUT_DIRECTORY / "a") == before


def test_segment_replaces_calibration_only_for_changed_spacing():
    segment_input(spacing_mm=0.2)
    with Client(OUTPUT_DIRECTORY) as client:
        client.apply_edit("a", "calibrate", frame=1, ends=[[0, 0], [6, 8]], length="3", unit="mm")
    for flag_mm, expected_mm in ((0.2, 0.3), (0.25, 0.25)):
        (summary,) = segment_input(spacing_mm=flag_mm).summaries.values()
        assert summary["spacing_mm"] == pytest.approx([expected_mm] * 2)


def test_edit_updates_dicom_seg_without_source_file():
    source_uid = pydicom.dcmread("a").SOPInstanceUID
    segment_input(save=SEG)
    Path("a").unlink()
    sign_off()
    segmentation = pydicom.dcmread(OUTPUT_DIRECTORY / "a/segmentation.dcm")
    expected = [make_frames(0)[0] > 128, np.zeros((32, 32))]
    np.testing.assert_array_equal(segmentation.pixel_array, expected)
    assert segmentation.SourceImageSequence[0].ReferencedSOPInstanceUID == source_uid
    assert segmentation.SegmentSequence[0].SegmentAlgorithmType == "SEMIAUTOMATIC"


def test_segment_archives_unsigned_result_on_model_change():
    segment_input(threshold=128), segment_input(threshold=60)
    (archived,) = OUTPUT_DIRECTORY.glob("a/earlier/*")
    for directory, threshold in ((archived, 128), (OUTPUT_DIRECTORY / "a", 60)):
        mask = read_png(directory / "masks/0001.png") > 0
        np.testing.assert_array_equal(mask, make_frames(0)[0] > threshold)
    assert read_states() == [("a", "not reviewed")]


def test_reopen_archives_each_signed_version():
    segment_input()
    with Client(OUTPUT_DIRECTORY) as client:
        for reviewer in "AB":
            client.apply_edit("a", "sign_off", reader=reviewer)
            client.apply_edit("a", "reopen")
    assert list_archived_reviewers(OUTPUT_DIRECTORY / "a") == ["A", "B"]


def test_history_logs_rerun_signature_withdrawal_and_undo():
    segment_input(spacing_mm=0.2), sign_off(), segment_input(spacing_mm=0.3)
    with Client(OUTPUT_DIRECTORY) as client:
        client.apply_edit("a", "undo")
    *_, signed, rerun, withdrawal, undo = read_record(OUTPUT_DIRECTORY / "a").review.log
    assert (signed.what, withdrawal.what) == ("Signed off by A", "Withdrew the signature of A")
    assert rerun.old == undo.new == {"spacing_mm": 0.2}
    assert rerun.new == undo.old == {"spacing_mm": 0.3}
    segment_input(spacing_mm=0.3)  # repeating the flag does not overrule the undo
    assert read_record(OUTPUT_DIRECTORY / "a").case.spacing_mm == 0.2


def test_commit_is_atomic_when_killed_at_any_rename():
    segment_input(spacing_mm=0.2), sign_off()
    spacings_mm = []
    for rename_count in itertools.count():
        output_directory = shutil.copytree(OUTPUT_DIRECTORY, Path(f"out{rename_count}"))
        with kill_after(rename_count) as kills:
            segment_input(threshold=60, output_directory=output_directory, spacing_mm=0.3)
        with Client(output_directory) as client:
            client.flush_writer()
            assert_list_matches_table(client, output_directory)
        assert_files_match_record(output_directory / "a")
        metadata = read_record(output_directory / "a")
        assert metadata.review.signed or list_archived_reviewers(output_directory / "a") == ["A"]
        spacings_mm.append(metadata.case.spacing_mm)
        if not kills:
            break
    assert spacings_mm == sorted(spacings_mm) and set(spacings_mm) == {0.2, 0.3}


def test_cohort_is_rebuilt_from_case_directories():
    segment_table("input,name,site\na,P1,Müller\n")
    expected = (OUTPUT_DIRECTORY / "cohort.csv").read_bytes()
    assert expected.startswith(codecs.BOM_UTF8) and "Müller".encode() in expected
    shutil.copytree(OUTPUT_DIRECTORY / "P1", "copy/P1", ignore=shutil.ignore_patterns(".*"))
    with Client(Path("copy")) as client:
        client.flush_writer()
    assert Path("copy/cohort.csv").read_bytes() == expected


def test_cohort_does_not_overwrite_user_csv():
    OUTPUT_DIRECTORY.mkdir()
    (error,) = segment_table("input\n../a\n", "out/cohort.csv").errors
    assert "not from this command" in str(error)
    assert (OUTPUT_DIRECTORY / "cohort.csv").read_text() == "input\n../a\n"


def test_outputs_omit_directory_names(tmp_path):
    write_cine(tmp_path / "Private Person/IM1", 1)
    (tmp_path / "Private Person/IM2.dcm").write_text("damaged")
    write_image(tmp_path / "Private Masks/0001.png", np.eye(32, dtype=np.uint8) * 255)
    rows = "Private Person/IM1,Private Masks/0001.png\nPrivate Person/IM2.dcm,\na,Private No/x.zip"
    assert len(segment_table(f"input,contours\n{rows}\n").errors) == 2
    for path in (
        OUTPUT_DIRECTORY / "cohort.csv",
        *OUTPUT_DIRECTORY.rglob("summary.json"),
        OUTPUT_DIRECTORY / "IM1/report.html",
    ):
        assert not any(word in path.read_text() for word in ("Private", "Person", tmp_path.name))
    assert "IM2.dcm is not DICOM" in read_csv(OUTPUT_DIRECTORY / "cohort.csv")[1]["error"]


@pytest.fixture(params=[True, False], ids=["with_dot_files", "without_dot_files"])
def has_dot_files(request):
    """Unpacks a sheet, a source and results of release 0.4.0. They are never regenerated."""
    shutil.unpack_archive(REPOSITORY_ROOT / "tests/fixtures/release_0_4_0.zip")
    for path in () if request.param else list(OUTPUT_DIRECTORY.rglob(".*")):
        path.unlink()
    return request.param


def test_review_loads_and_edits_0_4_0_results(has_dot_files):
    stored_summaries = {
        name: read_json(OUTPUT_DIRECTORY / name / "summary.json") for name in ("P1", "cine")
    }
    signed_cases = [("P1", "signed off"), ("cine", "signed off")]
    if has_dot_files:
        assert read_states() == [("P3", "failed"), *signed_cases]
        assert read_csv(OUTPUT_DIRECTORY / "cohort.csv")[1]["site"] == "Müller"
    assert set(read_states()) >= set(signed_cases)
    assert "/" not in "".join(
        r["source"] + r["error"] for r in read_csv(OUTPUT_DIRECTORY / "cohort.csv")
    )
    with Client(OUTPUT_DIRECTORY) as client:
        for name, summary in stored_summaries.items():
            assert read_json(OUTPUT_DIRECTORY / name / "summary.json") == summary
            case = client.fetch_state(name)["case"]
            assert summary["headline"].endswith(case["headline_values"][0]["value"])
            assert case["review"]["signed_at"] == summary["review"]["signed_at"]
            assert len(read_record(OUTPUT_DIRECTORY / name).review.log) == 4
            client.apply_edit(name, "reopen")
        client.flush_writer()
    for name, summary in stored_summaries.items():
        assert read_json(OUTPUT_DIRECTORY / name / "case.json")["format_version"] == FORMAT_VERSION
        assert summary in map(read_json, OUTPUT_DIRECTORY.glob(f"{name}/earlier/*/summary.json"))
    assert read_json(OUTPUT_DIRECTORY / "P1/summary.json")["minimal_area_mm2"] == pytest.approx(
        np.pi * 0.8**2, rel=0.01
    )
    assert read_csv(OUTPUT_DIRECTORY / "cine/rulers.csv") == [{"frame": "1", "length_mm": "10"}]
    assert (OUTPUT_DIRECTORY / "P1/segmentation.dcm").exists()


def test_rerun_of_0_4_0_results_keeps_flags_and_edits_and_clears_empty_cell(has_dot_files):
    Path("cases.csv").write_text("input,name,frame_range\npullback.dcm,P7,\n")
    assert not segment_cases(Path("cases.csv"), load_model("lumen"), OUTPUT_DIRECTORY).errors
    case = read_record(OUTPUT_DIRECTORY / "P7").case
    assert (case.spacing_mm, case.frame_spacing_mm, case.frame_range) == (0.025, 0.4, None)
    assert case.accepted == (1,) and [drawing.frame for drawing in case.contours.drawings] == [3]
    assert list_archived_reviewers(OUTPUT_DIRECTORY / "P7") == ["A"]
