"""The lumen's fields of `Case`. `thv --help` imports this file, so it must not load JAX."""

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING

from thv_jax.io.oct_geometry import LAYOUTS
from thv_jax.results.case_fields import CaseField, validate_frames
from thv_jax.results.case_text import Setting, make_numbers_parser, parse_number

if TYPE_CHECKING:
    from thv_jax.io.sequence import ImageSequence
    from thv_jax.results.case import Case


@dataclasses.dataclass(frozen=True)
class FrameStruts:
    """All the stent struts of one OCT frame, after a reviewer has edited them."""

    frame: int  # from 1
    places: tuple[tuple[float, float], ...]  # (revolutions clockwise from top, radius in pixels)
    # False in edits of release 0.4.0, whose stent areas were smoothed as the model's are.
    as_entered: bool = False


@dataclasses.dataclass(frozen=True)
class LesionEdit:
    """A reviewer's references for the lesion at `frame`. A reference that is None is automatic."""

    frame: int  # from 1, as are the references
    before: int | None = None
    after: int | None = None
    added: bool = False  # whether the reviewer added the lesion itself

    def list_frames(self) -> list[int]:
        return [number for number in (self.frame, self.before, self.after) if number is not None]


# Release 0.4.0 stored pairs of frames, each of which replaces the lesions between them.
_References = tuple[LesionEdit | tuple[int, int], ...]
_LAYOUT_NAMES = ("polar", *LAYOUTS)


def _renumber_references(references: _References, numbers: Mapping[int, int]) -> _References:
    entries: list[LesionEdit | tuple[int, int]] = []
    for entry in references:
        if not isinstance(entry, LesionEdit):
            if numbers.keys() >= set(entry):
                entries.append((numbers[entry[0]], numbers[entry[1]]))
        elif frame := numbers.get(entry.frame):
            before, after = numbers.get(entry.before or 0), numbers.get(entry.after or 0)
            entries.append(LesionEdit(frame, before, after, entry.added))
    return tuple(entries)


def _validate_references(case: Case, sequence: ImageSequence) -> None:
    for entry in case.references:
        validate_frames(sequence, entry.list_frames() if isinstance(entry, LesionEdit) else entry)


class LumenFields:
    layout = CaseField(
        str,
        Setting(str, lambda name: name in _LAYOUT_NAMES, f"one of {', '.join(_LAYOUT_NAMES)}"),
        "detected by default; a polar layout is named after the edge that the catheter lies along",
        f"{{{','.join(_LAYOUT_NAMES)}}}",
        affects_predictions=True,
    )
    centre_px = CaseField(
        tuple[float, float],
        Setting(make_numbers_parser(2), bool, "X,Y"),
        "the centre of the catheter in a cross-section",
        "X,Y",
        synonyms=("center_px",),
        affects_predictions=True,
    )
    strut_thickness_mm = CaseField(
        float,
        Setting(
            parse_number, lambda mm: 0.03 <= mm <= 0.3, "a strut's thickness, from 0.03 to 0.3 mm"
        ),
        "including the polymer (default 0.1); a strut further from the wall is malapposed",
        label="Strut thickness (mm)",
    )
    references = CaseField(
        _References, renumber=_renumber_references, validate=_validate_references
    )
    struts = CaseField(tuple[FrameStruts, ...], per_frame=True, corrects_frame=True)
