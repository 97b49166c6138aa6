"""One open case. It caches the predictions, and measures and saves each edit."""

import dataclasses
import functools
import operator
import threading
import weakref
from pathlib import Path
from typing import Any

import filelock
import msgspec

from thv_jax.errors import UserError
from thv_jax.io.frame_store import FrameStore
from thv_jax.io.sequence import ImageSequence
from thv_jax.results import history
from thv_jax.results.commit import commit_case, is_stale, lock_case, recover_case
from thv_jax.results.edits import Edit, EditContext
from thv_jax.results.record import FILE_NAME, CaseMetadata, compute_digest, read_record
from thv_jax.results.traces import SequencePredictions
from thv_jax.task import task_named
from thv_jax.viewer.html import encode_json
from thv_jax.viewer.report.source_images import SourceImages, reopen_source
from thv_jax.viewer.report.state import CaseState
from thv_jax.viewer.report.stored_result import read_matching_predictions, refresh_case

_LOCK_TIMEOUT_S = 5.0  # a commit takes less, and a rerun by `thv segment` more


class ConflictError(UserError):
    """The page asked for a change to a case that is no longer as it shows it."""


def _explain_missing_row(metadata: CaseMetadata) -> str:
    """Why cohort.csv lacks this case's results, if it does."""
    if metadata.listing.is_removed:
        return "Its row was removed from the sheet, so it is not in cohort.csv. Segment it again."
    if failure := metadata.listing.failure:
        return f"Its last thv segment run failed, so it has no numbers in cohort.csv: {failure}"
    return ""


class _Command(msgspec.Struct, tag_field="kind", forbid_unknown_fields=True):
    """An action on a case's history, such as undo. It is rejected from a page that is stale."""

    def apply(self, metadata: CaseMetadata) -> CaseMetadata:
        raise NotImplementedError


class _Undo(_Command, tag="undo"):
    def apply(self, metadata: CaseMetadata) -> CaseMetadata:
        return history.undo(metadata)


class _Redo(_Command, tag="redo"):
    def apply(self, metadata: CaseMetadata) -> CaseMetadata:
        return history.redo(metadata)


class _SignOff(_Command, tag="sign_off"):
    reader: str

    def apply(self, metadata: CaseMetadata) -> CaseMetadata:
        if reason := _explain_missing_row(metadata):
            raise UserError(f"It cannot be signed off. {reason}")
        return history.sign_off(metadata, self.reader)


class _Reopen(_Command, tag="reopen"):
    def apply(self, metadata: CaseMetadata) -> CaseMetadata:
        return history.reopen(metadata)


_COMMANDS: tuple[Any, ...] = (_Undo, _Redo, _SignOff, _Reopen)


@dataclasses.dataclass(frozen=True)
class _Snapshot:
    """One version of a case, as it is sent to the pages."""

    metadata: CaseMetadata
    state: CaseState
    frames: list[bytes]  # each as JSON

    @property
    def version(self) -> str:
        return _get_version(self.metadata)


def _get_version(metadata: CaseMetadata) -> str:
    """Changes whenever a page must be updated. Only its last part changes with an edit."""
    run_digest = compute_digest((metadata.input.path, _explain_missing_row(metadata)))
    return f"{metadata.traced}-{run_digest}-{metadata.review.revision}"


class Session:
    """An open case. Its case.json is read again whenever another process has written it."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._lock, self._source_lock = threading.RLock(), threading.Lock()
        recover_case(directory)
        self._file_stat, metadata = self._read_metadata()
        self._load_case(metadata)

    def _stat_metadata_file(self) -> tuple[int, ...]:
        status = (self.directory / FILE_NAME).stat()
        return status.st_ino, status.st_mtime_ns, status.st_size

    def _read_metadata(self) -> tuple[tuple[int, ...], CaseMetadata]:
        file_stat = self._stat_metadata_file()
        if not (metadata := read_record(self.directory)):
            raise UserError(
                f"{self.directory} has no {FILE_NAME}. Run thv segment on its source again."
            )
        return file_stat, metadata

    def _load_case(self, metadata: CaseMetadata) -> None:
        store = FrameStore()
        weakref.finalize(self, store.close)
        self.predictions: SequencePredictions[Any] = read_matching_predictions(
            self.directory, metadata, store
        )
        self.task = task_named(metadata.task)
        self._source: SourceImages | None = None
        self._previous: _Snapshot | None = None
        self._snapshot = self._measure_case(metadata, None)
        self._static_images = functools.cache(self._snapshot.state.page.static_images)

    def _measure_case(self, metadata: CaseMetadata, before: _Snapshot | None) -> _Snapshot:
        self._validate_case(metadata)
        has_same_settings = (
            before and before.metadata.case.remove_edits() == metadata.case.remove_edits()
        )
        unedited = before.state.unedited if before and has_same_settings else None
        state = CaseState(
            self.predictions, self.task.measure(self.predictions, metadata.case), metadata, unedited
        )
        return _Snapshot(
            metadata,
            state,
            [encode_json(state.build_frame_data(i)) for i in range(len(state.flags))],
        )

    def _get_snapshot(self) -> _Snapshot:
        with self._lock:
            if self._stat_metadata_file() != self._file_stat:
                file_stat, metadata = self._read_metadata()
                snapshot = self._snapshot
                if (metadata.traced, metadata.input) != (
                    snapshot.metadata.traced,
                    snapshot.metadata.input,
                ):
                    self._load_case(metadata)
                elif (
                    metadata.review == snapshot.metadata.review
                ):  # only its files or its row are new
                    self._snapshot = dataclasses.replace(snapshot, metadata=metadata)
                else:
                    self._previous, self._snapshot = None, self._measure_case(metadata, snapshot)
                self._file_stat = file_stat
            return self._snapshot

    @property
    def state(self) -> CaseState:
        return self._get_snapshot().state

    def open_source(self) -> SourceImages:
        """The frames at full resolution. A failure is not cached: a drive may be remounted."""
        with self._source_lock:
            if not self._source:
                self._source = SourceImages(
                    reopen_source(self._snapshot.metadata), self.predictions
                )
            return self._source

    def build_initial_data(self) -> dict[str, Any]:
        """The data that a page is opened with."""
        with self._lock:
            data = self.get_changes("")
            frames = list(data["frames"].values())
            return {**data, "frames": frames, "static_images": self._static_images()}

    def get_changes(self, client_version: str) -> dict[str, Any]:
        """What a page that shows the version `client_version` needs, to show the current one."""
        with self._lock:
            snapshot, previous = self._get_snapshot(), self._previous
        if client_version == snapshot.version:
            return {"version": client_version}
        client_frames = previous.frames if previous and previous.version == client_version else ()
        undo, undone = history.get_undoable_step(snapshot.metadata), snapshot.metadata.review.undone
        case = snapshot.state.build_case_data(self.directory.name)
        if reason := _explain_missing_row(snapshot.metadata):
            case["notes"] = [reason, *case["notes"]]
        return {
            "version": snapshot.version,
            "prediction_digest": snapshot.metadata.traced,
            "case": case,
            "frames": {
                index: msgspec.Raw(frame)
                for index, frame in enumerate(snapshot.frames)
                if not client_frames or frame != client_frames[index]
            },
            "undo": undo and undo.what,
            "redo": undone[-1].what if undone else None,
        }

    def apply_edit(self, request: object, client_version: str) -> None:
        """Measures an edit and saves it, or raises and changes nothing."""
        edit_types: Any = functools.reduce(operator.or_, (*_COMMANDS, *self.task.edits))
        try:
            edit = msgspec.convert(request, edit_types)
        except msgspec.ValidationError as error:
            raise UserError(f"That edit cannot be understood ({error}).") from error
        if isinstance(edit, _Reopen):
            refresh_case(self.directory)  # the archive must show what was signed
        try:
            with lock_case(self.directory, _LOCK_TIMEOUT_S), self._lock:
                before = self._get_snapshot()
                metadata = self._build_edited_metadata(before, edit, client_version)
                if before.metadata.review.signed and is_stale(self.directory, before.metadata):
                    raise ConflictError("The signed result is still being written. Try again.")
                if metadata is not before.metadata:
                    after = self._measure_case(metadata, before)
                    _validate_scale(before, after)
                    commit_case(self.directory, metadata)
                    self._file_stat = self._stat_metadata_file()
                    self._previous, self._snapshot = before, after
        except filelock.Timeout as error:
            raise ConflictError(
                "thv segment is redoing this case, so that was not saved. Try again afterwards."
            ) from error

    def _build_edited_metadata(
        self, before: _Snapshot, edit: Edit | _Command, client_version: str
    ) -> CaseMetadata:
        metadata, (client_digests, _, client_revision) = (
            before.metadata,
            client_version.rpartition("-"),
        )
        conflict = ConflictError(
            "The case has been changed elsewhere, so that was not saved. It is now shown as it is."
        )
        if client_digests != before.version.rpartition("-")[0] or not client_revision.isdecimal():
            raise conflict
        if bool(metadata.review.signed) != isinstance(edit, _Reopen):
            state = "is signed off. Reopen it to edit it" if metadata.review.signed else "is open"
            raise ConflictError(f"The case {state}.")
        if isinstance(edit, _Command):
            if client_version != before.version:
                raise conflict
            return edit.apply(metadata)
        change = edit.apply(EditContext(self.predictions, before.state.measurement, metadata.case))
        if change.case.get_set_fields() == metadata.case.get_set_fields():
            return metadata
        edited = history.add_step(metadata, change.case, change.description, change.frame)
        if history.has_conflict(metadata, edited, int(client_revision)):
            raise conflict
        return edited

    def _validate_case(self, metadata: CaseMetadata) -> None:
        """Checks a case as `thv segment` checks its flags, without opening the source."""
        origin, name = self.predictions.provenance, Path(self.directory.name)
        sequence = ImageSequence(
            name, origin.frame_names, lambda: iter(()), origin.header, shape=origin.shape
        )
        self.task.validate_case_fields(metadata.case, metadata.task)
        metadata.case.validate(sequence, self.task.imaging)


def _validate_scale(before: _Snapshot, after: _Snapshot) -> None:
    """Rejects a new spacing or calibration that the task has discarded as impossible."""
    old, new = (
        (snapshot.metadata.case.spacing_mm, snapshot.metadata.case.calibrate)
        for snapshot in (before, after)
    )
    header, is_undo = after.state.measurement.header, bool(after.metadata.review.undone)
    if old != new and any(new) and not (header.spacing_mm or is_undo):
        raise UserError(f"That scale cannot be right: {header.spacing_source}.")
    old_lines = before.metadata.case.calibration_lines or ()
    for line in set(after.metadata.case.calibration_lines or ()).difference(old_lines):
        header = after.state.measurement.get_header(line.frame - 1)
        if not (header.spacing_mm or is_undo):
            raise UserError(f"That scale cannot be right: {header.spacing_source}.")
