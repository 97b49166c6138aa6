"""DICOM files that depart from the standard, or that an archive has duplicated or split."""

import subprocess

import imagecodecs
import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.dataelem import RawDataElement
from pydicom.tag import Tag

from tests.helpers import THV_COMMAND, make_line_mask, make_noise, write_dicom, write_image
from thv_jax.errors import UserError
from thv_jax.io.inputs import find_sequences, iterate_source_candidates, open_sequence
from thv_jax.io.modality import Modality

FRAMES = np.array([make_noise(seed, (40, 48)) for seed in range(6)])
FRAMES_12_BIT = FRAMES.astype(np.uint16) * 16
GEOMETRY = {
    "ImagerPixelSpacing": [0.3, 0.3],
    "DistanceSourceToPatient": 800,
    "DistanceSourceToDetector": 1200,
}
CODECS = {
    "native": None,
    "rle": None,
    "jpeg": (
        uid.JPEGLosslessSV1,
        lambda frame: imagecodecs.jpeg8_encode(frame, lossless=True, bitspersample=16),
    ),
    "jpeg-ls": (uid.JPEGLSLossless, imagecodecs.jpegls_encode),
    "jpeg2000": (uid.JPEG2000, lambda frame: imagecodecs.jpeg2k_encode(frame, codecformat="j2k")),
}


def rewrite_dicom(path, output_path=None, **attributes):
    """Sets attributes. A value of bytes is written as it is, however malformed."""
    dataset = pydicom.dcmread(path)
    for keyword, value in attributes.items():
        if isinstance(value, bytes):
            value += b" " * (len(value) % 2)
            vr = pydicom.datadict.dictionary_VR(keyword)
            dataset[keyword] = RawDataElement(Tag(keyword), vr, len(value), value, 0, False, True)
        else:
            setattr(dataset, keyword, value)
    dataset.save_as(output_path or path)
    return output_path or path


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize(("high_bit", "overlay_bit"), [(11, 15), (11, 13), (15, 0)])
def test_decode_frame_masks_bits_outside_bits_stored(tmp_path, codec, high_bit, overlay_bit):
    stored = (
        FRAMES_12_BIT << (high_bit - 11) | (FRAMES[::-1] > 200).astype(np.uint16) << overlay_bit
    )
    path = write_dicom(tmp_path / "IM1", stored, compress=CODECS[codec])
    if codec == "rle":
        dataset = pydicom.dcmread(path)
        dataset.compress(uid.RLELossless)
        dataset.save_as(path)
    rewrite_dicom(path, BitsStored=12, HighBit=high_bit)
    np.testing.assert_array_equal(list(open_sequence(path, "valve")), FRAMES_12_BIT)


def test_decode_frame_clips_lossy_overshoot(tmp_path):
    frames = np.uint16(FRAMES > 128) * 1023
    codec = (
        uid.JPEGExtended12Bit,
        lambda frame: imagecodecs.jpeg8_encode(frame, 90, bitspersample=12),
    )
    decoded = np.array(
        list(open_sequence(write_dicom(tmp_path / "a", frames, bits=10, compress=codec), "valve"))
    )
    assert decoded.max() == 1023 and np.abs(decoded.astype(int) - frames).max() < 100


@pytest.mark.parametrize(
    ("syntax", "implicit_vr"),
    [(uid.ExplicitVRLittleEndian, True), (uid.ImplicitVRLittleEndian, False)],
)
def test_open_dicom_uses_detected_vr_encoding(tmp_path, syntax, implicit_vr):
    dataset = pydicom.dcmread(path := write_dicom(tmp_path / "IM1", FRAMES_12_BIT, **GEOMETRY))
    dataset.file_meta.TransferSyntaxUID = syntax
    pydicom.dcmwrite(
        path, dataset, implicit_vr=implicit_vr, little_endian=True, force_encoding=True
    )
    sequence = open_sequence(path, "valve")
    np.testing.assert_array_equal(list(sequence), FRAMES_12_BIT)
    assert sequence.header.spacing_mm == pytest.approx((0.2, 0.2))


def test_command_hides_pydicom_log(tmp_path):
    dataset = pydicom.dcmread(path := write_dicom(tmp_path / "IM1", FRAMES))
    pydicom.dcmwrite(path, dataset, implicit_vr=True, little_endian=True, force_encoding=True)
    write_image(tmp_path / "masks/0001.png", make_line_mask(0, FRAMES.shape[1:]))
    (tmp_path / "m.csv").write_text("image,label,patient\nIM1,masks,a\n")
    flags = "--predictions=masks", "--labels=masks", "--manifest=m.csv", "--out=scores"
    process = subprocess.run(
        [*THV_COMMAND, "score", *flags], cwd=tmp_path, capture_output=True, text=True
    )
    assert (process.returncode, process.stderr) == (0, "")


def test_open_dicom_rejects_compressed_data_with_native_syntax(tmp_path):
    path = write_dicom(tmp_path / "IM1", FRAMES_12_BIT, compress=CODECS["jpeg-ls"])
    native = uid.ExplicitVRLittleEndian.encode().ljust(len(uid.JPEGLSLossless), b"\0")
    path.write_bytes(path.read_bytes().replace(uid.JPEGLSLossless.encode(), native))
    with pytest.raises(UserError, match="TransferSyntaxUID"):
        open_sequence(path, "valve")


@pytest.mark.parametrize(
    ("keyword", "value", "field"),
    [
        ("PixelSpacing", b"0.25mm\\0.25mm", "spacing_mm"),
        ("PixelSpacing", b"0.2\\0.2\\0.2", "spacing_mm"),
        ("PixelSpacing", b"-0.2\\0.2", "spacing_mm"),
        ("ImagerPixelSpacing", b"NaN\\NaN", "spacing_mm"),
        ("DistanceSourceToPatient", b"unknown", "spacing_mm"),
        ("EstimatedRadiographicMagnificationFactor", b"x1.2", "spacing_mm"),
        ("ObjectPixelSpacingInCenterOfBeam", b"\x01\x02\x03\x04\x05\x06", "spacing_mm"),
        ("FrameTime", b"66 ms", "frame_times_s"),
        ("PositionerPrimaryAngle", b"LAO30", "c_arm_deg"),
    ],
)
def test_header_reports_and_omits_malformed_attribute(tmp_path, keyword, value, field):
    angles = {"PositionerPrimaryAngle": 30, "PositionerSecondaryAngle": 0}
    path = write_dicom(tmp_path / "IM1", FRAMES, **GEOMETRY, **angles, CineRate=15)
    header = open_sequence(rewrite_dicom(path, **{keyword: value}), "valve").header
    fields = ("spacing_mm", "frame_times_s", "c_arm_deg")
    assert [name for name in fields if getattr(header, name) is None] == [field]
    (warning,) = header.warnings
    assert keyword in warning and (keyword in header.spacing_source) == (field == "spacing_mm")


@pytest.mark.parametrize(
    ("keyword", "value"),
    [
        ("NumberOfFrames", b"six"),
        ("RescaleSlope", b"minus 1"),
        ("PhotometricInterpretation", b"MONO1"),
        ("PresentationLUTShape", b"INVERTED"),
        ("CenterOfCircularShutter", b"20"),
        ("BitsStored", 9),
    ],
)
def test_open_dicom_rejects_malformed_pixel_description(tmp_path, keyword, value):
    path = write_dicom(tmp_path / "IM1", FRAMES, ShutterShape="CIRCULAR")
    with pytest.raises(UserError, match=keyword):
        open_sequence(rewrite_dicom(path, **{keyword: value}), "valve")


def test_attributes_parse_decimal_comma(tmp_path):
    path = write_dicom(tmp_path / "IM1", FRAMES, **GEOMETRY)
    header = open_sequence(rewrite_dicom(path, ImagerPixelSpacing=b"0,45\\0,6"), "valve").header
    assert header.spacing_mm == pytest.approx((0.3, 0.4))


def write_series(directory, numbers=range(1, 7)):
    uids = {"StudyInstanceUID": "1.2.3", "SeriesInstanceUID": "1.2.3.4"}
    return [
        write_dicom(directory / f"IM{n}", FRAMES[n - 1][None], InstanceNumber=n, **uids)
        for n in numbers
    ]


def assert_one_series(directory, expected_files):
    (sequence,) = find_sequences([directory], Modality.XRAY)
    np.testing.assert_array_equal(list(sequence), FRAMES)
    assert sequence.files == tuple(expected_files) and sequence.header.run_starts == (0,)
    (reopened,) = find_sequences(sequence.files, Modality.XRAY)
    assert (reopened.files, reopened.header) == (sequence.files, sequence.header)


@pytest.mark.parametrize(
    "changes", [{"StationName": "PACS2"}, {"InstanceNumber": 99}, {"SOPInstanceUID": "1.2.9"}]
)
def test_join_series_drops_duplicate_instance(tmp_path, changes):
    files = write_series(tmp_path)
    rewrite_dicom(files[2], tmp_path / "IM7", **changes)
    assert_one_series(tmp_path, files)


def test_join_series_prefers_lossless_duplicate(tmp_path):
    files = write_series(tmp_path)
    original = pydicom.dcmread(files[0])
    codec = uid.JPEGBaseline8Bit, imagecodecs.jpeg8_encode
    keywords = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID", "InstanceNumber")
    path = write_dicom(tmp_path / "IM0", FRAMES[:1], compress=codec)
    rewrite_dicom(path, **{keyword: original.get(keyword) for keyword in keywords})
    assert_one_series(tmp_path, files)


def test_join_series_keeps_different_images_with_one_uid(tmp_path):
    files = [rewrite_dicom(path, SOPInstanceUID="1.2.9") for path in write_series(tmp_path)]
    assert_one_series(tmp_path, files)


def test_join_series_merges_directories(tmp_path):
    files = write_series(tmp_path / "a", (1, 2, 3)) + write_series(tmp_path / "b", (4, 5, 6))
    assert_one_series(tmp_path, files)
    write_series(tmp_path / "b", (1, 2, 3))
    assert [len(sequence) for sequence in find_sequences([tmp_path], Modality.XRAY)] == [3, 6]


@pytest.mark.parametrize("has_series_files", [False, True])
def test_source_candidates_include_series_of_first_file(tmp_path, has_series_files):
    files = tuple(write_series(tmp_path))
    write_dicom(tmp_path / "other", FRAMES)
    candidates = iterate_source_candidates(files[0], files * has_series_files, Modality.XRAY)
    assert files in [sequence.files for sequence in candidates]


def test_find_sequences_drops_duplicate_cine_unless_named(tmp_path):
    original = write_dicom(tmp_path / "IM1", FRAMES)
    duplicate = rewrite_dicom(original, tmp_path / "IM2", StationName="PACS2")
    assert [sequence.path for sequence in find_sequences([tmp_path], Modality.XRAY)] == [original]
    assert len(find_sequences([original, duplicate], Modality.XRAY)) == 2
