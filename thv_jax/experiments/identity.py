"""Decides whether two configs are the same run, from the settings that affect the weights."""

from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from thv_jax.experiments.known_settings import flatten_config, get_known_settings
from thv_jax.io.files import to_json_compatible
from thv_jax.task import task_named
from thv_jax.utils.settings import REQUIRED

# Hardware settings, and paths, whose content is compared instead.
_NO_EFFECT_ON_RESULTS = ("runtime.", "data.source", "data.cache_dir", "simulator.backgrounds")
_NO_EFFECT_ON_WEIGHTS = (
    "study.",
    "num_epochs",  # a run records it as num_steps
    "validate_every_steps",
    "validation_frames",
    "select_by",
    "simulator.evaluation_frames",
    "data.allow_shared_patients",
)
_SIMULATION_SETTINGS = ("simulator.", "data.simulated_reuse", "data.simulated_window")


def get_result_settings(config: ConfigDict) -> dict[str, Any]:
    """Returns the effective value of every setting that can affect the weights or a score.

    Unknown settings are omitted, and one that the config lacks has its default.
    """
    given = flatten_config(config)
    values = {
        name: given.get(name, default) for name, default in get_known_settings(config).items()
    }
    ignored = _NO_EFFECT_ON_RESULTS + (() if config.data.simulated_share else _SIMULATION_SETTINGS)
    return {
        name: to_json_compatible(value)
        for name, value in values.items()
        if value is not REQUIRED and not name.startswith(ignored)
    }


def get_learning_settings(config: ConfigDict) -> dict[str, Any]:
    """Returns the subset of `get_result_settings` that can affect the weights."""
    values = get_result_settings(config)
    values = {
        name: value for name, value in values.items() if not name.startswith(_NO_EFFECT_ON_WEIGHTS)
    }
    return task_named(config.model.task).recipe(config).learning_settings(values)


def diff_settings(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    """Returns (old, new) values for each name at which two sets of settings differ."""
    pairs = {name: (old.get(name), new.get(name)) for name in {**old, **new}}
    return {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}
