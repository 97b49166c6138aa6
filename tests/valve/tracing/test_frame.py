"""Search, tracking and resampling, with the stub networks on a valve phantom."""

import dataclasses

import cv2
import jax
import numpy as np
import pytest

from tests.helpers import compute_dice
from tests.phantoms import make_valve_frame
from thv_jax.models.store import load_model
from thv_jax.utils import batching
from thv_jax.valve.tracing import roi_prediction, tracking
from thv_jax.valve.tracing.detections import select_valves
from thv_jax.valve.tracing.frame import trace_valve
from thv_jax.valve.tracing.search import search_frame
from thv_jax.valve.tracing.tracking import track_cine, track_detections
from thv_jax.workflows.config_files import load_config
from thv_jax.xray.augment import Augmentation, augment_pair
from thv_jax.xray.whole_frame import select_confident_objects


@pytest.fixture(scope="module")
def model():
    return load_model("valve")


def test_prediction_ignores_bit_depth_and_colour(model):
    image = make_valve_frame()
    expected = trace_valve(model, image)
    for variant in (
        image.astype(np.uint16) * 16,
        np.dstack([image] * 3),
        image / 255.0,
    ):
        np.testing.assert_allclose(  # an ROI is stored in 8 bits, so rounding may differ by one
            trace_valve(model, variant).probability, expected.probability, atol=1.01 / 255
        )


def test_mask_is_on_input_grid(model):
    image = make_valve_frame()
    large = cv2.resize(image, (1024, 1024), interpolation=cv2.INTER_CUBIC)[:, :1000]
    mask = trace_valve(model, large).mask
    assert mask.shape == (1024, 1000)
    downscaled = (
        cv2.resize(mask.astype(np.float32), (500, 512), interpolation=cv2.INTER_AREA) >= 0.5
    )
    assert compute_dice(downscaled, trace_valve(model, image).mask[:, :500]) > 0.8


def test_object_filter_keeps_only_confident_lattice():
    probability = np.zeros((200, 200))
    probability[20:80:5, 20:80:2] = probability[150:153, 150:153] = 0.95
    probability[10:60, 140:190] = 0.6
    probability[20:32, 150:162] = 0.95
    expected = (probability > 0) & (np.arange(200) < 100)
    np.testing.assert_array_equal(select_confident_objects(probability, 0.4, 100, 0.2), expected)


@pytest.mark.parametrize("name", ["valve", "vessel"])
def test_augment_transforms_image_and_label_equally(name):
    settings = Augmentation(**load_config(name).augment)
    settings = dataclasses.replace(settings, contrast=0.0, noise=0.0, sharpness=0.0)
    label = np.random.default_rng(0).random((32, 32), np.float32)
    images, labels = jax.jit(jax.vmap(lambda key: augment_pair(key, label, label, settings)))(
        jax.random.split(jax.random.key(0), 8)
    )
    np.testing.assert_allclose(images, labels, atol=1e-6)
    assert len({float(image[3, 5]) for image in images}) > 3


def test_tracking_backtracks_to_first_frame_and_searches_after_scene_cut(model):
    empty, full = make_valve_frame(has_valve=False), make_valve_frame()
    frames = [empty] * 3 + [full] * 5 + [None, empty, np.ascontiguousarray(full.T), empty]
    results = [
        bool(select_valves(model, frame_detections))
        for frame_detections in track_cine(model, frames)
    ]
    assert results == [False] * 3 + [True] * 5 + [False, False, True, False]


@pytest.mark.parametrize("batch_size", [1, 4])
def test_batched_tracking_equals_frame_by_frame_tracking(model, batch_size, monkeypatch):
    image = make_valve_frame(0.25)
    larger = cv2.resize(image, None, fx=1.25, fy=1.25)[64:576, 64:576]
    # The ROI moves with the valve, but must be reset where the valve grows.
    frames = [np.roll(image if n < 8 else larger, (n, -n), (0, 1)) for n in range(12)]
    expected = [search_frame(model, frames[0], 1.0, use_tta=False)]
    for frame in frames[1:]:
        expected.append(track_detections(model, frame, 1.0, expected[-1]))

    sizes, network = set(), roi_prediction._apply_network
    monkeypatch.setattr(batching, "get_batch_size", lambda: batch_size)
    monkeypatch.setattr(
        roi_prediction, "_apply_network", lambda *a: sizes.add(len(a[2])) or network(*a)
    )
    monkeypatch.setattr(tracking, "_MIN_SCENE_CORRELATION", -1.0)
    for (actual,), (reference,) in zip(track_cine(model, frames), expected, strict=True):
        assert actual.roi == reference.roi
        assert np.abs(actual.probability_uint8.astype(int) - reference.probability_uint8).max() <= (
            batch_size > 1
        )
        assert np.abs(actual.outline.sides - reference.outline.sides).max() <= 0.3 * (
            batch_size > 1
        )
    assert sizes == {1, batch_size} and expected[7][0].roi.zoom > 1.1 * reference.roi.zoom


def test_live_feed_tracks_previous_valve(model):
    image = make_valve_frame(0.2)
    first, moved = trace_valve(model, image), np.roll(image, (5, -7), (0, 1))
    tracked = trace_valve(model, moved, first)
    assert compute_dice(tracked.mask, np.roll(first.mask, (5, -7), (0, 1))) > 0.9
    tracked_again = trace_valve(model, np.roll(moved, (2, 1), (0, 1)), tracked)
    assert compute_dice(tracked_again.mask, np.roll(tracked.mask, (2, 1), (0, 1))) > 0.999
