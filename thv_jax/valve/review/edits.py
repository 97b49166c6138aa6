"""The edits that a reviewer can apply to a valve in `thv review`."""

import dataclasses
from typing import Literal

from thv_jax.errors import UserError
from thv_jax.results.case import get_frame_number
from thv_jax.results.edits import Change, Edit, EditContext, Point, parse_line
from thv_jax.valve.measures import manual_landmarks
from thv_jax.valve.measures.lengths import compute_lengths
from thv_jax.valve.settings import Outflow, Rims, get_rims
from thv_jax.xray.edits import reject_if_no_valve


def _get_spacing(context: EditContext, frame: int) -> tuple[float, float]:
    return context.measurement.get_header(context.get_frame_index(frame)).pixel_size


def _find_editable_rims(context: EditContext, frame: int) -> Rims | None:
    measures, stored = (
        context.measurement.details.frames[context.get_frame_index(frame)],
        get_rims(context.case, frame),
    )
    return manual_landmarks.build_editable_rims(
        frame, measures, stored, _get_spacing(context, frame)
    )


def _require_editable_rims(context: EditContext, frame: int) -> Rims:
    reject_if_no_valve(context.case)
    if not (rims := _find_editable_rims(context, frame)):
        raise UserError(f"Frame {frame} has no outline of a valve. Choose one that has.")
    return rims


def _validate_rims(rims: Rims, spacing: tuple[float, float]) -> None:
    """Rejects points that give a width or a height of zero or less."""
    outline = manual_landmarks.build_outline(rims, spacing)
    axis_px = sum(rims.outflow_px) - sum(rims.inflow_px)
    waist = ((rims.waist_px[1] - rims.waist_px[0]) * axis_px.conjugate()).imag
    if min(waist, *compute_lengths(outline)[0]) <= 0:
        raise UserError("The valve's sides would cross. Keep each point on its own side.")


def _store_rims(context: EditContext, frame: int, rims: Rims | None, description: str) -> Change:
    """The change that gives `frame` these rims, or none. The frame is then not excluded."""
    all_rims = [other for other in context.case.rims or () if other.frame != frame]
    all_rims += [rims] if rims else []
    case = context.case.replace(
        rims=tuple(sorted(all_rims, key=get_frame_number)) or None,
        excluded=tuple(number for number in context.case.excluded or () if number != frame) or None,
    )
    return Change(case, f"{description} in frame {frame}", frame)


class MoveCorner(Edit, tag="corner"):
    """Moves one end of a rim or of the waist.

    The reported lengths that end there become the reviewer's. A withheld length does so only when
    both of its ends are placed, because the model's end is known to be unreliable.
    """

    frame: int
    part: Literal["inflow", "waist", "outflow"]
    side: Literal[0, 1]  # left or right
    to: Point

    def apply(self, context: EditContext) -> Change:
        rims = _require_editable_rims(context, self.frame)
        point = f"{self.part}_{manual_landmarks.SIDES[self.side]}"
        opposite = getattr(rims, f"{self.part}_px")[1 - self.side]
        position, _ = parse_line((self.to, (opposite.real, opposite.imag)))
        points = {*(rims.placed_points or ()), point}
        reported = context.measurement.details.frames[self.frame - 1].lengths
        lengths = set(rims.reviewer_lengths) | {
            name
            for name, endpoints in manual_landmarks.ENDPOINTS.items()
            if endpoints <= points
            or (point in endpoints and name in reported and not rims.replaces_model)
        }
        rims = dataclasses.replace(
            manual_landmarks.replace_points(rims, {point: position}),
            placed_points=tuple(sorted(points)),
            reviewer_lengths=tuple(sorted(lengths)),
        )
        _validate_rims(rims, _get_spacing(context, self.frame))
        return _store_rims(context, self.frame, rims, f"Moved the {self.part}")


class SetRimLandmarks(Edit, tag="rims"):
    """Replaces the model's outline with a line across each rim, drawn in either direction.

    The waist has no width until both of its ends are moved. Without `stage`, the stage stays.
    """

    frame: int
    inflow: tuple[Point, Point]
    outflow: tuple[Point, Point]
    stage: Literal["deploying", "expanded"] | None = None

    def apply(self, context: EditContext) -> Change:
        reject_if_no_valve(context.case)
        inflow, outflow = parse_line(self.inflow), parse_line(self.outflow)
        axis = (sum(outflow) - sum(inflow)) / 2
        inflow, outflow = (
            line if ((line[1] - line[0]) * axis.conjugate()).imag > 0 else line[::-1]
            for line in (inflow, outflow)
        )
        waist = (inflow[0] + outflow[0]) / 2, (inflow[1] + outflow[1]) / 2
        previous = _find_editable_rims(context, self.frame)
        rims = Rims(
            self.frame,
            inflow,
            waist,
            outflow,
            self._find_tilt(context, previous, sum(waist) / 2, abs(axis)),
            placed_points=tuple(
                sorted(set(manual_landmarks.POINTS) - manual_landmarks.ENDPOINTS["waist_width"])
            ),
            reviewer_lengths=tuple(sorted(manual_landmarks.ENDPOINTS.keys() - {"waist_width"})),
            stage=self.stage or (previous.stage if previous else None),
        )
        _validate_rims(rims, _get_spacing(context, self.frame))
        return _store_rims(context, self.frame, rims, "Placed the rims")

    def _find_tilt(
        self, context: EditContext, previous: Rims | None, centre: complex, height_px: float
    ) -> float | None:
        """The model's tilt, if it was estimated on this valve alone, and fully open."""
        measures = context.measurement.details.frames[self.frame - 1]
        if not previous or measures.stage != "expanded" or measures.outline.several > 0:
            return None
        previous_centre = sum((*previous.inflow_px, *previous.outflow_px)) / 4
        return previous.tilt_deg if abs(previous_centre - centre) < height_px / 2 else None


class SetStage(Edit, tag="stage"):
    """Sets one frame's stage, which decides whether it is summarised. None restores the model's."""

    frame: int
    stage: Literal["deploying", "expanded"] | None

    def apply(self, context: EditContext) -> Change:
        editable = _require_editable_rims(context, self.frame)
        rims = dataclasses.replace(get_rims(context.case, self.frame) or editable, stage=self.stage)
        is_empty = rims.placed_points == () and not rims.stage
        description = f"Set the stage to {self.stage}" if self.stage else "Restored the stage"
        return _store_rims(context, self.frame, None if is_empty else rims, description)


class SetOrientation(Edit, tag="ends"):
    """Swaps the inflow and the outflow throughout this frame's acquisition, or confirms them."""

    frame: int
    swap: bool

    def apply(self, context: EditContext) -> Change:
        displayed, acquisition = (
            _require_editable_rims(context, self.frame),
            context.get_acquisition(self.frame),
        )
        axis = manual_landmarks.compute_axis(displayed, _get_spacing(context, self.frame))
        all_rims = tuple(
            manual_landmarks.reverse_rims(rims)
            if self.swap and rims.frame - 1 in acquisition
            else rims
            for rims in context.case.rims or ()
        )
        others = (
            outflow
            for outflow in context.case.outflows or ()
            if outflow.frame - 1 not in acquisition
        )
        outflows = (*others, Outflow(self.frame, -axis if self.swap else axis))
        case = context.case.replace(rims=all_rims or None, outflows=outflows)
        verb = "Swapped" if self.swap else "Confirmed"
        return Change(case, f"{verb} the inflow and the outflow", self.frame)


class MarkAnnulus(Edit, tag="annulus"):
    """Two points on the annular plane in one frame. With none, the line is removed."""

    frame: int
    ends: tuple[Point, Point] | None = None

    def apply(self, context: EditContext) -> Change:
        if not self.ends:
            case = context.case.replace(annulus_px=None, annulus_frame=None)
            return Change(case, "Removed the annulus")
        frame = context.get_frame_index(self.frame) + 1
        case = context.case.replace(annulus_px=parse_line(self.ends), annulus_frame=frame)
        return Change(case, f"Marked the annulus in frame {frame}", frame)


class SetValvePresence(Edit, tag="presence"):
    """Overrides the model's decision on whether the cine shows a valve."""

    verdict: Literal["none", "doubtful_is_valve", "as_found"]

    def apply(self, context: EditContext) -> Change:
        case = context.case.replace(
            no_valve=self.verdict == "none" or None,
            accept_doubtful=self.verdict == "doubtful_is_valve" or None,
        )
        descriptions = {
            "none": "Said that there is no valve",
            "doubtful_is_valve": "Took the doubtful object for a valve",
            "as_found": "Left it to the model whether there is a valve",
        }
        return Change(case, descriptions[self.verdict])


VALVE_EDITS = (MoveCorner, SetRimLandmarks, SetStage, SetOrientation, MarkAnnulus, SetValvePresence)
