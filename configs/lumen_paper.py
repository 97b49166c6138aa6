"""The lumen paper's CNN and study, as published.

`:hour` trains the full network on your labels within an hour on one CPU core. `:small` runs the
whole study in minutes, with a narrow network on simulated frames.
"""

from typing import Any

from ml_collections import ConfigDict

from thv_jax.configs.base import base_config, check_variant


def get_config(variant: str = "") -> ConfigDict:
    check_variant(variant, "hour", "small")
    config = base_config()
    config.num_steps = 400_000
    config.batch_size = 100  # windows, each from a frame of its own
    config.validate_every_steps = 10_000
    config.select_by = "last"
    # Of the paper's 64 pullbacks, this trains on 45 and tests on 19.
    config.data.update(test_share=0.3, validation_share=0.0, shares_of="sequences")
    config.optimizer.update(
        name="adam",
        learning_rate=0.005,
        schedule="halving",
        halve_every_steps=50_000,
        weight_decay=0.0,
    )
    # Its frames are large and need no work once cached, so workers would only add a copy.
    config.runtime.update(precision="float32", workers=0, threads=4, log_every_steps=100)

    config.model = {
        "task": "lumen",
        "network": {
            "name": "paper_windows",
            "window": 128,
            "filters": 24,
            "hidden": 512,
            "keep": 0.75,
        },
        "preprocessing": {"a_lines": 248, "depth": 488, "normalisation": "log_standard"},
    }
    config.labels = {"spline_knots": 25}  # the paper does not say how much it smooths
    config.augment = {"flip": False, "zoom": 0.0}
    config.loss = {"name": "mse"}

    config.study = {
        "train_sequences": (10, 15, 20, 25, 30, 35, 40, 45),
        "simulated_patients": 0,
        "simulated_frames": 0,
    }

    if variant == "hour":
        config.num_steps, config.validate_every_steps = 8000, 2000
        config.batch_size = 16
        config.validation_frames = 10
        # The published rate saturates the dense layers at once, and they take long to recover.
        config.optimizer.update(learning_rate=5e-4, halve_every_steps=1600)
        # Its dense layers cannot give a radius that they have never seen, and one pullback has few.
        config.augment.update(flip=True, zoom=0.35)
        config.runtime.update(threads=1, log_every_steps=20)

    if variant == "small":
        config.num_steps = config.validate_every_steps = 1000
        config.batch_size = 32
        config.validation_frames = 8
        config.data.update(test_share=0.15, validation_share=0.05)
        config.simulator.forms = "polar"
        config.optimizer.update(halve_every_steps=250)
        config.runtime.update(threads=1, log_every_steps=20)
        config.model.network.update(window=16, filters=16, hidden=128)
        config.model.preprocessing.update(a_lines=100, depth=128)
        config.study.update(
            train_sequences=(2, 4, 8, 16), simulated_patients=20, simulated_frames=16
        )
    return config.lock()


def get_sweeps(config: ConfigDict) -> dict[str, dict[str, dict[str, Any]]]:
    return {
        "quantity": {
            f"pullbacks{n}": {"data.train_sequences": n} for n in config.study.train_sequences
        }
    }
