"""A thread-parallel `map` with a bounded prefetch buffer."""

import collections
import os
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor

_MAX_THREADS = 8  # each holds whole frames, and the network already uses every core


def map_with_prefetch[Item, Result](
    function: Callable[[Item], Result],
    items: Iterable[Item],
    prefetch_buffer_size: int | None = None,
) -> Generator[Result]:
    """Like `map`, but computes the next results on threads.

    `prefetch_buffer_size` limits the items that are submitted but not yet yielded. Closing the
    generator waits for the running items and cancels the rest.
    """
    thread_count = min(os.process_cpu_count() or 1, _MAX_THREADS)
    pending: collections.deque[Future[Result]] = collections.deque()
    executor = ThreadPoolExecutor(thread_count)
    try:
        for index, item in enumerate(items):
            pending.append(executor.submit(function, item))
            # The first item runs alone, so that a network is compiled only once.
            if index == 0 or len(pending) >= (prefetch_buffer_size or 2 * thread_count + 1):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        executor.shutdown(cancel_futures=True)
