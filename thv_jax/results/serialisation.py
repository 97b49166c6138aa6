"""The msgspec hooks for the types in case.json and traces.zip that msgspec does not support."""

from collections.abc import Callable
from typing import Any

import numpy as np

from thv_jax.io.frame_store import decode_array


def _format_outline(points: np.ndarray) -> str:
    return " ".join(f"{x:.7g},{y:.7g}" for x, y in points.tolist())


def encode_value(value: Any, encode_array: Callable[[np.ndarray], Any] = _format_outline) -> Any:
    """The `enc_hook`. By default an array is an [N, 2] outline, written as SVG writes one."""
    if isinstance(value, np.ndarray):
        return encode_array(value)
    if isinstance(value, complex):
        return float(value.real), float(value.imag)
    return value.item()  # a NumPy scalar


def decode_value(value_type: type, value: Any) -> Any:
    """The `dec_hook`, which is the inverse of `encode_value`."""
    if value_type is complex:
        return complex(*value)
    if isinstance(value, str):
        return np.array(value.replace(",", " ").split(), float).reshape(-1, 2)
    return decode_array(value)
