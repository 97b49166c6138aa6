"""The edit that every X-ray task has: painting on its mask."""

from typing import Annotated

import cv2
import msgspec
import numpy as np

from thv_jax.errors import UserError
from thv_jax.results.case import Case
from thv_jax.results.corrections import Drawing
from thv_jax.results.edits import Change, Edit, EditContext, Stroke
from thv_jax.xray.masks import load_mask

_FRACTION_BITS = 3  # OpenCV takes points as whole numbers of eighths of a pixel


def reject_if_no_valve(case: Case) -> None:
    """Rejects an edit that would have no effect, because `case.no_valve` is set."""
    if case.no_valve:
        raise UserError(
            "This case is marked as having no valve (no_valve). Remove that mark first."
        )


class Paint(Edit, tag="paint"):
    """One stroke of a round brush, which adds to a frame's mask or erases from it."""

    frame: int
    points: Stroke
    width_px: Annotated[int, msgspec.Meta(ge=1, le=1000)]
    erase: bool = False

    def apply(self, context: EditContext) -> Change:
        reject_if_no_valve(context.case)
        index = context.get_frame_index(self.frame)
        drawing = context.case.get_drawings(context.predictions.provenance.frame_names).get(index)
        before = load_mask(context.predictions, index, drawing)
        points = np.rint(np.array([self.points[0], *self.points]) * 2**_FRACTION_BITS)
        after = cv2.polylines(
            before.astype(np.uint8),
            [points.astype(np.int32)],
            isClosed=False,
            color=int(not self.erase),
            thickness=self.width_px,
            shift=_FRACTION_BITS,
        ).astype(bool)
        case = context.case
        if not np.array_equal(before, after):
            case = context.replace_drawing(self.frame, Drawing.from_mask(after, self.frame))
        verb = "Erased" if self.erase else "Painted"
        return Change(case, f"{verb} in frame {self.frame}", self.frame)
