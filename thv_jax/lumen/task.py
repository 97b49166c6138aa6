"""The lumen's implementation of `Task`."""

import dataclasses
import functools
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from thv_jax.data.example import Example, Prediction
from thv_jax.data.simulation import Simulator
from thv_jax.errors import UserError
from thv_jax.io.frame_store import FrameStore
from thv_jax.io.modality import Modality
from thv_jax.io.oct_geometry import OctGeometry
from thv_jax.io.sequence import ImageSequence
from thv_jax.io.writers.segment_kind import ANATOMICAL_STRUCTURE, SegmentKind
from thv_jax.lumen.measures.exports import write_contours
from thv_jax.lumen.measures.pullback import Pullback, PullbackMeasurement, measure_predictions
from thv_jax.lumen.review import page
from thv_jax.lumen.review.edits import LUMEN_EDITS
from thv_jax.lumen.review.images import render_section_image, store_previews
from thv_jax.lumen.tracing.frame import (
    LumenPrediction,
    predict_frames,
    select_pullback_struts,
    trace_lumen,
)
from thv_jax.lumen.tracing.frame_function import make_radii_function
from thv_jax.lumen.tracing.outliers import flag_outliers
from thv_jax.lumen.tracing.sequence_geometry import resolve_geometries
from thv_jax.lumen.training.scoring import LumenScoring
from thv_jax.models.spec import ModelSpec
from thv_jax.models.store import Model
from thv_jax.results.case import Case
from thv_jax.results.traces import SequencePredictions, collect_predictions, each_batch
from thv_jax.task import FrameFunction, Task
from thv_jax.viewer.view_model import FrameView, Page

if TYPE_CHECKING:
    from ml_collections import ConfigDict

    from thv_jax.recipe import Recipe


class LumenTask(Task[LumenPrediction, Pullback]):
    imaging = Modality.OCT
    segment_kind = SegmentKind("Lumen", ANATOMICAL_STRUCTURE, ("91747007", "Lumen of blood vessel"))
    dataset = "ivoct"
    scoring = LumenScoring()
    settings: ClassVar = {
        "data.layout": "",
        "data.stent_free": False,
        "data.labels_follow_branches": False,
        "simulator.forms": "export",
    }
    simulated_files: ClassVar = {"simulator.forms": "export"}
    paper = "lumen_paper"
    case_fields = frozenset(
        {"frame_spacing_mm", "frame_range", "contours", "layout", "centre_px"}
        | {"accepted", "excluded", "references", "struts", "strut_thickness_mm"}
        | {"frame_spacing_per", "calibration_lines"}
    )
    gives_probabilities = False
    edits = LUMEN_EDITS

    def recipe(self, config: ConfigDict) -> Recipe:
        from thv_jax.lumen.training.paper_recipe import PatchRecipe
        from thv_jax.lumen.training.recipe import PolarRecipe

        is_patch_network = config.model.network.name == "paper_windows"
        return PatchRecipe(config) if is_patch_network else PolarRecipe(config)

    def simulator(self, config: ConfigDict, split: str) -> Simulator:
        from thv_jax.lumen.simulator.pullbacks import LumenSimulator

        return LumenSimulator(config.simulator, split)

    def predict(self, model: Model, example: Example) -> Prediction:
        lumen = trace_lumen(model, example.image, example.geometry)
        radii_px = np.asarray(lumen.radii_px)
        return Prediction(lumen.mask, radii_px=radii_px, flags=lumen.flags, struts=lumen.struts)

    def frame_trace_type(self, spec: ModelSpec) -> type[LumenPrediction]:
        return LumenPrediction

    def trace(
        self, model: Model, sequence: ImageSequence, case: Case, store: FrameStore
    ) -> SequencePredictions[LumenPrediction]:
        geometries = resolve_geometries(sequence, case)

        def attach_geometry(index: int, pixels: np.ndarray) -> tuple[np.ndarray, OctGeometry]:
            if isinstance(geometry := geometries[index], UserError):
                raise UserError(str(geometry))
            if pixels.shape[:2] != geometry.shape:
                raise UserError(
                    f"Frame {sequence.frame_names[index]} of {sequence.path} is not the size of "
                    "the first. Keep one pullback to a file."
                )
            store_previews(store, index, len(sequence), pixels, geometry)
            return pixels, geometry

        if isinstance(geometries[0], UserError) and len(sequence.header.run_starts) == 1:
            raise geometries[0]
        frames = each_batch(sequence, attach_geometry, functools.partial(predict_frames, model))
        predictions = collect_predictions(model, sequence, frames, store)
        flagged = flag_outliers(predictions.frames, predictions.provenance.header.run_starts)
        return dataclasses.replace(predictions, frames=select_pullback_struts(model, flagged))

    def measure(
        self, predictions: SequencePredictions[LumenPrediction], case: Case
    ) -> PullbackMeasurement:
        return measure_predictions(predictions, case)

    def view(
        self,
        predictions: SequencePredictions[LumenPrediction],
        measurement: PullbackMeasurement,
        index: int,
    ) -> FrameView:
        return page.build_frame_view(predictions, measurement, index)

    def page(
        self, predictions: SequencePredictions[LumenPrediction], measurement: PullbackMeasurement
    ) -> Page:
        return page.build_pullback_page(predictions, measurement)

    def picture(
        self, predictions: SequencePredictions[LumenPrediction], index: int, pixels: np.ndarray
    ) -> np.ndarray:
        prediction = predictions.frames[index]
        assert prediction is not None
        return render_section_image(pixels, prediction.scan)

    def write_files(self, measurement: PullbackMeasurement, directory: Path) -> None:
        write_contours(directory, measurement)

    def ensemble_network(self, spec: ModelSpec) -> str:
        return "window_ensemble" if "window" in spec.network else "polar_ensemble"

    def frame_function(self, model: Model, shape: tuple[int, int], layout: str) -> FrameFunction:
        return make_radii_function(model, OctGeometry(layout, shape))
