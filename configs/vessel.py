"""The compact U-Net on coronary arteries, or any other thin structure that you have labels for.

`:quick` and `:long` trade accuracy against time.
"""

from ml_collections import ConfigDict

from thv_jax.configs.base import base_config, check_variant


def get_config(variant: str = "") -> ConfigDict:
    check_variant(variant, "quick", "long")
    config = base_config()
    # A short run gains from larger steps.
    config.num_steps, config.optimizer.learning_rate = {
        "quick": (800, 1e-2),
        "": (2500, 8e-3),
        "long": (6500, 6e-3),
    }[variant]
    # Few large crops beat many small ones, in which a catheter cannot be told from an artery.
    config.batch_size = 2
    config.model = {
        "task": "vessel",
        "network": {
            "name": "compact_unet",
            "widths": (32, 48, 64, 96),
            "down_blocks": (1, 1, 1, 2),
            "up_blocks": (1, 1, 1),
            "presence_threshold": 0.0,  # above 0 for an object that some frames lack
        },
        "preprocessing": {"working_size": 512, "normalisation": "local_contrast"},
        "postprocessing": {
            "threshold": 0.5,
            "min_sure_px": 0,
            "min_sure_share": 0.1,
            "stray_share": 0.1,
        },
    }
    config.crop = {"size": 384, "foreground_share": 0.5, "decoy_share": 0.0}
    config.augment = {
        "flip": True,
        "quarter_turns": False,
        "rotation_deg": 25.0,
        "zoom": 0.25,
        "translation": 0.0,
        "contrast": 0.3,
        "noise": 0.25,
        "sharpness": 0.7,
    }
    config.loss = {"name": "dice", "smoothing_px": 100.0, "cross_entropy_weight": 2.0}
    return config.lock()
