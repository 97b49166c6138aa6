"""The edit that adds, moves or removes a strut. Points are those of lumen/review/edits.py."""

import numpy as np

from thv_jax.errors import UserError
from thv_jax.lumen.measures.catheter import estimate_catheter_radius_px, validate_outside_catheter
from thv_jax.lumen.settings import FrameStruts
from thv_jax.lumen.tracing.strut_maps import MAX_STRUTS
from thv_jax.results.edits import Change, Edit, EditContext, Point

_MATCH_TOLERANCE_PX = 2.0


def _convert_to_polar(point: Point) -> tuple[float, float]:
    """A point of the cross-section as turns clockwise from the top, and a radius."""
    x, y = point
    return float(np.arctan2(x, -y) / (2 * np.pi) % 1), float(np.hypot(x, y))


def _compute_distance_px(first: tuple[float, float], second: tuple[float, float]) -> float:
    return float(abs(first[1] - second[1] * np.exp(2j * np.pi * (second[0] - first[0]))))


class EditStrut(Edit, tag="strut"):
    """Removes the strut at `old` and adds one at `new`. Either may be left out."""

    frame: int
    old: Point | None = None
    new: Point | None = None

    def apply(self, context: EditContext) -> Change:
        index, details = context.get_frame_index(self.frame), context.measurement.details
        if not (contour := details.contours[index]):
            raise UserError(f"Frame {self.frame} is left out. Restore it to mark its struts.")
        section = details.sections[index]
        struts = [(turns, radius) for turns, radius in section.struts.tolist()] if section else []
        if self.old:
            distances_px = [
                _compute_distance_px(_convert_to_polar(self.old), strut) for strut in struts
            ]
            if min(distances_px, default=np.inf) > _MATCH_TOLERANCE_PX:
                raise UserError(
                    f"Frame {self.frame} has no strut at "
                    f"({self.old[0]:.0f}, {self.old[1]:.0f}) px. It may have been moved or removed."
                )
            del struts[int(np.argmin(distances_px))]
        if self.new:
            if _convert_to_polar(self.new)[1] > contour.prediction.scan.field_px:
                raise UserError(
                    f"The point ({self.new[0]:.0f}, {self.new[1]:.0f}) px is outside the field of "
                    f"view of frame {self.frame}. Put the strut inside it."
                )
            spacing_mm = context.measurement.header.spacing_mm
            validate_outside_catheter(
                np.array([_convert_to_polar(self.new)[1]]),
                estimate_catheter_radius_px(context.predictions.frames, spacing_mm),
                f"The strut in frame {self.frame}",
            )
            if any(
                _compute_distance_px(_convert_to_polar(self.new), strut) <= _MATCH_TOLERANCE_PX
                for strut in struts
            ):
                raise UserError(f"Frame {self.frame} already has a strut at that point.")
            if len(struts) >= MAX_STRUTS:
                raise UserError(f"A frame holds at most {MAX_STRUTS} struts. Remove one first.")
            struts.append(_convert_to_polar(self.new))
        # Rounded as case.json stores them, so that they measure the same after a restart.
        rounded = tuple(sorted((round(turns, 5), round(radius, 2)) for turns, radius in struts))
        frames = {entry.frame: entry for entry in context.case.struts or ()}
        frames[self.frame] = FrameStruts(self.frame, rounded, as_entered=True)
        case = context.case.replace(struts=tuple(frames[n] for n in sorted(frames)))
        verb = "Added" if not self.old else "Moved" if self.new else "Removed"
        return Change(case, f"{verb} a strut in frame {self.frame}", self.frame)
