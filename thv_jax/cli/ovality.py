"""Estimate how oval a valve is, from two views that `segment` has measured."""

import argparse
import json

from thv_jax.cli import flags
from thv_jax.results.case_text import are_two_points, make_numbers_parser


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "results",
        nargs=2,
        type=flags.parse_path,
        metavar="RESULT",
        help="the directory of one view's results",
    )
    parser.add_argument(
        "--c_arm_deg",
        type=flags.make_argument_type(
            make_numbers_parser(4), are_two_points, "two different pairs of angles"
        ),
        default=(),
        metavar="LAO1,CRA1,LAO2,CRA2",
        help="the C-arm angles of both views (default: from DICOM); RAO and caudal are negative",
    )


def run_command(arguments: argparse.Namespace) -> None:
    from thv_jax.workflows.ovality import ovality

    print(json.dumps(ovality(arguments.results, arguments.c_arm_deg), indent=2))
