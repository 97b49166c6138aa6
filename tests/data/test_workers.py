import os
import signal

import jax
import numpy as np
import pytest

from tests.helpers import load_tiny_config, write_labelled_directory
from thv_jax.data.batches import Batches, Sampler
from thv_jax.data.workers import start_workers
from thv_jax.errors import UserError
from thv_jax.models.store import load_model
from thv_jax.registry import load_plugin
from thv_jax.workflows.train import train


def make_batches(preprocess):
    sampler = Sampler(preprocess, lambda frame, rng: {**frame, "drawn": rng.random(3)})
    return Batches(sampler, list(range(10)), lambda index: -1 - index, 6, 0, 0.5, 3)


def test_workers_match_serial_reads_and_partition_frames(capfd):
    def preprocess(number):
        print("A researcher's message")
        return {"id": np.array(number), "process": np.array(os.getpid())}

    batches, requests = make_batches(preprocess), [(index % 17, index) for index in range(200)]
    expected = [batches.read_frame(*request) for request in requests]
    with start_workers(batches, 3) as submit_read:
        futures = [submit_read(*request) for request in requests]
        actual = [future.result() for future in futures]
    for name in ("id", "drawn"):
        np.testing.assert_array_equal([b[name] for b in actual], [b[name] for b in expected])
    owners = {(int(frame["id"]), int(frame["process"])) for frame in actual}
    frames, processes = map(set, zip(*owners, strict=True))
    assert len(owners) == len(frames) and len(processes - {os.getpid()}) == 3
    for process in processes:
        with pytest.raises(ProcessLookupError):
            os.kill(process, 0)


def test_worker_runs_plugin_code_and_propagates_its_error(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from thv_jax.errors import UserError\n"
        "def preprocess(number):\n"
        "    raise UserError('This frame is wrong.')\n"
    )
    batches = make_batches(load_plugin(tmp_path / "mine.py")["preprocess"])
    with start_workers(batches, 1) as read, pytest.raises(UserError, match="This frame is wrong"):
        read(0, 0).result()


def test_worker_ignores_sigterm_and_reports_sigkill():
    with start_workers(make_batches(lambda _: {"process": np.array(os.getpid())}), 1) as read:
        process = int(read(0, 0).result()["process"])
        os.kill(process, signal.SIGTERM)
        assert read(1, 1).result()["process"] == process
        os.kill(process, signal.SIGKILL)
        with pytest.raises(UserError, match=r"runtime\.workers"):
            read(2, 2).result()


def test_train_with_workers_gives_identical_weights(tmp_path):
    changes = {"data.source": str(write_labelled_directory(tmp_path / "cases", 6, 3))}
    for workers in (0, 2):
        config = load_tiny_config("valve", {**changes, "runtime.workers": workers})
        train(config, tmp_path / str(workers))
    first, second = (load_model(tmp_path / name).params for name in "02")
    assert jax.tree.all(jax.tree.map(np.array_equal, first, second))
