"""Reads an OCT pullback's spacing, scan geometry and catheter motion from its DICOM header.

The attributes are defined in the DICOM standard, PS3.3 C.8.27.
"""

import dataclasses
import math
import re

import numpy as np
from pydicom import uid

from thv_jax.io.dicom.attributes import Attributes
from thv_jax.io.dicom.xray import SpacingWithSource
from thv_jax.io.oct_geometry import OctGeometry
from thv_jax.io.sequence import Header, Region

_FOR_PROCESSING = uid.IntravascularOpticalCoherenceTomographyImageStorageForProcessing
_CENTIMETRES = 3  # in a region's PhysicalUnits
_CROSS_SECTION_FORMATS = (None, 0, 1)  # of RegionSpatialFormat; the others are M-modes and curves
_OCT_CONSOLES = re.compile(r"(?<![A-Z])(IV)?OCT(?![A-Z])|OFDI|OPTIS|ILUMIEN|LIGHTLAB|LUNAWAVE")
# Relative tolerances. They allow for the few digits to which consoles round these values.
_EVEN_STEP_RTOL = 0.02  # between each measured step and the median step
_SQUARE_PIXEL_RTOL = 0.01  # between a region's PhysicalDeltaX and PhysicalDeltaY
_SPACING_RTOL = 0.02  # between PixelSpacing and a region's spacing


def is_from_oct_console(frame: Attributes) -> bool:
    """Returns whether a file that is stored as ultrasound names an OCT console."""
    return any(
        _OCT_CONSOLES.search(frame.get_text(keyword))
        for keyword in ("Manufacturer", "ManufacturerModelName", "ImageType")
    )


def read_regions(frame: Attributes) -> tuple[Region, ...]:
    """Returns the calibrated ultrasound regions that may hold a cross-section, largest first.

    Those have square pixels, in centimetres. A longitudinal view's pixels are not square.
    """
    regions = []
    for region in map(Attributes, frame.get("SequenceOfUltrasoundRegions") or []):
        delta_x_cm, delta_y_cm = (
            region.get_number("PhysicalDeltaX"),
            region.get_number("PhysicalDeltaY"),
        )
        units = {region.get(f"PhysicalUnits{axis}Direction") for axis in "XY"}
        if (
            delta_x_cm
            and delta_x_cm > 0
            and math.isclose(delta_x_cm, abs(delta_y_cm or delta_x_cm), rel_tol=_SQUARE_PIXEL_RTOL)
            and units <= {None, _CENTIMETRES}
            and region.get("RegionSpatialFormat") in _CROSS_SECTION_FORMATS
        ):
            box = (
                region.get("RegionLocationMinX0") or 0,
                region.get("RegionLocationMinY0") or 0,
                region.get("RegionLocationMaxX1") or frame.get("Columns") - 1,
                region.get("RegionLocationMaxY1") or frame.get("Rows") - 1,
            )
            regions.append(Region(*box, 10 * delta_x_cm))
    return tuple(sorted(regions, key=lambda r: -(r.right - r.left) * (r.bottom - r.top)))


def read_oct_spacing(frame: Attributes) -> SpacingWithSource:
    """Returns one frame's spacing in tissue. In a polar image it is along the depth."""
    if frame.get("SOPClassUID") == _FOR_PROCESSING:
        depth_spacing_mm = frame.get_positive_number("ALinePixelSpacing")
        in_air = frame.get_term("RefractiveIndexApplied", "YES", "NO") == "NO"
        refractive_index = frame.get_positive_number("EffectiveRefractiveIndex") if in_air else 1.0
        if not (depth_spacing_mm and refractive_index):
            return None, "the file lacks ALinePixelSpacing or the refractive index that it needs"
        return (
            depth_spacing_mm / refractive_index,
        ) * 2, "ALinePixelSpacing" + " / EffectiveRefractiveIndex" * in_air
    pixel_spacing = frame.get_positive_pair("PixelSpacing")
    if not (regions := read_regions(frame)):
        return pixel_spacing, "PixelSpacing" if pixel_spacing else Header.spacing_source
    if any(r.right > frame.get("Columns") or r.bottom > frame.get("Rows") for r in regions):
        return None, "the file's calibrated region is larger than its picture, which was resized"
    if pixel_spacing and not any(
        np.allclose(pixel_spacing, r.spacing_mm, rtol=_SPACING_RTOL) for r in regions
    ):
        return None, "the file's PixelSpacing and its region's PhysicalDeltaX disagree"
    return (regions[0].spacing_mm,) * 2, "PhysicalDeltaX of the ultrasound region"


def read_polar_geometries(frames: list[Attributes]) -> tuple[OctGeometry, ...] | None:
    """Returns each frame's geometry, if the file is IVOCT For Processing."""
    if frames[0].get("SOPClassUID") != _FOR_PROCESSING:
        return None
    shape = (frames[0].get("Rows"), frames[0].get("Columns"))
    clockwise = frames[0].get_term("CatheterDirectionOfRotation", "CW", "CC") != "CC"
    is_offset_applied = frames[0].get_term("OCTZOffsetApplied", "YES", "NO") == "YES"

    def read_geometry(frame: Attributes) -> OctGeometry:
        padded = int(frame.get_number("NumberOfPaddedALines") or 0)
        # FirstALineLocation is the angle of the seam line, which need not be the first row.
        to_seam = (frame.get_number("SeamLineIndex") or 0) / (shape[0] - padded)
        seam_revolutions = (frame.get_number("FirstALineLocation") or 0) / 360
        return OctGeometry(
            "polar_left",
            shape,
            padded_lines=padded,
            depth_offset_px=0.0
            if is_offset_applied
            else frame.get_number("OCTZOffsetCorrection") or 0.0,
            first_line_turns=(seam_revolutions + (-to_seam if clockwise else to_seam)) % 1,
            clockwise=clockwise,
        )

    return tuple(map(read_geometry, frames))


def _read_measured_steps_mm(frames: list[Attributes]) -> np.ndarray | None:
    steps = [frame.get_number("IntravascularLongitudinalDistance") for frame in frames[1:]]
    return np.array(steps) if any(steps) and None not in steps else None


def add_pullback_motion(header: Header, frames: list[Attributes]) -> Header:
    """Adds the frames' positions along the vessel to the header. Positive motion is proximal.

    The frame spacing never comes from FrameTime, where consoles write a playback rate.
    """
    first, frame_count = frames[0], len(frames)
    if (steps_mm := _read_measured_steps_mm(frames)) is not None:
        moves = np.flatnonzero(steps_mm)
        median_mm = float(np.median(steps_mm[moves]))
        if (steps_mm * median_mm < 0).any() or not median_mm:
            return header  # the catheter reversed direction, so this is not a single pullback
        steps = steps_mm / median_mm
        is_even = np.abs(steps - 1).max() <= _EVEN_STEP_RTOL
        return dataclasses.replace(
            header,
            frame_spacing_mm=abs(float(steps_mm.mean()) if is_even else median_mm),
            frame_places=None if is_even else tuple(np.cumsum([0, *steps]).tolist()),
            moving_frames=(int(moves[0]) + 1, int(moves[-1]) + 2),
            proximal_first=median_mm < 0,
        )
    if first.get_text("IVUSAcquisition") in ("MANUAL", "SELECTIVE"):
        return header
    speed, rotation_hz = (
        first.get_number("IVUSPullbackRate"),
        first.get_positive_number("CatheterRotationalRate"),
    )
    header = dataclasses.replace(
        header,
        frame_spacing_mm=abs(speed) / rotation_hz if speed and rotation_hz else None,
        proximal_first=(speed or 0) < 0,
    )
    start = int(first.get_positive_number("IVUSPullbackStartFrameNumber") or 1)
    stop = min(
        int(first.get_positive_number("IVUSPullbackStopFrameNumber") or frame_count), frame_count
    )
    if not start < stop or (start, stop) == (1, frame_count):
        return header
    positions = np.clip(np.arange(1.0, frame_count + 1), start, stop) - start
    return dataclasses.replace(
        header, frame_places=tuple(positions.tolist()), moving_frames=(start, stop)
    )
