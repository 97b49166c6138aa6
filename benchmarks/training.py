"""Step time and the fraction of it spent waiting for data, for each packaged model.

Usage: python benchmarks/training.py [STEPS [CONFIG...]]
"""

import sys
import tempfile
from pathlib import Path

import jax

from thv_jax.training.history import read_history
from thv_jax.workflows.config_files import load_config
from thv_jax.workflows.train import train


def time_training(name, steps):
    period = max(steps // 4, 1)
    settings = {
        "num_steps": steps,
        "validate_every_steps": steps,
        "validation_frames": 1,
        "data.simulated_share": 1.0,
        "runtime.log_every_steps": period,
    }
    with tempfile.TemporaryDirectory() as workdir:
        train(load_config(name, settings), Path(workdir))
        rows = [row for row in read_history(Path(workdir)) if "train/loss" in row]
    step_ms, wait = 1000 / rows[-1]["speed/steps_per_s"], rows[-1]["speed/data_wait_share"]
    losses = ", ".join(f"{row['train/loss']:.4g}" for row in rows)
    print(f"{name}: {step_ms:.0f} ms a step, {wait:.1%} waiting for data; loss {losses}")


if __name__ == "__main__":
    print(f"JAX {jax.__version__} on {jax.device_count()} × {jax.devices()[0].device_kind}")
    on_cpu = jax.default_backend() == "cpu"  # where a paper's model takes seconds a step
    for name in sys.argv[2:] or (
        "valve",
        "lumen",
        *(() if on_cpu else ("valve_paper", "lumen_paper")),
    ):
        time_training(name, int(sys.argv[1]) if len(sys.argv) > 1 else 80 if on_cpu else 200)
