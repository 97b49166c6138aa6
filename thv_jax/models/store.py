"""Saves and loads a model directory: `model.json` and `weights.safetensors`, and no code."""

import dataclasses
import functools
import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import numpy as np
import safetensors.numpy
from flax import traverse_util

from thv_jax.errors import UserError
from thv_jax.io.files import read_json, to_json_compatible, write_file_atomically, write_json
from thv_jax.models.spec import ModelSpec, migrate_model_section
from thv_jax.utils import settings

FORMAT_VERSION = 2
BUNDLED_MODELS = ("valve", "lumen")
BUNDLED_DIRECTORY = Path(__file__).parents[1] / "weights"
BEST_MODEL_DIRECTORY = "best"  # inside a run's directory


@dataclasses.dataclass(frozen=True)
class Model:
    """A trained network, with everything that is needed to run it.

    Attributes:
        spec: The task, and the settings of the network, preprocessing and postprocessing.
        params: The network's weights, as a Flax parameter tree.
        provenance: How it was trained, such as the step and the validation score.
        submodels: The other models that it needs, each stored in a subdirectory of its name.
    """

    spec: ModelSpec
    params: Any
    provenance: dict[str, Any] = dataclasses.field(default_factory=dict)
    submodels: Mapping[str, Model] = dataclasses.field(default_factory=dict)

    @property
    def task(self) -> str:
        return self.spec.task

    @functools.cached_property
    def network(self) -> nn.Module:
        return self.spec.build_network()

    def compute_digest(self) -> str:
        """Returns a hash of the spec and the weights, including those of the submodels."""
        digest = hashlib.sha256(
            json.dumps(to_json_compatible(dataclasses.asdict(self.spec)), sort_keys=True).encode()
        )
        for weights in jax.tree.leaves(self.params):
            digest.update(np.asarray(weights).tobytes())
        for name in sorted(self.submodels):
            digest.update(self.submodels[name].compute_digest().encode())
        return digest.hexdigest()[:12]


def save_model(model: Model, directory: Path, dtype: str = "float32") -> None:
    """Writes a model directory. Only the weights file changes during training."""
    directory.mkdir(parents=True, exist_ok=True)
    for name, submodel in model.submodels.items():
        save_model(submodel, directory / name, dtype)
    flat = traverse_util.flatten_dict(model.params, sep="/")
    arrays = {name: np.ascontiguousarray(value, dtype) for name, value in flat.items()}
    metadata = {"provenance": json.dumps(to_json_compatible(model.provenance))}
    write_file_atomically(
        directory / "weights.safetensors", safetensors.numpy.save(arrays, metadata)
    )
    description = {"format_version": FORMAT_VERSION, **dataclasses.asdict(model.spec)}
    write_json(directory / "model.json", {**description, "companions": list(model.submodels)})


def load_model(name: str | Path) -> Model:
    """Loads a model onto the default device.

    Args:
        name: "valve" or "lumen" for a bundled model, the path of a model directory, or the workdir
            of a training run, which gives its best model.

    Returns:
        The model, with float32 weights.

    Raises:
        UserError: If `name` is none of these, or its files are damaged or of an unknown format.
    """
    directory = BUNDLED_DIRECTORY / str(name) if name in BUNDLED_MODELS else Path(name).expanduser()
    if (directory / BEST_MODEL_DIRECTORY / "model.json").is_file():
        directory /= BEST_MODEL_DIRECTORY
    if not (directory / "model.json").is_file():
        raise UserError(
            f"{name} is not a model. Give valve, lumen, an exported model's directory, or the "
            "workdir of a run that has been validated at least once."
        )
    description = read_json(directory / "model.json")
    version = description.get("format_version")
    if version not in range(1, FORMAT_VERSION + 1):
        raise UserError(
            f"{directory} has model format {version}, which is unknown. Upgrade thv-jax."
        )
    weights = directory / "weights.safetensors"
    try:
        with safetensors.safe_open(weights, "numpy") as file:
            names = file.keys()
            flat = {name: file.get_tensor(name).astype(np.float32) for name in names}
            provenance = json.loads(file.metadata()["provenance"])
    except (OSError, safetensors.SafetensorError) as error:
        raise UserError(f"{weights} cannot be read ({error}). Export the model again.") from error
    subdirectories = {entry.name: entry for entry in directory.iterdir()}
    names = description.get("companions", [])
    if missing := set(names) - subdirectories.keys():
        raise UserError(f"{directory} lacks its {min(missing)} directory. Copy the model again.")
    return Model(
        settings.parse_section(ModelSpec, migrate_model_section(description)),
        jax.device_put(traverse_util.unflatten_dict(flat, sep="/")),
        provenance,
        {name: load_model(subdirectories[name]) for name in names},
    )
