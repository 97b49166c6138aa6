"""A researcher's own code, in files outside the package."""

import shutil
import subprocess

import flax.linen as nn
import jax
import numpy as np
import pydicom
import pytest

from tests.helpers import (
    REPOSITORY_ROOT,
    THV_COMMAND,
    compute_dice,
    make_environment,
    read_csv,
    read_json,
    read_png,
    write_dicom,
    write_labelled_directory,
)
from tests.viewer.drivers import Client
from thv_jax import registry
from thv_jax.errors import UserError
from thv_jax.experiments.problem import get_recipe, init_random_params, loss_function
from thv_jax.results.case import Case
from thv_jax.results.record import read_record
from thv_jax.workflows.config_files import load_config

# It shares nothing with the built-in tasks but the builder of X-ray frames.
TOY_TASK = """
import dataclasses

import flax.linen as nn
import numpy as np
import optax

from thv_jax import registry
from thv_jax.configs.base import base_config
from thv_jax.data.batches import Sampler
from thv_jax.data.example import Prediction
from thv_jax.io.frame_store import PREVIEW
from thv_jax.io.modality import Modality
from thv_jax.io.writers.segment_kind import PHYSICAL_OBJECT, SegmentKind
from thv_jax.recipe import Recipe
from thv_jax.viewer import images
from thv_jax.viewer.view_model import FrameView, Page, get_image_box
from thv_jax.results.case_fields import CaseField
from thv_jax.results.case_text import Setting, parse_number
from thv_jax.results.edits import Change, Edit
from thv_jax.results.measurement import Measurement
from thv_jax.results.traces import collect_predictions, each_frame
from thv_jax.task import Task


@registry.networks.register("row_finder")
class RowFinder(nn.Module):
    @nn.compact
    def __call__(self, rows):
        return nn.Dense(1, kernel_init=nn.initializers.zeros)(rows[..., None])[..., 0]


def brightness(image):
    return np.float32(image.mean(axis=1) / 50 - 2.2)


@dataclasses.dataclass(frozen=True)
class Band:
    rows: np.ndarray
    columns: int

    @classmethod
    def found_in(cls, image, model):
        logits = model.network.apply({"params": model.params}, brightness(image))
        return cls(np.asarray(logits > 0), image.shape[1])

    @property
    def mask(self):
        return np.repeat(self.rows[:, None], self.columns, axis=1)


class BandRecipe(Recipe):
    input_shape = (32,)
    score_name = "rows_right"

    def sampler(self):
        def rows(example):
            return {"x": brightness(example.image), "y": np.float32(example.mask.any(axis=1))}

        return Sampler(rows, lambda frame, rng: frame)

    def losses(self, forward, batch, keys):
        return optax.sigmoid_binary_cross_entropy(forward(batch["x"]), batch["y"]).mean(axis=1)

    def score(self, model, example):
        return np.mean(Band.found_in(example.image, model).rows == example.mask.any(axis=1))


@registry.case_fields.register("band")
class BandFields:
    coating_mm = CaseField(float, Setting(parse_number, lambda mm: mm >= 0, "a thickness in mm"))
    missed_rows = CaseField(int)


class AddRows(Edit, tag="add_rows"):
    count: int

    def apply(self, context):
        return Change(context.case.replace(missed_rows=self.count), "Added rows")


@registry.tasks.register("band")
class BandTask(Task):
    case_fields = frozenset({"coating_mm", "missed_rows"})
    edits = (*Task.edits, AddRows)
    imaging, dataset = Modality.XRAY, "angiography"
    segment_kind = SegmentKind("Band", PHYSICAL_OBJECT, ("19923001", "Catheter"))

    def recipe(self, config):
        return BandRecipe(config)

    def predict(self, model, example):
        return Prediction(Band.found_in(example.image, model).mask)

    def frame_trace_type(self, spec):
        return Band

    def trace(self, model, sequence, case, store):
        def trace_frame(index, pixels):
            store.put_bytes(PREVIEW, index, images.encode_jpeg(pixels))
            return Band.found_in(pixels, model)

        return collect_predictions(model, sequence, each_frame(sequence, trace_frame), store)

    def measure(self, predictions, case):
        header = case.apply_to_header(predictions.provenance.header)
        counts = [band.rows.sum() + (case.missed_rows or 0) for band in predictions.frames]
        rows = [{"thickness_mm": n * header.spacing_mm[0] + (case.coating_mm or 0)} for n in counts]
        return Measurement(header, rows, [()] * len(rows), {}, [], None)

    def view(self, predictions, measurement, index):
        mask = predictions.frames[index].mask
        return FrameView(lambda: mask, [], get_image_box(mask.shape), {}, lambda preview: preview)

    def page(self, predictions, measurement):
        return Page("xray", headline_values=[], charts=[], start_index=0)


def get_config():
    config = base_config()
    config.model = {"task": "band", "network": {"name": "row_finder"}}
    config.update(num_steps=120, batch_size=3)
    config.optimizer.update(name="adam", learning_rate=0.1)
    return config
"""


@pytest.fixture
def data_flag(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return f"--config.data.source={write_labelled_directory(tmp_path / 'cases')}"


def test_plugin_task_supports_prepare_train_evaluate_and_segment(run_thv, data_flag, tmp_path):
    (tmp_path / "toy.py").write_text(TOY_TASK)
    cine = np.array([read_png(f"cases/000/run/images/{n}.png") for n in (0, 1)])
    write_dicom("IM1", cine)
    for line in (
        f"prepare --config=toy.py {data_flag}",
        f"train --config=toy.py {data_flag} --workdir=run",
        "evaluate --workdir=run --plugin=toy.py",
        "segment IM1 --model=run --plugin=toy.py --spacing_mm=0.5 --save=seg --out=out",
    ):
        status, messages = run_thv(*line.split())
        assert status == 0, messages
        assert ("rows_right (held-out patients) 1" in messages) == line.startswith("train")
    # Whole rows cover the label's 24 columns and 8 more.
    expected = 2 * 24 / (24 + 32)
    assert read_json("run/evaluation/test/summary.json")["dice"]["mean"] == pytest.approx(expected)
    masks = read_png("out/IM1/masks/0001.png"), read_png("cases/000/run/masks/0.png")
    assert compute_dice(*masks) == pytest.approx(expected)
    assert [row["thickness_mm"] for row in read_csv("out/IM1/frames.csv")] == ["1.5", "1.5"]
    assert pydicom.dcmread("out/IM1/segmentation.dcm").SegmentSequence[0].SegmentLabel == "Band"

    def read_thickness():
        return float(read_csv("out/IM1/frames.csv")[0]["thickness_mm"])

    # Its own setting, as a flag and as a column.
    command = "segment", "--model=run", "--plugin=toy.py", "--out=out"
    assert run_thv(*command, "IM1", "--coating_mm", "0.25")[0] == 0 and read_thickness() == 1.75
    (tmp_path / "cases.csv").write_text("input,coating_mm\nIM1,1 mm\n")
    assert run_thv(*command, "--cases=cases.csv")[0] == 0 and read_thickness() == 2.5
    # Its own edit, which one server stores and the next one undoes.
    with Client(tmp_path / "out") as client:
        client.apply_edit("IM1", "add_rows", count=2)
    assert read_record("out/IM1").case.missed_rows == 2 and read_thickness() == 3.5
    with Client(tmp_path / "out") as client:
        client.apply_edit("IM1", "undo")
    assert read_record("out/IM1").case == Case(spacing_mm=0.5, coating_mm=1.0)
    assert read_thickness() == 2.5


SMALL_OVERRIDES = {
    "num_steps": 2,
    "batch_size": 2,
    "crop.size": 16,
    "model.network.width": 2,
    "model.preprocessing.working_size": 32,
}


def test_example_plugin_supports_train_sweep_evaluate_and_segment(run_thv, data_flag, tmp_path):
    shutil.copy(REPOSITORY_ROOT / "examples/own_model.py", tmp_path)
    flags = [
        "--config=own_model.py",
        data_flag,
        *(f"--config.{k}={v}" for k, v in SMALL_OVERRIDES.items()),
    ]
    run, image_path = "runs/misses/weight0.7", "cases/000/run/images/0.png"
    for arguments in (
        ["train", *flags, f"--workdir={run}"],
        ["sweep", *flags, "--workdir=runs"],
        ["evaluate", f"--workdir={run}", "--plugin=own_model.py"],
        ["export", f"--workdir={run}", "--plugin=own_model.py", "--out=model"],
    ):
        status, messages = run_thv(*arguments)
        assert status == 0, messages
    trials = read_csv("runs/misses/comparison.csv")
    assert [(row["loss.miss_weight"], row["frames"]) for row in trials] == [
        ("0.5", "2"),
        ("0.7", "2"),
    ]

    # In a new process, a model folder runs no code, not even a file that lies in it.
    shutil.copy("own_model.py", "model")
    command = [*THV_COMMAND, "segment", image_path, "--model=model", "--out=out"]
    failed_process = subprocess.run(command, env=make_environment(), capture_output=True, text=True)
    assert failed_process.returncode == 1 and "no network called 'dilated'" in failed_process.stderr
    subprocess.run([*command, "--plugin=own_model.py"], env=make_environment(), check=True)
    assert read_png("out/0/masks/0.png").shape == (32, 32)


def test_example_plugin_augments_network_input():

    def compute_zero_fraction(dead_fraction):
        overrides = {**SMALL_OVERRIDES, "augment.dead_share": dead_fraction}
        recipe = get_recipe(load_config(str(REPOSITORY_ROOT / "examples/own_model.py"), overrides))
        batch, inputs = dict.fromkeys(("image", "label"), np.ones((2, 16, 16), np.float32)), []
        keys = jax.random.split(jax.random.key(0), 2)
        recipe.compute_example_losses(lambda images: inputs.append(images) or images, batch, keys)
        return np.mean(inputs[0] == 0)

    assert compute_zero_fraction(0.0) == 0 and compute_zero_fraction(0.5) == pytest.approx(
        0.5, abs=0.1
    )


def test_invalid_plugin_components_raise_user_error():

    @registry.networks.register("with_state")
    class WithState(nn.Module):
        @nn.compact
        def __call__(self, images):
            return nn.BatchNorm(use_running_average=False)(images)

    with pytest.raises(UserError, match="BatchNorm"):
        init_random_params(load_config("vessel", {"model.network.name": "with_state"}))
    with pytest.raises(UserError, match="is already a network"):
        registry.networks.register("polar")

    registry.losses.register("one_number")(lambda logits, labels: logits.mean())
    config = load_config("vessel", {"loss.name": "one_number"})
    batch = dict.fromkeys(("image", "label"), np.ones((2, 32, 32), np.float32))
    params, keys = (
        jax.eval_shape(lambda: init_random_params(config)),
        jax.random.split(jax.random.key(0)),
    )
    with pytest.raises(UserError, match="one value for each example"):
        jax.eval_shape(loss_function(config), params, batch, keys)
