"""A user's contours, which replace the model's."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence

import cv2
import numpy as np

from thv_jax.errors import UserError
from thv_jax.io.labels import imagej_rois
from thv_jax.io.oct_geometry import OctGeometry
from thv_jax.lumen.geometry import (
    compute_outline,
    convert_mask_to_radii,
    convert_radii_to_mask,
    undistort_mask,
)
from thv_jax.lumen.measures.catheter import estimate_catheter_radius_px, validate_outside_catheter
from thv_jax.lumen.measures.cross_section import CrossSection, measure_cross_section
from thv_jax.lumen.tracing.prediction import LumenPrediction
from thv_jax.results.corrections import Drawing

_MIN_CHANGE_PX = 1.5  # ImageJ may round a contour to whole pixels
# Exported contours that overlap this pullback's by less, at the median, are another pullback's.
# Two models' contours of one pullback overlap by well over 0.9.
_MIN_EXPORT_OVERLAP = 0.85
_MIN_EXPORT_CONTOURS = 10  # this many contours in a row from frame 1 are a full export
_CACHE_SIZE = 8192  # `thv review` measures a whole pullback again after every edit


@dataclasses.dataclass(frozen=True)
class Contour:
    """A frame's final lumen. A drawn one may have parts that no ray from the catheter reaches."""

    prediction: LumenPrediction
    drawing: Drawing | None = None

    def compute_mask(self) -> np.ndarray:
        """The lumen on the image's own grid. It is not cached, because masks are large."""
        if self.drawing:
            return self.drawing.to_mask(self.prediction.scan.shape)
        return convert_radii_to_mask(self.prediction.radii_px, self.prediction.scan)

    def compute_outline(self) -> np.ndarray:
        """The lumen as one polygon in the image."""
        outlines = list(itertools.chain(*self.drawing.shapes)) if self.drawing else []
        if len(outlines) == 1:
            return outlines[0]
        return compute_outline(self.prediction.radii_px, self.prediction.scan)

    def measure_lumen(self, spacing: float) -> CrossSection:
        """The lumen's area and diameters, in the unit of `spacing`."""
        radii_px = self.prediction.radii_px
        measured_drawing = self.drawing and _measure_drawing(self.drawing, self.prediction.scan)
        section_px = (
            measured_drawing[1]
            if measured_drawing
            else _measure_cached_radii(radii_px.tobytes(), radii_px.dtype)
        )
        return CrossSection(
            section_px.area * spacing**2,
            section_px.min_diameter * spacing,
            section_px.max_diameter * spacing,
            section_px.mean_diameter * spacing,
            section_px.eccentricity,
        )


@functools.lru_cache(_CACHE_SIZE)
def _measure_cached_radii(radii_px: bytes, dtype: np.dtype) -> CrossSection:
    return measure_cross_section(np.frombuffer(radii_px, dtype))


def _measure_mask(mask: np.ndarray) -> CrossSection:
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    drawn = mask[top : top + height, left : left + width].astype(np.uint8)
    # A hole that is left for the catheter counts as lumen.
    borders = cv2.findContours(drawn, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]
    moments = cv2.moments(cv2.drawContours(drawn, borders, -1, 1, cv2.FILLED), binaryImage=True)
    area, margin = max(moments["m00"], 1), max(width, height)
    centroid = moments["m10"] / area + margin, moments["m01"] / area + margin
    lumen = np.pad(drawn, margin)
    radii = convert_mask_to_radii(lumen, OctGeometry("cartesian", lumen.shape, centroid))
    return dataclasses.replace(measure_cross_section(radii), area=area)


@functools.lru_cache(_CACHE_SIZE)
def _measure_drawing(
    drawing: Drawing, geometry: OctGeometry
) -> tuple[np.ndarray, CrossSection] | None:
    """A drawing's radii and measures in pixels, or None if it is empty."""
    if not (section := undistort_mask(mask := drawing.to_mask(geometry.shape), geometry)).any():
        return None
    return convert_mask_to_radii(mask, geometry), _measure_mask(section)


def _is_exported(drawing: Drawing, prediction: LumenPrediction) -> bool:
    """Whether a drawing has the form that `RoiSet.zip` gives a contour."""
    point_count = len(compute_outline(prediction.radii_px, prediction.scan))
    return [
        abs(len(outline) - point_count) <= 1 for outline in itertools.chain(*drawing.shapes)
    ] == [True]


def _is_unchanged(drawing: Drawing, prediction: LumenPrediction) -> bool:
    geometry, outline = prediction.scan, compute_outline(prediction.radii_px, prediction.scan)
    outlines = list(itertools.chain(*drawing.shapes))
    same_points = [polygon.shape for polygon in outlines] == [outline.shape]
    if same_points and np.abs(outlines[0] - outline).max() < _MIN_CHANGE_PX / 2:
        return True  # most are, and filling them is slow
    predicted_mask = (
        imagej_rois.rasterise_shapes([[outline]], geometry.shape)
        if outlines
        else Contour(prediction).compute_mask()
    )
    changed = (drawing.to_mask(geometry.shape) ^ predicted_mask).view(np.uint8)
    thickness = cv2.distanceTransform(changed, cv2.DIST_L2, cv2.DIST_MASK_PRECISE).max()
    return bool(thickness < _MIN_CHANGE_PX if outlines else not changed.any())


def _compute_overlap(drawing: Drawing, prediction: LumenPrediction) -> float:
    drawn_mask, predicted_mask = (
        drawing.to_mask(prediction.scan.shape),
        Contour(prediction).compute_mask(),
    )
    return float((drawn_mask & predicted_mask).sum() / max((drawn_mask | predicted_mask).sum(), 1))


def select_changed_drawings(
    drawings: dict[int, Drawing],
    predictions: Sequence[LumenPrediction | None],
    source: str,
    spacing_mm: tuple[float, float] | None,
) -> dict[int, Drawing]:
    """The drawings that differ from the model's, and an empty one for each deleted contour.

    A contour counts as deleted if it is missing from a set that is otherwise the whole export.
    """
    readable = {index: prediction for index, prediction in enumerate(predictions) if prediction}
    stored_drawings = {index: drawing for index, drawing in drawings.items() if drawing.made_in}
    drawings = {
        i: drawing for i, drawing in drawings.items() if i in readable and i not in stored_drawings
    }
    changes = {
        i: drawing for i, drawing in drawings.items() if not _is_unchanged(drawing, readable[i])
    }
    exported = [i for i, drawing in drawings.items() if _is_exported(drawing, readable[i])]
    if len(changes) < len(drawings):
        if len(exported) >= len(readable) / 2:
            changes |= {index: Drawing() for index in readable.keys() - drawings.keys()}
    elif exported == list(readable)[: len(exported)] and len(exported) >= max(
        min(_MIN_EXPORT_CONTOURS, len(readable) / 2), 3
    ):
        sampled_indices = exported[:: 1 + len(exported) // 20]
        if (
            np.median([_compute_overlap(drawings[i], readable[i]) for i in sampled_indices])
            < _MIN_EXPORT_OVERLAP
        ):
            raise UserError(
                f"{source} looks like another pullback's export: none of its {len(exported)} "
                "contours is this one's, and most lie far from the wall. Give this pullback's own."
            )
    catheter_radius_px = estimate_catheter_radius_px(predictions, spacing_mm) if changes else 0.0
    for index, drawing in changes.items():
        # `resolve_contour` rejects a contour that does not enclose the axis.
        if (drawn := _measure_drawing(drawing, readable[index].scan)) and drawn[0].all():
            name = f"The contour for frame {index + 1} in {source}"
            validate_outside_catheter(drawn[0], catheter_radius_px, name)
    return {
        index: drawing.confirm_change(index)
        for index, drawing in sorted((changes | stored_drawings).items())
    }


def resolve_contour(prediction: LumenPrediction | None, drawing: Drawing | None) -> Contour | None:
    """The user's contour, or else the model's. None if the user has deleted it."""
    if not (prediction and drawing):
        return Contour(prediction) if prediction else None
    if not (drawn := _measure_drawing(drawing, prediction.scan)):
        return None
    radii = drawn[0]
    if not radii.all():
        raise UserError(
            f"The contour for frame {drawing.frame} does not enclose the catheter's centre. Redraw "
            "it."
        )
    # A branch is still there, and may reach into frames that were not corrected.
    corrected = dataclasses.replace(prediction, radii_px=radii, uncertainty_px=0 * radii, flags=())
    return Contour(corrected, drawing)
