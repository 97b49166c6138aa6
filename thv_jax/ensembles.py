"""Combines models into an ensemble: those that a user names, or the folds of a sweep."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from thv_jax.errors import UserError
from thv_jax.io.files import read_json, to_json_compatible
from thv_jax.models.ensemble import combine_member_params
from thv_jax.models.store import BUNDLED_MODELS, Model, load_model
from thv_jax.task import task_named

# Network settings that the code around the network reads too. All members must agree on them.
_SHARED_NETWORK_SETTINGS = ("presence_threshold", "window", "findings", "stents")


def find_fold_runs(directory: Path) -> list[Path]:
    """Returns the runs of a `--sweep=folds`, from its workdir or `folds` directory, or [].

    An unfinished cross-validation raises `UserError`, so that a subset is never used silently.
    """
    config_paths = [
        *directory.glob("fold_*/config.json"),
        *directory.glob("folds/fold_*/config.json"),
    ]
    if not config_paths or (directory / "run.json").exists():
        return []
    fold_count = read_json(min(config_paths))["data"]["folds"]
    runs = [min(config_paths).parents[1] / f"fold_{fold}" for fold in range(fold_count)]
    for run in runs:
        if not (run / "result.json").exists():
            raise UserError(
                f"{run} is not finished. Run the sweep again, or name the folds that you want "
                "with a --model each."
            )
    return runs


def _get_shared_settings(model: Model) -> dict[str, Any]:
    """Returns the settings that all members must agree on, by their dotted names."""
    spec = model.spec
    return {
        "task": spec.task,
        "kind of network": task_named(spec.task).ensemble_network(spec),
        **{f"preprocessing.{name}": value for name, value in spec.preprocessing.items()},
        **{f"postprocessing.{name}": value for name, value in spec.postprocessing.items()},
        **{f"network.{name}": spec.network.get(name) or None for name in _SHARED_NETWORK_SETTINGS},
    }


def _validate_shared_settings(models: Sequence[Model]) -> None:
    first, *others = (to_json_compatible(_get_shared_settings(model)) for model in models)
    for number, other in enumerate(others, 2):
        for name in first | other:
            if first.get(name) != other.get(name):
                raise UserError(
                    f"Models 1 and {number} cannot form an ensemble: their {name} is "
                    f"{first.get(name)} and {other.get(name)}. Run one command for each."
                )


def build_ensemble(models: Sequence[Model], tta: bool = False) -> Model:
    """Returns a model that averages `models`. With `tta`, each also runs on mirrored frames."""
    first = models[0]
    if len(models) == 1 and not tta:
        return first
    _validate_shared_settings(models)
    network = {
        "name": task_named(first.task).ensemble_network(first.spec),
        "members": [dict(model.spec.network) for model in models],
        "mirrored": tta,
        **{
            name: value
            for name, value in first.spec.network.items()
            if name in _SHARED_NETWORK_SETTINGS
        },
    }
    # A patient in any member's training data is not held out from the ensemble.
    member_patients = [model.provenance.get("patients", {}) for model in models]
    provenance = {
        "members": [model.compute_digest() for model in models],
        "tta": tta,
        "patients": {
            split: sorted(
                {digest for patients in member_patients for digest in patients.get(split, ())}
            )
            for split in ("train", "validation")
        },
    }
    return Model(
        dataclasses.replace(first.spec, network=network),
        combine_member_params([model.params for model in models]),
        provenance,
        first.submodels,
    )


def load_ensemble(names: Sequence[str | Path] | str | Path, tta: bool = False) -> Model:
    """Loads one or more models as one, which averages their probabilities.

    Args:
        names: The members, or just one, each as `load_model` takes it. The workdir of a finished
            `--sweep=folds` expands to its runs.
        tta: Whether each member also runs on the mirrored frame (test-time augmentation).

    Returns:
        The ensemble, or the model itself if there is only one and `tta` is false.

    Raises:
        UserError: If a model cannot be loaded, a fold is unfinished, or the members differ in task,
            preprocessing or thresholds.
    """
    members: list[str | Path] = []
    for name in [names] if isinstance(names, str | Path) else dict.fromkeys(names):
        members += ([] if name in BUNDLED_MODELS else find_fold_runs(Path(name).expanduser())) or [
            name
        ]
    return build_ensemble([load_model(member) for member in members], tta)
