"""The compact U-Net on valve frames: simulated ones, or yours with --config.data.source.

`:bundled` is the fine-tuning recipe of `--model=valve`. `:gpu` trains from random weights.
"""

from ml_collections import ConfigDict

from thv_jax.configs.base import base_config, check_variant


def get_config(variant: str = "") -> ConfigDict:
    check_variant(variant, "bundled", "gpu")
    config = base_config()
    config.num_steps = 6000
    config.data.simulated_share = 0.25
    config.data.simulated_reuse = 8
    config.simulator.backgrounds = ""  # a directory of real frames with no valve in them
    config.simulator.families = ""  # names, with commas; by default, eight and free lattices

    config.model = {
        "task": "valve",
        "network": {
            "name": "compact_unet",
            "widths": (32, 48, 64, 96),
            "down_blocks": (1, 1, 2, 3),
            "up_blocks": (1, 2, 2),
            "presence_threshold": 0.988,
        },
        # A valve is detected at the working size, and then segmented in an ROI crop. With a
        # `presence_threshold` of 0 there is no detection, and the whole frame is segmented.
        "preprocessing": {
            "working_size": 512,
            "normalisation": "local_contrast",
            "close_ups": True,
        },
        "postprocessing": {"threshold": 0.45},
    }
    config.crop = {"size": 192, "foreground_share": 0.8, "decoy_share": 0.14}
    # Crops are at many scales already, and resampling them again would blur thin labels.
    config.augment = {
        "flip": True,
        "quarter_turns": True,
        "rotation_deg": 0.0,
        "zoom": 0.0,
        "translation": 0.0,
        "contrast": 0.3,
        "noise": 0.0,
        "sharpness": 0.0,
    }
    config.loss = {"name": "dice", "smoothing_px": 300.0, "cross_entropy_weight": 4.0}

    if variant:
        config.select_by = "last"  # a few empty frames make the validation score too noisy
    if variant == "bundled":
        config.num_steps, config.validate_every_steps = 4000, 2000
        config.data.simulated_reuse = 7
        config.optimizer.fine_tuning_factor = 0.17
    if variant == "gpu":
        config.num_steps, config.validate_every_steps, config.batch_size = 20_000, 10_000, 128
        config.data.update(simulated_reuse=64, simulated_window=4096)
        config.crop.size = 256
        config.augment.update(noise=0.25, sharpness=0.7)
        config.optimizer.learning_rate = 2.5e-3
    return config.lock()
