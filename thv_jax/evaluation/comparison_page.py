"""The sections of the page that `compare` writes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from thv_jax.evaluation.glossary import get_term
from thv_jax.evaluation.page import format_interval, format_number
from thv_jax.results.tables import Row
from thv_jax.viewer.html import Section
from thv_jax.viewer.view_model import LabeledValue

_SIGNIFICANCE_LEVEL = 0.05
_METHOD = (
    "A difference is the second set's score minus the first's, on a frame that has both. Patients "
    "are the unit of both statistics: the 95% interval comes from resampling them, and p from the "
    "two-sided Wilcoxon signed-rank test on their mean differences, with no correction for the "
    "number of scores. A set is called better if p < 0.05 and the interval excludes 0, which takes "
    "at least six patients. Up and down count the frames whose score rose and fell. For misses "
    "and false detections, a mean is a fraction of the frames."
)


def _is_significant(result: Mapping[str, Any]) -> bool:
    low, high = result["difference_ci95"]
    return bool(result["p"] < _SIGNIFICANCE_LEVEL and low * high > 0)


def _get_better_set(name: str, result: Mapping[str, Any]) -> str:
    """Which set is significantly better in the score `name`: "first", "second" or ""."""
    if not (_is_significant(result) and (direction := get_term(name).better_direction)):
        return ""
    return "second" if (result["difference"] > 0) == (direction == "higher") else "first"


def _format_p(p: float) -> str:
    return "–" if np.isnan(p) else "< 0.001" if p < 0.001 else f"{p:.2g}"


def build_headline(name: str, result: Mapping[str, Any]) -> str:
    """One sentence that says which set is better in the score `name`, if either is."""
    title, patient_count = get_term(name).title, result["patients"]
    if better_set := _get_better_set(name, result):
        return f"The {better_set} set is better in {title}, over {patient_count} patients"
    if _is_significant(result):
        direction = "higher" if result["difference"] > 0 else "lower"
        return f"{title} is {direction} in the second set, over {patient_count} patients"
    if not result["frames_higher"] + result["frames_lower"]:
        return f"The two sets have the same {title} in every frame"
    if patient_count < 2:
        return f"The difference in {title} cannot be tested with fewer than two named patients"
    return f"No difference in {title} is shown, over {patient_count} patients"


def _build_labeled_values(name: str, result: Mapping[str, Any]) -> list[LabeledValue]:
    score, interval = get_term(name), format_interval(result["difference_ci95"])
    direction = score.better_direction and f"{score.better_direction.capitalize()} is better"
    return [
        LabeledValue(f"{score.heading}, first", format_number(result["first"]), direction),
        LabeledValue(f"{score.heading}, second", format_number(result["second"]), direction),
        LabeledValue(
            "Second − first",
            format_number(result["difference"]),
            "" if interval == "–" else f"95%: {interval}",
        ),
        LabeledValue("p, by patient", _format_p(result["p"]), f"{result['patients']} patient(s)"),
    ]


def _build_score_row(name: str, result: Mapping[str, Any]) -> Row:
    score = get_term(name)
    return {
        "Score": LabeledValue(score.heading, name, score.meaning),
        "Better if": score.better_direction or None,
        "First": format_number(result["first"]),
        "Second": format_number(result["second"]),
        "Difference": format_number(result["difference"]),
        "95% interval": format_interval(result["difference_ci95"]),
        "p": _format_p(result["p"]),
        "Better set": _get_better_set(name, result) or None,
        "Up / down / frames": "{frames_higher} / {frames_lower} / {frames}".format(**result),
    }


def build_sections(
    summary: Mapping[str, Any], score_name: str, notes: Sequence[str], plot_uri: str
) -> list[Section]:
    """The headline for `score_name`, every score's difference, and the frames that differ most."""
    about = {
        "First": summary["first"],
        "Second": summary["second"],
        "Data": f"{summary['frames']} frames of {summary['patients']} patient(s)",
        **({"Scope": summary["scope"]} if summary["scope"] else {}),
    }
    labeled_values = _build_labeled_values(score_name, summary["scores"][score_name])
    score_rows = [_build_score_row(*item) for item in summary["scores"].items()]
    frame_rows = [
        {column.capitalize(): value for column, value in row.items()}
        for row in summary["most_different"]
    ]
    title = f"Frames that differ most in {get_term(score_name).heading}"
    return [
        Section(summary["headline"], notes, metadata=about, headline_values=labeled_values),
        Section("All scores", [_METHOD], score_rows),
        Section(title, [], frame_rows, [("", plot_uri)]),
    ]
