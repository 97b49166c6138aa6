"""Drops duplicate DICOM instances, and joins a series that was saved with one frame per file."""

import collections
import dataclasses
import functools
import hashlib
import itertools
import logging
from collections.abc import Callable, Collection, Hashable, Iterator
from pathlib import Path

import numpy as np
from pydicom import valuerep

from thv_jax.errors import UserError
from thv_jax.io.dicom import oct, pixels, reader, xray
from thv_jax.io.dicom.attributes import (
    Attributes,
    MalformedAttributeError,
    list_frame_attributes,
    warn_if_malformed,
)
from thv_jax.io.images import numbering
from thv_jax.io.limits import validate_size
from thv_jax.io.modality import Modality
from thv_jax.io.sequence import ImageSequence, Loader, make_frame_names

_MAX_FRAME_GAP_S = 5.0  # a longer gap between two frames starts a new acquisition

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, eq=False)
class _Instance:
    """A DICOM file, which may be one frame of a series or a duplicate of another file."""

    sequence: ImageSequence
    attributes: Attributes
    transfer_syntax: str
    number: float | None  # InstanceNumber
    time_s: float  # AcquisitionTime in seconds after midnight, or NaN
    warnings: tuple[str, ...]

    @property
    def series_key(self) -> Hashable:
        """Equal for the frames of one sequence: the same series, view and zoom."""
        header, series_uid = self.sequence.header, self.attributes.get_text("SeriesInstanceUID")
        if (
            len(self.sequence) > 1
            or not series_uid
            or "SCREEN" in self.attributes.get_text("ImageType")
        ):
            return self.sequence.path
        return (
            series_uid,
            self.sequence.shape,
            header.patient_check,
            header.spacing_mm and tuple(f"{mm:.3g}" for mm in header.spacing_mm),
            header.c_arm_deg and tuple(map(round, header.c_arm_deg)),
        )

    @functools.cached_property
    def pixel_digest(self) -> bytes | None:
        """A hash of the decoded frames, or None if one cannot be decoded."""
        digest = hashlib.sha256()
        try:
            for load in self.sequence.loaders():
                digest.update(np.ascontiguousarray(load()))
        except UserError:
            return None
        return digest.digest()


def _read_acquisition_time_s(attributes: Attributes) -> float:
    if not (text := attributes.get_text("AcquisitionTime")):
        return np.nan
    try:
        time = valuerep.TM(text.replace(":", ""))  # ACR-NEMA wrote HH:MM:SS
    except ValueError as error:
        raise MalformedAttributeError("AcquisitionTime", "a time") from error
    return 3600 * time.hour + 60 * time.minute + time.second + time.microsecond / 1e6


def _read_instance(sequence: ImageSequence) -> _Instance:
    warnings, number, time_s = list(sequence.header.warnings), None, np.nan
    with reader.open_header_file(sequence.path) as file:
        dataset = reader.read_attributes(file)
        attributes = list_frame_attributes(dataset, 1)[0]
        with warn_if_malformed(warnings, "frame order"):
            number = attributes.get_number("InstanceNumber")
        with warn_if_malformed(warnings, "frame times"):
            time_s = _read_acquisition_time_s(attributes)
    syntax = dataset.file_meta.TransferSyntaxUID
    return _Instance(sequence, attributes, syntax, number, time_s, tuple(warnings))


def _drop_duplicates(instances: list[_Instance]) -> list[_Instance]:
    """Keeps one file for each SOPInstanceUID, a lossless one if there is a choice.

    Anonymisers may give different images one UID, or one image two. So the pixels must be equal
    too, unless a lossy copy has changed them, and equal pixels with one InstanceNumber suffice.
    """
    uid_counts = collections.Counter(i.attributes.get_text("SOPInstanceUID") for i in instances)
    number_counts = collections.Counter((i.series_key, i.number) for i in instances)
    previous_digests: set[Hashable] = set()
    lossless: set[Hashable] = set()
    duplicates = set()
    for instance in sorted(instances, key=lambda i: i.transfer_syntax in pixels.LOSSY_SYNTAXES):
        instance_uid, keys = instance.attributes.get_text("SOPInstanceUID"), list[Hashable]()
        if instance_uid and uid_counts[instance_uid] > 1:
            header = instance.sequence.header
            calibration = header.spacing_mm, header.frame_spacing_mm, header.patient_check
            identity = instance_uid, instance.number, len(instance.sequence), calibration
            if instance.transfer_syntax not in pixels.LOSSY_SYNTAXES:
                lossless.add(identity)
            elif identity in lossless:
                duplicates.add(instance)
            keys.append((instance_uid, calibration))
        if instance.number is not None and number_counts[instance.series_key, instance.number] > 1:
            keys.append((instance.series_key, instance.number))
        digests = {(key, instance.pixel_digest) for key in keys if instance.pixel_digest}
        if digests & previous_digests:
            duplicates.add(instance)
        previous_digests |= digests
    if duplicates:
        directory = instances[0].sequence.path.parent
        _log.info("Skipped: %d duplicate DICOM instance(s) in %s.", len(duplicates), directory)
    return [instance for instance in instances if instance not in duplicates]


def _split_into_acquisitions(instances: list[_Instance]) -> list[numbering.Acquisition]:
    """Orders the files by InstanceNumber, or else by name, and splits them at time gaps."""
    numbers = [instance.number for instance in instances]
    number_index_pairs = sorted(
        (int(number), i) for i, number in enumerate(numbers) if number is not None
    )
    if len({number for number, _ in number_index_pairs}) == len(instances):
        acquisitions = [[(index, number) for number, index in number_index_pairs]]
    else:
        names = [instance.sequence.path.name for instance in instances]
        acquisitions = numbering.group_into_acquisitions(names, [None] * len(instances))
    parts = []
    for acquisition in acquisitions:
        pauses = np.diff([instances[index].time_s for index, _ in acquisition]) > _MAX_FRAME_GAP_S
        cuts = [0, *(np.flatnonzero(pauses) + 1), len(acquisition)]
        parts += [acquisition[start:stop] for start, stop in itertools.pairwise(cuts)]
    return parts


def _join_instances(
    instances: list[_Instance], modality: Modality, use_directory: bool
) -> ImageSequence:
    validate_size(instances[0].sequence.path.parent, 0, 0, len(instances))
    acquisitions = _split_into_acquisitions(instances)
    instances = [instances[index] for acquisition in acquisitions for index, _ in acquisition]
    images, first = [instance.sequence for instance in instances], instances[0].sequence
    positions = numbering.compute_frame_positions(acquisitions)
    warnings = [warning for instance in instances for warning in instance.warnings]
    header = dataclasses.replace(
        first.header,
        scans=first.header.scans and tuple(s for image in images for s in image.header.scans or ()),
        screenshot=False,
        run_starts=numbering.compute_start_indices(acquisitions),
        frame_places=positions,
        frame_times_s=None,
    )
    if modality is Modality.OCT and not positions and len(acquisitions) == 1:
        with warn_if_malformed(warnings, "frame spacing"):
            header = oct.add_pullback_motion(
                header, [instance.attributes for instance in instances]
            )
    elif modality is Modality.XRAY:
        times = np.array([instance.time_s for instance in instances]) - instances[0].time_s
        if not (np.diff(times) > 0).all():
            step_s = None
            with warn_if_malformed(warnings, "frame times"):
                step_s = xray.read_frame_interval_s(instances[0].attributes)
            times = np.array(positions or range(len(instances))) * (step_s or np.nan)
        if np.isfinite(times).all():
            header = dataclasses.replace(header, frame_times_s=tuple(times.tolist()))

    def iterate_loaders() -> Iterator[Loader]:
        return (next(image.loaders()) for image in images)

    # Files may have different malformed values, so only the first warning of each kind is kept.
    warnings_by_kind = {warning.split(":")[0]: warning for warning in reversed(warnings)}
    return ImageSequence(
        first.path.parent if use_directory else first.path,
        make_frame_names(len(images)),
        iterate_loaders,
        dataclasses.replace(header, warnings=tuple(warnings_by_kind.values())),
        frame_files=tuple(image.path for image in images),
        shape=first.shape,
    )


def _group_instances[Key](
    instances: list[_Instance], get_key: Callable[[_Instance], Key]
) -> list[list[_Instance]]:
    groups: dict[Key, list[_Instance]] = collections.defaultdict(list)
    for instance in instances:
        groups[get_key(instance)].append(instance)
    return list(groups.values())


def _get_directory(instance: _Instance) -> Path:
    return instance.sequence.path.parent


def _split_copies(series: list[_Instance]) -> list[list[_Instance]]:
    """Splits a series by directory, unless it has one study and unique InstanceNumbers."""
    numbers = {instance.number for instance in series} - {None}
    study_uids = {instance.attributes.get_text("StudyInstanceUID") for instance in series}
    is_one_series = len(numbers) == len(series) and len(study_uids) == 1
    return [series] if is_one_series else _group_instances(series, _get_directory)


def join_series(
    sequences: list[ImageSequence], modality: Modality, named_paths: Collection[Path]
) -> list[ImageSequence]:
    """Replaces the single-frame DICOM files of each series with one sequence.

    Duplicates within a directory are dropped, except for a cine that is among `named_paths`. A
    series has its directory's path if nothing else is read from there, and else its first file's.
    """
    instances = [
        _read_instance(sequence)
        for sequence in sequences
        if sequence.header.dicom and (len(sequence) == 1 or sequence.path not in named_paths)
    ]
    replaced_paths = {instance.sequence.path for instance in instances}
    unique = [
        i for group in _group_instances(instances, _get_directory) for i in _drop_duplicates(group)
    ]
    groups = {
        group[0].sequence.path: group
        for series in _group_instances(unique, lambda instance: instance.series_key)
        for group in _split_copies(series)
    }
    sequences = [s for s in sequences if s.path in groups or s.path not in replaced_paths]
    sequence_counts = collections.Counter(
        s.path if s.path.is_dir() else s.path.parent for s in sequences
    )

    def join_group(group: list[_Instance]) -> ImageSequence:
        directory, *other_directories = set(map(_get_directory, group))
        return _join_instances(
            group, modality, not other_directories and sequence_counts[directory] == 1
        )

    return [
        join_group(group) if len(group := groups.get(sequence.path, [])) > 1 else sequence
        for sequence in sequences
    ]
