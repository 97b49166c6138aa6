"""The labelled data of a study."""

from pathlib import Path

import filelock
from ml_collections import ConfigDict

from thv_jax.errors import UserError
from thv_jax.experiments.overrides import apply_overrides
from thv_jax.io.files import read_json, to_json_compatible, write_json
from thv_jax.workflows.simulate import simulate


def ensure_data_source(config: ConfigDict, workdir: Path) -> ConfigDict:
    """The config with `data.source` set. If it is empty, data is simulated in `workdir`."""
    if config.data.source:
        return config
    if not config.study.simulated_patients:
        raise UserError(
            "The full study needs your labelled cases. Give --config.data.source, or try the "
            "config's :small variant."
        )
    directory, settings_path = workdir / "data", workdir / "data.json"
    size = (config.study.simulated_patients, config.study.simulated_frames)
    settings = to_json_compatible({"size": size, "simulator": config.simulator.to_dict()})
    workdir.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(workdir / ".data.lock"):
        if not settings_path.exists() or read_json(settings_path) != settings:
            simulate(config, directory, *size)
            write_json(settings_path, settings)
    return apply_overrides(config, {"data.source": str(directory / "manifest.csv")})
