"""A task without a network, and helpers for testing the case store with it."""

import contextlib
import dataclasses
import itertools
import os
from unittest import mock

import numpy as np

from tests.helpers import read_csv, read_json, read_png, write_dicom
from thv_jax import registry
from thv_jax.io.files import compute_file_digest
from thv_jax.models.spec import ModelSpec
from thv_jax.models.store import Model
from thv_jax.results.record import read_record
from thv_jax.results.traces import collect_predictions
from thv_jax.vessel.task import VesselTask
from thv_jax.xray import masks
from thv_jax.xray.task import SegmentedFrame, store_preview

FRAME_COUNT = 2


@registry.networks.register("unused")
@dataclasses.dataclass
class UnusedNetwork:
    pass


@registry.tasks.register("threshold")
class ThresholdTask(VesselTask):
    case_fields = VesselTask.case_fields | {"frame_range"}

    def trace(self, model, sequence, case, store):
        frames = []
        for index, pixels in enumerate(sequence):
            mask = pixels > model.params["threshold"]
            store_preview(store, index, pixels, len(sequence))
            masks.store_prediction(store, index, mask, mask.copy)
            frames.append(SegmentedFrame(mask.shape, int(mask.sum())))
        return collect_predictions(model, sequence, frames, store)


def make_model(threshold=128):
    return Model(ModelSpec("threshold", {"name": "unused"}), {"threshold": threshold})


def make_frames(seed):
    return (
        np.random.default_rng(seed).integers(0, 256, (1, 32, 32), np.uint8).repeat(FRAME_COUNT, 0)
    )


def write_cine(path, seed):
    return write_dicom(path, make_frames(seed))


class SimulatedKill(BaseException):
    pass


@contextlib.contextmanager
def kill_after(rename_count):
    """Makes every rename fail after the first `rename_count`. All publishing is by renames."""
    counter, replace, kills = itertools.count(), os.replace, []

    def replace_or_kill(source, target):
        if next(counter) >= rename_count:
            kills.append(target)
            raise SimulatedKill
        replace(source, target)

    with mock.patch("os.replace", replace_or_kill), contextlib.suppress(SimulatedKill):
        yield kills


def assert_files_match_record(directory):
    """Checks the result files of a `ThresholdTask` case, or an archived one, against case.json."""
    metadata, summary = read_record(directory), read_json(directory / "summary.json")
    case, signed = metadata.case, metadata.review.signed
    assert {
        n: compute_file_digest(directory / n) for n in metadata.outputs.digests
    } == metadata.outputs.digests
    assert summary["review"]["revision"] == metadata.review.revision
    assert summary["review"]["reader"] == (signed and signed.reader)
    assert summary["input_id"] == metadata.input.digest
    assert summary["model_id"] == metadata.versions["model_id"]
    assert summary["spacing_mm"] == (case.spacing_mm and [case.spacing_mm] * 2)
    assert (directory / "rulers.csv").exists() == bool(case.rulers)
    assert (directory / "segmentation.dcm").exists() == ("seg" in metadata.save)
    assert f'"revision":{metadata.review.revision},' in (directory / "report.html").read_text()
    for index, row in enumerate(read_csv(directory / "frames.csv")):
        pixel_count = np.count_nonzero(read_png(directory / f"masks/{row['name']}.png"))
        area = float(row[f"mask_area_{summary['unit']}2"] or 0)
        assert np.isclose(area, pixel_count * (case.spacing_mm or 1) ** 2)
        assert (row["review"] == "excluded") == case.is_excluded(index) == (pixel_count == 0)


def assert_list_matches_table(client, output_directory):
    """Returns the rows of cohort.csv, having checked them against the review list."""
    rows = read_csv(output_directory / "cohort.csv")
    assert [(entry.name, entry.state) for entry in client.case_list.list_entries()] == [
        (row["name"], "failed" if row["status"] == "failed" else row["review_state"])
        for row in rows
    ]
    return rows
