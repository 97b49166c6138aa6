"""A batch gives the same gradients on any hardware, with augmentation enabled."""

import functools

import jax
import numpy as np
import optax
import pytest
from jax.sharding import Mesh

from tests.helpers import load_tiny_config
from thv_jax.configs.base import base_config
from thv_jax.experiments.problem import get_initial_params, loss_function, make_batches
from thv_jax.experiments.sources import load_splits
from thv_jax.training.device_pool import generate_batches
from thv_jax.training.loop import TrainerInputs
from thv_jax.training.step import AXIS, TrainState, compile_for_mesh, device_step

STEPS = 20
# Plain momentum, because Adam would hide a gradient of the wrong size.
OPTIMIZER = optax.sgd(0.002, momentum=0.5)
WARP_OVERRIDES = {"augment.rotation_deg": 20.0, "augment.zoom": 0.2, "augment.noise": 0.2}


@functools.cache
def make_trainer_inputs(task, batch_size):
    config = load_tiny_config(
        task, {"batch_size": batch_size, **(WARP_OVERRIDES if task == "valve" else {})}
    )
    batches = make_batches(config, load_splits(config))
    return TrainerInputs(get_initial_params(config), loss_function(config), batches, None)


@functools.cache
def run_training(task, batch_size, devices=1, microbatches=1, pmap=False):
    """The first step's gradient, and how far the weights have moved after the last."""
    inputs, mesh = (
        make_trainer_inputs(task, batch_size),
        Mesh(np.array(jax.devices()[:devices]), (AXIS,)),
    )
    step = functools.partial(
        device_step, losses=inputs.losses, optimizer=OPTIMIZER, seed=0, microbatches=microbatches
    )
    start = jax.device_get(inputs.params)
    state, gradient = TrainState(np.int32(0), start, OPTIMIZER.init(start)), None
    take_step = (
        jax.pmap(step, AXIS, in_axes=(None, 0), out_axes=None)
        if pmap
        else compile_for_mesh(step, mesh)
    )
    runtime = base_config().runtime
    runtime.microbatches = microbatches
    for batch in generate_batches(inputs.batches, range(STEPS), mesh, runtime):
        if pmap:
            batch = {
                name: np.asarray(x).reshape(devices, -1, *x.shape[1:]) for name, x in batch.items()
            }
        state = jax.device_get(take_step(state, batch)[0])
        gradient = gradient or state.optimizer_state[0].trace
    displacement = jax.tree.map(np.subtract, state.params, start)
    return [
        np.concatenate([leaf.ravel() for leaf in jax.tree.leaves(tree)])
        for tree in (gradient, displacement)
    ]


@pytest.mark.parametrize("task", ["valve", "lumen"])
@pytest.mark.parametrize(
    ("batch_size", "hardware"),
    [
        (4, {"devices": 2}),
        (4, {"devices": 3}),
        (4, {"devices": 3, "pmap": True}),
        (4, {"microbatches": 3}),
        (2, {"devices": 3}),
    ],
    ids=str,
)
def test_device_step_matches_on_any_hardware(task, batch_size, hardware):
    for actual, expected in zip(
        run_training(task, batch_size, **hardware), run_training(task, batch_size), strict=True
    ):
        assert np.linalg.norm(actual - expected) < 1e-3 * np.linalg.norm(expected)
