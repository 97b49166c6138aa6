"""Reads the labels and the predictions that `score` and `agreement` compare."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from thv_jax.errors import UserError
from thv_jax.io.disk_dict import DiskBackedDict
from thv_jax.io.images.directories import read_image_file
from thv_jax.io.images.image_files import IMAGE_SUFFIXES
from thv_jax.io.labels.mask_classes import LabelValue, select_pixels
from thv_jax.io.labels.masks import MaskConverter, validate_single_class
from thv_jax.io.labels.pairing import MaskFile
from thv_jax.io.labels.probability_maps import PixelValueStatistics, to_probability
from thv_jax.io.labels.reader import make_label_opener, needs_palette_colours
from thv_jax.utils.threads import map_with_prefetch


@dataclasses.dataclass(frozen=True)
class ClassValues:
    """The pixel values of the object, in masks with several classes. All others are background."""

    label_values: tuple[LabelValue, ...] = ()
    prediction_values: tuple[LabelValue, ...] = ()
    ignore_values: tuple[LabelValue, ...] = ()  # where a label has these, both masks are background


def select_map_function(files: Iterable[MaskFile]) -> Callable[..., Iterator[Any]]:
    """A threaded `map` if each mask is a separate file. A stack must be read sequentially."""
    return map_with_prefetch if all(file.frame is None for file in files) else map


class _MaskReader:
    """Decodes mask files, in which `values` select the object."""

    def __init__(self, values: tuple[LabelValue, ...]) -> None:
        self._open, self._colours = make_label_opener(values), needs_palette_colours(values)

    def read_pixels(self, file: MaskFile, shape: tuple[int, ...] | None = None) -> np.ndarray:
        """The decoded pixels. Contours have no image size, and are rasterised to `shape`."""
        if file.frame is None and file.path.suffix.lower() in IMAGE_SUFFIXES:
            pixels = read_image_file(file.path, self._colours)  # it is known to hold one frame
        else:
            pixels = self._open(file.path).read_label(file.frame, shape)
        if pixels.dtype.kind == "f" and not np.isfinite(pixels).all():
            raise UserError(
                f"{file.path} holds NaN or infinite values. Save masks or probabilities."
            )
        return pixels

    def get_extent(self, file: MaskFile) -> tuple[int, int]:
        """The size of the smallest image that contains a file's contours."""
        return self._open(file.path).compute_contour_extent(file.frame)


class LabelReader(_MaskReader):
    """Converts one observer's files to masks."""

    def __init__(
        self, values: tuple[LabelValue, ...], ignored: tuple[LabelValue, ...] = ()
    ) -> None:
        super().__init__(values + ignored)
        self._values, self._ignored = values, ignored
        self._has_object, self._masks = not values, MaskConverter("--label_values or --classes")

    def to_mask(self, file: MaskFile, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """The object's mask, and a mask of the pixels to ignore if any values are ignored."""
        if file.has_contours:
            self._has_object = True
            return pixels, None
        ignored = select_pixels(pixels, self._ignored) if self._ignored else None
        if ignored is not None and not self._values:
            pixels = pixels.copy()
            pixels[ignored] = 0
        mask = self._masks(pixels, self._values, file.path)
        self._has_object |= bool(mask.any())
        return mask, ignored

    def validate_values_found(self, root: Path) -> None:
        """Call after reading all labels: raises if none had any of the requested values."""
        if not self._has_object:
            raise UserError(
                f"No label in {root} has any of the object's values, {self._values}. Check "
                "--label_values or --classes."
            )


class PredictionReader(_MaskReader):
    """Converts one tool's files to probability maps, or to masks if they are binary.

    The scale depends on all files together, so they are all decoded first and stored in `cache`.
    `are_probabilities` disables the detection of class IDs in files with few distinct values.
    """

    def __init__(
        self,
        files: Iterable[MaskFile],
        values: tuple[LabelValue, ...],
        cache: DiskBackedDict[np.ndarray],
        are_probabilities: bool = False,
    ) -> None:
        super().__init__(values)
        self._values, self._cache, levels = values, cache, PixelValueStatistics()
        image_files = [file for file in files if not (values or file.has_contours)]
        self._indices = {file: index for index, file in enumerate(image_files)}
        for index, pixels in enumerate(
            select_map_function(image_files)(super().read_pixels, image_files)
        ):
            cache[index] = pixels
            levels.add_frame(pixels)
        self._scale, self._binary = levels.scale, levels.is_binary
        self._may_have_classes = not self._scale or (
            levels.may_be_class_ids and not are_probabilities
        )

    def read_pixels(self, file: MaskFile, shape: tuple[int, ...] | None = None) -> np.ndarray:
        index = self._indices.get(file)
        return super().read_pixels(file, shape) if index is None else self._cache[index]

    def to_probability(self, file: MaskFile, pixels: np.ndarray) -> np.ndarray:
        """A float32 map in 0..1, or a boolean one if the tool gives only masks."""
        if self._values and not file.has_contours:
            return select_pixels(pixels, self._values)
        if pixels.dtype.kind in "if" and pixels.min() < 0:
            raise UserError(
                f"{file.path} holds negative values. Save masks or probabilities, not logits."
            )
        if self._may_have_classes and not (self._binary and pixels.ndim == 2):
            remedy = "Give the object's values as --prediction_values."
            if self._scale:
                remedy += " If they are probabilities, give `score` a --threshold."
            validate_single_class(pixels, file.path, remedy)
        return to_probability(pixels, self._scale)


def validate_same_size(sizes: dict[Path, tuple[int, ...]]) -> None:
    """Raises if the masks of one frame differ in their numbers of rows and columns."""
    (first, size), *others = sizes.items()
    for other, other_size in others:
        if other_size[:2] != size[:2]:
            raise UserError(
                f"{first} is {size[1]}×{size[0]}, but {other} is {other_size[1]}×{other_size[0]}. "
                "Save both at one size."
            )


def read_pair(
    prediction_reader: PredictionReader,
    predicted: MaskFile,
    label_reader: LabelReader,
    labelled: MaskFile,
) -> tuple[np.ndarray, np.ndarray]:
    """The pixels of a prediction and of its label. Contours take the size of the other file."""
    shape = None
    if predicted.has_contours and labelled.has_contours:
        shape = tuple(
            map(
                max,
                prediction_reader.get_extent(predicted),
                label_reader.get_extent(labelled),
                strict=True,
            )
        )
    if predicted.has_contours:
        label = label_reader.read_pixels(labelled, shape)
        prediction = prediction_reader.read_pixels(predicted, label.shape[:2])
    else:
        prediction = prediction_reader.read_pixels(predicted)
        label = label_reader.read_pixels(labelled, prediction.shape[:2])
    if prediction.shape != label.shape:
        validate_same_size({predicted.path: prediction.shape, labelled.path: label.shape})
    return prediction, label
