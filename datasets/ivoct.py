"""The TFDS builder for intravascular OCT."""

import dataclasses
import json
from typing import Any, ClassVar

import numpy as np
import tensorflow_datasets as tfds

from thv_jax.data.example import Example
from thv_jax.data.loading import FrameLoader
from thv_jax.datasets.frames import FramesBuilder
from thv_jax.io.modality import Modality
from thv_jax.io.oct_geometry import OctGeometry
from thv_jax.lumen.tracing.layout import detect_geometry
from thv_jax.lumen.training.scoring import LumenScoring


class Ivoct(FramesBuilder):
    """OCT frames, Cartesian or polar, with lumen masks and the catheter's position."""

    MODALITY = Modality.OCT
    SCORING = LumenScoring()
    EXTRA_FEATURES: ClassVar[dict[str, Any]] = {
        "scan": tfds.features.Text(doc="A Scan as JSON, with `struts` if they are labelled")
    }

    @classmethod
    def create_loader(cls, layout: str) -> FrameLoader:
        option = "--config.data.layout"
        return FrameLoader(
            Modality.OCT, lambda image, path: detect_geometry([image], path, layout, option=option)
        )

    @classmethod
    def encode_example(cls, example: Example) -> dict[str, Any]:
        assert example.geometry is not None
        fields = dataclasses.asdict(example.geometry)
        if example.struts is not None:
            fields["struts"] = example.struts.tolist()
        return {**super().encode_example(example), "scan": json.dumps(fields)}

    @classmethod
    def decode_example(cls, features: dict[str, Any]) -> Example:
        fields = json.loads(features["scan"])
        struts = np.reshape(fields.pop("struts"), (-1, 2)) if "struts" in fields else None
        fields.update(
            {name: tuple(value) for name, value in fields.items() if isinstance(value, list)}
        )
        return dataclasses.replace(
            super().decode_example(features), geometry=OctGeometry(**fields), struts=struts
        )
