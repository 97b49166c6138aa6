"""Simulated valve data: single frames for training, and whole procedures."""

import dataclasses
from collections.abc import Iterator

import numpy as np
from ml_collections import ConfigDict

from thv_jax.data.example import Example
from thv_jax.data.simulation import SimulatedFrame, format_patient_name, make_patient_rng
from thv_jax.errors import UserError
from thv_jax.utils import settings
from thv_jax.valve.simulator import scene
from thv_jax.valve.simulator.backgrounds import BackgroundImages, list_background_files
from thv_jax.valve.simulator.free_lattices import FREE_FAMILY
from thv_jax.valve.simulator.implants import LATTICE_SAMPLERS, Implant
from thv_jax.valve.simulator.lattice import FAMILIES

FRAME_TIME_S = 1 / 15
# In the order of a procedure, each with its fraction of the frames.
_STAGES = {"absent": 0.1, "crimped": 0.1, "deploying": 0.2, "expanded": 0.4, "contrast": 0.2}
_STAGE_ENDS = np.cumsum(list(_STAGES.values()))
# Oversampling: only balloon-expandable valves are visible when crimped, and half-open arches
# resemble wires.
_EXTRA_CRIMPED_PROBABILITY = 0.24
_EXTRA_DEPLOYING_PROBABILITY = 0.4
_INFLATION_FRACTION = 0.55  # of a balloon's time; for the rest it is held full
# A repeated name is sampled more often. The families nearest to common implants are repeated.
_DEFAULT_FAMILIES = (
    *FAMILIES,
    *("hourglass", "hourglass", "barrel", "open_arch", "open_arch", "hexagonal"),
    *("zigzag",) * 3,
    *(FREE_FAMILY,) * 13,
)


@dataclasses.dataclass(frozen=True)
class ValveSimulatorSettings:
    """The settings under `simulator`. Family names are separated by commas."""

    seed: int = 0
    backgrounds: str = ""  # a directory of real frames without a valve
    families: str = ""  # the families to sample; empty for all but the evaluation families
    excluded_families: str = ""  # removed from `families`

    def resolve_families(self) -> list[str]:
        """The family names to sample uniformly from."""
        included = _parse_families("families", self.families) or _DEFAULT_FAMILIES
        excluded = _parse_families("excluded_families", self.excluded_families)
        if families := [name for name in included if name not in excluded]:
            return families
        raise UserError(
            f"simulator.excluded_families is {self.excluded_families!r}, which leaves no family "
            "to simulate. Exclude fewer."
        )


def _parse_families(setting: str, value: str) -> list[str]:
    names, choices = value.replace(",", " ").split(), list(LATTICE_SAMPLERS)
    if unknown := set(names).difference(choices):
        raise UserError(
            f"No valve family is called {min(unknown)!r} (simulator.{setting}). "
            f"Choose from {', '.join(choices)}."
        )
    return names


@dataclasses.dataclass(frozen=True)
class ValveExample(Example):
    """A simulated frame, with the valves that it shows."""

    valves: tuple[Implant, ...] = ()


def compute_stage(valve: Implant, moment: float) -> tuple[str, float]:
    """The stage at a `moment` (0 to 1) of the procedure, and the progress (0 to 1) within it."""
    index = int(np.searchsorted(_STAGE_ENDS[:-1], moment))
    stage, fraction = list(_STAGES.items())[index]
    progress = 1 - (_STAGE_ENDS[index] - moment) / fraction
    if stage == "deploying" and valve.lattice.balloon_expandable:
        inflation = progress / _INFLATION_FRACTION
        return ("deploying", inflation) if inflation < 1 else ("balloon", 1.0)
    return stage, progress


class ValveSimulator:
    """Patients of one split. No two splits share a patient or a real background."""

    VERSION = 3

    def __init__(self, config: ConfigDict, split: str) -> None:
        options = settings.parse_section(ValveSimulatorSettings, config)
        self._seed, self._split, self.families = options.seed, split, options.resolve_families()
        self._backgrounds = BackgroundImages(list_background_files(options.backgrounds, split))

    def example(self, index: int) -> ValveExample:
        """One frame of a new patient, at a random moment of the procedure."""
        return self._render_example(*self._sample_patient(index), index, 0)

    def frame(self, index: int) -> SimulatedFrame:
        """`example(index)` with its true geometry."""
        patient, moment = self._sample_patient(index)
        return _attach_geometry(patient, self._render_example(patient, moment, index, 0))

    def sequence(self, index: int, frames: int) -> Iterator[SimulatedFrame]:
        """A cine that runs through a whole procedure."""
        patient, _ = self._sample_patient(index)
        for frame in range(frames):
            example = self._render_example(patient, (frame + 0.5) / frames, index, frame)
            yield _attach_geometry(patient, example)

    def _sample_patient(self, index: int) -> tuple[scene.Patient, float]:
        """A patient, and a moment (0 to 1) of their procedure."""
        rng = make_patient_rng(self._seed, self._split, index)
        patient = scene.sample_patient(rng, self._backgrounds, self.families)
        moment = rng.random()
        if patient.valve.lattice.balloon_expandable and rng.random() < _EXTRA_CRIMPED_PROBABILITY:
            moment = float(_STAGE_ENDS[:2].mean())
        if patient.valve.shape.outflow_first and rng.random() < _EXTRA_DEPLOYING_PROBABILITY:
            moment = rng.uniform(*_STAGE_ENDS[1:3])
        return patient, moment

    def _render_example(
        self, patient: scene.Patient, moment: float, index: int, frame: int
    ) -> ValveExample:
        stage, progress = compute_stage(patient.valve, moment)
        rendered = scene.render_frame(patient, stage, progress, frame * FRAME_TIME_S)
        name, spacing_mm = (
            format_patient_name("valve", self._seed, index),
            patient.valve.pose.spacing_mm,
        )
        return ValveExample(
            rendered.image,
            rendered.label,
            f"{name}/{frame + 1:04}",
            name,
            name,
            (spacing_mm, spacing_mm),
            stage,
            valves=rendered.valves,
        )


def _attach_geometry(patient: scene.Patient, example: ValveExample) -> SimulatedFrame:
    geometry = {"family": patient.valve.lattice.family, "valves": len(example.valves)}
    truth = example.valves[0].compute_true_geometry() if example.valves else {}
    return SimulatedFrame(example, example.image, geometry | truth)
