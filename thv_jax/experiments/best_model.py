"""Validates a run's weights, and keeps the best as a model directory."""

import functools
import hashlib
import logging
from pathlib import Path
from typing import Any

import jax
import numpy as np

from thv_jax.data.sources import Splits
from thv_jax.experiments.identity import diff_settings, get_learning_settings, get_result_settings
from thv_jax.experiments.run_directory import RunData
from thv_jax.models.store import BEST_MODEL_DIRECTORY, Model, load_model, save_model
from thv_jax.recipe import Recipe
from thv_jax.training import history

_log = logging.getLogger(__name__)


class BestModelTracker:
    """Keeps the best weights of a run in its `best` directory.

    They are scored as `thv segment` would use them. The stored key "merit" is the value that
    `select_by` maximises.
    """

    def __init__(self, recipe: Recipe, splits: Splits, data: RunData, workdir: Path) -> None:
        config, source = recipe.config, splits["validation"]
        self._recipe, self._data, self._workdir = recipe, data, workdir
        self._scope = splits.get_score_scope("validation", data.patients)
        self._submodels = recipe.companions()
        positions = np.linspace(0, len(source) - 1, config.validation_frames)
        self._indices = np.unique(positions.astype(int)).tolist()
        self._get_example = functools.cache(source.__getitem__)
        # Two merits can be compared only under the same thresholds, validation and simulator.
        scoring_settings = diff_settings(get_learning_settings(config), get_result_settings(config))
        scoring_description = repr((sorted(scoring_settings.items()), splits.simulator_version))
        self._scoring_digest = hashlib.sha256(scoring_description.encode()).hexdigest()[:12]

    def _load_saved_model(self) -> Model | None:
        exists = (self._workdir / BEST_MODEL_DIRECTORY / "model.json").exists()
        return load_model(self._workdir) if exists else None

    def _score_params(self, params: Any, step: int, train_loss: float) -> Model:
        recipe = self._recipe
        model = Model(recipe.spec, jax.device_put(params), submodels=self._submodels)
        scores = [recipe.score(model, self._get_example(index)) for index in self._indices]
        score = float(np.nanmean(scores))
        merits = {"validation": score, "train_loss": -train_loss, "last": step}
        model.provenance.update(
            {
                "step": step,
                "merit": merits[recipe.config.select_by],
                "judged_by": self._scoring_digest,
                f"validation_{recipe.score_name}": score,
                "validation_scope": self._scope,
                "train_loss": train_loss,
                "simulator_versions": self._data.simulator_versions,
                "patients": self._data.patients,
            }
        )
        return model

    def validate_params(self, params: Any, step: int) -> dict[str, float]:
        """Scores these weights, and saves them as the best model if they score higher."""
        period, name = self._recipe.config.validate_every_steps, self._recipe.score_name
        records = history.read_history(self._workdir)
        loss = history.compute_mean_loss(records, (step - 1) // period * period, step)
        model, saved = self._score_params(params, step, loss), self._load_saved_model()
        # A merit that was undefined is stored as None, and ranks below any other.
        if (
            not saved
            or (best := saved.provenance["merit"]) is None
            or model.provenance["merit"] > best
        ):
            save_model(model, self._workdir / BEST_MODEL_DIRECTORY)
        return {f"{name} ({self._scope})": model.provenance[f"validation_{name}"]}

    def rescore_saved_model(self) -> None:
        """Scores the saved model again if a resumed run has other thresholds or validation."""
        saved = self._load_saved_model()
        if saved and saved.provenance.get("judged_by") != self._scoring_digest:
            _log.info("Scoring the best model so far under the current settings.")
            step, loss = (saved.provenance[key] for key in ("step", "train_loss"))
            save_model(
                self._score_params(saved.params, step, loss), self._workdir / BEST_MODEL_DIRECTORY
            )
