"""Scores many frames and writes the tables, for `evaluate`, `score` and the studies."""

import heapq
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from thv_jax import metrics
from thv_jax.data.example import STAGES, Example, Prediction
from thv_jax.evaluation.page import build_score_sections
from thv_jax.evaluation.scoring import Scoring
from thv_jax.io.files import write_json
from thv_jax.results.tables import Row, list_columns, write_csv
from thv_jax.viewer import images
from thv_jax.viewer.html import Section

_GALLERY_FRAMES = 12


class _GalleryEntry(NamedTuple):
    """A candidate for the report's worst frames. Entries order by their first two fields."""

    error: float
    tie_break: int  # different for every frame
    dice: float
    example: Example
    predicted: np.ndarray

    def build_figure(self, scoring: Scoring) -> tuple[str, str]:
        """The caption, and the image as a data URI."""
        result = "empty label" if np.isnan(self.dice) else f"Dice {self.dice:.3f}"
        image = scoring.render_thumbnail(self.example, self.predicted)
        return f"{self.example.name}: {result}", images.encode_jpeg_uri(image)


def summarise_scores(rows: Sequence[Row]) -> dict[str, Any]:
    """Counts, and each score's distribution over the frames."""
    patients = [row["patient"] for row in rows]
    names = [
        name for name in list_columns(rows) if any(isinstance(row.get(name), float) for row in rows)
    ]
    return {
        "frames": len(rows),
        "patients": len(set(patients)),
        "empty_labels": sum(bool(np.isnan(row["dice"])) for row in rows),
        "missed": sum(row["missed"] for row in rows),
        "false_detections": sum(row["false_detection"] for row in rows),
        **{
            name: metrics.describe([row.get(name, np.nan) for row in rows], patients)
            for name in names
        },
    }


def _summarise_by_stage(rows: Sequence[Row]) -> dict[str, dict[str, Any]]:
    groups = {stage: [row for row in rows if row.get("stage") == stage] for stage in STAGES}
    return {stage: summarise_scores(group) for stage, group in groups.items() if group}


def write_scores(
    scoring: Scoring,
    pairs: Iterable[tuple[Example, Prediction]],
    directory: Path,
    metadata: dict[str, Any],
    notes: Sequence[str],
    about: Mapping[str, str] | None = None,
) -> tuple[dict[str, Any], list[Section]]:
    """Scores frames into frames.csv and summary.json. Returns the summary and the sections.

    `metadata` is added to the summary, and its "scope", such as "within-patient", to every row.
    `about` identifies the inputs in the report.
    """
    rows: list[Row] = []
    worst: list[_GalleryEntry] = []  # a min-heap by error
    scope = {"scope": metadata["scope"]} if "scope" in metadata else {}
    for example, prediction in pairs:
        row = scoring.score_frame(example, prediction)
        rows.append(row | scope)
        error = float(row["false_detection"]) if np.isnan(row["dice"]) else 1 - row["dice"]
        entry = _GalleryEntry(error, -len(rows), row["dice"], example, prediction.mask)
        (heapq.heappush if len(worst) < _GALLERY_FRAMES else heapq.heappushpop)(worst, entry)

    overall, stages = summarise_scores(rows), _summarise_by_stage(rows)
    summary = {**metadata, **overall, **({"stages": stages} if stages else {})}
    task_summary, task_notes = scoring.summarise_task_scores(rows)
    summary |= {**task_summary, "headline": scoring.build_headline(summary)}
    write_csv(directory / "frames.csv", rows)
    write_json(directory / "summary.json", summary)

    sections = [
        *build_score_sections(
            scoring, rows, summary, about or {}, [*notes, *task_notes], directory
        ),
        Section(
            "Worst frames",
            ["Red is predicted, blue labelled and yellow both. Click an image to enlarge it."],
            figures=[entry.build_figure(scoring) for entry in sorted(worst, reverse=True)],
            gallery=True,
        ),
    ]
    return summary, sections
