"""Tests the grouping of files into sequences and acquisitions, and the frame positions."""

import shutil

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps
from pydicom import uid

from tests.helpers import make_noise, write_dicom, write_image
from thv_jax.errors import UserError
from thv_jax.io.inputs import find_sequences, open_sequence
from thv_jax.io.modality import Modality
from thv_jax.io.repeats import correct_positions_for_repeats, subsample_pixels
from thv_jax.io.scene_cuts import compute_frame_descriptor, split_at_cuts
from thv_jax.io.sequence import Header
from thv_jax.io.writers.movies import write_mp4

FRAMES = np.array([make_noise(seed, (32, 48)) for seed in range(12)])


def write_image_directory(path, names, frames=FRAMES):
    for name, frame in zip(names, frames, strict=False):
        write_image(path / f"{name}.png", frame)
    return open_sequence(path, "valve")


def format_acquisitions(sequence):
    return [
        " ".join(sequence.frame_names[i] for i in r)
        for r in sequence.header.get_acquisition_ranges(len(sequence))
    ]


@pytest.mark.parametrize(
    ("expected", "positions"),
    [
        (["f9 f10 f11"], None),
        (["021 022 040"], (0, 1, 19)),
        (["x_5 x_10 x_15"], (0, 5, 10)),
        (["p7_1_v2 p7_2_v2 p7_4_v2"], (0, 1, 3)),
        (["f1_0.967s f2_1.000s f4_1.067s"], (0, 1, 3)),
        (["t_0033ms t_0067ms t_0100ms t_0200ms"], (0, 1, 2, 5)),
        (["z0um z200um z400um"], None),
        (["1700000000033 1700000000067 1700000000100"], None),
        (["A_0 A_1", "B_0 B_1"], None),
        (["1_A 2_A", "1_B 2_B"], None),
        (["run1_8 run1_9", "run2_1 run2_3"], (0, 1, 0, 2)),
        (["after", "before"], None),
        (["p1_f40", "p2_f7", "p3_f19"], None),
    ],
)
def test_numbering_infers_acquisitions_and_positions(tmp_path, expected, positions):
    sequence = write_image_directory(tmp_path, " ".join(expected).split())
    assert (format_acquisitions(sequence), sequence.header.frame_places) == (expected, positions)


def test_numbering_splits_acquisitions_by_image_size(tmp_path):
    sequence = write_image_directory(
        tmp_path, "1234", [FRAMES[0], FRAMES[1], FRAMES[2].T, FRAMES[3].T]
    )
    assert format_acquisitions(sequence) == ["1 2", "3 4"] and sequence.shape is None


@pytest.mark.parametrize(
    "copy", ["{} (1)", "{} - Kopie", "Copy (2) of {}", "{}_1", "{}-dup", "{}(2)"]
)
def test_numbering_drops_copies(tmp_path, copy):
    write_image_directory(tmp_path, [copy.format(f"{n:03}") for n in range(4)])
    sequence = write_image_directory(tmp_path, [f"{n:03}" for n in range(4)])
    np.testing.assert_array_equal(list(sequence), FRAMES[:4])
    assert len(format_acquisitions(sequence)) == 1 and not sequence.header.frame_places


@pytest.mark.parametrize(
    ("counts", "positions"),
    [
        ((2, 2, 2), (0, 0.5, 1, 1.5, 2, 2.5)),
        ((1, 3, 1, 3), (0, 2 / 3, 1, 4 / 3, 2, 8 / 3, 3, 10 / 3)),
        ((1, 1, 2) * 3, (0, 1, 1.75, 2.25, 3, 4, 4.75, 5.25, 6, 7, 7.75, 8.25)),
        ((1,) * 12, None),
        ((12,), None),
        ((9, 1, 1, 1), None),
    ],
)
def test_correct_positions_spreads_repeats_over_one_step(counts, positions):
    frames = FRAMES[: len(counts)].repeat(counts, 0)
    lossy = [frame // 2 + make_noise(n, frame.shape) // 32 for n, frame in enumerate(frames)]
    for variant in (frames, lossy) if len(counts) > 1 else (frames,):
        header = correct_positions_for_repeats(Header(), list(map(subsample_pixels, variant)))
        assert header.frame_places == pytest.approx(positions)


@pytest.mark.parametrize(("frame_spacing_um", "expected_mm"), [(200, 0.2), (1, None), (2e5, None)])
def test_open_sequence_drops_impossible_frame_spacing(tmp_path, frame_spacing_um, expected_mm):
    metadata = {"unit": "micrometer", "spacing": frame_spacing_um, "axes": "ZYX"}
    tifffile.imwrite(
        tmp_path / "a.tif", FRAMES, imagej=True, resolution=(0.1, 0.1), metadata=metadata
    )
    header = open_sequence(tmp_path / "a.tif", "lumen").header
    assert (header.spacing_mm[0], header.frame_spacing_mm) == pytest.approx((0.01, expected_mm))


def test_numbering_keeps_frames_numbered_in_brackets(tmp_path):
    assert format_acquisitions(write_image_directory(tmp_path, ["a (1)", "a (2)", "a (3)"])) == [
        "a (1) a (2) a (3)"
    ]


def make_scene(seed, shift=0):
    return np.roll(
        cv2.GaussianBlur(make_noise(seed, (192, 192)).astype(np.float32), (0, 0), 3), shift, 0
    )


@pytest.mark.parametrize("modality", Modality)
@pytest.mark.parametrize(
    ("seeds", "starts"),
    [
        ((1, 1, 1, 2, 2, 2), (0, 3)),
        ((1, 1, 1, 2, 1, 1, 1), (0,)),
        ((1, 2, 3, 4, 5, 6), (0, 1, 2, 3, 4, 5)),
        ((1, 1, None, 1), (0,)),
    ],
)
def test_split_at_cuts_starts_acquisition_at_scene_cut(modality, seeds, starts):
    descriptors = [
        seed and compute_frame_descriptor(make_scene(seed, shift))
        for shift, seed in enumerate(seeds)
    ]
    assert split_at_cuts(Header(), descriptors, modality).run_starts == starts


def write_series(path, numbers, frames=FRAMES, **attributes):
    attributes = {"SeriesInstanceUID": uid.generate_uid(), **attributes}
    for number, frame in zip(numbers, frames, strict=False):
        name = f"{attributes['SeriesInstanceUID']}.{number * 7 % 13}"
        write_dicom(path / name, frame[None], InstanceNumber=number, **attributes)


def test_join_series_merges_single_frame_files(tmp_path):
    write_series(tmp_path, (1, 2, 3, 6), FrameTime=50)
    shutil.copy(next(tmp_path.iterdir()), tmp_path / "copy")
    for sequence in (
        open_sequence(tmp_path, "valve"),
        *find_sequences(tmp_path.iterdir(), Modality.XRAY),
    ):
        np.testing.assert_array_equal(list(sequence), FRAMES[:4])
        assert (sequence.path, sequence.header.frame_places) == (tmp_path, (0, 1, 2, 5))
        assert sequence.header.frame_times_s == pytest.approx((0, 0.05, 0.1, 0.25))


def test_join_series_separates_series_and_views(tmp_path):
    write_series(tmp_path, (1, 2, 3))
    view = {"SeriesInstanceUID": uid.generate_uid(), "PositionerSecondaryAngle": 0}
    write_series(tmp_path, (1, 2), PositionerPrimaryAngle=0, **view)
    write_series(tmp_path, (3,), PositionerPrimaryAngle=30, **view)
    assert sorted(map(len, find_sequences([tmp_path], Modality.XRAY))) == [1, 2, 3]


def write_imagej_stack(path, pixels, resolution=100, **metadata):
    tifffile.imwrite(
        path / "a.tif", pixels, imagej=True, resolution=(resolution,) * 2, metadata=metadata
    )
    return open_sequence(path / "a.tif", "lumen")


@pytest.mark.parametrize(
    ("unit", "per_mm"), [("mm", 1), ("micron", 1000), ("\\u00B5m", 1000), ("cm", 0.1)]
)
def test_tiff_converts_imagej_units(tmp_path, unit, per_mm):
    header = write_imagej_stack(
        tmp_path, FRAMES, 100 / per_mm, unit=unit, spacing=0.2 * per_mm, axes="ZYX"
    ).header
    assert (*header.spacing_mm, header.frame_spacing_mm) == pytest.approx((0.01, 0.01, 0.2))


@pytest.mark.parametrize(
    "metadata",
    [
        {"unit": "pixel"},
        {"unit": "inch"},
        {"unit": "cm", "resolution": 300 / 2.54},
        {"unit": "mm", "resolution": 0.5},
        {"unit": "mm", "Info": "0018,1164  Imager Pixel Spacing: 0.01\\0.01"},
    ],
)
def test_tiff_ignores_non_patient_scales(tmp_path, metadata):
    assert write_imagej_stack(tmp_path, FRAMES, axes="ZYX", **metadata).header.spacing_mm is None


def test_tiff_reads_imagej_axes(tmp_path):
    planes = FRAMES.reshape(4, 3, 32, 48)
    colour = write_imagej_stack(tmp_path, planes, axes="TCYX", finterval=0.5)
    np.testing.assert_array_equal(list(colour), np.moveaxis(planes, 1, -1))
    assert colour.header.frame_times_s == (0, 0.5, 1, 1.5)
    assert write_imagej_stack(tmp_path, planes, axes="TZYX").header.run_starts == (0, 3, 6, 9)
    with pytest.raises(UserError, match="2 channels"):
        write_imagej_stack(tmp_path, planes[:, :2], axes="ZCYX")


def test_open_stack_reads_all_frames_of_single_page_file(tmp_path):
    tifffile.imwrite(tmp_path / "huge.tif", FRAMES, imagej=True, truncate=True)
    tifffile.imwrite(
        tmp_path / "planes.tif", FRAMES, photometric="minisblack", planarconfig="separate"
    )
    first, *others = map(Image.fromarray, FRAMES)
    first.save(tmp_path / "animated.png", save_all=True, append_images=others)
    for name in ("huge.tif", "planes.tif", "animated.png"):
        np.testing.assert_array_equal(list(open_sequence(tmp_path / name, "valve")), FRAMES)


def test_open_stack_preserves_frame_rate(tmp_path):
    write_mp4(tmp_path / "a.mp4", (np.dstack([frame] * 3) for frame in FRAMES), 25)
    first, *others = map(Image.fromarray, FRAMES)
    first.save(tmp_path / "a.gif", save_all=True, append_images=others, duration=40)
    for name in ("a.mp4", "a.gif"):
        times_s = open_sequence(tmp_path / name, "valve").header.frame_times_s
        assert times_s == pytest.approx(np.arange(12) / 25)


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_image_orientation_matches_pillow(tmp_path, suffix, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    path = write_image(tmp_path / f"a.{suffix}", FRAMES[0], exif=exif)
    with path.open("rb") as file:
        expected = np.asarray(ImageOps.exif_transpose(Image.open(file)))
    sequence = open_sequence(path, "valve")
    np.testing.assert_array_equal(next(iter(sequence)), expected)
    assert sequence.shape == expected.shape


def test_validate_frame_spacing_rejects_ambiguous_numbering(tmp_path):
    header = write_image_directory(tmp_path / "steps", ["005", "010", "020"]).header
    with pytest.raises(UserError, match=r"steps of 5.*--frame_spacing_per=file.* 1 mm apart"):
        header.validate_frame_spacing(0.2, None, "steps")
    header.validate_frame_spacing(0.2, "number", "steps")
    assert header.apply_frame_spacing_per("number").frame_places == (0, 5, 15)
    assert header.apply_frame_spacing_per("file").frame_places == (0, 1, 3)
    write_image_directory(tmp_path / "gap", ["005", "006", "020"]).header.validate_frame_spacing(
        0.2, None, "gap"
    )
