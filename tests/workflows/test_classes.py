"""Labels with several classes, trained and scored class by class."""

import numpy as np
import pytest

from tests.helpers import (
    load_tiny_config,
    make_line_mask,
    make_noise,
    make_tiny_flags,
    read_csv,
    read_json,
    write_image,
)
from thv_jax.errors import UserError
from thv_jax.experiments.classes import split_config_by_class
from thv_jax.io.labels.mask_classes import parse_classes
from thv_jax.models.classes import write_class_names
from thv_jax.workflows.train import train


@pytest.fixture
def cases(tmp_path, monkeypatch):
    """A dark line of class 1, and a bright one of class 2."""
    monkeypatch.chdir(tmp_path)
    for seed in range(12):
        dark, bright = make_line_mask(seed) > 0, make_line_mask(seed + 7) > 0
        image = make_noise(seed) // 8 + 110 - 80 * dark + 80 * bright
        write_image(f"cases/p{seed // 2}/images/{seed}.png", np.uint8(image))
        write_image(f"cases/p{seed // 2}/masks/{seed}.png", np.uint8(dark + 2 * bright))
    return {"data.source": "cases", "data.classes": "dark=1 bright=2"}


def test_commands_process_each_class(run_thv, cases):
    learning = {"num_steps": 60, "validate_every_steps": 60, "optimizer.learning_rate": 0.02}
    for argv in (
        ["train", *make_tiny_flags("vessel", cases | learning), "--workdir=run"],
        ["evaluate", "--workdir=run", "--split=train", "--out=evaluated"],
        ["export", "--workdir=run", "--out=model", "--frame_size=32x32"],
        ["segment", "cases/p0/images/0.png", "--model=model", "--out=out"],
        [
            "score",
            "--predictions=out",
            "--labels=cases/p0",
            "--classes=dark=1 bright=2",
            "--out=scored",
        ],
    ):
        status, messages = run_thv(*argv)
        assert status == 0, messages
    for name in ("dark", "bright"):
        evaluated = {row["name"]: row["dice"] for row in read_csv(f"evaluated/{name}/frames.csv")}
        (scored,) = read_csv(f"scored/{name}/frames.csv")
        assert scored["dice"] == evaluated["p0/0"] and float(scored["dice"]) > 0.7
    assert [row["class"] for row in read_csv("evaluated/classes.csv")][:2] == ["dark", "bright"]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"data.classes": ""}, "several classes, with the values 0, 1, 2"),
        ({"data.classes": "dark=1 bright=3"}, "No label has any of the values"),
        ({"data.label_values": "1"}, "Keep one"),
        ({"data.simulated_share": 0.5}, "Simulated frames have no labels"),
    ],
)
def test_train_rejects_invalid_classes_before_training(cases, tmp_path, changes, cause):
    with pytest.raises(UserError, match=cause):
        train(load_tiny_config("vessel", cases | changes), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_class_configs_initialise_from_matching_models(cases, tmp_path):
    write_class_names(tmp_path / "earlier", ["bright", "dark"])
    configs = split_config_by_class(load_tiny_config("vessel", cases | {"init_from": "earlier"}))
    actual = [(config.init_from, config.data.label_values) for config in configs.values()]
    assert actual == [("earlier/dark", "1"), ("earlier/bright", "2")]


def test_score_classes_matches_known_values(run_thv, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_image("labels/1.png", make_line_mask(0) // 255 + make_line_mask(10) // 127)
    write_image("found/1.png", make_line_mask(0) // 2 + make_line_mask(11))
    classes = "--classes=a=1,b=2", "--prediction_classes=b=255; a=127"
    assert run_thv("score", "--predictions=found", "--labels=labels", *classes, "--out=out")[0] == 0
    summary = read_json("out/summary.json")
    dice = [summary["classes"][name]["mean dice"] for name in "ab"]
    assert [*dice, summary["mean_dice"]] == pytest.approx([1, 2 / 3, 5 / 6])


def test_score_rejects_classes_in_separate_frames(run_thv, tmp_path):
    for number in (1, 2):
        write_image(tmp_path / f"labels/{number}.png", make_line_mask() // 255 * number)
        write_image(tmp_path / f"found/{number}.png", make_line_mask())
    directory_flags = (
        f"--{flag}={tmp_path / name}"
        for flag, name in (("predictions", "found"), ("labels", "labels"), ("out", "out"))
    )
    status, messages = run_thv("score", *directory_flags)
    assert status == 1 and "several classes: 1 in" in messages


@pytest.mark.parametrize("text", ["1,2", "a=", "a=1 A=2", "x a=1", "../a=1", "a=red"])
def test_parse_classes_rejects_invalid_text(text):
    with pytest.raises(UserError):
        parse_classes(text)
