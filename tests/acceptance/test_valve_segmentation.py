"""The bundled valve weights on simulated patients and real frames."""

import itertools

import cv2
import numpy as np
import pytest

from tests.helpers import centre_valve, compute_dice, read_png
from thv_jax.data.example import iterate_examples
from thv_jax.data.simulation import SimulatedSource
from thv_jax.experiments.sources import create_simulator
from thv_jax.io.inputs import open_sequence
from thv_jax.models.store import load_model
from thv_jax.valve.measures.lengths import measure_valve
from thv_jax.valve.simulator import scene
from thv_jax.valve.simulator.lattice import FAMILIES
from thv_jax.valve.tracing.detections import select_valves
from thv_jax.valve.tracing.frame import trace_valve
from thv_jax.valve.tracing.tracking import track_cine
from thv_jax.valve.tracing.views import LENGTHS
from thv_jax.workflows.config_files import load_config


@pytest.fixture
def model():
    return load_model("valve")


@pytest.fixture(scope="module")
def unseen_examples():
    return list(
        iterate_examples(SimulatedSource(create_simulator(load_config("valve"), "test"), 50))
    )


def make_clear_patient(family, seed=3, spacing_mm=0.25, **pose):
    return centre_valve(
        scene.sample_patient(np.random.default_rng(seed), [], [family]), spacing_mm, **pose
    )


def measure_lengths(model, image):
    prediction = trace_valve(model, np.ascontiguousarray(image))
    lengths = measure_valve(prediction.mask, probability=prediction.probability).lengths
    return np.array([lengths[name] for name in LENGTHS])


def test_valve_dice_on_unseen_simulated_patients(model, unseen_examples):
    masks = [(trace_valve(model, e.image).mask, e.mask) for e in unseen_examples if e.mask.any()]
    assert np.mean([compute_dice(*pair) for pair in masks]) >= 0.62  # many are faint or half hidden


def test_valve_dice_on_clearly_visible_valves(model):
    scores = []
    for seed, family in enumerate([*FAMILIES, *FAMILIES]):
        rendered = scene.render_frame(
            make_clear_patient(family, seed), ("expanded", "deploying")[seed > 7], 0.7, 0
        )
        scores.append(compute_dice(trace_valve(model, rendered.image).mask, rendered.label))
    assert np.mean(scores[:8]) >= 0.85 and np.median(scores[8:]) >= 0.75


def test_real_coronary_cine_has_no_valve(model, sample_data):
    cine = open_sequence(sample_data / "dicom/0002.DCM", "valve")
    assert [select_valves(model, results) for results in track_cine(model, cine)] == [[]] * 96
    assert not any(trace_valve(model, frame).present for frame in itertools.islice(cine, 0, 96, 8))


def test_frame_without_valve_has_near_zero_probability(model, unseen_examples):
    empty = [trace_valve(model, e.image) for e in unseen_examples if not e.mask.any()]
    assert np.median([prediction.probability.sum() for prediction in empty]) <= 2


@pytest.mark.parametrize("scale", ["full", "half", "cropped"])
def test_valve_is_detected_in_real_tavi_frames(model, sample_data, scale):
    def compute_mask_fraction(name):
        image = read_png(next(sample_data.glob(f"tavi_frames/{name}_*")))
        image = image[50:750, 50:750] if scale == "cropped" else image
        half = cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        return trace_valve(model, half if scale == "half" else image).mask.mean()

    assert (
        compute_mask_fraction(1) == 0
        and min(compute_mask_fraction(3), compute_mask_fraction(4)) > 0.002
    )


@pytest.mark.parametrize("family", ["zigzag", "hourglass"])
def test_lengths_are_invariant_to_polarity_margin_crop_and_rotation(model, family):
    rendered = scene.render_frame(make_clear_patient(family), "expanded", 0, 0)
    image, truth = rendered.image, rendered.valves[0].compute_true_geometry()
    expected = measure_lengths(model, image)
    assert expected * 0.25 == pytest.approx([truth[f"{name}_mm"] for name in LENGTHS], abs=1.0)
    top, left = np.min(np.nonzero(rendered.label), axis=1) - 12
    bottom, right = np.max(np.nonzero(rendered.label), axis=1) + 12
    for variant in (
        255 - image,
        image[::-1, ::-1],
        image[top:bottom, left:right],
        *(
            np.pad(image, ((100, 400), (900, 300)), constant_values=intensity)
            for intensity in (0, 230)
        ),
    ):
        assert measure_lengths(model, variant) == pytest.approx(expected, rel=0.03)
    assert measure_lengths(model, image[:, ::-1])[[0, 1, 2, 4, 3]] == pytest.approx(
        expected, rel=0.03
    )


@pytest.mark.parametrize(("stage", "filled"), [("balloon", True), ("contrast", False)])
def test_balloon_is_distinguished_from_contrast_in_root(model, stage, filled):
    images = (
        scene.render_frame(make_clear_patient("zigzag", seed), stage, 0, 0).image
        for seed in range(7)
    )
    logits = [trace_valve(model, image).candidates[0].balloon_logit for image in images]
    assert (np.median(logits) > 0) == filled
