"""A whole-frame model with its preprocessing as one JAX function, for export to ONNX."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from thv_jax.models.store import Model
from thv_jax.task import FrameFunction
from thv_jax.utils import settings
from thv_jax.xray import preprocessing
from thv_jax.xray.device_preprocessing import NORMALISATIONS, resize_image


def make_probability_function(model: Model) -> FrameFunction:
    """A grey frame to its `predict_probability` map, on the same grid."""
    preprocess = settings.parse_section(preprocessing.Preprocessing, model.spec.preprocessing)
    size = preprocess.working_size

    def predict_probability(image: jax.Array) -> dict[str, jax.Array]:
        rows, columns = shape = preprocessing.compute_working_shape(image.shape, size)
        inputs = NORMALISATIONS[preprocess.normalisation](resize_image(image, shape))
        inputs = jnp.concatenate([inputs, np.zeros((rows, size - columns), np.float32)], axis=1)
        inputs = jnp.concatenate([inputs, np.zeros((size - rows, size), np.float32)])
        logits: Any = model.network.apply({"params": model.params}, inputs[None])
        return {
            "probability": resize_image(jax.nn.sigmoid(logits[0, :rows, :columns]), image.shape)
        }

    return predict_probability
