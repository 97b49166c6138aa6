import subprocess
import sys

import pytest

from tests.helpers import (
    THV_COMMAND,
    make_environment,
    make_line_mask,
    make_noise,
    make_tiny_flags,
    write_image,
)
from thv_jax.cli.flags import get_config
from thv_jax.cli.parsing import parse_arguments


def list_imported_modules(*arguments):
    result = subprocess.run(
        [sys.executable, "-X", "importtime", *THV_COMMAND[1:], *arguments],
        capture_output=True,
        text=True,
        env=make_environment(),
    )
    assert result.returncode == 0, result.stderr[-2000:]
    return {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}


def test_commands_import_only_required_modules(tmp_path):
    assert not {"jax", "numpy"} & list_imported_modules("--help")
    image_path = write_image(tmp_path / "a.png", make_noise(0))
    heavy_modules = {
        "tensorflow_datasets",
        "orbax.checkpoint",
        "matplotlib",
        "pydicom",
        "scipy.ndimage",
    }
    assert not heavy_modules & list_imported_modules(
        "segment", image_path, "--model=valve", f"--out={tmp_path}"
    )
    mask = write_image(tmp_path / "mask.png", make_line_mask())
    assert not {"jax", "scipy.ndimage"} & list_imported_modules(
        "score", f"--predictions={mask}", f"--labels={mask}", f"--out={tmp_path / 'scores'}"
    )
    assert not {"tensorflow_datasets", "grain", "pydicom"} & list_imported_modules(
        "train", *make_tiny_flags("valve"), f"--workdir={tmp_path / 'run'}"
    )


@pytest.mark.parametrize(
    "arguments",
    [
        ["segment", "a", "--model=valve"],
        ["segment", "a", "--model=valve", "--out=b", "--spacing_mm=nan"],
        ["fly"],
        ["train", "--config=vessel", "--workdr=a"],
        ["train", "--flagfile=missing"],
    ],
)
def test_usage_error_prints_one_line(arguments):
    result = subprocess.run([*THV_COMMAND, *arguments], capture_output=True, text=True)
    assert result.returncode == 2 and len(result.stderr.splitlines()) == 1


def test_absl_and_jax_flags_take_effect(tmp_path):
    def run_program(*arguments):
        return subprocess.run(
            [*THV_COMMAND, *arguments], capture_output=True, text=True, env=make_environment()
        )

    listing = run_program("train", "--helpfull").stdout
    assert all(
        name in listing for name in ("--workdir", "--flagfile", "verbosity", "jax_debug_nans")
    )
    (tmp_path / "probe.py").write_text(
        "import logging, os, jax\n"
        "logging.getLogger('a_library').info('chatter')\n"
        "logging.getLogger('jax._src.xla_bridge').warning('Falling back to cpu.')\n"
        "print(jax.config.jax_debug_nans, os.environ['XLA_PYTHON_CLIENT_PREALLOCATE'])\n"
    )
    (tmp_path / "flags").write_text(f"--model=valve\n--out={tmp_path}\n--jax_debug_nans\n")
    arguments = (
        "segment",
        write_image(tmp_path / "a.png", make_noise(0)),
        f"--plugin={tmp_path / 'probe.py'}",
    )
    verbose = run_program(*arguments, f"--flagfile={tmp_path / 'flags'}", "--verbosity=0")
    assert verbose.stdout.splitlines()[:2] == ["True false", "Device: cpu"]
    assert "chatter" in verbose.stderr
    default_verbosity = run_program(*arguments, "--model=missing", f"--out={tmp_path}")
    assert (
        "Falling back to cpu" in default_verbosity.stderr
        and "chatter" not in default_verbosity.stderr
    )


def test_parse_accepts_overrides_from_flagfile_and_before_config(tmp_path):
    (tmp_path / "flags").write_text("# a comment\n--config.seed=4\n")
    arguments = [
        "train",
        "--config.num_steps",
        "7",
        f"--flagfile={tmp_path}/flags",
        "--config=vessel",
    ]
    config = get_config(parse_arguments(arguments))
    assert (config.seed, config.num_steps) == (4, 7)


def test_output_escapes_characters_outside_terminal_encoding(tmp_path):
    mask = write_image(tmp_path / "mask.png", make_line_mask())
    arguments = "score", f"--predictions={mask}", f"--labels={mask}", f"--out={tmp_path / 'é'}"
    ascii_only = make_environment(PYTHONIOENCODING="ascii")
    result = subprocess.run([*THV_COMMAND, *arguments], capture_output=True, env=ascii_only)
    assert result.returncode == 0 and b"report.html" in result.stdout


def test_parse_accumulates_save_flags():
    arguments = ["segment", "a", "--model=valve", "--out=b", "--save=seg", "--save=GIF, mp4"]
    assert parse_arguments(arguments).save == ["seg", "gif", "mp4"]


def test_multi_gpu_sweep_writes_report_in_one_process(run_thv, tmp_path, monkeypatch):
    calls = []
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    monkeypatch.setattr(
        "thv_jax.studies.valve.run_study", lambda *_: calls.append("experiments") or []
    )
    monkeypatch.setattr("thv_jax.studies.run.run_trials", lambda *_: calls.append("trials") or [])

    def run_on_each_gpu(gpus, arguments):
        for gpu in gpus:
            monkeypatch.setenv("CUDA_VISIBLE_DEVICES", gpu)
            assert run_thv(*arguments)[0] == 0

    monkeypatch.setattr("thv_jax.cli.workers.run_on_each_gpu", run_on_each_gpu)
    assert (
        run_thv("sweep", "--config=valve_paper", "--config.data.source=x", f"--workdir={tmp_path}")[
            0
        ]
        == 0
    )
    assert calls == ["trials"] * 4 + ["experiments"]  # two workers, each with both sweeps
