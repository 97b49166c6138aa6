"""`thv segment`: writes masks, measurements and a report for each input sequence.

Each sequence goes through three steps: prediction, measurement, and writing the result files.
A sequence whose result is up to date is skipped.
"""

import contextlib
import dataclasses
import logging
import threading
from collections.abc import Iterator, Sequence
from concurrent import futures
from importlib import metadata
from pathlib import Path
from typing import Any

import filelock

from thv_jax.errors import UserError, explain_error
from thv_jax.io.csv_table import normalise_heading
from thv_jax.io.files import read_json
from thv_jax.io.frame_store import PROBABILITY, FrameStore
from thv_jax.io.scene_cuts import SceneCutDetector
from thv_jax.io.sequence import ImageSequence, Loader
from thv_jax.models.store import Model
from thv_jax.results import cohort, rerun
from thv_jax.results.case import Case
from thv_jax.results.case_directories import CaseDirectories, has_result, update_listing
from thv_jax.results.commit import commit_case, is_intact, is_stale, lock_case
from thv_jax.results.jobs import Job, create_input_jobs, create_table_jobs
from thv_jax.results.measurement import Measurement
from thv_jax.results.precedence import resolve_settings
from thv_jax.results.publishing import create_lock, create_staging_directory
from thv_jax.results.record import (
    CaseMetadata,
    InputFingerprint,
    Listing,
    compute_digest,
    read_record,
    to_stored_path,
)
from thv_jax.results.traces import SequencePredictions
from thv_jax.task import task_named
from thv_jax.viewer.report.stored_result import (
    read_matching_predictions,
    read_predictions,
    refresh_case,
    write_results,
)

_log = logging.getLogger(__name__)
_PATIENT_COLUMNS = ("patient", "patient_id")  # columns that keep a patient in one training split
# Much of a short sequence's work uses one core, so a second sequence runs beside it. More would
# only wait for Python's interpreter lock.
_WORKER_COUNT = 2


@dataclasses.dataclass(frozen=True, init=False)
class Options(Case):
    """The settings for every sequence of one call, and the optional files to write.

    Args:
        save: Any of "probabilities", "seg" (a DICOM Segmentation), "gif" and "mp4".
        **values: Any field of `Case`, such as `spacing_mm` or `frame_range`.

    Raises:
        TypeError: If a keyword is neither `save` nor a field of `Case`.
    """

    save: frozenset[str] = frozenset()


@dataclasses.dataclass
class Outcome:
    """Each finished sequence's directory and summary, and the errors of the others."""

    summaries: dict[Path, dict[str, Any]] = dataclasses.field(default_factory=dict)
    errors: list[UserError] = dataclasses.field(default_factory=list)
    unchanged: set[Path] = dataclasses.field(default_factory=set)  # results that were up to date


def segment(
    inputs: Sequence[str | Path], model: Model, out: str | Path, options: Options | None = None
) -> Outcome:
    """Segments and measures every sequence in `inputs`. A failed one does not stop the others.

    Args:
        inputs: DICOM files, images, stacks, videos, directories of images or study directories.
        model: The result of `load_model` or `load_ensemble`.
        out: The output directory, which gets `<name>/` for each sequence, and cohort.csv.
        options: The settings for all sequences, and the optional files to save.

    Returns:
        The summary of each finished sequence, and the errors of the others.

    Raises:
        UserError: If `options` do not apply to the model's task, or `out` is a file.
    """
    paths = list(map(Path, inputs))
    options = _validate_options(options or Options(), model.task)
    jobs = create_input_jobs(paths, task_named(model.task).imaging, options)
    return _Command(model, Path(out), options.save, jobs, paths).run()


def segment_cases(
    sheet: str | Path, model: Model, out: str | Path, options: Options | None = None
) -> Outcome:
    """Segments and measures every row of a case table.

    Args:
        sheet: A CSV file with the columns in docs/cohorts.md.
        model: The result of `load_model` or `load_ensemble`.
        out: The output directory.
        options: The defaults for empty cells, and the optional files to save.

    Returns:
        The summary of each finished row, and the errors of the others.

    Raises:
        UserError: If `sheet` cannot be read, or `options` do not apply to the model's task.
    """
    options = _validate_options(options or Options(), model.task)
    jobs = create_table_jobs(Path(sheet), task_named(model.task).imaging, options)
    return _Command(model, Path(out), options.save, jobs, [job.path for job in jobs]).run()


@contextlib.contextmanager
def stored_traces(directory: str | Path) -> Iterator[SequencePredictions[Any]]:
    """Opens a result's stored predictions, so that they can be measured again.

    Args:
        directory: The case's directory, `OUT/<name>`.

    Yields:
        The predictions, which are valid until the block ends.

    Raises:
        UserError: If the stored predictions are damaged.
    """
    with FrameStore() as store:
        yield read_predictions(Path(directory), store)


def _validate_options(options: Options, task_name: str) -> Options:
    """Raises if `options` has a setting that the task does not read."""
    task = task_named(task_name)
    if options.frame_spacing_mm and "frame_spacing_mm" not in task.case_fields:
        _log.warning("--frame_spacing_mm is for pullbacks, so a %s model ignores it.", task_name)
        options = dataclasses.replace(options, frame_spacing_mm=None, frame_spacing_per=None)
    task.validate_case_fields(options, task_name)
    if "probabilities" in options.save and not task.gives_probabilities:
        raise UserError(
            f"A {task_name} model gives no probabilities. Leave out --save=probabilities."
        )
    return options


@dataclasses.dataclass(frozen=True)
class _JobResult:
    directory: Path | None  # None if the job has failed
    error: str = ""


class _Command:
    """Runs one command's jobs. Several processes that run the same command divide them by locks."""

    def __init__(
        self,
        model: Model,
        output_directory: Path,
        save: frozenset[str],
        jobs: list[Job],
        inputs: Sequence[Path],
    ) -> None:
        if output_directory.exists() and not output_directory.is_dir():
            raise UserError(f"{output_directory} is a file. Choose a folder for the results.")
        model.spec.build_network()  # one that is not registered would fail on every frame
        self._model, self._output_directory, self._save = model, output_directory, save
        self._task, self._inputs = task_named(model.task), set(map(to_stored_path, inputs))
        self._versions = {
            "tool_version": metadata.version("thv-jax"),
            "model_id": model.compute_digest(),
        }
        self._unchanged: set[Path] = set()
        # A single input takes no job lock, so that its failure creates no directory.
        self._is_single_input = len(jobs) == 1 and not jobs[0].case_table_path
        self._interrupted = threading.Event()
        with futures.ThreadPoolExecutor(_WORKER_COUNT) as pool:
            self._jobs, self._fingerprints = zip(*pool.map(_fingerprint_input, jobs), strict=True)
        cohort.migrate_legacy_index(output_directory)
        with (
            cohort.lock_cohort(output_directory)
            if output_directory.exists()
            else contextlib.nullcontext()
        ):
            self._directories = CaseDirectories(
                output_directory, model.task, self._jobs, self._fingerprints
            )
            self._directories.apply_case_table()

    def run(self) -> Outcome:
        # Jobs that another process is working on are deferred, and then waited for.
        results = [
            result or self._attempt_locked(index, wait=True)
            for index, result in enumerate(self._attempt_free_jobs())
        ]
        directories = (result.directory for result in results if result.directory)
        outcome = Outcome(
            {directory: read_json(directory / "summary.json") for directory in directories},
            [UserError(result.error) for result in results if result.error],
            self._unchanged,
        )
        try:
            self._update_cohort(results)
        except (UserError, OSError) as error:
            outcome.errors.append(explain_error(error) or UserError(error))
        return outcome

    def _update_cohort(self, results: Sequence[_JobResult]) -> None:
        """Records the failures, and writes the table."""
        if self._is_single_input and not results[0].directory and not self._is_new_input():
            return
        failed_inputs = []
        for index, (job, result) in enumerate(zip(self._jobs, results, strict=True)):
            if result.directory:
                continue
            directory = self._directories.get_directory(index)
            contours = job.case.contours.source if job.case.contours else job.contours_path
            paths = (
                job.path,
                job.case_table_path,
                contours or "",
                (directory or self._output_directory / job.name) / "file",
            )
            listing = dataclasses.replace(
                self._make_listing(index, read_record(directory) if directory else None),
                failure=cohort.remove_directory_names(result.error, paths),
            )
            if directory:
                update_listing(directory, listing)
            else:
                failed_inputs.append(
                    cohort.FailedInput(job.name, to_stored_path(job.path), listing)
                )
        cohort.replace_failed_inputs(self._output_directory, failed_inputs, self._was_retried)
        for entry in cohort.list_cohort(
            self._output_directory
        ):  # a review server may have been killed
            if entry.directory and entry.status == "updating":
                try:
                    refresh_case(entry.directory)
                except (UserError, OSError) as error:
                    _log.warning("%s is out of date: %s", entry.directory, explain_error(error))
        cohort.write_cohort(self._output_directory)

    def _is_new_input(self) -> bool:
        """Whether the failure of a command's only input should get a row in the table.

        A mistyped path is not a case, and an input that already has a result keeps that result.
        """
        all_metadata = (entry.record for entry in cohort.list_cohort(self._output_directory))
        has_path = to_stored_path(self._jobs[0].path) in {r.input.path for r in all_metadata if r}
        return self._jobs[0].path.exists() and not (has_path or self._directories.get_directory(0))

    def _was_retried(self, failed: cohort.FailedInput) -> bool:
        """Whether this command has tried the same input, or the same row of a case table."""
        paths = map(str, (failed.path, *Path(failed.path).parents))
        if failed.listing.sheet in self._directories.sheets or not self._inputs.isdisjoint(paths):
            return True
        return bool(failed.listing.sheet) and any(
            job.owns_name and job.name == failed.name for job in self._jobs
        )

    def _attempt_free_jobs(self) -> list[_JobResult | None]:
        """Each job's result, or None if another process has its lock."""

        def attempt_job(index: int) -> _JobResult | None:
            with contextlib.suppress(filelock.Timeout):
                return self._attempt_locked(index, wait=False)
            return None

        first = attempt_job(0)  # alone, so that the networks are compiled only once
        with futures.ThreadPoolExecutor(_WORKER_COUNT) as pool:
            try:
                return [first, *pool.map(attempt_job, range(1, len(self._jobs)))]
            except BaseException:
                self._interrupted.set()
                raise

    def _stop_if_interrupted(self) -> None:
        """Ends a job at its next frame. Ctrl-C itself reaches only the main thread."""
        if self._interrupted.is_set():
            raise futures.CancelledError

    def _attempt_locked(self, index: int, wait: bool) -> _JobResult:
        key = f"{self._jobs[index].name}/{self._jobs[index].path.resolve()}"
        with (
            contextlib.nullcontext()
            if self._is_single_input
            else create_lock(self._output_directory, key, wait)
        ):
            return self._run_job(index)

    def _run_job(self, index: int) -> _JobResult:
        """Runs the job at `index`. A `UserError` goes into its result, and stops no other job."""
        job, fingerprint = self._jobs[index], self._fingerprints[index]
        if job.error or not (job.sequence and fingerprint):
            return _JobResult(None, job.error)
        try:
            result = None
            while not result:  # another process has changed the directory meanwhile
                directory = self._directories.find_directory(index, fingerprint)
                if read_record(directory):
                    result = self._update_case(index, job.sequence, fingerprint, directory)
                else:
                    result = self._create_case(index, job.sequence, fingerprint)
        except Exception as error:
            if not (user_error := explain_error(error)):
                raise
            message = (
                str(user_error) if str(job.path) in str(user_error) else f"{job.path}: {user_error}"
            )
            return _JobResult(None, message)
        return result

    def _make_listing(self, index: int, old: CaseMetadata | None) -> Listing:
        """A job without a case table keeps its case's row and columns."""
        job = self._jobs[index]
        if job.case_table_path:
            return Listing(job.case_table_path, index, dict(job.columns))
        if old and not old.listing.is_removed:
            return dataclasses.replace(old.listing, failure="")
        return Listing()

    def _make_metadata(
        self,
        index: int,
        sequence: ImageSequence,
        fingerprint: InputFingerprint,
        old: CaseMetadata | None,
    ) -> CaseMetadata:
        """The metadata that the job at `index` requests, with the history of `old`."""
        job, listing = self._jobs[index], self._make_listing(index, old)
        settings = resolve_settings(
            job, rerun.renumber_case(old, fingerprint) if old else Case(), old
        )
        case = settings.case
        if names := sorted(case.get_set_fields().keys() - job.case.get_set_fields().keys()):
            _log.info("%s keeps the %s of its case.json.", job.path, ", ".join(names))
        self._task.validate_case_fields(case, self._model.task)
        case.validate(sequence, self._task.imaging)
        sequence.header.validate_frame_spacing(
            job.case.frame_spacing_mm, case.frame_spacing_per, sequence.path
        )
        patients = (
            text
            for key, text in listing.columns.items()
            if normalise_heading(key) in _PATIENT_COLUMNS
        )
        metadata = CaseMetadata(
            fingerprint,
            self._model.task,
            case,
            traced="",
            save=tuple(sorted(self._save.union(old.save if old else ()))),
            patient=next(patients, old.patient if old and not job.case_table_path else ""),
            versions=self._versions,
            told=settings.supplied_digests,
            sources=settings.sources,
            listing=listing,
        )
        prediction_inputs = _get_prediction_inputs(metadata)
        if not old:
            return dataclasses.replace(metadata, traced=compute_digest(prediction_inputs))
        prediction_digest = (
            old.traced
            if prediction_inputs == _get_prediction_inputs(old)
            else compute_digest(prediction_inputs)
        )
        return dataclasses.replace(
            metadata, traced=prediction_digest, error=old.error, review=old.review
        )

    def _create_store(self, metadata: CaseMetadata) -> FrameStore:
        existing_parent = next(
            p
            for p in (self._output_directory, *self._output_directory.absolute().parents)
            if p.is_dir()
        )
        return FrameStore(
            existing_parent, () if "probabilities" in metadata.save else (PROBABILITY,)
        )

    def _create_case(
        self, index: int, sequence: ImageSequence, fingerprint: InputFingerprint
    ) -> _JobResult | None:
        """Segments a new input. Returns None if another process has created its case meanwhile."""
        job, metadata = self._jobs[index], self._make_metadata(index, sequence, fingerprint, None)
        with self._create_store(metadata) as store:
            predictions = self._predict_sequence(sequence, metadata.case, store)
            measurement = self._task.measure(predictions, metadata.case)
            case = measurement.case or metadata.case
            metadata = dataclasses.replace(
                metadata, case=case, error=_describe_unreadable_frames(predictions)
            )
            while True:
                directory = self._directories.find_directory(index, fingerprint)
                with lock_case(directory):
                    if existing := read_record(directory):
                        if existing.matches_input(fingerprint, metadata.task):
                            return None
                    elif has_result(directory):
                        if job.owns_name:
                            raise self._directories.make_name_error(job)
                    else:
                        return self._commit(directory, predictions, measurement, metadata, sequence)

    def _update_case(
        self, index: int, sequence: ImageSequence, fingerprint: InputFingerprint, directory: Path
    ) -> _JobResult | None:
        """Reruns an existing case. Returns None if `directory` no longer holds it."""
        if (old := read_record(directory)) and old.review.signed:
            with contextlib.suppress(UserError):  # the archive should show what was signed
                refresh_case(directory, self._stop_if_interrupted)
        # While this is held, `thv review` cannot save an edit that the new metadata would lack.
        with lock_case(directory):
            old = read_record(directory)
            if not (old and old.matches_input(fingerprint, self._model.task)):
                return None
            metadata = self._make_metadata(index, sequence, fingerprint, old)
            is_current = _get_output_inputs(metadata) == _get_output_inputs(old)
            if is_current and not is_stale(directory, old) and is_intact(directory, old):
                if dataclasses.replace(metadata, outputs=old.outputs) != old:
                    commit_case(directory, metadata)
                self._unchanged.add(directory)
                return _JobResult(directory, old.error)
            with self._create_store(metadata) as store:
                return self._recompute_case(sequence, directory, old, metadata, store)

    def _recompute_case(
        self,
        sequence: ImageSequence,
        directory: Path,
        old: CaseMetadata,
        metadata: CaseMetadata,
        store: FrameStore,
    ) -> _JobResult:
        """Measures and commits a case again, reusing its stored predictions if they are valid."""
        is_complete = not old.error and "probabilities" not in {*metadata.save} - {*old.save}
        predictions = _read_stored_predictions(directory, metadata, store) if is_complete else None
        if predictions:
            # The input's files may have been renamed.
            provenance = dataclasses.replace(
                predictions.provenance, frame_names=sequence.frame_names
            )
            predictions = dataclasses.replace(predictions, provenance=provenance)
        else:
            predictions = self._predict_sequence(sequence, metadata.case, store)
            if metadata.case.accepted:
                predictions, metadata = _restore_accepted_frames(
                    predictions, metadata, directory, old
                )
        measurement = self._task.measure(predictions, metadata.case)
        case = measurement.case or metadata.case
        if old.review.done and old.told.get("contours") != metadata.told.get("contours"):
            previous = rerun.renumber_case(old, metadata.input)
            case = rerun.merge_page_drawings(case, previous, sequence.frame_names)
            measurement = self._task.measure(predictions, case)
        metadata = dataclasses.replace(
            metadata, case=case, error=_describe_unreadable_frames(predictions)
        )
        metadata = rerun.continue_history(old, metadata)
        return self._commit(directory, predictions, measurement, metadata, sequence)

    def _commit(
        self,
        directory: Path,
        predictions: SequencePredictions[Any],
        measurement: Measurement[Any],
        metadata: CaseMetadata,
        sequence: ImageSequence,
    ) -> _JobResult:
        with create_staging_directory(self._output_directory) as staging:
            check_interrupt = self._stop_if_interrupted
            write_results(
                staging, directory, predictions, measurement, metadata, sequence, check_interrupt
            )
            commit_case(directory, metadata, staging)
        return _JobResult(directory, metadata.error)

    def _predict_sequence(
        self, sequence: ImageSequence, case: Case, store: FrameStore
    ) -> SequencePredictions[Any]:
        def iterate_loaders() -> Iterator[Loader]:
            for loader in sequence.loaders():
                self._stop_if_interrupted()
                yield loader

        cut_detector = SceneCutDetector(
            dataclasses.replace(sequence, loaders=iterate_loaders), self._task.imaging
        )
        predictions = self._task.trace(self._model, cut_detector.sequence, case, store)
        header = cut_detector.correct_header(predictions.provenance.header)
        return dataclasses.replace(
            predictions, provenance=dataclasses.replace(predictions.provenance, header=header)
        )


def _fingerprint_input(job: Job) -> tuple[Job, InputFingerprint | None]:
    """Hashes a job's files. If they cannot be read, the job gets that error."""
    try:
        return job, InputFingerprint.from_sequence(job.sequence) if job.sequence else None
    except OSError as error:
        return dataclasses.replace(job, sequence=None, error=str(explain_error(error))), None


def _get_prediction_inputs(metadata: CaseMetadata) -> tuple[object, ...]:
    """All that a case's predictions depend on."""
    return metadata.input.digest, metadata.versions, metadata.case.get_values("affects_predictions")


def _get_output_inputs(metadata: CaseMetadata) -> tuple[object, ...]:
    """All that a case's result files depend on, apart from its name and its history."""
    names = Path(metadata.input.path).name, metadata.input.frame_names_digest
    return metadata.traced, metadata.case.get_set_fields(), metadata.save, names


def _read_stored_predictions(
    directory: Path, metadata: CaseMetadata, store: FrameStore
) -> SequencePredictions[Any] | None:
    """The predictions that match `metadata`, or None if they are missing or damaged."""
    with contextlib.suppress(UserError):
        return read_matching_predictions(directory, metadata, store)
    return None


def _restore_accepted_frames(
    predictions: SequencePredictions[Any],
    metadata: CaseMetadata,
    directory: Path,
    old: CaseMetadata,
) -> tuple[SequencePredictions[Any], CaseMetadata]:
    """Restores the stored predictions of the frames that a reviewer has accepted.

    If those are missing or have another geometry, the frames are no longer accepted.
    """
    case = metadata.case
    same_geometry = case.get_values("affects_predictions") == old.case.get_values(
        "affects_predictions"
    )
    with FrameStore() as store:
        if same_geometry and (previous := _read_stored_predictions(directory, old, store)):
            return rerun.keep_accepted_frames(predictions, previous, old.input, metadata), metadata
    if old.traced == metadata.traced:
        return predictions, metadata
    _log.warning("The accepted frames of %s have been traced anew. Review them again.", directory)
    return predictions, dataclasses.replace(metadata, case=dataclasses.replace(case, accepted=None))


def _describe_unreadable_frames(predictions: SequencePredictions[Any]) -> str:
    if not predictions.errors:
        return ""
    count = len(predictions.errors)
    return (
        f"{predictions.errors[0]} {count} frame(s) are flagged and have no mask; the rest are done."
    )
