"""Reads hand-typed and spreadsheet-exported CSV tables, such as manifests."""

import csv
import dataclasses
import functools
import io
import math
import re
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path

import charset_normalizer

from thv_jax.errors import UserError
from thv_jax.io.limits import MAX_TABLE_BYTES

_SEPARATORS = ",;\t|"
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # the first that fits: nearly anything is valid cp1252
_NO_VALUE = ("", "na", "n/a", "#n/a", "nan", "none", "null", "-")


@dataclasses.dataclass(frozen=True)
class TableRow:
    """One row's cells, as text."""

    line: int
    cells: dict[str, str]  # every known column, by its standard name; a missing one is empty
    extra_cells: dict[str, str]  # the remaining columns, by their original headings

    def get_text(self, column: str) -> str:
        """Returns the cell in NFKC form, so that a no-break space cannot split a patient ID."""
        return unicodedata.normalize("NFKC", self.cells[column])

    def get_value(self, column: str) -> str:
        """Returns the cell's text, or "" for a missing-value marker such as "NA" or "-"."""
        return "" if self.get_text(column).casefold() in _NO_VALUE else self.get_text(column)


def normalise_heading(heading: str) -> str:
    """Returns the standard spelling of a heading: `Spacing (mm)` is `spacing_mm`."""
    heading = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", unicodedata.normalize("NFKC", heading))
    return re.sub(r"[\W_]+", "_", heading.casefold()).strip("_")


def parse_number(text: str) -> float:
    """Parses a number with a decimal point or comma and an optional "mm", or returns NaN."""
    text = unicodedata.normalize("NFKC", text)
    try:
        return float(text.casefold().removesuffix("mm").replace(",", ".").replace("−", "-"))
    except ValueError:
        return math.nan


def _resolve_columns(header: list[str], synonyms: Mapping[str, str]) -> list[str]:
    names = list(map(normalise_heading, header))
    for index, name in enumerate(names):
        if synonyms.get(name, name) not in names:
            names[index] = synonyms[name]
    return names


def read_csv_table(
    path: Path,
    required: Sequence[str],
    optional: Sequence[str],
    synonyms: Mapping[str, str] | None = None,
    allow_empty: bool = False,
) -> list[TableRow]:
    """Reads the rows under the first line that has all the `required` headings.

    A heading in `synonyms` is mapped to its column, unless the table has that column too.
    """
    if not path.is_file():
        raise UserError(f"{path} is not a file. Check the path.")
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise UserError(
            f"{path} is past the limit of {MAX_TABLE_BYTES >> 20} MiB for a table. Check the path."
        )
    decodings = charset_normalizer.from_path(path, cp_isolation=_ENCODINGS, threshold=math.inf)
    text = str(min(decodings, key=lambda decoding: _ENCODINGS.index(decoding.encoding), default=""))
    for separator in _SEPARATORS:
        reader = csv.reader(
            io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True
        )
        try:
            # Lines above the header are a title.
            for header in reader:
                if set(required) <= set(columns := _resolve_columns(header, synonyms or {})):
                    lines = [(reader.line_num, row) for row in reader]
                    rows = _parse_rows(path, header, columns, (*required, *optional), lines)
                    if not (rows or allow_empty):
                        raise UserError(f"{path} has a header but no rows. Add some.")
                    return rows
        except csv.Error:
            continue
    raise UserError(
        f"{path} has no header row with the column{'s' * (len(required) > 1)} "
        f"{', '.join(required)}. Save it as CSV, with that row above the others."
    )


def _parse_rows(
    path: Path,
    header: list[str],
    columns: list[str],
    known_columns: Sequence[str],
    lines: list[tuple[int, list[str]]],
) -> list[TableRow]:
    for column in known_columns:
        if columns.count(column) > 1:
            raise UserError(f"{path} has two columns called {column}. Remove one.")
    headings: list[str] = []
    for heading in map(str.strip, header):
        headings.append(f"{heading}_{len(headings) + 1}" if heading in headings else heading)
    rows, header_names = [], list(map(normalise_heading, header))
    for line, cells in lines:
        cells = [cell.strip() for cell in cells]
        if any(cells[len(columns) :]):
            raise UserError(
                f"{path} line {line} has more cells than the header. Put values that hold the "
                "separator in quotes."
            )
        if not any(cells) or list(map(normalise_heading, cells)) == header_names:
            continue  # joined tables repeat their header
        cells += [""] * (len(columns) - len(cells))
        row = TableRow(line, dict.fromkeys(known_columns, ""), {})
        for column, heading, cell in zip(columns, headings, cells, strict=False):
            if column in known_columns:
                row.cells[column] = cell
            elif column:
                row.extra_cells[heading] = cell
        rows.append(row)
    return rows


class PathResolver:
    """Resolves the paths in a table, even with Windows backslashes or another letter case."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._names = functools.cache(
            lambda parent: {_normalise_file_name(p.name): p for p in parent.glob("*")}
        )

    def __call__(self, text: str) -> Path:
        return self._find_existing_path(self._directory / text.replace("\\", "/"))

    def _find_existing_path(self, path: Path) -> Path:
        if path.exists() or path == path.parent:
            return path
        parent = self._find_existing_path(path.parent)
        return Path(self._names(parent).get(_normalise_file_name(path.name), parent / path.name))


def _normalise_file_name(name: str) -> str:
    """Case-folds `name` and composes its accents, which macOS stores as two characters."""
    return unicodedata.normalize("NFC", name).casefold()
