import shutil

import filelock
import jax
import numpy as np
import pytest

from tests.helpers import (
    load_tiny_config,
    make_noise,
    make_tiny_flags,
    read_csv,
    read_json,
    snapshot_directory,
    write_image,
    write_labelled_directory,
)
from thv_jax.errors import UserError
from thv_jax.experiments.problem import get_initial_params, make_batches
from thv_jax.experiments.run_directory import read_run
from thv_jax.experiments.sources import load_splits
from thv_jax.lumen.simulator.pullbacks import LumenSimulator
from thv_jax.models.store import load_model
from thv_jax.training import checkpoints, history
from thv_jax.workflows.config_files import load_config
from thv_jax.workflows.sweep import sweep
from thv_jax.workflows.train import train

LEARNING_OVERRIDES = {
    "num_steps": 60,
    "validate_every_steps": 20,
    "optimizer.name": "muon",
    "optimizer.learning_rate": 0.04,
}


@pytest.fixture(scope="module")
def finished_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    overrides = {
        **LEARNING_OVERRIDES,
        "data.source": str(write_labelled_directory(directory / "cases", 6, 3)),
    }
    train(load_tiny_config("vessel", overrides), directory / "run")
    return directory / "run", overrides


@pytest.fixture
def run_copy(finished_run, tmp_path):
    return shutil.copytree(finished_run[0], tmp_path / "run"), finished_run[1]


def are_trees_equal(first, second):
    return jax.tree.all(jax.tree.map(np.array_equal, first, second))


def test_train_learns_and_stores_config_curves_and_best_model(run_thv, run_copy):
    workdir, _ = run_copy
    assert run_thv("evaluate", f"--workdir={workdir}")[0] == 0
    summary = read_json(workdir / "evaluation/test/summary.json")
    assert summary["dice"]["mean"] > 0.8 and summary["scope"] == "held-out patients"
    scores = {
        r["step"]: v
        for r in history.read_history(workdir)
        for k, v in r.items()
        if k.startswith("validation")
    }
    assert are_trees_equal(
        load_model(workdir).params, checkpoints.read_params(workdir, max(scores, key=scores.get))
    )
    assert read_json(workdir / "config.json")["num_steps"] == 60
    assert b"train/loss" in next((workdir / "tensorboard").iterdir()).read_bytes()


def test_every_checkpoint_can_be_scored_and_exported(run_thv, run_copy, tmp_path):
    workdir, _ = run_copy
    assert (
        run_thv(
            "evaluate",
            f"--workdir={workdir}",
            "--step=all",
            "--binarisation=pkfp",
            f"--out={tmp_path / 'all'}",
        )[0]
        == 0
    )
    assert [row["step"] for row in read_csv(tmp_path / "all/checkpoints.csv")] == ["20", "40", "60"]
    assert read_json(tmp_path / "all/step_20/summary.json")["binarisation"]["k"] == 3 * 24
    assert (
        run_thv("export", f"--workdir={workdir}", "--step=40", f"--out={tmp_path / 'model'}")[0]
        == 0
    )
    assert are_trees_equal(
        load_model(tmp_path / "model").params, checkpoints.read_params(workdir, 40)
    )


def test_resume_skips_damaged_checkpoint_and_replays_exactly(run_thv, run_copy):
    workdir, overrides = run_copy
    expected = checkpoints.read_params(workdir, 60)
    for file in (workdir / "checkpoints/60").rglob("d/*"):
        file.write_bytes(b"damaged")
    status, messages = run_thv(
        "train", *make_tiny_flags("vessel", overrides), f"--workdir={workdir}"
    )
    assert (
        status == 0 and "Checkpoint 60 is damaged" in messages and "Resuming at step 40" in messages
    )
    assert are_trees_equal(checkpoints.read_params(workdir, 60), expected)
    assert [r["step"] for r in history.read_history(workdir) if "train/loss" in r] == [20, 40, 60]


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ({"batch_size": 4}, "batch_size was 2 and is now 4"),
        ({"num_steps": 50}, "num_steps was 60"),
        ({"data.source": "missing.csv"}, "missing.csv does not exist"),
        ({"batch_sise": 4}, "Did you mean --config.batch_size"),
        ({"num_steps": "many"}, "num_steps=many"),
    ],
)
def test_invalid_resume_prints_one_message_and_keeps_workdir(run_thv, run_copy, override, cause):
    workdir, overrides = run_copy
    before = snapshot_directory(workdir)
    status, messages = run_thv(
        "train", *make_tiny_flags("vessel", {**overrides, **override}), f"--workdir={workdir}"
    )
    assert status == 1 and cause in messages and len(messages.splitlines()) == 1
    assert snapshot_directory(workdir) == before


def test_train_rejects_changed_data_and_concurrent_run(run_copy, tmp_path):
    workdir, overrides = run_copy
    with filelock.FileLock(workdir / ".lock"), pytest.raises(UserError, match="Another run"):
        train(load_tiny_config("vessel", overrides), workdir)
    manifest = write_labelled_directory(tmp_path / "cases", 6, 3)
    train(
        load_tiny_config("vessel", {**overrides, "data.source": str(manifest)}), workdir
    )  # moved, but the same
    write_image(tmp_path / "cases/000/run/images/0.png", make_noise(77))
    with pytest.raises(UserError, match="data's files"):
        train(load_tiny_config("vessel", {**overrides, "data.source": str(manifest)}), workdir)


def test_non_finite_loss_stops_and_keeps_checkpoints(run_copy, monkeypatch):
    from thv_jax.xray import losses

    workdir, overrides = run_copy
    monkeypatch.setattr(
        losses, "compute_soft_dice", lambda logits, *_: logits.mean(axis=(1, 2)) * np.inf
    )
    with pytest.raises(UserError, match="finite"):
        train(load_tiny_config("vessel", {**overrides, "num_steps": 100}), workdir)
    assert checkpoints.list_checkpoint_steps(workdir) == [20, 40, 60]


@pytest.mark.weights
@pytest.mark.parametrize(
    ("config", "model"), [("valve", "valve"), ("vessel", "valve"), ("lumen", "lumen")]
)
def test_fine_tuning_starts_from_bundled_weights(config, model):
    bundled = dict(load_model(model).params)
    if config == "vessel":  # arteries are in every frame
        del bundled["presence"]
    network = load_model(model).spec.network
    depths = {f"model.network.{name}": network[name] for name in ("down_blocks", "up_blocks")}
    assert are_trees_equal(
        get_initial_params(load_config(config, {"init_from": model, **depths})), bundled
    )


def test_shared_patient_scores_are_labelled_within_patient(run_thv, lumen_files, tmp_path):
    rows = read_csv(lumen_files / "manifest.csv")[:6]
    splits = ("train", "train", "train", "train", "validation", "test")
    lines = [
        f"{lumen_files / r['image']},{lumen_files / r['label']},001,{s},0.01"
        for r, s in zip(rows, splits, strict=True)
    ]
    (tmp_path / "m.csv").write_text("\n".join(["image,label,patient,split,spacing_mm", *lines]))
    command = [
        "train",
        *make_tiny_flags(
            "lumen", {"data.source": tmp_path / "m.csv", "runtime.precision": "bfloat16"}
        ),
        f"--workdir={tmp_path / 'run'}",
    ]
    assert "001 is in test and train and validation" in run_thv(*command)[1]
    assert not (tmp_path / "run").exists()
    assert (
        "dice (within-patient)" in run_thv(*command, "--config.data.allow_shared_patients=001")[1]
    )
    run_thv("evaluate", f"--workdir={tmp_path / 'run'}", f"--out={tmp_path / 'out'}")
    (row,) = read_csv(tmp_path / "out/frames.csv")
    assert row["scope"] == "within-patient" and float(row["radial_error_um"]) > 0
    assert "within-patient" in (tmp_path / "out/report.html").read_text()


def test_evaluate_detects_training_patients_under_new_split(run_thv, finished_run, tmp_path):
    workdir, overrides = finished_run
    flags = make_tiny_flags("vessel", {**overrides, "data.test_share": 0.5})
    run_thv("evaluate", f"--model={workdir}", *flags, f"--out={tmp_path}")
    assert read_json(tmp_path / "summary.json")["scope"] == "within-patient"


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ({"init_from": "lumen"}, "is a lumen model"),
        ({"data.folds": 3}, "needs your own labels"),
        ({"num_epochs": 2, "num_steps": 0}, "no epochs"),
        ({"model.network.presence_threshold": 1}, "presence_threshold"),
        ({"optimizer.name": "sdg"}, "no optimiser called 'sdg'"),
    ],
)
def test_train_names_invalid_setting(run_thv, tmp_path, setting, cause):
    status, messages = run_thv("train", *make_tiny_flags("valve", setting), f"--workdir={tmp_path}")
    assert status == 1 and cause in messages


def test_paper_loss_and_schedule_work_in_any_config(run_thv, tmp_path):
    settings = {"loss.name": "focal", "optimizer.schedule": "halving", "num_steps": 2}
    assert run_thv("train", *make_tiny_flags("valve", settings), f"--workdir={tmp_path}")[0] == 0


def test_resume_applies_new_threshold_to_model(run_copy):
    workdir, overrides = run_copy
    before = load_model(workdir)
    train(
        load_tiny_config("vessel", {**overrides, "model.postprocessing.threshold": 0.999}), workdir
    )
    after = load_model(workdir)
    assert (
        are_trees_equal(after.params, before.params)
        and after.spec.postprocessing["threshold"] == 0.999
    )
    assert after.provenance["validation_dice"] < before.provenance["validation_dice"]


def test_resume_keeps_explicit_presence_threshold(tmp_path):
    overrides = {"data.source": str(write_labelled_directory(tmp_path / "cases")), "num_steps": 2}
    for threshold in (0.993, 0.9):
        settings = {**overrides, "model.network.presence_threshold": threshold}
        train(load_tiny_config("vessel", settings), tmp_path / "run")
    assert load_model(tmp_path / "run").network.presence_threshold == 0.9


def test_fine_tuning_resumes_without_initial_model(run_copy, tmp_path):
    workdir, overrides = run_copy
    config = load_tiny_config("vessel", {**overrides, "init_from": str(workdir), "num_steps": 2})
    train(config, tmp_path / "tuned")
    shutil.rmtree(workdir)
    train(config, tmp_path / "tuned")
    assert load_model(tmp_path / "tuned").provenance["patients"]["train"]


def test_epoch_includes_every_labelled_frame(lumen_files, tmp_path):
    settings = {"num_epochs": 1, "num_steps": 0, "data.simulated_share": 0.6, "batch_size": 3}
    config = load_tiny_config("lumen", {**settings, "data.source": str(lumen_files)})
    train(config, tmp_path)
    reader, steps = make_batches(config, load_splits(config)), read_run(tmp_path)[0].num_steps
    frames = [
        reader.read_frame(index, 0) for step in range(steps) for index in reader.select_frames(step)
    ]
    # Only simulated frames have known findings.
    labelled = {frame["radii"].tobytes() for frame in frames if frame["findings"][0] < 0}
    assert (steps, len(labelled)) == (7, 8)


def test_train_without_validation_split_scores_training_frames(run_thv, tmp_path):
    settings = {
        "data.source": write_labelled_directory(tmp_path / "cases"),
        "data.validation_share": 0,
    }
    command = "train", *make_tiny_flags("vessel", settings), f"--workdir={tmp_path / 'run'}"
    assert "select_by=last" in run_thv(*command)[1]
    assert "dice (within-patient)" in run_thv(*command, "--config.select_by=last")[1]


def test_new_simulator_version_is_recorded_in_run_and_rejected_in_sweep(
    run_thv, tmp_path, monkeypatch
):
    config, trials, version = load_tiny_config("lumen"), {"only": {}}, LumenSimulator.VERSION
    assert not sweep(config, trials, tmp_path)
    monkeypatch.setattr(LumenSimulator, "VERSION", version + 1)
    (error,) = sweep(config, trials, tmp_path)
    assert f"version {version} of the simulator" in str(error)

    command = "train", *make_tiny_flags("lumen"), f"--workdir={tmp_path / 'only'}"
    assert "Scoring the best model so far" in run_thv(*command)[1]
    assert read_run(tmp_path / "only")[1].simulator_versions == (version,)  # it learnt no more
    assert f"step 4 this run used version {version}" in run_thv(*command, "--config.num_steps=6")[1]
    assert read_run(tmp_path / "only")[1].simulator_versions == (version, version + 1)
