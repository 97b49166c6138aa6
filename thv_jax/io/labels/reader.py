"""Reads labels from an image, a stack, a directory, a NumPy file or ImageJ contours."""

import functools
import re
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from thv_jax.errors import UserError
from thv_jax.io.frame_access import IndexedFrameReader
from thv_jax.io.images.directories import describe_image_file, read_image_file
from thv_jax.io.images.image_files import IMAGE_SUFFIXES, list_directory
from thv_jax.io.images.numbering import group_into_acquisitions
from thv_jax.io.images.stacks import STACK_SUFFIXES, open_stack
from thv_jax.io.inputs import open_sequence
from thv_jax.io.labels import imagej_rois
from thv_jax.io.labels.mask_classes import LabelValue
from thv_jax.io.limits import validate_size
from thv_jax.io.modality import Modality

LABEL_SUFFIXES = IMAGE_SUFFIXES | STACK_SUFFIXES | imagej_rois.ROI_SUFFIXES | {".npy"}


def _memory_map_array(path: Path) -> np.ndarray:
    try:
        array = np.load(path, mmap_mode="r")
    except (ValueError, EOFError) as error:
        raise UserError(f"{path} cannot be read as a NumPy array. Save it again.") from error
    if array.ndim not in (2, 3) or array.dtype.kind not in "biuf" or not array.size:
        raise UserError(
            f"{path} holds {array.dtype} of shape {array.shape}. Save numbers as [H, W] or "
            "[frames, H, W]."
        )
    validate_size(path, *array.shape[-2:])
    return np.asarray(array.reshape(-1, *array.shape[-2:]))


def parse_frame_numbers(names: Sequence[str]) -> list[int] | None:
    """Returns the frame number written in each name, or None unless all are unique."""
    acquisition, *others = group_into_acquisitions(names, [None] * len(names))
    if len(acquisition) > 1 and not others:
        numbers = [number for _, number in sorted(acquisition)]
    else:
        numbers = [int(match[1]) for name in names if (match := re.search(r"(\d+)\D*$", name))]
    return numbers if len(set(numbers)) == len(names) else None


class LabelReader:
    """The labels in one file or directory, whatever their format.

    `frames` lists the frame numbers that it holds, from 1. It is [None] for a single label that
    names no frame. Numbers in file names count from 1, unless one of them is 0.
    """

    def __init__(self, path: Path, apply_palette: bool = True) -> None:
        """Without `apply_palette`, an image with a palette is read as its class IDs."""
        self.path = path
        self.has_contours = path.suffix.lower() in imagej_rois.ROI_SUFFIXES or (
            path.is_dir() and any(path.glob("*.[rR][oO][iI]"))
        )
        numbers: list[int | None] | None = None
        self.files: list[Path] = []  # if each frame is an image file
        if self.has_contours:
            self._shapes = imagej_rois.read_rois(path)
            if None in self._shapes and len(self._shapes) > 1:
                raise UserError(
                    f"{path} has contours with and without a frame number. Set the position of "
                    "each ROI to its frame."
                )
            numbers, frame_count = (
                sorted(self._shapes, key=lambda frame: frame or 0),
                len(self._shapes),
            )
        elif path.suffix.lower() == ".npy":
            array = _memory_map_array(path)
            self._read, frame_count = lambda index: np.array(array[index]), len(array)
        elif files := list(
            filter(describe_image_file, list_directory(path) if path.is_dir() else [path])
        ):
            self._read, frame_count = (
                lambda index: read_image_file(files[index], apply_palette),
                len(files),
            )
            self.files = files
            if path.is_dir() and (
                parsed_numbers := parse_frame_numbers([file.stem for file in files])
            ):
                numbers = [number + (0 in parsed_numbers) for number in parsed_numbers]
        else:
            is_stack = path.is_file() and path.suffix.lower() in STACK_SUFFIXES
            sequence = (
                open_stack(path, apply_palette) if is_stack else open_sequence(path, Modality.XRAY)
            )
            self._read, frame_count = IndexedFrameReader(sequence).read_frame, len(sequence)
        # Labels without frame numbers are matched in order, so the cine must have as many frames.
        self.is_matched_by_order = numbers is None and frame_count > 1
        self.frames: list[int | None] = numbers or (
            list(range(1, frame_count + 1)) if frame_count > 1 else [None]
        )
        self._index = {frame: index for index, frame in enumerate(self.frames)}
        self._frames_by_name = {
            file.name: frame for file, frame in zip(self.files, self.frames, strict=False)
        }
        self.names = [file.stem for file in self.files]

    def get_frame_number(self, file: Path) -> int | None:
        """Returns the frame that one file in a directory of labels belongs to."""
        if self.has_contours:
            return next(iter(imagej_rois.read_rois(file)))
        return self._frames_by_name.get(file.name)

    def _resolve_frame(self, frame: int | None) -> int | None:
        """Returns the entry of `frames` that labels `frame`. A single label may match any."""
        matches_any_frame = len(self.frames) == 1 and (
            frame is None or self.frames[0] is None or self.path.suffix.lower() == ".roi"
        )
        if not matches_any_frame and frame not in self._index:
            raise UserError(f"{self.path} has no label for frame {frame}. Check the frame column.")
        return self.frames[0] if matches_any_frame else frame

    def compute_contour_extent(self, frame: int | None) -> tuple[int, int]:
        """Returns the size of the smallest image that holds a frame's contours."""
        return imagej_rois.compute_extent(self._shapes[self._resolve_frame(frame)])

    def read_label(self, frame: int | None, shape: tuple[int, ...] | None = None) -> np.ndarray:
        """Returns the label's unconverted pixels. Contours are rasterised at `shape`."""
        if self.has_contours:
            return imagej_rois.rasterise_shapes(
                self._shapes[self._resolve_frame(frame)],
                shape or self.compute_contour_extent(frame),
            )
        return self._read(self._index[self._resolve_frame(frame)])


def needs_palette_colours(values: tuple[LabelValue, ...]) -> bool:
    """Returns whether to apply an image's palette. Integer `values` are palette indices."""
    return not any(isinstance(value, int) for value in values)


def make_label_opener(values: tuple[LabelValue, ...] = ()) -> Callable[[Path], LabelReader]:
    """Returns a function that opens labels for selecting `values`, and caches the last."""
    return functools.lru_cache(maxsize=1)(
        functools.partial(LabelReader, apply_palette=needs_palette_colours(values))
    )
