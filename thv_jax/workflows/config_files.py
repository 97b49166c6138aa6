"""Loads configs from files, with overrides from the command line."""

import inspect
import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

import thv_jax.configs
from thv_jax.errors import UserError
from thv_jax.experiments import known_settings
from thv_jax.experiments.overrides import apply_overrides, parse_config_flags
from thv_jax.experiments.run_directory import read_config
from thv_jax.registry import load_plugin

# Each sweep's trials by name, each as dotted overrides.
Sweeps = dict[str, dict[str, dict[str, Any]]]

_PACKAGED = Path(thv_jax.configs.__file__).parent
_DEFAULT_FOLDS = 5  # as in nnU-Net
_log = logging.getLogger(__name__)


def _locate_config(name: str) -> tuple[Path, str]:
    """The file and the variant. "valve" and "configs/valve.py" fall back to the packaged file."""
    file, _, variant = name.rpartition(":") if ":" in Path(name).name else (name, "", "")
    path = Path(file).expanduser()
    if not path.is_file() and path.parent in (Path(), Path("configs")):
        path = _PACKAGED / f"{path.stem}.py"
    if not path.is_file():
        known = ", ".join(sorted(p.stem for p in _PACKAGED.glob("[!_]*.py") if p.stem != "base"))
        raise UserError(f"The config {file} does not exist. Give a file, or one of {known}.")
    return path, variant


def _load_function(path: Path, name: str) -> Callable[..., Any] | None:
    return load_plugin(path).get(name) if path.suffix == ".py" else None


def find_config_file(name: str) -> Path:
    """The file that `--config=NAME` reads."""
    return _locate_config(name)[0]


def get_run_name(name: str) -> str:
    """A run's default name: "valve_paper_small" for configs/valve_paper.py:small."""
    path, variant = _locate_config(name)
    return "_".join(filter(None, (path.stem, variant)))


def _read_stored_config(path: Path) -> ConfigDict:
    """A run's config, without the settings that earlier releases recorded and nothing read."""
    config = read_config(path)
    if unread := known_settings.find_unknown_settings(config):
        _log.debug("%s holds settings that nothing reads: %s.", path, ", ".join(unread))
    return known_settings.remove_settings(config, unread)


def load_config(
    name: str | Path, overrides: Mapping[str, Any] | None = None, flags: Sequence[str] = ()
) -> ConfigDict:
    """Loads a config and applies overrides.

    Args:
        name: FILE[:variant], a packaged config such as "valve", or a run's config.json.
        overrides: New values by dotted name, such as {"data.source": "manifest.csv"}.
        flags: More overrides, as `--config.NAME=VALUE`.

    Returns:
        The locked config.

    Raises:
        UserError: The file, the variant or a setting does not exist, or a value has the wrong type.
    """
    path, variant = _locate_config(str(name))
    if path.name == "config.json":
        config = _read_stored_config(path)
    elif not (get_config := _load_function(path, "get_config")):
        raise UserError(f"{path} defines no get_config(). Start from a copy of configs/vessel.py.")
    elif variant and not inspect.signature(get_config).parameters:
        raise UserError(f"{path} has no variants. Leave out :{variant}.")
    else:
        config = known_settings.validate_config(get_config(variant) if variant else get_config())
    return apply_overrides(config, {**(overrides or {}), **parse_config_flags(config, flags)})


def load_sweeps(name: str, config: ConfigDict) -> Sweeps:
    """The sweeps of the file's `get_sweeps(config)`, and "folds", which every config has."""
    get_sweeps, folds = (
        _load_function(find_config_file(name), "get_sweeps"),
        config.data.folds or _DEFAULT_FOLDS,
    )
    cross_validation = {
        f"fold_{fold}": {"data.folds": folds, "data.fold": fold} for fold in range(folds)
    }
    return {**(get_sweeps(config) if get_sweeps else {}), "folds": cross_validation}
