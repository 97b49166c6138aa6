"""The lumen model card's figures on simulated pullbacks, measured as `thv segment` does.

Usage: python benchmarks/lumen_simulated.py [MODEL [SPLIT [PULLBACKS]]]
"""

import dataclasses
import sys

import cv2
import numpy as np

from thv_jax.errors import UserError
from thv_jax.experiments.sources import create_simulator
from thv_jax.io.sequence import Header
from thv_jax.lumen.geometry import compute_contour_points, resample_radii
from thv_jax.lumen.measures.alignment import build_area_profile, map_positions, match_branches
from thv_jax.lumen.measures.pullback import measure_predictions
from thv_jax.lumen.tracing.frame import select_pullback_struts, trace_lumen
from thv_jax.lumen.training.strut_scores import MATCH_MM, match_struts
from thv_jax.models.store import load_model
from thv_jax.results.case import Case
from thv_jax.results.traces import Provenance, SequencePredictions
from thv_jax.workflows.config_files import load_config

FRAMES = 135


def predict_pullback(model, frames):
    """A pullback's predictions, and its frames without their pixels."""
    predictions, truths = [], []
    for frame in frames:
        predictions.append(trace_lumen(model, frame.example.image, frame.example.geometry))
        example = dataclasses.replace(frame.example, image=None, mask=None)
        truths.append(dataclasses.replace(frame, example=example, export_image=None))
    return select_pullback_struts(model, predictions), truths


def measure_predicted_pullback(model, predictions, truths):
    provenance = Provenance(tuple(map(str, range(FRAMES))), Header(), 10.0, model.spec, {})
    spacings = truths[0].example.spacing_mm[0], truths[0].frame_spacing_mm
    case = Case(spacing_mm=spacings[0], frame_spacing_mm=spacings[1])
    return measure_predictions(SequencePredictions(provenance, tuple(predictions), None), case)


def get_true_radii_px(truth):
    radii_mm = np.array([truth.geometry[f"radius_{ray:02}_mm"] for ray in range(100)])
    return radii_mm / truth.example.spacing_mm[0]


def compute_dice(prediction, truth):
    """Dice of two contours that are star-shaped about the catheter, clipped to the field."""
    predicted, true = (
        prediction.radii_px**2,
        np.minimum(get_true_radii_px(truth), prediction.scan.field_px) ** 2,
    )
    return 2 * np.minimum(predicted, true).sum() / (predicted + true).sum()


def compute_strut_errors(section, truth):
    """The counts of true, predicted and matched struts, and each match's distance error in µm."""
    struts, spacing_mm = truth.example.struts, truth.example.spacing_mm[0]
    if not section:
        return (len(struts), 0, 0), []
    pairs = match_struts(section.struts, struts, MATCH_MM / spacing_mm)
    wall = np.float32(compute_contour_points(resample_radii(get_true_radii_px(truth), 400)))
    errors = []
    for predicted, true in pairs:
        angle, radius = 2 * np.pi * struts[true, 0], struts[true, 1]
        point = float(radius * np.sin(angle)), float(-radius * np.cos(angle))
        distance = cv2.pointPolygonTest(wall, point, True)
        errors.append(1000 * spacing_mm * abs(section.wall_distances_px[predicted] - distance))
    return (len(struts), len(section.struts), len(pairs)), errors


def report_contours(results):
    dices, radial_um, flagged, is_normal = np.transpose(
        [
            (
                compute_dice(prediction, truth),
                1000
                * truth.example.spacing_mm[0]
                * np.abs(prediction.radii_px - get_true_radii_px(truth)).mean(),
                bool(flags),
                not truth.example.frame_classes,
            )
            for predictions, truths, measurement in results
            for prediction, truth, flags in zip(predictions, truths, measurement.flags, strict=True)
        ]
    )
    print(
        f"Median Dice {np.median(dices):.4f}, radial error {np.median(radial_um):.1f} µm; worst "
        f"unflagged Dice {dices[flagged == 0].min():.3f}. Flagged: "
        f"{flagged[dices < 0.95].sum():.0f} of {(dices < 0.95).sum()} frames under 0.95, and "
        f"{flagged[is_normal > 0].mean():.1%} of those with no finding"
    )


def report_minima(results):
    errors = []
    for _, truths, measurement in results:
        in_vessel = [t for t in truths if "guide_catheter" not in t.example.frame_classes]
        min_area = min(truth.geometry["area_mm2"] for truth in in_vessel)
        errors.append(100 * abs(measurement.summary.get("minimal_area_mm2", np.nan) / min_area - 1))
    errors = np.array(errors)
    print(
        f"Minimal lumen area: within 2% in {(errors <= 2).sum()} of {len(errors)}, withheld in "
        f"{np.isnan(errors).sum()}; median error {np.nanmedian(errors):.2f}%, worst "
        f"{np.nanmax(errors):.1f}%"
    )


def report_stents(results):
    counts, distances, areas, minima, stented, predicted = np.zeros(3), [], [], [], 0, 0
    for _, truths, measurement in results:
        for section, row, truth in zip(
            measurement.details.sections, measurement.rows, truths, strict=True
        ):
            frame_counts, errors = compute_strut_errors(section, truth)
            counts, distances = counts + frame_counts, distances + errors
            if truth.geometry["stent_area_mm2"]:
                areas.append((row["stent_area_mm2"] or np.nan) / truth.geometry["stent_area_mm2"])
        true = [area for truth in truths if (area := truth.geometry["stent_area_mm2"])]
        stented, predicted = stented + bool(true), predicted + measurement.summary["stent_count"]
        if true:
            minima.append(measurement.summary.get("minimal_stent_area_mm2", np.nan) / min(true))
    areas, minima = (100 * np.abs(np.array(ratios) - 1) for ratios in (areas, minima))
    print(
        f"{counts[0]:.0f} struts: precision {counts[2] / counts[1]:.3f}, recall "
        f"{counts[2] / counts[0]:.3f}, median distance error {np.median(distances):.1f} µm. Stent "
        f"area: given in {np.isfinite(areas).mean():.0%} of frames, median error "
        f"{np.nanmedian(areas):.2f}%, 90th percentile {np.nanpercentile(areas, 90):.1f}%. Minimal "
        f"stent area: median error {np.nanmedian(minima):.2f}%. {predicted} stents found, "
        f"of {stented}"
    )


def build_measured_profile(measurement):
    rows = [{"frame": n, **row} for n, row in enumerate(measurement.rows, 1)]
    return build_area_profile(measurement.summary, rows, measurement.flags)


def report_alignment(model, pairs):
    errors_mm = []
    for pair in pairs:
        before, after = (
            build_measured_profile(measure_predicted_pullback(model, *pullback))
            for pullback in pair
        )
        starts_mm = [truths[0].geometry["position_mm"] for _, truths in pair]
        try:
            shifts = (
                map_positions(after.positions_mm, match_branches(before, after))
                - after.positions_mm
            )
        except UserError:
            continue
        errors_mm.append(np.abs(shifts - (starts_mm[1] - starts_mm[0])).mean())
    print(
        f"Before and after: {len(errors_mm)} of {len(pairs)} lined up by their branches; median "
        f"error {np.median(errors_mm):.2f} mm, worst {max(errors_mm):.2f} mm"
    )


def report_pullbacks(model, pullbacks):
    results = [(*pullback, measure_predicted_pullback(model, *pullback)) for pullback in pullbacks]
    report_contours(results)
    report_minima(results)
    if "stents" in results[0][2].summary:
        report_stents(results)
    return results


if __name__ == "__main__":
    name, split, count = [*sys.argv[1:], *["lumen", "test", 60][len(sys.argv) - 1 :]]
    chosen, patients = load_model(name), create_simulator(load_config("lumen"), split)
    report_pullbacks(
        chosen,
        [predict_pullback(chosen, patients.sequence(index, FRAMES)) for index in range(int(count))],
    )
    treated = (
        patients.simulate_before_and_after(index, FRAMES) for index in range(int(count) // 4)
    )
    report_alignment(
        chosen, [[predict_pullback(chosen, frames) for frames in pair] for pair in treated]
    )
