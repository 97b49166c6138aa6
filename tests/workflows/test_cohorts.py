"""Case identity, settings that apply to several inputs, and case tables."""

import hashlib
import shutil
import subprocess

import numpy as np
import pytest

from tests import stub_models
from tests.helpers import THV_COMMAND, make_environment, read_csv, read_json, snapshot_directory
from tests.phantoms import SPACING_MM, make_oct_frames, write_oct_dicom, write_oct_directory
from thv_jax.io.files import compute_file_digest, write_json
from thv_jax.lumen.task import LumenTask
from thv_jax.results.case import Calibration
from thv_jax.results.case_table import read_cases
from thv_jax.results.record import read_record, write_metadata


@pytest.fixture
def run_segment(run_thv, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: run_thv("segment", *arguments, "--model=lumen", "--out=out")


@pytest.fixture
def segmented_names(monkeypatch):
    """The names of the inputs that have been segmented."""
    names, original_method = [], LumenTask.trace

    def record_name(self, model, sequence, *others):
        names.append(sequence.path.name)
        return original_method(self, model, sequence, *others)

    monkeypatch.setattr(LumenTask, "trace", record_name)
    return names


def write_pullback(path, radius_mm=1.5, **attributes):
    return write_oct_dicom(path, make_oct_frames([radius_mm] * 2), **attributes)


def read_radii(output_directory="out"):
    """Each case's lumen radius in millimetres, or its status if it has none."""
    return {
        row["name"]: round((float(area) / np.pi) ** 0.5, 1)
        if (area := row.get("minimal_area_mm2"))
        else row["status"]
        for row in read_csv(f"{output_directory}/cohort.csv")
    }


def test_segment_separates_two_patients_at_one_path(run_segment, tmp_path):
    files = [write_pullback(tmp_path / f"{n}/IM1", radius) for n, radius in enumerate((1.0, 1.5))]
    for file in (*files, files[0]):
        assert run_segment(shutil.copy(file, tmp_path / "IM1"))[0] == 0
    assert read_radii() == {"IM1": 1.0, "IM1_2": 1.5}


def test_case_keeps_its_row_when_rerun_alone_or_moved(run_segment, tmp_path):
    write_pullback(tmp_path / "study/a/IM1", 1.0), write_pullback(tmp_path / "study/b/IM1", 1.5)
    run_segment("study")
    run_segment("study/b/IM1", "--frame_range=2:2")
    run_segment((tmp_path / "study/a/IM1").rename(tmp_path / "renamed"))
    assert read_radii() == {"a_IM1": 1.0, "b_IM1": 1.5}
    summary = read_json("out/b_IM1/summary.json")
    assert summary["source"] == "IM1"
    assert summary["settings"] == {"frame_range": [2, 2]}
    assert summary["input_id"] == compute_file_digest(tmp_path / "study/b/IM1")
    assert summary["tool_version"] and summary["model_id"]
    assert not any(b"SECRET" in content.upper() for content in snapshot_directory("out").values())


def test_directory_keeps_case_identity_while_most_frames_match(run_segment, tmp_path):
    for radii_mm, seed in (([1.0] * 3, 0), ([1.0] * 4, 0), ([1.5] * 4, 1)):
        run_segment(
            write_oct_directory(tmp_path / "run", make_oct_frames(radii_mm, seed)),
            "--spacing_mm=0.025",
        )
    assert read_radii() == {"run": 1.0, "run_2": 1.5}


@pytest.mark.parametrize("same_patient", [True, False])
def test_rerun_keeps_result_without_case_metadata(run_segment, tmp_path, same_patient):
    """Release 0.3.0 wrote no case.json, and knew an input by a digest of its path."""
    path, directory = write_pullback(tmp_path / "IM1", 1.0), tmp_path / "out/IM1"
    run_segment(path)
    (directory / "case.json").unlink()
    path_digest = hashlib.sha256(bytes(path)).hexdigest()[:16]
    write_json(
        directory / "summary.json",
        read_json(directory / "summary.json") | {"input_id": path_digest},
    )
    output_manifest = {
        p.relative_to(directory).as_posix(): [compute_file_digest(p)]
        for p in snapshot_directory(directory)
    }
    write_json(directory / ".thv-segment.json", output_manifest)
    before = {
        p.relative_to(directory): c
        for p, c in snapshot_directory(directory).items()
        if p.name[0] != "."
    }
    assert run_segment(path if same_patient else write_pullback(path, 1.5))[0] == 0
    assert all((directory / name).read_bytes() == content for name, content in before.items())
    assert read_radii() == {"IM1": 1.0} | {"IM1_2": 1.0 if same_patient else 1.5}


@pytest.mark.parametrize("flag", ["--spacing_mm=0.025", "--calibrate=0,0,60,80,2.5"])
def test_spacing_flag_fills_missing_headers_and_overrides_none(run_segment, tmp_path, flag):
    for name, spacing_mm in (("agrees", SPACING_MM), ("none", None), ("other", 0.02)):
        write_pullback(tmp_path / "study" / name, spacing_mm=spacing_mm)
    status, messages = run_segment("study", flag)
    assert status == 1 and "other states 0.02 mm, which contradicts" in messages
    assert read_radii() == {"agrees": 1.5, "none": 1.5, "other": "failed"}
    (tmp_path / "one.csv").write_text("input\nstudy/other\n")
    assert "contradicts" in run_segment("--cases=one.csv", flag)[1]
    assert run_segment("study/other", flag)[0] == 0 and read_radii()["other"] == 1.5


@pytest.mark.parametrize(
    ("model", "flag", "cause"),
    [
        ("valve", "--annulus_px=10,10,900,20", "900,20, outside"),
        ("valve", "--calibrate=-5,10,90,20,20", "-5,10, outside"),
        ("valve", "--spacing_mm=0.002", "impossible"),
        ("lumen", "--spacing_mm=2.5", "impossible"),
        ("lumen", "--centre_px=300,100", "not well inside"),
        ("lumen", "--frame_range=2:3", "frames 1 to 2"),
    ],
)
def test_segment_rejects_setting_that_contradicts_image(run_thv, tmp_path, model, flag, cause):
    directory = write_oct_directory(tmp_path / "run", make_oct_frames([1, 1]))
    status, messages = run_thv(
        "segment", directory, flag, f"--model={model}", f"--out={tmp_path}/out"
    )
    assert status == 1 and cause in messages and not (tmp_path / "out/run").exists()


def test_separate_commands_build_same_cohort_table(run_segment, tmp_path):
    write_pullback(tmp_path / "a", 1.0)
    content = write_pullback(tmp_path / "b", 1.5).read_bytes()
    (tmp_path / "b").write_bytes(content[:-1000])
    assert run_segment("mistyped")[0] == 1 and not (tmp_path / "out").exists()
    assert [run_segment(name)[0] for name in ("b", "a", "mistyped")] == [1, 0, 1]
    assert read_radii() == {"a": 1.0, "b": "failed"}
    (tmp_path / "b").write_bytes(content)
    assert run_segment("b")[0] == 0
    assert [row["status"] for row in read_csv("out/cohort.csv")] == ["done", "done"]


def test_segment_rejects_models_of_different_tasks(run_segment):
    status, messages = run_segment("a", "--model=valve")
    assert status == 1 and "their task is valve and lumen" in messages


def test_out_of_memory_fails_only_its_case(run_segment, tmp_path, monkeypatch):
    write_pullback(tmp_path / "study/a"), write_pullback(tmp_path / "study/b")
    original_method = LumenTask.trace
    monkeypatch.setattr(
        LumenTask,
        "trace",
        lambda *a: np.ones(1 << 56) if a[2].path.name == "a" else original_method(*a),
    )
    status, messages = run_segment("study")
    assert status == 1 and "study/a: There is not enough memory" in messages
    assert read_radii() == {"b": 1.5, "a": "failed"}


CASE_TABLE = """input,name,spacing_mm,frame_range,Site,frames
b,P2,0.025,,001,-3
a,P1,,1:1,=x,
gone,P3,,,Veë,
"""


def test_case_table_rerun_segments_only_changed_rows(run_segment, tmp_path, segmented_names):
    write_pullback(tmp_path / "a", 1.0), write_pullback(tmp_path / "b", 1.5, spacing_mm=None)

    def run_case_table(text):
        segmented_names.clear()
        (tmp_path / "cases.csv").write_text(text, "utf-8")
        return run_segment("--cases=cases.csv")[0], segmented_names

    assert run_case_table(CASE_TABLE) == (1, ["b", "a"])
    rows = read_csv("out/cohort.csv")
    assert list(read_radii().items()) == [("P2", 1.5), ("P1", 1.0), ("P3", "failed")]
    assert [row["Site"] for row in rows] == ["001", "'=x", "Veë"] and rows[0][
        "sheet_frames"
    ] == "-3"
    assert rows[1]["frame_range"] == "[1, 1]" and "gone does not exist" in rows[2]["error"]

    assert run_case_table(CASE_TABLE.replace("001", "002")) == (1, [])
    assert read_csv("out/cohort.csv")[0]["Site"] == "002"
    assert (
        run_case_table(CASE_TABLE.replace("0.025", "0.03")) == (1, []) and read_radii()["P2"] == 1.8
    )
    assert (
        run_case_table(CASE_TABLE.replace("0.025", "wide")) == (1, [])
        and read_radii()["P2"] == "failed"
    )
    assert run_case_table(CASE_TABLE.replace("gone,P3,,,Veë,\n", "").replace("P1", "P4")) == (0, [])
    assert read_radii() == {"P2": 1.5, "P4": 1.0}

    segmented_names.clear()
    assert (
        run_segment("b")[0] == 0 and not segmented_names
    )  # it keeps its row's name, spacing and columns
    assert read_radii() == {"P2": 1.5, "P4": 1.0} and read_csv("out/cohort.csv")[0]["Site"] == "001"
    (tmp_path / "out/P2/masks/0001.png").unlink()
    assert run_segment("b")[0] == 0 and (tmp_path / "out/P2/masks/0001.png").exists()


def test_case_table_name_reassignment_renames_previous_case(run_segment, tmp_path, segmented_names):
    write_pullback(tmp_path / "a", 1.0), write_pullback(tmp_path / "b", 1.5)
    for table_name, source, status in (("one", "a", 0), ("two", "b", 1), ("one", "b", 0)):
        (tmp_path / table_name).write_text(f"input,name\n{source},P1\n")
        assert run_segment(f"--cases={table_name}")[0] == status
    assert read_record(tmp_path / "out/P1_replaced").input.path == str(tmp_path / "a")
    assert read_radii() == {"P1": 1.5}
    for rows, expected in (("a,P1\nb,P2", (1.0, 1.5)), ("b,P1\na,P2", (1.5, 1.0))):
        (tmp_path / "one").write_text(f"input,name\n{rows}\n")
        assert run_segment("--cases=one")[0] == 0
        assert read_radii() == dict(zip(("P1", "P2"), expected, strict=True))
    assert segmented_names == ["a", "b"]


def test_rerun_measures_stored_predictions_without_segmenting(
    run_segment, tmp_path, segmented_names
):
    write_pullback(tmp_path / "a", 1.0)
    run_segment("a"), run_segment("a", "--spacing_mm=0.03")
    assert segmented_names == ["a"] and read_radii() == {"a": 1.2}


def test_concurrent_processes_build_same_cohort_table(run_segment, tmp_path, stub_model_directory):
    for number in range(6):
        write_pullback(tmp_path / f"{number}/IM1", 1 + number / 10)
    (tmp_path / "cases.csv").write_text("input\n" + "".join(f"{n}/IM1\n" for n in range(7)))
    command = [*THV_COMMAND, "segment", "--cases=cases.csv", "--out=shared"]
    command += [f"--plugin={stub_models.__file__}", f"--model={stub_model_directory / 'lumen'}"]
    processes = [subprocess.Popen(command, env=make_environment()) for _ in range(2)]
    run_segment("--cases=cases.csv")
    assert [process.wait() for process in processes] == [1, 1]
    assert read_csv("shared/cohort.csv") == read_csv("out/cohort.csv") and len(read_radii()) == 7


@pytest.mark.parametrize(
    "text",
    [
        'input,calibrate,frame_range,nominal_mm\na,"1,2,30.5,4,20",3:10,26\n',
        "Cases\n\nFile;Calibration;Frame range;Nominal size (mm)\n"
        "A;1 2 30,5 4 20;3-10;26 mm\n;;;\n",
        "path\tcalibrate\tframeRange\tnominal\tannulus\n"
        "./a\t(1, 2) (30.5, 4) 20\t03:10:00\t26,0\tn/a\n",
    ],
)
def test_read_cases_accepts_typed_variants(tmp_path, text):
    (tmp_path / "a").touch()
    (tmp_path / "cases.csv").write_text(text)
    (row,) = read_cases(tmp_path / "cases.csv")
    calibration = Calibration((1, 2), (30.5, 4), 20)
    expected = {"calibrate": calibration, "frame_range": (3, 10), "nominal_mm": 26}
    assert (row.input, row.case.get_set_fields(), row.columns) == (tmp_path / "a", expected, {})


def test_read_cases_reports_cause_for_each_bad_row(tmp_path):
    (tmp_path / "cases.csv").write_text(
        "input,name,spacing_mm,frame_range\na,p,,\nb,P,,\nc,../x,,\nd,,250,\ne,,,10-Mar\n,f,,\n"
    )
    causes = ["line 2 is called 'P'", "folder name", "'250' is not", "'10-Mar' is not", "is empty"]
    first, *others = read_cases(tmp_path / "cases.csv")
    assert not first.error
    assert all(cause in row.error for cause, row in zip(causes, others, strict=True))


def test_case_table_rejects_misspelled_setting(run_segment, tmp_path):
    (tmp_path / "cases.csv").write_text("input,spaceing_mm\na,0.2\n")
    assert "Call it spacing_mm" in run_segment("--cases=cases.csv")[1]


METADATA_FORMAT_1 = """{
  "input": {"path": "/a/IM1", "digest": "ee1a", "file_marks": "", "patient_check": "1f0"},
  "task": "valve", "traced": "b278", "asked": "0eaa", "sheet": "", "error": "", "format_version": 1,
  "case": {
    "calibrate": {"first_px": [0, 0], "second_px": [3, 4], "length_mm": 1},
    "annulus_px": [[1, 2], [3, 4]], "annulus_frame": 2,
    "contours": {"source": "mine", "drawings": [
      {"frame": 1, "shapes": [["-0.5,-0.5 1.5,-0.5 1.5,0.5 -0.5,0.5"]]},
      {"name": "0002", "size": [2, 4], "packed": "eJw7AAAAwQDB"}
    ]}
  }
}"""


def test_case_metadata_format_1_survives_round_trip(tmp_path):
    (tmp_path / "case.json").write_text(METADATA_FORMAT_1)
    write_metadata(tmp_path, read_record(tmp_path))
    case = read_record(tmp_path).case
    assert (case.calibrate.compute_spacing_mm(), case.annulus_px) == (0.2, (1 + 2j, 3 + 4j))
    masks = [
        drawing.to_mask((2, 4)).tolist() for drawing in case.get_drawings(("0001", "0002")).values()
    ]
    assert masks == [[[1, 1, 0, 0], [0, 0, 0, 0]]] * 2
