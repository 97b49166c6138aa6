"""The simulator interface that training and `thv simulate` use."""

import dataclasses
import re
import zlib
from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np

from thv_jax.data.example import Example


@dataclasses.dataclass(frozen=True)
class SimulatedFrame:
    """A frame of a sequence, with the geometry that produced it."""

    example: Example
    export_image: np.ndarray  # as a console would export it, perhaps in colour
    geometry: dict[str, Any]
    frame_spacing_mm: float | None = None
    struts_px: np.ndarray | None = None  # OCT: [n, (x, y)] in the image


class Simulator(Protocol):
    """An infinite source of labelled patients. Each is a pure function of its index."""

    # Increase this whenever the same index starts to give a different patient. A run records the
    # versions that it was trained on.
    VERSION: int

    def example(self, index: int) -> Example: ...

    def sequence(self, index: int, frames: int) -> Iterator[SimulatedFrame]: ...


def make_patient_rng(seed: int, split: str, index: int) -> np.random.Generator:
    """Returns a patient's random generator. For any seeds, two splits never share a patient."""
    return np.random.default_rng([zlib.crc32(split.encode()), seed, index])


@dataclasses.dataclass(frozen=True)
class SimulatedSource:
    """The first `size` examples of a simulator, as a `Source`."""

    simulator: Simulator
    size: int

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: int) -> Example:
        if not 0 <= index < self.size:
            raise IndexError(index)
        return self.simulator.example(index)


def format_patient_name(task: str, seed: int, index: int) -> str:
    """Returns a simulated patient's name, by which its scores are later marked as simulated."""
    return f"sim_{task}_{seed}_{index + 1:03}"


def is_simulated_patient(name: str) -> bool:
    """Whether a name comes from `format_patient_name`."""
    return bool(re.match(r"sim_\w+_\d+_\d+", name))
