"""The cases in an output directory, from which cohort.csv and the review list are both made.

Everything about a case comes from its own directory. An input that has failed before it had one is
listed in cohort.json, which also has the digest of cohort.csv, to detect a user's changes to it.
"""

import codecs
import dataclasses
import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path, PurePath
from typing import Any

import filelock
import msgspec
from natsort import natsorted

from thv_jax.errors import UserError
from thv_jax.io.files import compute_file_digest, get_output_manifest_path, read_json, write_json
from thv_jax.results.case_directories import update_listing
from thv_jax.results.commit import is_stale
from thv_jax.results.publishing import (
    create_lock,
    create_staging_directory,
    generate_numbered_names,
    make_conflict_error,
)
from thv_jax.results.record import FILE_NAME, CaseMetadata, Listing, read_record
from thv_jax.results.tables import Row, list_columns, write_csv

TABLE_NAME = "cohort.csv"
_INDEX_NAME = "cohort.json"
_LEGACY_INDEX_NAME = ".thv-roster.json"  # of release 0.4.0
_FIRST_COLUMNS = ("name", "status", "error")
_PATH_COLUMNS = ("source", "settings_contours")  # release 0.4.0 wrote whole paths in them


@dataclasses.dataclass(frozen=True)
class FailedInput:
    """An input that has failed and has no case directory."""

    name: str
    path: str
    listing: Listing


@dataclasses.dataclass(frozen=True)
class _Index:
    failed_inputs: tuple[FailedInput, ...] = ()
    table_digests: tuple[str, ...] = ()  # two, since the index is written before the table


@dataclasses.dataclass(frozen=True)
class CohortEntry:
    """A row of cohort.csv and of the review list."""

    name: str
    status: str  # done, partial, failed, or updating while its files lag behind its edits
    error: str = ""
    listing: Listing = dataclasses.field(default_factory=Listing)
    summary: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # no outdated numbers
    directory: Path | None = None
    record: CaseMetadata | None = None  # release 0.3.0 wrote none

    @property
    def state(self) -> str:
        """A `Review.state`, "failed" or "earlier release"."""
        if self.status == "failed":
            return "failed"
        return self.record.review.state if self.record else "earlier release"


def remove_directory_names(message: str, paths: Iterable[str | Path]) -> str:
    """`message` with every path reduced to its file name.

    Only for `paths` and the files beside them can a directory name contain spaces.
    """
    variants = (form for path in paths if path for form in (Path(path), Path(path).resolve()))
    parents = {f"{parent}/" for form in variants for parent in form.parents if parent.name}
    for parent in sorted(parents, key=len, reverse=True):
        message = message.replace(parent, "")
    return re.sub(r"[^\s'\"(]*/(?=\S)", "", message)


def _to_text(name: str) -> str:
    return name.encode(errors="replace").decode()  # a file name may be any bytes


def read_entry(directory: Path) -> CohortEntry | None:
    """The entry of the case in `directory`, or None if there is no case."""
    name, summary_path = _to_text(directory.name), directory / "summary.json"
    try:
        metadata = read_record(directory)
        summary = read_json(summary_path) if summary_path.is_file() else {}
        is_outdated = metadata and (not summary or is_stale(directory, metadata))
    except UserError as error:
        message = remove_directory_names(str(error), [summary_path])
        return CohortEntry(name, "failed", message, directory=directory)
    if not metadata:  # other commands' summaries have no input_id
        entry = CohortEntry(name, "done", summary=summary, directory=directory)
        return entry if "input_id" in summary else None
    listing, paths = metadata.listing, [metadata.input.path]
    status, error_text = "partial" if metadata.error else "done", metadata.error
    if listing.failure or is_outdated:
        status, error_text = "failed" if listing.failure else "updating", listing.failure
        summary = {"task": metadata.task, "source": metadata.input.path}
    error_text = remove_directory_names(error_text, paths) if error_text else ""
    return CohortEntry(name, status, error_text, listing, summary, directory, metadata)


def list_cohort(output_directory: Path) -> list[CohortEntry]:
    """Every case and failed input: case table rows in order, and then the others by name."""
    directories = (path for path in output_directory.glob("[!.]*") if path.is_dir())
    entries = [e for e in map(read_entry, directories) if e and not e.listing.is_removed]
    entries += [
        CohortEntry(item.name, "failed", item.listing.failure, item.listing, {"source": item.path})
        for item in _read_index(output_directory).failed_inputs
    ]

    def get_sort_key(entry: CohortEntry) -> tuple[Any, ...]:
        table_path, row_index = entry.listing.sheet, entry.listing.row_index
        return not table_path, table_path, row_index, not entry.directory, entry.name.casefold()

    return natsorted(entries, key=get_sort_key)


def _flatten_value(name: str, value: Any) -> Row:
    """A summary's value as cells: one for each key of a mapping, and one for a list."""
    if isinstance(value, dict):
        return {
            k: v
            for key, item in value.items()
            for k, v in _flatten_value(f"{name}_{key}", item).items()
        }
    if isinstance(value, list):
        are_strings = all(isinstance(item, str) for item in value)
        return {name: " ".join(value) if are_strings else json.dumps(value, ensure_ascii=False)}
    return {name: PurePath(value).name if name in _PATH_COLUMNS and value else value}


def _flatten_summary(summary: Mapping[str, Any]) -> Row:
    row: Row = {}
    for name, value in summary.items():
        if name == "spacing_mm":  # a number that a spreadsheet can use
            row["spacing_mm"], row["column_spacing_mm"] = value or (None, None)
        elif name != "name":
            row |= _flatten_value(name, value)
    return row


def _build_table(entries: Sequence[CohortEntry]) -> tuple[list[Row], list[str]]:
    """The table's rows and its columns."""
    results = [_flatten_summary(entry.summary) for entry in entries]
    result_columns = dict.fromkeys((*_FIRST_COLUMNS, *list_columns(results)))
    user_cells = [
        {
            f"sheet_{key}" if key in result_columns else key: text
            for key, text in e.listing.columns.items()
        }
        for e in entries
    ]
    rows = [
        {"name": entry.name, "status": entry.status, "error": entry.error, **cells, **result}
        for entry, cells, result in zip(entries, user_cells, results, strict=True)
    ]
    return rows, list(dict.fromkeys((*_FIRST_COLUMNS, *list_columns(user_cells), *result_columns)))


def lock_cohort(output_directory: Path) -> filelock.BaseFileLock:
    """Held while cases are renamed or the table is written. Take it before any case's lock."""
    return create_lock(output_directory, TABLE_NAME)


def _read_index(output_directory: Path) -> _Index:
    path = output_directory / _INDEX_NAME
    try:
        return msgspec.convert(read_json(path), _Index) if path.exists() else _Index()
    except msgspec.ValidationError as error:
        raise UserError(f"{path} is damaged ({error}). Remove it.") from error


def _write_index(output_directory: Path, index: _Index) -> None:
    write_json(output_directory / _INDEX_NAME, msgspec.to_builtins(index))


def migrate_legacy_index(output_directory: Path) -> None:
    """Moves what release 0.4.0 stored in hidden files into each case.json and into cohort.json."""
    path = output_directory / _LEGACY_INDEX_NAME
    manifest_path = get_output_manifest_path(output_directory, "cohort")
    if not path.exists():
        return
    with lock_cohort(output_directory):
        if not path.exists():
            return
        entries, failed_inputs = read_json(path)["entries"], []
        succeeded = {e["name"] for e in entries if not (e["failed"] or e["dropped"])}
        for row_index, entry in enumerate(entries):
            table_path, directory = entry["sheet"], output_directory / entry["name"]
            failure = remove_directory_names(
                entry["error"], [entry["source"], table_path, directory]
            )
            listing = Listing(
                table_path,
                row_index * bool(table_path),
                entry["columns"],
                entry["dropped"],
                failure * entry["failed"],
            )
            is_shadowed = entry["name"] in succeeded and (entry["failed"] or entry["dropped"])
            if (
                (directory / FILE_NAME).exists()
                and not is_shadowed
                and (table_path or not entry["failed"])
            ):
                update_listing(directory, listing)
            elif entry["failed"]:
                failed_inputs.append(FailedInput(entry["name"], entry["source"], listing))
        digests = read_json(manifest_path).get(TABLE_NAME, []) if manifest_path.exists() else []
        _write_index(output_directory, _Index(tuple(failed_inputs), tuple(digests)))
        path.unlink()
        manifest_path.unlink(missing_ok=True)


def replace_failed_inputs(
    output_directory: Path, new: Sequence[FailedInput], was_retried: Callable[[FailedInput], bool]
) -> None:
    """Adds the `new` failed inputs, and removes the earlier ones for which `was_retried`."""
    with lock_cohort(output_directory):
        index = _read_index(output_directory)
        failed_inputs = (*(item for item in index.failed_inputs if not was_retried(item)), *new)
        if failed_inputs != index.failed_inputs:
            _write_index(output_directory, dataclasses.replace(index, failed_inputs=failed_inputs))


def _protect_table(table: Path, known_digests: Sequence[str]) -> None:
    """Raises if `table` is the user's. If that cannot be determined, it makes a backup."""
    header = ",".join(_FIRST_COLUMNS).encode()
    if known_digests or not table.read_bytes().removeprefix(codecs.BOM_UTF8).startswith(header):
        raise make_conflict_error(table, is_generated=bool(known_digests))
    copies = (table.with_stem(name) for name in generate_numbered_names("cohort_earlier"))
    table.copy(next(path for path in copies if not path.exists()))


def write_cohort(output_directory: Path) -> None:
    """Brings cohort.csv up to date with the case directories."""
    migrate_legacy_index(output_directory)
    table = output_directory / TABLE_NAME
    with lock_cohort(output_directory), create_staging_directory(output_directory) as staging:
        # Without a byte order mark, Excel assumes the locale's code page.
        write_csv(staging / TABLE_NAME, *_build_table(list_cohort(output_directory)), "utf-8-sig")
        index, new_digest = _read_index(output_directory), compute_file_digest(staging / TABLE_NAME)
        old_digest = compute_file_digest(table) if table.exists() else new_digest
        if old_digest not in (*index.table_digests, new_digest):
            _protect_table(table, index.table_digests)
        if not {old_digest, new_digest} <= set(index.table_digests):
            digests = tuple(dict.fromkeys((old_digest, new_digest)))
            _write_index(output_directory, dataclasses.replace(index, table_digests=digests))
        if old_digest != new_digest or not table.exists():
            (staging / TABLE_NAME).replace(table)
