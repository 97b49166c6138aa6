"""The sections of the page that `evaluate` and `score` write."""

import datetime
from collections.abc import Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from thv_jax.evaluation.glossary import get_term
from thv_jax.evaluation.scoring import Scoring
from thv_jax.results.tables import Row
from thv_jax.viewer import figures
from thv_jax.viewer.html import Section
from thv_jax.viewer.view_model import LabeledValue

_EMPTY_RULES = (
    "A frame with an empty label has no overlap or distance scores, and is a false detection if "
    "anything was predicted. A missed frame scores 0 overlap and the image's diagonal as its "
    "distance. The 95% intervals come from resampling patients, so they need at least two."
)
_SCOPES = {
    "simulated": "These patients are simulated, so real ones may score lower.",
    "within-patient": "The model has seen these patients, so new ones may score lower.",
}


def format_number(value: float | None) -> str:
    if value is None or not np.isfinite(value):
        return "–"
    return f"{value:.0f}" if abs(value) >= 100 or not value else f"{value:#.3g}"


def format_interval(ends: Sequence[float] | None) -> str:
    if ends is None or not np.isfinite(np.array(ends, float)).all():
        return "–"
    return " to ".join(map(format_number, ends))


def _build_labeled_values(scoring: Scoring, summary: Mapping[str, Any]) -> list[LabeledValue]:
    def build_statistic(statistic: str, name: str) -> LabeledValue:
        term, score = get_term(name), summary[name]
        title, interval = (
            f"{term.title}, {statistic}",
            format_interval(score.get(f"{statistic}_ci95")),
        )
        if statistic not in score:
            return LabeledValue(title, None, "No frame has a label")
        value = f"{format_number(score[statistic])} {term.unit}".replace(" %", "%").strip()
        return LabeledValue(title, value, "" if interval == "–" else f"95%: {interval}")

    statistics = [("mean", name) for name in scoring.mean_scores] + [
        ("median", n) for n in scoring.median_scores
    ]
    labelled = summary["frames"] - summary["empty_labels"]
    return [
        *(build_statistic(statistic, name) for statistic, name in statistics if name in summary),
        LabeledValue("Missed", str(summary["missed"]), f"of {labelled} labelled frames"),
        LabeledValue(
            "False detections",
            str(summary["false_detections"]) if summary["empty_labels"] else None,
            f"in {summary['empty_labels']} empty frames"
            if summary["empty_labels"]
            else "No frame is empty",
        ),
    ]


def _build_score_row(name: str, score: Mapping[str, Any]) -> Row:
    term = get_term(name)
    return {
        "Score": LabeledValue(term.heading, name, term.meaning),
        "Mean": format_number(score.get("mean")),
        "SD": format_number(score.get("std")),
        "95% interval": format_interval(score.get("mean_ci95")),
        "Median": format_number(score.get("median")),
        "Quartiles": format_interval([score.get(end, np.nan) for end in ("q1", "q3")]),
        "Range": format_interval([score.get(end, np.nan) for end in ("min", "max")]),
        "Frames": score["frames"],
    }


def build_score_sections(
    scoring: Scoring,
    rows: Sequence[Row],
    summary: Mapping[str, Any],
    about: Mapping[str, str],
    notes: Sequence[str],
    directory: Path,
) -> list[Section]:
    """The headline figures, all scores, and the means by stage. `about` identifies the inputs."""
    scores = {k: v for k, v in summary.items() if isinstance(v, dict) and "undefined" in v}
    # A distance is shown in pixels only if some frame has none in millimetres.
    in_mm = {k for k, v in scores.items() if scores.get(f"{k}_mm", {}).get("frames") == v["frames"]}
    plotted = [
        f"{name}_mm" if name in in_mm else name for name in scoring.plotted_scores if name in scores
    ]
    histograms = figures.plot_histograms(
        {get_term(name).heading: [row.get(name, np.nan) for row in rows] for name in plotted}
    )
    stages = [
        {
            "Stage": stage,
            "Frames": stage_summary["frames"],
            "Missed": stage_summary["missed"],
            "False detections": stage_summary["false_detections"],
            **{
                get_term(name).heading: format_number(stage_summary.get(name, {}).get("mean"))
                for name in plotted
            },
        }
        for stage, stage_summary in summary.get("stages", {}).items()
    ]
    about = {
        **about,
        "Data": f"{summary['frames']} frames of {summary['patients']} patient(s)",
        "Made": f"{datetime.date.today()}, by thv-jax {metadata.version('thv-jax')}",
    }
    cautions = [text for word, text in _SCOPES.items() if word in summary.get("scope", "")]
    return [
        Section(
            "",
            [*cautions, *notes],
            metadata=about,
            headline_values=_build_labeled_values(scoring, summary),
        ),
        Section(
            "All scores",
            [_EMPTY_RULES],
            [_build_score_row(name, score) for name, score in scores.items() if name not in in_mm],
            [("", figures.save_figure(histograms, directory / "scores.png"))],
        ),
        *([Section("Means by stage", table=stages)] if stages else []),
    ]
