"""Which directory in the output directory of `thv segment` belongs to which job.

A case is identified by its task and its input's content. Its directory's name is only a label.
"""

import contextlib
import dataclasses
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

from thv_jax.errors import UserError
from thv_jax.results.commit import PENDING_DIRECTORY, commit_case, lock_case, recover_case
from thv_jax.results.jobs import Job
from thv_jax.results.publishing import generate_numbered_names
from thv_jax.results.record import (
    FILE_NAME,
    CaseMetadata,
    InputFingerprint,
    Listing,
    read_record,
    to_stored_path,
)

_log = logging.getLogger(__name__)


def has_result(directory: Path) -> bool:
    """Whether a directory holds any command's result."""
    return any((directory / n).exists() for n in ("summary.json", FILE_NAME, PENDING_DIRECTORY))


def update_listing(directory: Path, listing: Listing) -> None:
    """Commits `listing` to the case in `directory`, if that differs from the stored one."""
    if (metadata := read_record(directory)) and metadata.listing != listing:
        with lock_case(directory):
            if metadata := read_record(directory):
                commit_case(directory, dataclasses.replace(metadata, listing=listing))


def _rank_match(
    job: Job, fingerprint: InputFingerprint | None, name: str, metadata: CaseMetadata
) -> tuple[int, ...] | None:
    """How well a case fits a job: lower is better, and None is not at all.

    Several cases may have one input, such as two rows of a case table with different frame ranges.
    """
    has_name, has_path = name == job.name, metadata.input.path == to_stored_path(job.path)
    if fingerprint is None:  # an input that cannot be read has no content to be identified by
        is_same_row = (
            job.case_table_path
            and metadata.listing.sheet
            and (has_path or (has_name and job.owns_name))
        )
        return (2, not has_path, not has_name) if is_same_row else None
    if not metadata.matches_input(fingerprint, metadata.task):
        return None
    return (
        metadata.input.digest != fingerprint.digest,
        not (has_name and job.owns_name),
        not has_path,
        metadata.listing.is_removed,
        not metadata.review.signed,
        not metadata.review.done,
        not has_name,
    )


class CaseDirectories:
    """Assigns directories to one command's jobs. An unreadable input's fingerprint is None.

    Construct it and call `apply_case_table` under the cohort's lock.
    """

    def __init__(
        self,
        output_directory: Path,
        task: str,
        jobs: Sequence[Job],
        fingerprints: Sequence[InputFingerprint | None],
    ) -> None:
        self._output_directory, self._task, self._jobs = output_directory, task, jobs
        self._metadata_by_name: dict[str, CaseMetadata] = {}
        for directory in filter(has_result, sorted(output_directory.glob("[!.]*"))):
            with contextlib.suppress(UserError):  # a damaged result stops only its own case
                recover_case(directory)
                if (metadata := read_record(directory)) and metadata.task == task:
                    self._metadata_by_name[directory.name] = metadata
        self._names = self._match_cases(fingerprints)
        self._requested_names = {job.name.casefold() for job in jobs if job.sequence}
        # A case table that has been renamed or moved is recognised by its cases.
        previous_tables = {
            self._metadata_by_name[name].listing.sheet for name in self._names.values()
        }
        self.sheets = {job.case_table_path for job in jobs if job.case_table_path}
        if self.sheets:
            self.sheets |= {
                case_table_path
                for case_table_path in previous_tables
                if case_table_path and not Path(case_table_path).exists()
            }

    def _match_cases(self, fingerprints: Sequence[InputFingerprint | None]) -> dict[int, str]:
        """The name of each job's existing case, by the job's index. No two jobs share a case."""
        names_by_key: dict[str, list[str]] = {}
        for name, metadata in self._metadata_by_name.items():
            for key in (metadata.input.digest, metadata.input.path, f"name {name}"):
                names_by_key.setdefault(key, []).append(name)
        candidates = []
        for index, (job, fingerprint) in enumerate(zip(self._jobs, fingerprints, strict=True)):
            keys = (
                fingerprint.digest if fingerprint else "",
                to_stored_path(job.path),
                f"name {job.name}",
            )
            for name in {name for key in keys for name in names_by_key.get(key, ())}:
                if rank := _rank_match(job, fingerprint, name, self._metadata_by_name[name]):
                    candidates.append((rank, index, name))
        indices: dict[str, int] = {}
        names: dict[int, str] = {}
        for _, index, name in sorted(candidates):
            if index not in names and name not in indices:
                names[index], indices[name] = name, index
        return names

    def get_directory(self, index: int) -> Path | None:
        """The directory of the case that the job at `index` had when the command started."""
        return self._output_directory / self._names[index] if index in self._names else None

    def apply_case_table(self) -> None:
        """Renames cases after their rows, and marks those whose rows have been removed."""
        matched = set(self._names.values())
        for name, metadata in self._metadata_by_name.items():
            if metadata.listing.sheet in self.sheets and name not in matched:
                listing = dataclasses.replace(metadata.listing, is_removed=True)
                update_listing(self._output_directory / name, listing)
        movable = {
            name.casefold(): name
            for name, metadata in self._metadata_by_name.items()
            if name in matched
            or metadata.listing.sheet in self.sheets
            or metadata.listing.is_removed
        }
        renamed_jobs = [
            (index, job)
            for index, job in enumerate(self._jobs)
            # The name of a row with an error may be invalid, or another row's.
            if job.owns_name and not job.error and self._names.get(index) != job.name
        ]
        # All target names are freed first, since two rows may have swapped theirs.
        for _, job in renamed_jobs:
            if conflicting_name := movable.get(job.name.casefold()):
                free_name = next(
                    name
                    for name in generate_numbered_names(f"{conflicting_name}_replaced")
                    if not (self._output_directory / name).exists()
                    if name.casefold() not in self._requested_names
                )
                self._rename_case(conflicting_name, free_name)
                if conflicting_name not in matched:
                    _log.warning(
                        "%s now names another input. Its case is in %s.",
                        conflicting_name,
                        free_name,
                    )
        for index, job in renamed_jobs:
            if index in self._names and not (self._output_directory / job.name).exists():
                self._rename_case(self._names[index], job.name)

    def _rename_case(self, old_name: str, new_name: str) -> None:
        with lock_case(self._output_directory / old_name):
            (self._output_directory / old_name).replace(self._output_directory / new_name)
        self._names = {i: new_name if n == old_name else n for i, n in self._names.items()}

    def _iterate_candidates(self, index: int) -> Iterator[Path]:
        """The directories that the job at `index` may use, best first."""
        job, existing = self._jobs[index], self.get_directory(index)
        if job.owns_name:
            if existing and existing.name != job.name:
                return
            yield self._output_directory / job.name
            return
        if existing:
            yield existing
        reserved = {name.casefold() for name in self._names.values()}
        reserved |= self._requested_names - {job.name.casefold()}
        for name in generate_numbered_names(job.name):
            if name.casefold() not in reserved:
                yield self._output_directory / name

    def find_directory(self, index: int, fingerprint: InputFingerprint) -> Path:
        """The directory that holds this job's case, or else a free one.

        Another process may take a free one, so repeat the call under that directory's lock.
        """
        job = self._jobs[index]
        for directory in self._iterate_candidates(index):
            metadata = read_record(directory)
            if (
                metadata.matches_input(fingerprint, self._task)
                if metadata
                else not has_result(directory)
            ):
                return directory
        raise self.make_name_error(job)

    def make_name_error(self, job: Job) -> UserError:
        return UserError(
            f"{self._output_directory / job.name} holds the results of another input. Choose "
            "another name, or another --out."
        )
