"""`thv evaluate`: scores a model on a split."""

import dataclasses
import itertools
import logging
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from thv_jax.data.example import Example, Prediction, Source, iterate_examples
from thv_jax.data.sources import Splits
from thv_jax.ensembles import build_ensemble, find_fold_runs
from thv_jax.errors import UserError
from thv_jax.evaluation.binarisation import Binarisation
from thv_jax.evaluation.report import write_scores
from thv_jax.experiments import run_directory
from thv_jax.experiments.sources import load_splits
from thv_jax.models.spec import ModelSpec
from thv_jax.models.store import BEST_MODEL_DIRECTORY, Model, load_model
from thv_jax.results.publishing import publish_outputs
from thv_jax.task import task_named
from thv_jax.training import checkpoints
from thv_jax.viewer import figures
from thv_jax.viewer.html import Section, write_document
from thv_jax.viewer.tables import write_table

_log = logging.getLogger(__name__)


def _load_checkpoint(workdir: Path, step: int | None) -> Model:
    """The model at a step or, for None, the best one."""
    config, data = run_directory.read_run(workdir)
    if step is None:
        return load_model(workdir)
    return Model(
        ModelSpec.from_config(config),
        jax.device_put(checkpoints.read_params(workdir, step)),
        {"step": step, "patients": data.patients},
        load_model(workdir).submodels if (workdir / BEST_MODEL_DIRECTORY).exists() else {},
    )


def load_run_model(workdir: Path, step: int | None = None, tta: bool = False) -> Model:
    """Loads a run's best model, or one checkpoint. A folds sweep gives an ensemble."""
    return build_ensemble(
        [_load_checkpoint(run, step) for run in find_fold_runs(workdir) or [workdir]], tta
    )


def estimate_foreground_px(splits: Splits) -> int:
    """PKFP's k: the mean foreground of the training labels that show an expanded valve."""
    source = splits.sources.get("train") or splits["validation"]
    counts = [
        np.count_nonzero(e.mask)
        for e in iterate_examples(source)
        if e.stage in ("", "expanded") and e.mask.any()
    ]
    if not counts:
        raise UserError(
            "No training label shows an expanded valve, so PKFP has no pixel count. Give --k."
        )
    return round(float(np.mean(counts)))


def predict_examples(
    model: Model, examples: Iterable[Example], binarisation: Binarisation | None = None
) -> Iterator[tuple[Example, Prediction]]:
    """Yields each example with its prediction. `binarisation` replaces the model's mask."""
    task = task_named(model.task)
    for example in examples:
        prediction = task.predict(model, example)
        if binarisation:
            if prediction.probability is None:
                raise UserError(
                    f"A {model.task} model gives no probabilities. Leave out --binarisation."
                )
            prediction = binarisation(prediction.probability)
        yield example, prediction


@dataclasses.dataclass(frozen=True)
class _EvaluationSet:
    """A model with the frames to score it on."""

    model: Model
    source: Source
    scope: str
    binarisation: Binarisation | None

    @classmethod
    def from_config(
        cls, model: Model, config: ConfigDict, split: str, binarisation: Binarisation | None
    ) -> _EvaluationSet:
        if task_named(model.task).imaging is not task_named(config.model.task).imaging:
            raise UserError(
                f"The model is for the {model.task} and the config for the {config.model.task}. "
                "Choose a matching pair."
            )
        splits = load_splits(config)
        source, scope = splits[split], splits.get_score_scope(split, model.provenance["patients"])
        if binarisation and binarisation.method == "pkfp" and not binarisation.k:
            binarisation = dataclasses.replace(binarisation, k=estimate_foreground_px(splits))
        return cls(model, source, scope, binarisation)


def _write_evaluation(
    parts: list[_EvaluationSet], task: str, split: str, output_directory: Path, name: str
) -> dict[str, Any]:
    """Scores the frames of all parts as one set. `name` is the model's, for the report."""
    first, pooled = parts[0], len(parts) > 1
    # If any fold's score is within-patient, the pooled score is too.
    scope = max((part.scope for part in parts), key=lambda text: "within-patient" in text)
    metadata = {
        "task": task,
        "model_id": None if pooled else first.model.compute_digest(),
        "scope": scope,
        "split": split,
        "step": None if pooled else first.model.provenance.get("step"),
        **({"folds": len(parts)} if pooled else {}),
        "tta": first.model.provenance.get("tta", False),
        "binarisation": vars(first.binarisation) if first.binarisation else "the model's own",
    }
    frames = itertools.chain.from_iterable(
        predict_examples(part.model, iterate_examples(part.source), part.binarisation)
        for part in parts
    )
    description = (
        f"out-of-fold scores of {len(parts)} folds" if pooled else f"scores on the {split} split"
    )
    details = (
        name,
        f"{first.model.spec.network['name']} network",
        metadata["step"] and f"step {metadata['step']}",
        metadata["model_id"] and f"id {metadata['model_id'][:10]}",
        metadata["tta"] and "with test-time augmentation",
    )
    about = {"Task": task, "Model": ", ".join(filter(None, details))}
    with publish_outputs(output_directory, "evaluate") as staging_directory:
        scoring = task_named(task).scoring
        summary, sections = write_scores(scoring, frames, staging_directory, metadata, [], about)
        title = f"{task.capitalize()} model" + f" “{name}”" * bool(name)
        write_document(
            staging_directory / "report.html", f"{title}: {description} ({scope})", sections
        )
    return summary


def evaluate_model(
    model: Model,
    config: ConfigDict,
    output_directory: Path,
    split: str = "test",
    binarisation: Binarisation | None = None,
    name: str = "",
) -> dict[str, Any]:
    """Scores any model on a split of a config's data. With PKFP, a k of 0 is estimated."""
    part = _EvaluationSet.from_config(model, config, split, binarisation)
    return _write_evaluation([part], config.model.task, split, output_directory, name)


def evaluate(
    workdir: str | Path,
    out: str | Path,
    split: str = "test",
    step: int | None = None,
    binarisation: Binarisation | None = None,
    tta: bool = False,
) -> dict[str, Any]:
    """Scores a run's best model, or one of its checkpoints, on the run's data.

    A folds sweep is tested as an ensemble. Its validation is out of fold: each patient is scored by
    the one model that did not train on them.

    Args:
        workdir: The directory of a run, or of a folds sweep.
        out: The output directory, for frames.csv, summary.json and report.html.
        split: "train", "validation" or "test".
        step: The step of a checkpoint, or None for the best model.
        binarisation: How to binarise the probabilities, or None for the model's masks.
        tta: Whether to average over each frame and its mirror image.

    Returns:
        The contents of summary.json, with the result of `metrics.describe` for each score.

    Raises:
        UserError: The run, the checkpoint or the split does not exist.
    """
    workdir, out = Path(workdir), Path(out)
    runs = find_fold_runs(workdir) or [workdir]
    configs = [run_directory.read_run(run)[0] for run in runs]
    if len(runs) > 1 and split == "train":
        raise UserError(
            f"Each fold in {workdir} has its own training split. Give one fold as --workdir."
        )
    scored = runs if split == "validation" else [workdir]
    parts = [
        _EvaluationSet.from_config(load_run_model(run, step, tta), config, split, binarisation)
        for run, config in zip(scored, configs, strict=False)
    ]
    return _write_evaluation(parts, configs[0].model.task, split, out, workdir.resolve().name)


def evaluate_checkpoints(
    workdir: Path,
    output_directory: Path,
    split: str,
    binarisation: Binarisation | None = None,
    tta: bool = False,
) -> list[dict[str, Any]]:
    """Scores every checkpoint that a run has kept, and draws the scores against the step."""
    first_run = (find_fold_runs(workdir) or [workdir])[0]
    if keep_count := run_directory.read_run(first_run)[0].runtime.keep_checkpoints:
        _log.info(
            "This run kept its last %d checkpoints; --config.runtime.keep_checkpoints=0 keeps all.",
            keep_count,
        )
    rows = []
    for step in checkpoints.list_checkpoint_steps(first_run):
        summary = evaluate(
            workdir, output_directory / f"step_{step}", split, step, binarisation, tta
        )
        rows.append({"step": step, **summary["headline"]})
    if not rows:
        raise UserError(f"{workdir} has no checkpoint yet. Train for longer.")
    with publish_outputs(output_directory, "evaluate") as staging_directory:
        write_table(staging_directory / "checkpoints", rows)
        curve = figures.plot_curves(
            {split: ([r["step"] for r in rows], [r["mean dice"] for r in rows])},
            "Step",
            "Mean Dice",
        )
        section = Section(
            "Scores",
            table=rows,
            figures=[("", figures.save_figure(curve, staging_directory / "checkpoints.png"))],
        )
        write_document(
            staging_directory / "report.html", f"Checkpoints on the {split} split", [section]
        )
    return rows
