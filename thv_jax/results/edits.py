"""The edits that a page can send for any task. Each turns one case into another.

A page sends only the coordinates and text that the reviewer entered. Frames count from 1.
"""

import dataclasses
import re
from typing import Annotated, Any, Literal

import msgspec

from thv_jax.errors import UserError
from thv_jax.results.case import CalibrationLine, Case, Ruler, build_case, get_frame_number
from thv_jax.results.case_fields import (
    get_parsers,
    list_field_names,
)
from thv_jax.results.case_text import TYPED_LENGTH
from thv_jax.results.corrections import PAGE, Contours, Drawing
from thv_jax.results.measurement import Measurement
from thv_jax.results.traces import SequencePredictions

_MAX_COORDINATE_PX = 100_000  # beyond any image
_Coordinate = Annotated[float, msgspec.Meta(ge=-_MAX_COORDINATE_PX, le=_MAX_COORDINATE_PX)]
Point = tuple[_Coordinate, _Coordinate]  # x and y, as in `FrameView.box`
Stroke = Annotated[list[Point], msgspec.Meta(min_length=1, max_length=20_000)]

_MM_PER_FRENCH = 1 / 3
_MIN_LINE_LENGTH_PX = 2.0


@dataclasses.dataclass(frozen=True)
class EditContext:
    """The predictions, measurement and case that an edit is applied to."""

    predictions: SequencePredictions[Any]
    measurement: Measurement[Any]
    case: Case

    def get_frame_index(self, frame: int) -> int:
        """The index of a frame that can be edited."""
        if not 1 <= frame <= len(self.predictions.frames):
            raise UserError(
                f"There is no frame {frame}: the last is {len(self.predictions.frames)}."
            )
        if self.predictions.frames[frame - 1] is None:
            raise UserError(f"Frame {frame} could not be read, so it cannot be edited.")
        return frame - 1

    def get_acquisition(self, frame: int) -> range:
        """The frame indices of the acquisition that contains an editable frame."""
        index = self.get_frame_index(frame)
        acquisitions = self.measurement.header.get_acquisition_ranges(len(self.predictions.frames))
        return next(acquisition for acquisition in acquisitions if index in acquisition)

    def get_frame_range(self, first: int, last: int) -> range:
        if not 1 <= first <= last <= len(self.predictions.frames):
            raise UserError(
                f"Frames {first} to {last} are not a valid range. "
                f"Choose frames from 1 to {len(self.predictions.frames)}, in order."
            )
        return range(first, last + 1)

    def replace_drawing(self, frame: int, drawing: Drawing | None) -> Case:
        """The case with `drawing` as the contour or mask of `frame`. None restores the model's."""
        index = self.get_frame_index(frame)
        drawings = self.case.get_drawings(self.predictions.provenance.frame_names)
        drawings.pop(index, None)
        if drawing:
            drawings[index] = dataclasses.replace(drawing, made_in="page")
        source = self.case.contours.source if self.case.contours else PAGE
        return dataclasses.replace(
            self.case,
            contours=Contours.from_drawings(drawings, source),
            excluded=_sort_frames(set(self.case.excluded or ()) - {frame}),
        )


@dataclasses.dataclass(frozen=True)
class Change:
    """The case after an edit, and how the case's history describes that edit."""

    case: Case
    description: str
    frame: int | None = None


class Edit(msgspec.Struct, tag_field="kind", forbid_unknown_fields=True):
    """A subclass names its `tag`, and a task lists it in `Task.edits`."""

    def apply(self, context: EditContext) -> Change:
        raise NotImplementedError


def _sort_frames(frames: set[int]) -> tuple[int, ...] | None:
    return tuple(sorted(frames)) or None


def parse_line(ends: tuple[Point, Point]) -> tuple[complex, complex]:
    """Two points as x + iy. Raises if they are less than `_MIN_LINE_LENGTH_PX` apart."""
    first, second = (complex(round(x, 2), round(y, 2)) for x, y in ends)
    if abs(second - first) < _MIN_LINE_LENGTH_PX:
        raise UserError(
            f"The two points are in the same place, {abs(second - first):.1f} px apart. "
            f"Put them at least {_MIN_LINE_LENGTH_PX:g} px apart."
        )
    return first, second


class SetReviewStatus(Edit, tag="judge"):
    """Accepts or excludes some frames, or marks them as unreviewed again."""

    first: int
    last: int
    verdict: Literal["accepted", "excluded", "unreviewed"]

    def apply(self, context: EditContext) -> Change:
        frames = {
            n
            for n in context.get_frame_range(self.first, self.last)
            if context.predictions.frames[n - 1]
        }
        changes: dict[str, Any] = {}
        for name in ("accepted", "excluded"):
            marked_frames = set(getattr(context.case, name) or ())
            changes[name] = _sort_frames(
                marked_frames | frames if name == self.verdict else marked_frames - frames
            )
        verb = "Unmarked" if self.verdict == "unreviewed" else self.verdict.capitalize()
        prefix = f"frames {self.first} to" if self.first < self.last else "frame"
        case = dataclasses.replace(context.case, **changes)
        return Change(case, f"{verb} {prefix} {self.last}", self.first)


class Restore(Edit, tag="restore"):
    """Restores the model's prediction in one frame."""

    frame: int

    def apply(self, context: EditContext) -> Change:
        case = context.replace_drawing(self.frame, None)
        case = case.replace(
            **{
                name: tuple(item for item in items if item.frame != self.frame)
                for name, items in case.get_values("corrects_frame").items()
            },
            accepted=_sort_frames(set(case.accepted or ()) - {self.frame}),
        )
        return Change(case, f"Restored the model's result in frame {self.frame}", self.frame)


class SetRange(Edit, tag="range"):
    first: int
    last: int

    def apply(self, context: EditContext) -> Change:
        is_full_range = len(context.get_frame_range(self.first, self.last)) == len(
            context.predictions.frames
        )
        case = dataclasses.replace(
            context.case, frame_range=None if is_full_range else (self.first, self.last)
        )
        return Change(case, f"Set the range to frames {self.first} to {self.last}")


class SetSetting(Edit, tag="setting"):
    """A setting as it would be typed after its flag. Empty text clears it."""

    name: str
    text: str

    def __post_init__(self) -> None:
        if self.name not in list_field_names("label"):
            raise ValueError(f"name={self.name!r} is not a setting that can be typed")

    def apply(self, context: EditContext) -> Change:
        text, label = self.text.strip(), self.name.removesuffix("_mm").replace("_", " ")
        try:
            parsed_case = build_case({self.name: get_parsers()[self.name](text) if text else None})
        except ValueError as error:
            raise UserError(f"For the {label}, {error}.") from error
        changes: dict[str, Any] = {self.name: getattr(parsed_case, self.name)}
        description = f"Set the {label} to {text}" if text else f"Cleared the {label}"
        header, case = context.predictions.provenance.header, context.case
        if self.name == "spacing_mm":
            changes["calibrate"] = None
            if len(header.run_starts) == 1:  # otherwise acquisitions keep their lines
                changes["calibration_lines"] = None
        # The page steps through files, so a first frame spacing that is typed there is per file.
        is_first = not (case.frame_spacing_mm or case.frame_spacing_per)
        if parsed_case.frame_spacing_mm and is_first and header.number_step > 1:
            changes["frame_spacing_per"] = "file"
            description += " between consecutive files"
        return Change(dataclasses.replace(case, **changes), description)


class Calibrate(Edit, tag="calibrate"):
    """Sets the calibration line of this frame's acquisition, such as across a catheter.

    Without `length`, the existing line is moved. Without `ends`, it is removed.
    """

    frame: int
    ends: tuple[Point, Point] | None = None
    length: str | None = None
    unit: Literal["mm", "Fr"] = "mm"

    def apply(self, context: EditContext) -> Change:
        acquisition, case = context.get_acquisition(self.frame), context.case
        previous = case.get_calibration_line(acquisition)
        lines = [line for line in case.calibration_lines or () if line != previous]
        if not self.ends:
            case = dataclasses.replace(case, calibration_lines=tuple(lines) or None)
            return Change(case, "Removed the calibration line", self.frame)
        if self.length is not None:
            length, unit = self._parse_length(self.length)
            length_mm = length * (_MM_PER_FRENCH if unit == "Fr" else 1)
            description = f"Calibrated on {length:g} {unit}"
        elif previous:
            length_mm, description = previous.length_mm, "Moved the calibration line"
        else:
            raise UserError(f"Frame {self.frame} has no calibration line to move. Give a length.")
        if (acquisition_count := len(context.measurement.header.run_starts)) == 1:
            case = dataclasses.replace(case, spacing_mm=None, calibrate=None)
        elif not context.measurement.frame_headers:
            raise UserError(
                f"This case has {acquisition_count} separate runs or stills, which may differ in "
                "scale. Segment this one alone to calibrate it, or type a spacing that holds for "
                "all."
            )
        lines.append(CalibrationLine(self.frame, parse_line(self.ends), length_mm))
        case = dataclasses.replace(
            case, calibration_lines=tuple(sorted(lines, key=get_frame_number))
        )
        return Change(case, description, self.frame)

    def _parse_length(self, text: str) -> tuple[float, str]:
        """The number and its unit. A unit that is typed after the number overrides `unit`."""
        number, *suffix = re.split(r"\s*(mm|french|fr|f)$", text.strip().casefold())
        try:
            length = TYPED_LENGTH(number)
        except ValueError as error:
            raise UserError(f"{error}.") from error
        return length, self.unit if not suffix else "mm" if suffix[0] == "mm" else "Fr"


class SetRuler(Edit, tag="ruler"):
    """Adds a ruler. With `place`, an index into the case's rulers, it moves or removes that one."""

    frame: int
    ends: tuple[Point, Point] | None = None
    place: int | None = None

    def apply(self, context: EditContext) -> Change:
        rulers = list(context.case.rulers or ())
        index = len(rulers) if self.place is None else self.place
        if not 0 <= index <= len(rulers):
            raise UserError(
                f"There is no ruler at index {index}: the case has {len(rulers)}. Reload the page."
            )
        frame = context.get_frame_index(self.frame) + 1
        rulers[index : index + 1] = [Ruler(frame, parse_line(self.ends))] if self.ends else []
        verb = "Removed" if not self.ends else "Drew" if self.place is None else "Moved"
        case = dataclasses.replace(context.case, rulers=tuple(rulers) or None)
        return Change(case, f"{verb} a ruler in frame {frame}", frame)


COMMON_EDITS = (SetReviewStatus, Restore, SetRange, SetSetting, SetRuler)
