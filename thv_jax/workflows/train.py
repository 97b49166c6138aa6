"""`thv train`: connects a config's data and task to the training loop."""

import copy
import logging
import math
from pathlib import Path

import jax
from ml_collections import ConfigDict

from thv_jax.data.sources import Splits
from thv_jax.errors import UserError
from thv_jax.experiments import known_settings, run_directory
from thv_jax.experiments.best_model import BestModelTracker
from thv_jax.experiments.classes import split_config_by_class
from thv_jax.experiments.problem import (
    get_initial_params,
    get_recipe,
    init_random_params,
    loss_function,
    make_batches,
)
from thv_jax.experiments.run_directory import RunData
from thv_jax.experiments.sources import load_splits
from thv_jax.models.classes import read_class_names, write_class_names
from thv_jax.models.store import BUNDLED_MODELS, load_model
from thv_jax.training import checkpoints
from thv_jax.training.loop import TrainerInputs, run_training_loop
from thv_jax.utils.settings import validate_choice

_log = logging.getLogger(__name__)

_POSITIVE_SETTINGS = (
    "batch_size",
    "validate_every_steps",
    "validation_frames",
    "data.simulated_reuse",
    "data.simulated_window",
    "simulator.evaluation_frames",
    "runtime.microbatches",
    "runtime.threads",
    "runtime.log_every_steps",
)
_NON_NEGATIVE_SETTINGS = (
    "seed",
    "simulator.seed",
    "data.train_frames",
    "data.train_sequences",
    "runtime.keep_checkpoints",
)
_CHOICES: dict[str, tuple[str, ...]] = {
    "select_by": ("validation", "train_loss", "last"),
    "runtime.precision": ("auto", "float32", "bfloat16"),
}


def _validate_config(config: ConfigDict) -> None:
    length = "num_steps" if config.num_steps or not config.num_epochs else "num_epochs"
    for minimum, names in ((1, (*_POSITIVE_SETTINGS, length)), (0, _NON_NEGATIVE_SETTINGS)):
        for name in names:
            if config[name] < minimum:
                raise UserError(f"--config.{name} is {config[name]}. Give {minimum} or more.")
    for name, choices in _CHOICES.items():
        validate_choice(name, config[name], choices)
    if not 0 <= config.data.simulated_share <= 1:
        raise UserError(
            "--config.data.simulated_share must lie between 0 and 1, but is "
            f"{config.data.simulated_share}."
        )


def _compute_steps_per_epoch(config: ConfigDict, splits: Splits) -> int:
    """The steps needed to sample every labelled frame once, with the simulated ones added."""
    frames, labelled_fraction = len(splits["train"]), 1 - config.data.simulated_share
    if not labelled_fraction:
        raise UserError("With data.simulated_share=1 there are no epochs. Use --config.num_steps.")
    return math.ceil(round(frames / labelled_fraction / config.batch_size, 9))


def _resolve_config(config: ConfigDict, splits: Splits) -> ConfigDict:
    """The config as the run records it: epochs converted to steps, and absolute paths."""
    config = copy.deepcopy(config)
    for name in ("data.source", "data.cache_dir", "simulator.backgrounds", "init_from"):
        part, _, key = name.rpartition(".")
        path = (config[part] if part else config).get(key)
        if path and not (name == "init_from" and path in BUNDLED_MODELS):
            config.update_from_flattened_dict({name: str(Path(path).resolve())})
    if not config.num_steps:
        config.validate_every_steps = _compute_steps_per_epoch(config, splits)
        config.num_steps = config.num_epochs * config.validate_every_steps
    return config


def _build_run_data(
    config: ConfigDict, splits: Splits, previous_data: RunData | None, has_steps_left: bool
) -> RunData:
    """The data that the run will have been trained on. A resumed run extends `previous_data`."""
    if previous_data:
        patients, versions = previous_data.patients, previous_data.simulator_versions
    else:
        provenance = load_model(config.init_from).provenance if config.init_from else {}
        patients = provenance.get("patients", {})
        versions = ()
    if (
        has_steps_left
        and splits.simulator_version
        and splits.simulator_version not in versions[-1:]
    ):
        versions += (splits.simulator_version,)
    return RunData(splits.fingerprint, splits.collect_patient_digests(patients), versions)


def _initialise_class_runs(configs: dict[str, ConfigDict], workdir: Path) -> None:
    """Validates every class's labels before any training, and writes the class names."""
    if run_directory.has_run_started(workdir):
        raise UserError(f"{workdir} holds a run without classes. Choose a new --workdir.")
    for config in configs.values():
        load_splits(config)
    if jax.process_index() == 0:
        write_class_names(workdir, configs)


def train(config: ConfigDict, workdir: str | Path) -> None:
    """Trains a model, or resumes the run in `workdir` from its last checkpoint.

    Args:
        config: A config from `load_config`.
        workdir: The run's directory. The best model so far is always in `workdir/best`. With
            `data.classes`, each class has a separate run in `workdir/<class>`.

    Raises:
        UserError: The config or the data is invalid, `workdir` holds an incompatible run, or the
            device runs out of memory.
    """
    workdir = Path(workdir)
    configs = split_config_by_class(config)
    if "" not in configs:
        _initialise_class_runs(configs, workdir)
    elif read_class_names(workdir) != [""]:
        raise UserError(
            f"{workdir} holds a run for each of several classes. Choose a new --workdir."
        )
    for name, class_config in configs.items():
        _train_model(class_config, workdir / name)


def _train_model(config: ConfigDict, workdir: Path) -> None:
    config = known_settings.validate_config(config)
    _validate_config(config)
    splits = load_splits(config)
    config = _resolve_config(config, splits)
    steps = (
        checkpoints.list_checkpoint_steps(workdir) if run_directory.has_run_started(workdir) else []
    )
    previous_data = run_directory.read_run(workdir)[1] if steps else None
    data = _build_run_data(
        config, splits, previous_data, has_steps_left=not steps or steps[-1] < config.num_steps
    )
    best = BestModelTracker(get_recipe(config), splits, data, workdir)
    batches = make_batches(config, splits)
    # A resumed run does not read `init_from`, which may be gone: its checkpoint has the weights.
    params = init_random_params(config) if previous_data else get_initial_params(config)
    inputs = TrainerInputs(params, loss_function(config), batches, best.validate_params)
    with run_directory.lock_run_directory(workdir, config, data):
        if previous_data and previous_data.simulator_versions != data.simulator_versions:
            _log.warning(
                "Up to step %d this run used version %d of the simulator. It continues with "
                "version %d, which draws other patients, so a new run cannot reproduce it. "
                "run.json and the model record both versions.",
                steps[-1],
                *data.simulator_versions[-2:],
            )
        if jax.process_index() == 0:
            best.rescore_saved_model()
        try:
            run_training_loop(inputs, config, workdir)
        except jax.errors.JaxRuntimeError as error:
            if "RESOURCE_EXHAUSTED" not in str(error):
                raise
            raise UserError(
                "The batch and the frame pool do not fit in the device's memory. Raise "
                "--config.runtime.microbatches, or lower --config.runtime.pool_gb."
            ) from error
