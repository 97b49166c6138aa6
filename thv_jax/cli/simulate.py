"""Write labelled simulated data, with a manifest and the true geometry."""

import argparse

from thv_jax.cli import flags
from thv_jax.errors import UserError


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--task", required=True, help="valve, lumen, or a config file of your own")
    flags.add_output_directory(parser, "the data")
    parser.add_argument(
        "--seed",
        type=flags.make_argument_type(int, lambda n: n >= 0, "a whole number from 0"),
        default=0,
        help="another seed gives other patients (default 0)",
    )
    parser.add_argument(
        "--patients", type=flags.parse_count, default=8, help="how many patients (default 8)"
    )
    parser.add_argument(
        "--frames",
        type=flags.parse_count,
        default=30,
        help="how many frames for each patient (default 30)",
    )
    parser.add_argument(
        "--backgrounds",
        type=flags.parse_path,
        help="for valves, a directory of real X-ray frames without a valve, to draw them over",
    )
    parser.add_argument(
        "--families",
        help="for valves, the designs to draw, separated by commas: hourglass, barrel, open_arch, "
        "hexagonal, zigzag, braided, tiered, flared, free, octagonal, ladder, petal",
    )
    parser.add_argument(
        "--forms",
        help="for OCT, the image formats, separated by commas: export (the default), polar, raw",
    )


def run_command(arguments: argparse.Namespace) -> None:
    from thv_jax.experiments.overrides import apply_overrides
    from thv_jax.task import task_named
    from thv_jax.workflows.config_files import load_config
    from thv_jax.workflows.simulate import simulate

    config = load_config(arguments.task)
    task = task_named(config.model.task)
    overrides = {**task.simulated_files, "simulator.seed": arguments.seed}
    for name in ("backgrounds", "families", "forms"):
        if value := getattr(arguments, name):
            if f"simulator.{name}" not in task.settings:
                raise UserError(
                    f"--{name} does not apply to --task={arguments.task}. Leave it out."
                )
            overrides[f"simulator.{name}"] = str(value)
    simulate(
        apply_overrides(config, overrides), arguments.out, arguments.patients, arguments.frames
    )
    print(f"Manifest, for thv train: {arguments.out / 'manifest.csv'}")
    print(f"Cases, for thv segment --cases: {arguments.out / 'cases.csv'}")
