"""Reads the pixels of records. Only one frame and one open cine are held at a time."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path

import numpy as np

from thv_jax.data.example import Example
from thv_jax.data.labeled_frame import LabeledFrame
from thv_jax.errors import UserError
from thv_jax.io.frame_access import IndexedFrameReader
from thv_jax.io.images.image_files import to_grey
from thv_jax.io.inputs import open_sequence
from thv_jax.io.labels.masks import MaskConverter, has_white_background
from thv_jax.io.labels.points import PointTable, to_polar_coordinates
from thv_jax.io.labels.reader import LabelReader, needs_palette_colours
from thv_jax.io.modality import Modality
from thv_jax.io.oct_geometry import OctGeometry
from thv_jax.io.sequence import sanitise_frame

# Detects the geometry of a greyscale OCT frame. The path is for error messages.
DetectGeometry = Callable[[np.ndarray, Path], OctGeometry]


@dataclasses.dataclass(frozen=True)
class LoadedFrame:
    """An example, and whether its label was drawn dark on white."""

    example: Example
    label_on_white: bool


class FrameLoader:
    """Loads records as examples. `detect_geometry` is given for OCT only."""

    def __init__(self, modality: Modality, detect_geometry: DetectGeometry | None = None) -> None:
        self._detect_geometry = detect_geometry
        self._open_frames = functools.lru_cache(maxsize=1)(
            lambda path: IndexedFrameReader(open_sequence(path, modality))
        )
        self._open_labels = functools.lru_cache(maxsize=1)(LabelReader)
        self._open_points = functools.lru_cache(maxsize=1)(PointTable)
        self._extract_mask = MaskConverter(
            "--config.data.label_values, --config.data.classes or a manifest's label_values column"
        )
        self._geometries: dict[tuple[object, ...], OctGeometry] = {}

    def __call__(self, sample: LabeledFrame) -> LoadedFrame:
        frames = self._open_frames(sample.image)
        index = (sample.frame or 1) - 1 if sample.in_stack else 0
        header = frames.sequence.header
        image = to_grey(sanitise_frame(frames.read_frame(index), sample.image))
        if image.dtype.kind == "f":
            image = np.rint(image * (65535 / image.max())).astype(np.uint16)
        labels = self._open_labels(sample.label, needs_palette_colours(sample.label_values))
        label = labels.read_label(sample.frame, image.shape)
        if label.shape[:2] != image.shape:
            is_transposed = label.shape[:2] == image.shape[::-1]
            raise UserError(
                f"{sample.label} is {label.shape[1]}×{label.shape[0]}, but {sample.image} is "
                f"{image.shape[1]}×{image.shape[0]}. Save the mask "
                + ("the same way up as its image." if is_transposed else "at its image's size.")
            )
        geometry = header.scans[index] if header.scans else None
        if self._detect_geometry and not geometry:
            key = (sample.patient, sample.sequence, image.shape)
            geometry = self._geometries.get(key) or self._detect_geometry(image, sample.image)
            self._geometries[key] = geometry
        values = () if labels.has_contours else sample.label_values
        struts = None
        if sample.struts and geometry:
            points = self._open_points(sample.struts).get_points(
                sample.frame, image.shape, sample.in_stack
            )
            struts = to_polar_coordinates(points, geometry)
        example = Example(
            image,
            self._extract_mask(label, values, sample.label),
            sample.name,
            sample.patient,
            sample.sequence,
            sample.resolve_spacing(header, geometry),
            sample.stage,
            geometry,
            struts=struts,
        )
        return LoadedFrame(example, not values and has_white_background(label))
