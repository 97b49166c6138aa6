"""Images of known geometry: OCT frames of round lumens, and X-ray frames of a valve."""

import cv2
import numpy as np

from tests.helpers import make_dicom_dataset, write_dicom, write_image

SIDE_PX, SPACING_MM = 240, 0.025
VALVE_SPACING_MM = 0.16
VALVE_LENGTHS_MM = {"inflow_width": 24.0, "outflow_width": 30.0, "left_height": 40.0}


def make_oct_frame(radius_mm=1.5, seed=0, offset_mm=(0.2, 0.0)):
    """A lumen whose centre lies `offset_mm` to the right of the catheter and below it."""
    y, x = (np.indices((SIDE_PX, SIDE_PX)) - (SIDE_PX - 1) / 2) * SPACING_MM
    distance_mm, depth = np.hypot(x, y), np.hypot(x - offset_mm[0], y - offset_mm[1]) - radius_mm
    rings = sum(130 * np.exp(-(((distance_mm - at) / 0.025) ** 2)) for at in (0.2, 0.45))
    wall = 220 * np.exp(-np.maximum(depth, 0) / 0.45) * np.clip(depth / SPACING_MM + 0.5, 0, 1)
    speckle = np.random.default_rng(seed).uniform(0.6, 1, distance_mm.shape)
    return np.uint8(
        np.minimum(rings + wall + 6, 255) * speckle * (distance_mm < SIDE_PX * SPACING_MM / 2)
    )


def make_oct_frames(radii_mm, seed=0):
    return np.array([make_oct_frame(radius, 1000 * seed + n) for n, radius in enumerate(radii_mm)])


def write_oct_directory(directory, frames, numbers=None):
    for number, frame in zip(numbers or range(1, len(frames) + 1), frames, strict=True):
        write_image(directory / f"{number:03}.png", frame)
    return directory


def write_oct_dicom(path, frames, spacing_mm=SPACING_MM, frame_spacing_mm=None, **attributes):
    if spacing_mm:
        attributes["PixelSpacing"] = [spacing_mm] * 2
    if frame_spacing_mm:
        content = [make_dicom_dataset(IntravascularLongitudinalDistance=frame_spacing_mm)]
        group = make_dicom_dataset(IntravascularFrameContentSequence=content)
        attributes["PerFrameFunctionalGroupsSequence"] = [group] * len(frames)
    return write_dicom(path, frames, Modality="OCT", **attributes)


def make_valve_frame(spacing_mm=VALVE_SPACING_MM, rotation_rad=0.0, seed=0, has_valve=True):
    """A 512×512 X-ray of a flat lattice with `VALVE_LENGTHS_MM`, centred, with the outflow up."""
    background = 160 + np.random.default_rng(seed).integers(-1, 2, (512, 512))
    height_mm, levels = VALVE_LENGTHS_MM["left_height"], np.linspace(0, 1, 9)
    widths_mm = np.interp(
        levels, (0, 1), [VALVE_LENGTHS_MM[f"{n}flow_width"] for n in ("in", "out")]
    )
    nodes = np.outer(widths_mm, np.linspace(-0.5, 0.5, 5)) + 1j * height_mm * (
        0.5 - levels[:, None]
    )
    nodes = nodes * np.exp(1j * rotation_rad) / spacing_mm + 255.5 * (1 + 1j)
    wires = [np.rint(16 * np.c_[w.real, w.imag]).astype(np.int32) for w in (*nodes[::2], *nodes.T)]
    struts = cv2.polylines(np.zeros((512, 512), np.uint8), wires, False, 80, 2, cv2.LINE_AA, 4)
    return np.uint8(background - has_valve * struts)
