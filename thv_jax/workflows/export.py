"""`thv export`: writes a checkpoint as a self-contained model."""

import importlib.util
import logging
from pathlib import Path

from thv_jax.models.store import Model, save_model
from thv_jax.results.publishing import publish_outputs
from thv_jax.task import task_named

_log = logging.getLogger(__name__)


def export(
    model: Model,
    out: str | Path,
    half: bool = False,
    frame_size: tuple[int, int] = (512, 512),
    layout: str = "cartesian",
) -> None:
    """Writes a self-contained model directory, with model.onnx if the `onnx` extra is installed.

    Args:
        model: The model to write.
        out: The output directory.
        half: Whether to store the weights as float16.
        frame_size: The rows and columns of the ONNX model's input.
        layout: For OCT, the layout of the ONNX model's input.
    """
    with publish_outputs(Path(out), "export") as staging_directory:
        save_model(model, staging_directory, "float16" if half else "float32")
        if not importlib.util.find_spec("onnx"):
            _log.info("For model.onnx as well, install the onnx extra.")
            return
        from thv_jax.models.onnx_graph import convert_to_onnx

        try:
            function = task_named(model.task).frame_function(model, frame_size, layout)
            (staging_directory / "model.onnx").write_bytes(convert_to_onnx(function, frame_size))
        except NotImplementedError as error:
            _log.warning("The model has no model.onnx, because %s.", error)
