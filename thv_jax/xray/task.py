"""A task that segments an object in X-ray frames with one network, and measures only its area.

A new task of this kind needs a subclass with a `segment_kind`, and nothing else.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from thv_jax.data.example import Example, Prediction
from thv_jax.errors import UserError
from thv_jax.io.frame_store import PREVIEW, FrameStore
from thv_jax.io.modality import Modality
from thv_jax.io.sequence import ImageSequence
from thv_jax.models.spec import ModelSpec
from thv_jax.models.store import Model
from thv_jax.results.case import Case
from thv_jax.results.corrections import Drawing
from thv_jax.results.measurement import (
    Measurement,
    get_length_unit,
    list_scale_notes,
    merge_headers,
)
from thv_jax.results.tables import Row
from thv_jax.results.traces import SequencePredictions, collect_predictions, each_batch
from thv_jax.task import FrameFunction, Task
from thv_jax.viewer import images
from thv_jax.viewer.view_model import Chart, FrameView, LabeledValue, Page, get_image_box
from thv_jax.xray import masks
from thv_jax.xray.edits import Paint
from thv_jax.xray.frame_function import make_probability_function
from thv_jax.xray.whole_frame import WholeFramePrediction, predict_whole_frame, predict_whole_frames

if TYPE_CHECKING:
    from ml_collections import ConfigDict

    from thv_jax.recipe import Recipe


@dataclasses.dataclass(frozen=True)
class SegmentedFrame:
    """A frame's in-memory result. Its mask and probabilities are in the store."""

    shape: tuple[int, int]
    mask_px: int


def store_preview(store: FrameStore, index: int, pixels: np.ndarray, frame_count: int) -> None:
    """Stores a frame's preview image for the page. Its size falls as `frame_count` grows."""
    preview = images.shrink_image(
        images.convert_to_uint8(pixels), images.compute_preview_side(frame_count)
    )
    store.put_bytes(PREVIEW, index, images.encode_jpeg(preview, frame_count))


def segment_sequence[FrameTrace](
    model: Model,
    sequence: ImageSequence,
    store: FrameStore,
    summarise: Callable[[np.ndarray, WholeFramePrediction], FrameTrace],
) -> Iterator[FrameTrace | UserError]:
    """Segments each frame, stores its preview and mask, and yields `summarise`'s result for it."""

    def store_frame(frame: tuple[int, np.ndarray], prediction: WholeFramePrediction) -> FrameTrace:
        index, pixels = frame
        store_preview(store, index, pixels, len(sequence))
        masks.store_prediction(
            store, index, prediction.mask, lambda: prediction.working_probability
        )
        return summarise(pixels, prediction)

    def predict_batch(frames: list[tuple[int, np.ndarray]]) -> Iterator[FrameTrace]:
        predictions = predict_whole_frames(model, [pixels for _, pixels in frames])
        return map(store_frame, frames, predictions, strict=True)

    return each_batch(sequence, lambda *numbered: numbered, predict_batch)


def get_time_axis(measurement: Measurement[Any]) -> tuple[str, list[float | None]] | None:
    """Each frame's time for the page's charts, if the file gives it and holds one acquisition."""
    times_s = measurement.header.frame_times_s
    return ("s", list(times_s)) if times_s and len(measurement.header.run_starts) == 1 else None


@functools.lru_cache(1024)  # `thv review` measures again after every edit
def _count_drawn_pixels(drawing: Drawing, shape: tuple[int, int]) -> int:
    return int(np.count_nonzero(drawing.to_mask(shape)))


class WholeFrameTask(Task[SegmentedFrame, Any]):
    """Segments each frame independently, and reports the object's presence and area.

    Attributes:
        segment_kind: What the mask shows, for the DICOM Segmentation. A subclass must set it.
    """

    imaging = Modality.XRAY
    dataset = "angiography"
    case_fields = frozenset({"contours"})
    edits = (*Task.edits, Paint)

    def recipe(self, config: ConfigDict) -> Recipe:
        from thv_jax.xray.recipe import WholeFrameRecipe

        return WholeFrameRecipe(config)

    def predict(self, model: Model, example: Example) -> Prediction:
        prediction = predict_whole_frame(model, example.image)
        return Prediction(prediction.mask, prediction.probability)

    def frame_trace_type(self, spec: ModelSpec) -> type[SegmentedFrame]:
        return SegmentedFrame

    def trace(
        self, model: Model, sequence: ImageSequence, case: Case, store: FrameStore
    ) -> SequencePredictions[SegmentedFrame]:
        def summarise_frame(_: np.ndarray, prediction: WholeFramePrediction) -> SegmentedFrame:
            rows, columns = prediction.mask.shape
            return SegmentedFrame((rows, columns), int(np.count_nonzero(prediction.mask)))

        frames = segment_sequence(model, sequence, store, summarise_frame)
        return collect_predictions(model, sequence, frames, store)

    def measure(
        self, predictions: SequencePredictions[SegmentedFrame], case: Case
    ) -> Measurement[Any]:
        case = masks.drop_unchanged_drawings(
            predictions, case, lambda i: masks.load_mask(predictions, i)
        )
        headers = case.compute_frame_headers(predictions.provenance.header, len(predictions.frames))
        drawings = case.get_drawings(predictions.provenance.frame_names)

        def build_row(index: int, frame: SegmentedFrame) -> Row:
            drawing, is_included = drawings.get(index), not case.is_excluded(index)
            mask_px = _count_drawn_pixels(drawing, frame.shape) if drawing else frame.mask_px
            header = headers[index]
            pixel_area = float(np.prod(header.pixel_size))
            return {
                "time_s": header.frame_times_s[index] if header.frame_times_s else None,
                "present": mask_px > 0 if is_included else None,
                f"mask_area_{get_length_unit(header)}2": mask_px * pixel_area
                if is_included
                else None,
            }

        rows = [build_row(i, frame) if frame else {} for i, frame in enumerate(predictions.frames)]
        present = sum(bool(row.get("present")) for row in rows)
        summary = {"present": present > 0, "frames_present": present}
        flags = [("excluded",) * case.is_excluded(index) for index in range(len(rows))]
        header, notes = merge_headers(headers), list_scale_notes(headers)
        return Measurement(header, rows, flags, summary, notes, drawings, case, headers)

    def view(
        self,
        predictions: SequencePredictions[SegmentedFrame],
        measurement: Measurement[Any],
        index: int,
    ) -> FrameView:
        row, unit = measurement.rows[index], get_length_unit(measurement.get_header(index))
        drawing = measurement.details.get(index)
        area = row[f"mask_area_{unit}2"]

        @functools.cache
        def load_mask() -> np.ndarray:
            return masks.load_mask(predictions, index, drawing) & bool(row["present"])

        return FrameView(
            load_mask,
            [
                LabeledValue("Traced area", f"{area:.1f} {unit}²")
                if area
                else LabeledValue("Traced area", None, "Nothing is traced")
            ],
            get_image_box(masks.get_frame_shape(predictions, index)),
            drawing={},
            overlay=lambda preview: masks.draw_mask(preview, load_mask()),
            probability=lambda: masks.load_probability(predictions, index),
            tint_mask=load_mask if row["present"] else None,
            tint_version=masks.compute_mask_version(drawing),
        )

    def page(
        self, predictions: SequencePredictions[SegmentedFrame], measurement: Measurement[Any]
    ) -> Page:
        rows, unit = measurement.rows, measurement.unit
        present = [index for index, row in enumerate(rows) if row.get("present")]
        start = present[len(present) // 2] if present else 0
        present_count = LabeledValue(
            "Found in", f"{len(present)} of {len(rows)} frames", frame=start + 1
        )
        chart = Chart.from_rows(f"Traced area ({unit}²)", rows, {"area": f"mask_area_{unit}2"})
        charts = [chart] if present and not measurement.has_mixed_scales else []
        return Page("xray", [present_count], charts, start, axis=get_time_axis(measurement))

    def ensemble_network(self, spec: ModelSpec) -> str:
        return "ensemble"

    def frame_function(self, model: Model, shape: tuple[int, int], layout: str) -> FrameFunction:
        return make_probability_function(model)
