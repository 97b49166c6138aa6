"""The settings that every experiment has."""

from ml_collections import ConfigDict

from thv_jax.errors import UserError


def base_config() -> ConfigDict:
    """Returns an unlocked config with the defaults that do not depend on the task."""
    config = ConfigDict()
    config.seed = 0
    config.init_from = ""  # valve, lumen, a model directory or a workdir
    config.num_steps = 1000
    config.num_epochs = 0  # used if num_steps is 0; validation then follows each epoch
    config.batch_size = 8  # global: its meaning never changes with the hardware
    config.validate_every_steps = 500
    config.validation_frames = 96  # at most, evenly spread over the validation split
    config.select_by = "validation"  # selects the best model: validation, train_loss or last

    config.data = ConfigDict()
    config.data.source = ""  # a manifest or a directory; without one, simulation alone
    config.data.cache_dir = ""  # for prepared data sets; by default the user's cache directory
    config.data.label_values = ""  # the object's, in masks with several classes: "1,2" or "#ff0000"
    config.data.classes = ""  # such as "lumen=1 wall=2,3", to train a model for each
    config.data.split_seed = 0
    config.data.validation_share = 0.15  # where the source gives no split
    config.data.test_share = 0.15
    config.data.shares_of = "patients"  # or sequences; a patient is never divided
    config.data.allow_shared_patients = ""  # names, with commas; scores become within-patient
    config.data.folds = 0  # cross-validation over the training and validation patients
    config.data.fold = 0  # the one that validates
    config.data.train_stages = ""  # with commas; all by default
    config.data.train_frames = 0  # a random subset, which holds every smaller one; 0 for all
    config.data.train_sequences = 0  # the same, of whole sequences
    config.data.simulated_share = 0.0  # the fraction of samples, when there is a source
    config.data.simulated_reuse = 1  # samples drawn from each simulated frame
    config.data.simulated_window = 96  # the newest simulated frames, from which samples are drawn

    config.simulator = ConfigDict()
    config.simulator.seed = 0
    config.simulator.evaluation_frames = 300  # in the simulated validation and test splits

    config.optimizer = ConfigDict()
    config.optimizer.name = "muon"  # adam, any of Optax's by its name, or your own
    config.optimizer.learning_rate = 4e-3
    config.optimizer.schedule = "linear"  # constant, halving, any of Optax's, or your own
    config.optimizer.weight_decay = 0.06
    config.optimizer.fine_tuning_factor = 0.25  # on the learning rate, with `init_from`

    # These depend on the hardware, so they may differ when a run resumes.
    config.runtime = ConfigDict()
    config.runtime.microbatches = 1  # gradient accumulation, for a batch too large for memory
    config.runtime.precision = "auto"  # bfloat16 on a GPU, else float32; weights stay float32
    config.runtime.profile = False  # profiles a few steps for TensorBoard
    config.runtime.workers = -1  # processes that read data; -1 is the spare cores on a GPU, else 0
    config.runtime.threads = 1  # that read data, without workers
    config.runtime.pool_gb = -1.0  # device memory for labelled frames; -1 is 25% on a GPU, else 2
    config.runtime.log_every_steps = 20
    config.runtime.checkpoint_every_s = 300.0
    config.runtime.keep_checkpoints = 3  # 0 keeps all
    return config


def check_variant(variant: str, *known: str) -> None:
    """Raises `UserError` if the `variant` in `--config=FILE:variant` is not among `known`."""
    if variant and variant not in known:
        choices = ", ".join(f":{name}" for name in known) or "none"
        raise UserError(f"This config has no variant {variant!r}. It has: {choices}.")
