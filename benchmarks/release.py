"""The code of a release, to compare with the current code. Needs a clone of the repository."""

import contextlib
import subprocess
import tempfile
from pathlib import Path

COMMITS = {"0.3.0": "dc4baf0", "0.4.0": "76637f7"}


@contextlib.contextmanager
def extract_release(version):
    """A temporary directory in which `import thv_jax` and `launch.py` give the release."""
    archive = subprocess.check_output(
        ["git", "archive", COMMITS[version]], cwd=Path(__file__).parents[1]
    )
    with tempfile.TemporaryDirectory() as name:
        subprocess.run(["tar", "-x"], input=archive, cwd=name, check=True)
        for package in ("configs", "datasets"):
            Path(name, package).rename(Path(name, "thv_jax", package))
        yield Path(name)
