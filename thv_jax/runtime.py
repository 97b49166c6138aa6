"""The cache directories, GPU discovery, and JAX's persistent compilation cache."""

import logging
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import jax
import platformdirs

_log = logging.getLogger(__name__)


def get_cache_directory(name: str) -> Path:
    """Creates and returns a cache directory, private because it holds patient images and code."""
    directory = (
        Path(os.environ.get("THV_CACHE_DIR") or platformdirs.user_cache_path("thv-jax")) / name
    )
    directory.mkdir(parents=True, exist_ok=True, mode=0o700)
    return directory


def list_visible_gpus() -> list[str]:
    """Lists the visible GPUs without JAX, which would allocate the memory of all of them."""
    if (device_list := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [name for name in device_list.split(",") if name]
    if not shutil.which("nvidia-smi"):
        return []
    result = subprocess.run(
        ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"], capture_output=True, text=True
    )
    return result.stdout.split() if result.returncode == 0 else []


def cache_compilations() -> None:
    """Enables JAX's persistent compilation cache. Call it before the first computation.

    The cache is in `THV_CACHE_DIR`, or else in the user's cache directory. Nothing changes if JAX
    already has a cache directory, or if ours cannot be written.
    """
    if jax.config.values["jax_compilation_cache_dir"]:
        return
    try:
        directory = get_cache_directory("compiled")
        tempfile.TemporaryFile(dir=directory).close()
    except (OSError, RuntimeError) as error:  # RuntimeError: the user has no home directory
        _log.info("Compiled code is not cached (%s). Set THV_CACHE_DIR to keep it.", error)
        return
    jax.config.update("jax_compilation_cache_dir", str(directory))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
