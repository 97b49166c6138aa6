"""Lets only the user's own review pages reach the server.

Any program on the machine can reach a local port, and so can any web page that the user has open.
So every address starts with a random key. A cookie would not do: browsers send it to all ports.
"""

import hmac
import re

import flask

_LOCAL_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")  # any port, for an SSH tunnel
_HEADERS = {
    # Each page's own policy narrows this. It also holds for the reports of earlier releases.
    "Content-Security-Policy": (
        "default-src 'none'; img-src 'self' data:; style-src 'unsafe-inline'; connect-src 'self'; "
        "script-src 'unsafe-inline' data:; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",  # a patient's images stay out of the browser's files
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def _get_rejection_reason(request: flask.Request, key: str) -> str:
    host = request.headers.get("Host", "")
    if not _LOCAL_HOST.fullmatch(host):  # guards against DNS rebinding
        return "This server answers only as 127.0.0.1."
    is_cross_origin = request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site")
    is_navigation = request.method == "GET" and request.headers.get("Sec-Fetch-Dest") == "document"
    if request.headers.get("Origin", f"http://{host}") != f"http://{host}" or (
        is_cross_origin and not is_navigation
    ):
        return "This server answers only its own pages."
    if not hmac.compare_digest(request.path.split("/")[1].encode(errors="replace"), key.encode()):
        return "This address lacks the key. Use the whole address that thv review printed."
    return ""


def install_guard(app: flask.Flask, key: str) -> None:
    """Rejects every request to `app` that lacks the key, or is from another host or origin."""

    @app.before_request
    def reject_request() -> flask.Response | None:
        reason = _get_rejection_reason(flask.request, key)
        return flask.Response(reason, 403, mimetype="text/plain") if reason else None

    @app.after_request
    def add_security_headers(response: flask.Response) -> flask.Response:
        response.headers.update(_HEADERS)
        return response
