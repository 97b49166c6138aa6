"""Tables for papers: CSV, Markdown and LaTeX."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from thv_jax.io.files import to_json_compatible
from thv_jax.results.tables import list_columns, write_csv

_LATEX_ESCAPES = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "[": "{[}",
    "±": r"$\pm$",
    "²": r"$^2$",
    "µ": r"$\mu$",
    "α": r"$\alpha$",
    "γ": r"$\gamma$",
    "\n": " ",
}


def format_cell(value: Any) -> str:
    """A value as a reviewer wants it: four significant digits, and a dash where there is none."""
    value = to_json_compatible(value)
    if isinstance(value, list):
        return "–" if None in value else " to ".join(map(format_cell, value))
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return "–" if value is None else str(value)


def merge_statistic_columns(rows: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Rows as papers print them: X_mean with X_std in one cell, and X_median with its quartiles."""
    result = []
    for row in rows:
        cells = {}
        for column, value in row.items():
            name, _, statistic = column.rpartition("_")
            if statistic == "mean" and row.get(f"{name}_std") is not None:
                cells[name] = f"{format_cell(value)} ± {format_cell(row[f'{name}_std'])}"
            elif statistic == "median" and f"{name}_q1" in row:
                cells[name] = "{} ({}, {})".format(
                    *(format_cell(row[f"{name}_{s}"]) for s in ("median", "q1", "q3"))
                )
            elif statistic not in ("std", "q1", "q3") or not name:
                cells[name if statistic == "mean" and name else column] = value
        result.append(cells)
    return result


def _escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&])", r"\\\1", text).replace("\n", " ")


def write_table(stem: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    """Writes STEM.csv, STEM.md and STEM.tex. The last needs the booktabs package."""
    write_csv(stem.with_suffix(".csv"), rows)
    rows = merge_statistic_columns(rows)
    columns = list_columns(rows)
    lines = [columns, *([format_cell(row.get(column)) for column in columns] for row in rows)]

    markdown = ["| " + " | ".join(map(_escape_markdown, line)) + " |" for line in lines]
    markdown.insert(1, "|" + "---|" * len(columns))
    stem.with_suffix(".md").write_text("\n".join(markdown) + "\n", encoding="utf-8")

    head, *body = (
        " & ".join(cell.translate(str.maketrans(_LATEX_ESCAPES)) for cell in line) + r" \\"
        for line in lines
    )
    latex = [
        rf"\begin{{tabular}}{{{'l' * len(columns)}}}",
        r"\toprule",
        head,
        r"\midrule",
        *body,
        r"\bottomrule",
        r"\end{tabular}",
    ]
    stem.with_suffix(".tex").write_text("\n".join(latex) + "\n", encoding="utf-8")
