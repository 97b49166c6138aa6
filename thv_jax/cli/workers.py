"""Runs one copy of a sweep on each GPU. Each copy takes the trials that no other has started."""

import os
import subprocess
import sys


def run_on_each_gpu(gpus: list[str], argv: list[str]) -> None:
    """Runs `thv ARGV` once for each GPU. An interruption stops them all, and is raised again."""
    command = [sys.executable, "-c", "from thv_jax.cli.main import run; run()", *argv]
    workers = [
        subprocess.Popen(command, env={**os.environ, "CUDA_VISIBLE_DEVICES": gpu}) for gpu in gpus
    ]
    try:
        for worker in workers:
            worker.wait()
    finally:
        for worker in workers:
            worker.terminate()  # it saves a checkpoint first
        for worker in workers:
            worker.wait()
