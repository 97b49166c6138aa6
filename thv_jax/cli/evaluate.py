"""Score a run's checkpoint, or any model on a config's data."""

import argparse
from pathlib import Path
from typing import Any

from thv_jax.cli import flags
from thv_jax.cli.printing import print_device, print_result
from thv_jax.errors import UserError


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--workdir", type=flags.parse_path, help="the directory of a run or of a cross-validation"
    )
    parser.add_argument(
        "--step",
        type=flags.make_argument_type(
            lambda t: t if t == "all" else int(t), lambda _: True, "a step or `all`"
        ),
        help="the step of a checkpoint, or `all` (default: the best model)",
    )
    parser.add_argument(
        "--split",
        choices=("train", "validation", "test"),
        default="test",
        help="the frames to score (default test)",
    )
    parser.add_argument(
        "--out",
        type=flags.parse_path,
        help="the directory for the scores (default WORKDIR/evaluation/<split>)",
    )
    flags.add_models(parser, "instead of --workdir, a model to score on the data of --config")
    flags.add_config(parser, required=False)
    flags.add_binarisation(parser)


def _evaluate_models(arguments: argparse.Namespace) -> dict[str, dict[str, Any]]:
    """Scores `--model` on the data of `--config`, and returns each class's headline figures."""
    from thv_jax.ensembles import load_ensemble
    from thv_jax.experiments.classes import split_config_by_class
    from thv_jax.models.classes import group_models_by_class
    from thv_jax.workflows.evaluate import evaluate_model

    configs, models = (
        split_config_by_class(flags.get_config(arguments)),
        group_models_by_class(arguments.model),
    )
    if missing := configs.keys() - models.keys():
        raise UserError(
            f"--model has nothing for the class {min(missing)}. Check data.classes."
            if min(missing)
            else "--model has several classes. Give their values as --config.data.classes."
        )
    binarisation = flags.get_binarisation(arguments)
    return {
        name: evaluate_model(
            load_ensemble(models[name], arguments.tta),
            config,
            arguments.out / name,
            arguments.split,
            binarisation,
            " + ".join(Path(source).name for source in arguments.model),
        )["headline"]
        for name, config in configs.items()
    }


def _evaluate_run(
    arguments: argparse.Namespace, workdir: Path, output_directory: Path
) -> dict[str, Any]:
    from thv_jax.workflows.evaluate import evaluate, evaluate_checkpoints

    split, step, binarisation = arguments.split, arguments.step, flags.get_binarisation(arguments)
    if step == "all":
        return evaluate_checkpoints(workdir, output_directory, split, binarisation, arguments.tta)[
            -1
        ]
    return dict(
        evaluate(workdir, output_directory, split, step, binarisation, arguments.tta)["headline"]
    )


def run_command(arguments: argparse.Namespace) -> None:
    from thv_jax.evaluation.classes import write_class_scores
    from thv_jax.models.classes import read_class_names

    workdir, step, output_directory = arguments.workdir, arguments.step, arguments.out
    if arguments.model and arguments.config and output_directory and not (workdir or step):
        headlines = _evaluate_models(arguments)
    elif workdir and not (arguments.model or arguments.config):
        binarisation = flags.get_binarisation(arguments)
        parts = (
            arguments.split,
            step,
            binarisation and binarisation.method,
            arguments.tta and "tta",
        )
        output_directory = output_directory or workdir / "evaluation" / "_".join(
            str(part) for part in parts if part
        )
        headlines = {
            name: _evaluate_run(arguments, workdir / name, output_directory / name)
            for name in read_class_names(workdir)
        }
    else:
        raise UserError("Give either --workdir, or all of --model, --config and --out.")
    print_device()
    figures = headlines.get("") or write_class_scores(output_directory, headlines, "evaluate")
    print_result(figures, output_directory / "report.html")
