"""Builds a `Header` from DICOM attributes. An ambiguous or contradictory spacing is omitted."""

import dataclasses
import hashlib
import math

import numpy as np
from pydicom import uid

from thv_jax.io.dicom import oct, xray
from thv_jax.io.dicom.attributes import Attributes, MalformedAttributeError, warn_if_malformed
from thv_jax.io.modality import Modality
from thv_jax.io.sequence import Header

_ULTRASOUND_CLASSES = (uid.UltrasoundMultiFrameImageStorage, uid.UltrasoundImageStorage)
_SPACING_RTOL = 0.01  # a larger relative change between frames is a zoom, and not rounding
_ASPECT_RATIO_RTOL = 0.02  # PixelAspectRatio is two integers, so it may be rounded
# These codes (none, Other and Secondary Capture) are accepted for every `Modality`.
GENERIC_MODALITY_CODES = ("", "OT", "SC")


def _read_modality_code(frame: Attributes) -> str:
    modality = frame.get_text("Modality")
    if modality in GENERIC_MODALITY_CODES and frame.get("SOPClassUID") in _ULTRASOUND_CLASSES:
        modality = "US"
    return "OCT" if modality == "US" and oct.is_from_oct_console(frame) else modality


def _hash_patient_id(frame: Attributes) -> str:
    """Returns a few bits of a hash of the patient's identity: see `Header.patient_check`."""
    patient = frame.get_text("PatientID") or frame.get_text("PatientName")
    return hashlib.sha256(patient.encode()).hexdigest()[:3] if patient else ""


def _add_pixel_spacing(header: Header, frames: list[Attributes], modality: Modality) -> Header:
    """Adds the spacing to the header, if all frames have the same and nothing contradicts it."""
    read_spacing = xray.read_xray_spacing if modality is Modality.XRAY else oct.read_oct_spacing
    first_frame, unique_frames = frames[0], list(dict.fromkeys(frames))
    spacings = [read_spacing(frame) for frame in unique_frames]
    # Even a spacing that cannot be used shows a change of zoom, and the shape of a pixel.
    sizes = [
        spacing
        or frame.get_positive_pair("ImagerPixelSpacing")
        or frame.get_positive_pair("PixelSpacing")
        for frame, (spacing, _) in zip(unique_frames, spacings, strict=True)
    ]
    known_sizes = [size for size in sizes if size]
    ratio = first_frame.get_positive_pair("PixelAspectRatio")
    height, width = known_sizes[0] if known_sizes else ratio or (1.0, 1.0)
    header = dataclasses.replace(header, pixel_aspect=height / width)
    if known_sizes and not np.allclose(known_sizes, known_sizes[0], rtol=_SPACING_RTOL, atol=0):
        sizes_by_frame = dict(zip(unique_frames, sizes, strict=True))
        zooms = np.abs(
            np.diff(np.log([sizes_by_frame[frame] or known_sizes[0] for frame in frames]), axis=0)
        )
        starts = (0, *(np.flatnonzero(zooms.max(axis=1) > _SPACING_RTOL) + 1).tolist())
        header = dataclasses.replace(header, spacing_varies=True, run_starts=starts)
        return header.replace_spacing(None, "the file's spacing changes between frames")
    spacing, source = next((pair for pair in spacings if pair[0] is None), spacings[0])
    if not spacing:
        return header.replace_spacing(None, source)
    if ratio and not math.isclose(ratio[0] / ratio[1], height / width, rel_tol=_ASPECT_RATIO_RTOL):
        return header.replace_spacing(None, "the file's spacing and its PixelAspectRatio disagree")
    regions = oct.read_regions(first_frame) if modality is Modality.OCT else ()
    return dataclasses.replace(header.replace_spacing(spacing, source), regions=regions)


def read_header(frames: list[Attributes], modality: Modality) -> Header:
    """Reads the header of an X-ray cine or an OCT pullback from its frames' attributes."""
    first_frame, image_type = frames[0], frames[0].get_text("ImageType")
    header = Header(
        _read_modality_code(first_frame),
        screenshot="SCREEN" in image_type
        or ("SECONDARY" in image_type and first_frame.get_text("BurnedInAnnotation") == "YES"),
        dicom=True,
        patient_check=_hash_patient_id(first_frame),
    )
    warnings: list[str] = []
    try:
        header = _add_pixel_spacing(header, frames, modality)
    except MalformedAttributeError as error:
        header = header.replace_spacing(None, f"the file's {error}")
        warnings.append(f"The pixel spacing cannot be read: {error}.")
        # A spacing that the user gives is between columns, so it needs the pixels' shape.
        height, width = first_frame.get_positive_pair("PixelAspectRatio") or (1, 1)
        header = dataclasses.replace(header, pixel_aspect=height / width)
    if modality is Modality.OCT:
        header = dataclasses.replace(header, scans=oct.read_polar_geometries(frames))
        with warn_if_malformed(warnings, "frame spacing"):
            header = oct.add_pullback_motion(header, frames)
    else:
        with warn_if_malformed(warnings, "C-arm angles"):
            angles, moves = xray.read_c_arm_angles(frames)
            header = dataclasses.replace(header, c_arm_deg=angles, c_arm_moves=moves)
        with warn_if_malformed(warnings, "frame times"):
            header = dataclasses.replace(header, frame_times_s=xray.read_frame_times_s(frames))
    return dataclasses.replace(header, warnings=tuple(warnings))
