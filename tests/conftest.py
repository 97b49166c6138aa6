"""Test tiers, the stub models, and the fixtures that several directories use."""

import logging
import os
from pathlib import Path

import jax
import pytest

from tests import helpers, stub_models
from thv_jax.models import store
from thv_jax.valve.tracing import outline

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 3)

_BUNDLED_DIRECTORY = store.BUNDLED_DIRECTORY
# A test is `slow` if it is in one of these paths or uses one of these fixtures.
_SLOW_PATHS = {
    "cli",
    "datasets",
    "studies",
    "models/test_networks.py",
    "training",
    "viewer",
    "workflows",
    "data/test_batches.py",
    "data/test_workers.py",
    "results/test_case_store_state_machine.py",
    "test_extending.py",
    "test_stored_formats.py",
    "test_wheel.py",
}
_SLOW_FIXTURES = {"browser", "lumen_files", "run_thv", "sample_data", "valve_files"}


def pytest_configure(config):
    """Shares one compilation cache among workers, subprocesses and successive test runs."""
    settings = {
        "jax_compilation_cache_dir": str(config.rootpath / ".pytest_cache/compiled"),
        "jax_compilation_cache_max_size": 2**28,  # with a limit, JAX also locks the directory
        "jax_persistent_cache_min_compile_time_secs": 0.05,
    }
    for name, value in settings.items():
        jax.config.update(name, value)
        os.environ[name.upper()] = str(value)


@pytest.hookimpl(tryfirst=True)  # before `-m` selects by marker
def pytest_collection_modifyitems(items):
    for item in items:
        path = item.path.relative_to(Path(__file__).parent)
        if path.parts[0] == "acceptance":
            item.add_marker("weights")
        if (
            item.get_closest_marker("weights")
            or _SLOW_PATHS & {path.parts[0], path.as_posix()}
            or _SLOW_FIXTURES & set(item.fixturenames)
        ):
            item.add_marker("slow")
    # Training takes longest, so it starts first, and the workers finish together.
    items.sort(key=lambda item: "train" not in item.nodeid.partition("::")[0])


@pytest.fixture(scope="session", autouse=True)
def stub_model_directory(tmp_path_factory):
    """Makes the model names "valve" and "lumen" refer to the stubs, in this process."""
    store.BUNDLED_DIRECTORY = tmp_path_factory.mktemp("stub_models")
    stub_models.write_stub_models(store.BUNDLED_DIRECTORY)
    return store.BUNDLED_DIRECTORY


@pytest.fixture(autouse=True)
def bundled_weights(request, monkeypatch):
    """Restores the bundled weights for a `weights` test and its function-scoped fixtures."""
    if request.node.get_closest_marker("weights"):
        monkeypatch.setattr(store, "BUNDLED_DIRECTORY", _BUNDLED_DIRECTORY)
        outline.load_outline_model.cache_clear()
        request.addfinalizer(outline.load_outline_model.cache_clear)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["THV_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def sample_data():
    default = helpers.REPOSITORY_ROOT.parent / "shared" / "data"
    directory = Path(os.environ.get("THV_SAMPLE_DATA", default))
    if not directory.is_dir():
        pytest.skip(f"THV_SAMPLE_DATA={directory} is not a directory of real sample data.")
    return directory.resolve()


@pytest.fixture
def run_thv(capsys):
    """Runs a command in this process, and returns its exit status and stderr."""
    from thv_jax.cli.main import main
    from thv_jax.cli.parsing import parse_arguments

    def run_command(*arguments):
        capsys.readouterr()
        status = main(parse_arguments([str(argument) for argument in arguments]))
        return status, capsys.readouterr().err

    yield run_command
    logging.getLogger("thv_jax").handlers.clear()


@pytest.fixture(scope="session")
def valve_files(tmp_path_factory):
    return helpers.simulate_files(tmp_path_factory.mktemp("valve"), "valve", 4, 10)


@pytest.fixture(scope="session")
def lumen_files(tmp_path_factory):
    directory = tmp_path_factory.mktemp("lumen")
    return helpers.simulate_files(directory, "lumen", 3, 8, {"simulator.forms": "export"})
