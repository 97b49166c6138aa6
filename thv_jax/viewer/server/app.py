"""The routes of the review server."""

from pathlib import Path
from typing import Any

import cv2
import flask
from werkzeug.exceptions import HTTPException

from thv_jax.errors import UserError, convert_to_user_error
from thv_jax.results.cohort import TABLE_NAME
from thv_jax.results.record import FILE_NAME
from thv_jax.viewer.html import encode_json, render_page
from thv_jax.viewer.server.case_list import CaseList
from thv_jax.viewer.server.guard import install_guard
from thv_jax.viewer.server.session import ConflictError, Session

_MAX_REQUEST_BYTES = 1 << 20
_routes = flask.Blueprint("review", __name__)


def create_app(case_list: CaseList, key: str) -> flask.Flask:
    """Everything is served under /`key`/."""
    app = flask.Flask(__name__, static_folder=None)
    app.config.update(CASE_LIST=case_list, MAX_CONTENT_LENGTH=_MAX_REQUEST_BYTES)
    app.register_blueprint(_routes, url_prefix=f"/{key}")
    app.register_error_handler(HTTPException, _handle_http_error)
    install_guard(app, key)
    return app


def _get_case_list() -> CaseList:
    case_list: CaseList = flask.current_app.config["CASE_LIST"]
    return case_list


def _get_directory(name: str) -> Path:
    return _get_case_list().find_directory(name) or flask.abort(404)


def _get_session(name: str, index: int | None = None) -> Session:
    session = _get_case_list().get_session(_get_directory(name))
    frames = session.predictions.frames
    if index is not None and not (index < len(frames) and frames[index]):
        flask.abort(404)
    return session


def _make_json_response(value: Any, status: int = 200) -> flask.Response:
    return flask.Response(encode_json(value), status, mimetype="application/json")


def _make_page_response(template: str, status: int = 200, **values: Any) -> flask.Response:
    return flask.Response(render_page(template, **values).encode(errors="replace"), status)


def _make_error_response(message: str, status: int) -> flask.Response:
    """A page for a navigation, and JSON for a script, whose request accepts any type equally."""
    message = message.encode(errors="replace").decode()
    expected_type = flask.request.accept_mimetypes.best_match(["application/json", "text/html"])
    if expected_type != "text/html":
        return _make_json_response({"error": message}, status)
    home = flask.url_for("review.list_cases")
    return _make_page_response(
        "error.html", status, title="That cannot be shown", message=message, home=home
    )


@_routes.errorhandler(UserError)
@_routes.errorhandler(OSError)
def _handle_user_error(error: UserError | OSError) -> flask.Response:
    status = 409 if isinstance(error, ConflictError) else 422
    return _make_error_response(str(convert_to_user_error(error)), status)


def _handle_http_error(error: HTTPException) -> flask.Response:
    messages = {
        404: "There is no such case or page. The case may have been renamed or removed.",
        500: "thv review has failed. The terminal that it runs in has the details.",
    }
    status = error.code or 500
    return _make_error_response(messages.get(status, error.description or error.name), status)


@_routes.get("/")
def list_cases() -> flask.Response:
    case_list = _get_case_list()
    is_writing = case_list.writer.is_busy()  # read first, so that no final update is missed
    return _make_page_response(
        "cases.html",
        title=f"Cases in {(case_list.single_case_directory or case_list.output_directory).name}",
        is_writing=is_writing,
        cases=case_list.list_entries(),
        has_table=not case_list.single_case_directory,
        format_remark=case_list.format_remark,
        get_case_url=lambda name: flask.url_for(".show_case", name=name),
    )


def _send_refreshed_file(path: Path, download_name: str) -> flask.Response:
    _get_case_list().schedule_refresh()
    if errors := _get_case_list().writer.flush():
        raise UserError(errors[0])
    return flask.send_file(path, as_attachment=True, download_name=download_name)


@_routes.get("/cohort.csv")
def download_cohort() -> flask.Response:
    if _get_case_list().single_case_directory:
        flask.abort(404)
    return _send_refreshed_file(_get_case_list().output_directory / TABLE_NAME, TABLE_NAME)


@_routes.get("/cases/<name>/report.html")
def download_report(name: str) -> flask.Response:
    return _send_refreshed_file(_get_directory(name) / "report.html", f"{name}.html")


@_routes.get("/cases/<name>/")
def show_case(name: str) -> flask.Response:
    if not (
        _get_directory(name) / FILE_NAME
    ).exists():  # a result of 0.3.0 can be shown, but not edited
        return flask.send_file(_get_directory(name) / "report.html")
    session = _get_session(name)
    data = {
        **session.build_initial_data(),
        "next_case": _get_case_list().find_next_unfinished(name),
    }
    script = session.state.page.script
    return _make_page_response(
        "viewer.html", title=name, script=script, served=True, data=data, frame_images=()
    )


def _collect_changes(session: Session, client_version: str) -> dict[str, Any]:
    return {
        **session.get_changes(client_version),
        "files": _get_case_list().writer.get_status(session.directory),
    }


@_routes.get("/cases/<name>/changes")
def get_changes(name: str) -> flask.Response:
    return _make_json_response(
        _collect_changes(_get_session(name), flask.request.args.get("version", ""))
    )


@_routes.post("/cases/<name>/edits")
def post_edit(name: str) -> flask.Response:
    session, client_version, writer = (
        _get_session(name),
        flask.request.args.get("version", ""),
        _get_case_list().writer,
    )
    request = flask.request.get_json()
    writer.schedule_write(session.directory)  # interrupts the writer, to free the CPU for the edit
    try:
        session.apply_edit(request, client_version)
    finally:
        writer.schedule_write(session.directory)
    return _make_json_response(_collect_changes(session, client_version))


@_routes.get("/cases/<name>/previews/<int:first>/<int:count>")
def get_previews(name: str, first: int, count: int) -> flask.Response:
    state = _get_session(name).state
    return _make_json_response(
        list(map(state.encode_images, range(len(state.flags))[first : first + count]))
    )


@_routes.get("/cases/<name>/redacted/<int:index>")
def get_redacted_images(name: str, index: int) -> flask.Response:
    return _make_json_response(_get_session(name, index).state.encode_redacted_images(index))


@_routes.get("/cases/<name>/images/<int:index>")
def get_image(name: str, index: int) -> flask.Response:
    pixels = _get_session(name, index).open_source()[index]
    pixels = pixels if pixels.ndim == 2 else cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
    return flask.Response(cv2.imencode(".png", pixels)[1].tobytes(), mimetype="image/png")
