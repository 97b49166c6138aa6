"""The list of cases, navigation between them, and error pages."""

import stat
import threading
from pathlib import Path
from urllib.request import url2pathname

import pytest
from playwright.sync_api import expect

from tests.results.threshold_task import make_model, write_cine
from tests.viewer.drivers import Client
from thv_jax.viewer.server.background_writer import BackgroundWriter
from thv_jax.workflows.review import create_redirect_file, review
from thv_jax.workflows.segment import segment


@pytest.fixture
def output_directory(tmp_path):
    """Cases a to d, of which only b is not signed off."""
    inputs = [write_cine(tmp_path / name, seed) for seed, name in enumerate("abcd")]
    segment(inputs, make_model(), tmp_path / "out")
    with Client(tmp_path / "out") as client:
        for name in "acd":
            client.apply_edit(name, "sign_off", reader="A")
    return tmp_path / "out"


def test_next_case_skips_signed_cases_and_wraps_around(output_directory, open_page):
    with review(output_directory) as address:
        page = open_page(f"{address}cases/c/").page
        page.get_by_role("link", name="Next case").click()
        expect(page).to_have_url(f"{address}cases/b/")


def test_list_refresh_does_not_cancel_a_click(output_directory, open_page, monkeypatch):
    with review(output_directory) as address, monkeypatch.context() as patch:
        patch.setattr(BackgroundWriter, "is_busy", lambda _: True)
        page = open_page(address).page
        page.get_by_role("link", name="c", exact=True).hover()
        page.mouse.down()
        (output_directory / "d").rename(
            output_directory / "e"
        )  # so that the refreshed list differs
        for _ in range(2):
            page.wait_for_event("requestfinished")
        page.mouse.up()
        expect(page).to_have_url(f"{address}cases/c/")
        page.goto(address)
        (output_directory / "e").rename(output_directory / "d")
        expect(page.get_by_role("link", name="d", exact=True)).to_be_visible()


def test_server_renders_error_pages(output_directory, open_page):
    (output_directory / "a/traces.zip").unlink()
    with review(output_directory) as address:
        for name, message in (("a", "lacks its traces.zip"), ("renamed", "no such case")):
            page = open_page(f"{address}cases/{name}/").page
            expect(page.locator(".note")).to_contain_text(message)
            page.get_by_role("link", name="All cases").click()
            expect(page).to_have_url(address)


def test_redirect_file_opens_the_list(output_directory, open_page):
    with review(output_directory) as address, create_redirect_file(address) as path:
        page = open_page(address).page
        page.goto(path.as_uri(), wait_until="commit")
        expect(page).to_have_url(address)
        expect(page.locator("header")).to_contain_text("3 of 4 signed off")
    assert not path.exists()


def test_browser_is_started_with_a_private_file_and_no_key(run_thv, output_directory, monkeypatch):
    has_opened, observed = threading.Event(), {}

    def open_browser(uri):
        path = Path(url2pathname(uri, require_scheme=True))
        observed.update(uri=uri, mode=stat.S_IMODE(path.parent.stat().st_mode))
        has_opened.set()

    def raise_interrupt(_):
        assert has_opened.wait(60)
        raise KeyboardInterrupt

    monkeypatch.setattr("webbrowser.open", open_browser)
    monkeypatch.setattr("thv_jax.cli.review.time", type("Clock", (), {"sleep": raise_interrupt}))
    monkeypatch.setattr("gc.freeze", lambda: None)
    monkeypatch.setattr("secrets.token_urlsafe", lambda _: "secret-key")
    assert run_thv("review", output_directory)[0] == 0
    assert "secret-key" not in observed["uri"] and observed["mode"] == 0o700
