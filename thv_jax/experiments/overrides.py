"""Applies changes to a config, from `--config.NAME=VALUE` flags or from a sweep's trial."""

import numbers
import os
from collections.abc import Mapping, Sequence
from typing import Any

from absl import flags
from ml_collections import ConfigDict, config_flags

from thv_jax.errors import UserError
from thv_jax.experiments import known_settings
from thv_jax.experiments.known_settings import flatten_config, unflatten_config


def _get_parent_section(config: ConfigDict, name: str) -> Any:
    for key in name.split(".")[:-1]:
        config = config.get(key) if isinstance(config, ConfigDict) else None
    return config


def _cast_value(reference: Any, value: Any) -> Any:
    """Converts `value` to the type of `reference`. Raises TypeError if they are incompatible."""
    if isinstance(reference, tuple) and reference and isinstance(value, tuple | list):
        return tuple(_cast_value(reference[0], item) for item in value)
    if type(reference) is float and isinstance(value, numbers.Real):
        return float(value)
    if type(reference) is int and isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(reference, int | float | str | tuple) and not isinstance(value, type(reference)):
        raise TypeError(value)
    return value


def parse_config_flags(config: ConfigDict, arguments: Sequence[str]) -> dict[str, Any]:
    """Parses `--config.NAME=VALUE` arguments to values of each setting's type, by dotted name."""
    if not arguments:
        return {}
    parser, argv = flags.FlagValues(), ["thv", *arguments]
    scratch_config = unflatten_config(flatten_config(config)).unlock()  # parsing writes to it
    try:
        # A new loss or optimiser brings settings of its own, which `apply_overrides` checks.
        config_flags.DEFINE_config_dict(
            "config",
            scratch_config,
            flag_values=parser,
            lock_config=False,
            sys_argv=argv,
            accept_new_attributes=True,
        )
        unparsed = parser(argv)[1:]
    except KeyError as error:  # a section that does not exist
        names = (argument.partition(".")[2].partition("=")[0] for argument in arguments)
        name = next(
            name for name in names if not isinstance(_get_parent_section(config, name), ConfigDict)
        )
        raise known_settings.make_unknown_setting_error(config, name) from error
    except (flags.Error, TypeError, ValueError, SyntaxError) as error:
        raise UserError(f"A setting's value cannot be read: {error}.") from error
    if unparsed:
        raise UserError(f"{unparsed[0]} is not a flag. Give a setting as --config.NAME=VALUE.")
    return {
        name: os.path.expanduser(value) if isinstance(value, str) else value  # noqa: PTH111
        for name, value in config_flags.get_override_values(parser["config"]).items()
    }


def apply_overrides(config: ConfigDict, overrides: Mapping[str, Any]) -> ConfigDict:
    """Returns a copy with dotted settings replaced. Strings are parsed as flag values are.

    Choosing another network, loss or optimiser drops the settings that only the old one read.
    """
    config = known_settings.validate_config(config)
    if not overrides:
        return config
    string_flags = [
        f"--config.{name}={value}" for name, value in overrides.items() if isinstance(value, str)
    ]
    overrides = {**overrides, **parse_config_flags(config, string_flags)}
    if "num_epochs" in overrides:  # it counts only where num_steps is 0
        overrides = {"num_steps": 0, **overrides}
    values = flatten_config(config)
    changed = known_settings.complete_config(unflatten_config(values | overrides))
    defaults, typed = known_settings.get_known_settings(changed), flatten_config(changed)
    for name in overrides:
        if name not in defaults:
            raise known_settings.make_unknown_setting_error(changed, name)
        reference = values.get(name, defaults[name])
        try:
            typed[name] = _cast_value(reference, overrides[name])
        except TypeError as error:
            raise UserError(
                f"--config.{name} cannot be {overrides[name]!r}. Give a value like {reference!r}."
            ) from error
    return unflatten_config({name: value for name, value in typed.items() if name in defaults})
