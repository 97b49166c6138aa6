"""Scores one frame. A task subclasses `Scoring` to add scores, or to resample its masks."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from thv_jax import metrics
from thv_jax.data.example import Example, Prediction
from thv_jax.metrics.centreline import compute_centreline_dice
from thv_jax.metrics.distance import compute_frame_distances
from thv_jax.metrics.mask_pair import MaskPair
from thv_jax.metrics.overlap import compute_overlap_from_counts
from thv_jax.results.tables import Row
from thv_jax.viewer import images

THUMBNAIL_PX = 1024  # large, because a click enlarges a report's images


class Scoring:
    """Scores masks on images whose pixels all have the same area."""

    # The scores whose mean or median is a headline figure, and those that get a histogram.
    mean_scores: ClassVar[tuple[str, ...]] = ("dice", "jaccard", "d1", "d2")
    median_scores: ClassVar[tuple[str, ...]] = ("dice",)
    plotted_scores: ClassVar[tuple[str, ...]] = ("dice", "d1", "d2", "area_error_percent")

    def to_square_pixels(self, mask: np.ndarray, example: Example) -> np.ndarray:
        """Resamples a mask from the example's grid to the one on which it is scored."""
        return mask

    def compute_task_scores(self, example: Example, prediction: Prediction) -> dict[str, float]:
        """A frame's task-specific scores."""
        return {}

    def summarise_task_scores(self, rows: Sequence[Row]) -> tuple[dict[str, Any], list[str]]:
        """Task-specific entries for the summary of all frames, and paragraphs for the report."""
        return {}, []

    def render_thumbnail(self, example: Example, predicted: np.ndarray | None) -> np.ndarray:
        """The frame, overlaid with its label and a predicted mask."""
        image = images.build_thumbnail(
            restore_uint8(example.image), predicted, example.mask, outline=False
        )
        return images.shrink_image(image, THUMBNAIL_PX)

    def build_headline(self, summary: Mapping[str, Any]) -> Row:
        """The few figures of a summary that a comparison or a terminal shows."""
        counts = ("scope", "frames", "missed", "false_detections")
        return {name: summary[name] for name in counts if name in summary} | {
            f"{statistic} {name}": summary[name].get(statistic)
            for statistic, names in (("mean", self.mean_scores), ("median", self.median_scores))
            for name in names
            if name in summary
        }

    def score_frame(self, example: Example, prediction: Prediction) -> Row:
        """Every score of one frame, in pixels and, where the spacing is known, in millimetres."""
        spacing_mm = example.spacing_mm
        mask, label = (self.to_square_pixels(m, example) for m in (prediction.mask, example.mask))
        # Probabilities are not resampled, so they count only if the label was not either.
        probability = prediction.probability if label is example.mask else None
        pair = MaskPair(mask, label)
        predicted, labelled = pair.predicted_px, pair.labelled_px
        counts = np.array([pair.intersection_px, predicted, labelled])
        overlap, distances = (
            compute_overlap_from_counts(*counts, pixel_count=label.size),
            compute_frame_distances(pair),
        )
        scores = {"dice": overlap["dice"], "jaccard": overlap["jaccard"], "d1": distances["d1"]}
        scores["d2"] = predicted - pair.intersection_px  # of a mask; probabilities replace it below
        scores |= {**distances, **overlap, "centreline_dice": compute_centreline_dice(pair)}
        if probability is not None and probability.dtype == bool:  # a tool that gives only masks
            scores["auroc"] = overlap["auroc_mask"]
        elif probability is not None:
            scores["d2"] = metrics.d2(probability, label)
            scores["auroc"] = metrics.auroc(probability, label)
        if spacing_mm:
            in_mm = (
                {name: value * spacing_mm[0] for name, value in distances.items()}
                if spacing_mm[0] == spacing_mm[1]
                else compute_frame_distances(pair, spacing_mm)
            )
            scores |= {f"{name}_mm": value for name, value in in_mm.items()}
        scores |= self.compute_task_scores(example, prediction)
        unit, pixel_area = ("mm", spacing_mm[0] * spacing_mm[1]) if spacing_mm else ("px", 1.0)
        scores |= {
            f"area_{unit}2": predicted * pixel_area,
            f"label_area_{unit}2": labelled * pixel_area,
            "area_error_percent": metrics.area_error_percent(predicted, labelled),
        }
        return {
            "name": example.name,
            "patient": example.patient,
            **({"stage": example.stage} if example.stage else {}),
            **{name: float(value) for name, value in scores.items()},
            "missed": bool(labelled and not predicted),
            "false_detection": bool(predicted and not labelled),
            **({} if prediction.flags is None else {"flags": " ".join(prediction.flags)}),
        }


def restore_uint8(image: np.ndarray) -> np.ndarray:
    """Restores an 8-bit image that a data set stored in 16 bits, to avoid contrast stretching."""
    return image.astype(np.uint8) if image.max() < 256 else image
