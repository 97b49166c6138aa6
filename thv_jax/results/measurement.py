"""The measurements that are computed from a sequence's predictions."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from thv_jax.io.sequence import Header
from thv_jax.results.case import Case
from thv_jax.results.tables import Row


@dataclasses.dataclass(frozen=True)
class Measurement[Details]:
    """`rows` and `flags` have an entry for every frame, which is empty if it could not be read."""

    header: Header  # the calibration that was used
    rows: list[Row]  # the task's columns of frames.csv
    flags: list[tuple[str, ...]]  # reasons to review each frame
    summary: dict[str, Any]  # the task's part of summary.json
    notes: list[str]
    details: Details  # task-specific data for its views and files
    case: Case | None = None  # the case to store, if some of the user's input had no effect
    # Per-frame calibrations, from a task that supports a different scale in each acquisition.
    frame_headers: Sequence[Header] = ()

    def get_header(self, index: int) -> Header:
        """The calibration with which the frame at `index` was measured."""
        return self.frame_headers[index] if self.frame_headers else self.header

    @property
    def has_mixed_scales(self) -> bool:
        """Whether acquisitions differ in spacing, so that `header` does not describe every row."""
        return len({header.spacing_mm for header in self.frame_headers}) > 1

    @property
    def unit(self) -> str:
        return get_length_unit(self.header)


def merge_headers(headers: Sequence[Header]) -> Header:
    """One header for several frames. It has a spacing only if all `headers` have that spacing."""
    if len({header.spacing_mm for header in headers}) == 1:
        return headers[0]
    return headers[0].replace_spacing(None, "each run has its own scale")


def list_scale_notes(frame_headers: Sequence[Header]) -> list[str]:
    """The note that explains why units or spacings differ between rows, if they do."""
    if len({header.spacing_mm for header in frame_headers}) == 1:
        return []
    return [
        "A calibration line sets the scale of its own run or still only. Any that has no spacing "
        "is measured in pixels."
    ]


def get_length_unit(header: Header) -> str:
    """The unit of every length: millimetres if the spacing is known, and else pixels."""
    return "mm" if header.spacing_mm else "px"
