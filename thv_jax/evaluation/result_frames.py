"""Reads the calibration and review status of each mask in a result of `segment`."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path

from thv_jax.io.csv_table import read_csv_table
from thv_jax.io.files import read_json
from thv_jax.io.inputs import is_result_directory
from thv_jax.io.labels.pairing import MaskFile


@dataclasses.dataclass(frozen=True)
class ResultFrame:
    """One mask's metadata. A mask that is not part of a result has the defaults."""

    spacing_mm: tuple[float, float] | None = None
    layout: str | None = None
    is_excluded: bool = False  # its empty mask is not a measurement of zero area


def _read_result_frames(directory: Path) -> dict[str, ResultFrame]:
    """Each frame of the result in `directory`, by the stem of its mask."""
    table = directory / "frames.csv"
    if not (is_result_directory(directory) and table.is_file()):
        return {}
    summary, frames = read_json(directory / "summary.json"), {}
    for number, row in enumerate(read_csv_table(table, ("name",), ("flags", "review")), 1):
        spacings_mm = (
            acquisition["spacing_mm"]
            for acquisition in summary.get("runs", ())
            if "spacing_mm" in acquisition
            and acquisition["first_frame"] <= number <= acquisition["last_frame"]
        )
        spacing_mm = next(spacings_mm, summary.get("spacing_mm"))
        frames[row.get_text("name")] = ResultFrame(
            (spacing_mm[0], spacing_mm[1]) if spacing_mm else None,
            summary.get("layout"),
            row.get_text("review") == "excluded" or "deleted" in row.get_text("flags").split(),
        )
    return frames


def make_result_lookup() -> Callable[[MaskFile], ResultFrame]:
    """A function that gives a mask's metadata, and reads each result's tables once."""
    read_frames = functools.cache(_read_result_frames)
    return lambda mask: read_frames(mask.path.absolute().parent.parent).get(
        mask.path.stem, ResultFrame()
    )
