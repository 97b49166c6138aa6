"""Keeps frames in a pool on the devices, and extracts each step's batch from it there."""

import contextlib
import functools
import math
import os
from collections.abc import Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from ml_collections import ConfigDict

from thv_jax.data.batches import Arrays, Batches, Sampler
from thv_jax.data.pool import PoolIndex, StepPlan
from thv_jax.data.workers import SubmitRead, start_workers
from thv_jax.training.step import AXIS, Batch
from thv_jax.utils.threads import map_with_prefetch

_MAX_WORKER_COUNT = 16  # each holds a few hundred MB
_PREFETCH_FRAMES_PER_READER = 24  # frames differ in cost, so each reader needs a backlog
_CPU_POOL_BYTES = 2 << 30
_DEVICE_MEMORY_FRACTION = 0.25  # for labelled frames, unless `runtime.pool_gb` is set
_EXTRACTION_STREAM = 2**31 - 1  # folded into the seed's key; no step has this number


class _Upload(NamedTuple):
    """Frames and their slots, sharded over the mesh. A slot past the pool's end marks padding."""

    slots: jax.Array
    frames: Batch


@contextlib.contextmanager
def _start_readers(batches: Batches, runtime: ConfigDict) -> Iterator[tuple[SubmitRead, int]]:
    """Yields the function that submits a frame to be read, and the number of readers."""
    worker_count = runtime.workers
    if worker_count < 0:  # on a CPU the network needs the cores itself
        spare_cores = min((os.process_cpu_count() or 1) - 1, _MAX_WORKER_COUNT)
        worker_count = 0 if jax.default_backend() == "cpu" else spare_cores
    if worker_count:
        with start_workers(batches, worker_count) as submit_read:
            yield submit_read, worker_count
        return
    executor = ThreadPoolExecutor(runtime.threads)
    try:
        yield lambda *request: executor.submit(batches.read_frame, *request), runtime.threads
    finally:
        executor.shutdown(cancel_futures=True)


def _get_pool_bytes(runtime: ConfigDict) -> float:
    if runtime.pool_gb >= 0:
        return float(runtime.pool_gb * 2**30)
    statistics = jax.local_devices()[0].memory_stats()
    return _DEVICE_MEMORY_FRACTION * statistics["bytes_limit"] if statistics else _CPU_POOL_BYTES


def _pad_to_multiple(values: np.ndarray, multiple: int) -> np.ndarray:
    return np.pad(values, (0, -len(values) % multiple), constant_values=-1).astype(np.int32)


def _select_local(values: np.ndarray) -> np.ndarray:
    """Returns this host's part of the last axis."""
    return np.split(values, jax.process_count(), axis=-1)[jax.process_index()]


def _write_frames(pool: Batch, upload: _Upload) -> Batch:
    return {
        name: pool[name].at[upload.slots].set(upload.frames[name], mode="drop") for name in pool
    }


def _extract_batch(
    sampler: Sampler, seed: int, pool: Batch, step: jax.Array, slots: jax.Array, indices: jax.Array
) -> Batch:
    """Extracts one device's samples. Keys derive from `indices` in the global batch."""
    batch = {name: frames[slots] for name, frames in pool.items()}
    if sampler.extract:
        key = jax.random.fold_in(jax.random.fold_in(jax.random.key(seed), _EXTRACTION_STREAM), step)
        batch = jax.vmap(sampler.extract)(
            jax.vmap(jax.random.fold_in, (None, 0))(key, indices), batch
        )
    return {**batch, "slot": indices}


def generate_batches(
    batches: Batches, steps: range, mesh: Mesh, runtime: ConfigDict
) -> Generator[Batch]:
    """Yields each step's batch, sharded over the mesh and padded to fill it.

    Every device holds the whole pool. Each host reads its part of the frames that a step lacks.
    """
    replicated, sharded = (NamedSharding(mesh, PartitionSpec(*axes)) for axes in ((), (AXIS,)))
    shard = functools.partial(jax.make_array_from_process_local_data, sharded)
    padding = {name: np.zeros_like(array) for name, array in batches.read_frame(0, 0).items()}
    frame_bytes = sum(array.nbytes for array in padding.values())
    index = PoolIndex(batches, int(_get_pool_bytes(runtime) / frame_bytes))
    upload_size = mesh.size * math.ceil(index.uploads_per_step / mesh.size)
    padded = _pad_to_multiple(np.arange(batches.batch_size), mesh.size * runtime.microbatches)
    example_indices = _select_local(padded)

    def allocate_pool() -> Batch:
        return {
            name: jnp.zeros((index.capacity, *array.shape), jnp.result_type(array))
            for name, array in padding.items()
        }

    def request_frames(step: int) -> tuple[StepPlan, np.ndarray, dict[int, Future[Arrays]]]:
        plan = index.plan_step(step)
        chunks = _select_local(_pad_to_multiple(plan.missing, upload_size).reshape(-1, upload_size))
        futures = {
            example: submit_read(int(plan.frame_ids[example]), step * batches.batch_size + example)
            for example in chunks[chunks >= 0].tolist()
        }
        return plan, chunks, futures

    def upload_frames(
        request: tuple[StepPlan, np.ndarray, dict[int, Future[Arrays]]],
    ) -> tuple[list[_Upload], np.int32, jax.Array]:
        plan, chunks, futures = request
        uploads = []
        for chunk in chunks:
            frames = [futures[example].result() if example >= 0 else padding for example in chunk]
            stacked = {name: np.stack([frame[name] for frame in frames]) for name in padding}
            slots = np.where(chunk >= 0, plan.slots[chunk], index.capacity)
            uploads.append(shard(_Upload(slots, stacked)))  # type: ignore[arg-type]
        return uploads, np.int32(plan.step), shard(plan.slots[example_indices])

    write_frames = jax.jit(_write_frames, donate_argnums=0, out_shardings=replicated)
    extract_batch = jax.jit(
        jax.shard_map(
            functools.partial(_extract_batch, batches.sampler, batches.seed),
            mesh=mesh,
            in_specs=(replicated.spec, replicated.spec, sharded.spec, sharded.spec),
            out_specs=sharded.spec,
            check_vma=False,
        )
    )
    pool, indices = jax.jit(allocate_pool, out_shardings=replicated)(), shard(example_indices)
    with _start_readers(batches, runtime) as (submit_read, reader_count):
        prefetch_steps = 3 + _PREFETCH_FRAMES_PER_READER * reader_count // index.uploads_per_step
        ready = map_with_prefetch(upload_frames, map(request_frames, steps), prefetch_steps)
        with contextlib.closing(ready):
            for uploads, step, slots in ready:
                pool = functools.reduce(write_frames, uploads, pool)
                yield extract_batch(pool, step, slots, indices)
