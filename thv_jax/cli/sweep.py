"""Run a config's sweeps or study, and compare the trials."""

import argparse

from thv_jax.cli import flags, workers
from thv_jax.errors import UserError


def add_flags(parser: argparse.ArgumentParser) -> None:
    flags.add_config(parser)
    flags.add_workdir(parser)
    parser.add_argument(
        "--sweep", help="one of the config's sweeps, or `folds` for cross-validation"
    )
    parser.add_argument(
        "--trial", type=int, help="run only this trial, counted from 0, as a Slurm array does"
    )
    parser.add_argument(
        "--trials_only",
        action="store_true",
        help="leave the report, and a study's final experiments, to a later command",
    )


def run_command(arguments: argparse.Namespace) -> list[UserError]:
    from thv_jax.runtime import list_visible_gpus

    gpus = list_visible_gpus()
    if len(gpus) > 1 and arguments.trial is None:
        # The workers run the trials. This process then writes the report, once.
        workers.run_on_each_gpu(gpus, [*arguments.words, "--trials_only"])

    from thv_jax.studies.run import run_sweeps
    from thv_jax.workflows.config_files import load_sweeps

    config, workdir = flags.get_config(arguments), flags.get_workdir(arguments)
    sweeps = load_sweeps(arguments.config, config)
    reports, errors = run_sweeps(
        config, sweeps, workdir, arguments.sweep, arguments.trial, arguments.trials_only
    )
    for report in reports:
        print(f"Report: {report}")
    return errors
