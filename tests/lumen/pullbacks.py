"""Phantom predictions of round lumens and stents, which need no image or model."""

import dataclasses

import numpy as np

from thv_jax.io.oct_geometry import OctGeometry
from thv_jax.io.sequence import Header
from thv_jax.lumen.measures.pullback import measure_predictions
from thv_jax.lumen.tracing.prediction import LumenPrediction
from thv_jax.models.spec import ModelSpec
from thv_jax.results.case import Case
from thv_jax.results.traces import Provenance, SequencePredictions

SPACING_MM, GEOMETRY = 0.01, OctGeometry("cartesian", (700, 700))


def compute_radius_px(area_mm2):
    return np.sqrt(area_mm2 / np.pi) / SPACING_MM


def make_frame(area_mm2, *flags, uncertainty=0.0, stent_mm2=None):
    radii, struts = np.full(100, compute_radius_px(area_mm2)), np.zeros((0, 2))
    if stent_mm2:
        struts = np.column_stack([np.arange(10) / 10, np.full(10, compute_radius_px(stent_mm2))])
    branch = float("side_branch" in flags)
    return LumenPrediction(
        GEOMETRY, radii, 0 * radii, flags, branch, float(bool(stent_mm2)), struts, uncertainty
    )


def make_frames(*groups):
    """Each group is a count, then the arguments of `make_frame`."""
    return [make_frame(*arguments) for count, *arguments in groups for _ in range(count)]


def make_predictions(frame_predictions, proximal_first=False, **header_fields):
    header = dataclasses.replace(Header(), proximal_first=proximal_first, **header_fields)
    names = tuple(map(str, range(len(frame_predictions))))
    provenance = Provenance(names, header, 10.0, ModelSpec("lumen", {}), {})
    return SequencePredictions(provenance, tuple(frame_predictions), None)


def measure_frames(frame_predictions, frame_spacing_mm=0.2, proximal_first=False, **case_fields):
    case = Case(spacing_mm=SPACING_MM, frame_spacing_mm=frame_spacing_mm, **case_fields)
    return measure_predictions(make_predictions(frame_predictions, proximal_first), case)
