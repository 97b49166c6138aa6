import imagecodecs
import numpy as np
import pydicom
import pytest
from pydicom import uid

from tests.helpers import make_dicom_dataset, make_noise, write_dicom
from thv_jax.errors import UserError
from thv_jax.io.inputs import open_sequence

FRAMES = np.array([make_noise(seed, (40, 48)) for seed in range(3)])
FRAMES_10_BIT = FRAMES.astype(np.uint16) * 4
GE = {
    "ImagerPixelSpacing": [0.390625] * 2,
    "DistanceSourceToPatient": 720,
    "DistanceSourceToDetector": 1193,
}
LOSSLESS = {
    "native": None,
    "jpeg": (
        uid.JPEGLosslessSV1,
        lambda frame: imagecodecs.jpeg8_encode(frame, lossless=True, bitspersample=10),
    ),
    "jpeg-ls": (uid.JPEGLSLossless, imagecodecs.jpegls_encode),
    "jpeg2000": (
        uid.JPEG2000Lossless,
        lambda frame: imagecodecs.jpeg2k_encode(frame, codecformat="j2k"),
    ),
}


def read_test_header(tmp_path, task="valve", **attributes):
    return open_sequence(write_dicom(tmp_path / "IM1", FRAMES, **attributes), task).header


@pytest.mark.parametrize("codec", LOSSLESS)
def test_open_dicom_decodes_lossless_monochrome1(tmp_path, codec):
    path = write_dicom(tmp_path / "IM1", 1023 - FRAMES_10_BIT, "MONOCHROME1", 10, LOSSLESS[codec])
    np.testing.assert_array_equal(list(open_sequence(path, "valve")), FRAMES_10_BIT)


@pytest.mark.parametrize(
    "syntax", [uid.RLELossless, uid.ImplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian]
)
def test_open_dicom_decodes_rgb_in_other_transfer_syntaxes(tmp_path, syntax):
    colour = np.stack([FRAMES, FRAMES // 2, FRAMES // 3], axis=-1)
    file = pydicom.dcmread(write_dicom(tmp_path / "a", colour, "RGB"))
    if syntax.is_compressed:
        file.compress(syntax)
    file.file_meta.TransferSyntaxUID = syntax
    file.save_as(tmp_path / "b")
    np.testing.assert_array_equal(list(open_sequence(tmp_path / "b", "valve")), colour)


@pytest.mark.parametrize("codec", ["native", "jpeg-ls"])
@pytest.mark.parametrize("fraction", [0.02, 0.5, 0.95])
def test_open_dicom_rejects_truncated_file(tmp_path, codec, fraction):
    path = write_dicom(tmp_path / "IM1", FRAMES_10_BIT, compress=LOSSLESS[codec])
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
    with pytest.raises(UserError, match="IM1"):
        list(open_sequence(path, "valve"))


@pytest.mark.parametrize(
    ("attributes", "spacing_mm"),
    [
        (GE, 0.23575),
        ({**GE, "PixelSpacing": [0.390625] * 2}, 0.23575),
        ({**GE, "PixelSpacing": [0.25] * 2}, 0.25),
        ({"PixelSpacing": [0.2] * 2, "PixelSpacingCalibrationType": "FIDUCIAL"}, 0.2),
        ({"ImagerPixelSpacing": [0.3] * 2, "EstimatedRadiographicMagnificationFactor": 1.5}, 0.2),
        ({**GE, "PixelSpacing": [0.25] * 2, "PixelSpacingCalibrationType": "FIDUCIAL"}, 0.25),
        ({**GE, "PixelSpacing": [0.390625] * 2, "PixelSpacingCalibrationType": "GEOMETRY"}, None),
        ({**GE, "PixelSpacing": [0.118] * 2, "PixelSpacingCalibrationType": "GEOMETRY"}, None),
        ({"ImagerPixelSpacing": [0.3] * 2}, None),
        ({"ImagerPixelSpacing": [0.3] * 2, "PixelSpacing": [0.3] * 2}, None),
        ({"PixelSpacing": [0.3] * 2}, None),
        ({**GE, "PixelSpacing": [0.78] * 2}, None),
        ({**GE, "DistanceSourceToPatient": 0}, None),
        ({**GE, "EstimatedRadiographicMagnificationFactor": 1.657}, 0.23575),
        ({**GE, "EstimatedRadiographicMagnificationFactor": 1.2}, None),
        ({**GE, "DistanceSourceToPatient": 72}, None),
        ({**GE, "DistanceSourceToPatient": 1300}, None),
        ({**GE, "PixelSpacing": [0.16] * 2}, None),
        ({**GE, "ObjectPixelSpacingInCenterOfBeam": [0.024] * 2}, None),
        ({**GE, "FieldOfViewDimensions": [16, 19]}, 0.23575),
        ({**GE, "FieldOfViewDimensions": [31, 38]}, None),
        ({**GE, "PixelAspectRatio": [4, 3]}, None),
        ({"PixelSpacing": [25] * 2, "PixelSpacingCalibrationType": "FIDUCIAL"}, None),
        ({"PixelSpacing": [0.0002] * 2, "PixelSpacingCalibrationType": "FIDUCIAL"}, None),
        ({}, None),
    ],
)
def test_xray_spacing_corrects_magnification_or_is_none(tmp_path, attributes, spacing_mm):
    assert read_test_header(tmp_path, **attributes).spacing_mm == (
        spacing_mm and pytest.approx((spacing_mm,) * 2, rel=1e-4)
    )


def test_header_reads_enhanced_xa_functional_groups(tmp_path):
    group = make_dicom_dataset(
        FramePixelDataPropertiesSequence=[make_dicom_dataset(ImagerPixelSpacing=[0.3, 0.6])],
        XRayGeometrySequence=[
            make_dicom_dataset(DistanceSourceToIsocenter=800, DistanceSourceToDetector=1200)
        ],
        PositionerPositionSequence=[
            make_dicom_dataset(PositionerPrimaryAngle=-12, PositionerSecondaryAngle=20)
        ],
    )
    enhanced = {
        "SOPClassUID": uid.EnhancedXAImageStorage,
        "SharedFunctionalGroupsSequence": [group],
    }
    header = read_test_header(tmp_path, **enhanced)
    assert (header.spacing_mm, header.c_arm_deg) == (pytest.approx((0.2, 0.4)), (-12, 20))
    calibrated = make_dicom_dataset(
        ProjectionPixelCalibrationSequence=[
            make_dicom_dataset(ObjectPixelSpacingInCenterOfBeam=[0.25, 0.25])
        ]
    )
    assert read_test_header(
        tmp_path, **enhanced, PerFrameFunctionalGroupsSequence=[calibrated] * 3
    ).spacing_mm == (0.25, 0.25)


@pytest.mark.parametrize(
    "attributes",
    [
        {"FrameTime": 40},
        {"FrameTimeVector": [0, 40, 40]},
        {"FrameTimeVector": [40, 40]},
        {"CineRate": 25},
        {
            "PerFrameFunctionalGroupsSequence": [
                make_dicom_dataset(
                    FrameContentSequence=[
                        make_dicom_dataset(FrameReferenceDateTime=f"20190607{time}")
                    ]
                )
                for time in ("115959.96", "120000", "120000.04")
            ]
        },
    ],
)
def test_header_reads_frame_times(tmp_path, attributes):
    assert read_test_header(tmp_path, **attributes).frame_times_s == pytest.approx((0, 0.04, 0.08))


def test_oct_header_converts_centimetres_and_ignores_frame_time(tmp_path):
    regions = [
        make_dicom_dataset(PhysicalDeltaX=0.01, PhysicalDeltaY=0.004),
        make_dicom_dataset(PhysicalDeltaX=0.0009775, PhysicalDeltaY=0.0009775),
    ]
    header = read_test_header(
        tmp_path,
        "lumen",
        Modality="OCT",
        SequenceOfUltrasoundRegions=regions,
        FrameTime=100,
        IVUSPullbackRate=36,
    )
    assert (header.spacing_mm, header.frame_spacing_mm) == (pytest.approx((0.009775,) * 2), None)


def test_display_applies_all_shutters(tmp_path):
    shutters = {
        "ShutterShape": ["RECTANGULAR", "CIRCULAR"],
        "ShutterLeftVerticalEdge": 11,
        "ShutterRightVerticalEdge": 48,
        "ShutterUpperHorizontalEdge": 1,
        "ShutterLowerHorizontalEdge": 40,
        "CenterOfCircularShutter": [20, 24],
        "RadiusOfCircularShutter": 18,
    }
    frame = next(iter(open_sequence(write_dicom(tmp_path / "a", FRAMES | 1, **shutters), "valve")))
    assert np.flatnonzero(frame[19])[[0, -1]].tolist() == [10, 41] and not frame[0].any()


def test_open_dicom_rejects_wrong_modality_and_excess_frames(tmp_path):
    with pytest.raises(UserError, match="modality XA"):
        read_test_header(tmp_path, "lumen")
    file = pydicom.dcmread(write_dicom(tmp_path / "a", FRAMES))
    file.NumberOfFrames = 10**8
    file.save_as(tmp_path / "a")
    with pytest.raises(UserError, match="limit"):
        open_sequence(tmp_path / "a", "valve")


def test_open_dicom_matches_pydicom_on_public_files(sample_data):
    def read_frames(name):
        return np.array(list(open_sequence(sample_data / "dicom" / name, "valve")), float)

    reference = pydicom.dcmread(sample_data / "dicom/XA1_RLE").pixel_array
    for name in ("XA1_JLSL", "XA1_JPLL", "XA1_RLE"):
        np.testing.assert_array_equal(read_frames(name)[0], reference)
    assert all(
        np.abs(read_frames(name) - reference).mean() < 3 for name in ("XA1_J2KI", "XA1_JPLY")
    )
    np.testing.assert_array_equal(
        read_frames("0002.DCM"),
        pydicom.pixels.pixel_array(sample_data / "dicom/0002.DCM", decoding_plugin="pillow"),
    )
    assert read_frames("CR-MONO1-10-chest").shape == (1, 440, 440)
    with pytest.raises(UserError, match="modality MR"):
        read_frames("emri_small_RLE.dcm")


def make_per_frame_groups(macro, *values):
    groups = [
        make_dicom_dataset(**{macro: [make_dicom_dataset(**attributes)]}) for attributes in values
    ]
    return {"PerFrameFunctionalGroupsSequence": groups}


@pytest.mark.parametrize("geometry", [GE, {}])
def test_header_omits_spacing_if_zoom_changes(tmp_path, geometry):
    zooms = ({"ImagerPixelSpacing": [mm] * 2} for mm in (0.3, 0.3, 0.2))
    header = read_test_header(
        tmp_path, **geometry, **make_per_frame_groups("FramePixelDataPropertiesSequence", *zooms)
    )
    assert header.spacing_mm is None and header.spacing_varies and header.run_starts == (0, 2)


@pytest.mark.parametrize(
    "attributes", [{"PixelAspectRatio": [4, 3]}, {"ImagerPixelSpacing": [0.4, 0.3]}]
)
def test_header_reads_pixel_aspect_without_spacing(tmp_path, attributes):
    assert read_test_header(tmp_path, **attributes).pixel_size == pytest.approx((4 / 3, 1))


DESCENDING_LUT = [make_dicom_dataset(LUTDescriptor=[256, 0, 8])]
DESCENDING_LUT[0].add_new("LUTData", "US", list(range(255, -1, -1)))


@pytest.mark.parametrize(
    ("photometric", "attributes", "inverted"),
    [
        ("MONOCHROME2", {"PresentationLUTShape": "INVERSE"}, True),
        ("MONOCHROME1", {"PresentationLUTShape": "INVERSE"}, True),
        ("MONOCHROME2", {"PixelIntensityRelationshipSign": -1}, True),
        ("MONOCHROME1", {"PixelIntensityRelationshipSign": 1}, False),
        ("MONOCHROME2", {"RescaleSlope": -1, "RescaleIntercept": 255}, True),
        ("MONOCHROME1", {"RescaleSlope": -1, "RescaleIntercept": 255}, False),
        ("MONOCHROME2", {"VOILUTSequence": DESCENDING_LUT}, True),
    ],
)
def test_display_normalises_xray_polarity(tmp_path, photometric, attributes, inverted):
    path = write_dicom(tmp_path / "a", ~FRAMES if inverted else FRAMES, photometric, **attributes)
    np.testing.assert_array_equal(list(open_sequence(path, "valve")), FRAMES)


@pytest.mark.parametrize("codec", [*LOSSLESS, "baseline"])
def test_open_dicom_converts_ybr_full_in_every_codec(tmp_path, codec):
    colour = np.broadcast_to(np.uint8([200, 90, 20]), (*FRAMES.shape, 3)) + FRAMES[..., None] // 64
    ybr = pydicom.pixels.convert_color_space(colour, "RGB", "YBR_FULL")
    codecs = LOSSLESS | {
        "jpeg": (uid.JPEGLosslessSV1, lambda f: imagecodecs.jpeg8_encode(f, lossless=True)),
        "jpeg2000": (
            uid.JPEG2000Lossless,
            lambda f: imagecodecs.jpeg2k_encode(f, codecformat="j2k", mct=False),
        ),
        "baseline": (
            uid.JPEGBaseline8Bit,
            lambda f: imagecodecs.jpeg8_encode(f, 100, colorspace="YCbCr", outcolorspace="YCbCr"),
        ),
    }
    path = write_dicom(tmp_path / "a", ybr, "YBR_FULL", compress=codecs[codec])
    assert np.abs(np.array(list(open_sequence(path, "valve")), int) - colour).max() <= 3


@pytest.mark.parametrize("codec", ["jpeg", "jpeg-ls", "jpeg2000"])
@pytest.mark.parametrize("padding", [bytes(500), b"\xff" * 41])
def test_open_dicom_ignores_padding_after_compressed_frame(tmp_path, codec, padding):
    syntax, encode = LOSSLESS[codec]
    path = write_dicom(
        tmp_path / "a", FRAMES_10_BIT, compress=(syntax, lambda f: bytes(encode(f)) + padding)
    )
    np.testing.assert_array_equal(list(open_sequence(path, "valve")), FRAMES_10_BIT)


@pytest.mark.parametrize("codec", LOSSLESS)
@pytest.mark.parametrize("declared_count", [None, 1, 2])
def test_open_dicom_reads_frames_beyond_declared_count(tmp_path, codec, declared_count):
    file = pydicom.dcmread(write_dicom(tmp_path / "a", FRAMES_10_BIT, compress=LOSSLESS[codec]))
    if LOSSLESS[codec]:
        frames = list(pydicom.encaps.generate_frames(file.PixelData, number_of_frames=3))
        file.PixelData = pydicom.encaps.encapsulate(frames, fragments_per_frame=2, has_bot=False)
    file.NumberOfFrames = declared_count
    file.save_as(tmp_path / "a")
    np.testing.assert_array_equal(list(open_sequence(tmp_path / "a", "valve")), FRAMES_10_BIT)


def test_display_applies_per_frame_shutters(tmp_path):
    circles = (
        {
            "ShutterShape": "CIRCULAR",
            "CenterOfCircularShutter": [20, 24],
            "RadiusOfCircularShutter": r,
        }
        for r in (5, 10, 15)
    )
    path = write_dicom(
        tmp_path / "a", FRAMES | 1, **make_per_frame_groups("FrameDisplayShutterSequence", *circles)
    )
    assert [np.count_nonzero(frame[19]) for frame in open_sequence(path, "valve")] == [11, 21, 31]


@pytest.mark.parametrize(
    ("attributes", "angles"),
    [
        ({"PositionerPrimaryAngleIncrement": [-20, 0, 20]}, None),
        ({"PositionerSecondaryAngleIncrement": 2}, None),
        ({"PositionerMotion": "DYNAMIC"}, None),
        (
            make_per_frame_groups(
                "PositionerPositionSequence", *({"PositionerPrimaryAngle": a} for a in (0, 9, 18))
            ),
            None,
        ),
        ({"PositionerMotion": "DYNAMIC", "PositionerPrimaryAngleIncrement": [20] * 3}, (30, -5)),
        ({"PositionerMotion": "STATIC"}, (10, -5)),
    ],
)
def test_header_omits_angles_of_rotating_c_arm(tmp_path, attributes, angles):
    header = read_test_header(
        tmp_path, PositionerPrimaryAngle=10, PositionerSecondaryAngle=-5, **attributes
    )
    assert (header.c_arm_deg, header.c_arm_moves) == (angles, angles is None)


@pytest.mark.parametrize("modality", ["US", "IVUS", "OT"])
def test_open_dicom_rejects_ultrasound_as_oct(tmp_path, modality):
    stored = {"Modality": modality, "SOPClassUID": uid.UltrasoundMultiFrameImageStorage}
    with pytest.raises(UserError, match=r"modality (IV)?US"):
        read_test_header(tmp_path, "lumen", **stored)
    if modality == "US":
        assert read_test_header(tmp_path, "lumen", **stored, ManufacturerModelName="ILUMIEN OPTIS")


def test_oct_spacing_is_none_for_inconsistent_region(tmp_path):
    def read_spacing(last_column=47, **attributes):
        region = make_dicom_dataset(PhysicalDeltaX=0.001, RegionLocationMaxX1=last_column)
        attributes |= {"Modality": "OCT", "SequenceOfUltrasoundRegions": [region]}
        return read_test_header(tmp_path, "lumen", **attributes).spacing_mm

    assert read_spacing() == read_spacing(PixelSpacing=[0.01, 0.01]) == (0.01, 0.01)
    assert read_spacing(last_column=95) is read_spacing(PixelSpacing=[0.02, 0.02]) is None


def make_distance_groups(*mm):
    distances = ({"IntravascularLongitudinalDistance": step} for step in (0, *mm))
    return make_per_frame_groups("IntravascularFrameContentSequence", *distances)


MOTOR = {"IVUSPullbackRate": 20, "CatheterRotationalRate": 100}


@pytest.mark.parametrize(
    ("attributes", "expected_mm", "proximal_first"),
    [
        (MOTOR, [0, 0.2, 0.4], False),
        ({**MOTOR, "IVUSPullbackRate": -20}, [0, 0.2, 0.4], True),
        ({**MOTOR, "IVUSPullbackStartFrameNumber": 2}, [0, 0, 0.2], False),
        ({**MOTOR, "IVUSPullbackStopFrameNumber": 2}, [0, 0.2, 0.2], False),
        ({**MOTOR, "IVUSAcquisition": "MANUAL"}, None, False),
        (make_distance_groups(-0.2, -0.2), [0, 0.2, 0.4], True),
        (make_distance_groups(0.1, 0.3), [0, 0.1, 0.4], False),
        (make_distance_groups(0.3, -0.1), None, False),
    ],
)
def test_oct_header_reads_pullback_motion(tmp_path, attributes, expected_mm, proximal_first):
    header = read_test_header(tmp_path, "lumen", Modality="IVOCT", **attributes)
    positions_mm = header.frame_spacing_mm and [
        position * header.frame_spacing_mm for position in header.frame_places or range(3)
    ]
    assert (positions_mm, header.proximal_first) == (
        expected_mm and pytest.approx(expected_mm),
        proximal_first,
    )


@pytest.mark.parametrize(("rotation", "sign"), [("CW", 1), ("CC", -1)])
def test_polar_geometry_aligns_seam_line_with_declared_angle(tmp_path, rotation, sign):
    seams = (0, 9, 30)
    contents = ({"SeamLineIndex": seam, "NumberOfPaddedALines": 4} for seam in seams)
    header = read_test_header(
        tmp_path,
        "lumen",
        Modality="IVOCT",
        SOPClassUID=uid.IntravascularOpticalCoherenceTomographyImageStorageForProcessing,
        FirstALineLocation=90.0,
        CatheterDirectionOfRotation=rotation,
        **make_per_frame_groups("IntravascularOCTFrameContentSequence", *contents),
    )
    revolutions = [
        (s.first_line_turns + sign * n / 36) % 1 for s, n in zip(header.scans, seams, strict=True)
    ]
    assert revolutions == pytest.approx([0.25] * 3)
