"""Self-contained HTML pages. Every value is escaped, so users' text stays text."""

import base64
import dataclasses
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
import markupsafe
import msgspec

from thv_jax.results.tables import list_columns
from thv_jax.viewer.tables import format_cell, merge_statistic_columns
from thv_jax.viewer.view_model import LabeledValue


@dataclasses.dataclass(frozen=True)
class Section:
    """A part of a document: any of text, a table and captioned images (as data URIs).

    A table's cell may be a `LabeledValue`, for a term with its column's name and its meaning.
    """

    heading: str
    paragraphs: Sequence[str] = ()
    table: Sequence[Mapping[str, Any]] = ()
    figures: Sequence[tuple[str, str]] = ()
    gallery: bool = False  # many small images, not a few wide ones
    metadata: Mapping[str, str] = dataclasses.field(default_factory=dict)  # what the page is of
    headline_values: Sequence[LabeledValue] = ()  # headline values


def _convert_to_builtin(value: Any) -> Any:
    return (value.real, value.imag) if isinstance(value, complex) else value.tolist()


def encode_json(value: Any) -> bytes:
    """Data for a script. A point x + iy is a pair, and an undefined number is null."""
    return msgspec.json.encode(value, enc_hook=_convert_to_builtin)


def _encode_script_json(value: Any) -> markupsafe.Markup:
    """JSON without a "<", so that no text in it can end the element that it stands in."""
    return markupsafe.Markup(encode_json(value).decode().replace("<", "\\u003c"))


@functools.cache
def _build_import_map() -> markupsafe.Markup:
    """The viewer's modules, by the names that they import each other under.

    As data URIs they stay modules, with no bundler, in a page that is one file.
    """
    js_directory = Path(__file__).with_name("js")
    modules = {
        file.relative_to(js_directory).as_posix(): "data:text/javascript;base64,"
        + base64.b64encode(file.read_bytes()).decode()
        for file in sorted(js_directory.glob("*/*.js"))
    }
    return _encode_script_json({"imports": modules})


@functools.cache
def _get_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("thv_jax.viewer"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters.update(
        cell=format_cell, columns=list_columns, merge_statistic_columns=merge_statistic_columns
    )
    environment.filters.update(in_script=_encode_script_json)
    environment.globals.update(import_map=_build_import_map)
    return environment


def write_page(path: Path, template: str, **values: Any) -> None:
    """Renders a template piece by piece, so a long sequence is never in memory at once."""
    _get_environment().get_template(template).stream(values).dump(
        str(path), encoding="utf-8", errors="replace"
    )


def render_page(template: str, **values: Any) -> str:
    return _get_environment().get_template(template).render(values)


def write_document(path: Path, title: str, sections: Sequence[Section]) -> None:
    """A page of tables and figures."""
    write_page(path, "document.html", title=title, sections=sections)
