"""Pullbacks of known geometry, with gaps, other directions, other scales and corrections."""

import shutil
import zipfile

import cv2
import numpy as np
import pytest
import trimesh

from tests.helpers import make_dicom_dataset, read_csv, read_json, read_png, write_image
from tests.phantoms import (
    SIDE_PX,
    SPACING_MM,
    make_oct_frame,
    make_oct_frames,
    write_oct_dicom,
    write_oct_directory,
)
from thv_jax.io.labels import imagej_rois
from thv_jax.lumen.measures.cross_section import measure_pullback

RADII_MM = [1.6, 1.6, 1.55, 1.2, 1.0, 1.2, 1.45, 1.5, 1.5]
LESION_EXTENT = ("lesion_length", "lesion_first", "lesion_last")
STENOSES = ("area_stenosis", "diameter_stenosis")
SCALE_FLAGS = ("--spacing_mm=0.025", "--frame_spacing_mm=0.5")


@pytest.fixture
def run_segment(run_thv, tmp_path):
    def segment_input(path, *arguments):
        status, messages = run_thv(
            "segment", path, *arguments, "--model=lumen", f"--out={tmp_path}/out"
        )
        return messages if status else read_json(tmp_path / "out" / path.stem / "summary.json")

    return segment_input


def read_column(tmp_path, name, case="a"):
    return [row[name] for row in read_csv(tmp_path / "out" / case / "frames.csv")]


def test_pullback_lengths_use_numbers_in_file_names(run_segment, tmp_path):
    directory = write_oct_directory(tmp_path / "a", make_oct_frames(RADII_MM), range(10, 55, 5))
    summary = run_segment(
        directory, "--spacing_mm=0.025", "--frame_spacing_mm=0.1", "--frame_spacing_per=number"
    )
    assert (summary["lesion_length_mm"], summary["length_mm"]) == pytest.approx((1.5, 4.5))
    assert summary["volume_mm3"] == pytest.approx(np.pi * np.square(RADII_MM).sum() / 2, rel=0.03)


def test_repeated_frames_get_masks_and_add_no_length(run_segment, tmp_path):
    frames = make_oct_frames(RADII_MM).repeat([2, 3, 2] * 3, 0)
    summary = run_segment(write_oct_dicom(tmp_path / "a", frames), *SCALE_FLAGS)
    assert (summary["frames"], summary["lesion_length_mm"]) == (21, pytest.approx(1.5, abs=0.05))
    assert summary["length_mm"] == pytest.approx(4.5)


@pytest.mark.parametrize(
    ("gap_index", "gap_length", "omitted_prefixes"),
    [
        (4, 1, set()),
        (4, 5, {"volume", *LESION_EXTENT, "distal", "proximal", *STENOSES}),
        (1, 5, {"volume", "distal", *STENOSES}),
        (29, 5, {"volume"}),
    ],
)
def test_measure_pullback_omits_values_that_span_gap(gap_index, gap_length, omitted_prefixes):
    areas = np.array([8, 8, 8, 4, 3, 4, *[7] * 25], float)
    positions = np.arange(31) + gap_length * (np.arange(31) >= gap_index)
    without_gap = measure_pullback(areas, areas < 0, 0.5, "mm")
    with_gap = measure_pullback(areas, areas < 0, 0.5, "mm", places=positions)
    assert set(with_gap) == {
        key for key in without_gap if not key.startswith(tuple(omitted_prefixes))
    }
    assert with_gap["length_mm"] == (31 + gap_length) * 0.5


def test_reversed_and_stationary_frames_give_same_lesion(run_segment, tmp_path):
    frames = make_oct_frames(RADII_MM)
    motor = {"IVUSPullbackRate": 50, "CatheterRotationalRate": 100}
    motor |= {"IVUSPullbackStartFrameNumber": 4, "IVUSPullbackStopFrameNumber": 12}
    reference, *others = (
        run_segment(write_oct_dicom(tmp_path / "a", frames, frame_spacing_mm=0.5)),
        run_segment(write_oct_dicom(tmp_path / "b", frames[::-1], frame_spacing_mm=-0.5)),
        run_segment(
            write_oct_dicom(
                tmp_path / "c", np.pad(frames, [(3, 3), (0, 0), (0, 0)], "edge"), **motor
            )
        ),
    )
    lengths = {
        key: value for key, value in reference.items() if key.endswith(("_mm2", "th_mm", "mm3"))
    }
    assert reference["distal_reference_area_mm2"] > reference["proximal_reference_area_mm2"]
    assert all(
        {key: summary[key] for key in lengths} == pytest.approx(lengths) for summary in others
    )


@pytest.mark.parametrize("direction", [1, -1])
def test_wall_mesh_preserves_helix_handedness(run_segment, tmp_path, direction):
    # Seen along its axis, a right-handed screw turns clockwise as it goes away. A cross-section is
    # seen from proximal, so it turns anticlockwise in the frames from distal to proximal.
    angles = -np.arange(8) * 0.6  # clockwise on a screen, where y points down
    frames = np.array([make_oct_frame(1.5, 0, (0.5 * np.cos(a), 0.5 * np.sin(a))) for a in angles])
    run_segment(
        write_oct_dicom(tmp_path / "a", frames[::direction], frame_spacing_mm=0.5 * direction)
    )
    wall = trimesh.load(tmp_path / "out/a/wall.stl")
    assert wall.is_watertight and wall.volume > 0
    x, y, z = wall.vertices.T
    centres = [(x + 1j * y)[z == level].mean() for level in np.unique(z)]
    assert np.diff(np.unwrap(np.angle(centres))) == pytest.approx([0.6] * 7, abs=0.1)


def test_two_acquisitions_get_masks_and_separate_summaries(run_segment, tmp_path):
    write_oct_directory(tmp_path / "a", make_oct_frames([1.0, 1.1]))
    write_oct_directory(
        tmp_path / "a", np.pad(make_oct_frames([1.6, 1.5]), [(0, 0), (9, 50), (70, 0)]), [3, 4]
    )
    summary = run_segment(tmp_path / "a", *SCALE_FLAGS)
    assert "minimal_area_mm2" not in summary and read_column(tmp_path, "run") == list("1122")
    min_areas = [segment_input["minimal_area_mm2"] for segment_input in summary["runs"]]
    assert min_areas == pytest.approx([np.pi, np.pi * 1.5**2], rel=0.04)
    assert len(list((tmp_path / "out/a/masks").iterdir())) == 4
    assert (
        run_segment(tmp_path / "a", *SCALE_FLAGS, "--frame_range=3:4")["minimal_area_mm2"]
        == min_areas[1]
    )


@pytest.mark.parametrize(("spacing_mm", "part"), [(0.008, "field of view"), (0.07, "catheter")])
def test_segment_ignores_implausible_spacing(run_segment, tmp_path, spacing_mm, part):
    summary = run_segment(write_oct_dicom(tmp_path / "a", make_oct_frames([1.5]), spacing_mm))
    assert summary["unit"] == "px" and f"would make the {part}" in summary["notes"][0]


@pytest.mark.parametrize(("first_row", "unit"), [(0, "mm"), (SIDE_PX, "px")])
def test_region_calibrates_only_its_rectangle(run_segment, tmp_path, first_row, unit):
    def make_region(top, bottom, spacing_mm):
        box = {"RegionLocationMinY0": top, "RegionLocationMaxY1": bottom}
        return make_dicom_dataset(
            PhysicalDeltaX=spacing_mm / 10, PhysicalDeltaY=spacing_mm / 10, **box
        )

    regions = [
        make_region(SIDE_PX, 3 * SIDE_PX - 1, 0.04),
        make_region(first_row, first_row + SIDE_PX - 1, SPACING_MM),
    ]
    frames = np.pad(make_oct_frames([1.5]), [(0, 0), (0, 2 * SIDE_PX), (0, 0)])
    summary = run_segment(
        write_oct_dicom(tmp_path / "a", frames, None, SequenceOfUltrasoundRegions=regions)
    )
    area = np.pi * (1.5 / (1 if unit == "mm" else SPACING_MM)) ** 2
    assert summary[f"minimal_area_{unit}2"] == pytest.approx(area, rel=0.04)


def test_frames_csv_has_same_columns_with_missing_data(run_segment, tmp_path):
    (
        write_oct_directory(tmp_path / "a", make_oct_frames([1.5] * 2)),
        write_oct_directory(tmp_path / "b", make_oct_frames([1.4] * 2)),
    )
    (tmp_path / "b/001.png").write_bytes(b"damaged")
    run_segment(tmp_path / "a", *SCALE_FLAGS), run_segment(tmp_path / "b", SCALE_FLAGS[0])
    first, second = (list(read_csv(tmp_path / f"out/{name}/frames.csv")[0]) for name in "ab")
    assert first == second


def write_edited_rois(tmp_path, delete=(), add=()):
    """A copy of the exported RoiSet, without some frames' ROIs and with new polygons."""
    with (
        zipfile.ZipFile(tmp_path / "out/a/RoiSet.zip") as old,
        zipfile.ZipFile(tmp_path / "edited.zip", "w") as new,
    ):
        for name in (name for name in old.namelist() if int(name[:4]) not in delete):
            new.writestr(name, old.read(name))
        for frame, points in add:
            roi = imagej_rois.roifile.ImagejRoi.frompoints(np.float32(points))
            new.writestr(f"{frame:04}-0120-0120.roi", roi.tobytes())
    return f"--contours={tmp_path / 'edited.zip'}"


def test_imported_contours_may_be_added_deleted_or_concave(run_segment, tmp_path):
    directory = write_oct_directory(tmp_path / "a", make_oct_frames(RADII_MM))
    run_segment(directory, *SCALE_FLAGS)
    square = [(90, 90), (150, 90), (150, 150), (90, 150)]
    hook = [(90, 90), (200, 90), (200, 200), (170, 200), (170, 110), (150, 110), *square[2:]]
    flag = write_edited_rois(tmp_path, delete=[5], add=[(1, square), (2, hook)])
    for arguments in ((flag,), ()):  # a plain rerun keeps the corrections
        assert run_segment(directory, *SCALE_FLAGS, *arguments)["minimal_area_frame"] == 1
        assert read_column(tmp_path, "contour")[:5] == ["corrected"] * 2 + ["model"] * 2 + [
            "deleted"
        ]
        areas_px = [3600, 3600 + 20 * 20 + 30 * 110]
        areas = [float(area) / SPACING_MM**2 for area in read_column(tmp_path, "area_mm2")[:2]]
        masks = [(read_png(tmp_path / f"out/a/masks/00{n}.png") > 0).sum() for n in (1, 2, 5)]
        assert areas == pytest.approx(areas_px, rel=1e-3) and masks == [*areas_px, 0]
        (tmp_path / "edited.zip").unlink(missing_ok=True)
        (tmp_path / "out/a/report.html").unlink()


def test_partial_roi_set_deletes_no_contours(run_segment, tmp_path):
    directory = write_oct_directory(tmp_path / "a", make_oct_frames(RADII_MM))
    run_segment(directory)
    run_segment(directory, write_edited_rois(tmp_path, delete=range(3, 10)))
    assert set(read_column(tmp_path, "contour")) == {"model"}


def test_segment_rejects_contours_of_another_pullback(run_segment, tmp_path):
    run_segment(write_oct_directory(tmp_path / "a", make_oct_frames(RADII_MM)))
    other = write_oct_directory(tmp_path / "b", make_oct_frames([1.8, 1.1, 1.0] * 3))
    assert "another pullback's" in run_segment(other, write_edited_rois(tmp_path))
    assert "matches none" in run_segment(other / "001.png", write_edited_rois(tmp_path))


def test_corrected_masks_are_matched_by_name(run_segment, tmp_path):
    directory = write_oct_directory(tmp_path / "a", make_oct_frames([1.5] * 3), [2, 3, 4])
    run_segment(directory)
    shutil.copytree(tmp_path / "out/a/masks", tmp_path / "mine")
    disc = cv2.circle(np.zeros((SIDE_PX, SIDE_PX), np.uint8), (120, 120), 40, 255, -1)
    write_image(tmp_path / "mine/002.png", disc)
    summary = run_segment(directory, f"--contours={tmp_path / 'mine'}")
    assert read_column(tmp_path, "contour") == ["corrected", "model", "model"]
    assert summary["minimal_area_px2"] == np.count_nonzero(disc)
