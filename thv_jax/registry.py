"""The names by which configs and model directories refer to code.

A plug-in file adds to them:

    @registry.networks.register("my_net")
    class MyNet(nn.Module): ...

A model directory holds only names, so loading one never runs code. Such a file runs only if the
user names it in a command.
"""

import functools
import pkgutil
import sys
import types
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import cloudpickle

from thv_jax.errors import UserError


class Registry:
    """Classes or functions of one kind, by name. The built-in ones are imported on first use."""

    def __init__(self, kind: str, built_in: Mapping[str, str] | None = None) -> None:
        self._kind, self._built_in = kind, built_in or {}
        self._plugin_entries: dict[str, Any] = {}

    def register[Entry](self, name: str) -> Callable[[Entry], Entry]:
        """Returns a decorator that adds a class or function to this registry.

        Args:
            name: The name by which configs select it. Registering it again replaces the entry.

        Returns:
            The decorator, which returns its argument unchanged.

        Raises:
            UserError: If `name` is that of a built-in entry.
        """
        if name in self._built_in:
            raise UserError(f"There is already a {self._kind} called {name!r}. Rename yours.")

        def add_entry(entry: Entry) -> Entry:
            self._plugin_entries[name] = entry
            return entry

        return add_entry

    def get_entries(self) -> dict[str, Any]:
        """Every entry by name. It imports the built-in ones."""
        return self._built_in_entries | self._plugin_entries

    @functools.cached_property
    def _built_in_entries(self) -> dict[str, Any]:
        return {name: pkgutil.resolve_name(path) for name, path in self._built_in.items()}

    def __contains__(self, name: str) -> bool:
        return name in self._plugin_entries or name in self._built_in

    def is_plugin_entry(self, name: str) -> bool:
        """Whether `name` was registered by a plug-in."""
        return name in self._plugin_entries

    def find_entry(self, name: str, local_entries: Mapping[str, Any] | None = None) -> Any:
        """Returns the entry called `name`, from this registry or from `local_entries`."""
        local_entries = local_entries or {}
        if name in local_entries and name in self._plugin_entries:
            raise UserError(f"There is already a {self._kind} called {name!r}. Rename yours.")
        if name in self._built_in:
            return pkgutil.resolve_name(self._built_in[name])
        if name in local_entries or name in self._plugin_entries:
            return {**local_entries, **self._plugin_entries}[name]
        known_names = ", ".join([*self._built_in, *local_entries, *self._plugin_entries])
        hint = f"Choose from {known_names}. " if known_names else ""
        raise UserError(
            f"There is no {self._kind} called {name!r}. {hint}"
            "If it is your own, give the file that registers it as --plugin=FILE."
        )


tasks = Registry(
    "task",
    {
        "valve": "thv_jax.valve.task:ValveTask",
        "vessel": "thv_jax.vessel.task:VesselTask",
        "lumen": "thv_jax.lumen.task:LumenTask",
    },
)
# Classes of `CaseField`s. They are separate from the tasks, so that `--help` loads no JAX.
case_fields = Registry(
    "set of case fields",
    {"valve": "thv_jax.valve.settings:ValveFields", "lumen": "thv_jax.lumen.settings:LumenFields"},
)
networks = Registry(
    "network",
    {
        "compact_unet": "thv_jax.models.unet:CompactUNet",
        "valve_outline": "thv_jax.models.outline:OutlineNet",
        "polar": "thv_jax.models.polar:PolarNet",
        "paper_unet": "thv_jax.models.papers:PaperUNet",
        "ensemble": "thv_jax.models.ensemble:Ensemble.from_configs",
        "polar_ensemble": "thv_jax.models.ensemble:PolarEnsemble.from_configs",
        "window_ensemble": "thv_jax.models.ensemble:WindowEnsemble.from_configs",
        "paper_windows": "thv_jax.models.papers:WindowNet",
    },
)
# A loss's arguments depend on the network, so each recipe defines its built-in losses.
losses = Registry("loss")
augmentations = Registry("augmentation")
optimizers = Registry("optimiser")
schedules = Registry("schedule")


def load_plugin(path: Path) -> dict[str, Any]:
    """Runs a Python file, which may add to these registries, and returns what it defines.

    It becomes a module, so that its dataclasses and Flax networks can resolve their annotations.
    """
    if not path.is_file() or path.suffix != ".py":
        raise UserError(f"{path} is not a Python file. Check the path.")
    name = f"thv_plugin_{path.stem}"
    module = sys.modules[name] = types.ModuleType(name)
    module.__file__ = str(path)
    cloudpickle.register_pickle_by_value(module)  # a data worker could not import it
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return vars(module)
