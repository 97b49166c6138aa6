"""Chooses a pullback's pixel spacing, and checks it against the catheter, field and lumen."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from thv_jax.errors import UserError
from thv_jax.io.sequence import Header
from thv_jax.lumen.tracing.prediction import LumenPrediction
from thv_jax.results.case import Case

# Diameters, with a margin on both sides. Consoles show fields of 5 to 15 mm, sheaths are up to 1.1
# mm wide, and no lumen is narrower than its catheter for most of a pullback.
_FIELD_MM = (2.8, 22.0)
_MAX_CATHETER_MM = 1.6
_LUMEN_MM = (0.6, 10.0)


def _explain_impossible_spacing(spacing_mm: float, predictions: Sequence[LumenPrediction]) -> str:
    field, lumen = (
        2 * spacing_mm * float(np.median(radii_px))
        for radii_px in (
            [prediction.scan.field_px for prediction in predictions],
            [prediction.radii_px.mean() for prediction in predictions],
        )
    )
    ring = (
        2 * spacing_mm * float(np.median([prediction.scan.ring_px for prediction in predictions]))
    )
    if not _FIELD_MM[0] < field < _FIELD_MM[1]:
        part, width = "field of view", field
    elif _MAX_CATHETER_MM < ring < 0.8 * lumen:  # a wider ring may be the wall itself
        part, width = "catheter", ring
    elif not _LUMEN_MM[0] < lumen < _LUMEN_MM[1]:
        part, width = "lumen", lumen
    else:
        return ""
    return f"{spacing_mm:.3g} mm a pixel would make the {part} {width:.2g} mm wide"


def calibrate_header(header: Header, case: Case, predictions: Sequence[LumenPrediction]) -> Header:
    """The header with the user's spacings or the file's, or with none if they are impossible."""
    geometry = predictions[0].scan
    if geometry.polar:  # only the spacing along the depth is a length
        depth_mm = header.spacing_mm and (header.spacing_mm[geometry.depth_axis],) * 2
        header = dataclasses.replace(header, pixel_aspect=1.0, spacing_mm=depth_mm)
    elif not math.isclose(header.pixel_aspect, 1, rel_tol=1e-2):
        raise UserError(
            f"Its pixels are not square (aspect ratio {header.pixel_aspect:.3g}), so the lumen is "
            "distorted. Export it again."
        )
    if header.regions and not geometry.polar:
        region = next(
            (region for region in header.regions if region.contains_point(*geometry.centre)), None
        )
        header = (
            header.replace_spacing((region.spacing_mm,) * 2, header.spacing_source)
            if region
            else header.replace_spacing(
                None, "the file calibrates only another part of the picture"
            )
        )
    header = case.apply_to_header(header)
    if header.spacing_mm and (
        cause := _explain_impossible_spacing(header.spacing_mm[0], predictions)
    ):
        return header.replace_spacing(None, f"{cause} ({header.spacing_source})")
    return header
