"""Builds the trainer's inputs from a config: initial weights, loss function and batches."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from thv_jax.data.batches import Batches
from thv_jax.data.sources import Splits
from thv_jax.errors import UserError
from thv_jax.models.store import load_model
from thv_jax.recipe import Recipe
from thv_jax.task import task_named
from thv_jax.training.step import Batch, Losses


def get_recipe(config: ConfigDict) -> Recipe:
    return task_named(config.model.task).recipe(config)


def init_random_params(config: ConfigDict) -> Any:
    """Returns the network's randomly initialised weights."""
    recipe = get_recipe(config)
    dummy_input = np.zeros((1, *recipe.input_shape), np.float32)
    variables = jax.jit(recipe.spec.build_network().init)(jax.random.key(config.seed), dummy_input)
    if state := variables.keys() - {"params"}:
        raise UserError(
            f"The network {recipe.spec.network['name']} keeps {min(state)}, but a model holds "
            "weights only. Use nn.GroupNorm or nn.LayerNorm in place of nn.BatchNorm."
        )
    return variables["params"]


def get_initial_params(config: ConfigDict) -> Any:
    """Returns the weights of `config.init_from`, or random ones if it is empty."""
    if not config.init_from:
        return init_random_params(config)
    pretrained, recipe = load_model(config.init_from), get_recipe(config)
    if task_named(pretrained.task).imaging is not recipe.task.imaging:
        raise UserError(
            f"{config.init_from} is a {pretrained.task} model, and this config trains a "
            f"{config.model.task} one. Choose another."
        )
    return recipe.starting_params(pretrained, functools.partial(init_random_params, config))


def loss_function(config: ConfigDict) -> Losses:
    """Builds the per-example loss function of a config, for `device_step`.

    Only the network runs in `runtime.precision`. Augmentation and the loss are in float32.

    Args:
        config: A config, as `load_config` returns it.

    Returns:
        A function from (params, batch of arrays [B, ...], random keys [B]) to losses [B]. It raises
            `UserError` if the recipe's loss has any other shape.
    """
    recipe, dtype = get_recipe(config), config.runtime.precision
    network = recipe.spec.build_network()
    if dtype == "auto":
        dtype = "bfloat16" if jax.default_backend() == "gpu" else "float32"

    def compute_losses(params: Any, batch: Batch, keys: jax.Array) -> jax.Array:
        def forward(inputs: jax.Array, *extra_inputs: Any) -> Any:
            cast_params, inputs = jax.tree.map(lambda x: x.astype(dtype), (params, inputs))
            outputs = network.apply({"params": cast_params}, inputs, *extra_inputs)
            return jax.tree.map(lambda x: x.astype(jnp.float32), outputs)

        example_losses = recipe.compute_example_losses(forward, batch, keys)
        if example_losses.shape != keys.shape:
            raise UserError(
                f"The loss has shape {example_losses.shape} for {len(keys)} examples. Return "
                "one value for each example, so that padding can be left out."
            )
        return example_losses

    return compute_losses


def make_batches(config: ConfigDict, splits: Splits) -> Batches:
    """Returns the batches of labelled and simulated frames that a config trains on."""
    recipe = get_recipe(config)
    return Batches(
        recipe.sampler(),
        splits["train"] if config.data.source else None,
        recipe.task.simulator(config, "train").example if config.data.simulated_share else None,
        batch_size=config.batch_size,
        seed=config.seed,
        simulated_fraction=config.data.simulated_share,
        simulated_reuse=config.data.simulated_reuse,
        simulated_window=config.data.simulated_window,
    )
