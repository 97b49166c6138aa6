"""Opens a directory of images as a sequence."""

import dataclasses
import functools
from pathlib import Path

import numpy as np

from thv_jax.errors import UserError
from thv_jax.io.images import numbering, stacks
from thv_jax.io.images.image_files import IMAGE_SUFFIXES, read_image, read_image_dimensions
from thv_jax.io.limits import validate_size
from thv_jax.io.sequence import Header, ImageSequence


@dataclasses.dataclass(frozen=True)
class ImageFile:
    """A file that holds one frame, with the metadata that is known before decoding."""

    path: Path
    shape: tuple[int, int] | None = None  # None if it is damaged
    header: Header = dataclasses.field(default_factory=Header)


def describe_image_file(path: Path) -> ImageFile | None:
    """Describes a single-frame file. Returns None for a directory, stack or other file."""
    if path.suffix.lower() not in IMAGE_SUFFIXES or not path.is_file():
        return None
    try:
        if path.suffix.lower() in stacks.TIFF_SUFFIXES:
            stack = stacks.open_stack(path)
            return ImageFile(path, stack.shape, stack.header) if len(stack) == 1 else None
        shape, frame_count = read_image_dimensions(path)
    except UserError:
        return ImageFile(path)  # it keeps its index in the sequence, and fails when read
    return ImageFile(path, shape) if frame_count == 1 else None


def read_image_file(path: Path, apply_palette: bool = True) -> np.ndarray:
    """Reads an `ImageFile`. Without `apply_palette`, a palette image gives its indices."""
    if path.suffix.lower() in stacks.TIFF_SUFFIXES:
        return next(stacks.open_stack(path, apply_palette).loaders())()
    return read_image(path, apply_palette)


def _merge_headers(image_files: list[ImageFile]) -> Header:
    """Returns the header common to all `image_files`, or one with no spacing if they differ."""
    headers = {dataclasses.replace(p.header, frame_times_s=None) for p in image_files if p.shape}
    if len(headers) > 1:
        varies = len({header.spacing_mm for header in headers} - {None}) > 1
        return Header(spacing_source="the pictures' own scales differ", spacing_varies=varies)
    return headers.pop() if headers else Header()


def open_image_files(path: Path, image_files: list[ImageFile]) -> ImageSequence:
    """Opens `image_files` as one sequence, ordered by acquisition and frame number."""
    validate_size(path, 0, 0, len(image_files))
    by_path = {image_file.path: image_file for image_file in image_files}
    files = numbering.drop_copies(list(by_path))
    shapes = [by_path[file].shape for file in files]
    last_shape = next(filter(None, shapes), None)
    # A damaged image is taken to have the size of the one before it.
    shapes = [last_shape := shape or last_shape for shape in shapes]
    names = [file.stem for file in files]
    acquisitions = [
        numbering.convert_to_frame_numbers(acquisition, names)
        for acquisition in numbering.group_into_acquisitions(names, shapes)
    ]
    files = [files[index] for acquisition in acquisitions for index, _ in acquisition]
    has_unique_stems = len({file.stem.casefold() for file in files}) == len(files)
    return ImageSequence(
        path,
        tuple(file.stem if has_unique_stems else file.name for file in files),
        lambda: (functools.partial(read_image_file, file) for file in files),
        dataclasses.replace(
            _merge_headers(image_files),
            frame_places=numbering.compute_frame_positions(acquisitions),
            run_starts=numbering.compute_start_indices(acquisitions),
        ),
        frame_files=tuple(files),
        shape=shapes[0] if len(set(shapes)) == 1 else None,
    )
