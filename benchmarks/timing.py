"""Side-by-side timing."""

import statistics
import time
from collections.abc import Callable

import jax

_TIME_SLICE_S = 0.4  # long enough for the previous function's memory to be freed


def measure_median_ms(work: dict[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """Each function's median time. They run round-robin, so background load affects all alike."""
    times: dict[str, list[float]] = {name: [] for name in work}
    jax.block_until_ready([function() for function in work.values()])  # compiles
    for name in list(work) * rounds:
        deadline = time.perf_counter() + _TIME_SLICE_S
        while (started := time.perf_counter()) < deadline:
            jax.block_until_ready(work[name]())
            times[name].append(1000 * (time.perf_counter() - started))
    return {name: statistics.median(values) for name, values in times.items()}


def print_ratios(title: str, times_ms: dict[str, float], frames: int) -> None:
    """Prints each time for one frame, and its ratio to the first."""
    baseline_ms = next(iter(times_ms.values()))
    print(title)
    for name, time_ms in times_ms.items():
        print(f"  {name:<44}{time_ms / frames:10.3f} ms{time_ms / baseline_ms:8.1f}×")
