"""Writes masks as a DICOM Segmentation that refers to its source frames (PS3.3 A.51)."""

import datetime
import itertools
from collections.abc import Iterator, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.tag import Tag

from thv_jax.errors import UserError
from thv_jax.io.dicom.reader import read_attributes
from thv_jax.io.writers.segment_kind import SegmentKind

# DICOM requires these to be present, if empty; anonymisers often remove them.
_REQUIRED_KEYWORDS = (
    "PatientID",
    "PatientName",
    "PatientBirthDate",
    "PatientSex",
    "StudyID",
    "StudyDate",
    "StudyTime",
    "AccessionNumber",
    "ReferringPhysicianName",
    "PatientOrientation",
)
# These are copied too, if the source has them.
_OPTIONAL_KEYWORDS = (
    "IssuerOfPatientID",
    "PatientAge",
    "PatientSize",
    "PatientWeight",
    "StudyDescription",
    "PatientIdentityRemoved",
    "DeidentificationMethod",
    "DeidentificationMethodCodeSequence",
    "LossyImageCompression",
    "LossyImageCompressionRatio",
    "LossyImageCompressionMethod",
)
_PRODUCT = "thv-jax"
# A reference to one of these classes needs a frame number, even if the file has only one frame.
_CINE_CLASSES = (
    uid.XRayAngiographicImageStorage,
    uid.XRayRadiofluoroscopicImageStorage,
    uid.EnhancedXAImageStorage,
    uid.EnhancedXRFImageStorage,
    uid.IntravascularOpticalCoherenceTomographyImageStorageForPresentation,
    uid.IntravascularOpticalCoherenceTomographyImageStorageForProcessing,
    uid.MultiFrameGrayscaleByteSecondaryCaptureImageStorage,
    uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage,
    uid.MultiFrameTrueColorSecondaryCaptureImageStorage,
    uid.UltrasoundMultiFrameImageStorage,
)


def _read_source_attributes(path: Path) -> Dataset:
    with path.open("rb") as file:
        image = read_attributes(file)
    image.setdefault("SOPClassUID", image.file_meta.get("MediaStorageSOPClassUID"))
    for keyword in ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID", "SOPClassUID"):
        if not image.get(keyword):
            raise UserError(
                f"{path} has no {keyword} for a segmentation to refer to. Leave out --save=seg."
            )
    return image


def _build_item(**attributes: Any) -> Dataset:
    item = Dataset()
    for keyword, value in attributes.items():
        setattr(item, keyword, value)
    return item


def _build_code_sequence(scheme: str, value: str, meaning: str) -> list[Dataset]:
    return [_build_item(CodeValue=value, CodingSchemeDesignator=scheme, CodeMeaning=meaning)]


def _build_reference(image: Dataset, **attributes: Any) -> Dataset:
    return _build_item(
        ReferencedSOPClassUID=image.SOPClassUID,
        ReferencedSOPInstanceUID=image.SOPInstanceUID,
        **attributes,
    )


def _build_segment(kind: SegmentKind, edited: bool) -> Dataset:
    algorithm = _build_item(
        AlgorithmFamilyCodeSequence=_build_code_sequence(
            "DCM", "123110", "Artificial Intelligence"
        ),
        AlgorithmName=_PRODUCT,
        AlgorithmVersion=metadata.version(_PRODUCT),
    )
    return _build_item(
        SegmentNumber=1,
        SegmentLabel=kind.label,
        SegmentedPropertyCategoryCodeSequence=_build_code_sequence("SCT", *kind.category),
        SegmentedPropertyTypeCodeSequence=_build_code_sequence("SCT", *kind.meaning),
        SegmentAlgorithmType="SEMIAUTOMATIC" if edited else "AUTOMATIC",
        SegmentAlgorithmName=_PRODUCT,
        SegmentationAlgorithmIdentificationSequence=[algorithm],
    )


def _build_frame_group(image: Dataset, frame_number: int, is_multiframe: bool) -> Dataset:
    """Returns the functional groups of the mask with `frame_number`, whose source is in `image`."""
    reference = _build_reference(
        image,
        SpatialLocationsPreserved="YES",
        PurposeOfReferenceCodeSequence=_build_code_sequence(
            "DCM", "121322", "Source image for image processing operation"
        ),
        **({"ReferencedFrameNumber": frame_number} if is_multiframe else {}),
    )
    derivation = _build_item(
        SourceImageSequence=[reference],
        DerivationCodeSequence=_build_code_sequence("DCM", "113076", "Segmentation"),
    )
    content = _build_item(
        TemporalPositionIndex=frame_number, DimensionIndexValues=[1, frame_number]
    )
    return _build_item(DerivationImageSequence=[derivation], FrameContentSequence=[content])


def _build_dimensions() -> Dataset:
    """Indexes the frames by segment and time, since a cine's frames have no 3-D position."""
    organization = {"DimensionOrganizationUID": uid.generate_uid()}
    pointers = {
        "ReferencedSegmentNumber": "SegmentIdentificationSequence",
        "TemporalPositionIndex": "FrameContentSequence",
    }
    return _build_item(
        DimensionOrganizationSequence=[_build_item(**organization)],
        DimensionIndexSequence=[
            _build_item(
                DimensionIndexPointer=Tag(index), FunctionalGroupPointer=Tag(group), **organization
            )
            for index, group in pointers.items()
        ],
    )


def write_segmentation(
    path: Path,
    sources: Sequence[Path],
    masks: Iterator[np.ndarray],
    kind: SegmentKind,
    edited: bool = False,
) -> None:
    """Writes one mask for each frame of a source file, or for each file of a series.

    Unlike all other results, this carries the patient's identity. Masks that a person has
    `edited` are marked as semi-automatic.
    """
    images, (pixel_data, frame_count) = (
        list(map(_read_source_attributes, sources)),
        _pack_masks(masks),
    )
    first, now = images[0], datetime.datetime.now()
    is_multiframe = len(images) == 1 and (frame_count > 1 or first.SOPClassUID in _CINE_CLASSES)
    frame_sources = images * frame_count if len(images) == 1 else images
    instances = {image.SOPInstanceUID: image for image in images}.values()
    series = _build_item(
        SeriesInstanceUID=first.SeriesInstanceUID,
        ReferencedInstanceSequence=list(map(_build_reference, instances)),
    )
    segmentation = _build_item(
        SpecificCharacterSet="ISO_IR 192",
        SOPClassUID=uid.SegmentationStorage,
        SOPInstanceUID=uid.generate_uid(),
        StudyInstanceUID=first.StudyInstanceUID,
        SeriesInstanceUID=uid.generate_uid(),
        Modality="SEG",
        SeriesNumber=1000,
        InstanceNumber=1,
        ImageType=["DERIVED", "PRIMARY"],
        ContentDate=f"{now:%Y%m%d}",
        ContentTime=f"{now:%H%M%S}",
        ContentLabel="SEGMENTATION",
        ContentDescription="",
        ContentCreatorName="",
        Manufacturer=_PRODUCT,
        ManufacturerModelName=_PRODUCT,
        SoftwareVersions=metadata.version(_PRODUCT),
        DeviceSerialNumber="0",
        ReferencedSeriesSequence=[series],
        SourceImageSequence=list(map(_build_reference, instances)),
        SegmentationType="BINARY",
        SegmentsOverlap="NO",
        SegmentSequence=[_build_segment(kind, edited)],
        SharedFunctionalGroupsSequence=[
            _build_item(SegmentIdentificationSequence=[_build_item(ReferencedSegmentNumber=1)])
        ],
        PerFrameFunctionalGroupsSequence=[
            _build_frame_group(image, frame_number, is_multiframe)
            for frame_number, image in enumerate(frame_sources, 1)
        ],
        NumberOfFrames=frame_count,
        Rows=first.Rows,
        Columns=first.Columns,
        SamplesPerPixel=1,
        PhotometricInterpretation="MONOCHROME2",
        PresentationLUTShape="IDENTITY",
        BitsAllocated=1,
        BitsStored=1,
        HighBit=0,
        PixelRepresentation=0,
        LossyImageCompression="00",
        **dict.fromkeys(_REQUIRED_KEYWORDS, ""),
    )
    segmentation.update(_build_dimensions())
    for keyword in (*_REQUIRED_KEYWORDS, *_OPTIONAL_KEYWORDS):
        if first.get(keyword):
            segmentation.add(first[keyword])
    segmentation.add_new("PixelData", "OB", pixel_data)
    segmentation.file_meta = FileMetaDataset()
    segmentation.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    segmentation.save_as(path, enforce_file_format=True)


def _pack_masks(masks: Iterator[np.ndarray]) -> tuple[bytes, int]:
    """Packs `masks` to one bit per pixel. Returns the bytes and the frame count."""
    parts, frame_count = [], 0
    # Frames are not padded to a byte boundary, but every eight frames end on one.
    while batch := list(itertools.islice(masks, 8)):
        parts.append(np.packbits(batch, bitorder="little").tobytes())
        frame_count += len(batch)
    packed = b"".join(parts)
    return packed + bytes(len(packed) % 2), frame_count
