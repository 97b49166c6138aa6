"""A pullback's images for the page: cross-sections, and cuts along the vessel."""

from typing import Any

import cv2
import numpy as np

from thv_jax.io.frame_store import PREVIEW, FrameStore
from thv_jax.io.oct_geometry import OctGeometry
from thv_jax.lumen.geometry import render_cross_section, sample_rays
from thv_jax.lumen.tracing.prediction import LumenPrediction
from thv_jax.lumen.tracing.preprocessing import normalise_display_range
from thv_jax.results.traces import SequencePredictions
from thv_jax.viewer import images

_CUTS = "cuts"  # a frame's column of each longitudinal view
_CUT_DEGREES = (0, 36, 72, 108, 144)
_CUT_DEPTH = 150
_CUTS_SHAPE = (len(_CUT_DEGREES), 2 * _CUT_DEPTH, 3)


def render_section_image(
    pixels: np.ndarray, geometry: OctGeometry, max_side: int = 2048
) -> np.ndarray:
    """The circular field in 8 bits, at the input's own resolution if it fits."""
    side = min(round(2 * geometry.field_px), max_side)
    section = render_cross_section(pixels, geometry, side)
    if section.dtype == np.uint8:
        return section
    inner = section[side // 7 : -side // 7 : 3, side // 7 : -side // 7 : 3]
    return cv2.convertScaleAbs(
        normalise_display_range(section.astype(np.float32), inner), alpha=220
    )


def store_previews(
    store: FrameStore, index: int, frame_count: int, pixels: np.ndarray, geometry: OctGeometry
) -> None:
    """Stores a frame's preview and its columns of the longitudinal views."""
    preview, count = (
        render_section_image(pixels, geometry, images.compute_preview_side(frame_count)),
        len(_CUT_DEGREES),
    )
    store.put_bytes(PREVIEW, index, images.encode_jpeg(preview, frame_count))
    section = OctGeometry("cartesian", (len(preview), len(preview)))
    rays = sample_rays(preview, section, 2 * count, _CUT_DEPTH)
    cuts = np.concatenate([rays[:count, ::-1], rays[count:]], axis=1)
    store.put_array(_CUTS, index, np.broadcast_to(np.atleast_3d(cuts), _CUTS_SHAPE))


def render_longitudinal_cuts(
    predictions: SequencePredictions[LumenPrediction],
) -> list[dict[str, Any]]:
    columns = [
        predictions.store.get_array(_CUTS, index) if frame else np.zeros(_CUTS_SHAPE, np.uint8)
        for index, frame in enumerate(predictions.frames)
    ]
    return [
        {"degrees": degrees, "picture": images.encode_jpeg_uri(cut)}
        for degrees, cut in zip(_CUT_DEGREES, np.stack(columns, axis=2), strict=True)
    ]
