"""Builds optimisers and learning-rate schedules from a config's `optimizer` section.

Each is built in, registered by a plug-in, or any of Optax's by its name. Every other setting in the
section is passed to whichever of the two has a parameter of that name.
"""

from collections.abc import Callable
from typing import Any

import jax
import optax
from ml_collections import ConfigDict

from thv_jax import registry
from thv_jax.errors import UserError
from thv_jax.utils import settings

_MAX_WARMUP_STEPS = 100
# Optax's schedules call their highest rate by the first of these names that they have.
_PEAK_NAMES = ("peak_value", "init_value", "value")


def _build_constant_schedule(peak: float, num_steps: int) -> optax.Schedule:
    return optax.constant_schedule(peak)


def _build_halving_schedule(
    peak: float, num_steps: int, halve_every_steps: int = 0
) -> optax.Schedule:
    period = halve_every_steps or num_steps // 8 + 1
    return optax.exponential_decay(peak, period, 0.5, staircase=True)


def _build_linear_schedule(peak: float, num_steps: int) -> optax.Schedule:
    warmup = min(_MAX_WARMUP_STEPS, num_steps // 10 + 1)
    rise = optax.linear_schedule(peak / warmup, peak, warmup)
    fall = optax.linear_schedule(peak, 0.0, max(num_steps - warmup, 1))
    return optax.join_schedules([rise, fall], [warmup])


def _get_muon_dimension_numbers(params: Any) -> Any:
    """Tells Muon that a kernel maps all its leading axes to its last; biases are left to Adam."""
    numbers = optax.contrib.MuonDimensionNumbers
    return jax.tree.map(
        lambda p: numbers(tuple(range(p.ndim - 1)), p.ndim - 1) if p.ndim > 1 else None, params
    )


def _build_adam(
    learning_rate: optax.Schedule,
    weight_decay: float = 0.0,
    b1: float = 0.9,
    b2: float = 0.999,
    eps: float = 1e-8,
) -> optax.GradientTransformation:
    return optax.adamw(learning_rate, b1, b2, eps, weight_decay=weight_decay)


def _build_muon(
    learning_rate: optax.Schedule, weight_decay: float = 0.0
) -> optax.GradientTransformation:
    muon = optax.contrib.muon(
        learning_rate,
        weight_decay=weight_decay,
        muon_weight_dimension_numbers=_get_muon_dimension_numbers,
        consistent_rms=0.2,  # updates of Adam's size, so that one learning rate suits both
    )
    return optax.chain(optax.clip_by_global_norm(1.0), muon)


_SCHEDULES = {
    "linear": _build_linear_schedule,
    "constant": _build_constant_schedule,
    "halving": _build_halving_schedule,
}
_OPTIMIZERS = {"muon": _build_muon, "adam": _build_adam}


def _find_optimizer(name: str) -> Callable[..., optax.GradientTransformation]:
    function: Any = getattr(optax, name, None) or getattr(optax.contrib, name, None)
    if name in _OPTIMIZERS or name in registry.optimizers or not callable(function):
        function = registry.optimizers.find_entry(name, _OPTIMIZERS)
    elif list(settings.get_defaults(function))[:1] != ["learning_rate"]:
        raise UserError(
            f"optax.{name} takes no learning rate. Register a function that builds your optimiser."
        )
    factory: Callable[..., optax.GradientTransformation] = function
    return factory


def _find_optax_schedule(name: str) -> Callable[..., optax.Schedule] | None:
    optax_schedule = getattr(optax.schedules, name, None)
    is_overridden = name in _SCHEDULES or name in registry.schedules
    return optax_schedule if callable(optax_schedule) and not is_overridden else None


def _get_peak_parameter_name(function: Callable[..., optax.Schedule]) -> str:
    if names := [name for name in _PEAK_NAMES if name in settings.get_defaults(function)]:
        return names[0]
    raise UserError(
        f"optax.{function.__name__} takes no learning rate. Register a function that builds your "
        "schedule."
    )


def build_schedule(config: ConfigDict, num_steps: int, fine_tuning: bool) -> optax.Schedule:
    """Builds the learning-rate schedule. One of Optax's spans `num_steps` by default."""
    peak = config.learning_rate * (config.fine_tuning_factor if fine_tuning else 1.0)
    if optax_schedule := _find_optax_schedule(config.schedule):
        values = {"init_value": 0.0, "decay_steps": num_steps, "transition_steps": num_steps}
        return settings.parse_section(
            optax_schedule,
            {**values, **config.to_dict(), _get_peak_parameter_name(optax_schedule): peak},
        )
    factory = registry.schedules.find_entry(config.schedule, _SCHEDULES)
    rates: optax.Schedule = factory(
        peak, num_steps, **settings.select_arguments(factory, config, skip=2)
    )
    return rates


def build_optimizer(
    config: ConfigDict, learning_rate: optax.Schedule
) -> optax.GradientTransformation:
    """Builds the optimiser that `optimizer.name` selects."""
    function = _find_optimizer(config.name)
    return function(learning_rate, **settings.select_arguments(function, config, skip=1))


def get_known_settings(config: ConfigDict) -> dict[str, Any]:
    """Returns the default of each setting that the selected optimiser and schedule take."""
    optimizer_settings = settings.get_defaults(_find_optimizer(config.name), skip=1)
    if optax_schedule := _find_optax_schedule(config.schedule):
        schedule_settings = settings.get_defaults(optax_schedule)
        del schedule_settings[_get_peak_parameter_name(optax_schedule)]
    else:
        schedule_settings = settings.get_defaults(
            registry.schedules.find_entry(config.schedule, _SCHEDULES), 2
        )
    if shared := optimizer_settings.keys() & schedule_settings.keys() & set(config.keys()):
        raise UserError(
            f"Both {config.name} and {config.schedule} would take optimizer.{min(shared)}. "
            "Register a function that builds one of them."
        )
    return optimizer_settings | schedule_settings
