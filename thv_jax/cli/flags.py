"""The flags and argument types common to several commands. Imports neither JAX nor NumPy."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from thv_jax.errors import UserError
from thv_jax.io.oct_geometry import LAYOUTS
from thv_jax.results.case_text import SETTINGS

if TYPE_CHECKING:
    from ml_collections import ConfigDict

    from thv_jax.evaluation.binarisation import Binarisation
    from thv_jax.evaluation.mask_files import ClassValues


def make_argument_type(
    parse: Callable[[str], Any], is_valid: Callable[[Any], bool], expected: str
) -> Callable[[str], Any]:
    """An argparse type that parses a value, and names the `expected` form if it is invalid."""

    def parse_argument(text: str) -> Any:
        try:
            if is_valid(value := parse(text)):
                return value
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"{text!r} is not {expected}")

    return parse_argument


def _parse_spacing_pair(text: str) -> tuple[float, ...]:
    parts = [SETTINGS["spacing_mm"](part) for part in text.lower().split("x")]
    return tuple(parts * 2 if len(parts) == 1 else parts)


parse_path = make_argument_type(lambda text: text and Path(text).expanduser(), bool, "a path")
parse_count = make_argument_type(int, lambda n: n > 0, "a whole number above 0")
_parse_spacing = make_argument_type(
    _parse_spacing_pair, lambda pair: len(pair) == 2, "millimetres such as 0.34 or 0.3x0.4"
)


class StoreOnce(argparse.Action):
    """Rejects a flag that is given twice, since a user may expect both values to be used."""

    def __call__(
        self, parser: Any, namespace: Any, values: Any, option_string: str | None = None
    ) -> None:
        if getattr(namespace, self.dest) not in (None, values):
            raise argparse.ArgumentError(self, "takes one value, so run one command for each")
        setattr(namespace, self.dest, values)


def add_config(parser: argparse.ArgumentParser, required: bool = True) -> None:
    parser.add_argument(
        "--config",
        required=required,
        metavar="FILE[:variant]",
        help="a config file, or the name of a packaged one: valve, lumen, vessel, valve_paper or "
        "lumen_paper",
    )
    parser.epilog = (
        "Change any setting with --config.NAME=VALUE, such as --config.data.source=manifest.csv."
    )


def add_models(parser: argparse.ArgumentParser, help_text: str, required: bool = False) -> None:
    parser.add_argument(
        "--model",
        action="append",
        required=required,
        help=f"{help_text}. For an ensemble, repeat this flag or give the workdir of a "
        "cross-validation",
    )
    parser.add_argument(
        "--tta",
        action="store_true",
        help="test-time augmentation: average over each frame and its mirror image",
    )


def add_binarisation(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--binarisation",
        choices=("threshold", "otsu", "pkfp"),
        help="how probabilities become masks",
    )
    parser.add_argument(
        "--threshold",
        type=make_argument_type(float, lambda p: 0 <= p < 1, "a probability"),
        help="the probability above which a pixel is foreground (default 0.5)",
    )
    parser.add_argument(
        "--k",
        type=parse_count,
        help="for pkfp, how many of the most probable pixels to keep; `evaluate` estimates it "
        "from the training labels",
    )


def add_mask_geometry(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--spacing_mm",
        type=_parse_spacing,
        help="the size of a pixel, or the spacings between rows and between columns, as 0.3x0.4",
    )
    parser.add_argument(
        "--layout",
        choices=LAYOUTS,
        help="the layout of OCT masks; a polar layout is named after the edge that the catheter "
        "lies along",
    )


def add_label_offset(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--label_offset",
        type=int,
        help="what to add to the number in a label's name to get its prediction's: 1 if only the "
        "labels count from 0, -1 if only the predictions do",
    )


def add_class_values(parser: argparse.ArgumentParser) -> Any:
    """Adds the flags that pick one class out of a mask, and returns their group."""
    group = parser.add_argument_group(
        "masks with several classes", "Give numbers such as 1,2 or colours such as '#ff0000'."
    )
    add = group.add_argument
    add("--label_values", default="", metavar="VALUES", help="the object's values in the labels")
    add("--prediction_values", default="", metavar="VALUES", help="its values in the predictions")
    add("--ignore_values", default="", metavar="VALUES", help="label values that are not scored")
    return group


def get_class_values(arguments: argparse.Namespace) -> ClassValues:
    from thv_jax.evaluation.mask_files import ClassValues
    from thv_jax.io.labels.mask_classes import parse_label_values

    texts = (arguments.label_values, arguments.prediction_values, arguments.ignore_values)
    return ClassValues(*map(parse_label_values, texts))


def add_output_directory(parser: argparse.ArgumentParser, contents: str = "the results") -> None:
    parser.add_argument(
        "--out", required=True, type=parse_path, help=f"the directory for {contents}"
    )


def add_workdir(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--workdir", type=parse_path, help="the run's directory (default runs/<config name>)"
    )


def get_config(arguments: argparse.Namespace) -> ConfigDict:
    from thv_jax.workflows.config_files import load_config

    return load_config(arguments.config, flags=arguments.overrides)


def get_workdir(arguments: argparse.Namespace) -> Path:
    from thv_jax.workflows.config_files import get_run_name

    return Path(arguments.workdir or Path("runs") / get_run_name(arguments.config))


def get_binarisation(arguments: argparse.Namespace) -> Binarisation | None:
    from thv_jax.evaluation.binarisation import Binarisation

    given = {"pkfp": arguments.k, "threshold": arguments.threshold}
    implied = [method for method, value in given.items() if value is not None]
    methods = {*implied, arguments.binarisation} - {None}
    if len(methods) > 1:
        raise UserError(
            f"The flags select {' and '.join(sorted(methods))}. "
            "--k goes with --binarisation=pkfp and --threshold with --binarisation=threshold. "
            "Choose one."
        )
    if not methods:
        return None
    threshold = 0.5 if arguments.threshold is None else arguments.threshold
    return Binarisation(methods.pop(), threshold, arguments.k or 0)
