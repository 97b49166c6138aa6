import cv2
import jax
import numpy as np
import onnxruntime
import pytest

from tests.helpers import REPOSITORY_ROOT, make_noise
from thv_jax.experiments.problem import get_initial_params
from thv_jax.experiments.sources import create_simulator
from thv_jax.lumen.tracing.frame import trace_lumen
from thv_jax.models.onnx_graph import convert_to_onnx
from thv_jax.models.spec import ModelSpec
from thv_jax.models.store import Model, load_model
from thv_jax.workflows.config_files import load_config
from thv_jax.workflows.export import export
from thv_jax.xray.whole_frame import predict_whole_frame


def load_test_model(name):
    if name in ("valve", "lumen"):
        return load_model(name)
    config = load_config(f"{name}:small", {"model.network.filters": 2})
    return Model(ModelSpec.from_config(config), get_initial_params(config))


def run_onnx_export(model, image, directory, layout="cartesian"):
    export(model, directory, frame_size=image.shape, layout=layout)
    session = onnxruntime.InferenceSession(
        directory / "model.onnx", providers=["CPUExecutionProvider"]
    )
    return session.run(None, {"image": image.astype(np.float32)})[0]


@pytest.mark.weights
@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("valve", (512, 512)),
        ("valve", (700, 610)),
        ("valve", (300, 400)),
        ("valve_paper", (512, 512)),
    ],
)
def test_onnx_equals_jax_on_xray(tmp_path, name, size):
    frames = list(create_simulator(load_config("valve"), "test").sequence(0, 2))
    model, image = load_test_model(name), cv2.resize(frames[1].export_image, size)
    expected = predict_whole_frame(model, image)
    np.testing.assert_allclose(
        run_onnx_export(model, image, tmp_path), expected.probability, atol=2e-3
    )


@pytest.mark.weights
@pytest.mark.parametrize(
    ("name", "image_format"), [("lumen", "export"), ("lumen", "raw"), ("lumen_paper", "polar")]
)
def test_onnx_equals_jax_on_oct(tmp_path, name, image_format):
    example = create_simulator(
        load_config("lumen", {"simulator.forms": image_format}), "test"
    ).example(0)
    model = load_test_model(name)
    radii = run_onnx_export(model, example.image, tmp_path, example.geometry.layout)
    np.testing.assert_allclose(
        radii, trace_lumen(model, example.image, example.geometry).radii_px, atol=0.1
    )


def test_onnx_equals_jax_for_plugin_dilated_network(tmp_path):
    config = load_config(
        str(REPOSITORY_ROOT / "examples/own_model.py"), {"model.preprocessing.working_size": 64}
    )
    model, image = (
        Model(ModelSpec.from_config(config), get_initial_params(config)),
        make_noise(0, (64, 64)),
    )
    expected = predict_whole_frame(model, image).probability
    np.testing.assert_allclose(run_onnx_export(model, image, tmp_path), expected, atol=1e-4)


@pytest.mark.parametrize(
    "layer",
    [
        lambda x: jax.lax.scan(lambda total, row: (total + row,) * 2, x[0], x)[1],
        lambda x: jax.lax.conv_transpose(
            x[None, ..., None], np.ones((2, 2, 1, 1), "f"), (2, 2), "SAME"
        ),
        lambda x: x[x[0].astype(int)],
    ],
    ids=["scan", "transposed convolution", "gather"],
)
def test_onnx_export_rejects_unsupported_primitive(layer):
    with pytest.raises(NotImplementedError):
        convert_to_onnx(lambda image: {"out": layer(image)}, (4, 4))


def test_onnx_export_supports_reverse_cumsum():
    model = convert_to_onnx(lambda image: {"out": jax.lax.cumsum(image, 1, reverse=True)}, (1, 3))
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    assert session.run(None, {"image": np.float32([[1, 2, 3]])})[0].tolist() == [[6, 5, 3]]
