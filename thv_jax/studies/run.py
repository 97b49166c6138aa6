"""What `thv sweep` runs for a config: its study, some of its sweeps, or a single trial."""

from pathlib import Path

from ml_collections import ConfigDict

from thv_jax.errors import UserError
from thv_jax.studies import lumen, valve
from thv_jax.studies.data import ensure_data_source
from thv_jax.task import task_named
from thv_jax.workflows.config_files import Sweeps
from thv_jax.workflows.evaluate import evaluate
from thv_jax.workflows.sweep import assess_on_validation, collect_failures, run_trials, sweep

_STUDIES = {"valve_paper": valve, "lumen_paper": lumen}


def run_sweeps(
    config: ConfigDict,
    sweeps: Sweeps,
    workdir: Path,
    name: str | None = None,
    trial: int | None = None,
    trials_only: bool = False,
) -> tuple[list[Path], list[UserError]]:
    """Runs the sweep called `name`, or all. Returns the reports, and each failed trial's error.

    `trial` counts from 0 through the chosen sweeps, and runs that one alone with no report. With
    `trials_only`, all are run, but their reports are left to a later call.
    """
    names = [name] if name else [name for name in sweeps if name != "folds"]
    if not names or names[0] not in sweeps:
        raise UserError(f"Choose one of this config's sweeps with --sweep: {', '.join(sweeps)}.")
    study = _STUDIES[task_named(config.model.task).paper] if "study" in config else None
    config = ensure_data_source(config, workdir) if study else config
    assess = {
        name: study.assess_trial if study and name != "folds" else assess_on_validation
        for name in names
    }
    if trial is not None:
        all_trials = [(name, key) for name in names for key in sweeps[name]]
        if not 0 <= trial < len(all_trials):
            raise UserError(
                f"There is no trial {trial}. Give --trial from 0 to {len(all_trials) - 1}."
            )
        name, key = all_trials[trial]
        return [], collect_failures(
            run_trials(config, {key: sweeps[name][key]}, workdir / name, assess[name])
        )
    if trials_only:
        done = (run_trials(config, sweeps[name], workdir / name, assess[name]) for name in names)
        return [], [error for trials in done for error in collect_failures(trials)]
    if study and not name:
        errors, directories = study.run_study(config, sweeps, workdir), [workdir]
    else:
        directories = [workdir / name for name in names]
        errors = [
            e for name in names for e in sweep(config, sweeps[name], workdir / name, assess[name])
        ]
        if name == "folds" and not errors:
            directories.append(workdir / name / "out_of_fold")
            evaluate(workdir / name, directories[-1], "validation")
    return [f / "report.html" for f in directories if (f / "report.html").exists()], errors
