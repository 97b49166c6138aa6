"""The valve study: 16 models, a loss ablation, selection, retraining and four experiments."""

import collections
import math
from pathlib import Path

from ml_collections import ConfigDict

from thv_jax import metrics
from thv_jax.errors import UserError
from thv_jax.experiments import run_directory
from thv_jax.experiments.sources import load_splits
from thv_jax.io.files import write_json
from thv_jax.models.store import load_model
from thv_jax.results.publishing import publish_outputs
from thv_jax.results.tables import Row
from thv_jax.studies import valve_figures
from thv_jax.studies.model_choice import find_nearest_to_origin
from thv_jax.studies.valve_experiments import (
    BINARISATIONS,
    compute_means_and_deviations,
    iterate_binarised_frames,
    write_experiments,
)
from thv_jax.training import history
from thv_jax.viewer import figures
from thv_jax.viewer.html import Section, write_document
from thv_jax.viewer.tables import write_table
from thv_jax.workflows.config_files import Sweeps
from thv_jax.workflows.sweep import Trial, collect_failures, run_trials


def assess_trial(config: ConfigDict, workdir: Path) -> Row:
    """A row of Table 1, on expanded validation frames. The paper used its test set to choose."""
    splits, scores = load_splits(config), collections.defaultdict(list)
    for example, probability, masks in iterate_binarised_frames(
        config, splits, workdir, "validation", ("expanded",)
    ):
        for name, mask in masks.items():
            scores[f"d1_{name}"].append(float(metrics.label_distances(mask, example.mask)["d1"]))
        scores["d2"].append(float(metrics.d2(probability, example.mask)))
    if not scores:
        raise UserError(
            "No validation frame has the stage `expanded`. Add one, or change "
            "--config.data.split_seed."
        )
    best = load_model(workdir).provenance
    steps_per_epoch = run_directory.read_run(workdir)[0].validate_every_steps
    return {
        "scope": splits.get_score_scope("validation"),
        "train_size": len(splits["train"]),
        "augment": config.augment.flip,
        "loss": "FL" if config.loss.name == "focal" else "CE",
        "best_epoch": math.ceil(best["step"] / steps_per_epoch),
        "best_loss": best["train_loss"],
        **compute_means_and_deviations(scores),
    }


def _select_trial(trials: list[Trial], binarisation: str) -> Trial:
    d1, d2 = ([t.scores[name] for t in trials] for name in (f"d1_{binarisation}_mean", "d2_mean"))
    return trials[find_nearest_to_origin(d1, d2)]


def _read_epoch_losses(workdir: Path) -> tuple[list[float], list[float]]:
    """A run's epochs, and its mean training loss in each."""
    config, records = run_directory.read_run(workdir)[0], history.read_history(workdir)
    period = config.validate_every_steps
    ends = [*range(period, config.num_steps, period), config.num_steps]
    return [end / period for end in ends], [
        history.compute_mean_loss(records, (end - 1) // period * period, end) for end in ends
    ]


def run_study(config: ConfigDict, sweeps: Sweeps, workdir: Path) -> list[UserError]:
    """Runs what is unfinished, and writes every table and figure to `workdir`."""
    splits = load_splits(config)
    splits["test"]  # raises now, and not after days of training, if there is no test split
    models, ablation = (
        run_trials(config, sweeps[name], workdir / name, assess_trial)
        for name in ("models", "focal")
    )
    errors, scored = (
        collect_failures(models + ablation),
        [trial for trial in models if trial.scores],
    )
    if not scored:
        return errors
    choices = {binarisation: _select_trial(scored, binarisation) for binarisation in BINARISATIONS}
    on_all_frames = {
        **choices["otsu"].overrides,
        "data.train_frames": 0,
        "num_epochs": config.study.final_epochs,
    }
    name = "all_" + choices["otsu"].name.partition("_")[2]
    (final,) = run_trials(config, {name: on_all_frames}, workdir / "final", assess_trial)
    if final.error:
        return errors + collect_failures([final])

    with publish_outputs(workdir, "study") as directory:
        table_1 = [trial.scores for trial in scored]
        focal = [
            {"alpha": t.overrides["loss.alpha"], "gamma": t.overrides["loss.gamma"], **t.scores}
            for t in ablation
            if t.scores
        ]
        write_table(directory / "table1", table_1)
        write_table(directory / "focal_ablation", focal)
        selected = {binarisation: trial.name for binarisation, trial in choices.items()}
        write_json(
            directory / "summary.json",
            {
                "scope": splits.get_score_scope("test"),
                "selected": selected,
                "final_model": f"final/{name}",
            },
        )
        curves = figures.plot_curves(
            {t.name: _read_epoch_losses(t.workdir) for t in (*scored, final)},
            "Epoch",
            "Training loss",
            log_scale=True,
        )
        plots = [
            (
                "Training loss of the 16 models and the retrained one.",
                figures.save_figure(curves, directory / "loss_curves.png"),
            ),
            (
                "Mean D1 against mean D2; the ring marks the selected model.",
                figures.save_figure(
                    valve_figures.plot_trade_off(scored, choices), directory / "d1_d2.png"
                ),
            ),
        ]
        selection_note = (
            f"With Otsu's masks the paper's rule selects {selected['otsu']}, which is retrained on "
            f"all training frames. With PKFP's it selects {selected['pkfp']}."
        )
        sections = [
            Section(
                "Table 1",
                [
                    f"On expanded validation frames ({splits.get_score_scope('validation')}).",
                    selection_note,
                    *map(str, errors),
                ],
                table_1,
                plots,
            ),
            Section("Focal loss ablation", table=focal),
            *write_experiments(config, splits, final.workdir, directory),
        ]
        write_document(
            directory / "report.html", f"Valve study ({splits.get_score_scope('test')})", sections
        )
    return errors
