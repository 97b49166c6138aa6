"""`thv score`: scores any tool's masks or probability maps."""

import functools
import logging
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tqdm

from thv_jax.data.example import Example, Prediction
from thv_jax.errors import UserError
from thv_jax.evaluation.binarisation import Binarisation
from thv_jax.evaluation.classes import write_class_scores
from thv_jax.evaluation.manifest import Manifest
from thv_jax.evaluation.mask_files import (
    ClassValues,
    LabelReader,
    PredictionReader,
    read_pair,
    select_map_function,
)
from thv_jax.evaluation.report import write_scores
from thv_jax.evaluation.result_frames import make_result_lookup
from thv_jax.evaluation.scoring import Scoring
from thv_jax.evaluation.unpaired import report_unpaired
from thv_jax.io.disk_dict import DiskBackedDict
from thv_jax.io.labels.mask_classes import LabelValue, parse_classes, parse_label_values
from thv_jax.io.labels.pairing import LABEL_OFFSET_REMEDY, MaskFile, find_masks, pair_numbered_masks
from thv_jax.io.modality import Modality
from thv_jax.io.oct_geometry import OctGeometry
from thv_jax.results.case import SPACING_RELATIVE_TOLERANCE
from thv_jax.results.publishing import publish_outputs
from thv_jax.viewer.html import write_document

_log = logging.getLogger(__name__)


def _get_scoring(layout: str | None) -> Scoring:
    if not layout:
        return Scoring()
    from thv_jax.lumen.training.scoring import LumenScoring  # it needs JAX, which is slow to import

    return LumenScoring()


def _pair_files(
    predictions: Path, labels: Path, label_offset: int | None
) -> tuple[dict[MaskFile, MaskFile], dict[str, list[str]]]:
    """Each label's prediction, and the unpaired names on either side."""
    predicted, labelled = find_masks(predictions), find_masks(labels)
    pairs = pair_numbered_masks(labelled, predicted, label_offset, LABEL_OFFSET_REMEDY)
    if not pairs:
        raise UserError(
            f"No file in {predictions} (such as {predicted[0].name}) has the name of one in "
            f"{labels} (such as {labelled[0].name}). Give a mask and its label the same name."
        )
    paired, get_result_frame = set(pairs.values()), make_result_lookup()
    included = {
        label: mask for label, mask in pairs.items() if not get_result_frame(label).is_excluded
    }
    if not included:
        raise UserError(f"Every frame of labels={labels} is excluded. Include some in thv review.")
    excluded = [mask.name for mask in pairs if mask not in included]
    return included, {
        **({"labels_excluded_in_review": excluded} if excluded else {}),
        "labels_without_prediction": [mask.name for mask in labelled if mask not in pairs],
        "predictions_without_label": [mask.name for mask in predicted if mask not in paired],
    }


class _LabelMetadata:
    """Each label's patient, stage, spacing and layout, from the flags and the manifest."""

    def __init__(
        self,
        labels: Iterable[MaskFile],
        manifest: Path | None,
        spacing_mm: tuple[float, float] | None,
        layout: str | None,
    ) -> None:
        self._path, self._spacing_mm, self._layout = manifest, spacing_mm, layout
        modality = Modality.OCT if layout else Modality.XRAY
        self._manifest = Manifest(manifest, modality) if manifest else None
        self._labeled_frames = (
            {f: self._manifest.get_labeled_frame(f) for f in labels} if self._manifest else {}
        )

    def get_label_values(self, file: MaskFile) -> tuple[LabelValue, ...]:
        return self._labeled_frames[file].label_values if self._labeled_frames else ()

    def build_example(self, file: MaskFile, label: np.ndarray) -> Example:
        """The label as an example, with a blank image."""
        geometry = (
            OctGeometry(self._layout, (label.shape[0], label.shape[1])) if self._layout else None
        )
        patient, stage = file.parts[0] if len(file.parts) > 1 else "", ""
        spacing = given = self._spacing_mm
        if self._manifest:
            labeled_frame = self._labeled_frames[file]
            patient, stage = labeled_frame.patient, labeled_frame.stage
            spacing = self._manifest.get_spacing_mm(labeled_frame, geometry) or given
            if (
                spacing
                and given
                and not np.allclose(spacing, given, rtol=SPACING_RELATIVE_TOLERANCE)
            ):
                raise UserError(
                    f"--spacing_mm contradicts the {spacing[0]:.4g} mm that {self._path} gives "
                    f"{file.path}. Leave it out."
                )
        blank = np.zeros(label.shape, np.uint8)
        return Example(blank, label, file.name, patient, "", spacing, stage, geometry)


def score(
    predictions: str | Path,
    labels: str | Path,
    out: str | Path,
    binarisation: Binarisation | None = None,
    spacing_mm: tuple[float, float] | None = None,
    layout: str | None = None,
    manifest: str | Path | None = None,
    values: ClassValues | None = None,
    label_offset: int | None = None,
) -> dict[str, Any]:
    """Pairs predictions with labels by file name, and scores them.

    Args:
        predictions: A file or directory of masks or probability maps.
        labels: A file or directory of masks or contours.
        out: The output directory, for frames.csv, summary.json and report.html.
        binarisation: How to binarise probability maps. The default is a threshold of 0.5.
        spacing_mm: The pixel size, between rows and between columns.
        layout: The layout of OCT masks. It adds the radial error.
        manifest: A CSV file with each label's patient, stage and spacing. Without one, a label's
            top directory is its patient.
        values: The object's pixel values, in masks with several classes.
        label_offset: Added to the number in each label's name to give its prediction's.

    Returns:
        The contents of summary.json, with the result of `metrics.describe` for each score.

    Raises:
        UserError: No names match, a file is unreadable, or sizes, spacings or classes conflict.
    """
    predictions, labels, out = Path(predictions), Path(labels), Path(out)
    are_probabilities, values = binarisation is not None, values or ClassValues()
    binarisation = binarisation or Binarisation()
    pairs, unpaired = _pair_files(predictions, labels, label_offset)
    if layout and (
        contour_files := [
            f for f, partner in pairs.items() if f.has_contours and partner.has_contours
        ]
    ):
        raise UserError(
            f"{contour_files[0].path} and its prediction are both contours, so the catheter's "
            "position is unknown. Leave out --layout."
        )
    notes = report_unpaired({key.replace("_", " "): names for key, names in unpaired.items()})
    label_metadata = _LabelMetadata(pairs, Path(manifest) if manifest else None, spacing_mm, layout)
    # A manifest may give each label different values. Labels with equal values reuse a reader.
    get_reader = functools.cache(
        lambda class_values: LabelReader(class_values, values.ignore_values)
    )
    readers = {
        f: get_reader(values.label_values or label_metadata.get_label_values(f)) for f in pairs
    }

    def iterate_frames(cache: DiskBackedDict[np.ndarray]) -> Iterator[tuple[Example, Prediction]]:
        prediction_reader = PredictionReader(
            pairs.values(), values.prediction_values, cache, are_probabilities
        )

        def read_masks(labelled: MaskFile) -> tuple[np.ndarray, np.ndarray]:
            return read_pair(prediction_reader, pairs[labelled], readers[labelled], labelled)

        decoded = zip(
            pairs, select_map_function([*pairs, *pairs.values()])(read_masks, pairs), strict=True
        )
        progress = tqdm.tqdm(decoded, "Scoring", len(pairs), leave=False, disable=None)
        for file, (pixels, label_pixels) in progress:
            label, ignored = readers[file].to_mask(file, label_pixels)
            probability = prediction_reader.to_probability(pairs[file], pixels)
            if ignored is not None:
                probability = probability * ~ignored
            yield label_metadata.build_example(file, label), binarisation(probability)
        for reader in set(readers.values()):
            reader.validate_values_found(labels)

    given_values = {
        name: class_values for name, class_values in vars(values).items() if class_values
    }
    metadata = {"binarisation": vars(binarisation), **given_values, **unpaired}
    about = {"Predictions": str(predictions), "Labels": str(labels)}
    with (
        publish_outputs(out, "score") as staging_directory,
        DiskBackedDict[np.ndarray](staging_directory) as cache,
    ):
        scoring = _get_scoring(layout)
        summary, sections = write_scores(
            scoring, iterate_frames(cache), staging_directory, metadata, notes, about
        )
        write_document(
            staging_directory / "report.html", f"Scores of {predictions.resolve().name}", sections
        )
    if summary["missed"] == summary["frames"] - summary["empty_labels"] > 0:
        _log.warning("No prediction reaches the threshold. Check their scale, or give --threshold.")
    return summary


def score_classes(
    predictions: Path,
    labels: Path,
    output_directory: Path,
    classes: str,
    prediction_classes: str | None = None,
    ignore_values: tuple[LabelValue, ...] = (),
    **options: Any,
) -> dict[str, Any]:
    """Scores each of `classes`, such as "lumen=1 wall=2,3", into a directory of its name.

    The predictions are a directory for each class, as `segment` writes them, or masks with the
    values of `prediction_classes`, by default the labels'. `options` are those of `score`.
    Returns each class's mean Dice, and the mean of those.
    """
    labelled, predicted = parse_classes(classes), parse_classes(prediction_classes or classes)
    if labelled.keys() != predicted.keys():
        raise UserError(
            f"--classes={classes!r} and --prediction_classes={prediction_classes!r} name "
            "different classes. Match them."
        )
    has_class_directories = not prediction_classes and all(
        (predictions / name).is_dir() for name in labelled
    )
    headlines = {}
    for name, text in labelled.items():
        prediction_values = () if has_class_directories else parse_label_values(predicted[name])
        values = ClassValues(parse_label_values(text), prediction_values, ignore_values)
        directory = predictions / name if has_class_directories else predictions
        headlines[name] = score(
            directory, labels, output_directory / name, values=values, **options
        )["headline"]
    return write_class_scores(output_directory, headlines, "score")
