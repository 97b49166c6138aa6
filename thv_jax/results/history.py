"""A case's history of changes: each is recorded, can be undone and redone, and can be signed off.

Each change returns new `CaseMetadata`, whose log is append-only. Nothing here writes a file.
"""

import dataclasses
import datetime
from typing import Any

from thv_jax.errors import UserError
from thv_jax.results.case import Case, get_frame_number
from thv_jax.results.case_fields import (
    list_field_names,
)
from thv_jax.results.corrections import PAGE
from thv_jax.results.record import (
    CaseMetadata,
    LogEntry,
    SignOff,
    Source,
    Step,
    from_builtins,
    to_builtins,
)


def _is_split_by_frame(name: str) -> bool:
    """Whether a step stores only the changed frames of a field, so case.json grows linearly."""
    return name in ("accepted", "excluded", "contours", *list_field_names("corrects_frame"))


def _get_timestamp() -> str:
    return datetime.datetime.now().astimezone().isoformat(timespec="seconds")


def _split_case(case: Case) -> dict[str, Any]:
    """A case as the smallest pieces that a step may change, under the keys of `Step.restores`."""
    parts: dict[str, Any] = {}
    for name, value in case.get_set_fields().items():
        if _is_split_by_frame(name):
            items = getattr(value, "drawings", value)
            parts |= {f"{name} {get_frame_number(item)}": item for item in items}
        else:
            parts[name] = value
    return parts


def _replace_parts(case: Case, changes: dict[str, Any]) -> Case:
    """The case with some of its parts replaced by JSON values. None removes a part."""
    fields: dict[str, Any] = {}
    by_frame: dict[str, dict[int, Any]] = {}
    for key, value in (to_builtins(_split_case(case)) | changes).items():
        name, _, frame = key.partition(" ")
        if value is not None and frame:
            by_frame.setdefault(name, {})[int(frame)] = value
        elif value is not None:
            fields[name] = value
    fields |= {name: [items[frame] for frame in sorted(items)] for name, items in by_frame.items()}
    if "contours" in fields:
        source = case.contours.source if case.contours else PAGE
        fields["contours"] = {"source": source, "drawings": fields["contours"]}
    return from_builtins(fields, Case)


def _compute_undo_values(before: Case, after: Case) -> dict[str, Any]:
    old, new = _split_case(before), _split_case(after)
    return {key: to_builtins(old.get(key)) for key in old | new if old.get(key) != new.get(key)}


def _replace_review(metadata: CaseMetadata, **changes: Any) -> CaseMetadata:
    return dataclasses.replace(metadata, review=dataclasses.replace(metadata.review, **changes))


def _log_change(
    metadata: CaseMetadata,
    case: Case,
    description: str,
    frame: int | None = None,
    is_rerun: bool = False,
) -> CaseMetadata:
    """The next revision of `metadata`, with `case` and a log entry. It withdraws any signature."""
    review, time = metadata.review, _get_timestamp()
    old, new = _compute_undo_values(metadata.case, case), _compute_undo_values(case, metadata.case)
    entries = [LogEntry(description, time, frame, review.revision + 1, old, new, is_rerun)]
    if signed := review.signed:
        withdrawal = f"Withdrew the signature of {signed.reader}"
        values = {"signed": to_builtins(signed)}, {"signed": None}
        entries.append(LogEntry(withdrawal, time, None, review.revision + 1, *values, is_rerun))
    return _replace_review(
        dataclasses.replace(metadata, case=case),
        revision=review.revision + 1,
        signed=None,
        log=(*review.log, *entries),
    )


def _list_changed_settings(before: Case, after: Case) -> list[str]:
    """The changed fields that have one source. Those that are split by frame do not."""
    return [
        key
        for key in _compute_undo_values(before, after)
        if not _is_split_by_frame(key.partition(" ")[0])
    ]


def _push_step(metadata: CaseMetadata, step: Step) -> CaseMetadata:
    return _replace_review(metadata, done=(*metadata.review.done, step), undone=())


def add_step(
    metadata: CaseMetadata, case: Case, description: str, frame: int | None = None
) -> CaseMetadata:
    """The metadata after a reviewer's edit, which has produced `case`."""
    names = _list_changed_settings(metadata.case, case)
    previous: dict[str, Source] = {name: metadata.sources.get(name, "header") for name in names}
    edited = _log_change(metadata, case, description, frame)
    step = Step(
        description,
        _get_timestamp(),
        frame,
        edited.review.revision,
        _compute_undo_values(metadata.case, case),
        previous,
    )
    sources: dict[str, Source] = {**metadata.sources, **dict.fromkeys(names, "reviewer")}
    return _push_step(dataclasses.replace(edited, sources=sources), step)


def log_rerun(
    metadata: CaseMetadata, case: Case, description: str, is_undoable: bool
) -> CaseMetadata:
    """The metadata after `thv segment` has produced `case`. It starts no review.

    Undoing it is the reviewer's choice of the previous values, so those get that source.
    """
    changed = _log_change(metadata, case, description, is_rerun=True)
    if not metadata.review.done:
        return _replace_review(changed, undone=())
    step = Step(description, _get_timestamp(), None, changed.review.revision, restores={})
    if is_undoable:
        step = dataclasses.replace(
            step,
            restores=_compute_undo_values(metadata.case, case),
            sources=dict.fromkeys(_list_changed_settings(metadata.case, case), "reviewer"),
        )
    return _push_step(changed, step)


def _revert_step(metadata: CaseMetadata, step: Step, verb: str) -> tuple[CaseMetadata, Step]:
    """The metadata without `step`, and the step that would reapply it."""
    case = _replace_parts(metadata.case, step.restores)
    reverted = _log_change(metadata, case, f"{verb}: {step.what}", step.frame)
    inverse = dataclasses.replace(
        step,
        revision=reverted.review.revision,
        restores=_compute_undo_values(metadata.case, case),
        sources={name: metadata.sources.get(name, "header") for name in step.sources},
    )
    return dataclasses.replace(reverted, sources=metadata.sources | step.sources), inverse


def get_undoable_step(metadata: CaseMetadata) -> Step | None:
    """The last step, if it can be undone. A sign-off or a run of a new model cannot."""
    done = metadata.review.done
    return done[-1] if done and done[-1].restores else None


def undo(metadata: CaseMetadata) -> CaseMetadata:
    if not (step := get_undoable_step(metadata)):
        raise UserError("There is nothing to undo.")
    metadata, inverse = _revert_step(metadata, step, "Undid")
    review = metadata.review
    return _replace_review(metadata, done=review.done[:-1], undone=(*review.undone, inverse))


def redo(metadata: CaseMetadata) -> CaseMetadata:
    if not (undone := metadata.review.undone):
        raise UserError("There is nothing to redo.")
    metadata, inverse = _revert_step(metadata, undone[-1], "Redid")
    return _replace_review(metadata, done=(*metadata.review.done, inverse), undone=undone[:-1])


def sign_off(metadata: CaseMetadata, reviewer: str) -> CaseMetadata:
    if not (reviewer := " ".join(reviewer.split())):
        raise UserError("Give your name or initials to sign off.")
    metadata = add_step(metadata, metadata.case, f"Signed off by {reviewer}")
    return _replace_review(metadata, signed=SignOff(reviewer, metadata.review.log[-1].at))


def reopen(metadata: CaseMetadata) -> CaseMetadata:
    return add_step(metadata, metadata.case, "Reopened")


def list_changed_fields(metadata: CaseMetadata) -> set[str]:
    """The keys of `Step.restores` that the steps on the undo stack have changed."""
    return {key for step in metadata.review.done for key in step.restores}


def has_conflict(before: CaseMetadata, after: CaseMetadata, base_revision: int) -> bool:
    """Whether the edit from `before` to `after` conflicts with a change since `base_revision`."""
    newer_entries = [entry for entry in before.review.log if entry.revision > base_revision]
    # Any two changes to one frame conflict: accepting a frame depends on its contour, for example.
    newer_targets = {key.rpartition(" ")[2] for entry in newer_entries for key in entry.old}
    edit_targets = {key.rpartition(" ")[2] for key in after.review.log[-1].old}
    return any(entry.is_rerun for entry in newer_entries) or not newer_targets.isdisjoint(
        edit_targets
    )
