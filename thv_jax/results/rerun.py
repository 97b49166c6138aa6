"""How a reviewer's edits and history carry over when `thv segment` is run on a case again."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import Any

from thv_jax.results import history
from thv_jax.results.case import Case, get_frame_number
from thv_jax.results.case_fields import get_case_fields, get_group
from thv_jax.results.corrections import Contours
from thv_jax.results.record import CaseMetadata, InputFingerprint
from thv_jax.results.traces import SequencePredictions

_log = logging.getLogger(__name__)


def merge_page_drawings(case: Case, old: Case, frame_names: Sequence[str]) -> Case:
    """Keeps a reviewer's drawings in the frames that a new `--contours` file does not cover."""
    page_drawings = {
        i: drawing
        for i, drawing in old.get_drawings(frame_names).items()
        if drawing.made_in == "page"
    }
    if not (page_drawings and old.contours):
        return case
    source = (case.contours or old.contours).source
    merged = Contours.from_drawings(page_drawings | case.get_drawings(frame_names), source)
    return dataclasses.replace(case, contours=merged)


def _map_frame_numbers(
    old: InputFingerprint, new: InputFingerprint, frame_count: int
) -> dict[int, int]:
    """Maps old frame numbers to new ones, for the frames whose content is unchanged."""
    if old.digest == new.digest:
        return {number: number for number in range(1, frame_count + 1)}
    numbers_by_digest: dict[str, list[int]] = {}
    for number, digest in enumerate(new.file_marks.split(), 1):
        numbers_by_digest.setdefault(digest, []).append(number)
    old_digests = enumerate(old.file_marks.split(), 1)
    return {
        number: numbers_by_digest[digest].pop(0)
        for number, digest in old_digests
        if numbers_by_digest.get(digest)
    }


def renumber_case(old: CaseMetadata, new: InputFingerprint) -> Case:
    """The case with its frames' new numbers, and without the edits of removed frames."""
    if old.input.digest == new.digest:
        return old.case
    case, numbers = old.case, _map_frame_numbers(old.input, new, 0)

    def renumber_items(items: Sequence[Any] | None) -> Any:
        renumbered = [
            number if isinstance(item, int) else dataclasses.replace(item, frame=number)
            for item in items or ()
            if (number := numbers.get(get_frame_number(item)))
        ]
        return tuple(renumbered) or None

    def renumber_range(frames: Sequence[int] | None) -> Any:
        return ends if len(ends := renumber_items(frames) or ()) == 2 else None

    changes = {name: renumber_items(items) for name, items in case.get_values("per_frame").items()}
    for name, field in get_case_fields().items():
        if field.renumber and name in case.get_set_fields():
            value = field.renumber(getattr(case, name), numbers)
            changes |= {name: value} if value else dict.fromkeys(get_group(name))
    drawings = case.contours and renumber_items(case.contours.drawings)
    return dataclasses.replace(
        case,
        **changes,
        contours=Contours(case.contours.source, drawings) if case.contours and drawings else None,
        frame_range=renumber_range(case.frame_range),
    )


def keep_accepted_frames[Trace](
    new: SequencePredictions[Trace],
    old: SequencePredictions[Trace],
    old_input: InputFingerprint,
    metadata: CaseMetadata,
) -> SequencePredictions[Trace]:
    """The new predictions, except that accepted frames keep their `old` prediction."""
    case, numbers = metadata.case, _map_frame_numbers(old_input, metadata.input, len(old.frames))
    index_map = {
        old_frame - 1: new_frame - 1
        for old_frame, new_frame in numbers.items()
        if case.is_accepted(new_frame - 1)
    }
    frames = list(new.frames)
    for old_frame, new_frame in index_map.items():
        frames[new_frame] = old.frames[old_frame]
    for kind, old_frame in old.store.list_entries():
        if old_frame in index_map:
            new.store.put_bytes(kind, index_map[old_frame], old.store.get_bytes(kind, old_frame))
    return dataclasses.replace(new, frames=tuple(frames))


def continue_history(old: CaseMetadata, new: CaseMetadata) -> CaseMetadata:
    """`new` with the history of `old`, and an entry for each change that the rerun made."""
    result = dataclasses.replace(new, case=old.case, review=old.review)
    if new.input.digest != old.input.digest:
        # The steps' frames have other numbers now, so none of them can be undone.
        description = "Traced again, since the pictures changed"
        result = history.log_rerun(result, new.case, description, is_undoable=False)
    else:
        before, after = old.case.get_set_fields(), new.case.get_set_fields()
        if names := [name for name in before | after if before.get(name) != after.get(name)]:
            description = f"Changed {', '.join(names)} in thv segment"
            result = history.log_rerun(result, new.case, description, is_undoable=True)
        if new.traced != old.traced:  # logged last, since predictions may depend on the settings
            result = history.log_rerun(result, new.case, "Traced again", is_undoable=False)
    if old.review.signed and not result.review.signed:
        _log.warning(
            "%s has changed since it was signed off, so it needs signing again. The signed "
            "result is kept in earlier/.",
            new.input.path,
        )
    return result
