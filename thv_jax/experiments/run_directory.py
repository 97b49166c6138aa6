"""Reads and locks a run's directory, and checks that a resumed run is the same run."""

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path

import filelock
import jax
from ml_collections import ConfigDict

from thv_jax.data.sources import PatientDigests
from thv_jax.errors import UserError
from thv_jax.experiments.identity import diff_settings, get_learning_settings
from thv_jax.experiments.known_settings import complete_config
from thv_jax.io.files import read_json, write_json
from thv_jax.utils import settings

FORMAT_VERSION = 2
_RUN_FILES = ("config.json", "history.jsonl", "checkpoints", "best")


@dataclasses.dataclass(frozen=True)
class RunData:
    """The data that a run has been trained on."""

    fingerprint: str  # of the files and their splits
    patients: PatientDigests
    simulator_versions: tuple[int, ...]  # in the order of their use; none without simulation


def read_config(path: Path) -> ConfigDict:
    """Reads a run's `config.json`, of any release."""
    return complete_config(ConfigDict(read_json(path)))


def read_run(workdir: Path) -> tuple[ConfigDict, RunData]:
    """Reads a run's resolved config, and the description of its training data."""
    if not (workdir / "run.json").is_file():
        raise UserError(f"{workdir} holds no training run. Give the --workdir of a `thv train`.")
    run = read_json(workdir / "run.json")
    if run.get("format_version") not in range(1, FORMAT_VERSION + 1):
        raise UserError(
            f"{workdir} has run format {run.get('format_version')}, which is unknown. "
            "Upgrade thv-jax."
        )
    config = read_config(workdir / "config.json")
    format_1_defaults = {"simulator_versions": (1,) if config.data.simulated_share else ()}
    return config, settings.parse_section(RunData, format_1_defaults | run["data"])


def has_run_started(workdir: Path) -> bool:
    """Whether a run has any history or model. Until then, another run may use its directory."""
    return (workdir / "run.json").exists() and any(
        (workdir / name).exists() for name in ("history.jsonl", "best")
    )


def _check_same_run(workdir: Path, config: ConfigDict, data: RunData) -> None:
    old_config, old_data = read_run(workdir)
    changes = diff_settings(get_learning_settings(old_config), get_learning_settings(config))
    causes = [
        f"{name} was {old!r} and is now {new!r}"
        for name, (old, new) in changes.items()
        if not (name == "num_steps" and new > old)
    ]
    if old_data.fingerprint != data.fingerprint:
        causes.append("the data's files or splits have changed")
    if causes:
        raise UserError(
            f"{workdir} holds a different run: {'; '.join(causes)}. "
            f"Resume it with --config={workdir / 'config.json'}, or choose a new --workdir."
        )


@contextlib.contextmanager
def lock_run_directory(workdir: Path, config: ConfigDict, data: RunData) -> Iterator[None]:
    """Locks `workdir` for a new run, or for the same run resumed or made longer."""
    if jax.process_index():
        yield
        return
    workdir.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(workdir / ".lock").acquire(timeout=0)
    except filelock.Timeout as error:
        raise UserError(
            f"Another run is using {workdir}. Wait, or choose a new --workdir."
        ) from error
    with lock:
        if not (workdir / "run.json").exists():
            for name in _RUN_FILES:
                if (workdir / name).exists():
                    raise UserError(f"{workdir / name} is not from a run. Choose a new --workdir.")
        elif has_run_started(workdir):
            _check_same_run(workdir, config, data)
        write_json(workdir / "run.json", {"format_version": FORMAT_VERSION, "data": vars(data)})
        write_json(workdir / "config.json", config.to_dict())
        yield
