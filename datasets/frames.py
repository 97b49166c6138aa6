"""The base of both TFDS builders. Each example is one labelled frame, on its own pixel grid."""

import dataclasses
import functools
import importlib.util
import logging
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, ClassVar

import filelock
import numpy as np
import tensorflow_datasets as tfds

from thv_jax.data.checks import check_frames
from thv_jax.data.example import SPLITS, Example
from thv_jax.data.loading import FrameLoader
from thv_jax.data.splits import SplitSettings
from thv_jax.datasets.contents import SourceContents, read_contents
from thv_jax.datasets.report import make_data_check_error, write_report
from thv_jax.evaluation.scoring import Scoring
from thv_jax.io.disk_dict import DiskBackedDict
from thv_jax.io.files import read_json, write_json
from thv_jax.io.labels.mask_classes import parse_label_values
from thv_jax.io.modality import Modality
from thv_jax.utils import settings

_log = logging.getLogger(__name__)

FRAMES_PER_SHARD = 2000
_TEXT_FIELDS = ("name", "patient", "sequence")
# Increase this when a change to the readers may give other pixels, labels or spacings for the same
# files, or reject them. Data sets that were prepared before are then checked again.
_READERS_VERSION = 3


@functools.cache  # once, though each trial of a sweep asks for the data
def _log_notes(notes_path: Path) -> None:
    for note in read_json(notes_path)["notes"]:
        _log.warning("%s", note)


class FramesBuilder(tfds.core.dataset_builder.ShardBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    """Builds a data set from a manifest or from directories of labelled frames.

    It writes one shard at a time, so memory stays flat and TensorFlow is not needed. The user does
    not choose a builder config. It is named after the source's content each time the source is
    read, so that changed files never give a stale data set.

    Args:
        manual_dir: A manifest, or a directory with a `manifest.csv` or with label directories. It
            may be given in a `DownloadConfig` instead. The default: `<data_dir>/downloads/manual`.
        layout: The layout of OCT images, if it cannot be detected.
        label_values: The object's values in masks with several classes, such as "1,2".
        **options: The fields of `SplitSettings`, and whatever any TFDS builder takes.
    """

    VERSION = tfds.core.Version("1.0.0")
    MANUAL_DOWNLOAD_INSTRUCTIONS = "Put a manifest.csv, or directories of images and masks, there."
    MODALITY: ClassVar[Modality]
    EXTRA_FEATURES: ClassVar[dict[str, Any]] = {}
    SCORING: ClassVar[Scoring] = Scoring()  # draws the images in the data check's report

    def __init__(
        self,
        *,
        manual_dir: str | Path | None = None,
        layout: str = "",
        label_values: str = "",
        **options: Any,
    ) -> None:
        split_settings = {
            name: options.pop(name)
            for name in settings.get_defaults(SplitSettings)
            if name in options
        }
        self._source = Path(manual_dir).expanduser() if manual_dir else None
        self._layout, self._split_settings = layout, SplitSettings(**split_settings)
        self._label_values = parse_label_values(label_values)
        # Windows has no array_record. Parquet works anywhere, but is read into memory whole.
        file_format = "array_record" if importlib.util.find_spec("array_record") else "parquet"
        super().__init__(**{"file_format": file_format, **options})
        # TFDS pickles a builder as these arguments.
        self._original_state.update(
            split_settings, manual_dir=manual_dir, layout=layout, label_values=label_values
        )

    def download_and_prepare(
        self,
        *,
        download_dir: str | Path | None = None,
        download_config: tfds.download.DownloadConfig | None = None,
        **options: Any,
    ) -> None:
        """Checks the source and builds its data set, unless that is up to date.

        Args:
            download_dir: The parent of the default `manual` directory.
            download_config: TFDS's options. Its `manual_dir` overrides the builder's.
            **options: Passed to TFDS's `download_and_prepare`.

        Raises:
            UserError: One that lists everything wrong with the source.
        """
        download_config = dataclasses.replace(
            download_config or tfds.download.DownloadConfig(), try_download_gcs=False
        )
        default = Path(download_dir or self.data_dir_root / "downloads") / "manual"
        source = Path(download_config.manual_dir or self._source or default).expanduser()
        contents = read_contents(
            source, self.MODALITY, self._split_settings, self._layout, self._label_values
        )
        builder_directory = Path(self.data_dir_root) / self.name
        directory = builder_directory / contents.name
        directory.mkdir(parents=True, exist_ok=True, mode=0o700)
        # The data check decodes each frame. The examples wait on disk until shards are written.
        with (
            filelock.FileLock(builder_directory / f"{contents.source_digest}.lock"),
            DiskBackedDict[Example](directory) as decoded,
        ):
            self._configure_for_contents(source, contents, decoded)
            self._run_data_check(source, directory)
            for stale in (
                *directory.glob("incomplete*"),
                *builder_directory.glob(f"{contents.source_digest}_*"),
            ):
                if not stale.name.startswith(f"{contents.source_digest}_{contents.content_digest}"):
                    shutil.rmtree(stale)
            super().download_and_prepare(
                download_dir=download_dir, download_config=download_config, **options
            )

    def as_data_source(self, *arguments: Any, **options: Any) -> Any:
        """Opens the data set, after preparing it again if its source has changed.

        Args:
            *arguments: Passed to TFDS's `as_data_source`. The first is the split.
            **options: Passed likewise.

        Returns:
            The split's data source, or a dictionary of all splits. Each example has `image` (uint16
                [H, W]), `mask` (bool [H, W]), `spacing_mm` (rows, columns; 0 if unknown), `name`,
                `patient` and `sequence`.

        Raises:
            UserError: If the source fails the data check.
        """
        self.download_and_prepare()
        return self.get_prepared_source(*arguments, **options)

    def get_prepared_source(self, *arguments: Any, **options: Any) -> Any:
        """Like `as_data_source`, but without checking whether the source has changed."""
        return super().as_data_source(*arguments, **options)

    @property
    def report_path(self) -> Path:
        """The report of the last data check."""
        return Path(self.data_dir).parent / "report.html"

    @property
    def duplicate_groups(self) -> list[list[int]]:
        """Each group of records that show the same picture, as indices."""
        groups: list[list[int]] = read_json(self.report_path.with_name("notes.json"))["repeats"]
        return groups

    def _configure_for_contents(
        self, source: Path, contents: SourceContents, decoded: DiskBackedDict[Example]
    ) -> None:
        """Names the builder config after `contents`.

        TFDS derives its paths only in `__init__`, so this calls it again, as TFDS's unpickling
        does.
        """
        state = self._original_state | {"manual_dir": source}
        state["config"] = tfds.core.BuilderConfig(contents.name)
        FramesBuilder.__init__(self, **state)
        self.contents, self._decoded = contents, decoded

    def _create_builder_config(self, builder_config: Any, version: Any) -> Any:
        return builder_config  # TFDS would warn that it is not among a fixed list

    def _run_data_check(self, source: Path, directory: Path) -> None:
        """Runs the data check, unless this version of the readers has already passed the data."""
        notes_path, records = directory / "notes.json", self.contents.records
        is_current = (
            notes_path.exists() and read_json(notes_path).get("readers") == _READERS_VERSION
        )
        if self.contents.problems or not (is_current and self.is_prepared()):
            report = check_frames(
                records, self.create_loader(self._layout), self._decoded.__setitem__
            )
            report.problems[:0] = self.contents.problems
            write_report(self.report_path, records, report, self.SCORING)
            if report.problems:
                raise make_data_check_error(source, report.problems, self.report_path)
            if self.is_prepared() and not self._matches_decoded_frames():
                shutil.rmtree(self.data_dir)
                self._configure_for_contents(source, self.contents, self._decoded)
            results = {"notes": report.notes, "repeats": report.duplicate_groups}
            write_json(notes_path, {**results, "readers": _READERS_VERSION})
        _log_notes(notes_path)

    def _matches_decoded_frames(self) -> bool:
        """Whether a data set from an earlier release equals what today's readers give."""
        sources = (self.get_prepared_source(split) for split in SPLITS if split in self.info.splits)
        stored = (source[index] for source in sources for index in range(len(source)))
        decoded = (
            self.encode_example(self._decoded[index]) for index in range(len(self.contents.records))
        )
        return all(
            np.array_equal(old[name], new[name])
            for old, new in zip(stored, decoded, strict=True)
            for name in ("image", "mask", "spacing_mm")
        )

    @classmethod
    def create_loader(cls, layout: str) -> FrameLoader:
        """Returns the frame loader for this builder's modality."""
        return FrameLoader(cls.MODALITY)

    @classmethod
    def encode_example(cls, example: Example) -> dict[str, Any]:
        """Converts an example to this data set's features."""
        return {
            "image": example.image.astype(np.uint16),
            "mask": example.mask,
            "spacing_mm": np.array(example.spacing_mm or (0, 0), np.float64),
            **{field: getattr(example, field) for field in _TEXT_FIELDS},
        }

    @classmethod
    def decode_example(cls, features: dict[str, Any]) -> Example:
        """The inverse of `encode_example`."""
        rows_mm, columns_mm = features["spacing_mm"].tolist()
        return Example(
            features["image"],
            features["mask"],
            spacing_mm=(rows_mm, columns_mm) if rows_mm else None,
            **{field: features[field].decode() for field in _TEXT_FIELDS},
        )

    def _info(self) -> tfds.core.DatasetInfo:
        tensor = functools.partial(tfds.features.Tensor, encoding="bytes")
        features = {
            "image": tensor(shape=(None, None), dtype=np.uint16, doc="Grey"),
            "mask": tensor(shape=(None, None), dtype=np.bool_),
            "spacing_mm": tensor(shape=(2,), dtype=np.float64, doc="Rows, columns; 0 if unknown"),
            **{field: tfds.features.Text() for field in _TEXT_FIELDS},
            **self.EXTRA_FEATURES,
        }
        return tfds.core.DatasetInfo(
            builder=self, description=self.__doc__, features=tfds.features.FeaturesDict(features)
        )

    def _shard_iterators_per_split(self, dl_manager: Any) -> dict[str, list[Callable[[], Any]]]:
        def generate_examples(indices: list[int]) -> Iterator[tuple[int, dict[str, Any]]]:
            for key, index in enumerate(indices):
                features = self.encode_example(self._decoded[index])
                yield key, features
                features.clear()  # it is written by now, but TFDS keeps it to count the shard

        shards: dict[str, list[Callable[[], Any]]] = {}
        for split in SPLITS:
            indices = [
                index
                for index, labeled_frame in enumerate(self.contents.records)
                if labeled_frame.split == split
            ]
            for start in range(0, len(indices), FRAMES_PER_SHARD):
                shard = functools.partial(
                    generate_examples, indices[start : start + FRAMES_PER_SHARD]
                )
                shards.setdefault(split, []).append(shard)
        return shards
