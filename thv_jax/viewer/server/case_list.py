"""The cases in a directory of results: their list, and those that are open."""

import collections
import concurrent.futures
import os
import threading
from pathlib import Path

from thv_jax.errors import UserError
from thv_jax.results.cohort import CohortEntry, list_cohort, migrate_legacy_index, read_entry
from thv_jax.results.commit import is_stale
from thv_jax.viewer.server.background_writer import BackgroundWriter
from thv_jax.viewer.server.session import Session

_MAX_OPEN_CASES = 4  # each holds a temporary file as large as its predictions
_UNFINISHED_STATES = ("not reviewed", "in review")


class CaseList:
    """The cases in `output_directory`: the `--out` of `thv segment`, or one case in it."""

    def __init__(self, output_directory: Path) -> None:
        self.single_case_directory = (
            output_directory.resolve() if read_entry(output_directory) else None
        )
        self.output_directory = (
            self.single_case_directory.parent
            if self.single_case_directory
            else output_directory.resolve()
        )
        self._sessions = collections.OrderedDict[Path, Session]()
        self._lock, self._directories = threading.Lock(), dict[str, Path]()
        self._is_writable = os.access(self.output_directory, os.W_OK)
        if self._is_writable:
            migrate_legacy_index(self.output_directory)
        self.list_entries()
        if not self._directories:
            nested_directory = next(
                (path.parents[1] for path in sorted(output_directory.glob("*/*/case.json"))), None
            )
            remedy = (
                f"one of its folders, such as {nested_directory}"
                if nested_directory
                else "the --out of thv segment"
            )
            raise UserError(f"{output_directory} holds no results. Give {remedy}.")
        self.writer, self._warmup_executor = (
            BackgroundWriter(),
            concurrent.futures.ThreadPoolExecutor(1),
        )
        self.schedule_refresh()  # the last server may have been killed

    def schedule_refresh(self) -> None:
        """Has the writer update every stale case, and cohort.csv."""
        cases = [(e.directory, e.record) for e in self.list_entries() if e.directory and e.record]
        directories = [directory for directory, metadata in cases if is_stale(directory, metadata)]
        if not directories and self._is_writable and not self.single_case_directory:
            directories = [directory for directory, _ in cases[:1]]  # any case updates the table
        for directory in directories:
            self.writer.schedule_write(directory, delay_s=0)

    def close(self) -> None:
        """Waits for the background threads. Python aborts if it exits while one is inside JAX."""
        self._warmup_executor.shutdown(cancel_futures=True)
        self.writer.close()

    def list_entries(self) -> list[CohortEntry]:
        """The rows of cohort.csv, as the case directories are now."""
        entries = (
            list(filter(None, [read_entry(self.single_case_directory)]))
            if self.single_case_directory
            else list_cohort(self.output_directory)
        )
        self._directories = {entry.name: entry.directory for entry in entries if entry.directory}
        return entries

    def find_directory(self, name: str) -> Path | None:
        """Names are looked up and never joined to a path, so no other directory can be reached."""
        if not (name in self._directories and self._directories[name].is_dir()):
            self.list_entries()
        return self._directories.get(name)

    def find_next_unfinished(self, name: str | None = None) -> str | None:
        """The first case after `name` that awaits sign-off. The search wraps around."""
        entries = self.list_entries()
        start = next((i + 1 for i, e in enumerate(entries) if e.directory and e.name == name), 0)
        unfinished = (e for e in entries[start:] + entries[:start] if e.state in _UNFINISHED_STATES)
        return next((entry.name for entry in unfinished if entry.name != name), None)

    def format_remark(self, entry: CohortEntry) -> str:
        """The text below an entry's state in the list."""
        if not (entry.record and entry.directory):
            return entry.error or "To edit it, run its thv segment command again."
        remarks = [entry.error, str(self.writer.get_status(entry.directory)["error"] or "")]
        if signed := entry.record.review.signed:
            signature = f"{signed.reader}, {signed.at[:10]}"
            failure = f"The rerun failed. The result signed by {signature} is kept."
            remarks.insert(0, failure if entry.status == "failed" else signature)
        if not Path(entry.record.input.path).exists():
            remarks.append("Its source has moved, so only its previews are shown.")
        return " ".join(filter(None, remarks))

    def get_session(self, directory: Path) -> Session:
        with self._lock:
            if directory not in self._sessions:
                self._sessions[directory] = session = Session(directory)
                self._warmup_executor.submit(session.task.prepare_edits)
            self._sessions.move_to_end(directory)
            if len(self._sessions) > _MAX_OPEN_CASES:
                self._sessions.popitem(last=False)
            return self._sessions[directory]
