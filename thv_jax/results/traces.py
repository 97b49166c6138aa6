"""A sequence's predictions, from which it is measured and reported without its pixels."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import tqdm

from thv_jax.errors import UserError
from thv_jax.io.frame_store import FrameStore
from thv_jax.io.sequence import Header, ImageSequence, Loader, sanitise_frame
from thv_jax.models.spec import ModelSpec
from thv_jax.models.store import Model
from thv_jax.utils import batching
from thv_jax.utils.threads import map_with_prefetch


@dataclasses.dataclass(frozen=True)
class Provenance:
    """The sequence and the model of some predictions. It has no path or patient identifier."""

    frame_names: tuple[str, ...]
    header: Header  # as read from the file, without the user's overrides
    frames_per_s: float
    spec: ModelSpec
    provenance: dict[str, Any]
    shape: tuple[int, int] | None = None  # rows and columns, if all frames have the same


@dataclasses.dataclass(frozen=True)
class SequencePredictions[FrameTrace]:
    """A small task-specific value for each frame. Masks and previews are in `store`."""

    provenance: Provenance
    frames: tuple[FrameTrace | None, ...]  # None for a frame that could not be read
    store: FrameStore
    errors: tuple[UserError, ...] = ()  # why those frames could not be read


def each_frame[Result](
    sequence: ImageSequence, work: Callable[[int, np.ndarray], Result]
) -> Iterator[Result | UserError]:
    """Maps a function over the frames of a sequence, prefetching on threads.

    Code that depends on the previous frame belongs in the loop that consumes the results.

    Args:
        sequence: The frames to decode.
        work: A thread-safe function of a frame's index, from 0, and its pixels.

    Returns:
        An iterator over each frame's result in order, or the `UserError` from decoding or `work`.
    """
    return _map_in_batches(sequence, 1, work, list)


def each_batch[Item, Result](
    sequence: ImageSequence,
    prepare: Callable[[int, np.ndarray], Item],
    trace: Callable[[list[Item]], Iterable[Result]],
) -> Iterator[Result | UserError]:
    """As `each_frame`, but in batches, so that a network on a GPU gets several frames at once.

    Args:
        sequence: The frames to decode.
        prepare: Maps a frame's index and pixels to an item, or rejects it with a `UserError`.
        trace: Maps a batch's items, which may be none, to one result for each.

    Returns:
        An iterator over each frame's result in order, or the `UserError` that rejected it.
    """
    return _map_in_batches(sequence, batching.get_batch_size(), prepare, trace)


def _map_in_batches[Item, Result](
    sequence: ImageSequence,
    batch_size: int,
    prepare: Callable[[int, np.ndarray], Item],
    predict: Callable[[list[Item]], Iterable[Result]],
) -> Iterator[Result | UserError]:
    def prepare_frame(index: int, load: Loader) -> Item | UserError:
        name = f"Frame {sequence.frame_names[index]} of {sequence.path}"
        try:
            return prepare(index, sanitise_frame(load(), name))
        except UserError as error:
            return error

    def process_batch(batch: list[tuple[int, Loader]]) -> list[Result | UserError]:
        items = list(itertools.starmap(prepare_frame, batch))
        predictions = iter(predict([item for item in items if not isinstance(item, UserError)]))
        return [item if isinstance(item, UserError) else next(predictions) for item in items]

    loaders = enumerate(sequence.loaders())
    batches = iter(lambda: list(itertools.islice(loaders, batch_size)), [])
    results = itertools.chain.from_iterable(map_with_prefetch(process_batch, batches))
    yield from tqdm.tqdm(results, sequence.path.name, len(sequence), leave=False, disable=None)


def collect_predictions[FrameTrace](
    model: Model,
    sequence: ImageSequence,
    results: Iterable[FrameTrace | UserError],
    store: FrameStore,
) -> SequencePredictions[FrameTrace]:
    """Collects one result per frame. Raises the first error if every frame has failed."""
    frames: list[FrameTrace | None] = []
    errors = []
    for result in results:
        if isinstance(result, UserError):
            errors.append(UserError(str(result)))  # its traceback would keep the frame's pixels
        frames.append(None if isinstance(result, UserError) else result)
    if len(errors) == len(frames):
        raise errors[0]
    provenance = {key: value for key, value in model.provenance.items() if key != "patients"}
    origin = Provenance(
        sequence.frame_names,
        sequence.header,
        sequence.frames_per_s,
        model.spec,
        provenance,
        sequence.shape,
    )
    return SequencePredictions(origin, tuple(frames), store, tuple(errors))
