import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image
from pydicom import uid

from tests.helpers import make_dicom_dataset, make_noise, write_dicom, write_image
from thv_jax.errors import UserError
from thv_jax.io.images.image_files import to_grey
from thv_jax.io.inputs import find_sequences, open_sequence
from thv_jax.io.modality import Modality
from thv_jax.io.writers.movies import write_mp4

FRAMES = np.array([cv2.GaussianBlur(make_noise(seed, (48, 64)), (0, 0), 2) for seed in range(11)])


def test_open_sequence_returns_equal_pixels_for_every_format(tmp_path):
    for number, frame in enumerate(FRAMES, 1):
        write_image(tmp_path / f"images/f{number}.{'PNG' if number % 2 else 'tif'}", frame)
    for junk in (".DS_Store", "._f1.PNG", "Thumbs.db", "notes.txt"):
        (tmp_path / "images" / junk).write_text("junk")
    tifffile.imwrite(tmp_path / "stack.oct", FRAMES.astype(np.uint16))
    tifffile.imwrite(tmp_path / "imagej.tif", FRAMES, imagej=True)
    images = [Image.fromarray(frame) for frame in FRAMES]
    images[0].save(tmp_path / "cine.gif", save_all=True, append_images=images[1:])
    for name in ("images", "stack.oct", "imagej.tif", "cine.gif"):
        np.testing.assert_array_equal(
            [to_grey(f) for f in open_sequence(tmp_path / name, "valve")], FRAMES
        )
    assert open_sequence(tmp_path / "images", "valve").frame_names[8:] == ("f9", "f10", "f11")


def test_open_sequence_preserves_video_frame_order(tmp_path):
    write_mp4(tmp_path / "cine.mp4", (np.dstack([frame] * 3) for frame in FRAMES), 15)
    decoded = [to_grey(frame).ravel() for frame in open_sequence(tmp_path / "cine.mp4", "valve")]
    correlations = np.corrcoef(decoded, FRAMES.reshape(11, -1))[:11, 11:]
    np.testing.assert_array_equal(correlations.argmax(axis=1), np.arange(11))


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif", "a.gif", "a.mp4", "a.dcm", "a"])
@pytest.mark.parametrize("content", [b"", b"not an image" * 20])
def test_open_sequence_rejects_empty_and_mislabelled_files(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=str(tmp_path / name)):
        list(open_sequence(tmp_path / name, "valve"))


@pytest.mark.parametrize(("value", "cause"), [(np.nan, "NaN"), (3.0, "blank")])
def test_sequence_rejects_blank_and_nan_frames(tmp_path, value, cause):
    tifffile.imwrite(tmp_path / "a.tif", np.full((32, 32), value, np.float32))
    with pytest.raises(UserError, match=cause):
        list(open_sequence(tmp_path / "a.tif", "valve"))


def test_open_sequence_rejects_truncated_stack(tmp_path):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, FRAMES)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(UserError, match=r"a\.tif"):
        list(open_sequence(path, "valve"))


def test_find_sequences_filters_study_directory(tmp_path):
    write_dicom(tmp_path / "S1/IM1", FRAMES)
    write_dicom(tmp_path / "S1/MR", FRAMES, Modality="MR")
    write_dicom(tmp_path / "S1/shot", FRAMES[:1], ImageType=["DERIVED", "SECONDARY", "SCREEN SAVE"])
    report = make_dicom_dataset(
        SOPClassUID=uid.XRayRadiationDoseSRStorage, SOPInstanceUID=uid.generate_uid()
    )
    report.save_as(tmp_path / "S1/dose", implicit_vr=True, enforce_file_format=True)
    (tmp_path / "S1/broken.dcm").write_bytes(b"\0" * 300)
    (tmp_path / "README.txt").write_text("Exported study")
    write_image(tmp_path / "S2/images/1.png", FRAMES[0])
    write_image(tmp_path / "S2/masks/1.png", FRAMES[0])
    (tmp_path / "S2/loop").symlink_to(tmp_path)
    error, *sequences = find_sequences([tmp_path], Modality.XRAY)
    assert "broken.dcm" in str(error)
    assert [sequence.path for sequence in sequences] == [
        tmp_path / "S1/IM1",
        tmp_path / "S2/images",
    ]


@pytest.mark.parametrize("name", ["images", "images/1.png", "IM1"])
def test_open_sequence_accepts_str_path(tmp_path, name):
    write_image(tmp_path / "images/1.png", FRAMES[0])
    write_dicom(tmp_path / "IM1", FRAMES[:1])
    sequence = open_sequence(str(tmp_path / name), "valve")
    assert sequence.path == tmp_path / name
    np.testing.assert_array_equal(list(sequence), FRAMES[:1])
