"""A training step of the valve paper's U-Net, against the same in PyTorch.

Usage: python benchmarks/paper_step.py [SIDE]
"""

import functools
import sys

import jax
import numpy as np
import peers
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from timing import measure_median_ms, print_ratios

from thv_jax.experiments.problem import get_initial_params, loss_function
from thv_jax.training.optimizers import build_optimizer, build_schedule
from thv_jax.training.step import AXIS, TrainState, compile_for_mesh, device_step
from thv_jax.workflows.config_files import load_config


def build_jax_step(config, shape):
    optimizer = build_optimizer(config.optimizer, build_schedule(config.optimizer, 1, False))
    mesh = Mesh(np.array(jax.devices()[:1]), (AXIS,))
    take_step = compile_for_mesh(
        functools.partial(device_step, losses=loss_function(config), optimizer=optimizer, seed=0),
        mesh,
    )
    params, images = get_initial_params(config), np.random.default_rng(0).random(shape, np.float32)
    state = TrainState(np.int32(0), params, optimizer.init(params))
    state = jax.device_put(state, NamedSharding(mesh, PartitionSpec()))
    batch = {"image": images, "label": np.float32(images > 0.99), "slot": np.arange(len(images))}

    def run_step():
        nonlocal state
        state, loss = take_step(state, batch)
        return loss

    return run_step


if __name__ == "__main__":
    paper = load_config("valve_paper")
    side = int(sys.argv[1]) if len(sys.argv) > 1 else paper.crop.size
    size = (paper.batch_size, side, side)
    work = {"ours": build_jax_step(paper, size), **peers.build_paper_steps(size)}
    print_ratios(f"Paper U-Net training step, batch {size}", measure_median_ms(work, rounds=1), 1)
