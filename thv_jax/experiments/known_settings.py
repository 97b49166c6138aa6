"""Checks that some code reads every setting of a config.

A setting that was recorded and ignored would make an ablation show no effect.
"""

import difflib
import functools
import importlib
from collections.abc import Iterable, Mapping
from typing import Any

from flax import traverse_util
from ml_collections import ConfigDict

from thv_jax.configs.base import base_config
from thv_jax.errors import UserError
from thv_jax.models.spec import migrate_model_section
from thv_jax.task import task_named
from thv_jax.training import optimizers
from thv_jax.utils.settings import convert_lists_to_tuples

# In these sections a name chooses the code, and that code decides which other settings exist.
_CHOSEN_SECTIONS = ("loss.", "optimizer.", "model.network.", "simulator.")
_PRODUCT_CONFIGS = ("valve", "vessel", "lumen")
_TYPO_SIMILARITY = 0.85  # above difflib's usual 0.6, which a shared section name alone would pass


def flatten_config(config: ConfigDict) -> dict[str, Any]:
    """Returns each setting by its dotted name."""
    return dict(traverse_util.flatten_dict(config.to_dict(), sep="."))


def unflatten_config(values: Mapping[str, Any]) -> ConfigDict:
    """Returns the locked config with these dotted settings."""
    return ConfigDict(
        convert_lists_to_tuples(traverse_util.unflatten_dict(dict(values), sep="."))
    ).lock()


@functools.cache
def _load_packaged_settings(name: str) -> dict[str, Any]:
    return flatten_config(importlib.import_module(f"thv_jax.configs.{name}").get_config())


def _get_shared_defaults(task: str) -> dict[str, Any]:
    """Returns the defaults that all of a task's configs have, for any network and optimiser."""
    values = flatten_config(base_config())
    del values["optimizer.weight_decay"]  # not every optimiser has one
    return {**values, "model.task": task, **task_named(task).settings}


def complete_config(config: ConfigDict) -> ConfigDict:
    """Migrates a config of any release, and adds defaults for the shared settings it lacks."""
    for name in ("model.task", "model.network.name"):
        if name not in flatten_config(config):
            raise UserError(f"The config has no {name}. Start from a copy of configs/vessel.py.")
    current = ConfigDict(
        {**config.to_dict(), "model": migrate_model_section(config.model.to_dict())}
    )
    return unflatten_config(_get_shared_defaults(current.model.task) | flatten_config(current))


def get_known_settings(config: ConfigDict) -> dict[str, Any]:
    """Returns the default of every setting that a run of this config reads, by dotted name."""
    task = task_named(config.model.task)
    study = _load_packaged_settings(task.paper) if task.paper and "study" in config else {}
    return {
        **_get_shared_defaults(config.model.task),
        **{
            f"optimizer.{name}": value
            for name, value in optimizers.get_known_settings(config.optimizer).items()
        },
        **task.recipe(config).get_known_settings(),
        **{name: value for name, value in study.items() if name.startswith("study.")},
    }


def find_unknown_settings(config: ConfigDict) -> list[str]:
    """Returns the dotted names of the config's settings that no code reads."""
    known_settings = get_known_settings(config)
    return [name for name in flatten_config(config) if name not in known_settings]


def remove_settings(config: ConfigDict, names: Iterable[str]) -> ConfigDict:
    """Returns a copy of the config without the settings of these dotted names."""
    dropped = set(names)
    return unflatten_config(
        {name: value for name, value in flatten_config(config).items() if name not in dropped}
    )


def validate_config(config: ConfigDict) -> ConfigDict:
    """Completes a config, and raises `UserError` for any setting that no code reads.

    A config that is derived from a packaged one and selects, for example, another loss still holds
    the packaged loss's settings. They are dropped unless the user has changed them.
    """
    config = complete_config(config)
    values, names = flatten_config(config), find_unknown_settings(config)
    for name in names:
        inherited = (
            _load_packaged_settings(config_name).get(name, ...) == values[name]
            for config_name in _PRODUCT_CONFIGS
        )
        if not (name.startswith(_CHOSEN_SECTIONS) and any(inherited)):
            raise make_unknown_setting_error(config, name)
    return remove_settings(config, names)


def make_unknown_setting_error(config: ConfigDict, name: str) -> UserError:
    """Returns the error for a setting that no code reads, with the most probable remedy."""
    known_settings, section = get_known_settings(config), name.rpartition(".")[0]
    siblings = [
        known_name.rpartition(".")[2]
        for known_name in known_settings
        if known_name.rpartition(".")[0] == section
    ]
    if close_matches := difflib.get_close_matches(name, known_settings, 1, cutoff=_TYPO_SIMILARITY):
        remedy = f"Did you mean --config.{close_matches[0]}?"
    elif same_name := [
        known_name
        for known_name in known_settings
        if known_name.endswith(f".{name.rpartition('.')[2]}")
    ]:
        remedy = f"Did you mean --config.{same_name[0]}?"
    elif siblings:
        remedy = f"Remove it. Here, {section or 'the top level'} has: {', '.join(siblings)}."
    else:
        remedy = "Remove it. See docs/training.md for the settings."
    return UserError(f"Nothing reads the setting {name}. {remedy}")
