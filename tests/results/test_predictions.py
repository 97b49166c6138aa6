"""Stored traces are measured and presented again with no pixels and no network."""

import shutil
import threading

import numpy as np
import pydicom
import pytest
from pydicom.sr.codedict import codes

from tests.helpers import (
    load_tiny_config,
    read_csv,
    read_png,
    snapshot_directory,
    write_dicom,
    write_labelled_directory,
)
from tests.viewer.drivers import Client
from thv_jax.errors import UserError
from thv_jax.experiments.problem import init_random_params
from thv_jax.io.files import to_json_compatible
from thv_jax.io.images.image_files import write_png
from thv_jax.models.spec import ModelSpec
from thv_jax.models.store import Model, load_model, save_model
from thv_jax.results.case import Case
from thv_jax.task import task_named
from thv_jax.utils import batching
from thv_jax.viewer.report import ResultWriter
from thv_jax.workflows.segment import Options, segment, stored_traces
from thv_jax.xray import whole_frame
from thv_jax.xray.task import WholeFrameTask


def read_measurement_files(directory):
    files = {
        path.relative_to(directory).as_posix(): data
        for path, data in snapshot_directory(directory).items()
    }
    return {name: data for name, data in files.items() if name.endswith((".csv", ".png", ".stl"))}


@pytest.mark.parametrize("task", ["valve", "lumen"])
def test_measure_of_stored_predictions_matches_new_run(request, tmp_path, task):
    image_directory = request.getfixturevalue(f"{task}_files") / f"images/sim_{task}_0_001"
    source, model = shutil.copytree(image_directory, tmp_path / "case"), load_model(task)
    settings = {
        "valve": {"spacing_mm": 0.2, "nominal_mm": 26.0},
        "lumen": {"spacing_mm": 0.01, "frame_spacing_mm": 0.2, "frame_range": (2, 7)},
    }[task]
    segment([source], model, tmp_path / "first")
    (expected,) = segment(
        [source], model, tmp_path / "fresh", Options(**settings)
    ).summaries.values()
    shutil.rmtree(source)

    (tmp_path / "again").mkdir()
    with stored_traces(tmp_path / "first/case") as predictions:
        measurement = task_named(task).measure(predictions, Case(**settings))
        summary = ResultWriter(predictions, measurement).write_files(tmp_path / "again", "case")
    assert summary["unit"] == "mm" and to_json_compatible(summary) == {
        name: expected[name] for name in summary
    }
    assert read_measurement_files(tmp_path / "again") == read_measurement_files(
        tmp_path / "fresh/case"
    )


def test_stored_traces_rejects_corrupt_archive(tmp_path):
    (tmp_path / "traces.zip").write_bytes(b"damaged")
    with pytest.raises(UserError, match="is damaged"), stored_traces(tmp_path):
        pass


@pytest.fixture(scope="module")
def vessel():
    config = load_tiny_config("vessel")
    return Model(ModelSpec.from_config(config), init_random_params(config))


def test_vessel_dicom_seg_has_coronary_artery_code(vessel, tmp_path):
    write_labelled_directory(tmp_path / "cases")
    source = write_dicom(tmp_path / "IM1", [read_png(tmp_path / "cases/000/run/images/0.png")] * 2)
    assert not segment([source], vessel, tmp_path / "out", Options(save=frozenset({"seg"}))).errors
    segment_item = pydicom.dcmread(tmp_path / "out/IM1/segmentation.dcm").SegmentSequence[0]
    for item, code in (
        (segment_item.SegmentedPropertyTypeCodeSequence[0], codes.SCT.CoronaryArtery),
        (segment_item.SegmentedPropertyCategoryCodeSequence[0], codes.SCT.AnatomicalStructure),
    ):
        assert item.CodeValue == code.value


def test_batched_prediction_matches_unbatched(vessel, tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    for number in range(7):  # the second is blank, and so is refused in the middle of a batch
        pixels = rng.integers(0, 256, (40 + number, 48), np.uint8) * (number != 1)
        write_png(tmp_path / f"cine/{number}.png", pixels.astype(np.uint8))
    options = Options(save=frozenset({"probabilities"}))
    segment([tmp_path / "cine"], vessel, tmp_path / "alone", options)

    batch_sizes, network = [], whole_frame._predict_probabilities
    monkeypatch.setattr(batching, "get_batch_size", lambda: 4)
    monkeypatch.setattr(
        whole_frame,
        "_predict_probabilities",
        lambda *a: batch_sizes.append(len(a[2])) or network(*a),
    )
    segment([tmp_path / "cine"], vessel, tmp_path / "batched", options)
    assert batch_sizes == [4, 4]
    for number in (0, 2, 3, 4, 5, 6):
        unbatched, batched = (
            read_png(tmp_path / f"{output_name}/cine/probabilities/{number}.png")
            for output_name in ("alone", "batched")
        )
        np.testing.assert_allclose(batched, unbatched, atol=1)
    assert read_csv(tmp_path / "batched/cine/frames.csv")[1]["flags"] == "unreadable"


def test_segment_cancels_worker_threads_on_interrupt(vessel, tmp_path, monkeypatch):
    frame = np.random.default_rng(0).integers(0, 256, (32, 32), np.uint8)
    inputs = [write_dicom(tmp_path / name, [frame] * 2) for name in "ac"]
    inputs.append(write_dicom(tmp_path / "long", [frame] * 2000))
    original_prediction, started = WholeFrameTask.trace, threading.Event()

    def predict_or_interrupt(self, model, sequence, *args):
        if sequence.path.name == "long":
            started.set()
        if sequence.path.name == "c" and started.wait(60):
            raise KeyboardInterrupt
        return original_prediction(self, model, sequence, *args)

    monkeypatch.setattr(WholeFrameTask, "trace", predict_or_interrupt)
    with pytest.raises(KeyboardInterrupt):
        segment(inputs, vessel, tmp_path / "out")
    assert {path.name for path in (tmp_path / "out").iterdir()} == {"a", ".thv-locks"}


def test_paint_edit_updates_vessel_mask(vessel, tmp_path):
    write_labelled_directory(tmp_path / "cases")
    segment([tmp_path / "cases/000/run/images/0.png"], vessel, tmp_path / "out")
    with Client(tmp_path / "out") as client:
        client.apply_edit("0", "paint", frame=1, points=[[16, 16]], width_px=99, erase=True)
        client.apply_edit("0", "paint", frame=1, points=[[4, 9], [13, 9]], width_px=1)
    mask = read_png(tmp_path / "out/0/masks/0.png") > 0
    assert mask[9, 4:14].all() and mask.sum() == 10
    assert read_csv(tmp_path / "out/0/frames.csv")[0]["mask_area_px2"] == "10"


def test_save_model_stores_submodels_in_model_directory(vessel, tmp_path):
    save_model(Model(vessel.spec, vessel.params, submodels={"finder": vessel}), tmp_path)
    assert load_model(tmp_path).submodels["finder"].spec == vessel.spec
    shutil.rmtree(tmp_path / "finder")
    with pytest.raises(UserError, match="lacks its finder"):
        load_model(tmp_path)
