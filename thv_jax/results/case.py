"""A user's settings and corrections for one case, which extend or override its header."""

import dataclasses
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

from thv_jax.errors import UserError
from thv_jax.io.modality import Modality
from thv_jax.io.sequence import Header, ImageSequence
from thv_jax.results.case_fields import (
    SHARED_FIELDS,
    get_case_fields,
    get_group,
    list_field_names,
    validate_frames,
    validate_points,
)
from thv_jax.results.corrections import Contours, Drawing

# Two spacings agree if they differ by less than this fraction, which is about the error of a
# calibration on two clicked points.
SPACING_RELATIVE_TOLERANCE = 0.03

# The fields of a `Case` that set the pixel spacing.
SCALE_FIELDS = ("spacing_mm", "calibrate", "calibration_lines")


def get_frame_number(item: Any) -> int:
    """The frame number of a drawing or a `per_frame` item, which may itself be that number."""
    return int(getattr(item, "frame", item))


@dataclasses.dataclass(frozen=True)
class Calibration:
    """Two points of the image, as (x, y), that are a known length apart."""

    first_px: tuple[float, float]
    second_px: tuple[float, float]
    length_mm: float

    def compute_spacing_mm(self, pixel_aspect: float = 1.0) -> float:
        """The spacing between columns."""
        (x1, y1), (x2, y2) = self.first_px, self.second_px
        return self.length_mm / math.hypot(x2 - x1, (y2 - y1) * pixel_aspect)


@dataclasses.dataclass(frozen=True)
class CalibrationLine:
    """A line of known length that a reviewer has drawn. It applies to one acquisition."""

    frame: int  # from 1
    ends_px: tuple[complex, complex]  # x + iy, in the page's coordinates
    length_mm: float

    def to_calibration(self) -> Calibration:
        first, second = ((end.real, end.imag) for end in self.ends_px)
        return Calibration(first, second, self.length_mm)


@dataclasses.dataclass(frozen=True)
class Ruler:
    """A length that a reviewer has drawn. `ends_px` are x + iy in the displayed image."""

    frame: int  # from 1
    ends_px: tuple[complex, complex]

    def compute_length(self, header: Header) -> float:
        """In millimetres if the spacing is known, and else in widths of a pixel."""
        offset, (row_spacing, column_spacing) = self.ends_px[1] - self.ends_px[0], header.pixel_size
        return math.hypot(offset.real * column_spacing, offset.imag * row_spacing)


def _is_set(value: Any) -> bool:
    return bool(value) or type(value) in (int, float)


@dataclasses.dataclass(frozen=True, init=False)
class Case:
    """Everything that a user has set or corrected in a case. A field that is not set is None.

    It has the shared fields below, and those that tasks declare in `registry.case_fields`. Both
    kinds are keyword arguments and attributes, and are named after their flags.

    Args:
        task_values: (name, value) pairs of task fields, as `dataclasses.replace` passes them.
        **values: Field values by name. Frame numbers count from 1, and each name gives its unit.

    Raises:
        TypeError: If a keyword is neither a shared field nor a field of a registered task.
    """

    spacing_mm: float | None = None  # between columns
    calibrate: Calibration | None = None
    frame_spacing_mm: float | None = None
    frame_spacing_per: str | None = None  # "file" or "number", if the files are numbered in steps
    frame_range: tuple[int, int] | None = None  # first and last frame of the summary, from 1
    contours: Contours | None = None  # they replace the model's contours or masks
    # The remaining fields are set in `thv review`. Frames count from 1.
    accepted: tuple[int, ...] | None = None  # frames whose result a reviewer has confirmed
    excluded: tuple[int, ...] | None = None  # frames that are omitted from all results
    rulers: tuple[Ruler, ...] | None = None
    calibration_lines: tuple[CalibrationLine, ...] | None = None  # at most one per acquisition
    # The task fields that are set. Those of a plug-in that is not loaded remain raw JSON values.
    task_values: tuple[tuple[str, Any], ...] = ()

    def __init__(self, *, task_values: Iterable[tuple[str, Any]] = (), **values: Any) -> None:
        for field in dataclasses.fields(self):
            object.__setattr__(self, field.name, values.pop(field.name, field.default))
        declared = get_case_fields()
        if unknown := values.keys() - declared.keys():
            raise TypeError(f"{min(unknown)!r} is not a case field of any registered task")
        merged = dict.fromkeys(declared) | dict(task_values) | values
        items = tuple(item for item in merged.items() if _is_set(item[1]))
        object.__setattr__(self, "task_values", items)

    def __getattr__(self, name: str) -> Any:
        if name not in get_case_fields():
            raise AttributeError(f"{name!r} is not a case field of any registered task")
        return dict(self.task_values).get(name)

    def replace(self, **changes: Any) -> Self:
        """`dataclasses.replace`, in a form that type checkers accept for a task's fields."""
        return dataclasses.replace(self, **changes)

    def get_values(self, attribute: str) -> dict[str, Any]:
        """The values of the set fields whose `CaseField` has this attribute set."""
        names = list_field_names(attribute)
        return {name: value for name, value in self.get_set_fields().items() if name in names}

    def is_accepted(self, index: int) -> bool:
        return index + 1 in (self.accepted or ())

    def is_excluded(self, index: int) -> bool:
        return index + 1 in (self.excluded or ())

    def get_set_fields(self) -> dict[str, Any]:
        """The fields that are set, by name."""
        values = {name: getattr(self, name) for name in SHARED_FIELDS}
        return {name: value for name, value in values.items() if value} | dict(self.task_values)

    def remove_edits(self) -> Case:
        """The case with its settings, such as the spacing, but without any correction."""
        names = {*list_field_names("parser"), "calibration_lines"} - {*list_field_names("is_edit")}
        return Case(
            **{name: value for name, value in self.get_set_fields().items() if name in names}
        )

    def merge_defaults(self, defaults: Case) -> Case:
        """This case, with its unset fields taken from `defaults`."""
        fields = defaults.get_set_fields()
        for group in (SCALE_FIELDS, *map(get_group, self.get_set_fields())):
            if self.get_set_fields().keys() & set(group):
                fields = {name: value for name, value in fields.items() if name not in group}
        return Case(**(fields | self.get_set_fields()))

    def get_calibration_line(self, acquisition: range) -> CalibrationLine | None:
        """The line that was drawn in one of the frames whose indices are `acquisition`."""
        return next(
            (line for line in self.calibration_lines or () if line.frame - 1 in acquisition), None
        )

    def apply_to_header(self, header: Header) -> Header:
        """The header with the user's spacings in place of the file's.

        With several acquisitions, calibration lines are ignored: see `compute_frame_headers`.
        """
        if self.calibration_lines and len(header.run_starts) == 1:
            header = _apply_calibration(header, self.calibration_lines[0].to_calibration())
        elif self.calibrate:
            header = _apply_calibration(header, self.calibrate)
        elif self.spacing_mm:
            spacing_mm = self.spacing_mm * header.pixel_aspect, self.spacing_mm
            header = header.replace_spacing(spacing_mm, "given by the user")
        if self.frame_spacing_mm:
            header = dataclasses.replace(header, frame_spacing_mm=self.frame_spacing_mm)
        return header.apply_frame_spacing_per(self.frame_spacing_per)

    def compute_frame_headers(self, header: Header, frame_count: int) -> list[Header]:
        """`apply_to_header(header)` for each frame, with its acquisition's calibration line."""
        header, frame_headers = self.apply_to_header(header), []
        for acquisition in header.get_acquisition_ranges(frame_count):
            line = self.get_calibration_line(acquisition)
            calibrated = _apply_calibration(header, line.to_calibration()) if line else header
            frame_headers += [calibrated] * len(acquisition)
        return frame_headers

    def get_summary_ranges(self, header: Header, frame_count: int) -> list[range]:
        """The frame indices to summarise: one range per acquisition, within `frame_range`."""
        limits = [(1, frame_count), *filter(None, (self.frame_range, header.moving_frames))]
        start, stop = max(first for first, _ in limits) - 1, min(last for _, last in limits)
        clipped_ranges = (
            range(max(acquisition.start, start), min(acquisition.stop, stop))
            for acquisition in header.get_acquisition_ranges(frame_count)
        )
        return [indices for indices in clipped_ranges if indices]

    def get_drawings(self, frame_names: Sequence[str]) -> dict[int, Drawing]:
        """The user's corrections, by the index of their frame."""
        return self.contours.index_by_frame(frame_names) if self.contours else {}

    def resolve_shared_spacing(self, sequence: ImageSequence) -> Case:
        """The settings that apply to one sequence, if this case was given for several at once.

        A spacing is then used only for a file that has none. If the file's differs, it raises.
        """
        file_header, user_header = sequence.header, self.apply_to_header(sequence.header)
        case = self
        if file_header.spacing_mm and user_header.spacing_mm:
            option = "--calibrate" if self.calibrate else "--spacing_mm"
            _validate_consistent_spacing(
                sequence, option, file_header.spacing_mm[1], user_header.spacing_mm[1]
            )
            case = dataclasses.replace(case, spacing_mm=None, calibrate=None)
        if file_header.frame_spacing_mm and user_header.frame_spacing_mm:
            _validate_consistent_spacing(
                sequence,
                "--frame_spacing_mm",
                file_header.frame_spacing_mm,
                user_header.frame_spacing_mm,
            )
            case = dataclasses.replace(case, frame_spacing_mm=None)
        return case

    def validate(self, sequence: ImageSequence, modality: Modality) -> None:
        """Raises if a frame number, point or spacing is invalid for `sequence`."""
        path, header, frame_count = sequence.path, sequence.header, len(sequence)
        first, last = self.frame_range or (1, frame_count)
        if not 1 <= first <= last <= frame_count:
            raise UserError(
                f"{path} has frames 1 to {frame_count}. Give a --frame_range among them."
            )
        if not self.get_summary_ranges(header, frame_count):
            raise UserError(
                f"The catheter does not move in frames {first} to {last} of {path}. Give another "
                "--frame_range."
            )
        self.get_drawings(sequence.frame_names)
        for items in self.get_values("per_frame").values():
            validate_frames(sequence, list(map(get_frame_number, items)))
        for name, field in get_case_fields().items():
            if field.validate and name in self.get_set_fields():
                field.validate(self, sequence)
        if self.calibrate:
            points = self.calibrate.first_px, self.calibrate.second_px
            validate_points(sequence, "--calibrate", points)
        # An OCT page shows a cross-section with square pixels, even of a polar image.
        display_header = (
            dataclasses.replace(header, pixel_aspect=1.0) if modality is Modality.OCT else header
        )
        for line in self.calibration_lines or ():
            _validate_spacing(
                sequence, modality, _apply_calibration(display_header, line.to_calibration())
            )
        if not (self.spacing_mm or self.calibrate):
            return
        if header.spacing_varies:
            raise UserError(
                f"The zoom of {path} changes between frames, so no one spacing holds. Leave the "
                "spacing out, or split the file where it changes."
            )
        _validate_spacing(sequence, modality, self.apply_to_header(header))


def _apply_calibration(header: Header, calibration: Calibration) -> Header:
    column_spacing_mm = calibration.compute_spacing_mm(header.pixel_aspect)
    return header.replace_spacing(
        (column_spacing_mm * header.pixel_aspect, column_spacing_mm),
        f"calibrated on two points {calibration.length_mm:g} mm apart",
    )


def _validate_spacing(sequence: ImageSequence, modality: Modality, header: Header) -> None:
    if cause := modality.explain_impossible_spacing(header.pixel_size, sequence.shape or (0, 0)):
        raise UserError(
            f"The spacing given for {sequence.path} is impossible: {cause}. Check its unit."
        )


def _validate_consistent_spacing(
    sequence: ImageSequence, option: str, file_mm: float, user_mm: float
) -> None:
    if not math.isclose(file_mm, user_mm, rel_tol=SPACING_RELATIVE_TOLERANCE):
        raise UserError(
            f"{sequence.path} states {file_mm:.4g} mm, which contradicts the {user_mm:.4g} mm of "
            f"{option}. Leave that out. To overrule the file, segment it alone, or give it a row "
            "in --cases."
        )


def build_case(values: Mapping[str, Any]) -> Case:
    """Builds a case from the values that the fields' parsers have read, and a `contours` path."""
    fields = {name: value for name, value in values.items() if value is not None}
    if points := fields.get("calibrate"):
        fields["calibrate"] = Calibration(points[:2], points[2:4], points[4])
    if path := fields.get("contours"):
        fields["contours"] = Contours.read(path)
    if "calibrate" in fields and "spacing_mm" in fields:
        raise UserError("Both spacing_mm and calibrate are given. Keep one.")
    return Case(**fields)
