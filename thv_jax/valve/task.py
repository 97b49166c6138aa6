"""The valve task: a cine's masks, measurements and page."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from thv_jax.data.example import Example, Prediction
from thv_jax.data.simulation import Simulator
from thv_jax.errors import UserError
from thv_jax.io.frame_store import FrameStore
from thv_jax.io.sequence import ImageSequence
from thv_jax.io.writers.segment_kind import PHYSICAL_OBJECT, SegmentKind
from thv_jax.models.spec import ModelSpec
from thv_jax.models.store import Model
from thv_jax.results.case import Case
from thv_jax.results.measurement import get_length_unit
from thv_jax.results.tables import write_numbers
from thv_jax.results.traces import SequencePredictions, collect_predictions
from thv_jax.valve.measures.cine import CineMeasurement, measure_cine
from thv_jax.valve.review.edits import VALVE_EDITS
from thv_jax.valve.review.page import build_cine_page, build_frame_view
from thv_jax.valve.tracing import cine
from thv_jax.valve.tracing.frame import is_roi_model, trace_valve
from thv_jax.viewer.view_model import FrameView, Page
from thv_jax.xray.task import WholeFrameTask

if TYPE_CHECKING:
    from ml_collections import ConfigDict

    from thv_jax.recipe import Recipe

_OUTLINE_NETWORK = "valve_outline"


def _require_segmentation_model(model: Model) -> Model:
    """Returns `model`, or raises `UserError` if it is an outline network alone."""
    if model.spec.network["name"] == _OUTLINE_NETWORK:
        raise UserError(
            f"The model's network.name is {_OUTLINE_NETWORK!r}: an outline network, which segments "
            "nothing. Export it as the outline directory of a valve model, and give that model."
        )
    return model


class ValveTask(WholeFrameTask):
    """Segments a valve's wire frame in X-ray, and measures its stage, size and depth."""

    segment_kind = SegmentKind(
        "Valve frame", PHYSICAL_OBJECT, ("25510005", "Heart valve prosthesis")
    )
    settings: ClassVar = {
        "simulator.backgrounds": "",
        "simulator.families": "",
        "simulator.excluded_families": "",
    }
    simulated_files: ClassVar = {
        "simulator.families": "hourglass,barrel,open_arch,hexagonal,zigzag,braided,tiered,flared"
    }
    paper = "valve_paper"
    case_fields = frozenset(
        {"annulus_px", "annulus_frame", "nominal_mm", "frame_range", "contours", "accept_doubtful"}
        | {"rims", "outflows", "no_valve"}
    )
    edits = (*WholeFrameTask.edits, *VALVE_EDITS)

    def recipe(self, config: ConfigDict) -> Recipe:
        from thv_jax.valve.training.outline_recipe import OutlineRecipe
        from thv_jax.valve.training.recipe import RoiRecipe

        if config.model.network.name == _OUTLINE_NETWORK:
            return OutlineRecipe(config)
        uses_rois = is_roi_model(ModelSpec.from_config(config))
        return RoiRecipe(config) if uses_rois else super().recipe(config)

    def simulator(self, config: ConfigDict, split: str) -> Simulator:
        from thv_jax.valve.simulator.cines import ValveSimulator
        from thv_jax.valve.simulator.strut_maps import StrutMapSimulator

        is_outline_network = config.model.network.name == _OUTLINE_NETWORK
        return (StrutMapSimulator if is_outline_network else ValveSimulator)(
            config.simulator, split
        )

    def predict(self, model: Model, example: Example) -> Prediction:
        prediction = trace_valve(_require_segmentation_model(model), example.image)
        return Prediction(prediction.mask, prediction.probability)

    def frame_trace_type(self, spec: ModelSpec) -> type[cine.ValveFrame]:
        return cine.ValveFrame

    def trace(
        self, model: Model, sequence: ImageSequence, case: Case, store: FrameStore
    ) -> SequencePredictions[Any]:
        segment_frames = (
            cine.segment_with_tracking if is_roi_model(model.spec) else cine.segment_whole_frames
        )
        return collect_predictions(
            model,
            sequence,
            segment_frames(_require_segmentation_model(model), sequence, store),
            store,
        )

    def measure(self, predictions: SequencePredictions[Any], case: Case) -> CineMeasurement:
        return measure_cine(predictions, case)

    def view(
        self, predictions: SequencePredictions[Any], measurement: CineMeasurement, index: int
    ) -> FrameView:
        return build_frame_view(predictions, measurement, index)

    def page(self, predictions: SequencePredictions[Any], measurement: CineMeasurement) -> Page:
        return build_cine_page(predictions, measurement)

    def prepare_edits(self) -> None:
        # This compiles the outline network, which runs on every painted mask.
        cine.build_frame_from_mask(np.ones((64, 64), bool), 1.0)

    def write_files(self, measurement: CineMeasurement, directory: Path) -> None:
        profiles = {i: m.profile for i, m in enumerate(measurement.details.frames) if m.profile}
        frame_units = {index: get_length_unit(measurement.get_header(index)) for index in profiles}
        units, blocks = sorted(set(frame_units.values())), []
        for index, widths in profiles.items():
            block = np.full((len(widths), 2 + len(units)), np.nan)
            block[:, 0], block[:, 1] = index + 1, np.linspace(0, 1, len(widths))
            block[:, 2 + units.index(frame_units[index])] = widths
            blocks.append(block)
        if blocks:
            columns = ("frame", "level", *(f"width_{unit}" for unit in units))
            write_numbers(directory / "width_profiles.csv", columns, blocks)
