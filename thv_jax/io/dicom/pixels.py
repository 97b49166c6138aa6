"""Finds the frames in a DICOM file's pixel data, and decodes them one at a time."""

import struct
from typing import BinaryIO

import imagecodecs
import numpy as np
from pydicom import Dataset, encaps, pixels, uid

from thv_jax.io.dicom.attributes import Attributes, MalformedAttributeError

# The offset and length of each of one frame's fragments.
Extent = list[tuple[int, int]]

ITEM_TAG, _END_OF_ITEMS = b"\xfe\xff\x00\xe0", b"\xfe\xff\xdd\xe0"
_FRAME_STARTS = (b"\xff\xd8\xff", b"\xff\x4f\xff\x51", b"\x00\x00\x00\x0cjP")  # JPEG, J2K, JP2
_END_OF_JPEG = b"\xff\xd9"
_LOSSLESS_JPEG = (uid.JPEGLossless, uid.JPEGLosslessSV1)
LOSSY_SYNTAXES = (
    uid.JPEGBaseline8Bit,
    uid.JPEGExtended12Bit,
    uid.JPEGLSNearLossless,
    uid.JPEG2000,
    uid.HTJ2K,
)
_PHOTOMETRIC_INTERPRETATIONS = (
    *("MONOCHROME1", "MONOCHROME2", "PALETTE COLOR", "RGB"),
    *("YBR_FULL", "YBR_FULL_422", "YBR_ICT", "YBR_RCT", "YBR_PARTIAL_420", "YBR_PARTIAL_422"),
)


def validate_pixel_description(dataset: Dataset) -> None:
    """Raises `MalformedAttributeError` for an attribute that the pixels cannot be read without."""
    attributes = Attributes(dataset)
    for keyword in ("Rows", "Columns", "BitsAllocated"):
        if not attributes.get_positive_number(keyword):
            raise MalformedAttributeError(keyword, "a positive number", dataset.get(keyword))
    if (attributes.get_positive_number("BitsStored") or 0) > dataset.BitsAllocated:
        expected = f"within BitsAllocated={dataset.BitsAllocated}"
        raise MalformedAttributeError("BitsStored", expected, dataset.BitsStored)
    attributes.get_term("PhotometricInterpretation", *_PHOTOMETRIC_INTERPRETATIONS)


def get_declared_frame_count(dataset: Dataset) -> int:
    """Returns NumberOfFrames, or 1. Anonymisers sometimes remove or reset it."""
    return max(int(Attributes(dataset).get_number("NumberOfFrames") or 1), 1)


def locate_native_frames(dataset: Dataset, start: int, length: int) -> tuple[range, int]:
    """Returns the offset of each complete frame in `length` bytes, and the frame length."""
    frame_length = pixels.utils.get_expected_length(dataset) // get_declared_frame_count(dataset)
    return range(start, start + length - frame_length + 1, frame_length), frame_length


def locate_compressed_frames(file: BinaryIO, dataset: Dataset) -> list[Extent]:
    """Locates the frames in the encapsulated pixel data at the current position of `file`.

    The offset table is not used, since it is often empty. Raises EOFError if the data has no end.
    """
    fragments: Extent = []
    starts_frame = []
    while (head := file.read(8))[:4] == ITEM_TAG and len(head) == 8:
        offset, (length,) = file.tell(), struct.unpack("<L", head[4:])
        fragments.append((offset, length))
        starts_frame.append(file.read(min(length, 8)).startswith(_FRAME_STARTS))
        file.seek(offset + length)
    if head[:4] != _END_OF_ITEMS:
        raise EOFError
    del fragments[:1], starts_frame[:1]  # the offset table
    run_length_coded = dataset.file_meta.TransferSyntaxUID in uid.RLETransferSyntaxes
    if run_length_coded or len(fragments) == get_declared_frame_count(dataset):
        return [[fragment] for fragment in fragments]
    frames: list[Extent] = []
    for fragment, starts in zip(fragments, starts_frame, strict=True):
        if starts or not frames:
            frames.append([])
        frames[-1].append(fragment)
    return frames


def _decode_jpeg(encoded: bytes, dataset: Dataset) -> np.ndarray:
    """Decodes JPEG, JPEG-LS or JPEG 2000 data to grey or RGB pixels."""
    syntax, photometric = dataset.file_meta.TransferSyntaxUID, dataset.PhotometricInterpretation
    # Padding may follow the end marker. If the marker is missing, libjpeg would not fail, but would
    # fill the rest of the image with grey.
    start_of_data = b"\xff\x93" if syntax in uid.JPEG2000TransferSyntaxes else b"\xff\xda"
    end = encoded.rfind(_END_OF_JPEG)
    if end <= encoded.find(start_of_data):
        raise ValueError("its compressed data is cut short")
    encoded, is_colour = encoded[: end + 2], dataset.get("SamplesPerPixel") == 3
    if syntax in uid.JPEG2000TransferSyntaxes:
        decoded = imagecodecs.jpeg2k_decode(encoded)
    elif syntax in uid.JPEGLSTransferSyntaxes:
        decoded = imagecodecs.jpegls_decode(encoded)
    elif is_colour and (
        syntax in _LOSSLESS_JPEG or (photometric == "RGB" and b"JFIF" not in encoded[:16])
    ):
        decoded = imagecodecs.jpeg_decode(encoded, colorspace="RGB", outcolorspace="RGB")
    else:  # lossy JPEG is the one codec that turns YBR into RGB by itself
        decoded, photometric = imagecodecs.jpeg_decode(encoded), "RGB"
    if is_colour and decoded.shape[-1] != 3:
        decoded = np.moveaxis(decoded, 0, -1)
    if is_colour and photometric.startswith("YBR_FULL"):
        decoded = pixels.convert_color_space(decoded, "YBR_FULL", "RGB")
    return np.asarray(decoded)


def _extract_stored_bits(frame: np.ndarray, dataset: Dataset) -> np.ndarray:
    """Removes the bits outside BitsStored, which may hold an overlay, and extends the sign."""
    bit_count, is_signed = dataset.get("BitsStored"), dataset.get("PixelRepresentation")
    if not bit_count or (bit_count >= 8 * frame.itemsize and not is_signed):
        return frame
    if is_signed:  # most codecs return signed pixels as unsigned
        frame = frame.astype(np.int32)
    maximum, shift = (1 << bit_count) - 1, (dataset.get("HighBit") or 0) + 1 - bit_count
    if shift > 0 and frame.max() > maximum:  # otherwise HighBit is wrong, or the codec has shifted
        frame = frame >> shift
    elif dataset.file_meta.TransferSyntaxUID in LOSSY_SYNTAXES and not is_signed:
        # Ringing overshoots the maximum a little. Masking that would turn white pixels black.
        frame = np.where(frame <= maximum + maximum // 4, np.minimum(frame, maximum), frame)
    half = (maximum + 1) // 2
    return np.asarray(((frame + half) & maximum) - half if is_signed else frame & maximum)


def decode_frame(encoded: bytes, dataset: Dataset) -> np.ndarray:
    """Decodes one frame's stored values, with colour as RGB."""
    syntax = dataset.file_meta.TransferSyntaxUID
    if syntax.is_encapsulated and syntax not in uid.RLETransferSyntaxes:
        frame = _decode_jpeg(encoded, dataset)
    else:
        source = encaps.encapsulate([encoded]) if syntax.is_encapsulated else encoded
        options = pixels.as_pixel_options(
            dataset,
            correct_unused_bits=False,
            number_of_frames=1,
            pixel_keyword="PixelData",
            extended_offsets=None,
        )
        frame = pixels.get_decoder(syntax).as_array(source, **options)[0]
    if frame.shape[:2] != (dataset.Rows, dataset.Columns):
        raise ValueError(f"its shape {frame.shape[:2]} differs from Rows and Columns in the header")
    frame = _extract_stored_bits(frame, dataset)
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        frame = pixels.apply_color_lut(frame, dataset)
    return frame.astype(frame.dtype.newbyteorder("="), copy=False)
