"""Finds and opens the sequences at the paths that a user gives. Every command reads through it."""

import dataclasses
import logging
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from thv_jax.errors import UserError, convert_to_user_error
from thv_jax.io.files import get_output_manifest_path
from thv_jax.io.images import stacks
from thv_jax.io.images.directories import ImageFile, describe_image_file, open_image_files
from thv_jax.io.images.image_files import IMAGE_SUFFIXES, list_directory
from thv_jax.io.limits import MAX_SPACING_MM, MIN_FRAME_SPACING_MM
from thv_jax.io.modality import Modality, parse_modality
from thv_jax.io.sequence import ImageSequence, NotAnImageError

LABEL_DIRECTORY_NAMES = ("masks", "labels")
_NON_DICOM_SUFFIXES = IMAGE_SUFFIXES | stacks.STACK_SUFFIXES
KNOWN_SUFFIXES = _NON_DICOM_SUFFIXES | {".dcm", ".dicom", ".ima"}

_log = logging.getLogger(__name__)


class BadInputError(UserError):
    """An input file or directory at `path` cannot be read."""

    def __init__(self, path: Path, message: object) -> None:
        super().__init__(str(message))
        self.path = path


def strip_known_suffix(path: Path) -> str:
    """Returns the name without a known suffix. A DICOM file named by its UID keeps its dots."""
    return path.stem if path.suffix.lower() in KNOWN_SUFFIXES and not path.is_dir() else path.name


def _drop_impossible_spacing(sequence: ImageSequence, modality: Modality) -> ImageSequence:
    """Removes a pixel spacing or frame spacing that is impossible for `modality`."""
    header, shape = sequence.header, sequence.shape or (0, 0)
    if cause := header.spacing_mm and modality.explain_impossible_spacing(header.spacing_mm, shape):
        header = header.replace_spacing(None, f"the file's {cause}")
    frame_spacing_mm = header.frame_spacing_mm
    if (
        modality is Modality.OCT
        and frame_spacing_mm
        and not MIN_FRAME_SPACING_MM <= frame_spacing_mm <= MAX_SPACING_MM
    ):
        _log.warning(
            "%s puts its frames %.3g mm apart, which no pullback does. That is ignored.",
            sequence.path,
            frame_spacing_mm,
        )
        header = dataclasses.replace(header, frame_spacing_mm=None)
    return dataclasses.replace(sequence, header=header)


def _open_file(path: Path, modality: Modality, is_named: bool = True) -> ImageSequence:
    if not path.exists():
        raise UserError(f"{path} does not exist. Check the path.")
    if not path.is_file() or path.stat().st_size == 0:
        raise UserError(f"{path} is empty. Export or copy it again.")
    if (image_file := describe_image_file(path)) and image_file.shape:
        return open_image_files(path, [image_file])
    if path.suffix.lower() in _NON_DICOM_SUFFIXES:
        return stacks.open_stack(path)

    from thv_jax.io.dicom import (
        reader,  # pydicom is slow to import, and simulation has no need of it
    )

    if not reader.is_dicom(path):
        error_type = UserError if path.suffix.lower() in KNOWN_SUFFIXES else NotAnImageError
        raise error_type(
            f"{path} is not DICOM, and its suffix is not that of an image, a TIFF stack or a "
            f"video. Export it as DICOM or as one of {', '.join(sorted(_NON_DICOM_SUFFIXES))}."
            if error_type is UserError or is_named
            else f"{path} is not DICOM, an image, a TIFF stack or a video."
        )
    return reader.open_dicom(path, modality)


def open_sequence(path: str | Path, modality: Modality | str) -> ImageSequence:
    """Opens one file, the images directly in a directory, or the only sequence under it.

    Args:
        path: A DICOM file, image, TIFF stack, video or directory.
        modality: The expected `Modality`, or a built-in task: "valve", "vessel" or "lumen".

    Returns:
        A lazily decoded sequence. Iteration yields grey [H, W] or RGB [H, W, 3] frames.
        `header.spacing_mm` is the (row, column) spacing in mm, or None if it is unknown.

    Raises:
        UserError: If `path` is missing, damaged, too large or of another modality, or holds
            several sequences. A damaged frame raises it during iteration.
    """
    path, modality = Path(path), parse_modality(modality)
    if not path.is_dir():
        return _drop_impossible_spacing(_open_file(path, modality), modality)
    if image_files := list(filter(None, map(describe_image_file, list_directory(path)))):
        return _drop_impossible_spacing(open_image_files(path, image_files), modality)
    first, *others = find_sequences([path], modality)
    if isinstance(first, UserError):
        raise first
    if others:
        raise UserError(f"{path} holds {1 + len(others)} sequences. Name one of them.")
    return first


def iterate_source_candidates(
    path: Path, series_files: Sequence[Path], modality: Modality
) -> Iterator[ImageSequence]:
    """Yields the sequences that a stored `path` may refer to, the most probable first.

    A series' path is its first file or its directory. Release 0.4.0 stored no `series_files`.
    """
    if series_files:
        candidates = find_sequences(series_files, modality)
    elif path.is_dir() and not any(map(describe_image_file, list_directory(path))):
        candidates = find_sequences([path], modality)
    else:
        yield (sequence := open_sequence(path, modality))
        is_dicom_frame = sequence.header.dicom and len(sequence) == 1
        candidates = find_sequences([path.parent], modality) if is_dicom_frame else []
    yield from (sequence for sequence in candidates if isinstance(sequence, ImageSequence))


def is_result_directory(directory: Path) -> bool:
    """Returns whether `segment` wrote `directory`. Release 0.3.0 wrote no case.json."""
    return (directory / "case.json").exists() or get_output_manifest_path(
        directory, "segment"
    ).exists()


def _walk_directory(directory: Path, visited: set[Path]) -> Iterator[tuple[Path, list[ImageFile]]]:
    """Yields (subdirectory, its image files), and (path, []) for every other file."""
    if directory.resolve() in visited:
        return
    visited.add(directory.resolve())
    entries = {entry: describe_image_file(entry) for entry in list_directory(directory)}
    if image_files := list(filter(None, entries.values())):
        yield directory, image_files
    for entry in (entry for entry, image_file in entries.items() if not image_file):
        if not entry.is_dir():
            yield entry, []
        elif entry.name.lower() not in LABEL_DIRECTORY_NAMES and not is_result_directory(entry):
            yield from _walk_directory(entry, visited)


def find_sequences(
    paths: Iterable[Path], modality: Modality
) -> list[ImageSequence | BadInputError]:
    """Opens every sequence at `paths`. An error for each unreadable input comes first.

    In a directory, files of other types are skipped and logged. Directories of labels and of
    earlier results are skipped silently.
    """
    errors: list[BadInputError] = []
    sequences_by_path: dict[Path, ImageSequence] = {}
    named_paths = dict.fromkeys(paths)
    for path in named_paths:
        result_count = 0
        for candidate, image_files in (
            _walk_directory(path, set()) if path.is_dir() else [(path, [])]
        ):
            try:
                sequence = (
                    open_image_files(candidate, image_files)
                    if image_files
                    else _open_file(candidate, modality, is_named=candidate == path)
                )
                sequences_by_path.setdefault(
                    candidate.resolve(), _drop_impossible_spacing(sequence, modality)
                )
            except (UserError, OSError) as error:
                if isinstance(error, NotAnImageError) and candidate != path:
                    _log.info("Skipped: %s", error)
                    continue
                errors.append(BadInputError(candidate, convert_to_user_error(error)))
            result_count += 1
        if not result_count:
            errors.append(_make_no_input_error(path, modality))
    sequences = list(sequences_by_path.values())
    if sum(sequence.header.dicom for sequence in sequences) > 1:
        from thv_jax.io.dicom.series import join_series

        merged_series = join_series(sequences, modality, named_paths.keys())
        sequences = [_drop_impossible_spacing(sequence, modality) for sequence in merged_series]
    accepted = []
    for sequence in sequences:
        if sequence.header.screenshot and len(sequence) == 1 and sequence.path not in named_paths:
            _log.info("Skipped: %s is a screenshot. Name it alone to use it.", sequence.path)
        else:
            accepted.append(sequence)
            for warning in sequence.header.warnings:
                _log.warning("%s: %s", sequence.path, warning)
    return [*errors, *accepted] or [_make_no_input_error(path, modality) for path in named_paths]


def _make_no_input_error(path: Path, modality: Modality) -> BadInputError:
    return BadInputError(
        path,
        f"{path} holds nothing that an {modality.value} model can read. "
        "Check the path and --model.",
    )
