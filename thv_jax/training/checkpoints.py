"""Orbax checkpoints of a run's `TrainState`."""

import logging
import tempfile
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from jax.experimental import multihost_utils

from thv_jax.errors import UserError
from thv_jax.training.step import TrainState

_log = logging.getLogger(__name__)


def open_checkpoints(workdir: Path, max_to_keep: int) -> ocp.CheckpointManager:
    """Opens a manager that saves atomically and keeps `max_to_keep` checkpoints, or all for 0."""
    options = ocp.CheckpointManagerOptions(
        max_to_keep=max_to_keep or None,
        enable_async_checkpointing=False,
        cleanup_tmp_directories=True,
    )
    return ocp.CheckpointManager(workdir.resolve() / "checkpoints", options=options)


def save_checkpoint(manager: ocp.CheckpointManager, state: TrainState) -> None:
    """Saves `state` under its own step, unless that is already there."""
    if int(state.step) not in manager.all_steps():
        manager.save(int(state.step), args=ocp.args.StandardSave(state._asdict()), force=True)


def _restore_checkpoint(
    manager: ocp.CheckpointManager, step: int, template: TrainState
) -> TrainState | None:
    """Returns one checkpoint, or None if it is damaged. Errors may be transient, so it retries."""
    for last_attempt in (False, True):
        try:
            return TrainState(
                **manager.restore(step, args=ocp.args.StandardRestore(template._asdict()))
            )
        except Exception as error:  # Orbax and TensorStore report damage in many ways
            is_system_error = isinstance(error, OSError | MemoryError | jax.errors.JaxRuntimeError)
            if last_attempt and is_system_error and not isinstance(error, FileNotFoundError):
                raise UserError(
                    f"Checkpoint {step} in {manager.directory} cannot be read just now ({error}). "
                    "Nothing is changed. Try again, or move it away to resume from the one before."
                ) from error
    return None


def _move_unreadable_checkpoints(manager: ocp.CheckpointManager, steps: list[int]) -> None:
    """Moves these steps' unreadable checkpoints away, so that the run can write them again."""
    if jax.process_index() == 0:
        directory = Path(manager.directory)
        destination = Path(tempfile.mkdtemp(prefix="unreadable_checkpoints_", dir=directory.parent))
        for step in steps:
            (directory / str(step)).rename(destination / str(step))
        _log.warning("The unreadable checkpoints are kept in %s.", destination)
    multihost_utils.sync_global_devices("move unreadable checkpoints")
    manager.reload()


def restore_latest_checkpoint(
    manager: ocp.CheckpointManager, template: TrainState
) -> TrainState | None:
    """Returns the newest readable checkpoint, sharded as `template` is, or None if none exists.

    An unreadable checkpoint is never deleted.
    """
    steps = sorted(manager.all_steps(), reverse=True)
    for index, step in enumerate(steps):
        if state := _restore_checkpoint(manager, step, template):
            if index:
                _move_unreadable_checkpoints(manager, steps[:index])
            return state
        _log.warning("Checkpoint %d is damaged. Trying the one before it.", step)
    if steps:
        raise UserError(
            f"No checkpoint in {manager.directory} can be read. Restore them from a copy, or "
            "train in a new --workdir."
        )
    return None


def list_checkpoint_steps(workdir: Path) -> list[int]:
    """Returns the steps that have a complete checkpoint, in ascending order."""
    return sorted(int(path.name) for path in workdir.glob("checkpoints/*") if path.name.isdigit())


def read_params(workdir: Path, step: int) -> Any:
    """Reads the weights of one checkpoint, whichever devices wrote it."""
    steps = list_checkpoint_steps(workdir)
    if step not in steps:
        raise UserError(f"{workdir} has no checkpoint at step {step}. Choose from {steps}.")
    directory = workdir.resolve() / "checkpoints" / str(step) / "default"
    checkpointer = ocp.PyTreeCheckpointer()
    try:
        tree = checkpointer.metadata(directory).item_metadata.tree
        as_numpy = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), tree)
        return checkpointer.restore(directory, restore_args=as_numpy)["params"]
    except Exception as error:
        raise UserError(f"{directory.parent} is damaged. Choose another --step.") from error
