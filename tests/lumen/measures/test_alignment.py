"""Two pullbacks of one synthetic vessel, before and after a stent opens its lesion."""

import dataclasses

import numpy as np
import pytest

from tests.helpers import read_csv, read_json, simulate_files
from tests.lumen.pullbacks import make_frame, measure_frames
from thv_jax.io.files import write_json
from thv_jax.results.record import Review, read_record, write_metadata
from thv_jax.results.tables import write_csv

BRANCHES_MM = (12, 21, 44, 50)


def compute_native_area_mm2(z_mm):
    return 6 + 0.04 * z_mm + 0.8 * np.sin(z_mm / 2.3) - 4.5 * np.exp(-(((z_mm - 32) / 3) ** 2))


def write_result(directory, start_mm, stented, branches_mm=BRANCHES_MM, speed=1.0, direction=1):
    predictions = [
        make_frame(8, stent_mm2=8)
        if stented and 25 < z < 40
        else make_frame(
            compute_native_area_mm2(z),
            *["side_branch"] * any(abs(z - b) < 0.7 for b in branches_mm),
        )
        for z in start_mm + 0.2 * speed * np.arange(240)
    ]
    measurement = measure_frames(predictions[::direction], proximal_first=direction < 0)
    directory.mkdir()
    summary = {"name": directory.name, "task": "lumen", "unit": "mm", **measurement.summary}
    write_json(directory / "summary.json", summary)
    rows = enumerate(zip(measurement.rows, measurement.flags, strict=True), 1)
    write_csv(
        directory / "frames.csv", ({"frame": n, **r, "flags": " ".join(f)} for n, (r, f) in rows)
    )
    return directory


@pytest.mark.parametrize(("speed", "direction"), [(1, 1), (1.04, 1), (1, -1)])
def test_align_tolerates_a_missed_and_a_false_branch(run_thv, tmp_path, speed, direction):
    before = write_result(tmp_path / "a", 0, False)
    after = write_result(tmp_path / "b", 7, True, (12, 17, 21, 44), speed, direction)
    assert run_thv("align", before, after, f"--out={tmp_path}/out")[0] == 0
    rows = read_csv(tmp_path / "out/gain.csv")
    for row in rows[5:-5]:
        z_mm = float(row["position_mm"])
        if min(abs(z_mm - 25), abs(z_mm - 40)) > 0.5:
            gain = (8 - compute_native_area_mm2(z_mm)) * (25 < z_mm < 40)
            assert float(row["gain_mm2"]) == pytest.approx(gain, abs=0.15)
    summary = read_json(tmp_path / "out/summary.json")
    assert len(summary["landmarks"]) == 3 and summary["area_there_after_mm2"] == pytest.approx(
        8, 1e-3
    )


def test_align_requires_landmarks_without_common_branches(run_thv, tmp_path):
    arguments = (
        write_result(tmp_path / "a", 0, False, (10,)),
        write_result(tmp_path / "b", 7, True, (47,)),
    )
    arguments = ("align", *arguments, f"--out={tmp_path}/out")
    assert "--landmarks" in run_thv(*arguments)[1]
    assert "another order" in run_thv(*arguments, "--landmarks=50:100,100:50")[1]
    assert "no frame 999" in run_thv(*arguments, "--landmarks=50:999")[1]
    assert run_thv(*arguments, "--landmarks=51:16")[0] == 0
    rows = read_csv(tmp_path / "out/gain.csv")
    assert {int(row["before_frame"]) - int(row["after_frame"]) for row in rows} == {35}


def test_align_rejects_matching_branches_with_mismatched_areas(run_thv, tmp_path):
    # Three branches match at a shift that is 11 mm off, and none at the true one.
    before = write_result(tmp_path / "a", 0, False, (5, 11, 20))
    after = write_result(tmp_path / "b", 7, True, (16, 22, 31))
    code, message = run_thv("align", before, after, f"--out={tmp_path}/out")
    assert code and "--landmarks" in message


def test_align_accepts_one_common_branch_with_matching_areas(run_thv, tmp_path):
    before, after = (
        write_result(tmp_path / "a", 0, False, (21,)),
        write_result(tmp_path / "b", 7, True, (21,)),
    )
    assert run_thv("align", before, after, f"--out={tmp_path}/out")[0] == 0
    (pair,) = read_json(tmp_path / "out/summary.json")["landmarks"]
    assert pair["before_frame"] - pair["after_frame"] == 35


def test_align_uses_an_edit_that_is_not_yet_in_the_tables(run_thv, tmp_path):
    simulate_files(tmp_path / "in", "lumen", 1, 8)
    for name in ("a", "b"):
        arguments = f"--cases={tmp_path}/in/cases.csv", "--model=lumen", f"--out={tmp_path / name}"
        assert run_thv("segment", *arguments)[0] == 0
    before, after = (next(tmp_path.glob(f"{name}/*/case.json")).parent for name in "ab")
    for directory, scale in ((before, 1), (after, 1.2)):
        metadata = read_record(directory)
        spacing_mm, all_frames = scale * metadata.case.spacing_mm, tuple(range(1, 9))
        case = dataclasses.replace(metadata.case, spacing_mm=spacing_mm, accepted=all_frames)
        write_metadata(
            directory, dataclasses.replace(metadata, case=case, review=Review(revision=1))
        )
    assert run_thv("align", before, after, "--landmarks=4:4", f"--out={tmp_path}/out")[0] == 0
    summary = read_json(tmp_path / "out/summary.json")
    ratio = summary["area_there_after_mm2"] / summary["narrowest_before_area_mm2"]
    assert ratio == pytest.approx(1.2**2, 1e-3)
