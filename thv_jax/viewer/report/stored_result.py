"""A case's directory of results, opened to be measured and written again."""

import contextlib
import logging
from collections.abc import Callable
from pathlib import Path, PurePath
from typing import Any

from thv_jax.errors import UserError
from thv_jax.io.files import read_json
from thv_jax.io.frame_store import FrameStore
from thv_jax.io.sequence import ImageSequence
from thv_jax.results import prediction_file
from thv_jax.results.cohort import write_cohort
from thv_jax.results.commit import commit_case, is_stale, lock_case, recover_case
from thv_jax.results.measurement import Measurement
from thv_jax.results.publishing import create_staging_directory
from thv_jax.results.record import CaseMetadata, read_record, to_builtins
from thv_jax.results.traces import SequencePredictions
from thv_jax.task import task_named
from thv_jax.viewer.report.source_images import reopen_source
from thv_jax.viewer.report.writer import ResultWriter

_SEGMENTATION_NAME = "segmentation.dcm"
_log = logging.getLogger(__name__)


def read_predictions(directory: Path, store: FrameStore) -> SequencePredictions[Any]:
    """What the networks found in the case whose results are in `directory`."""
    return prediction_file.load_predictions(
        directory / prediction_file.FILE_NAME,
        lambda provenance: task_named(provenance.spec.task).frame_trace_type(provenance.spec),
        store,
    )


def read_matching_predictions(
    directory: Path, metadata: CaseMetadata, store: FrameStore
) -> SequencePredictions[Any]:
    """As `read_predictions`, but raises unless they belong to `metadata`."""
    if not prediction_file.has_predictions(directory, metadata.traced):
        raise UserError(
            f"{directory} lacks its {prediction_file.FILE_NAME}. Run thv segment on its source "
            "again, with the same --out; every edit is kept."
        )
    return read_predictions(directory, store)


def write_results(
    staging: Path,
    directory: Path,
    predictions: SequencePredictions[Any],
    measurement: Measurement[Any],
    metadata: CaseMetadata,
    source: ImageSequence | None,
    before_frame: Callable[[], object] = lambda: None,
) -> None:
    """Writes the result files of the case in `directory` into `staging`."""
    writer, case = (
        ResultWriter(predictions, measurement, metadata, source, before_frame),
        metadata.case,
    )
    settings = to_builtins(case.remove_edits().get_set_fields() | case.get_values("parser"))
    # summary.json gets shared, and a directory's name may identify a patient.
    if case.contours:
        settings["contours"] = PurePath(case.contours.source).name
    identity = {"source": PurePath(metadata.input.path).name, "input_id": metadata.input.digest}
    identity |= {**metadata.versions, "settings": settings}
    writer.write_files(staging, directory.name, metadata.save, identity)
    prediction_file.save_predictions(
        predictions, staging / prediction_file.FILE_NAME, metadata.traced
    )
    if "seg" not in metadata.save:
        return
    if source and source.header.dicom:
        writer.write_segmentation(staging / _SEGMENTATION_NAME, source.files)
    elif not source and (previous := directory / _SEGMENTATION_NAME).exists():
        writer.update_segmentation(previous, staging / _SEGMENTATION_NAME)
    else:
        cause = "is not DICOM" if source else "is not there"
        _log.warning("%s %s, so it gets no DICOM segmentation.", metadata.input.path, cause)


def refresh_case(directory: Path, before_frame: Callable[[], object] = lambda: None) -> bool:
    """Brings a case's result files up to date with its record. Returns whether they were stale.

    `before_frame` is called between frames. It may block, or raise to abort.
    """
    recover_case(directory)
    was_stale = False
    while (metadata := read_record(directory)) and is_stale(directory, metadata):
        was_stale = True
        with FrameStore(directory) as store, create_staging_directory(directory.parent) as staging:
            with lock_case(directory):
                if read_record(directory) != metadata:
                    continue
                predictions, source = read_matching_predictions(directory, metadata, store), None
            # The lock is released meanwhile, so that edits can be saved.
            with contextlib.suppress(UserError, OSError):  # the results can be written without it
                source = reopen_source(metadata)
            measurement = task_named(metadata.task).measure(predictions, metadata.case)
            write_results(
                staging, directory, predictions, measurement, metadata, source, before_frame
            )
            with lock_case(directory):
                if read_record(directory) == metadata:
                    commit_case(directory, metadata, staging)
    return was_stale


def flush_edits(directory: Path) -> None:
    """Writes any edits that a case's result files and cohort.csv do not show yet."""
    if refresh_case(directory := directory.resolve()):
        write_cohort(directory.parent)


def read_current_summary(directory: Path) -> dict[str, Any]:
    """A case's summary, after any edits that its files do not show yet have been written."""
    if not (directory / "summary.json").is_file():
        raise UserError(f"{directory} is not a result of thv segment. Give a case's own folder.")
    flush_edits(directory)
    summary: dict[str, Any] = read_json(directory / "summary.json")
    return summary
