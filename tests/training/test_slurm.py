"""Slurm is simulated by its environment variables and by stub scripts of its commands."""

import subprocess

import jax
import pytest

from tests.helpers import REPOSITORY_ROOT, make_environment
from thv_jax.training.hosts import initialize_distributed


@pytest.mark.parametrize(
    ("nodes", "variables", "devices"),
    [
        (1, {"CUDA_VISIBLE_DEVICES": "0", "SLURM_GPUS_PER_TASK": "1"}, [0]),
        (1, {"CUDA_VISIBLE_DEVICES": "2"}, [0]),  # --gpu-bind=single:1
        (1, {"CUDA_VISIBLE_DEVICES": "4,5", "SLURM_TRES_PER_TASK": "gres/gpu=2"}, [0, 1]),
        (4, {"CUDA_VISIBLE_DEVICES": "0,1,2,3"}, [0, 1, 2, 3]),
        (1, {"CUDA_VISIBLE_DEVICES": "0,1,2,3"}, None),  # JAX gives each task the one of its rank
    ],
)
def test_initialize_distributed_selects_visible_gpus(monkeypatch, nodes, variables, devices):
    step = {"SLURM_STEP_NUM_TASKS": "4", "SLURM_STEP_NUM_NODES": str(nodes), "SLURM_LOCALID": "2"}
    for name, value in {**step, **variables}.items():
        monkeypatch.setenv(name, value)
    received_options = {}
    monkeypatch.setattr(
        jax.distributed, "initialize", lambda **options: received_options.update(options)
    )
    with initialize_distributed(None):
        pass
    assert received_options["local_device_ids"] == devices


@pytest.mark.parametrize(
    ("status", "array", "expected"),
    [
        (130, {}, "requeue 77\n"),
        (130, {"SLURM_ARRAY_JOB_ID": "70", "SLURM_ARRAY_TASK_ID": "0"}, "requeue 70_0\n"),
        (0, {}, ""),
        (1, {}, ""),
    ],
)
def test_batch_script_requeues_only_interrupted_job(tmp_path, status, array, expected):
    for name, line in (("srun", f"exit {status}"), ("scontrol", 'echo "$@"')):
        (tmp_path / name).write_text(f"#!/bin/sh\n{line}\n")
        (tmp_path / name).chmod(0o700)
    result = subprocess.run(
        ["bash", REPOSITORY_ROOT / "docs/sweep.sbatch", "manifest.csv", "runs"],
        env=make_environment(PATH=f"{tmp_path}:/usr/bin:/bin", SLURM_JOB_ID="77", **array),
        capture_output=True,
        text=True,
    )
    assert (result.stdout, result.returncode) == (expected, status)
