"""The default networks against the papers' and the peers', on one frame."""

import functools

import jax
import numpy as np
import peers
from timing import measure_median_ms, print_ratios

from thv_jax.models.spec import ModelSpec
from thv_jax.workflows.config_files import load_config


def build_forward_pass(name, shape):
    network = ModelSpec.from_config(load_config(name)).build_network()
    rng = np.random.default_rng(0)
    frame = jax.device_put(rng.random(shape, np.float32))
    shapes = jax.eval_shape(network.init, jax.random.key(0), frame)
    params = jax.device_put(
        jax.tree.map(lambda s: rng.normal(0, 0.02, s.shape).astype(s.dtype), shapes)
    )
    return functools.partial(jax.jit(network.apply), params, frame)


if __name__ == "__main__":
    print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}")
    work = {
        "default": build_forward_pass("valve", (1, 512, 512)),
        "paper": build_forward_pass("valve_paper", (1, 512, 512)),
        **peers.build_forward_passes("nnU-Net", peers.build_nnunet),
        **peers.build_monai_passes(),
    }
    print_ratios("Valve network", measure_median_ms(work, rounds=3), 1)
    work = {
        "default": build_forward_pass("lumen", (1, 200, 256)),
        "paper": build_forward_pass("lumen_paper", (100, 128, 488)),
    }
    print_ratios("Lumen network", measure_median_ms(work, rounds=3), 1)
