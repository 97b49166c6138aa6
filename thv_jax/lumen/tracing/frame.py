"""Runs the network on OCT images, and decodes the lumen's radii, the flags and the struts."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from thv_jax.io.images.image_files import to_grey
from thv_jax.io.oct_geometry import OctGeometry
from thv_jax.lumen.geometry import RAYS
from thv_jax.lumen.tracing.flags import (
    FRAME_CLASSES,
    compute_excess_uncertainty,
    compute_frame_flags,
)
from thv_jax.lumen.tracing.layout import detect_geometry
from thv_jax.lumen.tracing.occlusion import interpolate_occluded_radii
from thv_jax.lumen.tracing.outliers import flag_outliers
from thv_jax.lumen.tracing.prediction import LumenPrediction
from thv_jax.lumen.tracing.preprocessing import Preprocessing, extract_patch
from thv_jax.lumen.tracing.segments import compute_pullback_flags, find_segments
from thv_jax.lumen.tracing.strut_maps import find_peaks
from thv_jax.lumen.tracing.strut_selection import compute_min_peak_height, select_struts
from thv_jax.models.ensemble import WindowEnsemble
from thv_jax.models.papers import WindowNet
from thv_jax.models.polar import compute_depth_quantile
from thv_jax.models.store import Model
from thv_jax.utils import settings
from thv_jax.utils.batching import apply_in_batches


@dataclasses.dataclass(frozen=True)
class Postprocessing:
    """The settings under `model.postprocessing`."""

    finding_threshold: float = 0.25  # the minimum probability of a branch, blood or the guide
    max_doubt: float = 0.04  # as a fraction of the area; beyond it a frame is flagged
    bridge_above_bins: float = (
        0.0  # see `bridging.interpolate_occluded_radii`; in depth bins, and 0 turns it off
    )
    strut_threshold: float = 0.25  # the minimum probability of a strut; see strut_selection.py


class FrameEstimate(NamedTuple):
    """The network's output for one frame. Lengths are fractions of the field's radius."""

    radii: jax.Array
    uncertainty: jax.Array
    class_probabilities: jax.Array  # in the order of `FRAME_CLASSES`
    stent_probability: jax.Array | None = None  # None without a strut output
    strut_logits: jax.Array | None = None


def estimate_wall(
    network: nn.Module, params: Any, polar: jax.Array, bridge_above_bins: float
) -> FrameEstimate:
    """Runs the network on one polar frame, and decodes the wall and the frame classes."""
    if isinstance(network, WindowNet | WindowEnsemble):  # no uncertainty or frame classes
        patches = jax.vmap(extract_patch, (None, 0, None))(polar, jnp.arange(RAYS), network.window)
        radii: Any = network.apply({"params": params}, patches)
        return FrameEstimate(
            jnp.clip(radii / polar.shape[1], 0, 1),
            jnp.full(RAYS, jnp.nan),
            jnp.zeros(len(FRAME_CLASSES)),
        )
    estimate: Any = network.apply({"params": params}, polar[None])
    low, median, high = (
        compute_depth_quantile(estimate.depth_logits[0], level) for level in (0.16, 0.5, 0.84)
    )
    uncertainty = (high - low) / 2
    if bridge_above_bins:
        with jax.default_matmul_precision("highest"):  # a GPU would round these sums
            median = interpolate_occluded_radii(
                median, uncertainty, bridge_above_bins / polar.shape[1]
            )
    class_probabilities = jax.nn.sigmoid(estimate.finding_logits[0])
    if getattr(estimate, "strut_logits", None) is None:
        return FrameEstimate(median, uncertainty, class_probabilities)
    stent = jax.nn.sigmoid(estimate.stent_logit[0])
    return FrameEstimate(median, uncertainty, class_probabilities, stent, estimate.strut_logits[0])


@functools.partial(jax.jit, static_argnums=(0, 1))
def _estimate_batch(
    network: nn.Module, bridge_above_bins: float, params: Any, polars: jax.Array
) -> FrameEstimate:
    return jax.vmap(lambda polar: estimate_wall(network, params, polar, bridge_above_bins))(polars)


def trace_lumen(
    model: Model, image: np.ndarray, scan: OctGeometry | None = None
) -> LumenPrediction:
    """Segments the lumen and detects the struts in one OCT frame.

    Args:
        model: A lumen model, from `load_model`.
        image: A grey [rows, columns] or RGB [rows, columns, 3] frame, Cartesian or polar.
        scan: The frame's geometry, such as an earlier prediction's `scan`. Without it, the geometry
            is detected from the catheter's rings in `image`.

    Returns:
        The prediction: `mask` [rows, columns], `radii_px` [100] and `uncertainty_px` [100] in
        pixels of `image`, `flags` from this frame alone, `scan`, and `stent` if `shows_stent` is
        true.

    Raises:
        UserError: If `scan` is None and `image` shows no clear OCT catheter.
    """
    image = to_grey(image)
    return predict_frames(model, [(image, scan or detect_geometry([image], "The image"))])[0]


def predict_frames(
    model: Model, frames: Sequence[tuple[np.ndarray, OctGeometry]]
) -> list[LumenPrediction]:
    """As `trace_lumen` for several images with their geometries. A GPU runs them in batches."""
    preprocess = settings.parse_section(Preprocessing, model.spec.preprocessing)
    postprocessing = settings.parse_section(Postprocessing, model.spec.postprocessing)
    polars = [preprocess(to_grey(image), geometry) for image, geometry in frames]
    network = functools.partial(
        _estimate_batch, model.network, float(postprocessing.bridge_above_bins), model.params
    )
    if isinstance(model.network, WindowNet | WindowEnsemble):  # one frame is 100 patches already
        estimates = [apply_in_batches(network, [polar])[0] for polar in polars]
    else:
        estimates = apply_in_batches(network, polars)
    return [
        _make_prediction(estimate, geometry, polar.shape[1], postprocessing)
        for estimate, (_, geometry), polar in zip(estimates, frames, polars, strict=True)
    ]


def _make_prediction(
    estimate: Any, geometry: OctGeometry, depth_bins: int, postprocessing: Postprocessing
) -> LumenPrediction:
    radii, uncertainty, probabilities, stent, strut_logits = estimate
    class_probabilities = dict(zip(FRAME_CLASSES, probabilities.tolist(), strict=True))
    flags = compute_frame_flags(
        radii,
        uncertainty,
        class_probabilities,
        depth_bins,
        class_threshold=postprocessing.finding_threshold,
        max_uncertainty=postprocessing.max_doubt,
    )
    peaks = None
    if strut_logits is not None:
        peaks = find_peaks(
            strut_logits, compute_min_peak_height(postprocessing.strut_threshold)
        ) * (
            1,
            geometry.field_px,
            1,
        )
    prediction = LumenPrediction(
        geometry,
        radii * geometry.field_px,
        uncertainty * geometry.field_px,
        flags,
        branch_probability=class_probabilities["side_branch"],
        stent_probability=float(stent or 0),
        excess_doubt=float(
            np.nan_to_num(compute_excess_uncertainty(radii, uncertainty, depth_bins))
        ),
        strut_peaks=peaks,
    )
    return select_struts([prediction], postprocessing.strut_threshold)[0] or prediction


def select_pullback_struts(
    model: Model, predictions: Sequence[LumenPrediction | None]
) -> tuple[LumenPrediction | None, ...]:
    """A pullback's predictions, with each frame's struts selected again using its neighbours."""
    threshold = settings.parse_section(Postprocessing, model.spec.postprocessing).strut_threshold
    return select_struts(predictions, threshold)


def with_neighbours(
    model: Model, traces: Sequence[LumenPrediction | None], frame_spacing_mm: float | None = None
) -> list[tuple[str, ...]]:
    """Computes each frame's flags from the whole pullback, as `thv segment` reports them.

    Args:
        model: The model that made the predictions. It supplies the thresholds.
        predictions: The results of `trace_lumen` for consecutive frames. None marks a missing
        frame. frame_spacing_mm: The distance between frames. If None, neighbourhoods are sized for
        0.2 mm.

    Returns:
        A tuple of flags for each frame, which is empty if the frame needs no review or is missing.
    """
    threshold = settings.parse_section(Postprocessing, model.spec.postprocessing).finding_threshold
    predictions = flag_outliers(traces)
    return compute_pullback_flags(
        predictions, find_segments(predictions, frame_spacing_mm, threshold)
    )
