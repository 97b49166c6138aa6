"""Scores of a lumen: on its cross-section, and along its radii."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from thv_jax import metrics
from thv_jax.data.example import Example, Prediction
from thv_jax.evaluation.scoring import Scoring, restore_uint8
from thv_jax.lumen.geometry import convert_mask_to_radii, render_cross_section, undistort_mask
from thv_jax.lumen.training.strut_scores import aggregate_strut_scores, score_struts
from thv_jax.results.tables import Row
from thv_jax.viewer import images

_SECTION_PX = 700
_AREA_ERROR_LIMIT_PERCENT = 2.0  # the lumen paper's hypothesis
_SIGNIFICANCE_LEVEL = 0.05


def _format_p_value(p: float) -> str:
    return "p < 0.001" if p < 0.001 else "p > 0.99" if p > 0.99 else f"p = {p:.2g}"


def _describe_area_test(frame_p: float, patient_p: float) -> str:
    """The verdict rests on `patient_p`, because a patient's frames are correlated."""
    verdict = "is" if patient_p < _SIGNIFICANCE_LEVEL else "is not shown to be"
    by_patient = (
        _format_p_value(patient_p) if np.isfinite(patient_p) else "impossible with one patient"
    )
    return (
        f"The typical area error {verdict} under 2%, the lumen paper's goal (one-tailed Wilcoxon "
        f"signed-rank test on the patients' medians: {by_patient}; with frames taken as "
        f"independent, as in the paper: {_format_p_value(frame_p)})."
    )


def _describe_struts(precision: float, recall: float) -> str:
    if np.isnan(precision):
        return "No strut was found in the labelled frames, so recall is 0 and precision undefined."
    if np.isnan(recall):
        return "No strut is labelled, so every strut that was found is a false detection."
    return f"Struts, over all labelled frames: precision {precision:.3f} and recall {recall:.3f}."


class LumenScoring(Scoring):
    """A polar pixel's area grows with its depth, so polar masks are scored as cross-sections."""

    mean_scores = ("dice",)
    median_scores = ("dice", "radial_error_um", "radial_error_px", "area_error_percent")
    plotted_scores = (
        "dice",
        "d1",
        "d2",
        "radial_error_um",
        "radial_error_px",
        "area_error_percent",
    )

    def to_square_pixels(self, mask: np.ndarray, example: Example) -> np.ndarray:
        return undistort_mask(mask, example.geometry)

    def compute_task_scores(self, example: Example, prediction: Prediction) -> dict[str, float]:
        geometry, radii, error_px = example.geometry, prediction.radii_px, np.nan
        assert geometry is not None
        if example.mask.any():
            radii = convert_mask_to_radii(prediction.mask, geometry) if radii is None else radii
            error_px = float(
                metrics.radial_error(radii, convert_mask_to_radii(example.mask, geometry))
            )
        scores = {"radial_error_px": error_px}
        if example.spacing_mm:
            scores = {"radial_error_um": 1000 * example.spacing_mm[0] * error_px}
        return scores | score_struts(example, prediction)

    def summarise_task_scores(self, rows: Sequence[Row]) -> tuple[dict[str, Any], list[str]]:
        errors = [row["area_error_percent"] for row in rows]
        p = metrics.wilcoxon_below(errors, _AREA_ERROR_LIMIT_PERCENT)
        patients = [row["patient"] for row in rows]
        patient_p = metrics.wilcoxon_below(errors, _AREA_ERROR_LIMIT_PERCENT, patients)
        texts = [_describe_area_test(p, patient_p)] if np.isfinite(p) else []
        if totals := aggregate_strut_scores(rows):
            texts.append(_describe_struts(totals["strut_precision"], totals["strut_recall"]))
        tests = {
            "area_error_under_2_percent_p": p,
            "area_error_under_2_percent_patient_p": patient_p,
        }
        return tests | totals, texts

    def build_headline(self, summary: Mapping[str, Any]) -> Row:
        strut_keys = ("strut_precision", "strut_recall")
        return super().build_headline(summary) | {
            key: summary[key] for key in strut_keys if key in summary
        }

    def render_thumbnail(self, example: Example, predicted: np.ndarray | None) -> np.ndarray:
        """Shows the circular field alone, because consoles burn names into the corners."""
        geometry = example.geometry
        assert geometry is not None
        masks = (
            None
            if mask is None
            else render_cross_section(mask * np.float32(1), geometry, _SECTION_PX) > 0.5
            for mask in (predicted, example.mask)
        )
        image = render_cross_section(restore_uint8(example.image), geometry, _SECTION_PX)
        return images.build_thumbnail(image, next(masks), next(masks), outline=True)
