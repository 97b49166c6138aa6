"""Selects a run's frames from the labelled ones: by fold, by stage and as nested subsets."""

import dataclasses

from ml_collections import ConfigDict

from thv_jax.data.example import SPLITS, STAGES, Example, Source
from thv_jax.data.labeled_frame import LabeledFrame
from thv_jax.data.splits import shuffle_names
from thv_jax.errors import UserError


@dataclasses.dataclass(frozen=True)
class Subset:
    """Some of a source's examples, as a `Source`."""

    source: Source
    indices: list[int]

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: int) -> Example:
        return self.source[self.indices[index]]


def _assign_fold_splits(records: list[LabeledFrame], data: ConfigDict) -> list[str]:
    """Returns each record's cross-validation split. The test split is unchanged."""
    patients = shuffle_names(
        (labeled_frame.patient for labeled_frame in records if labeled_frame.split != "test"),
        data.split_seed,
    )
    if not (2 <= data.folds <= len(patients) and 0 <= data.fold < data.folds):
        raise UserError(
            f"Fold {data.fold} of {data.folds} is not possible with {len(patients)} patient(s) "
            "outside the test set. Give 2 or more folds, but no more than patients, and count "
            "data.fold from 0."
        )
    validation_patients = set(patients[data.fold :: data.folds])
    return [
        "test"
        if labeled_frame.split == "test"
        else "validation"
        if labeled_frame.patient in validation_patients
        else "train"
        for labeled_frame in records
    ]


def _select_nested_subset(keys: dict[int, str], count: int, seed: int, setting: str) -> list[int]:
    """Returns the indices of `count` random keys, or all for 0. Larger subsets hold smaller."""
    order = shuffle_names(keys.values(), seed)
    if count > len(order):
        raise UserError(
            f"data.{setting} is {count}, but training has only {len(order)}. Lower it, or add data."
        )
    selected = set(order[: count or None])
    return [index for index, key in keys.items() if key in selected]


def select_split_indices(records: list[LabeledFrame], data: ConfigDict) -> dict[str, list[int]]:
    """Returns the indices of the records in each split, under a config's `data` section."""
    splits = (
        _assign_fold_splits(records, data)
        if data.folds
        else [labeled_frame.split for labeled_frame in records]
    )
    selected = {
        split: [index for index, frame_split in enumerate(splits) if frame_split == split]
        for split in SPLITS
    }
    train = selected["train"]
    if stages := set(filter(None, data.train_stages.split(","))):
        if not stages <= set(STAGES):
            raise UserError(
                f"data.train_stages is {data.train_stages!r}. Choose among {', '.join(STAGES)}."
            )
        train = [
            index for index in train if records[index].stage in stages or not records[index].stage
        ]
    sequences = {index: f"{records[index].patient}/{records[index].sequence}" for index in train}
    train = _select_nested_subset(
        sequences, data.train_sequences, data.split_seed, "train_sequences"
    )
    train = _select_nested_subset(
        {index: str(index) for index in train}, data.train_frames, data.split_seed, "train_frames"
    )
    return {**selected, "train": train}
