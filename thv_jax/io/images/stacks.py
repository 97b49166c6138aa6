"""Opens TIFF stacks, animations and videos as sequences."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image
from PIL import ImageSequence as PillowFrames

from thv_jax.errors import UserError
from thv_jax.io import video
from thv_jax.io.images import tiff
from thv_jax.io.images.image_files import convert_to_array
from thv_jax.io.limits import validate_size
from thv_jax.io.sequence import Header, ImageSequence, Loader, make_frame_names

TIFF_SUFFIXES = frozenset({".tif", ".tiff", ".oct"})
STACK_SUFFIXES = TIFF_SUFFIXES | video.VIDEO_SUFFIXES | {".gif"}

# Yields a read function for each frame. Each must be called before the iterator advances.
_Readers = Callable[[], Iterator[Callable[[], np.ndarray]]]
_OpenedStack = tuple[tuple[int, int], int, Header, _Readers]  # shape, frame count, header, readers


def _make_unreadable_error(path: Path, cause: object) -> UserError:
    cause = "it is empty" if path.stat().st_size == 0 else cause
    return UserError(
        f"{path} cannot be read as {path.suffix[1:].upper()} ({cause}). Export or copy it again."
    )


def _open_tiff(path: Path, apply_palette: bool) -> _OpenedStack:
    layout = tiff.read_layout(path)
    readers = functools.partial(tiff.iterate_readers, path, layout, apply_palette)
    return layout.shape, len(layout), layout.header, readers


def _open_video(path: Path) -> _OpenedStack:
    layout = video.read_layout(path)
    readers = functools.partial(video.iterate_readers, path, layout)
    return layout.shape, len(layout.decoded_indices), layout.header, readers


def _open_animation(path: Path, apply_palette: bool) -> _OpenedStack:
    with Image.open(path) as animation:
        shape, frame_count = (animation.height, animation.width), getattr(animation, "n_frames", 1)
        validate_size(path, *shape, frame_count)
        delays_ms = [frame.info.get("duration", 0) for frame in PillowFrames.Iterator(animation)]
    times = tuple((np.cumsum([0, *delays_ms[:-1]]) / 1000).tolist()) if all(delays_ms) else None

    def read_frame(animation: Image.Image, index: int) -> np.ndarray:
        animation.seek(index)
        return convert_to_array(animation, apply_palette)

    def iterate_readers() -> Iterator[Callable[[], np.ndarray]]:
        with Image.open(path) as animation:
            yield from (
                functools.partial(read_frame, animation, index) for index in range(frame_count)
            )

    return shape, frame_count, Header(frame_times_s=times), iterate_readers


def _return_or_raise(outcome: np.ndarray | UserError) -> np.ndarray:
    if isinstance(outcome, UserError):
        raise outcome
    return outcome


def open_stack(path: Path, apply_palette: bool = True) -> ImageSequence:
    """Opens a file of one or more frames. Rejects one that exceeds the size limits.

    Without `apply_palette`, a palette image gives its indices.
    """
    try:
        if path.suffix.lower() in TIFF_SUFFIXES:
            shape, frame_count, header, iterate_readers = _open_tiff(path, apply_palette)
        elif path.suffix.lower() in video.VIDEO_SUFFIXES:
            shape, frame_count, header, iterate_readers = _open_video(path)
        else:
            shape, frame_count, header, iterate_readers = _open_animation(path, apply_palette)
    except UserError, MemoryError:
        raise
    except Exception as error:  # each library raises its own kind of error
        raise _make_unreadable_error(path, getattr(error, "strerror", None) or error) from error
    if frame_count < 1:
        raise _make_unreadable_error(path, "it has no frames")
    validate_size(path, *shape, frame_count)

    def iterate_loaders() -> Iterator[Loader]:
        """Reads each frame eagerly, and defers its error until its loader is called."""
        for number, read in enumerate(iterate_readers(), 1):
            outcome: np.ndarray | UserError
            try:
                outcome = read()
            except MemoryError:
                raise
            except Exception:  # each library raises its own kind of error
                outcome = _make_unreadable_error(
                    path, f"frame {number} of {frame_count} is damaged or missing"
                )
            yield functools.partial(_return_or_raise, outcome)

    return ImageSequence(path, make_frame_names(frame_count), iterate_loaders, header, shape=shape)
