"""Helpers for the small files that this program writes: atomic writes, strict JSON and digests."""

import hashlib
import json
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from thv_jax.errors import UserError


def write_file_atomically(path: Path, content: bytes, durable: bool = False) -> None:
    """Replaces `path` atomically. With `durable`, the content is first synced to disk."""
    partial = path.with_name(f".{path.name}.partial")
    partial.write_bytes(content)
    if durable:
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
    partial.replace(path)


def to_json_compatible(value: Any) -> Any:
    """Converts nested values to JSON's types: Python numbers, lists, and None for NaN."""
    if isinstance(value, Mapping):
        return {str(key): to_json_compatible(item) for key, item in value.items()}
    if hasattr(value, "tolist"):
        return to_json_compatible(value.tolist())
    if isinstance(value, list | tuple):
        return [to_json_compatible(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    """Writes strict JSON, in which an undefined number is null."""
    write_file_atomically(path, (json.dumps(to_json_compatible(content), indent=2) + "\n").encode())


def read_json(path: Path) -> dict[str, Any]:
    """Reads a JSON object that `write_json` wrote."""
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise UserError(f"{path} is damaged ({error}). Restore it from a copy.") from error


def compute_file_digest(path: Path) -> str:
    """Returns a short SHA-256 hash of a file's content."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:20]


def get_output_manifest_path(directory: Path, command: str) -> Path:
    """Returns the path of the list of files that `command` wrote in `directory`."""
    return directory / f".thv-{command}.json"
