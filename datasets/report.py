"""Writes the data check's HTML report, and formats its problems as one error."""

import collections
from pathlib import Path

from thv_jax.data.checks import ValidationReport
from thv_jax.data.example import SPLITS
from thv_jax.data.labeled_frame import LabeledFrame
from thv_jax.errors import UserError
from thv_jax.evaluation.scoring import Scoring
from thv_jax.viewer.html import Section, write_document
from thv_jax.viewer.images import encode_jpeg_uri

_MAX_PRINTED_PROBLEMS = 40  # in the terminal; the report has them all


def write_report(
    path: Path, records: list[LabeledFrame], report: ValidationReport, scoring: Scoring
) -> None:
    counts = collections.Counter(
        (labeled_frame.split, labeled_frame.patient) for labeled_frame in records
    )
    totals = [
        {
            "split": split,
            "patients": sum(frame_split == split for frame_split, _ in counts),
            "frames": sum(labeled_frame.split == split for labeled_frame in records),
        }
        for split in SPLITS
    ]
    sections = [
        Section("Problems", report.problems or ["None."]),
        Section("Warnings", report.notes or ["None."]),
        Section("Splits", table=totals),
        Section(
            "Labels, in blue",
            figures=[
                (example.name, encode_jpeg_uri(scoring.render_thumbnail(example, None)))
                for example in report.samples
            ],
            gallery=True,
        ),
        Section(
            "Patients",
            table=[
                {"patient": patient, "split": frame_split, "frames": count}
                for (frame_split, patient), count in counts.items()
            ],
        ),
    ]
    write_document(path, "Data check", sections)


def make_data_check_error(source: Path, problems: list[str], report: Path) -> UserError:
    """Returns one error that lists every problem in a source."""
    problems = list(dict.fromkeys(problems))
    if len(problems) == 1:
        return UserError(problems[0])
    listed = "".join(f"\n- {error}" for error in problems[:_MAX_PRINTED_PROBLEMS])
    return UserError(f"{source} has {len(problems)} problems, all listed in {report}:{listed}")
