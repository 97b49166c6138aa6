"""What a GPU machine and a Windows PC need. Resolving the pins needs a registry: `make resolve`."""

import ast
import importlib.metadata
import re
import tomllib

from packaging.requirements import Requirement

from tests.helpers import REPOSITORY_ROOT

POSIX_MODULES = {"fcntl", "grp", "pty", "pwd", "resource", "termios"}
POSIX_NAMES = {"SIGALRM", "SIGHUP", "SIGKILL", "SIGUSR1", "fork", "getuid", "killpg", "setsid"}
POSIX_NAMES |= {"pread", "pwrite", "sched_getaffinity", "statvfs", "uname", "wait4"}


def test_requirements_exclude_array_record_on_windows():
    dependencies = tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text())["project"][
        "dependencies"
    ]
    pins = (REPOSITORY_ROOT / "requirements.txt").read_text().splitlines()
    lines = [
        Requirement(line) for line in (*dependencies, *pins) if line.startswith("array-record")
    ]
    for platform, expected in (("win32", False), ("linux", True)):
        assert [
            requirement.marker.evaluate({"sys_platform": platform}) for requirement in lines
        ] == [expected] * 2


def list_cuda_conflicts(pins):
    """The packages that `jax[cuda12]` requires, or jax itself, whose pins it contradicts."""
    project = tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text())["project"]
    (cuda,) = map(Requirement, project["optional-dependencies"]["cuda"])
    (extra,) = cuda.extras
    jax = importlib.metadata.distribution(cuda.name)
    assert extra in jax.metadata.get_all("Provides-Extra")
    # The installed metadata describes the pinned version only if the two are equal.
    requirements = map(Requirement, [f"{cuda}", f"jax=={jax.version}", *jax.requires])
    return {
        requirement.name
        for requirement in requirements
        if requirement.name in pins
        and (not requirement.marker or requirement.marker.evaluate({"extra": extra}))
        and pins[requirement.name] not in requirement.specifier
    }


def test_pins_satisfy_cuda_extra():
    text = (REPOSITORY_ROOT / "requirements.txt").read_text()
    pins = dict(re.findall(r"^([\w.-]+)==([\w.]+)", text, re.MULTILINE))
    assert {"jax", "jaxlib"} <= pins.keys() and not list_cuda_conflicts(pins)
    for name in ("jax", "jaxlib", "jax-cuda12-plugin"):
        assert list_cuda_conflicts(pins | {name: "0.4.0"}) == {name}


def test_source_uses_no_posix_only_api():
    for file in (*REPOSITORY_ROOT.glob("thv_jax/**/*.py"), *REPOSITORY_ROOT.glob("datasets/*.py")):
        nodes = list(ast.walk(ast.parse(file.read_text())))
        modules = {node.name for node in nodes if isinstance(node, ast.alias)}
        modules |= {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
        names = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
        assert not (modules & POSIX_MODULES or names & POSIX_NAMES), file
