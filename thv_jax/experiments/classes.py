"""Makes a config for each class, because labels with several classes train one model each."""

from pathlib import Path

from ml_collections import ConfigDict

from thv_jax.errors import UserError
from thv_jax.experiments.known_settings import complete_config
from thv_jax.experiments.overrides import apply_overrides
from thv_jax.io.labels.mask_classes import parse_classes
from thv_jax.models.classes import read_class_names


def split_config_by_class(config: ConfigDict) -> dict[str, ConfigDict]:
    """Returns the config of each class in `data.classes` by name, or else {"": config}."""
    if not complete_config(config).data.classes:
        return {"": config}
    config = complete_config(config)
    data = config.data
    if data.label_values:
        raise UserError(
            f"Both data.classes and data.label_values are given ({data.classes!r} and "
            f"{data.label_values!r}). Keep one."
        )
    if data.simulated_share:
        raise UserError(
            "Simulated frames have no labels for your classes. Set "
            "--config.data.simulated_share=0, or start from the vessel config."
        )
    # Each class starts from its own model, if `init_from` has one for it.
    pretrained_classes = read_class_names(config.init_from) if config.init_from else []
    return {
        name: apply_overrides(
            config,
            {"data.classes": "", "data.label_values": values}
            | (
                {"init_from": str(Path(config.init_from, name))}
                if name in pretrained_classes
                else {}
            ),
        )
        for name, values in parse_classes(data.classes).items()
    }
