"""The entry point of `thv`. It runs a command, and reports a `UserError` without a traceback."""

import argparse
import gc
import io
import logging
import os
import signal
import sys
import warnings

from absl import app, flags
from absl.logging import converter

from thv_jax import registry
from thv_jax.cli.parsing import parse_arguments
from thv_jax.errors import explain_error

_INTERRUPTED = 130
_TRAINING_COMMANDS = ("train", "sweep")
_COMMANDS_WITHOUT_JAX = ("score", "compare")


def _set_up_logging() -> None:
    """Sends this package's messages to stderr, and hides other libraries' without `--verbosity`.

    JAX's warnings stay visible, because one of them says that it has fallen back to the CPU.
    """
    log = logging.getLogger("thv_jax")
    log.handlers, log.propagate = [logging.StreamHandler()], False
    if flags.FLAGS["verbosity"].present:
        log.setLevel(converter.absl_to_standard(flags.FLAGS.verbosity))
    else:
        log.setLevel(logging.INFO)
        logging.getLogger().setLevel(logging.CRITICAL)
        logging.getLogger("absl").setLevel(logging.CRITICAL)
        for library in ("jax", "jax_plugins"):
            logging.getLogger(library).setLevel(logging.WARNING)
    # These libraries' messages quote header values, which may name a patient.
    for library in ("pydicom", "tifffile", "roifile"):
        logger = logging.getLogger(library)  # pydicom resets its level when it is imported
        logger.handlers, logger.propagate = [logging.NullHandler()], False
    warnings.filterwarnings("ignore", module="pydicom")
    os.environ.setdefault("OPENCV_LOG_LEVEL", "OFF")
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")


def main(arguments: argparse.Namespace) -> int:
    """Runs a parsed command, and returns its exit status."""
    if arguments.command not in _TRAINING_COMMANDS:
        # JAX would claim 75% of a GPU's memory, which only training can use.
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    _set_up_logging()
    try:
        if arguments.command not in _COMMANDS_WITHOUT_JAX:
            from thv_jax import runtime  # it imports JAX, which takes a second

            runtime.cache_compilations()
        for path in arguments.plugin:
            registry.load_plugin(path)
        if arguments.plugin:
            arguments = parse_arguments(arguments.words, has_loaded_plugins=True)
        errors = arguments.run(arguments) or []
    except Exception as error:
        if not (user_error := explain_error(error)):
            raise
        errors = [user_error]
    except KeyboardInterrupt:
        return _INTERRUPTED
    for user_error in errors:
        print(f"Error: {user_error}", file=sys.stderr)
    return int(bool(errors))


def run() -> None:
    """The entry point."""
    # SIGTERM acts as Ctrl-C does, so that unfinished files are removed on the way out.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a terminal may lack "²", or a name's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    # Imports create many long-lived objects. With the default threshold, the garbage collector
    # spends a fifth of a short command on scanning them, during the run and again at the exit.
    gc.set_threshold(100_000)
    try:
        app.run(main, flags_parser=lambda argv: parse_arguments(argv[1:]))
    finally:
        gc.freeze()
