"""Score any tool's masks or probability maps, paired by name."""

import argparse

from thv_jax.cli import flags
from thv_jax.cli.printing import print_result
from thv_jax.errors import UserError


def add_flags(parser: argparse.ArgumentParser) -> None:
    for name, kind in (("--predictions", "masks or probability maps"), ("--labels", "true masks")):
        parser.add_argument(
            name, required=True, type=flags.parse_path, help=f"a directory of {kind}"
        )
    flags.add_output_directory(parser, "the scores")
    parser.add_argument(
        "--manifest",
        type=flags.parse_path,
        help="a manifest with each label's patient, stage and spacing",
    )
    flags.add_mask_geometry(parser)
    flags.add_label_offset(parser)
    flags.add_binarisation(parser)
    add = flags.add_class_values(parser).add_argument
    add("--classes", metavar="'NAME=VALUES ...'", help="score each of these classes of the labels")
    add(
        "--prediction_classes",
        metavar="'NAME=VALUES ...'",
        help="the classes' values in the predictions (default: a directory for each class, or the "
        "labels' values)",
    )


def run_command(arguments: argparse.Namespace) -> None:
    from thv_jax.workflows.score import score, score_classes

    binarisation = flags.get_binarisation(arguments)
    if binarisation and binarisation.method == "pkfp" and not binarisation.k:
        raise UserError(
            "PKFP needs a pixel count that does not come from the labels being scored. Give --k."
        )
    files = arguments.predictions, arguments.labels, arguments.out
    values = flags.get_class_values(arguments)
    options = {
        "binarisation": binarisation,
        "spacing_mm": arguments.spacing_mm,
        "layout": arguments.layout,
        "manifest": arguments.manifest,
        "label_offset": arguments.label_offset,
    }
    if not (arguments.classes or arguments.prediction_classes):
        figures = score(*files, values=values, **options)["headline"]
    elif arguments.classes and not (values.label_values or values.prediction_values):
        classes = arguments.classes, arguments.prediction_classes
        figures = score_classes(*files, *classes, values.ignore_values, **options)
    else:
        raise UserError(
            "Give --classes, and neither --label_values nor --prediction_values with it."
        )
    print_result(figures, arguments.out / "report.html")
