"""Prints a command's final output."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any


def print_result(figures: Mapping[str, Any], report: Path) -> None:
    from thv_jax.viewer.tables import format_cell

    print(", ".join(f"{name} {format_cell(value)}" for name, value in figures.items()))
    print(f"Report: {report}")


def print_device() -> None:
    """Prints the device, since JAX falls back to the CPU if it cannot use a GPU."""
    import jax

    print(f"Device: {jax.local_devices()[0].device_kind}")
