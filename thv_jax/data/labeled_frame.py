"""One labelled frame, before its pixels are read."""

import dataclasses
from pathlib import Path

from thv_jax.io.inputs import strip_known_suffix
from thv_jax.io.labels.mask_classes import LabelValue
from thv_jax.io.oct_geometry import OctGeometry
from thv_jax.io.sequence import Header

# Maps each accepted spelling of a split, in a manifest or a directory name, to the standard one.
SPLIT_NAMES = {
    "": "",
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "val", "valid"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}


@dataclasses.dataclass(frozen=True)
class LabeledFrame:
    """The paths and metadata of one labelled frame. The package calls these its records."""

    image: Path
    label: Path
    patient: str
    sequence: str
    frame: int | None = None  # from 1: the page of a cine, a label stack or a RoiSet
    split: str = ""
    spacing_mm: float | None = None
    stage: str = ""
    in_stack: bool = False  # whether `image` holds several frames
    label_values: tuple[
        LabelValue, ...
    ] = ()  # the object's values, if the mask has several classes
    struts: Path | None = None  # OCT: a table of the stent struts' coordinates
    label_index_base: int | None = None  # the first frame's number in the names of a cine's masks

    @property
    def name(self) -> str:
        """The sequence's name, a slash, and the name that `thv segment` gives this frame's mask."""
        frame_name = f"{self.frame:04}" if self.in_stack else strip_known_suffix(self.image)
        return f"{self.sequence}/{frame_name}"

    def resolve_spacing(
        self, header: Header, geometry: OctGeometry | None = None
    ) -> tuple[float, float] | None:
        """Returns (row, column) spacing in mm, from the manifest if given, or else the header."""
        if not self.spacing_mm:
            return header.spacing_mm
        aspect = 1.0 if geometry and geometry.polar else header.pixel_aspect
        return self.spacing_mm * aspect, self.spacing_mm
