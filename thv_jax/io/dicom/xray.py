"""Reads an X-ray cine's spacing, C-arm angles and frame times from its DICOM header."""

import math

import numpy as np
from pydicom import valuerep

from thv_jax.io.dicom.attributes import Attributes, MalformedAttributeError
from thv_jax.io.sequence import Header

# A spacing and its source, or None and the reason.
SpacingWithSource = tuple[tuple[float, float] | None, str]

_MAX_MAGNIFICATION = 2.5  # the patient cannot lie much nearer the tube than this implies
_MAGNIFICATION_RTOL = 0.05  # between the stated magnification factor and the ratio of distances
_OFF_ISOCENTRE_RTOL = 0.25  # a scanner may calibrate for a plane some way from the isocentre
_MAX_FIELD_SIZE_RATIO = 1.5  # some makers state the field's diagonal, which is √2 times its side
_SPACING_RTOL = 0.01  # a PixelSpacing this near the detector's is a rounded copy of it
_MAX_STATIONARY_SWEEP_DEG = 2.0  # angles that vary less within an acquisition count as one view


def _read_magnification(frame: Attributes) -> tuple[float | None, str]:
    """Returns the patient-to-detector magnification and the attributes that gave it.

    Returns (None, reason) for inconsistent values, and (None, "") for missing ones.
    """
    to_detector = frame.get_positive_number("DistanceSourceToDetector")
    to_patient = frame.get_positive_number("DistanceSourceToPatient") or frame.get_positive_number(
        "DistanceSourceToIsocenter"
    )
    factor = frame.get_positive_number("EstimatedRadiographicMagnificationFactor")
    factor = None if factor == 1 else factor  # scanners write 1 when they do not know
    if to_detector and to_patient and to_detector != to_patient:
        ratio = to_detector / to_patient
        if factor and not math.isclose(ratio, factor, rel_tol=_MAGNIFICATION_RTOL):
            return None, (
                f"the file's source distances give a magnification of {ratio:.3g}, but it also "
                f"states {factor:.3g}"
            )
        source = "× source-to-patient / source-to-detector distance (true at the isocentre)"
    elif factor:
        ratio, source = factor, "/ EstimatedRadiographicMagnificationFactor"
    else:
        return None, ""
    if not 1 < ratio < _MAX_MAGNIFICATION:
        return None, f"the file gives a magnification of {ratio:.3g}, which no C-arm has"
    return ratio, f"ImagerPixelSpacing {source}"


def _was_resized(frame: Attributes, imager: tuple[float, float]) -> bool:
    """Returns whether the image size at the `imager` spacing contradicts the field of view."""
    field_mm = frame.get_positive_pair("FieldOfViewDimensions") or frame.get_positive_pair(
        "FieldOfViewDimensionsInFloat"
    )
    covered_mm = max(imager[0] * frame.get("Rows"), imager[1] * frame.get("Columns"))
    return bool(
        field_mm
        and not 1 / _MAX_FIELD_SIZE_RATIO < max(field_mm) / covered_mm < _MAX_FIELD_SIZE_RATIO
    )


def _agrees_with_geometry(implied: float, magnification: float | None) -> bool:
    """Returns whether the `implied` magnification is close to `magnification`, if known."""
    return math.isclose(implied, magnification or implied, rel_tol=_OFF_ISOCENTRE_RTOL)


def read_xray_spacing(frame: Attributes) -> SpacingWithSource:
    """Reads one frame's spacing at the patient: the detector spacing / the magnification."""
    pixel_spacing, imager = (
        frame.get_positive_pair("PixelSpacing"),
        frame.get_positive_pair("ImagerPixelSpacing"),
    )
    at_object = frame.get_positive_pair("ObjectPixelSpacingInCenterOfBeam")
    magnification, source = _read_magnification(frame)
    if pixel_spacing and not at_object and frame.get("PixelSpacingCalibrationType"):
        if imager and not _agrees_with_geometry(imager[0] / pixel_spacing[0], magnification):
            return None, "the file's calibrated PixelSpacing contradicts its own geometry"
        return pixel_spacing, "PixelSpacing, which the scanner calibrated"
    if not imager:
        if at_object:
            return at_object, "ObjectPixelSpacingInCenterOfBeam"
        reason = "the file does not say whether its PixelSpacing is at the detector or the patient"
        return None, reason if pixel_spacing else Header.spacing_source
    if _was_resized(frame, imager):
        return None, "the file's ImagerPixelSpacing does not fit its FieldOfViewDimensions"
    if pixel_spacing and np.allclose(pixel_spacing, imager, rtol=_SPACING_RTOL):
        pixel_spacing = None  # it is not corrected for magnification
    if corrected := at_object or pixel_spacing:
        name = "ObjectPixelSpacingInCenterOfBeam" if at_object else "PixelSpacing"
        implied = imager[0] / corrected[0]
        if 1 < implied < _MAX_MAGNIFICATION and _agrees_with_geometry(implied, magnification):
            return corrected, f"{name}, which the scanner calibrated"
        return None, f"the file's {name} and ImagerPixelSpacing disagree for no stated reason"
    if magnification:
        return (imager[0] / magnification, imager[1] / magnification), source
    return None, source or "the file gives the detector's spacing but no magnification"


def read_c_arm_angles(frames: list[Attributes]) -> tuple[tuple[float, float] | None, bool]:
    """Returns the two angles (None if unknown or changing), and whether the C-arm moves."""
    angles, sweeps = [], []
    for name in ("PositionerPrimaryAngle", "PositionerSecondaryAngle"):
        # Increments are an offset for each frame, or one step from frame to frame.
        offsets = np.array(frames[0].get_numbers(f"{name}Increment"))
        if len(offsets) == 1:
            offsets = offsets * np.arange(len(frames))
        frame_angles = np.array([frame.get_number(name) for frame in dict.fromkeys(frames)], float)
        angles.append(float(frame_angles.mean() + (offsets.mean() if offsets.size else 0)))
        sweeps += [np.ptp(values) for values in (offsets, frame_angles) if values.size > 1]
    if sweeps:
        moves = any(sweep > _MAX_STATIONARY_SWEEP_DEG for sweep in sweeps)
    else:
        moves = len(frames) > 1 and frames[0].get_text("PositionerMotion") == "DYNAMIC"
    is_known = not moves and all(map(math.isfinite, angles))
    return (angles[0], angles[1]) if is_known else None, moves


def _read_clock_times_s(frames: list[Attributes], keyword: str) -> list[float]:
    if not all(texts := [frame.get_text(keyword) for frame in frames]):
        return []
    try:
        timestamps = list(map(valuerep.DT, texts))
        return [(timestamp - timestamps[0]).total_seconds() for timestamp in timestamps]
    except (TypeError, ValueError) as error:  # a date is not quoted, as it may identify a patient
        raise MalformedAttributeError(keyword, "a date and time") from error


def read_frame_times_s(frames: list[Attributes]) -> tuple[float, ...] | None:
    """Returns each frame's time since the first."""
    for keyword in ("FrameReferenceDateTime", "FrameAcquisitionDateTime"):
        times = _read_clock_times_s(frames, keyword)
        if times and (np.diff(times) > 0).all():
            return tuple(times)
    steps_ms = frames[0].get_numbers("FrameTimeVector")
    # Its first entry should be 0. Some writers leave that out.
    if len(steps_ms) in (len(frames), len(frames) - 1) and any(steps_ms):
        later_ms = steps_ms[len(steps_ms) - len(frames) + 1 :]
        return tuple((np.cumsum([0, *later_ms]) / 1000).tolist())
    step_s = read_frame_interval_s(frames[0])
    return tuple(index * step_s for index in range(len(frames))) if step_s else None


def read_frame_interval_s(frame: Attributes) -> float | None:
    """Returns the nominal time from one frame to the next, if the file gives one."""
    step_ms, rate = frame.get_positive_number("FrameTime"), frame.get_positive_number("CineRate")
    return step_ms / 1000 if step_ms else rate and 1 / rate
