"""Check labelled data and build its data set."""

import argparse

from thv_jax.cli import flags


def add_flags(parser: argparse.ArgumentParser) -> None:
    flags.add_config(parser)
    parser.add_argument("--out", type=flags.parse_path, help="a directory for a copy of the report")


def run_command(arguments: argparse.Namespace) -> None:
    from thv_jax.data.example import SPLITS
    from thv_jax.experiments.classes import split_config_by_class
    from thv_jax.workflows.prepare import prepare

    for name, config in split_config_by_class(flags.get_config(arguments)).items():
        output_directory = arguments.out and arguments.out / name
        data = prepare(config, output_directory)
        for split in SPLITS:
            patients = [frame.patient for frame in data.records if frame.split == split]
            print(
                f"{name} {split}: {len(patients)} frames of {len(set(patients))} patient(s)".strip()
            )
        report = output_directory / "report.html" if output_directory else data.builder.report_path
        print(f"Data set: {data.builder.data_dir}\nReport: {report}")
