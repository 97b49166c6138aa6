"""The network that reads a valve's outline and stage from its struts. It learns from simulation.

By default it learns from drawn strut maps. `:traced` also learns from the maps that a segmentation
network predicts, as the one in `--model=valve` did. `:gpu` does so from random weights, and sees
the image too.
"""

from ml_collections import ConfigDict

from thv_jax.configs.base import base_config, check_variant


def get_config(variant: str = "") -> ConfigDict:
    check_variant(variant, "traced", "gpu")
    config = base_config()
    config.num_steps, config.validate_every_steps = 9000, 3000
    config.batch_size = 16
    config.select_by = "last"
    config.data.update(simulated_share=1.0, simulated_reuse=4)
    config.simulator.update(backgrounds="", families="", tracer="valve", traced_share=0.0)
    config.model = {
        "task": "valve",
        "network": {
            "name": "valve_outline",
            "widths": (32, 48, 64, 96),
            "down_blocks": (1, 1, 2, 3),
            "up_blocks": (0, 1, 2),
            "image_channel": False,
        },
    }
    config.augment = {"mask_share": 0.2, "any_angle_share": 0.15}

    if variant == "traced":
        config.num_steps, config.validate_every_steps = 15000, 5000
        config.data.simulated_reuse = 8
        config.simulator.traced_share = 0.6
        config.optimizer.fine_tuning_factor = 0.5
    if variant == "gpu":
        config.num_steps, config.validate_every_steps, config.batch_size = 25_000, 12_500, 128
        config.data.update(simulated_reuse=48, simulated_window=8192)
        config.model.network.image_channel = True
        config.simulator.traced_share = 0.65
        config.optimizer.learning_rate = 2.5e-3
    return config.lock()
