"""Validation of a config's settings, and which of them identify a run."""

import jax
import numpy as np
import optax
import pytest

from thv_jax.configs import lumen, valve
from thv_jax.errors import UserError
from thv_jax.experiments.identity import diff_settings, get_learning_settings
from thv_jax.experiments.overrides import apply_overrides
from thv_jax.experiments.problem import get_recipe
from thv_jax.training.optimizers import build_optimizer, build_schedule
from thv_jax.workflows.config_files import load_config, load_sweeps


def write_config_file(tmp_path, *lines, base="vessel"):
    body = [f"config = {base}.get_config().unlock()", *lines, "return config"]
    head = f"from thv_jax.configs import {base}\ndef get_config():"
    (tmp_path / "mine.py").write_text("\n    ".join([head, *body]))
    return str(tmp_path / "mine.py")


@pytest.mark.parametrize(
    ("base", "name"),
    [
        ("vessel", "augment.elastic"),
        ("vessel", "learning_rte"),
        ("vessel", "optimizer.learning_rte"),
        ("vessel", "loss.gamma"),  # the Dice loss has none
        ("vessel", "model.network.depth"),
        ("vessel", "model.postprocessing.treshold"),
        ("vessel", "data.layout"),
        ("lumen", "augment.flip"),
        ("lumen_paper", "study.final_epochs"),
    ],
)
def test_load_config_rejects_unknown_setting(tmp_path, base, name):
    for load in (
        lambda: load_config(write_config_file(tmp_path, f"config.{name} = 1", base=base)),
        lambda: load_config(base, {name: 1}),
        lambda: load_config(base, flags=[f"--config.{name}=1"]),
    ):
        with pytest.raises(UserError, match=f"Nothing reads the setting {name}\\."):
            load()


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--config.nowhere.size=1", "Nothing reads the setting nowhere.size"),
        ("--config.num_steps.size=1", "num_steps.size"),
        ("--config.num_steps=1.5", "num_steps=1.5"),
        ("--config.augment.flip=maybe", "flip=maybe"),
        ("--config.model.network.widths=8,wide", "widths"),
        ("--config.model.network.widths=(8,", "widths"),
        ("--config.optimizer.b1=high", "optimizer.b1"),
        ("--config.loss.name=dise", "no loss called 'dise'"),
        ("--config.model.task=stent", "no task called 'stent'"),
    ],
)
def test_load_config_names_invalid_flag(flag, cause):
    with pytest.raises(UserError, match=cause):
        load_config("vessel", flags=["--config.optimizer.name=adam", flag])


def test_flags_parse_to_setting_types():
    flags = "--config.model.network.widths=8,16 --config.model.network.up_blocks=0 "
    flags += "--noconfig.augment.flip --config.seed 3 --config.data.allow_shared_patients=001 "
    config = load_config("vessel", flags=(flags + "--config.augment.zoom=1").split())
    assert (config.model.network.widths, config.model.network.up_blocks) == ((8, 16), (0,))
    assert (config.augment.flip, config.seed, config.augment.zoom) == (False, 3, 1.0)
    assert config.data.allow_shared_patients == "001"


@pytest.mark.parametrize("name", ["valve_paper", "valve_paper:small", "lumen_paper"])
def test_packaged_trials_are_valid_configs(name):
    config = load_config(name)
    for trials in load_sweeps(name, config).values():
        overrides = list(trials.values())[-1]
        changed = apply_overrides(config, overrides)
        assert {key: changed[key] for key in overrides} == overrides


def test_loss_name_selects_loss_and_settings(tmp_path):
    logits = np.random.default_rng(0).normal(size=(2, 4, 4)).astype(np.float32)
    labels = np.float32(logits.T.reshape(2, 4, 4) > 0)
    expected = optax.sigmoid_focal_loss(logits, labels, alpha=0.25, gamma=0.5).mean(axis=(1, 2))
    for config in (
        load_config("vessel", flags=["--config.loss.gamma=0.5", "--config.loss.name=focal"]),
        load_config(write_config_file(tmp_path, "config.loss.update(name='focal', gamma=0.5)")),
    ):
        assert config.loss.to_dict() == {"name": "focal", "gamma": 0.5}
        np.testing.assert_allclose(get_recipe(config).chosen_loss(logits, labels), expected, 1e-5)
    np.testing.assert_allclose(
        get_recipe(load_config("vessel", {"loss.name": "mse"})).chosen_loss(logits, labels),
        optax.squared_error(jax.nn.sigmoid(logits), labels).mean(axis=(1, 2)),
        rtol=1e-5,
    )


def test_optax_optimizer_and_schedule_receive_settings():
    settings = {"name": "sgd", "momentum": 0.5, "learning_rate": 0.1, "warmup_steps": 2}
    settings["schedule"] = "warmup_cosine_decay_schedule"
    config = load_config("vessel", {f"optimizer.{k}": str(v) for k, v in settings.items()})
    actual = build_optimizer(
        config.optimizer, build_schedule(config.optimizer, 10, fine_tuning=False)
    )
    expected = optax.sgd(optax.warmup_cosine_decay_schedule(0, 0.1, 2, 10), momentum=0.5)

    def generate_updates(optimizer):
        state = optimizer.init(np.ones(1))
        for _ in range(5):
            update, state = optimizer.update(np.ones(1), state)
            yield update

    np.testing.assert_allclose(list(generate_updates(actual)), list(generate_updates(expected)))
    assert "weight_decay" not in config.optimizer


def test_learning_settings_exclude_settings_without_effect_on_weights():
    def get_changes(overrides):
        base = {"model.network.presence_threshold": 0.993}
        configs = load_config("vessel", base), load_config("vessel", base | overrides)
        return diff_settings(*map(get_learning_settings, configs))

    assert not get_changes(
        {
            "model.network.presence_threshold": 0.9,
            "model.postprocessing.threshold": 0.3,
            "validate_every_steps": 7,
            "select_by": "last",
            "runtime.threads": 4,
            "model.network.output_bias": -3.0,  # its default
        }
    )
    assert get_changes({"model.network.presence_threshold": 0.0}) and get_changes(
        {"augment.zoom": 0.1}
    )


def test_paper_configs_are_independent_of_product_configs(monkeypatch):
    for product in (valve, lumen):
        monkeypatch.delattr(product, "get_config")
    assert load_config("valve_paper").model.network.filters == 64
    assert load_config("lumen_paper").optimizer.learning_rate == 0.005


def test_load_config_does_not_replace_missing_file_with_packaged_config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert load_config("configs/vessel.py").model.task == "vessel"
    with pytest.raises(UserError, match="does not exist"):
        load_config("my_projetc/configs/vessel.py")
