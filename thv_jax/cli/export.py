"""Write a checkpoint as a self-contained model."""

import argparse

from thv_jax.cli import flags
from thv_jax.errors import UserError
from thv_jax.io.limits import MAX_SIDE_PX
from thv_jax.io.oct_geometry import LAYOUTS


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--workdir", type=flags.parse_path, help="the directory of a run or of a cross-validation"
    )
    flags.add_models(parser, "instead of --workdir: valve, lumen or a model directory")
    flags.add_output_directory(parser, "the model")
    parser.add_argument(
        "--step", type=int, help="the step of a checkpoint (default: the best model)"
    )
    parser.add_argument(
        "--half", action="store_true", help="store float16 weights, at half the size"
    )
    size = flags.make_argument_type(
        lambda t: tuple(map(int, t.lower().split("x"))),
        lambda s: len(s) == 2 and 16 <= min(s) <= max(s) <= MAX_SIDE_PX,
        "ROWSxCOLUMNS",
    )
    parser.add_argument(
        "--frame_size",
        type=size,
        default=(512, 512),
        help="the size of the ONNX model's input, as ROWSxCOLUMNS (default 512x512)",
    )
    parser.add_argument(
        "--layout",
        choices=LAYOUTS,
        default="cartesian",
        help="for OCT, the layout of the ONNX model's input",
    )


def run_command(arguments: argparse.Namespace) -> None:
    if bool(arguments.workdir) == bool(arguments.model):
        raise UserError("Give either --workdir or --model.")
    if arguments.model and arguments.step is not None:
        raise UserError(
            f"--step={arguments.step} selects a checkpoint. Give --workdir with it, not --model."
        )

    from thv_jax.ensembles import load_ensemble
    from thv_jax.models.classes import group_models_by_class, write_class_names
    from thv_jax.workflows.evaluate import load_run_model
    from thv_jax.workflows.export import export

    classes = group_models_by_class(arguments.model or [arguments.workdir])
    for name, directories in classes.items():
        if arguments.workdir:
            model = load_run_model(arguments.workdir / name, arguments.step, arguments.tta)
        else:
            model = load_ensemble(directories, arguments.tta)
        export(model, arguments.out / name, arguments.half, arguments.frame_size, arguments.layout)
    write_class_names(arguments.out, classes)
    print(f"Model: {arguments.out}")
