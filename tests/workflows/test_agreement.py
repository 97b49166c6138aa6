"""How `agreement` and `score` read results of `segment`, and masks that count from 0."""

import json

import numpy as np
import pytest

from tests.helpers import make_line_mask, read_csv, write_image
from thv_jax.errors import UserError
from thv_jax.workflows.agreement import agreement
from thv_jax.workflows.score import score

HEIGHTS_PX = (4, 6, 8, 10)


def write_masks(directory, heights_px=HEIGHTS_PX):
    for number, height_px in enumerate(heights_px, 1):
        mask = np.zeros((20, 20), np.uint8)
        mask[2 : 2 + height_px, 5:15] = 255
        write_image(directory / f"masks/{number:04}.png", mask)
    return directory


def write_result(directory, spacing_mm, excluded_number=None, **summary):
    """The files of a result that `agreement` reads. An excluded frame has an empty mask."""
    write_masks(directory, [h * (n != excluded_number) for n, h in enumerate(HEIGHTS_PX, 1)])
    rows = [f"{n},{n:04},,{'excluded' * (n == excluded_number)}" for n in range(1, 5)]
    (directory / "frames.csv").write_text("\n".join(["frame,name,flags,review", *rows]))
    summary["spacing_mm"] = spacing_mm and [spacing_mm] * 2
    (directory / "summary.json").write_text(json.dumps(summary))
    (directory / "case.json").write_text("{}")
    return directory


def test_agreement_omits_excluded_frame(tmp_path):
    observers = [write_result(tmp_path / "a", 0.1), write_result(tmp_path / "b", 0.1, 2)]
    summary = agreement(observers, tmp_path / "out")
    assert (summary["frames"], summary["excluded"], summary["unit"]) == (3, ["0002"], "mm2")
    assert summary["among_observers"]["limit_of_agreement"] == 0


@pytest.mark.parametrize("spacing_mm", [None, (0.1, 0.1)])
def test_agreement_uses_calibration_of_each_result(tmp_path, spacing_mm):
    acquisitions = [
        {"first_frame": 1, "last_frame": 3, "spacing_mm": [0.2, 0.2]},
        {"first_frame": 4, "last_frame": 4, "spacing_mm": [0.3, 0.3]},
    ]
    observers = [
        write_result(tmp_path / "a", 0.1),
        write_result(tmp_path / "b", None, runs=acquisitions),
    ]
    agreement(observers, tmp_path / "out", spacing_mm=spacing_mm)
    rows = read_csv(tmp_path / "out/frames.csv")
    areas = np.array([[row[f"observer_{n}_area_mm2"] for row in rows] for n in (1, 2)], float)
    np.testing.assert_allclose(areas, [[0.4, 0.6, 0.8, 1.0], [1.6, 2.4, 3.2, 9.0]])


def test_agreement_applies_result_spacing_to_uncalibrated_masks(tmp_path):
    observers, model = [write_masks(tmp_path / "a")], write_result(tmp_path / "model", 0.1)
    summary = agreement(observers, tmp_path / "out", model)
    assert (summary["unit"], summary["model_minus_observers"]["bias"]) == ("mm2", 0)
    with pytest.raises(UserError, match=r"contradicts --spacing_mm=0\.2"):
        agreement(observers, tmp_path / "out", model, (0.2, 0.2))


def test_score_omits_excluded_label(tmp_path):
    labels = write_result(tmp_path / "labels", 0.1, excluded_number=2)
    summary = score(write_masks(tmp_path / "predictions"), labels, tmp_path / "out")
    assert (summary["frames"], summary["false_detections"]) == (3, 0)


@pytest.mark.parametrize("pattern", ["{:04}", "cine/frame_{:03}_mask"])
@pytest.mark.parametrize(
    ("label_base", "label_indices"), [(0, range(5)), (0, (0, 2, 4)), (1, range(5)), (1, (2, 4))]
)
def test_pairing_rejects_index_base_mismatch(tmp_path, pattern, label_base, label_indices):
    predictions, labels, output = (tmp_path / name for name in ("predictions", "labels", "out"))
    for index in range(5):
        write_image(
            predictions / f"{pattern.format(index + 1 - label_base)}.png", make_line_mask(3 * index)
        )
    for index in label_indices:
        write_image(labels / f"{pattern.format(index + label_base)}.png", make_line_mask(3 * index))
    offset = 1 - 2 * label_base
    with pytest.raises(UserError, match=f"--label_offset={offset} "):
        score(predictions, labels, output)
    with pytest.raises(UserError, match=f"--label_offset={offset} "):
        agreement([labels], output, predictions)
    assert score(predictions, labels, output, label_offset=offset)["dice"]["min"] == 1
    assert score(predictions, labels, output, label_offset=0)["dice"]["max"] == 0
    summary = agreement([labels], tmp_path / "areas", predictions, label_offset=offset)
    assert summary["frames"] == len(label_indices)


def test_pairing_accepts_missing_first_prediction(tmp_path):
    for index in range(4):
        write_image(tmp_path / f"labels/{index}.png", make_line_mask(3 * index))
    for index in range(1, 4):
        write_image(tmp_path / f"predictions/{index}.png", make_line_mask(3 * index))
    summary = score(tmp_path / "predictions", tmp_path / "labels", tmp_path / "out")
    assert (summary["dice"]["min"], summary["labels_without_prediction"]) == (1, ["0"])
