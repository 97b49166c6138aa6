"""Looks up the patient, stage and spacing of `score`'s labels in a manifest."""

import functools
from pathlib import Path

from thv_jax.data.discovery import list_labelled_frames
from thv_jax.data.labeled_frame import LabeledFrame
from thv_jax.errors import UserError
from thv_jax.io.inputs import open_sequence
from thv_jax.io.labels.pairing import MaskFile
from thv_jax.io.labels.reader import make_label_opener
from thv_jax.io.modality import Modality
from thv_jax.io.oct_geometry import OctGeometry
from thv_jax.io.sequence import Header


class Manifest:
    """A manifest's row for each label, and the spacing of the label's image."""

    def __init__(self, path: Path, modality: Modality) -> None:
        labeled_frames, problems = list_labelled_frames(path, modality)
        if problems and modality is Modality.XRAY:  # OCT may be scored without --layout
            modality, (labeled_frames, oct_problems) = (
                Modality.OCT,
                list_labelled_frames(path, Modality.OCT),
            )
            problems = min(problems, oct_problems, key=len)
        if problems:
            raise UserError(problems[0])
        self._path, self._modality, self._open_directory = path, modality, make_label_opener()
        self._rows = {
            (r.label.resolve(), frame): r for r in labeled_frames for frame in (r.frame, None)
        }
        self._get_header = functools.cache(self._read_header)

    def get_labeled_frame(self, label: MaskFile) -> LabeledFrame:
        """The row that names the label's file, or the directory of its cine's labels."""
        path, frame = label.path.resolve(), label.frame
        if (path.parent, None) in self._rows:
            path, frame = path.parent, self._open_directory(path.parent).get_frame_number(path)
        if (path, frame) not in self._rows:
            raise UserError(
                f"{self._path} has no row for {label.path}, so its patient and spacing are "
                "unknown. Give as --labels the files that it lists, or add the row."
            )
        return self._rows[path, frame]

    def get_spacing_mm(
        self, labeled_frame: LabeledFrame, geometry: OctGeometry | None
    ) -> tuple[float, float] | None:
        """A label's spacing, as training reads it. `geometry` is from the user's --layout."""
        header = self._get_header(labeled_frame.image)
        return labeled_frame.resolve_spacing(header, header.scans[0] if header.scans else geometry)

    def _read_header(self, image: Path) -> Header:
        try:
            return open_sequence(image, self._modality).header
        except UserError:
            return Header()  # scoring needs no image
