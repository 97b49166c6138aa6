"""Lists a source's labelled frames, and names its data set after a hash of their content."""

import dataclasses
import functools
import hashlib
from collections.abc import Iterable
from pathlib import Path

from thv_jax.data.discovery import list_labelled_frames
from thv_jax.data.example import SPLITS
from thv_jax.data.labeled_frame import LabeledFrame
from thv_jax.data.splits import SplitSettings, assign_splits, check_shared_patients
from thv_jax.errors import UserError
from thv_jax.io.files import compute_file_digest
from thv_jax.io.labels.mask_classes import LabelValue
from thv_jax.io.modality import Modality


@dataclasses.dataclass(frozen=True)
class SourceContents:
    """A source's labelled frames, in the order of the data set's examples."""

    records: list[LabeledFrame]
    problems: list[str]  # those that can be found without reading pixels
    digests: dict[Path, str]  # of each file's content
    source_digest: str  # of the source's path, layout and label values
    content_digest: str  # of the records and their files
    splits_digest: str  # of the records' splits
    fingerprint: str  # identifies the data of a run, and stays the same if the source is moved

    @property
    def name(self) -> str:
        """TFDS reuses whatever it has under a name, so the name depends on every source byte."""
        return f"{self.source_digest}_{self.content_digest}_{self.splits_digest}"


def _compute_digest(parts: Iterable[object]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(repr(part).encode())
    return digest.hexdigest()[:12]


@functools.cache
def _compute_cached_digest(path: Path, stat_key: tuple[int, ...]) -> str:
    """Returns a file's digest, cached because every trial of a sweep needs it.

    `stat_key` includes the file's change time, which any write updates and no program can reset.
    """
    return compute_file_digest(path)


def _compute_path_digest(path: Path) -> str:
    """Returns a digest of a file, or of the files in a directory."""
    paths = [path] if path.is_file() else list(filter(Path.is_file, sorted(path.glob("*"))))
    if all(file.name.startswith(".") or file.name == "DICOMDIR" for file in paths):
        paths += filter(Path.is_file, sorted(path.glob("*/**/*")))  # a study's sequence lies deeper
    statuses = ((file, file.stat()) for file in paths)
    # On Windows the change time is the time of creation, so the modification time counts too.
    stat_keys = (
        (file, (status.st_ino, status.st_size, status.st_ctime_ns, status.st_mtime_ns))
        for file, status in statuses
    )
    return _compute_digest(_compute_cached_digest(file, stat_key) for file, stat_key in stat_keys)


def _set_label_values(
    records: list[LabeledFrame], values: tuple[LabelValue, ...], source: Path
) -> list[LabeledFrame]:
    if any(labeled_frame.label_values not in ((), values) for labeled_frame in records):
        raise UserError(
            f"{source} has a label_values column that names other values than the config. Keep "
            "one of the two."
        )
    return [dataclasses.replace(labeled_frame, label_values=values) for labeled_frame in records]


def read_contents(
    source: Path,
    modality: Modality,
    split_settings: SplitSettings,
    layout: str,
    values: tuple[LabelValue, ...],
) -> SourceContents:
    """Lists a manifest or a directory of labelled frames, and gives each frame its split.

    `values` are the object's pixel values, if the labels have several classes.
    """
    records, problems = list_labelled_frames(source, modality)
    records = _set_label_values(records, values, source) if values else records
    records = assign_splits(
        records,
        split_settings.split_seed,
        split_settings.validation_share,
        split_settings.test_share,
        split_settings.shares_of,
    )
    problems += check_shared_patients(records, split_settings.allow_shared_patients.split(","))
    # A cine is read from its start, so its frames go together and in order.
    image_order = {
        image: index
        for index, image in enumerate(
            dict.fromkeys(labeled_frame.image for labeled_frame in records)
        )
    }
    records.sort(
        key=lambda labeled_frame: (
            SPLITS.index(labeled_frame.split),
            image_order[labeled_frame.image],
            labeled_frame.frame or 0,
        )
    )
    paths = {
        path
        for labeled_frame in records
        for path in (labeled_frame.image, labeled_frame.label, labeled_frame.struts)
        if path
    }
    digests = {path: _compute_path_digest(path) for path in paths}
    source_digest = _compute_digest(
        [source.resolve(), layout, *values]
    )  # each class keeps its own data set
    content_digest = _compute_digest(
        (
            labeled_frame.name,
            labeled_frame.patient,
            labeled_frame.frame,
            labeled_frame.spacing_mm,
            labeled_frame.stage,
            digests[labeled_frame.image],
            digests[labeled_frame.label],
        )
        + labeled_frame.label_values
        + ((digests[labeled_frame.struts],) if labeled_frame.struts else ())
        for labeled_frame in records
    )
    splits_digest = _compute_digest(labeled_frame.split for labeled_frame in records)
    fingerprint = _compute_digest([layout, content_digest, splits_digest])
    return SourceContents(
        records, problems, digests, source_digest, content_digest, splits_digest, fingerprint
    )
