"""Train a model, or resume a run."""

import argparse
import shlex

from thv_jax.cli import flags
from thv_jax.errors import UserError


def add_flags(parser: argparse.ArgumentParser) -> None:
    flags.add_config(parser)
    flags.add_workdir(parser)
    hosts = parser.add_argument_group("several hosts, outside Slurm").add_argument
    hosts("--coordinator", metavar="HOST:PORT", help="the address of process 0")
    hosts("--num_processes", type=flags.parse_count, help="how many processes there are in all")
    hosts("--process_id", type=int, help="the number of this process, counted from 0")


def run_command(arguments: argparse.Namespace) -> None:
    import jax

    from thv_jax import registry
    from thv_jax.experiments.problem import get_recipe
    from thv_jax.models.classes import read_class_names
    from thv_jax.models.store import BEST_MODEL_DIRECTORY, load_model
    from thv_jax.training.hosts import Hosts, initialize_distributed
    from thv_jax.workflows.config_files import find_config_file
    from thv_jax.workflows.train import train

    config, workdir = flags.get_config(arguments), flags.get_workdir(arguments)
    given = (arguments.coordinator, arguments.num_processes, arguments.process_id)
    if given.count(None) not in (0, 3) or (given[0] and not 0 <= given[2] < given[1]):
        raise UserError(
            "Give all of --coordinator, --num_processes and a --process_id below that number, or "
            f"none. Their values are {given}."
        )
    with initialize_distributed(Hosts(*given) if arguments.coordinator else None):
        train(config, workdir)
    if jax.process_index():
        return
    score = get_recipe(config).score_name
    for name in read_class_names(workdir):
        best = load_model(workdir / name).provenance
        print(
            f"Best model: {workdir / name / BEST_MODEL_DIRECTORY} (step {best['step']}, "
            f"validation {score} {best[f'validation_{score}'] or 0:.4f}, "
            f"{best['validation_scope']})"
        )
    model = config.model
    needs_plugin = registry.networks.is_plugin_entry(
        model.network.name
    ) or registry.tasks.is_plugin_entry(model.task)
    files = arguments.plugin or [find_config_file(arguments.config)]
    plugins = [f"--plugin={file}" for file in files if needs_plugin]
    command = shlex.join(["thv", "evaluate", f"--workdir={workdir}", *plugins])
    print(f"Score it on the test split: {command}")
