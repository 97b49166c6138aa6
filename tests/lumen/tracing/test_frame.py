import cv2
import numpy as np
import pytest

from thv_jax.errors import UserError
from thv_jax.experiments.sources import create_simulator
from thv_jax.io.oct_geometry import OctGeometry
from thv_jax.lumen.tracing.frame import predict_frames, trace_lumen
from thv_jax.lumen.tracing.layout import detect_geometry
from thv_jax.models.store import load_model
from thv_jax.utils import batching
from thv_jax.workflows.config_files import load_config


def simulate_examples(image_format, count=5, task="lumen"):
    config = load_config(task, {"simulator.forms": image_format} if image_format else {})
    return [frame.example for frame in create_simulator(config, "test").sequence(1, count)]


@pytest.mark.weights
def test_batched_prediction_equals_single_frame_prediction(monkeypatch):
    model = load_model("lumen")
    frames = [(example.image, example.geometry) for example in simulate_examples("export", 3)]
    monkeypatch.setattr(batching, "get_batch_size", lambda: 2)
    for frame, batched in zip(frames, predict_frames(model, frames), strict=True):
        single = trace_lumen(model, *frame)
        np.testing.assert_allclose(batched.radii_px, single.radii_px, atol=0.01)
        np.testing.assert_allclose(batched.strut_peaks, single.strut_peaks, atol=0.01)
        assert batched.flags == single.flags


@pytest.mark.parametrize("image_format", ["polar", "raw"])
def test_geometry_detection_finds_catheter_edge(image_format):
    images = np.array([example.image for example in simulate_examples(image_format)])
    images_by_layout = {
        "polar_left": images,
        "polar_right": images[..., ::-1],
        "polar_top": images.mT,
        "polar_bottom": images.mT[:, ::-1],
    }
    assert [
        detect_geometry(list(frames), "x").layout for frames in images_by_layout.values()
    ] == list(images_by_layout)


def test_geometry_detection_finds_centre_beside_longitudinal_view():
    images = [example.image for example in simulate_examples("export")]
    size = len(images[0])
    assert detect_geometry(images, "x") == OctGeometry("cartesian", (size, size))
    with_strip = [np.vstack([image, cv2.resize(image, (size, size // 3))]) for image in images]
    assert detect_geometry(with_strip, "x").centre == ((size - 1) / 2, (size - 1) / 2)


def test_image_without_catheter_is_rejected_unless_layout_is_given():
    images = [example.image for example in simulate_examples(None, task="valve")]
    with pytest.raises(UserError, match="--layout"):
        detect_geometry(images, "x")
    assert detect_geometry(images, "x", "polar_top").layout == "polar_top"
