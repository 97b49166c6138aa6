"""Prepares a config's labelled data as a TFDS data set that is checked and up to date."""

import contextlib
import io
from pathlib import Path
from typing import Any

import tensorflow_datasets as tfds
from ml_collections import ConfigDict

from thv_jax.data.example import SPLITS, Example
from thv_jax.data.labeled_frame import LabeledFrame
from thv_jax.data.splits import SplitSettings
from thv_jax.datasets.frames import FRAMES_PER_SHARD, FramesBuilder
from thv_jax.errors import UserError
from thv_jax.experiments.reviewed import resolve_data_source
from thv_jax.runtime import get_cache_directory
from thv_jax.task import task_named
from thv_jax.utils import settings


class PreparedDataset:
    """A built data set, as a `Source`. Example i belongs to `records[i]`."""

    def __init__(self, builder: FramesBuilder, records: list[LabeledFrame]) -> None:
        self.builder, self.records = builder, records
        sources = (
            builder.get_prepared_source(split) for split in SPLITS if split in builder.info.splits
        )
        self._locations = [(source, offset) for source in sources for offset in range(len(source))]
        # Reading opens each shard, which then stays readable if new data replaces it during a run.
        for source, offset in self._locations:
            if offset % FRAMES_PER_SHARD == 0:
                source[offset]

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        """A copy for another process opens the shards for itself."""
        return PreparedDataset, (self.builder, self.records)

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, index: int) -> Example:
        source, offset = self._locations[index]
        return self.builder.decode_example(source[offset])


def create_builder(config: ConfigDict) -> FramesBuilder:
    """Returns the TFDS builder of the config's task, for `config.data.source`."""
    if not config.data.source:
        raise UserError(
            "There is no data to prepare. Give a manifest or a directory as --config.data.source."
        )
    if config.data.classes:
        raise UserError(
            "With data.classes each class has a model of its own, but this command takes one. "
            "Give its values as --config.data.label_values."
        )
    builder: FramesBuilder = tfds.builder_cls(task_named(config.model.task).dataset)(
        manual_dir=resolve_data_source(Path(config.data.source), config.model.task),
        data_dir=config.data.cache_dir or get_cache_directory("datasets"),
        layout=config.data.get("layout", ""),
        label_values=config.data.label_values,
        **settings.select_arguments(SplitSettings, config.data),
    )
    return builder


def prepare_dataset(builder: FramesBuilder) -> PreparedDataset:
    """Prepares the data set. Raises one UserError that lists everything wrong with the source."""
    tfds.disable_progress_bar()
    with contextlib.redirect_stdout(io.StringIO()):  # TFDS prints download messages for local data
        builder.download_and_prepare()
    return PreparedDataset(builder, builder.contents.records)
