"""Imports go one way."""

import ast
import functools

import pytest

from tests.helpers import REPOSITORY_ROOT

TASKS = {"valve", "vessel", "lumen"}


def qualify(*names):
    return {f"{task}.{name}" for task in ("valve", "lumen") for name in names}


# A module belongs to the longest of these prefixes, and may import only from earlier layers.
LAYERS = [
    {"errors"},
    {"utils", "runtime"},
    {"registry"},
    {"io", "metrics"},
    {"data", "models"},
    {"results", "training"},
    {"viewer"},
    {"evaluation"},
    {"task"},
    {"recipe", "ensembles", "viewer.report"},
    {"xray"},
    {"lumen.geometry", *qualify("settings")},
    qualify("tracing"),
    qualify("measures", "simulator"),
    qualify("review", "training"),
    {"vessel", *qualify("task")},
    {"datasets", "configs"},
    {"experiments", "viewer.server"},
    {"workflows"},
    {"studies"},
    {"cli"},
]
RANKS = {prefix: rank for rank, layer in enumerate(LAYERS) for prefix in layer}


def get_prefix(module):
    return max((p for p in RANKS if f"{module}.".startswith(f"{p}.")), key=len, default=None)


@functools.cache
def read_modules():
    """Each module's source, by its dotted name within thv_jax."""
    package, sources = REPOSITORY_ROOT / "thv_jax", {}
    for root, pattern in ((package, "**/*.py"), (REPOSITORY_ROOT, "[cd]*s/*.py")):
        for path in root.glob(pattern):
            sources[".".join(path.relative_to(root).with_suffix("").parts)] = path.read_text()
    for name in ("__init__", "valve.__init__", "lumen.__init__"):  # these import nothing eagerly
        assert not list_imports(sources.pop(name))
    return sources


def list_imports(source):
    """The modules of thv_jax that a module imports at run time. Annotations do not count."""
    tree, names = ast.parse(source), []
    tree.body = [
        node
        for node in tree.body
        if not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING")
    ]
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "A relative import would go unchecked."
            names += [f"{node.module}.{alias.name}" for alias in node.names]
    return {name.removeprefix("thv_jax.") for name in names if name.startswith("thv_jax.")}


@pytest.mark.parametrize(
    "source",
    [
        "import thv_jax.cli",
        "import os, thv_jax.cli.main as program",
        "from thv_jax import cli",
        "def later():\n    from thv_jax.cli.main import run",
    ],
)
def test_list_imports_finds_every_form(source):
    assert set(map(get_prefix, list_imports(source))) == {"cli"}


def test_layers_cover_every_module():
    assert set(map(get_prefix, read_modules())) == set(RANKS)


def test_imports_go_one_way():
    violations = [
        (module, imported)
        for module, source in read_modules().items()
        for imported in list_imports(source)
        if get_prefix(imported) != get_prefix(module)
        and (
            RANKS[get_prefix(imported)] >= RANKS[get_prefix(module)]
            or len({name.partition(".")[0] for name in (module, imported)} & TASKS) > 1
        )
    ]
    assert not violations


def test_no_code_compares_task_names():
    for module, source in read_modules().items():
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Compare):
                constants = {n.value for n in ast.walk(node) if isinstance(n, ast.Constant)}
                assert not constants & TASKS, f"{module}:{node.lineno}"
