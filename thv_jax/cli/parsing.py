"""Parses the command line: the commands' flags, together with absl's and JAX's."""

import argparse
import importlib
from typing import Any, NoReturn

from absl import flags as absl_flags
from absl.flags import argparse_flags

from thv_jax.cli import flags

_COMMANDS = (
    "segment",
    "review",
    "simulate",
    "prepare",
    "train",
    "sweep",
    "evaluate",
    "score",
    "compare",
    "agreement",
    "ovality",
    "align",
    "export",
)
_DESCRIPTION = (
    "Segment valve frames on X-ray and the lumen on OCT. Research software, not a medical device."
)
_OVERRIDE = ("--config.", "--noconfig.")
_NEEDS_JAX = ("--jax_", "--nojax_", "--helpfull")


class _Parser(argparse_flags.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"Error: {message}. See `{self.prog} --help`.\n")


def _build_parser() -> argparse.ArgumentParser:
    root = _Parser(prog="thv", description=_DESCRIPTION)
    commands = root.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name in _COMMANDS:
        module = importlib.import_module(f"thv_jax.cli.{name}")
        parser = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        parser.set_defaults(run=module.run_command)
        module.add_flags(parser)
        parser.add_argument(
            "--plugin",
            action="append",
            default=[],
            type=flags.parse_path,
            metavar="FILE",
            help="a Python file that registers your own network or task; it is run first",
        )
    return root


def parse_arguments(argv: list[str], has_loaded_plugins: bool = False) -> argparse.Namespace:
    """Parses a command line. The result's `overrides` are its `--config.NAME=VALUE` flags."""
    try:
        argv = absl_flags.FLAGS.read_flags_from_files(argv)
        # The first parse has already defined JAX's flags, which absl refuses to define twice.
        if not has_loaded_plugins and any(argument.startswith(_NEEDS_JAX) for argument in argv):
            import jax

            jax.config.config_with_absl()
        parser = _build_parser()
        arguments, others = parser.parse_known_args(argv)
    except absl_flags.Error as error:
        _Parser(prog="thv").error(str(error).removeprefix("ERROR:: "))
    arguments.overrides, arguments.words = others, argv
    if arguments.plugin and not has_loaded_plugins:  # they may add flags, so `main` parses again
        return arguments
    unknown_flags = [
        argument
        for argument in others
        if argument.startswith("--") and not argument.startswith(_OVERRIDE)
    ]
    if others and (unknown_flags or not others[0].startswith(_OVERRIDE)):
        parser.error(f"unrecognized arguments: {' '.join(unknown_flags or others)}")
    if others and not getattr(arguments, "config", None):
        parser.error(f"{others[0].partition('=')[0]} needs a --config")
    return arguments
