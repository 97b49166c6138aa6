"""The lumen model card's figures on a real pullback.

Usage: python benchmarks/lumen_accuracy.py PULLBACK_MANIFEST [MODEL [PART...]]

The parts are `test`, `validation` and, for a model that learnt from simulation alone, `unseen`.
"""

import sys
from pathlib import Path

import cv2
import numpy as np

from thv_jax import metrics
from thv_jax.data.discovery import list_labelled_frames
from thv_jax.data.loading import FrameLoader
from thv_jax.io.images.image_files import read_image
from thv_jax.io.modality import Modality
from thv_jax.io.oct_geometry import OctGeometry
from thv_jax.lumen.geometry import convert_mask_to_radii, undistort_mask
from thv_jax.lumen.tracing.frame import trace_lumen, with_neighbours
from thv_jax.models.store import load_model


def halve_image(pixels):
    small = cv2.resize(pixels, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    padding = [
        ((a - b) // 2, (a - b + 1) // 2) for a, b in zip(pixels.shape, small.shape, strict=True)
    ]
    return np.pad(small, padding)


def rotate_image(pixels):
    rows, columns = pixels.shape[:2]
    return cv2.warpAffine(
        pixels, cv2.getRotationMatrix2D(((columns - 1) / 2, (rows - 1) / 2), 67, 1), (columns, rows)
    )


def convert_to_grey(pixels):
    return pixels.mean(axis=2).round().astype(np.uint8) if pixels.ndim == 3 else pixels


def compute_scores(model, frames, frame_spacing_mm=None):
    """For each (image, label, geometry, spacing): Dice, radial error, both areas, and flagged."""
    predictions, rows = [], []
    for image, label, geometry, spacing_mm in frames:
        prediction = trace_lumen(model, image, geometry)
        masks = [undistort_mask(mask, geometry) for mask in (prediction.mask, label)]
        error_um = (
            1000
            * spacing_mm
            * np.abs(prediction.radii_px - convert_mask_to_radii(label, geometry)).mean()
        )
        rows.append((metrics.overlap_scores(*masks)["dice"], error_um, *map(np.sum, masks)))
        predictions.append(prediction)
    return np.column_stack(
        [rows, list(map(bool, with_neighbours(model, predictions, frame_spacing_mm)))]
    )


def print_scores(title, scores):
    dice, radial_um, area, label_area, flagged = np.transpose(scores)
    print(
        f"{title}: median Dice {np.median(dice):.4f}, radial error {np.median(radial_um):.1f} µm, "
        f"area error {np.median(100 * np.abs(area / label_area - 1)):.2f}%; worst unflagged Dice "
        f"{dice[flagged == 0].min(initial=1):.3f}; flagged {flagged[dice < 0.95].sum():.0f} of "
        f"{(dice < 0.95).sum()} frames under 0.95 and {flagged[dice >= 0.95].mean():.1%} of others"
    )


def load_real_frames(manifest, splits):
    load, labeled_frames = (
        FrameLoader(Modality.OCT),
        list_labelled_frames(manifest, Modality.OCT)[0],
    )
    return [
        (read_image(r.image), load(r).example.mask * np.uint8(255), r.spacing_mm)
        for r in labeled_frames
        if r.split in splits
    ]


def score_real_frames(title, model, frames, transform=np.asarray, zoom=1):
    geometry = OctGeometry("cartesian", frames[0][1].shape)
    changed = (
        (transform(i), transform(label) > 127, geometry, zoom * mm) for i, label, mm in frames
    )
    print_scores(title, compute_scores(model, changed))


if __name__ == "__main__":
    source, chosen = Path(sys.argv[1]), load_model(sys.argv[2] if len(sys.argv) > 2 else "lumen")
    parts = sys.argv[3:] or ("test",)
    if "unseen" in parts:
        score_real_frames(
            "Real frames 1–135", chosen, load_real_frames(source, ("train", "validation"))
        )
    if "test" in parts:
        rows = load_real_frames(source, ("test",))
        score_real_frames("Real test rows", chosen, rows)
        score_real_frames("At half size", chosen, rows, halve_image, 2)
        score_real_frames("Rotated", chosen, rows, rotate_image)
        score_real_frames("Grey", chosen, rows, convert_to_grey)
    if "validation" in parts:
        score_real_frames("Real validation rows", chosen, load_real_frames(source, ("validation",)))
