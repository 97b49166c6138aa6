"""A model's specification: the `model` section of a config, and `model.json`."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import flax.linen as nn

from thv_jax import registry
from thv_jax.utils import settings


@dataclasses.dataclass(frozen=True)
class ModelSpec:
    """Each section holds the fields of one dataclass, which `settings.parse_section` builds.

    For `network` that is the Flax module of its `name`. The task defines the other two.
    """

    task: str
    network: Mapping[str, Any]
    preprocessing: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    postprocessing: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    @classmethod
    def from_config(cls, config: Any) -> ModelSpec:
        """Returns the spec of the model that a config trains."""
        return settings.parse_section(cls, config.model.to_dict())

    def build_network(self) -> nn.Module:
        """Builds the Flax module. It is hashable, so `jit` can cache its compiled functions."""
        return build_network(self.network)


def build_network(section: Mapping[str, Any]) -> nn.Module:
    """Builds the Flax module that a `model.network` section names and describes."""
    network: nn.Module = settings.parse_section(
        registry.networks.find_entry(section["name"]), section
    )
    return network


def migrate_model_section(model: Mapping[str, Any]) -> dict[str, Any]:
    """Migrates a config's `model` section, or a `model.json`, to the current format.

    Format 1 had no vessel task. A vessel model was a valve model with `measure_valve` off, and
    without the presence head or the low-confidence filter, which only a valve needs.
    """
    postprocessing = dict(model.get("postprocessing", {}))
    if "measure_valve" not in postprocessing:
        return dict(model)
    is_valve = postprocessing.pop("measure_valve") or (
        model["network"].get("presence_threshold") and postprocessing.get("min_sure_px")
    )
    return {**model, "task": "valve" if is_valve else "vessel", "postprocessing": postprocessing}
