"""Writes the scores of several classes side by side."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from thv_jax.io.files import write_json
from thv_jax.results.publishing import publish_outputs
from thv_jax.results.tables import Row
from thv_jax.viewer.html import Section, write_document
from thv_jax.viewer.tables import write_table

_METHOD = (
    "Each class is scored against all the rest, on the frames that have it. Every class counts "
    "equally in the mean over classes. A class's directory has its frames, intervals and report."
)


def write_class_scores(output_directory: Path, headlines: Mapping[str, Row], command: str) -> Row:
    """Writes a table of each class's headline figures. Returns each Dice, and their mean."""
    dice = {name: headline.get("mean dice") for name, headline in headlines.items()}
    mean = float(np.array(list(dice.values()), float).mean())
    rows = [{"class": name, **headline} for name, headline in headlines.items()]
    rows.append({"class": "mean over classes", "mean dice": mean})
    with publish_outputs(output_directory, command) as staging_directory:
        write_table(staging_directory / "classes", rows)
        write_json(staging_directory / "summary.json", {"classes": headlines, "mean_dice": mean})
        write_document(
            staging_directory / "report.html",
            "Scores by class",
            [Section("Classes", [_METHOD], rows)],
        )
    return {f"{name} dice": value for name, value in dice.items()} | {"mean over classes": mean}
