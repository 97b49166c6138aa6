"""Check, correct and sign off results in a browser."""

import argparse
import contextlib
import gc
import threading
import time
import webbrowser

from thv_jax.cli import flags


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("out", type=flags.parse_path, metavar="OUT", help="the --out folder of thv segment")
    port = flags.make_argument_type(
        int, lambda number: 0 <= number < 2**16, "a port from 0 to 65535"
    )
    add("--port", type=port, default=0, help="the port on 127.0.0.1 (default: any free one)")
    add("--no_browser", action="store_true", help="print the address without opening it")


def run_command(arguments: argparse.Namespace) -> None:
    from thv_jax.workflows.review import create_redirect_file, review

    gc.freeze()  # otherwise a garbage collection of all imports can delay an edit by 0.1 s
    with review(arguments.out, arguments.port) as url, contextlib.ExitStack() as stack:
        print(url)
        print("Every edit is saved as you make it. Press Ctrl-C to stop.", flush=True)
        if not arguments.no_browser:  # some browsers do not return until they are closed
            redirect_uri = stack.enter_context(create_redirect_file(url)).as_uri()
            threading.Thread(target=webbrowser.open, args=[redirect_uri], daemon=True).start()
        with contextlib.suppress(KeyboardInterrupt):
            while True:
                time.sleep(1)
        print("\nBringing the files up to date.", flush=True)
