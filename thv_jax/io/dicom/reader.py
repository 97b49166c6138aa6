"""Opens a DICOM file as a sequence."""

import contextlib
import functools
import struct
import threading
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pydicom
from pydicom import filereader, pixels, uid
from pydicom.dataelem import RawDataElement

from thv_jax.errors import UserError
from thv_jax.io.dicom.attributes import MalformedAttributeError, list_frame_attributes
from thv_jax.io.dicom.display import apply_display_settings, validate_display
from thv_jax.io.dicom.header import GENERIC_MODALITY_CODES, read_header
from thv_jax.io.dicom.pixels import (
    ITEM_TAG,
    Extent,
    decode_frame,
    get_declared_frame_count,
    locate_compressed_frames,
    locate_native_frames,
    validate_pixel_description,
)
from thv_jax.io.limits import validate_size
from thv_jax.io.modality import Modality
from thv_jax.io.sequence import ImageSequence, Loader, NotAnImageError, make_frame_names

_WARNINGS_LOCK = threading.RLock()  # all threads share the filters that `catch_warnings` swaps
_UNDEFINED_LENGTH = 0xFFFFFFFF  # of encapsulated pixel data


def is_dicom(path: Path) -> bool:
    """Returns whether a file starts with the DICOM preamble or, in old files, a first tag."""
    with path.open("rb") as file:
        start = file.read(132)
    return start[128:] == b"DICM" or (
        start[:2] in (b"\x08\x00", b"\x02\x00") and start[3:4] == b"\x00"
    )


def read_attributes(file: BinaryIO) -> pydicom.FileDataset:
    """Reads every attribute before the pixel data, and leaves `file` at the pixel data."""
    dataset = pydicom.dcmread(file, stop_before_pixels=True, force=True)
    implicit, little_endian = dataset.original_encoding
    if not dataset.file_meta.get("TransferSyntaxUID"):
        explicit = uid.ExplicitVRLittleEndian if little_endian else uid.ExplicitVRBigEndian
        dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if implicit else explicit
    # The data set reports its transfer syntax's encoding. Its elements have the detected one.
    if isinstance(rows := dataset.get_item("Rows"), RawDataElement):
        dataset.set_original_encoding(rows.is_implicit_VR, rows.is_little_endian)
    return dataset


def _locate_pixel_data(file: BinaryIO, dataset: pydicom.Dataset) -> tuple[int, int]:
    """Returns the offset and length of the value of the next element in `file`."""
    extents = []

    def record_extent(tag: int, vr: str | None, length: int) -> bool:
        extents.append((file.tell(), length))
        return True

    implicit, little_endian = map(bool, dataset.original_encoding)
    next(filereader.data_element_generator(file, implicit, little_endian, record_extent), None)
    if not extents:
        raise EOFError
    return extents[0]


@contextlib.contextmanager
def open_header_file(path: Path) -> Iterator[BinaryIO]:
    """Opens a DICOM file, and turns any failure to read its header into a `UserError`."""
    try:
        # pydicom's warnings quote header values, which may name the patient.
        with path.open("rb") as file, _WARNINGS_LOCK, warnings.catch_warnings(action="ignore"):
            yield file
    except UserError, OSError, MemoryError:
        raise
    except MalformedAttributeError as error:
        raise UserError(f"{path} cannot be read: its {error}. Export it again.") from error
    except NotImplementedError as error:
        raise UserError(
            f"{path} uses a compression that is not supported. Export it uncompressed."
        ) from error
    except Exception as error:  # pydicom reports a damaged header in many ways
        raise UserError(f"{path} has a damaged DICOM header. Export or copy it again.") from error


def open_dicom(path: Path, modality: Modality) -> ImageSequence:
    """Opens a DICOM image or cine. `modality` selects the calibration attributes."""
    with open_header_file(path) as file:
        dataset = read_attributes(file)
        if "Rows" not in dataset:
            _raise_missing_pixels_error(path, dataset)
        validate_pixel_description(dataset)
        validate_size(path, dataset.Rows, dataset.Columns, get_declared_frame_count(dataset))
        pixels.get_decoder(dataset.file_meta.TransferSyntaxUID)  # fails for an unknown compression
        extents = _find_frames(path, file, dataset)
        frames = list_frame_attributes(dataset, len(extents))
        for frame in dict.fromkeys(frames):
            validate_display(frame, modality)
        header = read_header(frames, modality)
    if header.modality not in modality.dicom_codes + GENERIC_MODALITY_CODES:
        raise NotAnImageError(
            f"{path} has modality {header.modality}, and an {modality.value} model needs one of "
            f"{', '.join(modality.dicom_codes)}. Choose another file or --model."
        )
    return ImageSequence(
        path,
        make_frame_names(len(extents)),
        functools.partial(_iterate_loaders, path, extents, modality),
        header,
        shape=(dataset.Rows, dataset.Columns),
    )


def _raise_missing_pixels_error(path: Path, dataset: pydicom.FileDataset) -> None:
    sop_class_name = uid.UID(
        dataset.get("SOPClassUID") or dataset.file_meta.get("MediaStorageSOPClassUID") or ""
    ).name
    if not sop_class_name or "Image" in sop_class_name:
        raise UserError(f"{path} ends inside its DICOM header. Copy it again.")
    raise NotAnImageError(
        f"{path} is a DICOM object with no image ({sop_class_name}). Give a cine or pullback."
    )


def _find_frames(path: Path, file: BinaryIO, dataset: pydicom.Dataset) -> list[Extent]:
    """Locates every frame in the pixel data, which may exceed NumberOfFrames."""
    syntax, declared_count = (
        dataset.file_meta.TransferSyntaxUID,
        get_declared_frame_count(dataset),
    )
    extents: list[Extent] = []
    with contextlib.suppress(EOFError, struct.error):
        if syntax.is_deflated:  # offsets are then within the inflated pixel data
            start, length = 0, len(pydicom.dcmread(path).PixelData)
        else:
            start, length = _locate_pixel_data(file, dataset)
            file.seek(start)
            # Some writers give encapsulated data a defined length, so its first item is checked.
            is_encapsulated = length == _UNDEFINED_LENGTH or (
                syntax.is_encapsulated and file.read(4) == ITEM_TAG
            )
            if is_encapsulated != syntax.is_encapsulated:
                expected = f"that of {'' if is_encapsulated else 'un'}compressed pixel data"
                raise MalformedAttributeError("TransferSyntaxUID", expected, syntax.name)
            file.seek(start)
        if syntax.is_encapsulated:
            extents = locate_compressed_frames(file, dataset)
        elif syntax.is_deflated or start + length <= path.stat().st_size:
            offsets, frame_length = locate_native_frames(dataset, start, length)
            validate_size(path, 0, 0, len(offsets))
            extents = [[(offset, frame_length)] for offset in offsets]
    if len(extents) < declared_count:
        raise UserError(
            f"{path} is cut short: it lacks some of its {declared_count} frames. Copy it again."
        )
    validate_size(path, 0, 0, len(extents))
    return extents


def _iterate_loaders(path: Path, extents: list[Extent], modality: Modality) -> Iterator[Loader]:
    """Yields a loader for each frame.

    The header is read again here, so that a cohort's open sequences do not hold it in memory.
    """
    with open_header_file(path) as file:
        dataset = read_attributes(file)
        frames = list_frame_attributes(dataset, len(extents))
        deflated = dataset.file_meta.TransferSyntaxUID.is_deflated
        inflated = pydicom.dcmread(path).PixelData if deflated else b""

    def read_fragment(offset: int, length: int) -> bytes:
        if deflated:
            return bytes(inflated[offset : offset + length])
        with path.open("rb") as file:
            file.seek(offset)
            return file.read(length)

    def load_frame(index: int) -> np.ndarray:
        encoded = b"".join(read_fragment(*fragment) for fragment in extents[index])
        try:
            return apply_display_settings(decode_frame(encoded, dataset), frames[index], modality)
        except MemoryError:
            raise
        except Exception as error:  # each codec raises its own kind of error
            raise UserError(
                f"Frame {index + 1} of {path} cannot be decoded ({error}). Export it again."
            ) from error

    for index in range(len(extents)):
        yield functools.partial(load_frame, index)
