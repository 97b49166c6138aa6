"""The presence decision and tracking, with a stub in place of the segmentation network."""

import dataclasses

import cv2
import numpy as np
import pytest

from thv_jax.models.store import load_model
from thv_jax.valve.tracing import detections, frame, roi_prediction, tracking

FRAME = np.full((256, 256), 120, np.uint8) + np.random.default_rng(0).integers(
    0, 9, (256, 256), "u1"
)


@pytest.fixture
def stub_network(monkeypatch):
    """Installs a network that sees one lattice, with a probability and a presence logit."""
    lattice = np.zeros((256, 256), np.float32)
    for start in range(28, 228, 14):  # symmetric, so that flipped views agree
        lattice[start : start + 4, 28:228] = lattice[28:228, start : start + 4] = 1

    def install_stub(probability, get_presence):
        def predict(model, images, size_px):
            resized = (cv2.resize(lattice, image.shape[::-1]) for image in images)
            return [(probability * np.float32(x > 0.3), get_presence()) for x in resized]

        monkeypatch.setattr(roi_prediction, "_predict_batch", predict)
        for module in ("search", "tracking"):
            monkeypatch.setattr(
                f"thv_jax.valve.tracing.{module}.attach_outline", lambda *args: args[2]
            )
        return load_model("valve")

    return install_stub


@pytest.mark.parametrize(("probability", "candidate_count"), [(0.95, 1), (0.6, 0)])
def test_trace_valve_keeps_clear_segmentation_with_low_presence_logit(
    stub_network, probability, candidate_count
):
    prediction = frame.trace_valve(stub_network(probability, lambda: -8.0), FRAME)
    assert not prediction.present and len(prediction.candidates) == candidate_count


@pytest.mark.parametrize("is_live", [False, True])
def test_tracking_limits_searches_for_valve_near_threshold(stub_network, monkeypatch, is_live):
    model, searches, rng = stub_network(0.95, lambda: 0.0), [], np.random.default_rng(0)
    first = frame.trace_valve(model, FRAME)
    threshold = -detections.compute_logit_margin(model, first.candidates[0])
    stub_network(0.95, lambda: threshold + rng.choice([-0.2, 0.2]))

    def count_search(*args, **kwargs):
        searches.append(args)
        return [dataclasses.replace(first.candidates[0], presence_logit=threshold + 0.2)]

    for module in (tracking, frame):
        monkeypatch.setattr(module, "search_frame", count_search)
    if is_live:
        prediction = first
        for _ in range(48):
            prediction = frame.trace_valve(model, FRAME, prediction)
            assert prediction.candidates
    else:
        assert all(tracking.track_cine(model, [FRAME] * 48))
    assert len(searches) <= 7
