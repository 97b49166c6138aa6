"""Edits that set a lesion's references, and add or remove a lesion. Frames count from 1."""

import dataclasses

from thv_jax.errors import UserError
from thv_jax.lumen.measures.lesions import Lesion
from thv_jax.lumen.settings import LesionEdit
from thv_jax.results.case import Case
from thv_jax.results.edits import Change, Edit, EditContext


def _find_lesion(context: EditContext, frame: int) -> Lesion | None:
    """The lesion that `frame` identifies, or else the one whose extent contains it."""
    index, lesions = context.get_frame_index(frame), context.measurement.details.lesions
    matches = [lesion for lesion in lesions if lesion.anchor == index]
    matches += [lesion for lesion in lesions if index in lesion.frames]
    return matches[0] if matches else None


def _replace_entry(case: Case, lesion: Lesion | None, entry: LesionEdit | None) -> Case:
    """The case with `entry` instead of the item of `case.references` that `lesion` has, if any."""
    entries = list(case.references or ())
    index = len(entries) if lesion is None or lesion.entry_index is None else lesion.entry_index
    entries[index : index + 1] = [entry] if entry else []
    return case.replace(references=tuple(entries) or None)


def _get_entry(case: Case, lesion: Lesion) -> LesionEdit:
    """What the reviewer has entered for `lesion` so far."""
    if lesion.entry_index is None:
        return LesionEdit(lesion.anchor + 1)
    entry = (case.references or ())[lesion.entry_index]
    return entry if isinstance(entry, LesionEdit) else LesionEdit(lesion.anchor + 1, *sorted(entry))


def _validate_frame(context: EditContext, frame: int, role: str) -> None:
    index, measurement = context.get_frame_index(frame), context.measurement
    if not measurement.header.frame_spacing_mm:
        raise UserError("Lesions and references need the frame spacing. Give it in the settings.")
    if not measurement.details.contours[index]:
        raise UserError(f"Frame {frame} has no contour, so it cannot be {role}. Restore it first.")
    if "guide_catheter" in measurement.flags[index]:
        raise UserError(f"Frame {frame} is inside the guide catheter, so it cannot be {role}.")


def _make_added_entry(context: EditContext, frame: int) -> LesionEdit:
    _validate_frame(context, frame, "a lesion")
    frame_ranges = context.case.get_summary_ranges(
        context.measurement.header, len(context.predictions.frames)
    )
    if not any(frame - 1 in frame_range for frame_range in frame_ranges):
        raise UserError(f"Frame {frame} is outside the frames to summarise. Extend the range.")
    return LesionEdit(frame, added=True)


class SetReferences(Edit, tag="references"):
    """Sets the references of the lesion at `frame`, and adds that lesion if there is none.

    An element of `references` that is None leaves its side as it is. Without `references`, both
    sides are automatic again.
    """

    frame: int
    references: tuple[int | None, int | None] | None = None

    def apply(self, context: EditContext) -> Change:
        lesion = _find_lesion(context, self.frame)
        if self.references is None or self.references == (None, None):
            added = lesion and lesion.added
            entry = LesionEdit(lesion.anchor + 1, added=True) if lesion and added else None
            description = f"Left the references around frame {self.frame} to the model"
            return Change(_replace_entry(context.case, lesion, entry), description, self.frame)

        entry = (
            _get_entry(context.case, lesion) if lesion else _make_added_entry(context, self.frame)
        )
        minimum = lesion.narrowest + 1 if lesion else self.frame
        for reference, direction in zip(self.references, (-1, 1), strict=True):
            if reference is None:
                continue
            _validate_frame(context, reference, "a reference")
            same_acquisition = reference - 1 in context.get_acquisition(self.frame)
            if not same_acquisition or (reference - minimum) * direction <= 0:
                raise UserError(
                    f"Frame {reference} cannot be that reference. The references must be of one "
                    f"run, with a frame between them: the lesion's minimum, frame {minimum}."
                )
        before, after = self.references
        entry = dataclasses.replace(
            entry, before=before or entry.before, after=after or entry.after
        )
        frames = " and ".join(f"frame {number}" for number in self.references if number)
        description = f"Chose {frames} as reference of the lesion at frame {minimum}"
        return Change(_replace_entry(context.case, lesion, entry), description, self.frame)


class AddLesion(Edit, tag="lesion"):
    """Adds a lesion at `frame`, with automatic references. Other lesions are unchanged."""

    frame: int

    def apply(self, context: EditContext) -> Change:
        if lesion := _find_lesion(context, self.frame):
            raise UserError(
                f"Frame {self.frame} already belongs to the lesion at frame {lesion.narrowest + 1}."
            )
        case = _replace_entry(context.case, None, _make_added_entry(context, self.frame))
        return Change(case, f"Added a lesion at frame {self.frame}", self.frame)


class RemoveLesion(Edit, tag="remove_lesion"):
    """Removes the lesion at `frame`, which a reviewer must have added."""

    frame: int

    def apply(self, context: EditContext) -> Change:
        lesion = _find_lesion(context, self.frame)
        if not (lesion and lesion.added):
            raise UserError(f"Frame {self.frame} has no lesion that a reviewer added.")
        case = _replace_entry(context.case, lesion, None)
        return Change(case, f"Removed the lesion at frame {self.frame}", self.frame)
