"""The single-pass polar network on OCT: simulated, or with your labels in --config.data.source.

`:bundled` is the fine-tuning recipe of `--model=lumen`. `:gpu` trains from random weights.
"""

from ml_collections import ConfigDict

from thv_jax.configs.base import base_config, check_variant


def get_config(variant: str = "") -> ConfigDict:
    check_variant(variant, "bundled", "gpu")
    config = base_config()
    config.num_steps = 2000
    config.data.simulated_share = 0.6
    config.data.simulated_reuse = 5
    config.data.layout = ""  # of the source's images; by default found from them
    config.data.stent_free = False  # whether frames without strut labels are known to have none
    config.data.labels_follow_branches = False  # if so, their shape trains side_branch too
    config.simulator.forms = "export,export,export,polar,raw"  # image formats, equally probable

    config.model = {
        "task": "lumen",
        "network": {
            "name": "polar",
            "widths": (32, 40, 56),
            "down_blocks": (0, 1, 4),
            "up_blocks": (1, 1),
            "findings": 3,
            "stents": True,
        },
        "preprocessing": {"a_lines": 200, "depth": 256, "normalisation": "display_range"},
        "postprocessing": {
            "finding_threshold": 0.25,
            "max_doubt": 0.04,
            "strut_threshold": 0.23,
            "bridge_above_bins": 1.0,  # uncertainty at which a ray is half interpolated; 0 is off
        },
    }
    config.augment = {
        "warp": 0.4,
        "contrast": 0.35,
        "other_field_share": 0.5,  # of the frames of known spacing, zoomed to a field within:
        "field_mm": (4.5, 11.0),
        "painted_stent_share": 0.35,  # of the real frames known to have no struts
    }
    config.loss = {"name": "wall", "finding_weight": 0.3, "strut_weight": 0.05}

    if variant:
        config.select_by = "last"  # ten validation frames of one patient are too few to choose by
        config.loss.strut_weight = 0.07
        config.data.stent_free = config.data.labels_follow_branches = True
        config.data.allow_shared_patients = "001"
    if variant == "bundled":
        config.num_steps, config.validate_every_steps = 16_000, 4000
        config.data.update(simulated_share=0.75, simulated_reuse=3)
        config.optimizer.fine_tuning_factor = 0.3
    if variant == "gpu":
        config.num_steps, config.validate_every_steps, config.batch_size = 25_000, 12_500, 64
        config.data.update(simulated_share=0.9, simulated_reuse=32, simulated_window=4096)
        config.optimizer.learning_rate = 2.5e-3
    return config.lock()
