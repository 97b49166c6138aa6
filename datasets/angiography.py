"""The TFDS builder for X-ray angiography."""

import dataclasses
from typing import Any, ClassVar

import tensorflow_datasets as tfds

from thv_jax.data.example import Example
from thv_jax.datasets.frames import FramesBuilder
from thv_jax.io.modality import Modality


class Angiography(FramesBuilder):
    """X-ray frames with masks of a valve or another thin structure, and the procedure's stage."""

    MODALITY = Modality.XRAY
    EXTRA_FEATURES: ClassVar[dict[str, Any]] = {"stage": tfds.features.Text()}

    @classmethod
    def encode_example(cls, example: Example) -> dict[str, Any]:
        """Adds the stage to the common features."""
        return {**super().encode_example(example), "stage": example.stage}

    @classmethod
    def decode_example(cls, features: dict[str, Any]) -> Example:
        return dataclasses.replace(
            super().decode_example(features), stage=features["stage"].decode()
        )
