"""What a task hands to the viewer, which `report.html` and `thv review` share."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from thv_jax.results.tables import Row


@dataclasses.dataclass(frozen=True)
class LabeledValue:
    """A named value for display. A missing value is shown as a dash, with the reason."""

    name: str
    value: str | None
    explanation: str = ""  # the reason for a missing value, or else what it means
    frame: int | None = None  # from 1: where to see it
    model_value: str | None = None  # what it was before a person's edits, if that differs


@dataclasses.dataclass(frozen=True)
class Flag:
    """A flag of frames.csv in words."""

    title: str
    description: str
    needs_review: bool = True  # false for a flag that only describes the frame


@dataclasses.dataclass(frozen=True)
class FrameView:
    """One frame's final result.

    `thv review` makes one for every frame after every edit, so whatever has pixels is a function.
    """

    mask: Callable[[], np.ndarray]  # on the input's own grid
    labeled_values: list[LabeledValue]
    # The left, top, width and height of the image, in the coordinates of all that is drawn on it.
    # Their unit is a pixel of the input.
    box: tuple[float, float, float, float]
    drawing: dict[str, Any]  # what the task's script draws over the image
    # Given the page's image, that image in RGB with the result on it: a frame of a movie.
    overlay: Callable[[np.ndarray], np.ndarray]
    probability: Callable[[], np.ndarray] | None = None
    tint_mask: Callable[[], np.ndarray] | None = None  # the pixels to colour, if any
    tint_version: int = 0  # changes whenever those do
    # Shared files blur the image except around the result: the `tint_mask` pixels, and the convex
    # hull of these points (x + iy). With neither, it is the mask, if `box` is `get_image_box`.
    detail_points: Sequence[complex] | np.ndarray = ()


def get_image_box(shape: Sequence[int]) -> tuple[float, float, float, float]:
    """The `box` of an image whose pixels have their centres at whole numbers."""
    return -0.5, -0.5, shape[1], shape[0]


@dataclasses.dataclass(frozen=True)
class Chart:
    """Curves over the frames, by their names."""

    title: str
    series: dict[str, list[float | None]]
    from_zero: bool = True  # whether its axis takes in zero

    @classmethod
    def from_rows(
        cls, title: str, rows: Sequence[Row], columns: Mapping[str, str], from_zero: bool = True
    ) -> Chart:
        """A chart of some columns of `rows`. `columns` maps each curve's name to its column."""
        series = {name: [row.get(column) for row in rows] for name, column in columns.items()}
        return cls(title, series, from_zero)


@dataclasses.dataclass(frozen=True)
class Profile:
    """A curve within one frame, such as a valve's width along its axis."""

    title: str  # with the unit of `y`
    x_label: str  # with the unit of `x`
    x: list[float]
    y: list[float | None]
    # Labelled points on the curve, as (label, x, y).
    markers: list[tuple[str, float, float]] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True)
class Page:
    """What the page shows of the whole sequence."""

    script: str  # the directory in viewer/js whose task.js adds the task's layers and tools
    headline_values: list[LabeledValue]
    charts: list[Chart]
    start_index: int  # the index of the frame to open at
    # The titles of the frames to print, by index. They precede those that headline values link to.
    key_frames: Mapping[int, str] = dataclasses.field(default_factory=dict)
    axis: tuple[str, list[float | None]] | None = None  # a unit, and each frame's position
    flags: Mapping[str, Flag] = dataclasses.field(default_factory=dict)
    task_data: dict[str, Any] = dataclasses.field(default_factory=dict)  # for the task's script
    # Further images for the script. No edit changes them, so they are made once.
    static_images: Callable[[], dict[str, Any]] = dict
    # The region that the viewer opens zoomed on, in the form of `FrameView.box`.
    focus_box: tuple[float, float, float, float] | None = None
    # Maps each sentence that names a command-line flag to one that names the page's own control.
    # `thv review` substitutes them in notes, explanations and flag descriptions.
    served_substitutions: Mapping[str, str] = dataclasses.field(default_factory=dict)
