"""Reads records from image directories and their sibling mask directories."""

from collections.abc import Iterator
from pathlib import Path

from thv_jax.data.labeled_frame import SPLIT_NAMES, LabeledFrame
from thv_jax.errors import UserError
from thv_jax.io.images.image_files import IMAGE_SUFFIXES, list_directory
from thv_jax.io.inputs import KNOWN_SUFFIXES, LABEL_DIRECTORY_NAMES, strip_known_suffix
from thv_jax.io.labels.reader import LABEL_SUFFIXES

_IMAGE_DIRECTORY_NAMES = ("images", "frames")


def _find_directory_pairs(directory: Path) -> Iterator[tuple[Path, Path]]:
    """Yields each `images` directory with its sibling `masks` directory."""
    subdirectories = {
        entry.name.lower(): entry for entry in list_directory(directory) if entry.is_dir()
    }
    images = next(
        (subdirectories[name] for name in _IMAGE_DIRECTORY_NAMES if name in subdirectories), None
    )
    if images:
        labels = (subdirectories[name] for name in LABEL_DIRECTORY_NAMES if name in subdirectories)
        yield images, next(labels, directory / "masks")
    else:
        for child in subdirectories.values():
            yield from _find_directory_pairs(child)


def _pair_files(
    images: Path, labels: Path, parent_names: tuple[str, ...], problems: list[str]
) -> Iterator[LabeledFrame]:
    """Pairs two directories' entries by name. `parent_names` is their path within the source."""
    entries = list_directory(labels) if labels.is_dir() else []
    labels_by_name = {
        (
            entry.stem if entry.suffix.lower() in LABEL_SUFFIXES else strip_known_suffix(entry)
        ).casefold(): entry
        for entry in entries
    }
    for image in list_directory(images):
        name = strip_known_suffix(image).casefold()
        if image.is_dir():
            yield from _pair_files(
                image,
                labels_by_name.get(name, labels / image.name),
                (*parent_names, image.name),
                problems,
            )
        elif image.suffix.lower() not in KNOWN_SUFFIXES and image.suffix[1:].isalpha():
            continue  # notes and the like; a DICOM file may have no suffix, or a number as one
        elif name not in labels_by_name:
            problems.append(
                f"{image} has no mask of the same name in {labels}. Add one, or remove the image."
            )
        else:
            split = SPLIT_NAMES.get(parent_names[0].lower(), "") if parent_names else ""
            names = parent_names[1:] if split else parent_names
            if not names:
                raise UserError(
                    f"{images} is not in a patient's directory, so patients cannot be kept apart. "
                    "Use PATIENT/SEQUENCE/images and masks, or a manifest."
                )
            names += () if image.suffix.lower() in IMAGE_SUFFIXES else (strip_known_suffix(image),)
            yield LabeledFrame(image, labels_by_name[name], names[0], "/".join(names), split=split)


def read_label_directories(source: Path, problems: list[str]) -> Iterator[LabeledFrame]:
    """Yields a record for each image with a mask. Other images add a message to `problems`."""
    for images, labels in _find_directory_pairs(source):
        yield from _pair_files(images, labels, images.parent.relative_to(source).parts, problems)
