"""What users stored with any release must open in this one. The fixtures are never regenerated.

Each archive holds three labelled `cases`, their prepared data set in `cache`, a `run` stopped at
step 2, its exported `model`, and that model's `probability.npy` for the first case. A new format
version adds an archive.

`release_0_3_0.zip` holds a run of each task from that release, the `masks` that it gave for some
`pictures`, and the loss that it reached when it was `resumed` for two more steps.
"""

import shutil

import jax
import numpy as np
import pytest
import tensorflow_datasets as tfds

from tests.helpers import REPOSITORY_ROOT, load_tiny_config, make_tiny_flags, read_json, read_png
from thv_jax.data.batches import Sampler
from thv_jax.datasets.angiography import Angiography
from thv_jax.experiments import run_directory
from thv_jax.experiments.problem import get_initial_params
from thv_jax.models import store
from thv_jax.training import checkpoints, history
from thv_jax.xray import crops
from thv_jax.xray.preprocessing import resize_image
from thv_jax.xray.whole_frame import predict_whole_frame

ARCHIVES = sorted((REPOSITORY_ROOT / "tests/fixtures").glob("format_*.zip"))


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.stem)
def fixture_directory(request, tmp_path, monkeypatch):
    shutil.unpack_archive(request.param, tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_fixtures_cover_current_format_versions():
    newest = max(store.FORMAT_VERSION, run_directory.FORMAT_VERSION, Angiography.VERSION.major)
    assert ARCHIVES[-1].stem == f"format_{newest}"


def test_stored_model_reproduces_probabilities(fixture_directory):
    prediction = predict_whole_frame(
        store.load_model("model"), read_png("cases/000/run/images/0.png")
    )
    np.testing.assert_allclose(prediction.probability, np.load("probability.npy"), atol=1e-5)


def test_stored_dataset_decodes_original_frames(fixture_directory):
    (info,) = fixture_directory.glob("cache/**/dataset_info.json")
    example = Angiography.decode_example(
        tfds.builder_from_directory(info.parent).as_data_source("train")[0]
    )
    np.testing.assert_array_equal(
        example.image, read_png(f"cases/{example.patient}/run/images/0.png")
    )


def test_stored_run_evaluates_and_resumes(run_thv, fixture_directory):
    assert run_thv("evaluate", "--workdir=run", "--step=2")[0] == 0
    status, messages = run_thv(
        "train", "--config=run/config.json", "--config.num_steps=4", "--workdir=run"
    )
    assert status == 0 and "Resuming at step 2" in messages
    assert checkpoints.list_checkpoint_steps(fixture_directory / "run") == [2, 4]


def test_stored_run_resumes_with_original_flags(run_thv, fixture_directory):
    """Though the packaged config has gained settings since. Changed values must be given."""
    overrides = {"data.source": "cases", "data.cache_dir": "cache"}
    status, messages = run_thv("train", *make_tiny_flags("vessel", overrides), "--workdir=run")
    assert status and "Resume it with --config=run/config.json" in messages
    overrides |= {"optimizer.learning_rate": 4e-3, "crop.decoy_share": 0.1}
    overrides |= {"augment.noise": 0.0, "augment.sharpness": 0.0}
    status, messages = run_thv("train", *make_tiny_flags("vessel", overrides), "--workdir=run")
    assert status == 0 and "Resuming at step 2" in messages


def test_init_from_stored_model_adds_missing_head(fixture_directory):
    old_params = store.load_model("model").params
    params = get_initial_params(
        load_tiny_config("vessel", {"init_from": "model", "model.network.presence_threshold": 0.9})
    )
    assert params.keys() - old_params.keys() == {"presence"}
    assert all(
        jax.tree.all(jax.tree.map(np.array_equal, params[name], old_params[name]))
        for name in old_params
    )


@pytest.fixture
def release_directory(tmp_path, monkeypatch):
    shutil.unpack_archive(REPOSITORY_ROOT / "tests/fixtures/release_0_3_0.zip", tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def read_last_loss_row(workdir):
    return [row for row in history.read_history(workdir) if "train/loss" in row][-1]


@pytest.mark.parametrize("task", ["valve", "vessel", "lumen"])
def test_0_3_0_model_reproduces_masks_and_task(run_thv, release_directory, task):
    layout = ["--layout=cartesian"] * (task == "lumen")
    arguments = f"pictures/{task}.png", f"--model=runs/{task}", "--out=out", *layout
    assert run_thv("segment", *arguments)[0] == 0
    assert read_json(f"out/{task}/summary.json")["task"] == task
    expected = read_png(f"masks/{task}.png")
    assert 0 < expected.mean() < 255
    np.testing.assert_array_equal(read_png(f"out/{task}/masks/{task}.png"), expected)


def make_release_sampler(settings, preprocess):
    """The crops of release 0.3.0, drawn with NumPy. Today's use JAX's random numbers."""
    size = settings.size

    def preprocess_example(example):
        image = preprocess(example.image)
        return {"image": image, "label": resize_image(example.mask, image.shape)}

    def draw_crop(frame, rng):
        shape, random_value = np.array(frame["image"].shape), rng.random()
        corner = rng.integers(-size // 8, shape - size + size // 8)
        for probability, pixels in (
            (settings.foreground_share, crops.find_foreground_indices(frame["label"])),
            (settings.decoy_share, crops.find_faint_line_indices(frame["image"], frame["label"])),
        ):
            random_value -= probability
            if random_value < 0 and pixels.size:
                pixel = np.array(divmod(rng.choice(pixels), shape[1]))
                corner = pixel - rng.integers(size // 4, 3 * size // 4, 2)
                break
        top, left = np.clip(corner, 0, shape - size)
        return {name: x[top : top + size, left : left + size] for name, x in frame.items()}

    return Sampler(preprocess_example, draw_crop)


@pytest.mark.parametrize("task", ["valve", "vessel", "lumen"])
def test_0_3_0_run_resumes_with_same_loss(run_thv, release_directory, task, monkeypatch):
    """The valve's config holds `augment.elastic`, which that release recorded and ignored."""
    monkeypatch.setattr("thv_jax.xray.recipe.make_crop_sampler", make_release_sampler)
    workdir, expected = release_directory / "runs" / task, read_json(f"resumed/{task}.json")
    flags = f"--config={workdir}/config.json", f"--config.num_steps={expected['step']}"
    status, messages = run_thv("train", *flags, f"--workdir={workdir}")
    assert status == 0 and f"Resuming at step {expected['step'] - 2}" in messages
    versions = run_directory.read_run(workdir)[1].simulator_versions
    if len(versions) > 1:
        assert "used version 1 of the simulator" in messages
    else:
        assert read_last_loss_row(workdir)["train/loss"] == pytest.approx(
            expected["train/loss"], rel=1e-3
        )
    assert run_thv("evaluate", f"--workdir={workdir}")[0] == 0
