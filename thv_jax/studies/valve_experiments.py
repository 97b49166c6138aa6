"""The valve paper's four experiments on the test split, which give its Table 2."""

import itertools
import math
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from thv_jax import metrics
from thv_jax.data.example import Example, iterate_examples
from thv_jax.data.sources import Splits
from thv_jax.models.store import load_model
from thv_jax.results.tables import Row, write_csv
from thv_jax.studies.valve_figures import Gallery
from thv_jax.viewer.html import Section
from thv_jax.viewer.tables import write_table
from thv_jax.workflows.evaluate import estimate_foreground_px, predict_examples

# The paper's four experiments, each named after the stage of the frames that it scores.
EXPERIMENTS = ("expanded", "absent", "deploying", "contrast")
BINARISATIONS = ("otsu", "pkfp")
_TABLE_2_SCORES = (
    "d1",
    "d2",
    "hausdorff_directed",
    "accuracy",
    "precision",
    "recall",
    "dice",
    "jaccard",
    "auroc_mask",
    "auroc",
)
_SCORES_WITH_INTERVALS = ("d1", "d2", "dice", "jaccard")
_Masks = dict[str, np.ndarray]  # by binarisation


def _get_experiment(example: Example) -> str:
    return example.stage or ("expanded" if example.mask.any() else "absent")


def iterate_binarised_frames(
    config: ConfigDict, splits: Splits, workdir: Path, split: str, experiments: tuple[str, ...]
) -> Iterator[tuple[Example, np.ndarray, _Masks]]:
    """Each frame of these experiments, with its probabilities and its masks by Otsu and PKFP."""
    k = config.study.pkfp_pixels or estimate_foreground_px(splits)
    examples = (
        example
        for example in iterate_examples(splits[split])
        if _get_experiment(example) in experiments
    )
    for example, prediction in predict_examples(load_model(workdir), examples):
        probability = prediction.probability
        assert probability is not None
        yield (
            example,
            probability,
            {"otsu": metrics.otsu(probability), "pkfp": metrics.pkfp(probability, k)},
        )


def compute_table_2_scores(
    probability: np.ndarray, masks: _Masks, label: np.ndarray
) -> dict[str, Row]:
    """One frame's scores under each binarisation."""
    common = {"d2": metrics.d2(probability, label), "auroc": metrics.auroc(probability, label)}
    scores = {
        name: {**metrics.label_distances(m, label), **metrics.overlap_scores(m, label), **common}
        for name, m in masks.items()
    }
    return {
        name: {score: float(value) for score, value in row.items()} for name, row in scores.items()
    }


def compute_means_and_deviations(scores: Mapping[str, list[float]]) -> Row:
    """The columns `NAME_mean` and `NAME_std` of each score, over the frames where it is defined."""
    row: Row = {}
    for name, values in scores.items():
        defined = [value for value in values if not math.isnan(value)]
        row[f"{name}_mean"] = np.mean(defined) if defined else None
        row[f"{name}_std"] = np.std(defined, ddof=1) if len(defined) > 1 else None
    return row


def _build_summary_tables(rows: list[Row], scope: str) -> tuple[list[Row], list[Row]]:
    """Table 2, and the intervals of its main scores, with a row for each experiment and mask."""
    table, intervals = [], []
    for key in itertools.product(EXPERIMENTS, BINARISATIONS):
        group = [row for row in rows if (row["experiment"], row["binarisation"]) == key]
        heading = {
            "scope": scope,
            "experiment": key[0],
            "binarisation": key[1],
            "frames": len(group),
        }
        scores = {name: [row[name] for row in group] for name in _TABLE_2_SCORES}
        patients = [row["patient"] for row in group]
        table.append(heading | compute_means_and_deviations(scores))
        intervals.append(
            heading
            | {n: metrics.patient_interval(scores[n], patients) for n in _SCORES_WITH_INTERVALS}
        )
    return table, intervals


def write_experiments(
    config: ConfigDict, splits: Splits, workdir: Path, directory: Path
) -> list[Section]:
    """Scores a run on the test split, writes Table 2 to `directory`, and returns the sections."""
    rows, gallery = [], Gallery(directory)
    for example, probability, masks in iterate_binarised_frames(
        config, splits, workdir, "test", EXPERIMENTS
    ):
        experiment = _get_experiment(example)
        frame = {"name": example.name, "patient": example.patient, "experiment": experiment}
        rows += [
            {**frame, "binarisation": name, **row}
            for name, row in compute_table_2_scores(probability, masks, example.mask).items()
        ]
        gallery.add_frame(experiment, example, masks)
    write_csv(directory / "frames.csv", rows)
    table, intervals = _build_summary_tables(rows, splits.get_score_scope("test"))
    write_table(directory / "table2", table)
    note = (
        f"The retrained model on the test split ({splits.get_score_scope('test')}). Dice and "
        "precision follow their usual definitions, which differ from what the paper prints under "
        "these names."
    )
    return [
        Section("Table 2", [note], table),
        Section("95% intervals of the means, resampling patients", table=intervals),
        *gallery.write_sections(),
    ]
