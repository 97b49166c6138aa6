"""Converts a probability map to a mask, by a configurable method."""

import dataclasses

import numpy as np

from thv_jax import metrics
from thv_jax.data.example import Prediction


@dataclasses.dataclass(frozen=True)
class Binarisation:
    """A binarisation method, "threshold", "otsu" or "pkfp", with its parameter."""

    method: str = "threshold"
    threshold: float = 0.5
    k: int = 2500  # PKFP's number of pixels; the default is the valve paper's

    def __call__(self, probability: np.ndarray) -> Prediction:
        """Makes the mask. A boolean input counts as probabilities of 0 and 1."""
        if self.method == "threshold":
            mask = (
                probability
                if probability.dtype == bool
                else metrics.threshold(probability, self.threshold)
            )
            return Prediction(mask, probability)
        probability = probability.astype(np.float32, copy=False)
        if self.method == "otsu":
            return Prediction(metrics.otsu(probability), probability)
        return Prediction(metrics.pkfp(probability, self.k), probability)
