"""Contours and masks that a user has drawn, which replace the model's prediction."""

import dataclasses
import functools
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

import numpy as np

from thv_jax.errors import UserError
from thv_jax.io.labels import imagej_rois
from thv_jax.io.labels.masks import to_mask, validate_single_class
from thv_jax.io.labels.reader import LabelReader

PAGE = "thv review"  # the `source` of contours that were drawn in the browser


@dataclasses.dataclass(frozen=True, eq=False)
class Drawing:
    """One frame's correction: outlines, a mask, or neither if the user has deleted the contour.

    Drawings compare and hash by their content, so values derived from them can be cached.
    """

    frame: int | None = None  # from 1; None for a single image
    name: str = ""  # of a mask's file; it takes priority over `frame`
    shapes: tuple[imagej_rois.Shape, ...] = ()
    size: tuple[int, int] | None = None  # of a mask
    packed: bytes = b""  # a mask's bits, deflated
    # Empty until the drawing is known to differ from the model's result. Most in a file do not.
    made_in: Literal["", "file", "page"] = ""

    @functools.cached_property
    def _content(self) -> tuple[object, ...]:
        points = tuple(tuple(outline.tobytes() for outline in shape) for shape in self.shapes)
        return self.frame, self.name, points, self.size, self.packed, self.made_in

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Drawing) and self._content == other._content

    def __hash__(self) -> int:
        return hash(self._content)

    def confirm_change(self, index: int) -> Drawing:
        """This drawing, now known to be a real change to the frame with this index."""
        if self.made_in and self.frame == index + 1:
            return self
        return dataclasses.replace(self, frame=index + 1, name="", made_in=self.made_in or "file")

    @classmethod
    def from_mask(cls, mask: np.ndarray, frame: int | None, name: str = "") -> Drawing:
        packed = zlib.compress(np.packbits(mask).tobytes())
        return cls(frame, name, size=(mask.shape[0], mask.shape[1]), packed=packed)

    def to_mask(self, shape: tuple[int, int]) -> np.ndarray:
        """The drawing as a boolean mask of `shape`."""
        if not self.size:
            return imagej_rois.rasterise_shapes(list(self.shapes), shape)
        if self.size != tuple(shape):
            raise UserError(
                f"The corrected mask {self.name or self.frame} is {self.size[1]}×{self.size[0]}, "
                f"but its frame is {shape[1]}×{shape[0]}. Save it at its picture's size."
            )
        bits = np.unpackbits(np.frombuffer(zlib.decompress(self.packed), np.uint8))
        return bits[: shape[0] * shape[1]].reshape(shape).astype(bool)


@dataclasses.dataclass(frozen=True)
class Contours:
    """A case's corrections. It holds the drawings, so their source file may be deleted."""

    source: str  # for messages
    drawings: tuple[Drawing, ...]

    @classmethod
    def read(cls, path: Path) -> Contours:
        """ImageJ ROIs, or masks as an image, a stack or a directory."""
        if not path.exists():
            raise UserError(f"{path} does not exist. Check the path.")
        labels = LabelReader(path)
        if labels.has_contours:
            rois = imagej_rois.read_rois(path).items()
            return cls(str(path), tuple(Drawing(n, shapes=tuple(shapes)) for n, shapes in rois))
        drawings = []
        for index, frame in enumerate(labels.frames):
            pixels, name = labels.read_label(frame), labels.names[index] if labels.names else ""
            validate_single_class(pixels, f"{path} {name}".strip(), "Save the object alone.")
            # A file's position in a directory is no frame number, since a user may keep only a few.
            number = None if name and labels.is_matched_by_order else frame
            drawings.append(Drawing.from_mask(to_mask(pixels), number, name))
        return cls(str(path), tuple(drawings))

    @classmethod
    def from_drawings(cls, drawings: Mapping[int, Drawing], source: str) -> Contours | None:
        """From drawings that are known to differ from the model's, by the index of their frame."""
        confirmed = tuple(drawings[index].confirm_change(index) for index in sorted(drawings))
        return cls(source, confirmed) if confirmed else None

    def index_by_frame(self, frame_names: Sequence[str]) -> dict[int, Drawing]:
        """Each drawing under the index of its frame."""
        if len(frame_names) == len(self.drawings) == 1:
            return {0: self.drawings[0]}
        indices = {_normalise_frame_name(name): index for index, name in enumerate(frame_names)}
        # Where frames have names of their own, a number in a mask's name is not its position.
        is_numbered = all(
            _normalise_frame_name(name) == str(n) for n, name in enumerate(frame_names, 1)
        )
        # Only a complete set of masks shows whether its numbers count from 0 or from 1.
        is_complete = is_numbered and len(self.drawings) == len(frame_names)
        drawings_by_index = {}
        for drawing in self.drawings:
            if not drawing.name or (is_complete and drawing.frame):
                index = (drawing.frame or 0) - 1
            else:
                index = indices.get(_normalise_frame_name(drawing.name), -1)
            if not 0 <= index < len(frame_names):
                raise UserError(
                    f"{self.source} has a correction that matches none of the sequence's "
                    f"{len(frame_names)} frames. Set each ROI's position to its frame, and give "
                    "each mask the name of the one that it replaces."
                )
            drawings_by_index[index] = drawing
        return drawings_by_index


def _normalise_frame_name(name: str) -> str:
    return str(int(name)) if name.isdecimal() else name.casefold()
