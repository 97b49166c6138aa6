"""Rewrites a case's masks, tables and report in the background, once its reviewer pauses."""

import logging
import threading
import time
from pathlib import Path

from thv_jax.errors import explain_error
from thv_jax.results.cohort import write_cohort
from thv_jax.viewer.report.stored_result import refresh_case

_log = logging.getLogger(__name__)
_DEBOUNCE_S = 1.5  # edits come in bursts, and a long case takes seconds to write


class _SupersededError(Exception):
    """The case has been edited again, so the files that are being written are out of date."""


class BackgroundWriter:
    """A background thread that brings cases' files up to date with their case.json.

    An edit is safe once it is in case.json. If the server is killed, the next one writes the rest.
    """

    def __init__(self) -> None:
        self._deadlines: dict[Path, float] = {}
        self._current_directory: Path | None = None
        self._errors: dict[Path, str] = {}
        self._condition, self._is_closed = threading.Condition(), False
        self._thread = threading.Thread(target=self._process_queue, daemon=True)
        self._thread.start()

    def schedule_write(self, directory: Path, delay_s: float = _DEBOUNCE_S) -> None:
        with self._condition:
            self._deadlines[directory] = time.monotonic() + delay_s
            self._condition.notify_all()

    def get_status(self, directory: Path) -> dict[str, object]:
        with self._condition:
            is_pending = directory in self._deadlines or directory == self._current_directory
            return {
                "writing": is_pending,
                "error": None if is_pending else self._errors.get(directory),
            }

    def is_busy(self) -> bool:
        return bool(self._deadlines or self._current_directory)

    def flush(self) -> list[str]:
        """Writes all that is waiting, tries again what has failed, and returns what still fails."""
        with self._condition:
            self._deadlines = dict.fromkeys([*self._deadlines, *self._errors], 0.0)
            self._condition.notify_all()
            self._condition.wait_for(lambda: not self.is_busy())
            return list(self._errors.values())

    def close(self) -> None:
        """Stops the thread, once it has finished the case that it is writing."""
        with self._condition:
            self._is_closed = True
            self._condition.notify_all()
        self._thread.join()

    def _wait_for_next_case(self) -> Path | None:
        with self._condition:
            while not self._is_closed:
                directory = min(self._deadlines, key=self._deadlines.__getitem__, default=None)
                if directory and self._deadlines[directory] <= time.monotonic():
                    del self._deadlines[directory]
                    self._current_directory = directory
                    return directory
                self._condition.wait(
                    self._deadlines[directory] - time.monotonic() if directory else None
                )
            return None

    def _raise_if_superseded(self) -> None:
        if self._current_directory in self._deadlines:
            raise _SupersededError

    def _write_case(self, directory: Path) -> None:
        try:
            refresh_case(directory, self._raise_if_superseded)
        finally:
            if (
                directory not in self._deadlines
            ):  # after an error too, so that no outdated row stays
                write_cohort(directory.parent)

    def _process_queue(self) -> None:
        while directory := self._wait_for_next_case():
            message = ""
            try:
                self._write_case(directory)
            except _SupersededError:
                pass
            except Exception as error:
                cause = explain_error(error) or error
                message = f"The edits are saved, but the other files are out of date: {cause}"
                _log.warning("%s", message, exc_info=not explain_error(error))
            with self._condition:
                self._errors.pop(directory, None)
                self._errors |= {directory: message} if message else {}
                self._current_directory = None
                self._condition.notify_all()
