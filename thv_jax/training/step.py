"""One optimisation step, written per device so that it runs under `shard_map` or `jax.pmap`."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.sharding import Mesh, PartitionSpec

AXIS = "batch"
Batch = dict[str, jax.Array]
# (params, batch, a random key per example) to a loss per example.
Losses = Callable[[Any, Batch, jax.Array], jax.Array]


class TrainState(NamedTuple):
    """The state that resumes a run. Random keys and the data position derive from `step`.

    Attributes:
        step: The number of completed steps, an int32 scalar.
        params: The network's weights.
        optimizer_state: The Optax optimiser's state.
    """

    step: jax.Array
    params: Any
    optimizer_state: Any


def compute_gradients(
    losses: Losses, params: Any, batch: Batch, key: jax.Array, microbatches: int
) -> tuple[jax.Array, Any]:
    """Returns the mean loss and gradient of the global batch. `batch` is one device's shard.

    `batch["slot"]` is each example's index in the global batch, or -1 for padding. Keys derive from
    that index and padding has zero weight, so the result is the same on any hardware.
    """

    def compute_loss_sum(params: Any, microbatch: Batch) -> jax.Array:
        keys = jax.vmap(jax.random.fold_in, (None, 0))(key, microbatch["slot"])
        return jnp.where(microbatch["slot"] >= 0, losses(params, microbatch, keys), 0).sum()

    compute_sums = functools.partial(jax.value_and_grad(compute_loss_sum), params)
    if microbatches == 1:  # convolutions inside `scan` are slower
        totals = compute_sums(batch)
    else:
        stacked_microbatches = jax.tree.map(
            lambda x: x.reshape(microbatches, -1, *x.shape[1:]), batch
        )
        zeros = jax.tree.map(jnp.zeros_like, (jnp.float32(0), params))
        totals, _ = jax.lax.scan(
            lambda total, microbatch: (optax.tree.add(total, compute_sums(microbatch)), None),
            zeros,
            stacked_microbatches,
        )
    totals, count = jax.lax.psum((totals, (batch["slot"] >= 0).sum()), AXIS)
    loss, grads = jax.tree.map(lambda total: total / count, totals)
    return loss, grads


def device_step(
    state: TrainState,
    batch: Batch,
    *,
    losses: Losses,
    optimizer: optax.GradientTransformation,
    seed: int,
    microbatches: int = 1,
) -> tuple[TrainState, jax.Array]:
    """Takes one optimisation step. Run it under `jax.pmap` or `shard_map`, over the axis `AXIS`.

    Args:
        state: The current state, replicated on every device.
        batch: This device's shard, as arrays [B, ...]. `batch["slot"]`, [B], is each example's
            index in the global batch, or -1 for padding.
        losses: The per-example loss function, as `loss_function` builds it.
        optimizer: Any Optax optimiser.
        seed: The seed from which, with the step and the index, each example's random key derives.
        microbatches: The number of parts to accumulate gradients over. It must divide B.

    Returns:
        The next state, and the mean loss of the global batch, which is NaN if any new weight is not
            finite.
    """
    key = jax.random.fold_in(jax.random.key(seed), state.step)
    loss, grads = compute_gradients(losses, state.params, batch, key, microbatches)
    updates, optimizer_state = optimizer.update(grads, state.optimizer_state, state.params)
    params = optax.apply_updates(state.params, updates)
    loss = jnp.where(jnp.isfinite(optax.tree.sum(params)), loss, jnp.nan)
    return TrainState(state.step + 1, params, optimizer_state), loss


def compile_for_mesh(
    function: Callable[[Any, Batch], Any], mesh: Mesh
) -> Callable[[Any, Batch], Any]:
    """Compiles a per-device function of a replicated, donated state and a sharded batch."""
    # With the default check, gradients of replicated weights would be summed a second time.
    sharded = jax.shard_map(
        function,
        mesh=mesh,
        in_specs=(PartitionSpec(), PartitionSpec(AXIS)),
        out_specs=PartitionSpec(),
        check_vma=False,
    )
    step: Callable[[Any, Batch], Any] = jax.jit(sharded, donate_argnums=0)
    return step
