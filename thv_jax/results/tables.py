"""Rows of results as CSV files."""

import csv
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from thv_jax.io.files import to_json_compatible

Row = dict[str, Any]


def _format_cell(value: Any) -> str:
    if type(value) is float and math.isfinite(value):  # nearly every cell
        return f"{value:.6g}"
    value = to_json_compatible(value)
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return f"{value:.6g}"
    if isinstance(value, str) and value.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r")):
        # A spreadsheet would run it as a formula, unless it is just a number.
        return value if re.fullmatch(r"-\d+([.,]\d+)?", value) else f"'{value}"
    return "" if value is None else str(value)


def list_columns(rows: Iterable[Mapping[str, Any]]) -> list[str]:
    """Every key of any row, in order of first appearance."""
    return list(dict.fromkeys(column for row in rows for column in row))


def write_csv(
    path: Path,
    rows: Iterable[Mapping[str, Any]],
    columns: Sequence[str] = (),
    encoding: str = "utf-8",
) -> None:
    """Writes `columns`, or every column that any row has. An undefined number is an empty cell."""
    if not columns:
        rows = list(rows)
        columns = list_columns(rows)
    with path.open("w", newline="", encoding=encoding, errors="replace") as file:
        writer = csv.writer(file)
        writer.writerow(map(_format_cell, columns))
        writer.writerows([_format_cell(row.get(column)) for column in columns] for row in rows)


def write_numbers(path: Path, columns: Sequence[str], blocks: Iterable[np.ndarray]) -> None:
    """As `write_csv`, but many times faster, for blocks [n, columns] of numbers alone."""
    row_format = ",".join(["%.6g"] * len(columns)) + "\r\n"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerow(columns)
        for block in blocks:
            file.write((row_format * len(block) % tuple(block.ravel().tolist())).replace("nan", ""))
