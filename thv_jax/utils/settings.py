"""Passes a section of a config to its consumer: a function or a dataclass.

The consumer's parameters or fields are the list of its settings. That one list gives the defaults
and the types, and identifies unknown settings.
"""

import functools
import inspect
from collections.abc import Callable, Collection
from typing import Any

from thv_jax.errors import UserError

REQUIRED = inspect.Parameter.empty
_RESERVED_NAMES = ("name", "parent")  # a section's `name` selects the consumer; Flax adds both
_get_class_signature = functools.cache(inspect.signature)  # some are parsed for every frame


def get_defaults(consumer: Callable[..., Any], skip: int = 0) -> dict[str, Any]:
    """Returns each parameter after the first `skip`, with its default or `REQUIRED`."""
    signature = (
        _get_class_signature(consumer)
        if isinstance(consumer, type)
        else inspect.signature(consumer)
    )
    parameters = list(signature.parameters.values())[skip:]
    return {
        parameter.name: parameter.default
        for parameter in parameters
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
        and parameter.name not in _RESERVED_NAMES
    }


def convert_lists_to_tuples(value: Any) -> Any:
    """Converts nested JSON lists to tuples, which `jit` can hash and flags can override."""
    if isinstance(value, dict):
        return {key: convert_lists_to_tuples(item) for key, item in value.items()}
    return tuple(map(convert_lists_to_tuples, value)) if isinstance(value, list | tuple) else value


def select_arguments(consumer: Callable[..., Any], section: Any, skip: int = 0) -> dict[str, Any]:
    """Returns the values in `section` for `consumer`'s parameters after the first `skip`."""
    defaults = get_defaults(consumer, skip)
    for name, default in defaults.items():
        if default is REQUIRED and name not in section:
            raise UserError(
                f"{getattr(consumer, '__name__', consumer)} needs the setting {name}. Add it to "
                "the config."
            )
    return {name: convert_lists_to_tuples(section[name]) for name in defaults if name in section}


def validate_choice(name: str, value: str, choices: Collection[str]) -> None:
    """Raises `UserError` if the `value` of setting `name` is not among `choices`."""
    if value not in choices:
        raise UserError(f"--config.{name} is {value!r}. Choose from {', '.join(choices)}.")


def parse_section[Built](constructor: Callable[..., Built], section: Any) -> Built:
    """Calls `constructor`, usually a dataclass, with the settings in `section` that it takes."""
    return constructor(**select_arguments(constructor, section))
