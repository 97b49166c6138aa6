"""The bundled lumen weights on round phantoms, simulated patients and real frames."""

import numpy as np
import pytest

from tests.helpers import compute_dice, read_csv, read_png
from tests.phantoms import SPACING_MM, make_oct_frame
from thv_jax.experiments.sources import create_simulator
from thv_jax.io.oct_geometry import OctGeometry
from thv_jax.lumen.geometry import convert_mask_to_radii, undistort_mask
from thv_jax.lumen.tracing import with_neighbours
from thv_jax.lumen.tracing.frame import trace_lumen
from thv_jax.models.store import load_model
from thv_jax.workflows.config_files import load_config


@pytest.fixture
def model():
    return load_model("lumen")


@pytest.mark.parametrize("radius_mm", [1.0, 1.5, 2.0])
def test_round_phantom_has_true_area_and_no_flag(model, radius_mm):
    prediction = trace_lumen(model, make_oct_frame(radius_mm))
    assert prediction.mask.sum() * SPACING_MM**2 == pytest.approx(np.pi * radius_mm**2, rel=0.03)
    assert not prediction.flags and not prediction.shows_stent


@pytest.mark.parametrize("image_format", ["export", "polar", "raw"])
def test_lumen_dice_on_unseen_simulated_patients(model, image_format):
    simulator = create_simulator(load_config("lumen", {"simulator.forms": image_format}), "test")
    examples = [simulator.example(index) for index in range(30)]
    assert (
        np.median(
            [
                compute_dice(
                    *(
                        undistort_mask(m, e.geometry)
                        for m in (trace_lumen(model, e.image, e.geometry).mask, e.mask)
                    )
                )
                for e in examples
            ]
        )
        > 0.985
    )


def test_lumen_accuracy_on_real_test_rows(model, sample_data):
    """Within-patient: the model has trained on other frames of this pullback."""
    directory, dices, errors_um = sample_data / "ivoct_pullback", [], []
    for row in read_csv(directory / "manifest.csv"):
        if row["split"] == "test":
            prediction, label = (
                trace_lumen(model, read_png(directory / row["image"])),
                read_png(directory / row["label"]) > 0,
            )
            dices.append(compute_dice(prediction.mask, label))
            errors_um.append(
                6.7
                * np.abs(prediction.radii_px - convert_mask_to_radii(label, prediction.scan)).mean()
            )
    assert np.median(dices) >= 0.985 and np.median(errors_um) <= 20


def test_small_clear_lumen_is_not_flagged_uncertain(model):
    depth = np.arange(512)
    wall = np.where(depth >= 55, np.exp((55 - depth) / 40), 0) + 0.5 * (np.abs(depth - 42) < 2)
    speckle = np.random.default_rng(0).uniform(0.7, 1, (400, 512))
    prediction = trace_lumen(model, (wall + 0.02) * speckle, OctGeometry("polar_left", (400, 512)))
    assert np.abs(prediction.radii_px - 55).mean() < 1.5 and "uncertain" not in prediction.flags


def test_real_frames_show_stent_only_if_stented(sample_data):
    directory, model = sample_data / "oct_real", load_model("lumen")
    for row in read_csv(directory / "labels.csv"):
        prediction = trace_lumen(model, read_png(directory / row["image"]))
        assert prediction.shows_stent == (row["stented"] == "true"), row["image"]
        assert "guide_catheter" not in with_neighbours(model, [prediction])[0], row["image"]
