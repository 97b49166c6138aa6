"""Reads back the `frames.csv` of `thv score` or `thv evaluate`, and pairs the frames of two."""

import collections
import dataclasses
import math
import re
from pathlib import Path

from thv_jax.errors import UserError
from thv_jax.io.csv_table import TableRow, normalise_heading, parse_number, read_csv_table
from thv_jax.io.labels.pairing import MaskFile, pair_masks_by_name

_BOOLEAN_VALUES = {"true": 1.0, "false": 0.0}
_SUMMARY_ROWS = ("total", "sum", "mean", "average", "median", "sd", "std")
_DIGITS_AND_SEPARATORS = re.compile(r"-?\d[\d.,'’\s]*%?")
_AREA_RTOL = 1e-4  # relative; the tables hold six significant digits


@dataclasses.dataclass(frozen=True)
class FrameScores:
    """One frame's row. True and false are 1 and 0, and an undefined score is NaN."""

    name: str
    patient: str
    scope: str
    scores: dict[str, float]


def read_scores(path: Path) -> list[FrameScores]:
    """The rows of a table of scores. `path` is the table, or a directory with frames.csv."""
    table = path / "frames.csv" if path.is_dir() else path
    if not table.is_file():
        raise UserError(f"{path} holds no frames.csv. Give the --out of `score` or `evaluate`.")
    rows = [row for row in read_csv_table(table, ("name",), ("patient", "scope")) if _is_frame(row)]
    if not rows:
        raise UserError(f"{table} has no frames. Give each row its frame's name.")
    _validate_numbers(table, rows)
    frames = [
        FrameScores(
            row.get_text("name"), row.get_text("patient"), row.get_text("scope"), _parse_scores(row)
        )
        for row in rows
    ]
    if _find_duplicate_name(frames):  # a manifest may give several patients the same sequence names
        named = (dataclasses.replace(f, name=f"{f.patient}/{f.name}".lstrip("/")) for f in frames)
        frames = list(named)
    if name := _find_duplicate_name(frames):
        raise UserError(f"{table} has two frames called {name!r}. Rename one.")
    return frames


def _is_frame(row: TableRow) -> bool:
    """Whether a row describes a frame, rather than manually added units or totals."""
    is_summary = row.get_text("name").casefold() in _SUMMARY_ROWS and not row.get_text("patient")
    return bool(row.get_text("name")) and not is_summary


def _validate_numbers(table: Path, rows: list[TableRow]) -> None:
    """Rejects thousands separators, which would silently drop or shrink the largest scores."""
    cells = [
        (row.line, heading, text, parse_number(text))
        for row in rows
        for heading, text in row.extra_cells.items()
        if _DIGITS_AND_SEPARATORS.fullmatch(text)
    ]
    numeric_columns = {heading for _, heading, _, number in cells if not math.isnan(number)}
    marks: set[str] = set()
    for line, heading, text, number in (cell for cell in cells if cell[1] in numeric_columns):
        marks |= set(text) & set(".,")
        if math.isnan(number) or len(marks) > 1:
            raise UserError(
                f"{table} line {line}: {heading} is {text!r}. Write all numbers with the same "
                "decimal mark, and with no thousands separator or percent sign."
            )


def _parse_scores(row: TableRow) -> dict[str, float]:
    return {
        normalise_heading(heading): _BOOLEAN_VALUES.get(text.casefold(), parse_number(text))
        for heading, text in row.extra_cells.items()
    }


def _find_duplicate_name(frames: list[FrameScores]) -> str | None:
    counts = collections.Counter(frame.name for frame in frames)
    return next((name for name, count in counts.items() if count > 1), None)


def _validate_same_labels(first: FrameScores, second: FrameScores) -> None:
    for column in (name for name in first.scores if name.startswith("label_area_")):
        first_area, second_area = first.scores[column], second.scores.get(column, math.nan)
        if abs(first_area - second_area) > _AREA_RTOL * max(first_area, second_area):
            raise UserError(
                f"{first.name} has a {column} of {first_area:g} in one table and {second_area:g} "
                "in the other. Score both sets against the same labels, with the same spacing."
            )


def pair_frames(
    first: list[FrameScores], second: list[FrameScores]
) -> list[tuple[FrameScores, FrameScores]]:
    """The frames that both tables have, matched by name as `score` matches files."""
    first_files, second_files = (
        {MaskFile(tuple(frame.name.split("/")), Path()): frame for frame in frames}
        for frames in (first, second)
    )
    pairs = [
        (first_files[a], second_files[b])
        for a, b in pair_masks_by_name(list(first_files), list(second_files)).items()
    ]
    for pair in pairs:
        _validate_same_labels(*pair)
    return pairs
