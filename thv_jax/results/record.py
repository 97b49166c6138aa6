"""`case.json`: a result's input, the versions that made it, and the user's settings and edits."""

import dataclasses
import hashlib
import os
from pathlib import Path
from typing import Any, Literal, cast

import msgspec

from thv_jax.errors import UserError
from thv_jax.io.files import compute_file_digest, write_file_atomically
from thv_jax.io.sequence import ImageSequence
from thv_jax.results.case import Case
from thv_jax.results.case_fields import (
    SHARED_FIELDS,
    CaseField,
    get_case_fields,
)
from thv_jax.results.serialisation import decode_value, encode_value

FILE_NAME = "case.json"
FORMAT_VERSION = 2
# The source of a setting. Format 1 did not distinguish case table cells from flags.
Source = Literal["header", "flag", "sheet", "flag or sheet", "reviewer"]
_RERUN_STEP_OF_FORMAT_1 = "Took new settings from thv segment"


@dataclasses.dataclass(frozen=True)
class InputFingerprint:
    """A sequence's content, and where it was when it was last read."""

    path: str
    digest: str
    file_marks: str = ""  # for a directory, the start of each file's own digest
    patient_check: str = ""  # 12 bits of a hash of the patient ID, to distinguish two patients
    stamp: str = ""  # a digest of the files' sizes and dates, to skip hashing unchanged files
    frame_names_digest: str = ""
    series_files: tuple[str, ...] = ()  # for a DICOM series, whose `path` does not determine them

    @classmethod
    def from_sequence(cls, sequence: ImageSequence) -> InputFingerprint:
        digests = [compute_file_digest(file) for file in sequence.files]
        is_series = sequence.header.dicom and len(digests) > 1
        return cls(
            to_stored_path(sequence.path),
            compute_digest(digests) if len(digests) > 1 else digests[0],
            " ".join(d[:8] for d in digests) if is_series or sequence.path.is_dir() else "",
            sequence.header.patient_check,
            _compute_stat_digest(sequence),
            compute_digest(sequence.frame_names),
            tuple(map(to_stored_path, sequence.files)) if is_series else (),
        )

    def is_unchanged(self, sequence: ImageSequence) -> bool:
        """Whether a sequence has this content. Its files are read only if they look changed."""
        return (
            _compute_stat_digest(sequence) == self.stamp
            or InputFingerprint.from_sequence(sequence).digest == self.digest
        )

    def is_modified_version(self, previous: InputFingerprint) -> bool:
        """Whether this is the same directory, with most frames as they were."""
        new_digests, old_digests = set(self.file_marks.split()), set(previous.file_marks.split())
        return (
            self.path == previous.path
            and len(new_digests & old_digests) > min(len(new_digests), len(old_digests)) / 2
        )


def to_stored_path(path: Path) -> str:
    """The absolute `path` as valid Unicode. A file name may be any bytes."""
    return os.fsencode(path.resolve()).decode(errors="replace")


def _compute_stat_digest(sequence: ImageSequence) -> str:
    statuses = (file.stat() for file in sequence.files)
    return compute_digest(
        [(status.st_size, status.st_mtime_ns, status.st_ctime_ns) for status in statuses]
    )


@dataclasses.dataclass(frozen=True)
class Step:
    """One change to a case, on the undo or the redo stack."""

    what: str
    at: str  # ISO 8601
    frame: int | None  # from 1, if it is about one
    revision: int  # the revision that this step made
    # The values that undo it. A key is a field's name, or a field and a frame, as in "contours 12".
    restores: dict[str, Any]
    sources: dict[str, Source] = dataclasses.field(default_factory=dict)  # of those values


@dataclasses.dataclass(frozen=True)
class LogEntry:
    """One event in a case's history. `old` and `new` have the keys of `Step.restores`."""

    what: str
    at: str  # ISO 8601
    frame: int | None
    revision: int
    old: dict[str, Any] = dataclasses.field(default_factory=dict)
    new: dict[str, Any] = dataclasses.field(default_factory=dict)
    is_rerun: bool = False


@dataclasses.dataclass(frozen=True)
class SignOff:
    reader: str
    at: str


@dataclasses.dataclass(frozen=True)
class Review:
    """What has been done to a case in `thv review`. results/history.py changes it."""

    revision: int = 0  # rises with every change, also with an undo
    signed: SignOff | None = None
    done: tuple[Step, ...] = ()
    undone: tuple[Step, ...] = ()  # the last is redone first
    log: tuple[LogEntry, ...] = ()  # append-only

    @property
    def state(self) -> str:
        return "signed off" if self.signed else "in review" if self.done else "not reviewed"


@dataclasses.dataclass(frozen=True)
class Outputs:
    """The result files that were last committed, and the name and revision that they show."""

    name: str
    revision: int
    digests: dict[str, str] | None  # by relative path; None if an earlier release's list is lost


@dataclasses.dataclass(frozen=True)
class Listing:
    """A case's cohort.csv data other than its results. No result file depends on it."""

    sheet: str = ""  # the path of the case table that last described it
    row_index: int = 0  # in that case table
    columns: dict[str, str] = dataclasses.field(default_factory=dict)  # user-defined
    is_removed: bool = False  # the case table no longer has its row
    failure: str = ""  # why its last rerun failed


@dataclasses.dataclass(frozen=True)
class CaseMetadata:
    """Everything that is needed to reproduce a result, or to check that it is current."""

    input: InputFingerprint
    task: str
    case: Case  # as it took effect
    traced: str  # a digest of all that the predictions depend on
    error: str = ""  # about frames that could not be read
    save: tuple[str, ...] = ()  # the optional files that were requested
    patient: str = ""  # from the case table's column of that name
    versions: dict[str, str] = dataclasses.field(default_factory=dict)  # of the tool and the model
    # For each field, a digest of the last value from a flag or a cell, to detect a change.
    told: dict[str, str] = dataclasses.field(default_factory=dict)
    sources: dict[str, Source] = dataclasses.field(default_factory=dict)  # by default, "header"
    review: Review = Review()
    listing: Listing = dataclasses.field(default_factory=Listing)
    outputs: Outputs | None = None  # None if the files were written in format 1
    format_version: int = FORMAT_VERSION

    def matches_input(self, fingerprint: InputFingerprint, task: str) -> bool:
        """Whether it is of that task and that input, perhaps with a few frames changed."""
        is_same_input = self.input.digest == fingerprint.digest or fingerprint.is_modified_version(
            self.input
        )
        return self.task == task and is_same_input


def to_builtins(value: Any) -> Any:
    """Converts `CaseMetadata`, or any part of it, to JSON-compatible values."""
    if isinstance(value, Case):
        value = dict.fromkeys(get_case_fields()) | value.get_set_fields()
    elif isinstance(value, CaseMetadata):
        value = vars(value) | {"case": to_builtins(value.case)}
    return msgspec.to_builtins(value, enc_hook=encode_value)


def from_builtins[Value](value: Any, value_type: type[Value]) -> Value:
    """The inverse of `to_builtins`."""
    result: Any = msgspec.convert(value, value_type, dec_hook=decode_value)
    if isinstance(result, CaseMetadata):
        result = dataclasses.replace(result, case=from_builtins(value["case"], Case))
    elif isinstance(result, Case):
        fields = get_case_fields()
        task_values = [
            (name, from_builtins(item, fields.get(name, CaseField()).value_type))
            for name, item in value.items()
            if item is not None and name not in SHARED_FIELDS
        ]
        result = result.replace(task_values=task_values)
    return cast("Value", result)


def compute_digest(value: Any) -> str:
    return hashlib.sha256(ascii(to_builtins(value)).encode()).hexdigest()[:20]


def write_metadata(directory: Path, metadata: CaseMetadata) -> None:
    content = msgspec.json.format(msgspec.json.encode(to_builtins(metadata)))
    write_file_atomically(
        directory / FILE_NAME, content + b"\n", durable=bool(metadata.review.revision)
    )


def _migrate_format_1(metadata: CaseMetadata, table_path: str) -> CaseMetadata:
    """Derives the setting sources and the log, which format 1 lacks, from its undo stacks."""
    default_source: Source = "flag or sheet" if table_path else "flag"
    sources = dict.fromkeys(metadata.case.get_set_fields(), default_source)
    done, undone = [], metadata.review.undone
    for step in metadata.review.done:
        # Corrected contours record their source for each frame.
        names = [key for key in step.restores if " " not in key]
        previous: dict[str, Source] = {name: sources.get(name, "header") for name in names}
        if step.what == _RERUN_STEP_OF_FORMAT_1:
            previous = dict.fromkeys(names, "reviewer")
        done.append(dataclasses.replace(step, sources=previous))
        sources |= dict.fromkeys(
            names, default_source if step.what == _RERUN_STEP_OF_FORMAT_1 else "reviewer"
        )
    log = [LogEntry(s.what, s.at, s.frame, s.revision, old=s.restores) for s in done]
    log += [LogEntry(f"Undid: {s.what}", s.at, s.frame, s.revision, s.restores) for s in undone]
    return dataclasses.replace(
        metadata,
        sources=sources,
        review=dataclasses.replace(metadata.review, done=tuple(done), log=tuple(log)),
        listing=Listing(table_path),
        format_version=FORMAT_VERSION,
    )


def read_record(folder: str | Path) -> CaseMetadata | None:
    """Reads the case.json of one result.

    Args:
        folder: The case's directory, `OUT/<name>`.

    Returns:
        Its metadata, whose `case` holds the settings and edits, or None if it has no case.json.

    Raises:
        UserError: If the file is damaged, or has a newer format.
    """
    path = Path(folder) / FILE_NAME
    try:
        fields = msgspec.json.decode(path.read_text("utf-8-sig"), type=dict)
        if (version := fields.get("format_version", 0)) > FORMAT_VERSION:
            raise UserError(f"{path} has format {version}, which is unknown. Upgrade thv-jax.")
        metadata = from_builtins(fields, CaseMetadata)
        return metadata if version > 1 else _migrate_format_1(metadata, fields.get("sheet", ""))
    except FileNotFoundError, NotADirectoryError:
        return None
    except (msgspec.MsgspecError, TypeError, ValueError, AttributeError) as error:
        raise UserError(f"{path} is damaged ({error}). Restore it from a copy.") from error
