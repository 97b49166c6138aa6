"""The prediction for one OCT frame."""

import dataclasses
import functools

import numpy as np

from thv_jax.io.oct_geometry import OctGeometry
from thv_jax.lumen.geometry import convert_radii_to_mask
from thv_jax.lumen.tracing.stent_section import StentSection, measure_struts

_MIN_STRUTS = 2  # one bright spot with a shadow is ambiguous


@dataclasses.dataclass(frozen=True)
class LumenPrediction:
    """A frame's lumen and struts. Ray k points k/100 of a turn clockwise from the top.

    The field names are keys of traces.zip.
    """

    scan: OctGeometry
    radii_px: np.ndarray
    uncertainty_px: np.ndarray  # half the central 68% interval of each radius
    flags: tuple[str, ...]  # reasons to review the frame
    branch_probability: float = 0.0
    stent_probability: float = 0.0
    # The selected peaks, as [n, (turns, radius in pixels)]. None if the model has no strut output.
    strut_candidates: np.ndarray | None = None
    excess_doubt: float = 0.0  # the relative area uncertainty beyond a perfectly clear wall's
    # The peaks that the candidates were chosen from, as [n, (turns, radius in pixels, height)].
    strut_peaks: np.ndarray | None = None

    @functools.cached_property
    def mask(self) -> np.ndarray:
        """The lumen on the image's own pixel grid."""
        return convert_radii_to_mask(self.radii_px, self.scan)

    @property
    def shows_stent(self) -> bool:
        """Whether this frame alone shows a stent."""
        count = 0 if self.strut_candidates is None else len(self.strut_candidates)
        return self.stent_probability > 0.5 and count >= _MIN_STRUTS

    @property
    def struts(self) -> np.ndarray | None:
        """The candidates, if this frame shows a stent."""
        if self.strut_candidates is None or self.shows_stent:
            return self.strut_candidates
        return self.strut_candidates[:0]

    @functools.cached_property
    def stent(self) -> StentSection | None:
        """The stent's contour and wall distances, with every candidate as a strut."""
        if self.strut_candidates is None or not len(self.strut_candidates):
            return None
        return measure_struts(self.strut_candidates, self.radii_px)
