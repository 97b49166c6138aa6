"""`thv review`: serves a directory of results to its user's browser."""

import contextlib
import html
import secrets
import socket
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from waitress import wasyncore
from waitress.server import create_server

from thv_jax.errors import UserError
from thv_jax.viewer.server.app import create_app
from thv_jax.viewer.server.case_list import CaseList

_HOST = "127.0.0.1"
_THREAD_COUNT = 8  # a browser makes six requests at a time
_SHUTDOWN_TIMEOUT_S = 120  # an edit in progress at exit may have to compile a network


@contextlib.contextmanager
def review(out: str | Path, port: int = 0) -> Iterator[str]:
    """Serves the cases inside a `with` block. On exit, the result files include all edits.

    Args:
        out: The output directory of `segment`.
        port: The port on 127.0.0.1, or 0 for any free one.

    Yields:
        The URL of the case list.

    Raises:
        UserError: If `port` cannot be used, or a case's files cannot be written.
    """
    with contextlib.ExitStack() as stack:
        try:
            server_socket = stack.enter_context(socket.create_server((_HOST, port)))
        except OSError as error:
            raise UserError(
                f"Port {port} cannot be used ({error.strerror}). Leave --port out."
            ) from error
        case_list, key, channels = CaseList(Path(out)), secrets.token_urlsafe(24), dict[int, Any]()
        stack.callback(case_list.close)
        server: Any = create_server(
            create_app(case_list, key),
            channels,
            sockets=[server_socket],
            threads=_THREAD_COUNT,
            ident="thv",
        )
        server_thread = threading.Thread(target=server.run, daemon=True)
        server_thread.start()
        try:
            yield f"http://{_HOST}:{server_socket.getsockname()[1]}/{key}/"
        finally:
            server.task_dispatcher.shutdown(timeout=_SHUTDOWN_TIMEOUT_S)
            server.trigger.pull_trigger(lambda: wasyncore.close_all(channels))
            server_thread.join()
            errors = case_list.writer.flush()
    if errors:
        raise UserError(" ".join(errors))


@contextlib.contextmanager
def create_redirect_file(address: str) -> Iterator[Path]:
    """Yields a page that redirects to `address`, and that only this user can read.

    A browser is started with that page, because its arguments are visible to every user.
    """
    link = html.escape(address)
    with tempfile.TemporaryDirectory(prefix="thv-review-") as directory:  # its mode is 0700
        path = Path(directory) / "open.html"
        path.write_text(
            f'<!doctype html><meta http-equiv="refresh" content="0;url={link}">'
            f'<title>thv review</title><a href="{link}">Open thv review</a>',
            encoding="utf-8",
        )
        yield path
