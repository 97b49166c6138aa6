"""Segments and measures valve frames on X-ray, and the coronary lumen on OCT.

The names in `__all__` are imported on first use, so `import thv_jax` loads no JAX.
"""

import importlib
from typing import TYPE_CHECKING

__all__ = ["evaluate", "load_config", "load_model", "metrics", "segment", "train"]

_FUNCTION_MODULES = {
    "evaluate": "thv_jax.workflows.evaluate",
    "load_config": "thv_jax.workflows.config_files",
    "load_model": "thv_jax.models.store",
    "segment": "thv_jax.workflows.segment",
    "train": "thv_jax.workflows.train",
}

if TYPE_CHECKING:
    from thv_jax import metrics
    from thv_jax.models.store import load_model
    from thv_jax.workflows.config_files import load_config
    from thv_jax.workflows.evaluate import evaluate
    from thv_jax.workflows.segment import segment
    from thv_jax.workflows.train import train
else:  # hidden from type checkers, so that they still report a misspelt name

    def __getattr__(name: str) -> object:
        if name == "metrics":
            return importlib.import_module("thv_jax.metrics")
        if name in _FUNCTION_MODULES:
            return getattr(importlib.import_module(_FUNCTION_MODULES[name]), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
