"""The wheel, unpacked away from the checkout, holds all that `thv` needs."""

import shutil
import subprocess
import sys
import sysconfig
import zipfile

import pytest

from tests.helpers import REPOSITORY_ROOT, make_environment, make_tiny_flags, read_csv


@pytest.mark.weights
def test_wheel_runs_outside_checkout(tmp_path, valve_files, lumen_files):
    source, site = tmp_path / "source", tmp_path / "site"
    for name in ("thv_jax", "configs", "datasets"):
        shutil.copytree(REPOSITORY_ROOT / name, source / name)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(REPOSITORY_ROOT / name, source)
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation"],
        cwd=source,
        check=True,
        capture_output=True,
    )
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        wheel.extractall(site)
    assert {path.name for path in site.iterdir() if not path.name.endswith("-info")} == {"thv_jax"}
    assert len(list(site.rglob("*.py"))) == sum(
        len(list(source.glob(f"{n}/**/*.py"))) for n in ("thv_jax", "configs", "datasets")
    )
    assert all(0 < path.stat().st_size < 3e6 for path in site.glob("thv_jax/weights/*/*"))

    def run_from_wheel(*arguments):
        # -S skips the hook that points an editable install at the checkout.
        command = [
            sys.executable,
            "-S",
            "-c",
            "from thv_jax.cli.main import run; run()",
            *arguments,
        ]
        paths = f"{site}:{sysconfig.get_path('purelib')}"
        subprocess.run(command, cwd=site, env=make_environment(PYTHONPATH=paths), check=True)

    for task, files in (("valve", valve_files), ("lumen", lumen_files)):
        run_from_wheel(
            "segment",
            files / f"images/sim_{task}_0_001/0006.png",
            f"--model={task}",
            f"--out={tmp_path / task}",
        )
    assert read_csv(tmp_path / "valve/0006/frames.csv")[0]["present"] == "true"
    assert float(read_csv(tmp_path / "lumen/0006/frames.csv")[0]["area_px2"]) > 0
    run_from_wheel(
        "train",
        *make_tiny_flags("vessel", {"data.source": valve_files}),
        f"--workdir={tmp_path}/run",
    )
    assert (tmp_path / "run/best/weights.safetensors").is_file()
