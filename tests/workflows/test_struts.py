"""Struts from images to results, and from a user's labels to training and scores."""

import dataclasses

import numpy as np
import pytest

from tests.helpers import read_csv, read_json
from thv_jax.experiments.problem import make_batches
from thv_jax.experiments.sources import load_splits
from thv_jax.lumen.geometry import convert_to_pixels
from thv_jax.lumen.task import LumenTask
from thv_jax.lumen.training.scoring import LumenScoring
from thv_jax.models.store import load_model
from thv_jax.workflows.config_files import load_config
from thv_jax.workflows.simulate import simulate

FRAME_COUNT = 12


@pytest.fixture(scope="module")
def stented_files(tmp_path_factory):
    """Simulated files whose frames all lie in a stent."""
    directory = tmp_path_factory.mktemp("stented") / "files"
    config = load_config("lumen", {"simulator.seed": 6, "simulator.forms": "export"})
    simulate(config, directory, 1, FRAME_COUNT)
    return directory


@pytest.mark.weights
def test_stent_is_measured_from_images(run_thv, stented_files, tmp_path):
    first, truth = (
        read_csv(stented_files / "manifest.csv")[0],
        read_csv(stented_files / "geometry.csv"),
    )
    scale = f"--spacing_mm={first['spacing_mm']}", "--frame_spacing_mm=0.4"
    assert (
        run_thv("segment", stented_files / "images", "--model=lumen", *scale, f"--out={tmp_path}")[
            0
        ]
        == 0
    )
    (stent,) = read_json(tmp_path / first["sequence"] / "summary.json")["stents"]
    min_area_mm2 = min(float(row["stent_area_mm2"]) for row in truth)
    assert stent["minimal_stent_area_mm2"] == pytest.approx(min_area_mm2, rel=0.03)
    assert stent["length_mm"] == pytest.approx(0.4 * FRAME_COUNT)


def test_labelled_struts_are_trained_on_and_scored(stented_files, tmp_path):
    settings = {
        "data.source": str(stented_files),
        "data.cache_dir": str(tmp_path),
        "select_by": "last",
    }
    settings |= {"data.validation_share": 0.0, "data.test_share": 0.0, "data.simulated_share": 0.0}
    config = load_config("lumen", settings)
    splits = load_splits(config)
    examples = [splits["train"][index] for index in range(FRAME_COUNT)]
    labels = read_csv(next((stented_files / "struts").iterdir()))
    points = [(float(row["x_px"]), float(row["y_px"])) for row in labels]
    loaded_points = np.concatenate(
        [convert_to_pixels(example.struts, example.geometry) for example in examples]
    )
    np.testing.assert_allclose(loaded_points, points, atol=0.01)

    batches = make_batches(config, splits)
    frames = [batches.read_frame(frame_id, 0) for frame_id in range(4)]
    assert all(frame["struts_known"] and frame["struts"][0, 1] > 0 for frame in frames)
    scoring, rows = LumenScoring(), []
    for number, example in enumerate(examples):
        # Each frame misses one strut, and has two false ones at the catheter's axis.
        predicted_struts = np.vstack([example.struts[1:], np.zeros((2, 2))])
        prediction = dataclasses.replace(
            LumenTask().predict(load_model("lumen"), example), struts=predicted_struts
        )
        common_scores = {"area_error_percent": number, "patient": str(number)}
        rows.append(scoring.compute_task_scores(example, prediction) | common_scores)
    totals, match_count = scoring.summarise_task_scores(rows)[0], len(points) - FRAME_COUNT
    assert totals["strut_recall"] == match_count / len(points)
    assert totals["strut_precision"] == match_count / (match_count + 2 * FRAME_COUNT)
