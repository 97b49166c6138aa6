"""Real processes, stopped by real signals."""

import contextlib
import ipaddress
import os
import signal
import socket
import subprocess
import time

import jax
import numpy as np
import pytest

from tests.helpers import (
    THV_COMMAND,
    make_environment,
    make_tiny_flags,
    read_csv,
    write_labelled_directory,
)
from thv_jax.training import checkpoints, history

KILL_COUNT = int(os.environ.get("THV_TEST_KILLS", "2"))
STEPS = 12 * (KILL_COUNT + 2)
# A checkpoint after every other step, so that a kill often lands inside a save.
FREQUENT_CHECKPOINTS = {
    "num_steps": STEPS,
    "validate_every_steps": 12,
    "runtime.log_every_steps": 2,
    "runtime.checkpoint_every_s": 0,
}


@contextlib.contextmanager
def start_command(*arguments, **variables):
    process = subprocess.Popen(
        [*THV_COMMAND, *map(str, arguments)],
        env=make_environment(**variables),
        stderr=subprocess.PIPE,
        text=True,
    )
    try:
        yield process
    finally:
        process.kill()
        process.communicate()


def run_command(*arguments, **variables):
    with start_command(*arguments, **variables) as process:
        messages = process.communicate(timeout=300)[1]
        assert process.returncode == 0, messages
    return messages


def wait_until(condition, process):
    deadline = time.monotonic() + 200
    while not condition():
        assert process.poll() is None and time.monotonic() < deadline, process.stderr.read()
        time.sleep(0.005)


def get_latest_step(workdir):
    return max(checkpoints.list_checkpoint_steps(workdir), default=0)


def read_flat_weights(workdir, step):
    return np.concatenate(
        [leaf.ravel() for leaf in jax.tree.leaves(checkpoints.read_params(workdir, step))]
    )


def test_train_resumed_after_signals_matches_uninterrupted_run(tmp_path):
    interrupted, rng = tmp_path / "broken", np.random.default_rng(0)
    command = [
        "train",
        *make_tiny_flags("valve", {**FREQUENT_CHECKPOINTS, "optimizer.name": "muon"}),
    ]
    run_command(
        *command, "--config.runtime.checkpoint_every_s=999", f"--workdir={tmp_path / 'whole'}"
    )
    for signal_number in [signal.SIGKILL] * KILL_COUNT + [signal.SIGTERM]:
        before = get_latest_step(interrupted)
        with start_command(*command, f"--workdir={interrupted}") as process:
            wait_until(lambda before=before: get_latest_step(interrupted) > before, process)
            time.sleep(rng.uniform(0, 0.2))
            process.send_signal(signal_number)
            messages = process.communicate(timeout=60)[1]
    assert process.returncode == 130 and f"Saved step {get_latest_step(interrupted)}." in messages
    assert "Resuming" in run_command(*command, f"--workdir={interrupted}")
    np.testing.assert_array_equal(
        read_flat_weights(interrupted, STEPS), read_flat_weights(tmp_path / "whole", STEPS)
    )
    steps = [row["step"] for row in history.read_history(interrupted) if "train/loss" in row]
    assert steps == sorted(set(steps))


def test_prepare_and_sweep_resume_after_sigkill(tmp_path):
    source = write_labelled_directory(tmp_path / "cases", 6, 40)
    flags = make_tiny_flags(
        "vessel", {"data.source": source, "data.cache_dir": tmp_path / "cache", "data.folds": 2}
    )
    with start_command("prepare", *flags) as process:
        wait_until(lambda: any(tmp_path.glob("cache/*/*/*incomplete*")), process)
    command = ["sweep", *flags, "--sweep=folds", f"--workdir={tmp_path}"]
    with start_command(*command, "--trial=1") as process:
        wait_until(lambda: get_latest_step(tmp_path / "folds/fold_1"), process)
    # Two workers, as on a machine with two GPUs.
    run_command(*command, CUDA_VISIBLE_DEVICES="0,1")
    assert [row["frames"] for row in read_csv(tmp_path / "folds/comparison.csv")] == ["120", "80"]
    assert not any(tmp_path.glob("cache/*/*/*incomplete*"))


@contextlib.contextmanager
def start_two_hosts(*arguments):
    if not ipaddress.ip_address(socket.gethostbyname(socket.gethostname())).is_loopback:
        pytest.skip("JAX's CPU collectives would use this host's name, which is not on loopback.")
    with socket.create_server(("127.0.0.1", 0)) as server:
        flags = [f"--coordinator=127.0.0.1:{server.getsockname()[1]}", "--num_processes=2"]
    with (
        start_command(*arguments, *flags, "--process_id=0") as first,
        start_command(*arguments, *flags, "--process_id=1") as second,
    ):
        yield first, second


@pytest.mark.parametrize("task", ["valve", "lumen"])
def test_distributed_train_resumes_and_matches_single_process(run_thv, tmp_path, task):
    command = [
        "train",
        *make_tiny_flags(task, {**FREQUENT_CHECKPOINTS, "num_steps": 20, "batch_size": 3}),
    ]
    with start_two_hosts(*command, f"--workdir={tmp_path / 'two'}") as (first, second):
        wait_until(lambda: get_latest_step(tmp_path / "two"), first)
        if task == "valve":
            second.kill()
            # Our message if a collective fails first, JAX's own if the missed heartbeat does.
            messages = first.communicate(timeout=150)[1]
            assert "Start them all again" in messages or "another task died" in messages
        assert bool(first.wait(150)) == (task == "valve")
    if task == "valve":
        with start_two_hosts(*command, f"--workdir={tmp_path / 'two'}") as processes:
            assert [process.wait(120) for process in processes] == [0, 0]
    assert run_thv(*command, f"--workdir={tmp_path / 'one'}")[0] == 0
    np.testing.assert_allclose(
        read_flat_weights(tmp_path / "two", 20), read_flat_weights(tmp_path / "one", 20), atol=2e-4
    )
    losses = [
        [r["train/loss"] for r in history.read_history(tmp_path / n) if "train/loss" in r]
        for n in ("two", "one")
    ]
    np.testing.assert_allclose(*losses, rtol=1e-4)
    # Written by two devices, and read here by three.
    assert (
        "Resuming at step 20"
        in run_thv(*command, "--config.num_steps=22", f"--workdir={tmp_path / 'two'}")[1]
    )
