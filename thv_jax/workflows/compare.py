"""`thv compare`: paired differences between two sets of scores of the same frames."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from thv_jax import metrics
from thv_jax.errors import UserError
from thv_jax.evaluation.comparison_page import build_headline, build_sections
from thv_jax.evaluation.glossary import get_term
from thv_jax.evaluation.score_tables import FrameScores, pair_frames, read_scores
from thv_jax.evaluation.unpaired import report_unpaired
from thv_jax.io.files import write_json
from thv_jax.results.publishing import publish_outputs
from thv_jax.results.tables import Row, list_columns, write_csv
from thv_jax.viewer import figures
from thv_jax.viewer.html import write_document
from thv_jax.viewer.tables import write_table

_Pair = tuple[FrameScores, FrameScores]
_MOST_DIFFERENT = 15  # frames listed in the report


def _get_patients(pairs: Sequence[_Pair]) -> list[str]:
    """Each frame's patient, from a table that names them all.

    Without a manifest, `score` infers patients from directories. So if both tables name them, the
    one with fewer patients is used, which gives the wider intervals.
    """
    sides = [[pair[side].patient for pair in pairs] for side in (0, 1)]
    return min(sides, key=lambda names: (not all(names), len(set(names))))


def _collect_common_scores(pairs: Sequence[_Pair]) -> dict[str, np.ndarray]:
    """Each score that some frame has in both tables, as [frame, table]."""
    values = {
        name: np.array([[frame.scores.get(name, np.nan) for frame in pair] for pair in pairs])
        for name in list_columns(first.scores for first, _ in pairs)
        if not name.startswith("label_area_")
    }
    return {name: array for name, array in values.items() if np.isfinite(array).all(axis=1).any()}


def _build_frame_rows(pairs: Sequence[_Pair], scores: dict[str, np.ndarray]) -> list[Row]:
    rows: list[Row] = [
        {"name": first.name, "patient": patient}
        for (first, _), patient in zip(pairs, _get_patients(pairs), strict=True)
    ]
    for name, values in scores.items():
        for row, (first, second) in zip(rows, values.tolist(), strict=True):
            row[f"{name}_first"], row[f"{name}_second"] = first, second
            row[f"{name}_difference"] = second - first
    return rows


def _select_most_different(rows: list[Row], score: str) -> list[Row]:
    differing = [row for row in rows if abs(row[f"{score}_difference"]) > 0]
    differing.sort(key=lambda row: -abs(row[f"{score}_difference"]))
    return [
        {"name": row["name"], "patient": row["patient"]}
        | {part: row[f"{score}_{part}"] for part in ("first", "second", "difference")}
        for row in differing[:_MOST_DIFFERENT]
    ]


def compare(
    first: str | Path, second: str | Path, out: str | Path, score: str = "dice"
) -> dict[str, Any]:
    """Compares two sets of scores, on the frames that both have.

    Args:
        first: The output directory of `score` or `evaluate`, or a CSV file of scores.
        second: The same for the other set.
        out: The output directory.
        score: The score for the headline, and to rank the frames by. All scores are compared.

    Returns:
        The contents of summary.json. Its `scores` hold each result of `metrics.paired`.

    Raises:
        UserError: The sets have no common frame, lack `score`, or used different labels.
    """
    first, second, out = Path(first), Path(second), Path(out)
    tables = read_scores(first), read_scores(second)
    if not (pairs := pair_frames(*tables)):
        raise UserError(
            f"No frame of {first} (such as {tables[0][0].name}) has the name of one in {second} "
            f"(such as {tables[1][0].name}). Score both on the same frames."
        )
    scores, patients = _collect_common_scores(pairs), _get_patients(pairs)
    if score not in scores:
        raise UserError(
            f"The two sets do not share {score}. Choose --score from {', '.join(scores)}."
        )
    unpaired = {}
    for side, which in enumerate(("first", "second")):
        paired = {pair[side].name for pair in pairs}
        unpaired[f"only_in_{which}"] = [f.name for f in tables[side] if f.name not in paired]
    notes = report_unpaired(
        {f"frames {key.replace('_in_', ' in the ')} set": names for key, names in unpaired.items()}
    )
    if len(set(patients)) < 2:
        notes.append("The frames are of one patient, or name none, so there are no intervals.")
    rows = _build_frame_rows(pairs, scores)
    results = {
        name: metrics.paired(pair[:, 0], pair[:, 1], patients) for name, pair in scores.items()
    }
    summary: dict[str, Any] = {
        "headline": build_headline(score, results[score]),
        "first": str(first),
        "second": str(second),
        "scope": "; ".join(sorted({frame.scope for pair in pairs for frame in pair} - {""})),
        "frames": len(pairs),
        "patients": len(set(patients)),
        "scores": results,
        "most_different": _select_most_different(rows, score),
        **unpaired,
    }
    with publish_outputs(out, "compare") as staging_directory:
        table = [{"score": name, **result} for name, result in summary["scores"].items()]
        write_csv(staging_directory / "frames.csv", rows)
        write_table(staging_directory / "comparison", table)
        write_json(staging_directory / "summary.json", summary)
        title = get_term(score).heading
        plot = figures.save_figure(
            figures.plot_paired_scores(scores[score], title), staging_directory / "paired.png"
        )
        sections = build_sections(summary, score, notes, plot)
        write_document(staging_directory / "report.html", "Comparison", sections)
    return summary
