"""Defines the calibrated sequence of frames that every reader returns."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from thv_jax.errors import UserError
from thv_jax.io.oct_geometry import OctGeometry

# Decodes one frame when called, or raises UserError for that frame alone.
Loader = Callable[[], np.ndarray]

_DEFAULT_FRAMES_PER_S = 15.0  # of a cath-lab cine
_MIN_SIDE_PX = 16  # anything smaller is an icon or a thumbnail


class NotAnImageError(UserError):
    """A valid file of another type, such as a report. In a study directory it is skipped."""


@dataclasses.dataclass(frozen=True)
class Region:
    """A rectangle of the image, and the spacing that is valid inside it."""

    left: int
    top: int
    right: int  # `right` and `bottom` are inclusive
    bottom: int
    spacing_mm: float

    def contains_point(self, x: float, y: float) -> bool:
        return self.left <= x <= self.right and self.top <= y <= self.bottom


@dataclasses.dataclass(frozen=True)
class Header:
    """A sequence's calibration and timing, from its files. Nothing in it identifies a patient."""

    modality: str = ""
    spacing_mm: tuple[float, float] | None = None  # at the patient: between rows, between columns
    spacing_source: str = "the file gives no spacing"  # or why it is unknown
    frame_spacing_mm: float | None = None
    frame_times_s: tuple[float, ...] | None = None
    c_arm_deg: tuple[float, float] | None = None  # primary (LAO > 0), secondary (cranial > 0)
    scans: tuple[OctGeometry, ...] | None = None  # OCT, one per frame
    screenshot: bool = False
    dicom: bool = False
    pixel_aspect: float = 1.0  # a pixel's height over its width, often known without a spacing
    spacing_varies: bool = False  # the zoom changes between frames, so no one spacing is valid
    regions: tuple[Region, ...] = ()  # if there are any, each has a spacing valid only inside it
    c_arm_moves: bool = False
    # Each frame's position in its acquisition, in frame spacings. None means 0, 1, 2...
    frame_places: tuple[float, ...] | None = None
    moving_frames: tuple[int, int] | None = None  # first and last of the pullback itself, from 1
    proximal_first: bool = False  # the catheter was pushed, not pulled back
    run_starts: tuple[int, ...] = (0,)  # the index of each acquisition's first frame
    # Twelve bits of a hash: enough to distinguish two patients, and too few to identify either.
    patient_check: str = ""
    warnings: tuple[str, ...] = ()  # malformed attributes and irregular timestamps

    @property
    def pixel_size(self) -> tuple[float, float]:
        """The spacing in millimetres if it is known, and otherwise in pixel widths."""
        return self.spacing_mm or (self.pixel_aspect, 1.0)

    def get_acquisition_ranges(self, frame_count: int) -> list[range]:
        """Returns each acquisition's frame indices. Summaries never combine acquisitions."""
        return [range(*ends) for ends in itertools.pairwise((*self.run_starts, frame_count))]

    @property
    def number_step(self) -> int:
        """The step in which the files are numbered: 5 for 005, 010, 020. Otherwise it is 1."""
        positions = self.frame_places or ()
        if not all(float(position).is_integer() for position in positions):
            return 1
        return math.gcd(*map(int, positions)) or 1

    def apply_frame_spacing_per(self, frame_spacing_per: str | None) -> Header:
        """Returns a copy whose positions count files, if `frame_spacing_per` is "file"."""
        if frame_spacing_per != "file" or (step := self.number_step) == 1:
            return self
        positions = tuple(position / step for position in self.frame_places or ())
        return dataclasses.replace(self, frame_places=positions)

    def validate_frame_spacing(
        self, frame_spacing_mm: float | None, frame_spacing_per: str | None, source: object
    ) -> None:
        """Raises `UserError` if `frame_spacing_mm` is ambiguous for the files of `source`."""
        if frame_spacing_mm and not frame_spacing_per and (step := self.number_step) > 1:
            raise UserError(
                f"The files of {source} are numbered in steps of {step}, so "
                f"frame_spacing_mm={frame_spacing_mm:g} is ambiguous. Give "
                f"--frame_spacing_per=file if consecutive files are {frame_spacing_mm:g} mm apart, "
                f"or --frame_spacing_per=number if they are {step * frame_spacing_mm:g} mm apart."
            )

    def replace_spacing(self, spacing_mm: tuple[float, float] | None, source: str) -> Header:
        """Returns a copy with `spacing_mm` and its `source`, or with None and the reason."""
        return dataclasses.replace(self, spacing_mm=spacing_mm, spacing_source=source, regions=())


@dataclasses.dataclass(frozen=True)
class ImageSequence:
    """A cine, a pullback or a single image. Iteration decodes one frame at a time.

    Attributes:
        path: The source file or directory.
        frame_names: Each frame's file stem, or its number from "0001".
        loaders: Returns an iterator of functions that each decode one frame.
        header: The calibration and timing.
        frame_files: Each frame's file, or () if the frames are in one file.
        shape: (rows, columns) in pixels, or None if the frames differ in size.
    """

    path: Path
    frame_names: tuple[str, ...]
    loaders: Callable[[], Iterator[Loader]]
    header: Header = Header()
    frame_files: tuple[Path, ...] = ()
    shape: tuple[int, int] | None = None

    @property
    def files(self) -> tuple[Path, ...]:
        """Every file that the sequence is read from."""
        return self.frame_files or (self.path,)

    def __len__(self) -> int:
        return len(self.frame_names)

    @property
    def frames_per_s(self) -> float:
        """The playback rate: the recorded rate if it is known."""
        times = self.header.frame_times_s
        step_s = float(np.median(np.diff(times))) if times and len(times) > 1 else 0.0
        return 1 / step_s if step_s > 0 else _DEFAULT_FRAMES_PER_S

    def __iter__(self) -> Iterator[np.ndarray]:
        """Yields grey [H, W] or RGB [H, W, 3] frames, with dense matter dark on an X-ray."""
        return (sanitise_frame(load(), self.path) for load in self.loaders())


def make_frame_names(count: int) -> tuple[str, ...]:
    """Returns "0001", "0002" and so on, for `count` frames."""
    return tuple(f"{number:04}" for number in range(1, count + 1))


def sanitise_frame(pixels: np.ndarray, source: object) -> np.ndarray:
    """Drops alpha and shifts negative values to 0. Rejects a tiny, blank or non-finite frame."""
    if pixels.ndim == 3:
        pixels = np.ascontiguousarray(pixels[..., :3] if pixels.shape[2] > 2 else pixels[..., 0])
    if pixels.dtype not in (np.uint8, np.uint16):
        pixels = pixels.astype(np.float32)
        if not np.isfinite(pixels).all():
            raise UserError(f"{source} holds NaN or infinite pixels. Export it again.")
        pixels -= min(pixels.min(), 0)
    if min(pixels.shape[:2]) < _MIN_SIDE_PX:
        raise UserError(
            f"{source} is {pixels.shape[1]}×{pixels.shape[0]}, under {_MIN_SIDE_PX} pixels a side. "
            "Give the full-size image."
        )
    if (pixels[0] == pixels[0, 0]).all() and (pixels[1:] == pixels[:-1]).all():
        raise UserError(f"{source} is blank: every pixel has the same value. Export it again.")
    return pixels
