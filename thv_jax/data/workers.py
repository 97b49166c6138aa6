"""Reads training frames in worker processes, because one Python process cannot keep a GPU busy.

Each frame belongs to one worker, so only that one caches it. The workers are plain subprocesses.
Forking is unsafe once JAX runs, and `multiprocessing` would run the user's script again in each.
"""

import contextlib
import dataclasses
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import cloudpickle

from thv_jax.data.batches import Arrays, Batches
from thv_jax.errors import UserError

SubmitRead = Callable[[int, int], Future[Arrays]]

_WORKER_PROGRAM = f"from {__name__} import serve_requests; serve_requests()"
_PIPE_BYTES = 1 << 17  # fewer reads; more would exceed Linux's limit for a user with 8 GPUs
# The workers share the cores between them, and leave the GPU to the trainer.
_ENVIRONMENT = {"JAX_PLATFORMS": "cpu", "OMP_NUM_THREADS": "1", "OPENCV_FOR_THREADS_NUM": "1"}


def serve_requests() -> None:
    """A worker's main function. Reads a `Batches`, then serves requests until its stdin ends."""
    # A scheduler signals every process of a job, but the trainer must first save a checkpoint.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    requests, replies = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # output printed by plug-in code must not corrupt the replies
    with contextlib.suppress(EOFError, BrokenPipeError), replies:
        batches: Batches = pickle.load(requests)
        while True:
            frame_id, position = pickle.load(requests)
            try:
                reply: Arrays | Exception = batches.read_frame(frame_id, position)
            except Exception as error:
                error.add_note("To see where this was raised, set --config.runtime.workers=0.")
                reply = error
            pickle.dump(reply, replies, pickle.HIGHEST_PROTOCOL)
            replies.flush()


class _Worker:
    """One process, which answers messages in the order that they were sent."""

    def __init__(self) -> None:
        self._process: Any = subprocess.Popen(
            [sys.executable, "-P", "-c", _WORKER_PROGRAM],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pipesize=_PIPE_BYTES,
            env={**os.environ, **_ENVIRONMENT, "PYTHONPATH": os.pathsep.join(sys.path)},
            start_new_session=True,  # Ctrl-C reaches only the trainer
        )
        self._reader = ThreadPoolExecutor(1)

    def send_message(self, message: bytes) -> None:
        with contextlib.suppress(BrokenPipeError):  # reading the reply reports the worker's exit
            self._process.stdin.write(message)
            self._process.stdin.flush()

    def submit_read(self, frame_id: int, position: int) -> Future[Arrays]:
        self.send_message(pickle.dumps((frame_id, position)))
        return self._reader.submit(self._read_reply)

    def _read_reply(self) -> Arrays:
        try:
            reply: Arrays | Exception = pickle.load(self._process.stdout)
        except (EOFError, pickle.UnpicklingError) as error:
            raise UserError(
                "A process that reads the training data has ended, perhaps for lack of memory. "
                "Resume with fewer --config.runtime.workers, or with 0."
            ) from error
        if isinstance(reply, Exception):
            raise reply
        return reply

    def close(self) -> None:
        with contextlib.suppress(BrokenPipeError), self._process:
            self._process.kill()
            self._reader.shutdown()


@contextlib.contextmanager
def start_workers(batches: Batches, worker_count: int) -> Iterator[SubmitRead]:
    """Yields a function that runs `batches.read_frame` in a worker, and returns its future."""
    host_sampler = dataclasses.replace(batches.sampler, extract=None)  # which may hold a model
    setup = cloudpickle.dumps(dataclasses.replace(batches, sampler=host_sampler))
    with contextlib.ExitStack() as stack:
        workers = [stack.enter_context(contextlib.closing(_Worker())) for _ in range(worker_count)]
        for worker in workers:
            worker.send_message(setup)
        yield lambda frame_id, index: workers[frame_id % worker_count].submit_read(frame_id, index)
