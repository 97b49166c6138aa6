"""Writes a manifest of the frames that a reviewer has accepted or corrected in `thv review`."""

import csv
import io
from collections.abc import Iterator
from pathlib import Path

from thv_jax.errors import UserError
from thv_jax.io.files import read_json, write_file_atomically
from thv_jax.results.publishing import create_lock
from thv_jax.results.record import FILE_NAME, CaseMetadata, read_record
from thv_jax.viewer.report.source_images import reopen_source
from thv_jax.viewer.report.stored_result import flush_edits

_COLUMNS = ("image", "label", "patient", "sequence", "frame", "spacing_mm", "stage", "struts")


def _read_reviewed_rows(directory: Path, metadata: CaseMetadata) -> list[dict[str, str]]:
    """Returns the rows of frames.csv whose mask a reviewer has accepted or corrected.

    Moving a valve's rims does not count, because it leaves the mask as it was. Nor does editing
    the struts of a flagged frame.
    """
    case = metadata.case
    drawn = (drawing.frame for drawing in case.contours.drawings) if case.contours else ()
    frame_numbers = {*drawn, *(case.accepted or ())}
    strut_frames = {edit.frame for edit in case.struts or ()}
    with (directory / "frames.csv").open(newline="", encoding="utf-8") as file:
        return [
            row
            for row in csv.DictReader(file)
            if int(row["frame"]) in frame_numbers
            or row.get("contour") == "corrected"
            or (int(row["frame"]) in strut_frames and not row["flags"])
            if row["review"] != "excluded" and row.get("contour") != "deleted"
        ]


def _generate_manifest_rows(
    directory: Path, metadata: CaseMetadata
) -> Iterator[tuple[object, ...]]:
    flush_edits(directory)
    if not (frames := _read_reviewed_rows(directory, metadata)):
        return
    source = reopen_source(metadata)
    spacing_mm = read_json(directory / "summary.json")["spacing_mm"]
    # Cases whose DICOM headers name the same patient get one patient name, and so one split.
    patient_hash = metadata.input.patient_check
    patient = metadata.patient or (f"patient {patient_hash}" if patient_hash else directory.name)
    strut_indices = {edit.frame - 1 for edit in metadata.case.struts or ()}
    for row in frames:
        index = int(row["frame"]) - 1
        yield (
            source.frame_files[index] if source.frame_files else source.path,
            directory / "masks" / f"{source.frame_names[index]}.png",
            patient,
            directory.name,
            None if source.frame_files and index not in strut_indices else index + 1,
            spacing_mm and spacing_mm[1],
            "absent" if row.get("present") == "false" else None,
            directory / "struts.csv" if index in strut_indices else None,
        )


def resolve_data_source(path: Path, task: str) -> Path:
    """Returns the source to train on. For a results directory, writes and returns a manifest."""
    path = path.expanduser()
    files = [path / FILE_NAME] if (path / FILE_NAME).is_file() else path.glob(f"*/{FILE_NAME}")
    directories = sorted(
        file.parent.resolve() for file in files if file.with_name("summary.json").exists()
    )
    if not directories or (path / "manifest.csv").exists():
        return path
    cases = ((directory, read_record(directory)) for directory in directories)
    rows = [
        row
        for directory, metadata in cases
        if metadata and metadata.task == task
        for row in _generate_manifest_rows(directory, metadata)
    ]
    if not rows:
        raise UserError(
            f"{path} holds no {task} frame that a person has accepted or corrected. Review some "
            "with thv review."
        )
    manifest, text = path / f"reviewed_{task}.csv", io.StringIO()
    csv.writer(text).writerows([_COLUMNS, *rows])
    with create_lock(directories[0].parent, manifest.name):  # every trial of a sweep writes it
        write_file_atomically(manifest, text.getvalue().encode())
    return manifest
