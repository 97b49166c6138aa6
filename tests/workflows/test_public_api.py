"""The names that `import thv_jax` exports, and `str` paths in every workflow."""

import subprocess
import sys
from pathlib import Path

import pytest

import thv_jax
from tests.helpers import load_tiny_config, make_line_mask, write_image, write_labelled_directory
from thv_jax.errors import UserError
from thv_jax.workflows.agreement import agreement
from thv_jax.workflows.align import align
from thv_jax.workflows.compare import compare
from thv_jax.workflows.export import export
from thv_jax.workflows.ovality import ovality
from thv_jax.workflows.prepare import prepare
from thv_jax.workflows.score import score
from thv_jax.workflows.simulate import simulate
from thv_jax.workflows.sweep import sweep


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_import_defers_jax_until_first_use():
    program = """
import sys, thv_jax
assert set(thv_jax.__all__) <= set(dir(thv_jax)) and "numpy" not in sys.modules
assert thv_jax.metrics.d2 and "jax" not in sys.modules
assert thv_jax.load_model and "jax" in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("name", ["segment", "load_model", "load_config", "train", "evaluate"])
def test_package_exports_function(name):
    assert name in thv_jax.__all__ and getattr(thv_jax, name).__name__ == name


def test_package_rejects_unknown_attribute():
    with pytest.raises(AttributeError, match="'segmnet'"):
        _ = thv_jax.segmnet


def test_scoring_workflows_accept_str_paths():
    for index in range(3):
        for directory in ("labels", "predictions"):
            write_image(f"{directory}/{index}.png", make_line_mask(index))
    rows = [f"labels/{index}.png,labels/{index}.png,P{index}" for index in range(3)]
    Path("manifest.csv").write_text("\n".join(["image,label,patient", *rows]))
    summary = score("predictions", "labels", "scores", manifest="manifest.csv")
    assert (summary["dice"]["mean"], summary["patients"]) == (1, 3)
    assert compare("scores", "scores/frames.csv", "comparison")["frames"] == 3
    assert agreement(["labels"], "areas", "predictions")["model_minus_observers"]["bias"] == 0


def test_training_workflows_accept_str_paths(tmp_path):
    manifest = write_labelled_directory(tmp_path / "cases", 5)
    config = load_tiny_config("vessel", {"data.source": str(manifest)})
    prepare(config, "validation_report")
    thv_jax.train(config, "runs/first")
    assert thv_jax.load_config(Path("runs/first/config.json")).num_steps == config.num_steps
    assert thv_jax.evaluate("runs/first", "scores")["frames"] > 0
    assert sweep(config, {"first": {}}, "runs") == []
    export(thv_jax.load_model("runs/first"), "model", frame_size=(32, 32))
    for path in ("validation_report/report.html", "runs/comparison.csv", "model/model.json"):
        assert Path(path).is_file()


def test_simulate_accepts_str_path():
    simulate(thv_jax.load_config("lumen"), "simulated", 1, 1)
    assert Path("simulated/manifest.csv").is_file()


def test_result_comparisons_name_missing_str_path():
    with pytest.raises(UserError, match="first_view"):
        ovality(["first_view", "second_view"])
    with pytest.raises(UserError, match="first_pullback"):
        align("first_pullback", "second_pullback", "gain")
