"""Segment cines or pullbacks, and write their masks, measurements and reports."""

import argparse
import logging
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

from thv_jax import registry
from thv_jax.cli import flags
from thv_jax.cli.printing import print_device, print_result
from thv_jax.errors import UserError
from thv_jax.results.case_fields import get_declared_fields, get_parsers

if TYPE_CHECKING:
    from thv_jax.workflows.segment import Outcome

_SAVE_CHOICES = ("probabilities", "seg", "gif", "mp4")
# The prefixes of the summary keys that are printed.
_PRINTED_KEYS = ("frames", "minimal_", "unit", "lesion_count", "stent_count")

_log = logging.getLogger(__name__)


def _add_setting(group: Any, name: str, help_text: str, metavar: str | None = None) -> None:
    setting = get_parsers()[name]
    group.add_argument(
        f"--{name}",
        type=flags.make_argument_type(setting, lambda _: True, setting.expected),
        help=help_text,
        metavar=metavar,
    )


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "inputs",
        nargs="*",
        type=flags.parse_path,
        metavar="INPUT",
        help="a DICOM file, picture, stack or video, a folder of pictures, or a study folder",
    )
    add(
        "--cases",
        type=flags.parse_path,
        action=flags.StoreOnce,
        metavar="SHEET.csv",
        help="in place of INPUT, a table with a row for each case. Its columns are input, name and "
        "any of the settings below",
    )
    flags.add_models(parser, "valve, lumen, a model folder or the workdir of a run", required=True)
    flags.add_output_directory(parser)
    scale = parser.add_mutually_exclusive_group()
    _add_setting(
        scale,
        "calibrate",
        "get the spacing from two points a known length apart, such as marker bands",
        "X1,Y1,X2,Y2,MM",
    )
    _add_setting(
        scale, "spacing_mm", "the size of a pixel at the patient; for polar OCT, along the depth"
    )
    _add_setting(parser, "frame_range", "the frames that the summary covers", "FIRST:LAST")
    add(
        "--contours",
        type=flags.parse_path,
        action=flags.StoreOnce,
        help="corrected ImageJ ROIs or masks, which replace the model's",
    )
    choices = ", ".join(_SAVE_CHOICES)
    add(
        "--save",
        action="extend",
        type=flags.make_argument_type(
            lambda text: text.lower().replace(",", " ").split(),
            set(_SAVE_CHOICES).issuperset,
            f"among {choices}",
        ),
        default=[],
        help=f"further files to write, separated by commas: {choices}. seg is a DICOM Segmentation",
    )
    _add_setting(
        parser, "frame_spacing_mm", "the distance between frames; lengths along the vessel need it"
    )
    _add_setting(
        parser,
        "frame_spacing_per",
        "for files numbered in steps (005, 010, ...): whether --frame_spacing_mm is between "
        "consecutive files or consecutive numbers",
        "{file,number}",
    )
    for task_name, declaration in registry.case_fields.get_entries().items():
        group = parser.add_argument_group(task_name)
        for name, field in get_declared_fields(declaration).items():
            if field.parser and field.value_type is bool:
                group.add_argument(f"--{name}", action="store_true", help=field.help)
            elif field.parser:
                _add_setting(group, name, field.help, field.metavar)


def run_command(arguments: argparse.Namespace) -> list[UserError]:
    if bool(arguments.inputs) == bool(arguments.cases):
        raise UserError("Give either the files to segment or --cases. See `thv segment --help`.")

    from thv_jax.ensembles import load_ensemble
    from thv_jax.models.classes import group_models_by_class
    from thv_jax.results.case import build_case
    from thv_jax.results.case_table import read_cases
    from thv_jax.workflows.segment import Options, segment, segment_cases

    case = build_case({name: getattr(arguments, name) for name in (*get_parsers(), "contours")})
    options = Options(**case.get_set_fields(), save=frozenset(arguments.save))
    classes = group_models_by_class(arguments.model)
    rows = read_cases(arguments.cases) if arguments.cases and len(classes) > 1 else []
    if len(classes) > 1 and (case.contours or any(row.case.contours for row in rows)):
        raise UserError(
            "Corrected contours belong to one class, but this model has several. Give that "
            "class's folder as --model."
        )
    errors = []
    for name, model_directories in classes.items():
        model = load_ensemble(model_directories, arguments.tta)
        output_directory = arguments.out / name
        if arguments.cases:
            outcome = segment_cases(arguments.cases, model, output_directory, options)
        else:
            outcome = segment(arguments.inputs, model, output_directory, options)
        _print_outcome(outcome, arguments, output_directory)
        errors += outcome.errors
    return errors


def _print_outcome(outcome: Outcome, arguments: argparse.Namespace, output_directory: Path) -> None:
    if outcome.summaries.keys() - outcome.unchanged:
        print_device()
    for directory, summary in outcome.summaries.items():
        if summary["headline"]:
            print(f"{directory.name}: {summary['headline']}")
        printed_keys = (name for name in summary if name.startswith(_PRINTED_KEYS))
        print_result({name: summary[name] for name in printed_keys}, directory / "report.html")
        if summary["unit"] == "px" and (arguments.spacing_mm or arguments.calibrate):
            _log.warning("%s is in pixels: %s.", directory, summary["spacing_source"])
    if outcome.unchanged:
        print(f"{len(outcome.unchanged)} of {len(outcome.summaries)} result(s) were up to date.")
    if arguments.cases or len(outcome.summaries) > 1:
        print(f"Table: {output_directory / 'cohort.csv'}")
    if outcome.summaries:
        print(f"To check and correct: thv review {shlex.quote(str(output_directory))}")
