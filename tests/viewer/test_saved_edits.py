"""Edits in a case's record: undo, other tabs, reruns, new models and training."""

import concurrent.futures
import dataclasses
import shutil

import jax
import numpy as np
import pytest

from tests.helpers import (
    REPOSITORY_ROOT,
    load_tiny_config,
    read_csv,
    read_json,
    read_png,
    write_image,
)
from tests.phantoms import SPACING_MM, make_oct_frames, write_oct_dicom, write_oct_directory
from tests.viewer.drivers import RADII_MM, Client, make_circle
from thv_jax.errors import UserError
from thv_jax.experiments.sources import load_splits
from thv_jax.io.labels import imagej_rois
from thv_jax.io.oct_geometry import OctGeometry
from thv_jax.lumen import geometry
from thv_jax.models.store import load_model
from thv_jax.results.commit import lock_case
from thv_jax.results.record import read_record
from thv_jax.workflows.segment import segment


def set_status(client, frame, verdict, name="pullback"):
    return client.post_edit(name, "judge", first=frame, last=frame, verdict=verdict)


def read_radii(directory):
    """Each frame's radius in millimetres, from its area."""
    areas = [float(row["area_mm2"] or "nan") for row in read_csv(directory / "frames.csv")]
    return np.sqrt(np.divide(areas, np.pi))


def read_statuses(directory):
    return {int(r["frame"]): r["review"] for r in read_csv(directory / "frames.csv") if r["review"]}


@pytest.fixture
def rerun(run_thv, segmented_directory, output_directory):
    def run_segment(*arguments, source=segmented_directory / "pullback.dcm"):
        status, messages = run_thv(
            "segment", source, "--model=lumen", f"--out={output_directory}", *arguments
        )
        assert status == 0, messages
        return read_json(output_directory / source.stem / "summary.json")

    return run_segment


def test_undo_and_redo_restore_random_edits(client, output_directory):
    random, states = np.random.default_rng(0), [client.fetch_state("pullback")]
    edits = [
        lambda n: client.draw_contour(n, random.uniform(0.8, 2)),
        lambda n: set_status(client, n, str(random.choice(["accepted", "excluded"]))),
        lambda n: client.apply_edit("pullback", "restore", frame=n),
        lambda n: client.apply_edit("pullback", "range", first=n, last=12),
        lambda n: client.post_edit("pullback", "lesion", frame=n),
        lambda n: client.apply_edit("pullback", "setting", name="spacing_mm", text=f"0,02{n}"),
        lambda n: client.apply_edit("pullback", "ruler", frame=n, ends=[[0, 0], [n, 9]]),
    ]
    for _ in range(30):
        edits[random.integers(len(edits))](int(random.integers(3, 7)))
        if client.versions["pullback"] != states[-1]["version"]:
            states.append(client.fetch_state("pullback"))
    assert len(states) > 20
    with Client(output_directory) as restarted:
        for kind, expected in (("undo", states[-2::-1]), ("redo", states[1:])):
            for state in expected:
                restarted.apply_edit("pullback", kind)
                actual = restarted.fetch_state("pullback")
                assert (actual["frames"], actual["case"]["headline_values"]) == (
                    state["frames"],
                    state["case"]["headline_values"],
                )
            assert restarted.post_edit("pullback", kind).status_code == 422


@pytest.mark.parametrize(
    ("name", "kind", "fields", "cause"),
    [
        (
            "pullback",
            "reshape",
            {"frame": 1, "points": make_circle(9, (50, 0))},
            "around the catheter",
        ),
        ("pullback", "restore", {"frame": 13}, "no frame 13"),
        ("pullback", "range", {"first": 5, "last": 2}, "in order"),
        ("pullback", "references", {"frame": 6, "references": [6, 7]}, "a frame between"),
        ("pullback", "setting", {"name": "spacing_mm", "text": "0.008"}, "cannot be right"),
        ("pullback", "setting", {"name": "nominal_mm", "text": "26"}, "does not apply"),
        ("pullback", "paint", {"frame": 1}, "cannot be understood"),
        ("pullback", "sign_off", {"reader": " "}, "your name"),
        ("cine", "setting", {"name": "nominal_mm", "text": "large"}, "not a valve size"),
        ("cine", "annulus", {"frame": 1, "ends": [[5, 5], [5, 5]]}, "same place"),
        ("cine", "annulus", {"frame": 1, "ends": [[5, 5], [5000, 5]]}, "outside"),
    ],
)
def test_invalid_edit_returns_error_and_changes_nothing(
    client, output_directory, name, kind, fields, cause
):
    before = (output_directory / name / "case.json").read_bytes()
    assert cause in client.post_edit(name, kind, **fields).json["error"]
    assert (output_directory / name / "case.json").read_bytes() == before


@pytest.mark.parametrize(
    ("length", "unit"), [("6", "mm"), ("6,0", "mm"), ("18", "Fr"), (" 18 F", "mm"), ("6mm", "Fr")]
)
def test_calibration_parses_length_formats(client, length, unit):
    ends = [[100, 100], [118, 124]]
    state = client.apply_edit("cine", "calibrate", frame=1, ends=ends, length=length, unit=unit)
    assert state["case"]["pixel_size"] == pytest.approx([0.2, 0.2])


def test_concurrent_tabs_reject_stale_edits(client, output_directory, monkeypatch):
    with Client(output_directory) as other:
        other.fetch_state("pullback")
        client.draw_contour(6, 0.8)
        stale = other.versions["pullback"]
        for kind, fields in (
            ("restore", {"frame": 6}),
            ("undo", {}),
            ("sign_off", {"reader": "B"}),
        ):
            assert other.post_edit("pullback", kind, **fields).status_code == 409
        assert (
            set_status(other, 6, "accepted").status_code == 409
            and other.versions["pullback"] == stale
        )
        other.draw_contour(2, 1.9)
        other.apply_edit("pullback", "sign_off", reader="B")
        assert "signed off" in set_status(client, 1, "excluded").json["error"]
    assert read_radii(output_directory / "pullback")[[1, 5]] == pytest.approx([1.9, 0.8], abs=0.005)

    client.fetch_state("pullback")
    monkeypatch.setattr("thv_jax.viewer.server.session._LOCK_TIMEOUT_S", 0.01)
    lock = lock_case(output_directory / "pullback")
    with concurrent.futures.ThreadPoolExecutor() as pool, lock:
        assert (
            "thv segment"
            in pool.submit(client.post_edit, "pullback", "reopen").result().json["error"]
        )


def test_redraw_replaces_only_drawn_sector(client, output_directory):
    client.draw_contour(1, 1.0)
    for turns in ((0.9, 1.15), (0.65, 0.4)):  # across the top, and anticlockwise
        client.apply_edit(
            "pullback", "redraw", frame=1, points=make_circle(2.0 / SPACING_MM, revolutions=turns)
        )
    client.flush_writer()
    assert read_radii(output_directory / "pullback")[0] ** 2 == pytest.approx((1 + 4) / 2, rel=0.02)


def test_reshape_uses_cross_section_of_polar_pullback(run_thv, tmp_path):
    (frame,) = make_oct_frames([1.5])
    write_image(
        tmp_path / "a.png",
        geometry.sample_rays(frame, OctGeometry("cartesian", frame.shape), 360, 120),
    )
    out = tmp_path / "out"
    run_thv(
        "segment",
        tmp_path / "a.png",
        "--model=lumen",
        "--layout=polar_left",
        "--spacing_mm=0.025",
        f"--out={out}",
    )
    with Client(out) as client:
        client.apply_edit("a", "reshape", frame=1, points=make_circle(40, (10, 0), point_count=200))
    depths = (read_png(out / "a/masks/a.png") > 0).sum(axis=1)
    assert depths[[90, 270]] == pytest.approx([50, 30], abs=1)
    assert read_radii(out / "a") == pytest.approx([1.0], abs=0.01)


def test_rerun_keeps_latest_value_of_flag_or_edit(client, output_directory, rerun, tmp_path):
    def write_contours(name, radii_mm):
        shapes = {
            n: np.array(make_circle(item / SPACING_MM, 119.5)) for n, item in radii_mm.items()
        }
        imagej_rois.write_rois(tmp_path / name, shapes)
        return f"--contours={tmp_path / name}"

    flags = "--frame_range=2:9", write_contours("first.zip", {1: 1.1, 2: 1.1})
    rerun(*flags)
    client.draw_contour(2, 2.0), client.draw_contour(3, 2.0), client.draw_contour(4, 2.0)
    client.apply_edit("pullback", "range", first=3, last=8)
    for arguments in (flags, ()):  # neither the same command nor a plain one undoes an edit
        assert rerun(*arguments)["frame_range"] == [3, 8]
        assert read_radii(output_directory / "pullback")[:4] == pytest.approx(
            [1.1, 2, 2, 2], abs=0.01
        )
    assert rerun("--frame_range=1:5", write_contours("second.zip", {3: 1.3}))["frame_range"] == [
        1,
        5,
    ]
    assert read_radii(output_directory / "pullback")[:4] == pytest.approx(
        [1.5, 2, 1.3, 2], abs=0.03
    )

    assert set_status(client, 9, "accepted").status_code == 409  # its page is of before the rerun
    client.fetch_state("pullback")
    assert client.apply_edit("pullback", "undo")["case"]["range"] == [3, 8]


def test_case_table_applies_only_changed_cells(
    run_thv, client, segmented_directory, output_directory, tmp_path
):
    def run_segment(cells):
        (tmp_path / "cases.csv").write_text(
            f"input,frame_range,spacing_mm\n{segmented_directory}/pullback.dcm,{cells}\n"
        )
        run_thv(
            "segment",
            f"--cases={tmp_path / 'cases.csv'}",
            "--model=lumen",
            f"--out={output_directory}",
        )
        summary = read_json(output_directory / "pullback/summary.json")
        return summary["frame_range"], summary["spacing_mm"][0]

    run_segment("2:9,0.03")
    client.apply_edit("pullback", "range", first=3, last=8)
    assert [run_segment(cells) for cells in ("2:9,0.03", ",", "4:7,")] == [
        ([3, 8], 0.03),
        ([3, 8], 0.025),
        ([4, 7], 0.025),
    ]


def test_new_model_keeps_edits_and_withdraws_signature(
    client, segmented_directory, output_directory, rerun
):
    directory, model = output_directory / "pullback", load_model("lumen")
    client.draw_contour(6, 0.8), set_status(client, 2, "accepted")
    client.apply_edit("pullback", "sign_off", reader="A")
    assert rerun()["review"]["state"] == "signed off"
    before = read_radii(directory)

    other = dataclasses.replace(model, params=jax.tree.map(lambda item: item * 1.02, model.params))
    (summary,) = segment(
        [segmented_directory / "pullback.dcm"], other, output_directory
    ).summaries.values()
    assert np.flatnonzero(read_radii(directory) == before).tolist() == [1, 5]
    assert (
        read_statuses(directory) == {2: "accepted", 6: "corrected"}
        and summary["review"]["state"] == "in review"
    )
    (earlier,) = (directory / "earlier").iterdir()
    assert read_json(earlier / "summary.json")["review"]["reader"] == "A"


def test_edits_persist_when_source_moves_or_gains_frames(output_directory, rerun, tmp_path):
    frames = make_oct_frames([1.5, 1.4, 1.3, 1.2, 1.6])
    source = write_oct_directory(tmp_path / "run", frames[1:], [2, 3, 4, 5])
    rerun("--spacing_mm=0.025", source=source)
    with Client(output_directory) as client:
        (
            client.draw_contour(1, 2.0, "run"),
            set_status(client, 2, "accepted", "run"),
            set_status(client, 4, "excluded", "run"),
        )
    write_oct_directory(source, frames[:1])
    rerun(source=source)
    (tmp_path / "disc").mkdir()
    rerun(source=source.rename(tmp_path / "disc/run"))
    assert read_record(output_directory / "run").input.path == str(tmp_path / "disc/run")
    assert read_statuses(output_directory / "run") == {2: "corrected", 3: "accepted", 5: "excluded"}
    assert read_radii(output_directory / "run")[:3] == pytest.approx([1.5, 2.0, 1.3], abs=0.03)


@pytest.mark.parametrize("name", ["pullback/frames.csv", "cohort.csv"])
def test_writer_preserves_user_modified_file(client, output_directory, name):
    (output_directory / name).write_text("mine")
    set_status(client, 1, "accepted")
    assert ".csv was edited" in client.case_list.writer.flush()[0]
    assert (output_directory / name).read_text() == "mine"
    (output_directory / name).unlink()
    client.flush_writer()
    assert read_statuses(output_directory / "pullback") == {1: "accepted"}
    assert read_csv(output_directory / "cohort.csv")[1]["review_frames_accepted"] == "1"


def test_mask_import_corrects_only_changed_frames(
    run_thv, segmented_directory, output_directory, tmp_path
):
    masks = shutil.copytree(output_directory / "cine/masks", tmp_path / "mine")
    write_image(masks / "0002.png", np.roll(read_png(masks / "0002.png"), 3))
    run_thv(
        "segment",
        segmented_directory / "cine.dcm",
        "--model=valve",
        f"--contours={masks}",
        f"--out={output_directory}",
    )
    assert read_statuses(output_directory / "cine") == {2: "corrected"}


def test_reviewed_frames_are_training_data(output_directory, rerun, tmp_path):
    config = load_tiny_config(
        "lumen", {"data.source": str(output_directory), "data.cache_dir": str(tmp_path / "tfds")}
    )
    with pytest.raises(UserError, match="no lumen frame that a person"):
        load_splits(config)
    frames = make_oct_frames(RADII_MM[:3], seed=1)
    for name, patient, item in (("again", "SECRET4711", frames[:1]), ("other", "B", frames[1:])):
        rerun(source=write_oct_dicom(tmp_path / f"{name}.dcm", item, PatientID=patient))
    client = Client(output_directory)
    client.case_list.writer.close()  # as if the server were killed before it wrote any mask
    client.draw_contour(6, 0.8), client.draw_contour(7, 0.9), set_status(client, 7, "excluded")
    for name, frame in (("pullback", 1), ("again", 1), ("other", 2), ("cine", 1)):
        set_status(client, frame, "accepted", name)

    splits = load_splits(config).sources
    examples = {
        e.name: (split, e)
        for split, item in splits.items()
        for e in map(item.__getitem__, range(len(item)))
    }
    assert sorted(examples) == ["again/again", "other/0002", "pullback/0001", "pullback/0006"]
    assert examples["again/again"][0] == examples["pullback/0001"][0] != examples["other/0002"][0]
    assert examples["pullback/0006"][1].mask.sum() == pytest.approx(np.pi * 32**2, rel=0.01)
    assert np.array_equal(examples["other/0002"][1].image, frames[2])
    assert read_record(output_directory / "pullback").review.state == "in review"


def test_server_opens_reviewed_format_1_case(tmp_path):
    """The fixture is never regenerated. It holds two signed cases, without their sources."""
    shutil.unpack_archive(REPOSITORY_ROOT / "tests/fixtures/reviewed_1.zip", tmp_path)
    with Client(tmp_path) as client:
        for name in ("pullback", "cine"):
            stored, state = (
                read_json(tmp_path / name / "summary.json"),
                client.fetch_state(name)["case"],
            )
            # Format 1 had no `wide_interval` flag, which lists one frame of the cine for review.
            expected = stored["review"] | {"frames_waiting": int(name == "cine")}
            assert stored["review"]["frames_waiting"] == 0
            assert state["review"].items() >= expected.items()
            assert stored["headline"].endswith(state["headline_values"][0]["value"])
            client.apply_edit(name, "reopen")
