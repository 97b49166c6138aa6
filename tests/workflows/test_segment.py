import errno
import shutil
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
import pytest
import tifffile
import trimesh
from pydicom import uid

from tests.helpers import (
    compute_dice,
    make_dicom_dataset,
    read_csv,
    read_json,
    read_png,
    snapshot_directory,
    write_dicom,
    write_image,
)
from tests.phantoms import (
    SPACING_MM,
    VALVE_LENGTHS_MM,
    make_oct_frames,
    make_valve_frame,
    write_oct_directory,
)
from thv_jax.experiments.sources import create_simulator
from thv_jax.io.inputs import open_sequence
from thv_jax.io.labels import imagej_rois
from thv_jax.workflows.config_files import load_config

CINE, PULLBACK = "sim_valve_0_001", "sim_lumen_0_001"


@pytest.fixture
def run_segment(run_thv, tmp_path):
    return lambda model, *arguments: run_thv(
        "segment", *arguments, f"--model={model}", f"--out={tmp_path / 'out'}"
    )


@pytest.fixture(scope="module")
def frames():
    return np.array([make_valve_frame(seed=seed, has_valve=seed > 0) for seed in range(3)])


def test_segment_without_spacing_reports_pixels_and_no_identifiers(run_segment, tmp_path, frames):
    write_dicom(tmp_path / "IM1", frames, FrameTime=50, ImagerPixelSpacing=[0.3, 0.3])
    status, messages = run_segment("valve", tmp_path / "IM1")
    directory = tmp_path / "out/IM1"
    rows, summary = read_csv(directory / "frames.csv"), read_json(directory / "summary.json")
    assert status == 0 and [(r["frame"], r["time_s"], r["present"]) for r in rows] == [
        ("1", "0", "false"),
        ("2", "0.05", "true"),
        ("3", "0.1", "true"),
    ]
    assert summary["spacing_mm"] is None and not any("_mm" in column for column in rows[0])
    assert "Results are in pixels" in (directory / "report.html").read_text()
    assert set(np.unique(read_png(directory / "masks/0002.png"))) == {0, 255}
    all_bytes = b"".join(snapshot_directory(directory).values()) + messages.encode()
    assert not any(
        secret in all_bytes for secret in (b"Secretname", b"SECRET4711", b"19400229", b"20190607")
    )


def test_segment_study_handles_duplicate_names_and_bad_file(run_segment, tmp_path, frames):
    write_dicom(
        tmp_path / "study/a/IM1", frames, PositionerPrimaryAngle=10, PositionerSecondaryAngle=-5
    )
    write_dicom(tmp_path / "study/b/IM1", frames[:2])
    (tmp_path / "study/b/IM0.dcm").write_bytes(b"")
    for _ in range(2):
        status, messages = run_segment("valve", tmp_path / "study")
        assert status == 1 and "IM0.dcm is empty" in messages
        rows = read_csv(tmp_path / "out/cohort.csv")
        assert [(r["name"], r["frames"], r["c_arm_primary_deg"]) for r in rows] == [
            ("a_IM1", "3", "10"),
            ("b_IM1", "2", ""),
            ("IM0", "", ""),
        ]
        assert "IM0.dcm is empty" in rows[2]["error"]


def test_segment_flags_unreadable_frame_and_keeps_numbering(run_segment, tmp_path, frames):
    encoded = iter(
        [
            imagecodecs.jpeg8_encode(frames[0]),
            imagecodecs.jpeg8_encode(frames[1])[:999],
            imagecodecs.jpeg8_encode(frames[2]),
        ]
    )
    write_dicom(tmp_path / "IM1", frames, compress=(uid.JPEGBaseline8Bit, lambda _: next(encoded)))
    status, messages = run_segment("valve", tmp_path / "IM1")
    assert status == 1 and "Frame 2 of" in messages
    assert [p.name for p in sorted((tmp_path / "out/IM1/masks").iterdir())] == [
        "0001.png",
        "0003.png",
    ]
    assert read_csv(tmp_path / "out/IM1/frames.csv")[1]["flags"] == "unreadable"


@pytest.mark.parametrize(
    "failure",
    ["missing", "empty", "garbage", "truncated", "empty folder", "full disk", "read-only"],
)
def test_segment_failure_prints_one_message_and_keeps_results(
    run_segment, tmp_path, frames, failure, monkeypatch
):
    path = write_dicom(tmp_path / "cine.dcm", frames)
    run_segment("valve", path)
    before, content = snapshot_directory(tmp_path / "out"), path.read_bytes()
    contents = {"empty": b"", "garbage": b"garbage" * 99, "truncated": content[:-300_000]}
    if failure in contents:
        path.write_bytes(contents[failure])
    elif failure in ("missing", "empty folder"):
        path.unlink()
        if failure == "empty folder":
            path.mkdir()
    else:
        number = errno.ENOSPC if failure == "full disk" else errno.EROFS

        def raise_os_error(self, _):
            raise OSError(number, "The disk refused", str(self))

        monkeypatch.setattr(Path, "write_bytes", raise_os_error)
    status, messages = run_segment("valve", path, "--spacing_mm=0.2")  # so that it must write
    assert status == 1 and len(messages.splitlines()) == 1 and str(tmp_path) in messages
    after = snapshot_directory(tmp_path / "out")
    assert after == before | {path: b"" for path in after if path.parent.name == ".thv-locks"}


def test_segment_rerun_removes_stale_mask_and_escapes_names(run_segment, tmp_path, frames):
    directory = tmp_path / "<img src=x>"
    files = [write_image(directory / name, frames[1][:300]) for name in ("=a.png", "b.png")]
    run_segment("valve", directory)
    files[1].unlink()
    run_segment("valve", directory)
    result = tmp_path / "out" / directory.name
    assert [path.name for path in (result / "masks").iterdir()] == ["=a.png"]
    assert read_png(result / "masks/=a.png").shape == (300, 512)
    assert "<img src=x>" not in (result / "report.html").read_text()
    assert read_csv(result / "frames.csv")[0]["name"] == "'=a"


def test_segment_pullback_writes_exports_and_applies_contours(run_segment, tmp_path):
    spacing_mm, radii_mm = SPACING_MM, np.linspace(1.2, 1.9, 8)
    source = write_oct_directory(tmp_path / PULLBACK, make_oct_frames(radii_mm))
    command = (
        "lumen",
        source,
        f"--spacing_mm={spacing_mm}",
        "--frame_spacing_mm=0.4",
    )
    assert run_segment(*command)[0] == 0
    directory = tmp_path / "out" / PULLBACK
    areas = np.array([float(row["area_mm2"]) for row in read_csv(directory / "frames.csv")])
    assert np.median(np.abs(areas / (np.pi * radii_mm**2) - 1)) < 0.03
    wall_mesh = trimesh.load(directory / "wall.stl")
    assert wall_mesh.is_watertight and wall_mesh.is_winding_consistent
    assert wall_mesh.volume == pytest.approx(np.trapezoid(areas, dx=0.4), rel=0.01)
    assert len(read_csv(directory / "contours.csv")) == 800
    mask = read_png(directory / "masks/003.png")
    assert (
        compute_dice(
            imagej_rois.rasterise_shapes(
                imagej_rois.read_rois(directory / "RoiSet.zip")[3], mask.shape
            ),
            mask,
        )
        > 0.995
    )

    before = read_csv(directory / "frames.csv")
    run_segment(*command, f"--contours={shutil.copy(directory / 'RoiSet.zip', tmp_path)}")
    assert read_csv(directory / "frames.csv") == before  # untouched contours keep their flags

    circle = (len(mask) - 1) / 2 * (1 + 1j) + 60 * np.exp(2j * np.pi * np.arange(200) / 200)
    imagej_rois.write_rois(
        tmp_path / "corrected.zip", {3: np.column_stack([circle.real, circle.imag])}
    )
    assert (
        run_segment(*command, f"--contours={tmp_path / 'corrected.zip'}", "--frame_range=3:3")[0]
        == 0
    )
    assert read_json(directory / "summary.json")["minimal_area_mm2"] == pytest.approx(
        np.pi * (60 * spacing_mm) ** 2, rel=0.005
    )


@pytest.mark.weights
def test_segment_measures_raw_stack_and_polar_dicom_equally(run_segment, tmp_path):
    simulated = list(
        create_simulator(load_config("lumen", {"simulator.forms": "raw"}), "test").sequence(0, 5)
    )
    raw, spacing_mm = (
        np.array([f.export_image for f in simulated]),
        simulated[0].example.spacing_mm[0],
    )
    tifffile.imwrite(tmp_path / "raw.oct", raw.mT)
    run_segment("lumen", tmp_path / "raw.oct", f"--spacing_mm={spacing_mm}")
    # Stored 9 pixels too deep, with 16 padded A-lines and a spacing that is in air.
    content = make_dicom_dataset(OCTZOffsetCorrection=-9, NumberOfPaddedALines=16)
    group = make_dicom_dataset(
        IntravascularOCTFrameContentSequence=[content],
        IntravascularFrameContentSequence=[
            make_dicom_dataset(IntravascularLongitudinalDistance=0.2)
        ],
    )
    attributes = {
        "SOPClassUID": uid.IntravascularOpticalCoherenceTomographyImageStorageForProcessing,
        "Modality": "IVOCT",
        "ALinePixelSpacing": spacing_mm * 1.34,
        "EffectiveRefractiveIndex": 1.34,
        "RefractiveIndexApplied": "NO",
        "OCTZOffsetApplied": "NO",
        "PerFrameFunctionalGroupsSequence": [group] * 5,
    }
    run_segment(
        "lumen",
        write_dicom(tmp_path / "polar.dcm", np.pad(raw, ((0, 0), (0, 16), (9, 0))), **attributes),
    )
    from_stack, from_dicom = (
        [float(r["area_mm2"]) for r in read_csv(tmp_path / f"out/{n}/frames.csv")]
        for n in ("raw", "polar")
    )
    assert from_dicom == pytest.approx(from_stack, rel=1e-3)
    assert from_stack == pytest.approx(
        [frame.geometry["area_mm2"] for frame in simulated], rel=0.05
    )
    assert read_json(tmp_path / "out/polar/summary.json")["length_mm"] == pytest.approx(1.0)
    assert "volume_mm3" not in read_json(tmp_path / "out/raw/summary.json")


def test_segment_lumen_rejects_xray(run_segment, tmp_path, valve_files):
    status, messages = run_segment(
        "lumen", shutil.copy(valve_files / f"images/{CINE}/0006.png", tmp_path)
    )
    assert status == 1 and "no clear OCT catheter" in messages
    assert not (tmp_path / "out/0006").exists()


def test_segment_valve_measures_true_size_from_ge_geometry(run_segment, tmp_path):
    spacing_mm = 0.390625 * 720 / 1193
    images = [make_valve_frame(spacing_mm, -0.5, seed) for seed in range(3)]
    ge = {
        "ImagerPixelSpacing": [0.390625] * 2,
        "DistanceSourceToPatient": 720,
        "DistanceSourceToDetector": 1193,
    }
    assert run_segment("valve", write_dicom(tmp_path / "IM1", np.array(images), **ge))[0] == 0
    summary = read_json(tmp_path / "out/IM1/summary.json")
    for name, length_mm in VALVE_LENGTHS_MM.items():
        assert summary[f"{name}_mm"] == pytest.approx(length_mm, abs=1.0)
    run_segment("valve", tmp_path / "IM1", f"--calibrate=0,0,60,80,{200 * spacing_mm}")
    assert read_json(tmp_path / "out/IM1/summary.json")["inflow_width_mm"] == pytest.approx(
        2 * summary["inflow_width_mm"], rel=1e-3
    )


def test_segment_extra_outputs_equal_masks(run_segment, tmp_path, frames):
    source = pydicom.dcmread(write_dicom(tmp_path / "IM1", frames))
    assert run_segment("valve", tmp_path / "IM1", "--save=seg,probabilities,gif,mp4")[0] == 0
    directory = tmp_path / "out/IM1"
    masks = np.array([read_png(path) > 0 for path in sorted((directory / "masks").iterdir())])
    stored = pytest.importorskip("highdicom").seg.segread(directory / "segmentation.dcm")
    np.testing.assert_array_equal(
        stored.get_pixels_by_source_frame(source.SOPInstanceUID, [1, 2, 3])[..., 0], masks
    )
    assert read_png(directory / "probabilities/0002.png")[masks[1]].min() >= int(0.4 * 65535)
    assert [
        len(open_sequence(directory / f"overlay.{kind}", "valve")) for kind in ("gif", "mp4")
    ] == [
        3,
        3,
    ]
