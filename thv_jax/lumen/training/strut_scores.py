"""Scores of predicted struts against labelled ones."""

from collections.abc import Sequence

import numpy as np

from thv_jax.data.example import Example, Prediction
from thv_jax.lumen.geometry import convert_mask_to_radii
from thv_jax.lumen.tracing.stent_section import measure_struts
from thv_jax.results.tables import Row

MATCH_MM = 0.1  # about a strut's own width
_MATCH_FRACTION = 0.025  # of the field's radius, if the spacing is unknown: 0.1 mm in an 8 mm field


def match_struts(predicted: np.ndarray, labelled: np.ndarray, tolerance_px: float) -> np.ndarray:
    """[n, 2] indices of as many one-to-one pairs as lie within `tolerance_px`."""
    from scipy.optimize import linear_sum_assignment  # slow to import, and only scoring needs it

    first, second = (
        struts[:, 1] * np.exp(2j * np.pi * struts[:, 0]) for struts in (predicted, labelled)
    )
    distances = np.abs(first[:, None] - second) / tolerance_px
    pairs = np.column_stack(
        linear_sum_assignment(np.where(distances <= 1, distances, distances.size + 1))
    )
    return np.asarray(pairs[distances[pairs[:, 0], pairs[:, 1]] <= 1])


def score_struts(example: Example, prediction: Prediction) -> dict[str, float]:
    """One frame's counts and errors. Empty unless both the label and the model have struts."""
    predicted, labelled, geometry = prediction.struts, example.struts, example.geometry
    if predicted is None or labelled is None or geometry is None or prediction.radii_px is None:
        return {}
    spacing_mm = example.spacing_mm and example.spacing_mm[0]
    tolerance_px = MATCH_MM / spacing_mm if spacing_mm else _MATCH_FRACTION * geometry.field_px
    pairs, distance_px, area_error = match_struts(predicted, labelled, tolerance_px), np.nan, np.nan
    if len(pairs) and example.mask.any():
        predicted_section = measure_struts(predicted, prediction.radii_px)
        labelled_section = measure_struts(labelled, convert_mask_to_radii(example.mask, geometry))
        errors = (
            predicted_section.wall_distances_px[pairs[:, 0]]
            - labelled_section.wall_distances_px[pairs[:, 1]]
        )
        distance_px = float(np.median(np.abs(errors)))
        if predicted_section.area_px2 and labelled_section.area_px2:
            area_error = 100 * abs(predicted_section.area_px2 / labelled_section.area_px2 - 1)
    unit, scale = ("um", 1000 * spacing_mm) if spacing_mm else ("px", 1.0)
    return {
        "struts_labelled": len(labelled),
        "struts_found": len(predicted),
        "struts_matched": len(pairs),
        f"strut_distance_error_{unit}": scale * distance_px,
        "stent_area_error_percent": area_error,
    }


def aggregate_strut_scores(rows: Sequence[Row]) -> dict[str, float]:
    """Precision and recall over all frames' struts. Empty if none was labelled or predicted."""
    labelled, predicted, matched = (
        np.nansum([row.get(f"struts_{kind}", 0) for row in rows])
        for kind in ("labelled", "found", "matched")
    )
    if not labelled + predicted:
        return {}
    return {
        "strut_precision": float(matched / predicted) if predicted else np.nan,
        "strut_recall": float(matched / labelled) if labelled else np.nan,
    }
