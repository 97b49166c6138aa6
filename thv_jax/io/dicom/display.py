"""Applies a DICOM frame's display settings: its polarity and its shutters."""

import functools

import cv2
import numpy as np

from thv_jax.io.dicom.attributes import Attributes, MalformedAttributeError
from thv_jax.io.modality import Modality

# Each shape's attributes, with the number of values that each has. A polygon has any even number.
_SHUTTER_ATTRIBUTES = {
    "RECTANGULAR": {
        "ShutterLeftVerticalEdge": 1,
        "ShutterRightVerticalEdge": 1,
        "ShutterUpperHorizontalEdge": 1,
        "ShutterLowerHorizontalEdge": 1,
    },
    "CIRCULAR": {"CenterOfCircularShutter": 2, "RadiusOfCircularShutter": 1},
    "POLYGONAL": {"VerticesOfThePolygonalShutter": 0},
}


def validate_display(frame: Attributes, modality: Modality) -> None:
    """Raises `MalformedAttributeError` if the frame's polarity or shutters cannot be read."""
    _is_inverted(frame, modality is Modality.XRAY)
    _read_shutters(frame)


def apply_display_settings(stored: np.ndarray, frame: Attributes, modality: Modality) -> np.ndarray:
    """Returns the frame with dense matter dark on an X-ray, and shuttered pixels black."""
    if stored.ndim == 2 and _is_inverted(frame, modality is Modality.XRAY):
        value_bits = frame.get("BitsStored") - (frame.get("PixelRepresentation") or 0)
        widened = stored.astype(np.int32) if stored.dtype.kind == "i" else stored
        stored = ((1 << value_bits) - 1) - widened
    if (visible_mask := _get_shutter_mask(frame)) is not None:
        stored = np.where(visible_mask if stored.ndim == 2 else visible_mask[..., None], stored, 0)
    return stored


def _is_lut_descending(frame: Attributes, keyword: str) -> bool:
    """Returns whether the look-up table of this name maps low values to high ones."""
    tables = frame.get(keyword)
    data = tables[0].get("LUTData") if tables else None
    values = np.frombuffer(data, "<u2") if isinstance(data, bytes) else np.atleast_1d(data or 0)
    return bool(values[0] > values[-1])


def _is_inverted(frame: Attributes, is_xray: bool) -> bool:
    """Returns whether high stored values are dense matter on an X-ray, or no signal in OCT."""
    if is_xray and (sign := frame.get_number("PixelIntensityRelationshipSign")):
        return sign < 0  # it describes the beam, so it overrides the display settings
    # Otherwise the image is read as a viewer would show it. MONOCHROME1 is stored together with
    # the shape INVERSE, and the two stand for a single inversion.
    reversals = (
        frame.get_text("PhotometricInterpretation") == "MONOCHROME1"
        or frame.get_term("PresentationLUTShape", "IDENTITY", "INVERSE", "LIN OD") == "INVERSE"
        or _is_lut_descending(frame, "PresentationLUTSequence"),
        (frame.get_number("RescaleSlope") or 0) < 0
        or _is_lut_descending(frame, "ModalityLUTSequence"),
        _is_lut_descending(frame, "VOILUTSequence"),
    )
    return sum(reversals) % 2 == 1


def _read_shutter_values(frame: Attributes, keyword: str, value_count: int) -> list[float]:
    values = frame.get_numbers(keyword)
    if values and (len(values) != value_count if value_count else len(values) % 2):
        raise MalformedAttributeError(keyword, f"{value_count or 'pairs of'} number(s)", values)
    return values


def _read_shutters(frame: Attributes) -> tuple[tuple[str, tuple[int, ...]], ...]:
    """Returns each display shutter's shape and coordinates."""
    shutters = []
    for shape, attributes in _SHUTTER_ATTRIBUTES.items():
        if shape in frame.get_text("ShutterShape"):
            values = [_read_shutter_values(frame, *item) for item in attributes.items()]
            if all(values):
                shutters.append((shape, tuple(int(value) for group in values for value in group)))
    return tuple(shutters)


def _get_shutter_mask(frame: Attributes) -> np.ndarray | None:
    """Returns the mask of visible pixels, or None if there is no display shutter."""
    shutters = _read_shutters(frame)
    return (
        _draw_shutter_mask(shutters, frame.get("Rows"), frame.get("Columns")) if shutters else None
    )


@functools.lru_cache(maxsize=4)
def _draw_shutter_mask(
    shutters: tuple[tuple[str, tuple[int, ...]], ...], rows: int, columns: int
) -> np.ndarray:
    row, column = np.ogrid[1 : rows + 1, 1 : columns + 1]  # DICOM counts from 1
    visible_mask = np.ones((rows, columns), bool)
    for shape, numbers in shutters:
        if shape == "RECTANGULAR":
            left, right, top, bottom = numbers
            visible_mask &= (column >= left) & (column <= right) & (row >= top) & (row <= bottom)
        elif shape == "CIRCULAR":
            centre_row, centre_column, radius = numbers
            visible_mask &= np.hypot(row - centre_row, column - centre_column) <= radius
        else:
            corners = np.array(numbers, np.int32).reshape(-1, 2)[:, ::-1] - 1
            visible_mask &= cv2.fillPoly(np.zeros(visible_mask.shape, np.uint8), [corners], 1) > 0
    return visible_mask
