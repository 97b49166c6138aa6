"""`thv sweep`: trains a config's trials and compares them.

Any number of processes may run one sweep at once. Each takes the trials that no other has locked.
"""

import collections
import dataclasses
import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import filelock
import numpy as np
from ml_collections import ConfigDict

from thv_jax.errors import UserError
from thv_jax.experiments import run_directory
from thv_jax.experiments.identity import get_result_settings
from thv_jax.experiments.known_settings import complete_config
from thv_jax.experiments.overrides import apply_overrides
from thv_jax.experiments.sources import load_splits
from thv_jax.io.files import read_json, write_json
from thv_jax.results.publishing import publish_outputs
from thv_jax.results.tables import Row, list_columns
from thv_jax.training.history import read_history
from thv_jax.viewer import figures
from thv_jax.viewer.html import Section, write_document
from thv_jax.viewer.tables import write_table
from thv_jax.workflows.evaluate import evaluate
from thv_jax.workflows.train import train

_log = logging.getLogger(__name__)

# Scores a finished run, given its config and workdir.
Assess = Callable[[ConfigDict, Path], Row]


@dataclasses.dataclass(frozen=True)
class Trial:
    """One run of a sweep, with its scores or its error."""

    name: str
    overrides: Mapping[str, Any]
    workdir: Path
    scores: Row = dataclasses.field(default_factory=dict)
    error: str = ""


def assess_on_validation(config: ConfigDict, workdir: Path) -> Row:
    """A trial's headline scores. They choose among trials, so the test split is not used."""
    summary = evaluate(workdir, workdir / "evaluation" / "validation", "validation")
    return {"split": "validation", **summary["headline"]}


def _validate_simulator_version(workdir: Path, version: int | None) -> None:
    """Trials are compared with each other, so all must use one version of the simulator."""
    versions = (
        run_directory.read_run(workdir)[1].simulator_versions
        if run_directory.has_run_started(workdir)
        else ()
    )
    if version and (others := set(versions) - {version}):
        raise UserError(
            f"{workdir} was trained on version {min(others)} of the simulator, which is now at "
            f"{version}. Sweep in a new --workdir."
        )


def _is_done(result: Path, config: ConfigDict, fingerprint: str) -> bool:
    if not result.exists():
        return False
    done = read_json(result)
    settings = get_result_settings(complete_config(ConfigDict(done["config"])))
    return bool(done["data"] == fingerprint and settings == get_result_settings(config))


def _run_trial(base: ConfigDict, trial: Trial, assess: Assess) -> Trial:
    """Trains and scores a trial, unless that is done. Returns it with its scores or its error."""
    result = trial.workdir / "result.json"
    try:
        config = apply_overrides(base, trial.overrides)
        splits = load_splits(config)
        _validate_simulator_version(trial.workdir, splits.simulator_version)
        if not _is_done(result, config, splits.fingerprint):
            _log.info("Trial %s", trial.name)
            train(config, trial.workdir)
            identity = {"config": config.to_dict(), "data": splits.fingerprint}
            write_json(result, {**identity, "scores": assess(config, trial.workdir)})
        return dataclasses.replace(trial, scores=read_json(result)["scores"])
    except Exception as error:  # such as out of memory; the other trials may still succeed
        _log.warning("Trial %s failed.", trial.name)
        return dataclasses.replace(trial, error=str(error) or type(error).__name__)


def _warn_of_missing_data(config: ConfigDict, trials: Mapping[str, Mapping[str, Any]]) -> None:
    """Warns, before any training, of trials that need more data than there is."""
    names_by_data = collections.defaultdict(list)
    for name, overrides in trials.items():
        data = {key: value for key, value in overrides.items() if key.startswith("data.")}
        names_by_data[repr(data)].append(name)
    for names in names_by_data.values():
        try:
            load_splits(apply_overrides(config, trials[names[0]]))
        except UserError as error:
            _log.warning("%s will fail: %s", ", ".join(names), error)


def run_trials(
    config: ConfigDict,
    trials: Mapping[str, Mapping[str, Any]],
    directory: Path,
    assess: Assess = assess_on_validation,
) -> list[Trial]:
    """Finishes each trial in `directory/<name>`, or waits for the process that has locked it."""
    load_splits(config)  # invalid data would fail every trial
    _warn_of_missing_data(config, trials)
    directory.mkdir(parents=True, exist_ok=True)
    finished: dict[str, Trial] = {}
    for timeout_s in (0, -1):  # first take the free trials, and then wait for the others
        for name in (name for name in trials if name not in finished):
            try:
                with filelock.FileLock(directory / f".{name}.lock", timeout_s):
                    finished[name] = _run_trial(
                        config, Trial(name, trials[name], directory / name), assess
                    )
            except filelock.Timeout:
                continue
    return [finished[name] for name in trials]


def collect_failures(trials: list[Trial]) -> list[UserError]:
    """An error for each trial that failed."""
    return [
        UserError(f"Trial {trial.name} failed: {trial.error}") for trial in trials if trial.error
    ]


def build_comparison(trials: list[Trial]) -> list[Row]:
    """A row for each trial: its overrides and its scores."""
    return [
        {"trial": t.name, **t.overrides, **t.scores, **({"error": t.error} if t.error else {})}
        for t in trials
    ]


def read_loss_curves(trials: list[Trial]) -> dict[str, tuple[list[float], list[float]]]:
    """Each trial's training loss against the step."""
    histories = {
        trial.name: [row for row in read_history(trial.workdir) if "train/loss" in row]
        for trial in trials
    }
    return {
        name: ([r["step"] for r in rows], [r["train/loss"] for r in rows])
        for name, rows in histories.items()
        if rows
    }


def sweep(
    config: ConfigDict,
    trials: Mapping[str, Mapping[str, Any]],
    folder: str | Path,
    assess: Assess = assess_on_validation,
) -> list[UserError]:
    """Trains the unfinished trials, and writes a comparison of all to `folder/report.html`.

    Args:
        config: The base config.
        trials: Each trial's overrides by dotted name, by the trial's name.
        folder: The sweep's directory. Each trial's workdir is `folder/<name>`.
        assess: Scores a finished trial, given its config and workdir.

    Returns:
        An error for each trial that failed. A failure does not stop the other trials.

    Raises:
        UserError: The base config's data is invalid.
    """
    directory = Path(folder)
    done = run_trials(config, trials, directory, assess)
    scores = [trial.scores for trial in done if trial.scores]
    columns = [name for name in list_columns(scores) if "mean" in name or "median" in name]
    values = {name: np.array([row.get(name) for row in scores], float) for name in columns}
    statistics = [
        {"score": n, "mean": v.mean(), "std": v.std(ddof=1) if len(v) > 1 else None}
        for n, v in values.items()
    ]
    with publish_outputs(directory, "sweep") as staging_directory:
        write_table(staging_directory / "comparison", build_comparison(done))
        curves = figures.save_figure(
            figures.plot_curves(read_loss_curves(done), "Step", "Training loss", log_scale=True),
            staging_directory / "loss.png",
        )
        sections = [
            Section("Trials", [], build_comparison(done), [("", curves)]),
            Section("Across trials", table=statistics),
        ]
        write_document(staging_directory / "report.html", f"Sweep {directory.name}", sections)
    return collect_failures(done)
