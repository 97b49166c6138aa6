"""Compare two sets of scores frame by frame, with confidence intervals over patients."""

import argparse

from thv_jax.cli import flags
from thv_jax.cli.printing import print_result


def add_flags(parser: argparse.ArgumentParser) -> None:
    for name in ("first", "second"):
        parser.add_argument(
            name,
            type=flags.parse_path,
            metavar=name.upper(),
            help="the --out of `score` or `evaluate`, or its frames.csv",
        )
    flags.add_output_directory(parser)
    parser.add_argument(
        "--score",
        default="dice",
        help="the score for the headline, and to rank the frames by (default dice)",
    )


def run_command(arguments: argparse.Namespace) -> None:
    from thv_jax.workflows.compare import compare

    summary = compare(arguments.first, arguments.second, arguments.out, arguments.score)
    print(summary["headline"])
    print_result(
        {"score": arguments.score, **summary["scores"][arguments.score]},
        arguments.out / "report.html",
    )
