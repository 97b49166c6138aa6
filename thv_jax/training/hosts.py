"""Joins the processes of one run through JAX's distributed runtime."""

import contextlib
import dataclasses
import logging
import os
from collections.abc import Iterator

import jax

from thv_jax.errors import UserError
from thv_jax.runtime import list_visible_gpus

_HEARTBEAT_TIMEOUT_S = 60
_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Hosts:
    """The processes of a run that Slurm did not start."""

    coordinator: str  # HOST:PORT of process 0, which listens on that address only
    count: int
    index: int


def _select_slurm_gpus() -> list[int] | None:
    """Returns the visible GPUs that belong to this Slurm task, or None to let JAX choose.

    JAX takes the one whose number is the task's rank on its node. That is right only if several
    tasks all see the node's GPUs. With `--gpus-per-task`, each sees its own, numbered from 0.
    """
    gpus, variables = list_visible_gpus(), os.environ
    has_whole_node = variables["SLURM_STEP_NUM_TASKS"] == variables.get("SLURM_STEP_NUM_NODES")
    has_gpu_binding = "SLURM_GPUS_PER_TASK" in variables or "gpu" in variables.get(
        "SLURM_TRES_PER_TASK", ""
    )
    return (
        list(range(len(gpus)))
        if gpus and (has_whole_node or has_gpu_binding or len(gpus) == 1)
        else None
    )


def _initialize_runtime(hosts: Hosts | None) -> None:
    # The training loop handles SIGTERM itself.
    jax.config.update("jax_enable_preemption_service", False)
    if hosts:
        jax.distributed.initialize(
            hosts.coordinator,
            hosts.count,
            hosts.index,
            coordinator_bind_address=hosts.coordinator,
            cluster_detection_method="deactivate",
            heartbeat_timeout_seconds=_HEARTBEAT_TIMEOUT_S,
        )
    else:
        jax.distributed.initialize(
            local_device_ids=_select_slurm_gpus(),
            cluster_detection_method="slurm",
            heartbeat_timeout_seconds=_HEARTBEAT_TIMEOUT_S,
        )


@contextlib.contextmanager
def initialize_distributed(hosts: Hosts | None) -> Iterator[None]:
    """Makes every host's devices visible, if there are several processes.

    Enter it before any computation.
    """
    if not hosts and int(os.environ.get("SLURM_STEP_NUM_TASKS", "1")) < 2:
        yield
        return
    _initialize_runtime(hosts)
    try:
        yield
    except Exception as error:
        if isinstance(error, UserError):
            _log.error("Error: %s", error)
        else:
            _log.error(
                "Error: this process failed or lost another one (%s). Start them all again to "
                "resume from the last checkpoint.",
                str(error).partition("\n")[0][:300],
            )
        os._exit(1)  # an orderly exit would wait for the others, which may be gone
