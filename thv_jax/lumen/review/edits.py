"""The edits of a pullback in `thv review`, and the contour edits among them.

Points are on the cross-section: in pixels of the input, right and down from the catheter's axis.
"""

from typing import Annotated

import msgspec
import numpy as np

from thv_jax.errors import UserError
from thv_jax.io.oct_geometry import OctGeometry
from thv_jax.lumen.geometry import compute_contour_points, compute_outline
from thv_jax.lumen.measures.catheter import estimate_catheter_radius_px, validate_outside_catheter
from thv_jax.lumen.measures.corrections import Contour
from thv_jax.lumen.review.lesion_edits import AddLesion, RemoveLesion, SetReferences
from thv_jax.lumen.review.strut_edits import EditStrut
from thv_jax.results.case import Case
from thv_jax.results.corrections import Drawing
from thv_jax.results.edits import COMMON_EDITS, Calibrate, Change, Edit, EditContext, Point, Stroke

_CONTOUR_POINT_COUNT = 160  # of a drawn contour; an exported one has 100
_MIN_FULL_CONTOUR_TURNS = 0.9  # a stroke that covers this many turns is a full contour
_MIN_ARC_TURNS = 0.01  # in turns


def compute_section_points(contour: Contour) -> np.ndarray:
    """A contour as [n, 2] points of the cross-section."""
    geometry = contour.prediction.scan
    if contour.drawing and not geometry.polar:
        return np.asarray(contour.compute_outline() - geometry.centre)
    return compute_contour_points(contour.prediction.radii_px)


def _compute_unwrapped_turns(points: np.ndarray) -> np.ndarray:
    """The unwrapped angle of each point of a path, in turns clockwise from the top."""
    angles = np.arctan2(points[:, 0], -points[:, 1])
    return np.unwrap(angles) / (2 * np.pi)


def _resample_polygon(polygon: np.ndarray) -> np.ndarray:
    closed = np.vstack([polygon, polygon[:1]])
    arc_lengths = np.cumsum([0, *np.linalg.norm(np.diff(closed, axis=0), axis=1)])
    sample_lengths = np.linspace(0, arc_lengths[-1], _CONTOUR_POINT_COUNT, endpoint=False)
    return np.column_stack(
        [np.interp(sample_lengths, arc_lengths, coordinates) for coordinates in closed.T]
    )


def _make_drawing(polygon: np.ndarray, geometry: OctGeometry) -> Drawing:
    """A polygon on the cross-section as one in the image, clipped at the edge of the field."""
    if round(abs(np.diff(_compute_unwrapped_turns(np.vstack([polygon, polygon[:1]]))).sum())) != 1:
        raise UserError("The contour must go around the catheter once. Draw it again.")
    polygon = _resample_polygon(polygon)
    radii = np.linalg.norm(polygon, axis=1)
    polygon *= np.minimum(geometry.field_px / np.maximum(radii, 1e-6), 1)[:, None]
    if geometry.polar:  # such an image holds one wall for each A-line
        rays, radii = (
            np.arange(_CONTOUR_POINT_COUNT) / _CONTOUR_POINT_COUNT,
            np.minimum(radii, geometry.field_px),
        )
        polygon = compute_outline(
            np.interp(rays, _compute_unwrapped_turns(polygon), radii, period=1), geometry
        )
    # Rounded as case.json stores it, so that it measures the same after a restart.
    image_points = polygon if geometry.polar else polygon + geometry.centre
    return Drawing(shapes=([image_points.round(2)],))


def _get_displayed_contour(context: EditContext, frame: int) -> Contour:
    index = context.get_frame_index(frame)
    prediction = context.predictions.frames[index]
    assert prediction is not None
    return context.measurement.details.contours[index] or Contour(prediction)


def _replace_contour(context: EditContext, frame: int, polygon: np.ndarray) -> Case:
    """The case with `polygon`, on the cross-section, as the contour of `frame`."""
    drawing = _make_drawing(polygon, _get_displayed_contour(context, frame).prediction.scan)
    validate_outside_catheter(
        np.linalg.norm(_resample_polygon(polygon), axis=1),
        estimate_catheter_radius_px(
            context.predictions.frames, context.measurement.header.spacing_mm
        ),
        f"The contour for frame {frame}",
    )
    return context.replace_drawing(frame, drawing)


class ReshapeContour(Edit, tag="reshape"):
    """Replaces the contour with `points`, the result of dragging it."""

    frame: int
    points: Annotated[list[Point], msgspec.Meta(min_length=3, max_length=20_000)]

    def apply(self, context: EditContext) -> Change:
        case = _replace_contour(context, self.frame, np.array(self.points))
        return Change(case, f"Reshaped the contour in frame {self.frame}", self.frame)


class RedrawContour(Edit, tag="redraw"):
    """A stroke along the wall. It replaces the contour over the angle that it spans."""

    frame: int
    points: Stroke

    def apply(self, context: EditContext) -> Change:
        contour, stroke = _get_displayed_contour(context, self.frame), np.array(self.points)
        if (turns := _compute_unwrapped_turns(stroke))[-1] < turns[0]:
            stroke, turns = stroke[::-1], turns[::-1]
        if (arc_turns := turns[-1] - turns[0]) < _MIN_ARC_TURNS:
            raise UserError(
                "Draw along the wall: all the way around, or over the part that is wrong."
            )
        if arc_turns < _MIN_FULL_CONTOUR_TURNS:
            old_points = compute_section_points(contour)
            old_points = (
                old_points
                if np.diff(_compute_unwrapped_turns(old_points)).sum() > 0
                else old_points[::-1]
            )
            past_end = (_compute_unwrapped_turns(old_points) - turns[-1]) % 1
            order = np.roll(np.arange(len(old_points)), -past_end.argmin())
            polygon = np.vstack([stroke, old_points[order[past_end[order] < 1 - arc_turns]]])
        else:  # a stroke that continues past its start would intersect itself
            polygon = stroke[np.maximum.accumulate(turns - turns[0]) < 1]
        case = _replace_contour(context, self.frame, polygon)
        return Change(case, f"Redrew the contour in frame {self.frame}", self.frame)


LUMEN_EDITS = (
    *COMMON_EDITS,
    Calibrate,
    ReshapeContour,
    RedrawContour,
    SetReferences,
    AddLesion,
    RemoveLesion,
    EditStrut,
)
