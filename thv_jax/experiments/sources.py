"""Loads a config's splits, from labelled data or from its simulator."""

import collections
import hashlib
from collections.abc import Sequence
from pathlib import Path

from ml_collections import ConfigDict

from thv_jax.data.example import Source
from thv_jax.data.labeled_frame import LabeledFrame
from thv_jax.data.simulation import SimulatedSource, Simulator, is_simulated_patient
from thv_jax.data.sources import Splits
from thv_jax.data.subsets import Subset, select_split_indices
from thv_jax.errors import UserError, format_name_list
from thv_jax.task import task_named


def _compute_backgrounds_digest(config: ConfigDict) -> str:
    directory, digest = config.simulator.get("backgrounds", ""), hashlib.sha256()
    for file in sorted(Path(directory).glob("[!.]*.*")) if directory else ():
        digest.update(file.read_bytes() if file.is_file() else b"")
    return digest.hexdigest()[:12]


def _validate_fold_duplicates(
    records: Sequence[LabeledFrame],
    duplicate_groups: Sequence[Sequence[int]],
    validation_indices: set[int],
) -> None:
    """Raises `UserError` if an image listed under two patients is on both sides of a fold."""
    for group in duplicate_groups:
        if len({index in validation_indices for index in group}) > 1:
            raise UserError(
                f"{format_name_list([records[index].name for index in group])} are the same "
                "picture, so this fold would validate on what it has trained on. Keep one of them."
            )


def create_simulator(config: ConfigDict, split: str) -> Simulator:
    """Returns the simulator of a config's task, for one split."""
    return task_named(config.model.task).simulator(config, split)


def load_splits(config: ConfigDict) -> Splits:
    """Returns the config's splits, after preparing `data.source` unless it is up to date."""
    version = (
        create_simulator(config, "validation").VERSION if config.data.simulated_share else None
    )
    if not config.data.source:
        if not config.data.simulated_share:
            raise UserError(
                "This config learns from your labels. Give a manifest or a directory as "
                "--config.data.source."
            )
        if config.data.folds:
            raise UserError("Cross-validation needs your own labels. Give --config.data.source.")
        size = config.simulator.evaluation_frames
        held_out: dict[str, Source] = {
            split: SimulatedSource(create_simulator(config, split), size)
            for split in ("validation", "test")
        }
        return Splits(held_out, {}, _compute_backgrounds_digest(config), version, simulated=True)

    from thv_jax.experiments.prepared import (  # simulation alone needs no TFDS
        create_builder,
        prepare_dataset,
    )

    data = prepare_dataset(create_builder(config))
    split_indices = select_split_indices(data.records, config.data)
    _validate_fold_duplicates(
        data.records, data.builder.duplicate_groups, set(split_indices["validation"])
    )
    if not (split_indices["validation"] or config.data.validation_share):
        if config.select_by == "validation":
            raise UserError(
                "With data.validation_share=0 nothing can choose the best model. Raise it, or set "
                "--config.select_by=last."
            )
        split_indices["validation"] = split_indices[
            "train"
        ]  # for monitoring; reported as within-patient
    files = collections.defaultdict(set)
    for labeled_frame in data.records:
        files[labeled_frame.patient].add(data.builder.contents.digests[labeled_frame.image])
    return Splits(
        sources={split: Subset(data, indices) for split, indices in split_indices.items()},
        patients={
            split: [
                files[patient] for patient in {data.records[index].patient for index in indices}
            ]
            for split, indices in split_indices.items()
        },
        fingerprint=data.builder.contents.fingerprint + _compute_backgrounds_digest(config),
        simulator_version=version,
        simulated=all(
            is_simulated_patient(labeled_frame.patient) for labeled_frame in data.records
        ),
    )
