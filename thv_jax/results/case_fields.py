"""How a field of `Case` is declared, and the fields that tasks share. It does not load NumPy."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from thv_jax import registry
from thv_jax.errors import UserError
from thv_jax.results.case_text import SETTINGS, Setting

if TYPE_CHECKING:
    from thv_jax.io.sequence import ImageSequence
    from thv_jax.results.case import Case


@dataclasses.dataclass(frozen=True)
class CaseField:
    """Declares one field of `Case`. With a `parser`, it is also a flag and a case table column."""

    value_type: Any = Any  # what msgspec reads the stored value as
    parser: Setting | None = None
    help: str = ""
    metavar: str | None = None
    synonyms: tuple[str, ...] = ()  # other headings of its column
    label: str = ""  # if set, a reviewer can type it in the page, under this label
    group: str = ""  # fields of one group are replaced and cleared together
    is_edit: bool = False  # the unedited result is measured without it; implied by no `parser`
    per_frame: bool = False  # a tuple of items, each with a `frame` that counts from 1
    corrects_frame: bool = False  # `per_frame`, and a frame's one item replaces the model's result
    per_sequence: bool = False  # one value cannot apply to several sequences
    affects_predictions: bool = False  # a change needs the networks to run again
    # Maps a value and {old frame number: new number} to the new value, or None if it is invalid.
    renumber: Callable[[Any, Mapping[int, int]], Any] | None = None
    validate: Callable[[Case, ImageSequence], None] | None = None  # raises UserError


# `Case` annotates the types of these. cli/segment.py adds their flags.
SHARED_FIELDS = {
    "spacing_mm": CaseField(
        parser=SETTINGS["spacing_mm"], label="Spacing (mm a pixel)", group="scale"
    ),
    "calibrate": CaseField(parser=SETTINGS["calibrate"], group="scale"),
    "frame_spacing_mm": CaseField(parser=SETTINGS["frame_spacing_mm"], label="Frame spacing (mm)"),
    "frame_spacing_per": CaseField(parser=SETTINGS["frame_spacing_per"]),
    "frame_range": CaseField(parser=SETTINGS["frame_range"], label="Frames to summarise"),
    "contours": CaseField(per_sequence=True),
    **dict.fromkeys(
        ("accepted", "excluded", "rulers", "calibration_lines"), CaseField(per_frame=True)
    ),
}


def get_declared_fields(declaration: type) -> dict[str, CaseField]:
    """The fields of a class in `registry.case_fields`, by name."""
    return {k: v for k, v in vars(declaration).items() if isinstance(v, CaseField)}


@functools.cache
def _merge_fields(declarations: tuple[type, ...]) -> dict[str, CaseField]:
    fields = dict(SHARED_FIELDS)
    for declaration in declarations:
        for name, field in get_declared_fields(declaration).items():
            if fields.setdefault(name, field) != field:
                raise UserError(
                    f"{declaration.__name__}.{name} is already a case field. Rename it."
                )
    return fields


def get_case_fields() -> Mapping[str, CaseField]:
    """The shared fields and those of every registered task, by name."""
    return _merge_fields(tuple(registry.case_fields.get_entries().values()))


def get_parsers() -> dict[str, Setting]:
    """The parser of each field that is a flag and a column."""
    return {name: field.parser for name, field in get_case_fields().items() if field.parser}


def list_field_names(attribute: str) -> list[str]:
    """The fields whose `CaseField` has this attribute set."""
    return [name for name, field in get_case_fields().items() if getattr(field, attribute)]


def get_group(name: str) -> tuple[str, ...]:
    """The fields that make one setting together with the field `name`."""
    fields = get_case_fields()
    group = fields.get(name, CaseField()).group
    return tuple(other for other in fields if fields[other].group == group) if group else (name,)


def validate_frames(sequence: ImageSequence, numbers: Sequence[int]) -> None:
    """Raises if a stored frame number is not in `sequence`."""
    if invalid := [number for number in numbers if not 1 <= number <= len(sequence)]:
        raise UserError(
            f"{sequence.path} has no frame {invalid[0]}, which its case.json names. Restore that "
            "file from a copy."
        )


def validate_points(
    sequence: ImageSequence, option: str, points: Sequence[tuple[float, float]]
) -> None:
    for x, y in points:
        if not sequence.shape:
            raise UserError(
                f"{sequence.path} holds pictures of several sizes, so the points of {option} "
                "cannot fit them all. Keep one run to a folder."
            )
        rows, columns = sequence.shape
        if not (-0.5 <= x <= columns and -0.5 <= y <= rows):
            raise UserError(
                f"{option} has the point {x:g},{y:g}, outside {sequence.path}, which is "
                f"{columns}×{rows}. Give x,y in its own pixels."
            )
