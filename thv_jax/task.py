"""The interface of a task. Shared code uses a task only through this class."""

import abc
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import jax
import numpy as np

from thv_jax import registry
from thv_jax.data.example import Example, Prediction
from thv_jax.data.simulation import Simulator
from thv_jax.errors import UserError
from thv_jax.evaluation.scoring import Scoring
from thv_jax.io.frame_store import FrameStore
from thv_jax.io.modality import Modality
from thv_jax.io.sequence import ImageSequence
from thv_jax.io.writers.segment_kind import SegmentKind
from thv_jax.models.spec import ModelSpec
from thv_jax.models.store import Model
from thv_jax.results.case import Case
from thv_jax.results.edits import COMMON_EDITS, Calibrate, Edit
from thv_jax.results.measurement import Measurement
from thv_jax.results.traces import SequencePredictions
from thv_jax.viewer.images import convert_to_uint8
from thv_jax.viewer.view_model import FrameView, Page

if TYPE_CHECKING:
    from ml_collections import ConfigDict

    from thv_jax.recipe import Recipe

_COMMON_CASE_FIELDS = {
    "spacing_mm",
    "calibrate",
    "accepted",
    "excluded",
    "rulers",
    "calibration_lines",
}

# Maps one grey frame to named arrays. It includes the preprocessing.
FrameFunction = Callable[[jax.Array], dict[str, jax.Array]]


class Task[FrameTrace, Details](abc.ABC):
    """Everything that is specific to segmenting one kind of object in one modality.

    A task has no state. `segment` imports it, so what only training needs is imported inside
    `recipe` and `simulator`.
    """

    imaging: ClassVar[Modality]
    segment_kind: ClassVar[SegmentKind]
    dataset: ClassVar[str]  # the name of its TFDS builder
    scoring: ClassVar[Scoring] = Scoring()
    # Its settings under `data` and `simulator`, by their dotted names, with their defaults.
    settings: ClassVar[Mapping[str, Any]] = {}
    # Overrides for `thv simulate`, where files should differ from what training draws.
    simulated_files: ClassVar[Mapping[str, Any]] = {}
    paper: ClassVar[str] = ""  # the config of its published study, if it has one
    case_fields: ClassVar[frozenset[str]] = frozenset()  # read besides the common fields of `Case`
    gives_probabilities: ClassVar[bool] = True
    edits: ClassVar[tuple[type[Edit], ...]] = (*COMMON_EDITS, Calibrate)  # that its page can send

    def validate_case_fields(self, case: Case, name: str) -> None:
        """Raises if `case` has a setting that this task does not read. `name` is the task's."""
        if unsupported := case.get_set_fields().keys() - self.case_fields - _COMMON_CASE_FIELDS:
            raise UserError(f"--{min(unsupported)} does not apply to a {name} model. Leave it out.")

    @abc.abstractmethod
    def recipe(self, config: ConfigDict) -> Recipe:
        """The recipe by which this config's network is trained."""

    def simulator(self, config: ConfigDict, split: str) -> Simulator:
        """The simulator of labelled patients for one split."""
        raise UserError(
            f"The {config.model.task} task has no simulator. Give your labels as "
            "--config.data.source, with --config.data.simulated_share=0."
        )

    @abc.abstractmethod
    def predict(self, model: Model, example: Example) -> Prediction:
        """The prediction that `thv segment` would give for the example's image as a still."""

    @abc.abstractmethod
    def frame_trace_type(self, spec: ModelSpec) -> type[FrameTrace]:
        """The dataclass that `trace` returns for each frame, and that traces.zip is read into."""

    @abc.abstractmethod
    def trace(
        self, model: Model, sequence: ImageSequence, case: Case, store: FrameStore
    ) -> SequencePredictions[FrameTrace]:
        """Runs the networks over a sequence. This is the only step that reads its pixels."""

    @abc.abstractmethod
    def measure(
        self, predictions: SequencePredictions[FrameTrace], case: Case
    ) -> Measurement[Details]:
        """Measures a sequence. It is a pure function of the predictions and the user's `case`."""

    @abc.abstractmethod
    def view(
        self,
        predictions: SequencePredictions[FrameTrace],
        measurement: Measurement[Details],
        index: int,
    ) -> FrameView:
        """The mask of one readable frame, and what the page shows of it. Runs on threads."""

    @abc.abstractmethod
    def page(
        self, predictions: SequencePredictions[FrameTrace], measurement: Measurement[Details]
    ) -> Page:
        """What the page shows of the whole sequence."""

    def picture(
        self, predictions: SequencePredictions[FrameTrace], index: int, pixels: np.ndarray
    ) -> np.ndarray:
        """A frame's pixels as the page shows them: in 8 bits, filling `FrameView.box`."""
        return convert_to_uint8(pixels)

    def prepare_edits(self) -> None:
        """Warms up the code that edits run, such as by compiling it, so the first edit is fast."""

    def write_files(self, measurement: Measurement[Details], directory: Path) -> None:
        """Writes the task-specific result files into `directory`."""

    def ensemble_network(self, spec: ModelSpec) -> str:
        """The registered name of the `Ensemble` that averages networks like this model's."""
        raise UserError(
            f"The {spec.task} task defines no ensemble. Give one --model, and no --tta."
        )

    def frame_function(self, model: Model, shape: tuple[int, int], layout: str) -> FrameFunction:
        """The model as one JAX function of a frame of this shape, for export to ONNX."""
        raise NotImplementedError(f"the {model.task} task does not define it")


def task_named(name: str) -> Task[Any, Any]:
    """Creates a registered task.

    Args:
        name: The task's name in `registry.tasks`, as in `config.model.task` or `model.task`.

    Returns:
        A new instance of the task.

    Raises:
        UserError: If no task is registered under `name`.
    """
    task: Task[Any, Any] = registry.tasks.find_entry(name)()
    return task
