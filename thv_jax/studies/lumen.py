"""The lumen paper's study: accuracy against the amount of training data, and areas."""

import collections
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from thv_jax.data.example import Example, Prediction, iterate_examples
from thv_jax.errors import UserError
from thv_jax.evaluation.report import write_scores
from thv_jax.experiments.sources import load_splits
from thv_jax.lumen.geometry import convert_mask_to_radii
from thv_jax.lumen.training.scoring import LumenScoring
from thv_jax.models.store import load_model
from thv_jax.results.publishing import publish_outputs
from thv_jax.results.tables import Row
from thv_jax.studies.lumen_figures import plot_training_quantity, plot_walls
from thv_jax.viewer import figures
from thv_jax.viewer.html import Section, write_document
from thv_jax.viewer.tables import write_table
from thv_jax.workflows.config_files import Sweeps
from thv_jax.workflows.evaluate import evaluate, predict_examples
from thv_jax.workflows.sweep import Trial, collect_failures, read_loss_curves, run_trials

_WALLS_IN_PAGE = 2  # the others are only saved as files


def _get_quartiles(summary: dict[str, Any], name: str) -> Row:
    return {f"{name}_{part}": summary[name].get(part) for part in ("median", "q1", "q3")}


def _get_radial_score_name(names: Iterable[str]) -> str:
    """The radial error's column: in µm if `names` include that, and otherwise in pixels."""
    in_um = any(name.startswith("radial_error_um") for name in names)
    return "radial_error_um" if in_um else "radial_error_px"


def assess_trial(config: ConfigDict, workdir: Path) -> Row:
    """A row of Table 2. It is on the test split, as published, and chooses no model."""
    summary = evaluate(workdir, workdir / "evaluation" / "test")
    row = {
        "scope": summary["scope"],
        "pullbacks": config.data.train_sequences,
        "frames": len(load_splits(config)["train"]),
    }
    return row | {
        k: v
        for name in (_get_radial_score_name(summary), "dice", "jaccard")
        for k, v in _get_quartiles(summary, name).items()
    }


def _write_final_results(config: ConfigDict, largest: Trial, directory: Path) -> list[Section]:
    """Table 3, the worst frames and the 3-D walls, of the model trained on the most data."""
    splits = load_splits(config)
    walls = collections.defaultdict(list)

    def predict_and_keep_walls() -> Iterator[tuple[Example, Prediction]]:
        for example, prediction in predict_examples(
            load_model(largest.workdir), iterate_examples(splits["test"])
        ):
            assert example.geometry and prediction.radii_px is not None
            radii = np.array(
                [convert_mask_to_radii(example.mask, example.geometry), prediction.radii_px]
            )
            key = (example.patient, example.sequence, "mm" if example.spacing_mm else "px")
            walls[key].append(radii * (example.spacing_mm or (1.0,))[0])
            yield example, prediction

    summary, (*_, worst) = write_scores(
        LumenScoring(),
        predict_and_keep_walls(),
        directory,
        {"scope": splits.get_score_scope("test")},
        [],
    )
    area = "area_mm2" if "area_mm2" in summary else "area_px2"
    table_3 = [
        {
            "quantity": title,
            **{part: summary[name].get(part) for part in ("median", "q1", "q3", "median_ci95")},
        }
        for title, name in (
            (f"Label {area}", f"label_{area}"),
            (f"Predicted {area}", area),
            ("Absolute area error (%)", "area_error_percent"),
        )
    ]
    table_3[-1]["p (under 2%)"] = summary["area_error_under_2_percent_p"]
    write_table(directory / "table3", table_3)
    plots = []
    for number, ((_, sequence, unit), frames) in enumerate(walls.items(), 1):
        if len(frames) > 1:
            labelled, predicted = np.stack(frames, axis=1)
            plot = plot_walls(labelled, predicted, unit)
            plots.append((sequence, figures.save_figure(plot, directory / f"wall_{number:02}.png")))
    return [
        Section(
            "Table 3",
            [
                f"The model trained on {largest.scores['pullbacks']} pullbacks. The p-value is "
                "from the one-tailed Wilcoxon signed-rank test over frames."
            ],
            table_3,
        ),
        worst,
        Section(
            "3-D walls",
            ["An image of every test pullback is saved beside this page."],
            figures=plots[:_WALLS_IN_PAGE],
        ),
    ]


def run_study(config: ConfigDict, sweeps: Sweeps, workdir: Path) -> list[UserError]:
    """Runs what is unfinished, and writes every table and figure to `workdir`."""
    splits = load_splits(config)
    splits["test"]  # raises now, and not after days of training, if there is no test split
    trials = run_trials(config, sweeps["quantity"], workdir / "quantity", assess_trial)
    errors, scored = collect_failures(trials), [trial for trial in trials if trial.scores]
    if not scored:
        return errors
    with publish_outputs(workdir, "study") as directory:
        table_2 = [trial.scores for trial in scored]
        write_table(directory / "table2", table_2)
        curves = figures.plot_curves(
            read_loss_curves(scored), "Step", "Training loss", log_scale=True
        )
        plots = [
            (
                "Median and quartiles over the test frames.",
                figures.save_figure(
                    plot_training_quantity(scored, _get_radial_score_name(scored[0].scores)),
                    directory / "training_quantity.png",
                ),
            ),
            ("", figures.save_figure(curves, directory / "loss_curves.png")),
        ]
        largest = max(scored, key=lambda trial: trial.scores["frames"])
        sections = [
            Section(
                "Table 2",
                [
                    f"Medians and quartiles on the test split ({splits.get_score_scope('test')}).",
                    *map(str, errors),
                ],
                table_2,
                plots,
            ),
            *_write_final_results(config, largest, directory),
        ]
        write_document(
            directory / "report.html", f"Lumen study ({splits.get_score_scope('test')})", sections
        )
    return errors
