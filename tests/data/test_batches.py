import collections

import jax
import numpy as np
import pytest
from jax.sharding import Mesh

from thv_jax.configs.base import base_config
from thv_jax.data.batches import Batches, Sampler
from thv_jax.training.device_pool import generate_batches
from thv_jax.training.step import AXIS

LABELLED_COUNT = 10


def make_batches(fraction=0.5, reuse=1, window=96, batch_size=4, **sampler_fields):
    """Each frame holds its own ID. `read_counts` counts how often each was preprocessed."""
    read_counts = collections.Counter()

    def preprocess(frame_id):
        read_counts[frame_id] += 1
        return {"id": np.array(frame_id)}

    sampler, labelled = Sampler(preprocess, **sampler_fields), range(LABELLED_COUNT)
    options = (batch_size, 0, fraction, reuse, window)
    return Batches(sampler, labelled, lambda index: LABELLED_COUNT + index, *options), read_counts


def collect_batches(batches, steps, device_count=1, **settings):
    runtime, mesh = base_config().runtime, Mesh(np.array(jax.devices()[:device_count]), (AXIS,))
    runtime.update(settings)
    results = jax.device_get(list(generate_batches(batches, steps, mesh, runtime)))
    return {name: np.array([b[name][b["slot"] >= 0] for b in results]) for name in results[0]}


def add_noise(key, frame):
    return {**frame, "noise": jax.random.uniform(key)}


def test_select_frames_uses_each_labelled_frame_once_per_epoch():
    batches, _ = make_batches()
    ids = np.concatenate([batches.select_frames(step) for step in range(10)])
    first, second = ids[ids < LABELLED_COUNT].reshape(2, LABELLED_COUNT)
    assert sorted(first) == sorted(second) == list(range(10)) and list(first) != list(second)
    assert len(set(ids[ids >= LABELLED_COUNT])) == 20


@pytest.mark.parametrize("pool_gb", [1.0, 0.0])
@pytest.mark.parametrize(("reuse", "window"), [(1, 96), (3, 5), (2, 120)])
def test_pool_yields_selected_frames_at_any_capacity(reuse, window, pool_gb):
    batches, _ = make_batches(0.75, reuse, window, batch_size=7)
    expected = [batches.select_frames(step) for step in range(70)]
    np.testing.assert_array_equal(
        collect_batches(batches, range(70), pool_gb=pool_gb)["id"], expected
    )


def test_pool_reads_each_frame_once():
    batches, read_counts = make_batches(0.5, reuse=8, window=12, batch_size=16)
    ids = collect_batches(batches, range(60))["id"]
    read_counts[0] -= 1  # it is also read for its shapes
    assert read_counts == dict.fromkeys(np.unique(ids), 1)
    assert (ids >= LABELLED_COUNT).sum() / (len(read_counts) - LABELLED_COUNT) > 6


@pytest.mark.parametrize(
    "sampler_fields",
    [
        {"extract": add_noise},
        {"draw": lambda frame, rng: {**frame, "noise": np.array(rng.random())}},
    ],
    ids=["device", "host"],
)
def test_generate_batches_is_identical_after_resume_on_other_devices(sampler_fields):
    batches, _ = make_batches(reuse=3, window=6, **sampler_fields)
    uninterrupted, resumed = (
        collect_batches(batches, range(12)),
        collect_batches(batches, range(7, 12), 3),
    )
    assert len(np.unique(uninterrupted["noise"])) == 48
    for name in ("id", "noise"):
        np.testing.assert_array_equal(resumed[name], uninterrupted[name][7:])


def test_disk_cache_preprocesses_streamed_frame_once():
    calls = []

    def preprocess(frame_id):
        calls.append(frame_id)
        return {"id": np.array(frame_id)}

    batches = Batches(Sampler(preprocess, preprocess_once=True), range(600), None, 100, 0, 0, 1)
    ids = collect_batches(batches, range(18), pool_gb=0.0)["id"]
    assert sorted(calls) == list(range(600)) and (np.bincount(ids.ravel()) == 3).all()
