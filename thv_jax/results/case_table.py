"""The case table: a CSV file with a row for each input and its settings."""

import dataclasses
import difflib
import re
from pathlib import Path
from typing import Any

from thv_jax.errors import UserError, convert_to_user_error
from thv_jax.io.csv_table import PathResolver, TableRow, normalise_heading, read_csv_table
from thv_jax.results.case import Case, build_case
from thv_jax.results.case_fields import (
    get_case_fields,
    get_parsers,
)

_SYNONYMS = {
    **dict.fromkeys(("image", "path", "file"), "input"),
    **dict.fromkeys(("spacing", "pixel_spacing", "pixel_spacing_mm"), "spacing_mm"),
    "calibration": "calibrate",
    "frame_spacing": "frame_spacing_mm",
    "masks": "contours",
}
# A heading at least this similar to a setting's name is treated as a typing error.
_TYPO_SIMILARITY = 0.9
_INVALID_DIRECTORY_NAME = re.compile(
    r'^\.|[\x00-\x1f/\\:*?"<>|]|^cohort\.(csv|json)$|^.{151}', re.IGNORECASE
)


@dataclasses.dataclass(frozen=True)
class CaseRow:
    """One row. If it cannot be read, `error` says why."""

    line: int
    input: Path
    name: str  # empty if the row gives none
    columns: dict[str, str]  # user-defined columns, which are copied to cohort.csv
    case: Case = dataclasses.field(default_factory=Case)
    error: str = ""
    sheet_fields: frozenset[str] = frozenset()  # the fields that the case table has a column for
    contours_path: Path | None = None


def _list_optional_columns() -> tuple[str, ...]:
    return "name", "contours", *get_parsers()


def _get_synonyms() -> dict[str, str]:
    fields = get_case_fields()
    return _SYNONYMS | {synonym: name for name in fields for synonym in fields[name].synonyms}


def _parse_case(row: TableRow, resolve: PathResolver) -> Case:
    if not row.cells["input"]:
        raise UserError("input is empty. Fill it in, or remove the row.")
    if _INVALID_DIRECTORY_NAME.search(row.get_text("name")):
        raise UserError(
            f"name is {row.get_text('name')!r}, which is not a valid folder name. Change it."
        )
    values: dict[str, Any] = {
        "contours": row.get_value("contours") and resolve(row.cells["contours"])
    }
    for column, setting in get_parsers().items():
        try:
            values[column] = setting(row.get_value(column)) if row.get_value(column) else None
        except ValueError as error:
            raise UserError(f"in {column}, {error}.") from error
    return build_case(values | {"contours": values["contours"] or None})


def _find_setting_columns(path: Path) -> frozenset[str]:
    """The table's optional columns. `TableRow.cells` shows a missing one as empty."""
    headings = map(
        normalise_heading, read_csv_table(path, ("input",), (), _get_synonyms())[0].extra_cells
    )
    return frozenset(_get_synonyms().get(name, name) for name in headings).intersection(
        _list_optional_columns()
    )


def read_cases(path: Path) -> list[CaseRow]:
    """Every row of a case table. An invalid row gets an `error`, and stops no other."""
    rows = read_csv_table(path, ("input",), _list_optional_columns(), _get_synonyms())
    resolve = PathResolver(path.parent)
    for heading in rows[0].extra_cells:
        if close_matches := difflib.get_close_matches(
            normalise_heading(heading), _list_optional_columns()[1:], 1, _TYPO_SIMILARITY
        ):
            raise UserError(
                f"{path} has a column {heading!r}, which would have no effect. Call it "
                f"{close_matches[0]}, or give it a clearly different name."
            )
    table_fields = _find_setting_columns(path)
    cases, line_by_name = [], dict[str, int]()
    for row in rows:
        name = row.get_text("name")
        case = CaseRow(
            row.line,
            resolve(row.cells["input"]),
            name,
            row.extra_cells,
            sheet_fields=table_fields,
            contours_path=resolve(row.cells["contours"]) if row.get_value("contours") else None,
        )
        try:
            if name and (line := line_by_name.setdefault(name.casefold(), row.line)) != row.line:
                raise UserError(f"line {line} is called {name!r} too. Give each its own name.")
            cases.append(dataclasses.replace(case, case=_parse_case(row, resolve)))
        except (UserError, OSError) as error:
            message = f"{path} line {row.line}: {convert_to_user_error(error)}"
            cases.append(dataclasses.replace(case, error=message))
    return cases
