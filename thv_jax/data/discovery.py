"""Lists the labelled frames in a source, which is a manifest or a tree of directories."""

import dataclasses
import functools
import re
from collections.abc import Callable
from pathlib import Path

from thv_jax.data.label_directories import read_label_directories
from thv_jax.data.labeled_frame import LabeledFrame
from thv_jax.data.manifests import read_manifest
from thv_jax.errors import UserError
from thv_jax.io.images.image_files import IMAGE_SUFFIXES, list_images
from thv_jax.io.images.stacks import TIFF_SUFFIXES
from thv_jax.io.inputs import open_sequence
from thv_jax.io.labels.reader import LabelReader, make_label_opener, parse_frame_numbers
from thv_jax.io.modality import Modality
from thv_jax.io.sequence import ImageSequence

_CVAT_NAME = re.compile(r"frame_\d{6}")  # it counts from 0, whatever the images are called


def _pair_by_name(
    sample: LabeledFrame, images: ImageSequence, label: LabelReader
) -> list[LabeledFrame]:
    """Pairs a directory of labels with a directory of images by name.

    Returns [] if a label has no image of its name, or if frame numbers give the same pairs.
    """
    frame_numbers = {
        name.casefold(): frame_number for frame_number, name in enumerate(images.frame_names, 1)
    }
    files = list_images(sample.label) if sample.label.is_dir() and sample.frame is None else []
    pairs = {file: frame_numbers.get(file.stem.casefold(), 0) for file in files}
    if not (images.frame_files and all(pairs.values())) or all(
        label.get_frame_number(file) == frame_number for file, frame_number in pairs.items()
    ):
        return []
    return [
        dataclasses.replace(
            sample,
            image=images.frame_files[frame_number - 1],
            label=file,
            frame=frame_number if sample.struts else None,
        )
        for file, frame_number in pairs.items()
    ]


def _resolve_label_frames(
    sample: LabeledFrame, cine: ImageSequence, label: LabelReader
) -> list[int] | None:
    """Returns the 1-based frame of each file in a mask directory, or None if unnumbered."""
    numbers = parse_frame_numbers(label.names) if sample.label.is_dir() and label.names else None
    if not numbers:
        return None
    if (index_base := sample.label_index_base) is not None:
        return [number + 1 - index_base for number in numbers]
    indices = {name.casefold(): index for index, name in enumerate(cine.frame_names)}
    if 0 not in numbers and all(name.casefold() in indices for name in label.names):
        return [indices[name.casefold()] + 1 for name in label.names]  # named as `segment` does
    if cine.frame_files and not cine.header.dicom and not _CVAT_NAME.fullmatch(label.names[0]):
        image_numbers = parse_frame_numbers(cine.frame_names) or []
        if set(numbers) <= set(image_numbers):
            return [image_numbers.index(number) + 1 for number in numbers]
    if 0 in numbers or max(numbers) >= len(cine):
        return [number + (0 in numbers) for number in numbers]
    raise UserError(
        f"The names in {sample.label} do not show whether they count from 0 or from 1: "
        f"{label.names[0]} may label frame {numbers[0] + 1} or frame {numbers[0]} of "
        f"{sample.image}. Give the index base in a manifest column label_index_base: 0 (as CVAT "
        "counts) or 1."
    )


def _expand_row(
    sample: LabeledFrame,
    open_cine: Callable[[Path], ImageSequence],
    open_labels: Callable[[Path], LabelReader],
) -> list[LabeledFrame]:
    """Returns one row's records. A cine without a frame expands to all its labelled frames."""
    for path in filter(None, (sample.image, sample.label, sample.struts)):
        if not path.exists():
            raise UserError(f"{path} does not exist. Check its path in the manifest.")
    is_single_image = sample.image.suffix.lower() in IMAGE_SUFFIXES - TIFF_SUFFIXES
    if is_single_image or len(open_cine(sample.image)) == 1:
        return [sample]
    frame_count, label = len(open_cine(sample.image)), open_labels(sample.label)
    if sample.label_index_base is None and (
        paired := _pair_by_name(sample, open_cine(sample.image), label)
    ):
        return paired
    label_frames = _resolve_label_frames(sample, open_cine(sample.image), label) or label.frames
    frames = label_frames if sample.frame is None else [sample.frame]
    if label.is_matched_by_order and len(label.frames) != frame_count:
        raise UserError(
            f"{sample.image} has {frame_count} frames and {sample.label} has {len(label.frames)}. "
            "Save a label for each, or number them."
        )
    for frame in frames:
        if frame is None:
            raise UserError(
                f"{sample.label} does not say which frame of {sample.image} it labels. Fill in "
                "the frame column."
            )
        if not 1 <= frame <= frame_count:
            raise UserError(f"{sample.image} has no frame {frame}. Count from 1 to {frame_count}.")
    records = [dataclasses.replace(sample, frame=frame, in_stack=True) for frame in frames]
    if label_frames == label.frames:
        return records
    # `LabelReader` would count otherwise, so each record names its own file.
    files = dict(zip(label_frames, label.files, strict=True))
    if sample.frame and sample.frame not in files:
        raise UserError(f"{sample.label} has no label for frame={sample.frame}. Check that column.")
    return [dataclasses.replace(sample, label=files[sample.frame]) for sample in records]


def list_labelled_frames(source: Path, modality: Modality) -> tuple[list[LabeledFrame], list[str]]:
    """Returns the records of a manifest or directory, and a message for each problem in it."""
    if (source / "manifest.csv").is_file():
        source /= "manifest.csv"
    problems: list[str] = []
    if source.is_file():
        rows = list(read_manifest(source, problems))
    elif source.is_dir():
        rows = list(read_label_directories(source, problems))
    else:
        raise UserError(
            f"{source} does not exist. Give a manifest or a directory as --config.data.source."
        )
    if not rows and not problems:
        raise UserError(
            f"{source} holds no labelled frames. Use PATIENT/SEQUENCE/images and masks, or a "
            "manifest."
        )

    records: list[LabeledFrame] = []
    open_cine = functools.cache(lambda path: open_sequence(path, modality))
    open_labels = make_label_opener()
    spellings: dict[str, str] = {}  # "P1" and "p1" are one patient
    for row in rows:
        row = dataclasses.replace(
            row, patient=spellings.setdefault(row.patient.casefold(), row.patient)
        )
        try:
            records += _expand_row(row, open_cine, open_labels)
        except UserError as error:
            problems.append(str(error))
    return records, problems
