"""A run's curves: `history.jsonl`, and the same values for TensorBoard."""

import contextlib
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from tensorboardX import SummaryWriter

from thv_jax.io.files import to_json_compatible, write_file_atomically


def read_history(workdir: Path) -> list[dict[str, Any]]:
    """Returns every logged record, each with its `step`."""
    path = workdir / "history.jsonl"
    # A kill can leave the last line unfinished.
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [json.loads(line) for line in lines]


def compute_mean_loss(history: list[dict[str, Any]], after_step: int, last_step: int) -> float:
    """Returns the mean training loss over (`after_step`, `last_step`], both logged steps."""
    rows = [row for row in history if "train/loss" in row and after_step < row["step"] <= last_step]
    lengths = np.diff([after_step, *(row["step"] for row in rows)])
    return float(np.average([row["train/loss"] for row in rows], weights=lengths))


@contextlib.contextmanager
def open_history_writer(
    workdir: Path, start_step: int
) -> Iterator[Callable[[int, dict[str, float]], None]]:
    """Yields a function of (step, values) that logs them. Drops records after `start_step`."""
    if jax.process_index():
        yield lambda step, values: None
        return
    path = workdir / "history.jsonl"
    retained_lines = [
        json.dumps(row) + "\n" for row in read_history(workdir) if row["step"] <= start_step
    ]
    if path.exists():
        write_file_atomically(path, "".join(retained_lines).encode())
    with SummaryWriter(str(workdir / "tensorboard"), purge_step=start_step + 1) as summary_writer:

        def write_record(step: int, values: dict[str, float]) -> None:
            with path.open("a") as file:
                file.write(json.dumps(to_json_compatible({"step": step, **values})) + "\n")
            for name, value in values.items():
                summary_writer.add_scalar(name, value, step)
            summary_writer.flush()

        yield write_record
