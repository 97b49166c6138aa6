"""A labelled frame, from a data set or a simulator, and a model's prediction for it."""

import dataclasses
from collections.abc import Iterator
from typing import Protocol

import numpy as np
import tqdm

from thv_jax.io.oct_geometry import OctGeometry

SPLITS = ("train", "validation", "test")
STAGES = ("absent", "crimped", "deploying", "balloon", "expanded", "contrast")


@dataclasses.dataclass(frozen=True)
class Example:
    """A greyscale image [H, W] and its boolean mask [H, W], on the source's pixel grid."""

    image: np.ndarray
    mask: np.ndarray
    name: str
    patient: str
    sequence: str
    spacing_mm: tuple[float, float] | None = None  # between rows, between columns
    stage: str = ""  # angiography only
    geometry: OctGeometry | None = None  # OCT only
    frame_classes: frozenset[str] | None = None  # the true review flags, where known
    # OCT only, if labelled: [n, (revolutions clockwise from the top, radius in px)].
    struts: np.ndarray | None = None


@dataclasses.dataclass(frozen=True)
class Prediction:
    """A frame's predicted mask [H, W], and the model's other outputs."""

    mask: np.ndarray
    probability: np.ndarray | None = None
    radii_px: np.ndarray | None = None
    flags: tuple[str, ...] | None = None
    struts: np.ndarray | None = None  # in the form of `Example.struts`


class Source(Protocol):
    """A random-access data source. The same index always gives the same example."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Example: ...


def iterate_examples(source: Source) -> Iterator[Example]:
    """Yields every example in order, with a progress bar on a terminal."""
    return (source[index] for index in tqdm.trange(len(source), leave=False, disable=None))
