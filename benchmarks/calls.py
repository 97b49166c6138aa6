"""The Python calls, one frame at a time as a live stream would make them.

Memory is the peak of the NumPy arrays that a call makes; the networks' buffers are not in it.
"""

import functools
import time
import tracemalloc

import jax
import numpy as np
from inputs import resize_image, simulate_frames

from thv_jax import metrics
from thv_jax.io.oct_geometry import OctGeometry
from thv_jax.lumen.measures.cross_section import measure_cross_section
from thv_jax.lumen.tracing.frame import trace_lumen
from thv_jax.models.store import load_model
from thv_jax.valve.measures.lengths import measure_valve
from thv_jax.valve.tracing.frame import trace_valve

_COMPILATIONS = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, _, **__: _COMPILATIONS.append(event) if "backend_compile" in event else None
)


def time_call_ms(call, frame):
    started = time.perf_counter()
    jax.block_until_ready(call(frame))
    return 1000 * (time.perf_counter() - started)


def time_calls(title, call, frames, count):
    first_ms = time_call_ms(call, frames[0])
    _COMPILATIONS.clear()
    times = [time_call_ms(call, frames[i % len(frames)]) for i in range(count)]
    median, high = np.quantile(times, (0.5, 0.99))
    tracemalloc.start()
    call(frames[-1])
    peak_mib = tracemalloc.get_traced_memory()[1] / 2**20
    tracemalloc.stop()
    print(
        f"{title:<36} first {first_ms:7.1f} ms, median {median:6.2f} ms, 99th percentile "
        f"{high / median:.2f}× that, {len(_COMPILATIONS)} recompilations, {peak_mib:5.1f} MiB"
    )


def time_fixed_work(side):
    """The machine's timing jitter: the same matrix product each time, into the same memory."""
    matrix, product = np.ones((2, side, side), np.float32)
    time_calls(f"A fixed product of {side}²", lambda m: np.matmul(m, m, out=product), [matrix], 500)


def make_valve_tracker(model):
    """`trace_valve` as a live stream calls it, with the previous frame's prediction."""
    last = None

    def track_frame(image):
        nonlocal last
        last = trace_valve(model, image, last)

    return track_frame


def measure_still(model, image):
    prediction = trace_valve(model, image)
    return measure_valve(prediction.mask, probability=prediction.probability)


def predict_lumen_mask(model, image):
    return trace_lumen(model, image, OctGeometry("cartesian", image.shape[:2])).mask


def compute_distances(mask):
    return metrics.label_distances(np.roll(mask, 1, axis=1), mask)


if __name__ == "__main__":
    valve, lumen = load_model("valve"), load_model("lumen")
    cine, pullback = simulate_frames("valve", 20), simulate_frames("lumen", 20)
    for side, count in ((512, 500), (300, 300), (1024, 300), (2048, 200)):
        xray, oct_ = (
            [resize_image(f.export_image, side) for f in frames] for frames in (cine, pullback)
        )
        struts = [resize_image(f.example.mask, side) for f in cine if f.example.stage == "expanded"]
        time_calls(f"trace_valve, {side}²", make_valve_tracker(valve), xray[8:], count)
        time_calls(
            f"a still, segmented and measured, {side}²",
            functools.partial(measure_still, valve),
            xray[8:],
            10,
        )
        time_calls(f"measure_valve, {side}²", measure_valve, struts, count)
        time_calls(
            f"trace_lumen with its mask, {side}²",
            functools.partial(predict_lumen_mask, lumen),
            oct_,
            count,
        )
        time_calls(f"label_distances, {side}²", compute_distances, struts, count)
    radii = list(np.random.default_rng(0).uniform(1, 1.1, (20, 100)))
    time_calls("measure_cross_section", measure_cross_section, radii, 500)
    for side in (700, 1200):  # about as long as a lumen's frame, and a valve's
        time_fixed_work(side)
