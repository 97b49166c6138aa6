"""Line up two pullbacks of one vessel that `segment` has measured, and show the gain in area."""

import argparse
import re

from thv_jax.cli import flags
from thv_jax.cli.printing import print_result


def _parse_landmarks(text: str) -> list[tuple[int, int]]:
    pairs = [pair.split(":") for pair in re.split(r"[,;]", text) if pair.strip()]
    return [(int(before), int(after)) for before, after in pairs]


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("before", type=flags.parse_path, help="the results of the earlier pullback")
    parser.add_argument("after", type=flags.parse_path, help="the results of the later pullback")
    flags.add_output_directory(parser)
    parser.add_argument(
        "--landmarks",
        type=flags.make_argument_type(
            _parse_landmarks, bool, "pairs of frames, such as 40:52,110:121"
        ),
        default=(),
        metavar="BEFORE:AFTER,...",
        help="pairs of frames that show the same position, counted from 1 (default: match the "
        "side branches)",
    )


def run_command(arguments: argparse.Namespace) -> None:
    from thv_jax.workflows.align import align

    summary = align(arguments.before, arguments.after, arguments.out, arguments.landmarks)
    shown = {name: value for name, value in summary.items() if name.endswith(("_by", "_mm2"))}
    print_result(shown, arguments.out / "report.html")
    for note in summary["notes"]:
        print(note)
