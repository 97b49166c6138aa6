"""`thv prepare`: checks labelled data, and builds its TFDS data set unless that is up to date."""

import shutil
from pathlib import Path

from ml_collections import ConfigDict

from thv_jax.experiments.prepared import PreparedDataset, create_builder, prepare_dataset
from thv_jax.results.publishing import publish_outputs


def prepare(config: ConfigDict, out: str | Path | None = None) -> PreparedDataset:
    """Validates the labelled data of `config.data.source`, and builds its data set.

    Args:
        config: A config from `load_config`.
        out: A directory for a copy of the validation report, written even if the data is invalid.

    Returns:
        The data set, which is reused if it is up to date.

    Raises:
        UserError: The data is invalid. One error lists every problem.
    """
    builder = create_builder(config)
    try:
        return prepare_dataset(builder)
    finally:
        if out and builder.report_path.exists():
            with publish_outputs(Path(out), "prepare") as staging_directory:
                shutil.copy(builder.report_path, staging_directory)
