"""The valve paper's U-Net and study, as published.

`:hour` trains the full network on your labels within an hour on one CPU core. `:small` runs the
whole study in minutes, with a narrow network.
"""

import itertools
from typing import Any

from ml_collections import ConfigDict

from thv_jax.configs.base import base_config, check_variant

# The paper names these four augmentations but not their ranges.
_AUGMENTED = {"flip": True, "rotation_deg": 15.0, "zoom": 0.1, "translation": 0.1}
_UNAUGMENTED = {"flip": False, "rotation_deg": 0.0, "zoom": 0.0, "translation": 0.0}


def get_config(variant: str = "") -> ConfigDict:
    check_variant(variant, "hour", "small")
    config = base_config()
    config.num_steps = 0
    config.num_epochs = 30
    config.batch_size = 2
    config.select_by = "train_loss"
    config.data.update(test_share=0.2, train_stages="expanded,absent")
    config.optimizer.update(name="adam", learning_rate=1e-4, schedule="constant", weight_decay=0.0)
    config.runtime.update(precision="float32", keep_checkpoints=2)

    config.model = {
        "task": "valve",
        "network": {"name": "paper_unet", "filters": 64, "levels": 5},
        "preprocessing": {"working_size": 512, "normalisation": "unit_range"},
        "postprocessing": {"threshold": 0.5},
    }
    config.crop = {"size": 512, "foreground_share": 0.0, "decoy_share": 0.0}  # the whole frame
    config.augment = _UNAUGMENTED
    config.loss = {"name": "cross_entropy"}  # the focal loss has the paper's α and γ by default

    config.study = {
        "train_frames": (75, 150, 300, 600),
        # RetinaNet's ablation: α alone at γ = 0, then each γ at its best α.
        "focal_alphas": (0.1, 0.25, 0.5, 0.75, 0.9, 0.99, 0.999, 0.75, 0.75, 0.5, 0.25, 0.25, 0.25),
        "focal_gammas": (0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.1, 0.2, 0.5, 1.0, 2.0, 5.0),
        "final_epochs": 50,
        "pkfp_pixels": 2500,  # 0 estimates it from the training labels
        "simulated_patients": 0,
        "simulated_frames": 0,
    }

    if variant == "hour":
        config.num_steps, config.num_epochs, config.validate_every_steps = 4000, 0, 1000
        config.validation_frames = 6
        config.crop.update(size=96, foreground_share=0.7, decoy_share=0.15)
        config.optimizer.update(learning_rate=2e-4, schedule="linear")  # the published mean rate
        # The paper names no normalisation. Faint struts on a grey background are learnt slowly.
        config.model.preprocessing.normalisation = "local_contrast"

    if variant == "small":
        config.num_epochs = 10
        config.validation_frames = 1
        config.optimizer.learning_rate = 1e-3
        config.model.network.update(filters=16, levels=3)
        config.model.preprocessing.update(working_size=256, normalisation="local_contrast")
        config.crop.update(size=64, foreground_share=0.7)
        config.study.update(
            train_frames=(12, 25, 50, 100),
            focal_alphas=(0.75, 0.5, 0.25),
            focal_gammas=(0.0, 0.5, 2.0),
            final_epochs=40,
            pkfp_pixels=0,
            simulated_patients=32,
            simulated_frames=10,
        )
    return config.lock()


def get_sweeps(config: ConfigDict) -> dict[str, dict[str, dict[str, Any]]]:
    study, models = config.study, {}
    augmentations, losses = (
        {"plain": _UNAUGMENTED, "augmented": _AUGMENTED},
        {"ce": "cross_entropy", "fl": "focal"},
    )
    for frames, augmentation, loss in itertools.product(study.train_frames, augmentations, losses):
        settings = {f"augment.{name}": value for name, value in augmentations[augmentation].items()}
        models[f"n{frames}_{augmentation}_{loss}"] = {
            "data.train_frames": frames,
            "loss.name": losses[loss],
            **settings,
        }
    fixed = {"data.train_frames": max(study.train_frames), "loss.name": "focal"}
    pairs = zip(study.focal_alphas, study.focal_gammas, strict=True)
    focal = {f"alpha{a}_gamma{g}": {**fixed, "loss.alpha": a, "loss.gamma": g} for a, g in pairs}
    return {"models": models, "focal": focal}
