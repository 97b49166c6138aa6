"""Run a Bland–Altman analysis among observers, and of a model against them."""

import argparse

from thv_jax.cli import flags
from thv_jax.cli.printing import print_result


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--observer",
        required=True,
        action="extend",
        nargs="+",
        type=flags.parse_path,
        help="a directory of one observer's masks or reviewed results; repeat for each observer",
    )
    parser.add_argument(
        "--predictions", type=flags.parse_path, help="a directory of a model's masks"
    )
    flags.add_output_directory(parser)
    flags.add_mask_geometry(parser)
    flags.add_label_offset(parser)
    flags.add_class_values(parser)


def run_command(arguments: argparse.Namespace) -> None:
    from thv_jax.workflows.agreement import agreement

    summary = agreement(
        arguments.observer,
        arguments.out,
        arguments.predictions,
        arguments.spacing_mm,
        arguments.layout,
        flags.get_class_values(arguments),
        arguments.label_offset,
    )
    comparisons = {
        name: summary[name]
        for name in ("among_observers", "model_minus_observers")
        if name in summary
    }
    limits: dict[str, str] = {
        name: "{bias:.4g} ± {limit_of_agreement:.4g}".format(**values)
        for name, values in comparisons.items()
    }
    print_result({**limits, "unit": summary["unit"]}, arguments.out / "report.html")
