import jax
import numpy as np
import pytest

from tests.helpers import make_noise, make_tiny_flags, write_image
from thv_jax.experiments.problem import get_recipe
from thv_jax.experiments.sources import create_simulator
from thv_jax.models.store import load_model
from thv_jax.valve.tracing import views
from thv_jax.workflows.config_files import load_config


def test_sample_view_agrees_with_to_frame():
    probability_uint8 = np.zeros((90, 120), np.uint8)
    probability_uint8[30:33, 70:73] = 255
    struts = views.StrutMap(probability_uint8, origin=200 + 100j, pixel_size=2.0)
    view = views.View(330 + 170j, 0.8 * np.exp(0.7j))
    image = views.sample_view(struts, view) ** 2
    rows, columns = np.indices(image.shape) - (views.VIEW_PX - 1) / 2
    centroid = np.average(columns + 1j * rows, weights=image)
    assert view.to_frame(centroid) == pytest.approx(200 + 100j + 2 * (71 + 31j), abs=0.1)


def test_view_sampler_targets_match_input_under_flips():
    config = load_config("valve_outline")
    sampler, simulator = get_recipe(config).sampler(), create_simulator(config, "test")
    frames = (sampler.preprocess(simulator.example(index)) for index in range(40))
    keys = jax.random.split(jax.random.key(0), 40)
    samples = jax.device_get(list(map(jax.jit(sampler.extract), keys, frames, strict=True)))
    samples = [sample for sample in samples if sample["has_outline"]]
    assert len(samples) > 10 and {float(s["inflow_below"]) for s in samples} == {0, 1}
    inside = []
    for sample in samples:
        corners = sample["sides"][[0, -1]].reshape(4, 2) @ (1, 1j)
        top, bottom, left, right = views.compute_rim_lengths(corners)
        heights = np.array([left, right]) / np.cos(np.radians(sample["tilt_deg"]))
        assert [bottom, top, *heights] == pytest.approx(sample["lengths"][[0, 2, 3, 4]], rel=0.04)
        x = np.nonzero(sample["picture"] > 0.5)[1] - (views.VIEW_PX - 1) / 2
        inside.append(
            np.mean(
                (x > sample["sides"][..., 0].min() - 2) & (x < sample["sides"][..., 0].max() + 2)
            )
        )
    assert np.median(inside) > 0.99


def test_outline_network_trains_and_is_rejected_by_segment(run_thv, tmp_path):
    # The outline network needs three levels.
    levels = {"widths": (4, 4, 4), "down_blocks": (0, 0, 0), "up_blocks": (0, 0)}
    changes = {f"model.network.{name}": value for name, value in levels.items()}
    flags = make_tiny_flags(
        "valve_outline:traced",
        {
            **changes,
            "model.network.image_channel": True,
            "num_steps": 2,
            "validation_frames": 4,
            "simulator.evaluation_frames": 4,
        },
    )
    status, messages = run_thv("train", *flags, f"--workdir={tmp_path}")
    assert status == 0, messages
    assert 0 <= load_model(tmp_path).provenance["validation_corners_found"] <= 1
    image = write_image(tmp_path / "a.png", make_noise(0))
    status, messages = run_thv("segment", image, f"--model={tmp_path}", f"--out={tmp_path / 'out'}")
    assert status == 1 and "outline network" in messages
