"""The training loop, which every task uses."""

import contextlib
import dataclasses
import functools
import itertools
import logging
import signal
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import tqdm
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from ml_collections import ConfigDict

from thv_jax.data.batches import Batches
from thv_jax.errors import UserError
from thv_jax.training import checkpoints, history, optimizers
from thv_jax.training.device_pool import generate_batches
from thv_jax.training.step import AXIS, Batch, Losses, TrainState, compile_for_mesh, device_step

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class TrainerInputs:
    """The task-specific inputs of the training loop."""

    params: Any
    losses: Losses
    batches: Batches
    validate: Callable[[Any, int], dict[str, float]]  # (params, step) to scores; saves the best


@contextlib.contextmanager
def _catch_stop_signals() -> Iterator[threading.Event]:
    """Turns SIGTERM and Ctrl-C into an event, so that the loop can save before it ends."""
    stop = threading.Event()
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for signal_number in (signal.SIGINT, signal.SIGTERM):
                stack.callback(
                    signal.signal,
                    signal_number,
                    signal.signal(signal_number, lambda *_: stop.set()),
                )
        yield stop


def _reduce_any_across_hosts(*flags: bool) -> list[bool]:
    if jax.process_count() == 1:
        return list(flags)
    return list(np.any(multihost_utils.process_allgather(np.array(flags)), axis=0))


def _run_steps(
    take_step: Callable[[TrainState, Batch], tuple[TrainState, jax.Array]],
    state: TrainState,
    batches: Iterator[Batch],
    step_count: int,
    stop: threading.Event,
) -> tuple[TrainState, dict[str, float]]:
    """Takes up to `step_count` steps, and waits for the devices only after the last."""
    losses: list[Any] = []
    waited_s, started_at = 0.0, time.perf_counter()
    for _ in range(step_count):
        requested_at = time.perf_counter()
        batch = next(batches)
        # The wait counts only if the devices are idle.
        if not losses or losses[-1].is_ready():
            waited_s += time.perf_counter() - requested_at
        state, loss = take_step(state, batch)
        losses.append(loss)
        if stop.is_set() and jax.process_count() == 1:
            break
    mean_loss = float(np.mean(jax.device_get(losses)))
    elapsed_s = time.perf_counter() - started_at
    return state, {
        "train/loss": mean_loss,
        "speed/steps_per_s": len(losses) / elapsed_s,
        "speed/data_wait_share": waited_s / elapsed_s,
    }


def run_training_loop(inputs: TrainerInputs, config: ConfigDict, workdir: Path) -> None:
    """Trains to `config.num_steps`, from the newest checkpoint in `workdir` if there is one.

    Raises:
        KeyboardInterrupt: On SIGTERM or Ctrl-C, once a checkpoint is saved.
        UserError: If the loss stops being finite.
    """
    runtime, mesh = config.runtime, Mesh(np.array(jax.devices()), (AXIS,))
    learning_rate = optimizers.build_schedule(
        config.optimizer, config.num_steps, bool(config.init_from)
    )
    optimizer = optimizers.build_optimizer(config.optimizer, learning_rate)
    options = {"seed": config.seed, "microbatches": runtime.microbatches}
    take_step = compile_for_mesh(
        functools.partial(device_step, losses=inputs.losses, optimizer=optimizer, **options), mesh
    )
    state = jax.jit(
        lambda params: TrainState(jax.numpy.int32(0), params, optimizer.init(params)),
        out_shardings=NamedSharding(mesh, PartitionSpec()),
    )(jax.device_get(inputs.params))

    with contextlib.ExitStack() as stack:
        manager = checkpoints.open_checkpoints(workdir, runtime.keep_checkpoints)
        stack.callback(manager.close)
        state = checkpoints.restore_latest_checkpoint(manager, state) or state
        step, saved_at = int(state.step), time.monotonic()
        if jax.process_index() == 0:
            verb, kind = "Resuming" if step else "Starting", jax.devices()[0].device_kind
            _log.info(
                "%s at step %d of %d, on %d × %s.", verb, step, config.num_steps, mesh.size, kind
            )
        batches = generate_batches(inputs.batches, range(step, config.num_steps), mesh, runtime)
        stack.callback(batches.close)
        write_record = stack.enter_context(history.open_history_writer(workdir, step))
        stop = stack.enter_context(_catch_stop_signals())
        disable_bar = True if jax.process_index() else None  # None hides it from a log file
        progress_bar = stack.enter_context(
            tqdm.tqdm(initial=step, total=config.num_steps, disable=disable_bar)
        )

        rounds = itertools.count()
        while step < config.num_steps:
            periods = (runtime.log_every_steps, config.validate_every_steps)
            step_count = min(
                config.num_steps - step, *(period - step % period for period in periods)
            )
            # The first steps are mostly compilation, so the profile is of the next ones.
            profiling = runtime.profile and next(rounds) == 1
            with (
                jax.profiler.trace(workdir / "tensorboard")
                if profiling
                else contextlib.nullcontext()
            ):
                state, values = _run_steps(take_step, state, batches, step_count, stop)
            step = int(state.step)
            if not np.isfinite(values["train/loss"]):
                raise UserError(
                    f"The loss stopped being finite by step {step}; the last good checkpoint in "
                    f"{workdir} is kept. Lower --config.optimizer.learning_rate in a new --workdir."
                )
            values["train/learning_rate"] = float(learning_rate(step - 1))
            write_record(step, values)
            validating = step % config.validate_every_steps == 0 or step == config.num_steps
            if validating and jax.process_index() == 0:
                scores = inputs.validate(jax.device_get(state.params), step)
                scores = {f"validation/{name}": score for name, score in scores.items()}
                write_record(step, scores)
                with progress_bar.external_write_mode():
                    _log.info(
                        "Step %d: %s",
                        step,
                        ", ".join(
                            f"{name} {value:.4g}" for name, value in (values | scores).items()
                        ),
                    )
            progress_bar.set_postfix(loss=values["train/loss"], refresh=False)
            progress_bar.update(step - progress_bar.n)
            overdue = time.monotonic() - saved_at > runtime.checkpoint_every_s
            stopping, overdue = _reduce_any_across_hosts(stop.is_set(), overdue)
            if validating or stopping or overdue:
                checkpoints.save_checkpoint(manager, state)
                saved_at = time.monotonic()
            if stopping:
                _log.warning("Saved step %d. Run the same command to resume.", step)
                raise KeyboardInterrupt
