"""Ensembles, test-time augmentation and cross-validation."""

import dataclasses

import jax
import numpy as np
import onnxruntime
import pytest

from tests.helpers import (
    load_tiny_config,
    make_noise,
    make_tiny_flags,
    read_csv,
    read_json,
    read_png,
    write_labelled_directory,
)
from tests.phantoms import make_oct_frame
from thv_jax.ensembles import build_ensemble
from thv_jax.errors import UserError
from thv_jax.experiments.problem import get_initial_params
from thv_jax.io.oct_geometry import OctGeometry
from thv_jax.lumen.tracing.frame import trace_lumen
from thv_jax.models.spec import ModelSpec
from thv_jax.models.store import Model, load_model
from thv_jax.workflows.config_files import load_config
from thv_jax.workflows.export import export
from thv_jax.xray.whole_frame import predict_whole_frame


def make_random_model(config):
    """With weights that are random everywhere, so that two models really disagree."""
    rng = np.random.default_rng(config.seed)
    shapes = jax.eval_shape(lambda: get_initial_params(config))
    params = jax.tree.map(lambda x: rng.normal(0, 0.2, x.shape).astype(np.float32), shapes)
    return Model(ModelSpec.from_config(config), params)


@pytest.fixture(scope="module")
def member_models():
    return [
        make_random_model(
            load_tiny_config("vessel", {"seed": seed, "model.network.widths": widths})
        )
        for seed, widths in enumerate([(8, 8), (4, 12)])
    ]


def test_ensemble_averages_probabilities_over_members_and_tta(member_models, tmp_path):
    image, model = make_noise(0, (64, 64)), build_ensemble(member_models, tta=True)
    image_input = np.random.default_rng(0).normal(size=(1, 64, 64)).astype(np.float32)

    def predict_probability(member, axes=()):
        logits = jax.jit(member.network.apply)(
            {"params": member.params}, np.flip(image_input, axes)
        )
        return np.flip(jax.nn.sigmoid(logits), axes)

    views = [predict_probability(member, axes) for member in member_models for axes in ((), 2)]
    assert np.ptp(views, axis=0).mean() > 0.02
    np.testing.assert_allclose(predict_probability(model), np.mean(views, axis=0), atol=1e-5)

    export(model, tmp_path, frame_size=image.shape)
    expected = predict_whole_frame(model, image).probability
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    np.testing.assert_allclose(
        session.run(None, {"image": np.float32(image)})[0], expected, atol=1e-4
    )
    assert (
        load_model(tmp_path).compute_digest()
        == model.compute_digest()
        != build_ensemble(member_models).compute_digest()
    )


def test_lumen_tta_maps_mirrored_rays_back():
    model, image = load_model("lumen"), make_oct_frame(offset_mm=(0.5, 0.3))
    geometry = OctGeometry("cartesian", image.shape)
    single_view, averaged = (
        trace_lumen(variant, image, geometry) for variant in (model, build_ensemble([model], True))
    )
    assert (
        np.abs(averaged.radii_px - single_view.radii_px).mean()
        < 0.3
        < np.ptp(single_view.radii_px) / 100
    )
    mirrored = trace_lumen(build_ensemble([model], True), image[:, ::-1].copy(), geometry)
    np.testing.assert_allclose(np.roll(mirrored.radii_px[::-1], 1), averaged.radii_px, atol=0.1)


def test_window_ensemble_averages_radii():
    config = load_config("lumen_paper:small", {"model.network.filters": 2})
    first, image = (
        Model(ModelSpec.from_config(config), get_initial_params(config)),
        make_oct_frame(),
    )
    models = [
        dataclasses.replace(
            first, params=jax.tree.map(lambda x, b=b: x + b * (x.size == 1), first.params)
        )
        for b in (20, 40)
    ]
    geometry = OctGeometry("cartesian", image.shape)
    *member_radii, ensemble_radii = (
        trace_lumen(m, image, geometry).radii_px for m in (*models, build_ensemble(models))
    )
    assert member_radii[0].mean() + 1 < member_radii[1].mean()
    np.testing.assert_allclose(ensemble_radii, np.mean(member_radii, axis=0), rtol=1e-4)


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("preprocessing.working_size", 32),
        ("postprocessing.threshold", 0.3),
        ("network.presence_threshold", 0.9),
    ],
)
def test_ensemble_rejects_members_with_different_settings(member_models, setting, value):
    other = Model(
        ModelSpec.from_config(load_tiny_config("vessel", {f"model.{setting}": value})), {}
    )
    with pytest.raises(UserError, match=f"Models 1 and 3 .* their {setting} is"):
        build_ensemble([*member_models, other])


def test_folds_sweep_is_scored_out_of_fold_and_loads_as_ensemble(run_thv, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = {
        "data.source": write_labelled_directory(tmp_path / "cases", 6),
        "data.folds": 2,
        "num_steps": 2,
    }
    sweep = ["sweep", *make_tiny_flags("vessel", data), "--sweep=folds", "--workdir=cv"]
    image_input = "cases/000/run/images/0.png"
    assert run_thv(*sweep, "--trial=0")[0] == 0
    assert "fold_1 is not finished" in run_thv("segment", image_input, "--model=cv", "--out=no")[1]
    assert run_thv(*sweep)[0] == 0

    folds = [f"cv/folds/fold_{fold}" for fold in (0, 1)]
    fold_rows = [
        row for run in folds for row in read_csv(f"{run}/evaluation/validation/frames.csv")
    ]
    assert read_csv("cv/folds/out_of_fold/frames.csv") == fold_rows
    pooled = read_json("cv/folds/out_of_fold/summary.json")
    assert (pooled["patients"], pooled["scope"]) == (5, "held-out patients")
    assert pooled["d2"]["mean_ci95"][0] < pooled["d2"]["mean"] < pooled["d2"]["mean_ci95"][1]

    assert run_thv("evaluate", "--workdir=cv")[0] == 0
    test_rows = read_csv("cv/evaluation/test/frames.csv")
    assert {row["patient"] for row in test_rows}.isdisjoint(row["patient"] for row in fold_rows)
    assert test_rows[0]["scope"] == "held-out patients"
    config = f"--config={folds[0]}/config.json"
    run_thv("evaluate", "--model=cv/folds", config, "--split=validation", "--out=seen")
    assert read_json("seen/summary.json")["scope"] == "within-patient"

    assert run_thv("export", "--workdir=cv", "--out=model")[0] == 0
    probabilities = []
    for models in ([folds[0]], [folds[1]], folds, ["cv"], ["model"]):
        flags = [f"--model={name}" for name in models]
        assert run_thv("segment", image_input, *flags, "--save=probabilities", "--out=out")[0] == 0
        probabilities.append(read_png("out/0/probabilities/0.png").astype(float))
    assert np.abs(probabilities[0] - probabilities[1]).max() > 10
    np.testing.assert_allclose(
        probabilities[2:], [(probabilities[0] + probabilities[1]) / 2] * 3, atol=2
    )
