"""Reads records from the rows of a manifest."""

from collections.abc import Iterator
from pathlib import Path

from thv_jax.data.example import STAGES
from thv_jax.data.labeled_frame import SPLIT_NAMES, LabeledFrame
from thv_jax.errors import UserError
from thv_jax.io.csv_table import PathResolver, TableRow, parse_number, read_csv_table
from thv_jax.io.images.image_files import IMAGE_SUFFIXES
from thv_jax.io.inputs import strip_known_suffix
from thv_jax.io.labels.mask_classes import parse_label_values
from thv_jax.io.limits import MAX_SPACING_MM

_REQUIRED_COLUMNS = ("image", "label", "patient")
_OPTIONAL_COLUMNS = (
    "sequence",
    "frame",
    "split",
    "spacing_mm",
    "stage",
    "label_values",
    "label_index_base",
    "struts",
)


def _parse_frame_number(row: TableRow) -> int | None:
    if not (text := row.get_value("frame")):
        return None
    if not (parse_number(text) >= 0 and parse_number(text).is_integer()):
        raise UserError(f"frame is {text!r}. Give a positive whole number.")
    return int(parse_number(text))


def _parse_label_index_base(row: TableRow) -> int | None:
    if not (text := row.get_value("label_index_base")):
        return None
    if parse_number(text) not in (0, 1):
        raise UserError(f"label_index_base is {text!r}. Give 0 or 1.")
    return int(parse_number(text))


def _parse_spacing_mm(row: TableRow) -> float | None:
    if not (text := row.get_value("spacing_mm")):
        return None
    if not 0 < parse_number(text) <= MAX_SPACING_MM:
        raise UserError(
            f"spacing_mm is {text!r}. Give it in millimetres, above 0 and up to {MAX_SPACING_MM}."
        )
    return parse_number(text)


def _parse_row(row: TableRow, resolve: PathResolver) -> LabeledFrame:
    if empty_columns := [column for column in _REQUIRED_COLUMNS if not row.cells[column]]:
        raise UserError(f"{empty_columns[0]} is empty. Fill it in, or remove the row.")
    split, stage = row.get_text("split").casefold(), row.get_value("stage").casefold()
    if split not in SPLIT_NAMES:
        raise UserError(f"split is {row.get_text('split')!r}. Use train, validation or test.")
    if stage and stage not in STAGES:
        raise UserError(f"stage is {row.get_text('stage')!r}. Use one of {', '.join(STAGES)}.")
    image, patient = resolve(row.cells["image"]), row.get_text("patient")
    is_image_file = image.suffix.lower() in IMAGE_SUFFIXES
    return LabeledFrame(
        image=image,
        label=resolve(row.cells["label"]),
        patient=patient,
        sequence=row.get_text("sequence")
        or f"{patient}/{image.parent.name if is_image_file else strip_known_suffix(image)}",
        frame=_parse_frame_number(row),
        split=SPLIT_NAMES[split],
        spacing_mm=_parse_spacing_mm(row),
        stage=stage,
        label_values=parse_label_values(row.get_value("label_values")),
        struts=resolve(row.cells["struts"]) if row.get_value("struts") else None,
        label_index_base=_parse_label_index_base(row),
    )


def read_manifest(path: Path, problems: list[str]) -> Iterator[LabeledFrame]:
    """Yields a record for each valid row. Each invalid row adds a message to `problems`."""
    resolve = PathResolver(path.parent)
    for row in read_csv_table(path, _REQUIRED_COLUMNS, _OPTIONAL_COLUMNS):
        try:
            yield _parse_row(row, resolve)
        except UserError as error:
            problems.append(f"{path} line {row.line}: {error}")
