"""One small segmented case for each task, which every test gets a copy of."""

import shutil

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from tests.helpers import write_dicom
from tests.phantoms import make_oct_frames, make_valve_frame, write_oct_dicom
from tests.viewer.drivers import RADII_MM, Client, PageDriver
from thv_jax.models.store import load_model
from thv_jax.workflows.segment import Options, segment

BROWSER_PATH = next(
    filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
)


@pytest.fixture(scope="session")
def segmented_directory(tmp_path_factory):
    """Its `out` holds `pullback`, in millimetres with a DICOM SEG, and `cine`, in pixels."""
    directory = tmp_path_factory.mktemp("segmented")
    pullback = write_oct_dicom(
        directory / "pullback.dcm", make_oct_frames(RADII_MM), frame_spacing_mm=0.5
    )
    segment([pullback], load_model("lumen"), directory / "out", Options(save=frozenset({"seg"})))
    cine = write_dicom(directory / "cine.dcm", np.array([make_valve_frame(0.2)] * 3))
    segment([cine], load_model("valve"), directory / "out")
    return directory


@pytest.fixture
def output_directory(segmented_directory, tmp_path):
    return shutil.copytree(segmented_directory / "out", tmp_path / "out")


@pytest.fixture
def client(output_directory):
    """Edits cases as a page does, with no socket and no browser."""
    with Client(output_directory) as review_client:
        yield review_client


@pytest.fixture(scope="module")
def browser():
    """Module-scoped: Playwright keeps an event loop running, and Orbax needs its review_client."""
    if not BROWSER_PATH:
        pytest.skip("Chromium is not installed.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=BROWSER_PATH)


@pytest.fixture
def open_page(browser):
    """Opens an address at laptop size. A script's error or an outside request fails the test."""
    readers = []

    def open_url(address, **options):
        context = browser.new_context(**{"viewport": {"width": 1280, "height": 720}, **options})
        readers.append(PageDriver(context.new_page(), address))
        return readers[-1]

    yield open_url
    for reader in readers:
        reader.page.context.close()
    assert not [fault for reader in readers for fault in reader.errors]
