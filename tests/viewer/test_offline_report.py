"""report.html, with no server."""

import json
import re

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.helpers import read_csv, read_png


@pytest.fixture
def report(segmented_directory, open_page):
    return lambda name, **options: open_page(
        (segmented_directory / f"out/{name}/report.html").as_uri(), **options
    )


@pytest.mark.parametrize("name", ["pullback", "cine"])
def test_report_fits_viewport_and_prints_single_page(report, name):
    driver = report(name)
    for width, height in ((1280, 720), (1024, 768), (768, 1024)):
        driver.page.set_viewport_size({"width": width, "height": height})
        assert all(map(driver.is_in_view, ("#viewport", "#playback", "#frame", "#headline-values")))
        assert width < height or not driver.list_clipped_text()  # upright, the lower part scrolls
    driver.page.wait_for_selector("#printout figure", state="attached")
    for paper in ("A4", "Letter"):
        assert len(re.findall(rb"/Type\s*/Page\b", driver.page.pdf(format=paper))) == 1
    driver.page.emulate_media(media="print")
    expect(driver.page.locator("#slider")).to_be_hidden()
    expect(driver.page.locator("#printout")).to_contain_text(
        re.compile(rf"{name}\.dcm.*Date.*thv-jax \d")
    )


def test_report_handles_keys_pointers_and_playback(report, segmented_directory, tmp_path):
    driver, rows = report("pullback"), read_csv(segmented_directory / "out/pullback/frames.csv")
    page = driver.page
    driver.go_to_frame(3)
    assert driver.read_values("#frame")["Area"] == round(float(rows[2]["area_mm2"]), 2)
    page.locator("#headline-values").get_by_role("button", name="Minimal lumen area").click()
    assert driver.frame == 6

    on_curve = (driver.get_frame_x(10), driver.get_centre('[data-strip^="Lumen area"]')[1])
    page.mouse.click(*on_curve, button="right")
    driver.drag_mouse(driver.get_centre("#viewport"), on_curve)
    assert driver.frame == 6
    page.mouse.click(*on_curve)
    assert driver.frame == 10

    driver.click_button("Zoom in")
    page.keyboard.press("Space")  # which must not press that button again
    expect(driver.get_button("Pause")).to_be_visible()
    expect(page.locator(".quality")).to_have_text("×1.5")
    page.keyboard.press("End")
    expect(driver.get_button("Play")).to_be_visible()
    assert driver.frame == 12

    page.get_by_role("tab", name="3-D wall").click()
    driver.wait_for_redraw()
    initial_renders = [page.locator("#wall canvas").first.evaluate("item => item.toDataURL()")]
    driver.drag_mouse(driver.get_centre("#wall"), driver.get_centre("#slider"))
    assert (
        page.locator("#wall canvas").first.evaluate("item => item.toDataURL()")
        not in initial_renders
    )
    assert driver.frame == 12

    (saved := tmp_path / "saved.html").write_text(page.content(), "utf-8")
    driver.open_url(saved.as_uri())
    driver.click_button("Next frame")
    assert driver.frame == 7 and page.locator("#viewport").count() == 1


def test_valve_page_opens_zoomed_on_the_valve(segmented_directory, open_page, tmp_path):
    html = (segmented_directory / "out/cine/report.html").read_text("utf-8")
    box_json = re.search(r'"focus_box":(\[.*?\])', html)[1]
    left, top, width, height = json.loads(box_json)
    rows, columns = np.nonzero(read_png(segmented_directory / "out/cine/masks/0002.png"))
    assert np.mean(abs(columns - left - width / 2) < width / 2) > 0.9
    assert np.mean(abs(rows - top - height / 2) < height / 2) > 0.9

    # This valve nearly fills its image, so the page is given a box of an eighth of its side.
    (path := tmp_path / "report.html").write_text(
        html.replace(box_json, "[200,200,64,64]"), "utf-8"
    )
    driver = open_page(path.as_uri())
    zoomed = driver.page.locator(".quality").text_content()
    assert 4 < float(zoomed.strip("×")) < 8
    driver.fit_image()
    expect(driver.page.locator(".quality")).to_have_text("")
    driver.click_button("Zoom on the result")
    expect(driver.page.locator(".quality")).to_have_text(zoomed)
    expect(driver.page.locator("#notes")).to_contain_text("--spacing_mm")


def test_scale_bar_matches_label(report):
    driver = report("pullback")
    for _ in range(2):
        bar = driver.page.locator("#viewport .scale-bar")
        length_mm = float(bar.text_content().removesuffix(" mm"))
        zoom = float(driver.page.locator(".quality").text_content().strip("×") or 1)
        start, end = driver.map_to_screen([(0, 0), (length_mm / 0.025 * zoom, 0)])
        drawn = driver.get_box("#viewport .scale-bar .bar")["width"]
        assert drawn == pytest.approx(end[0] - start[0], abs=2.5)
        driver.click_button("Zoom in")


def test_score_report_renders_prints_and_enlarges(
    run_thv, segmented_directory, open_page, tmp_path
):
    masks = segmented_directory / "out/pullback/masks"
    run_thv("score", f"--predictions={masks}", f"--labels={masks}", f"--out={tmp_path}")
    page = open_page(
        (tmp_path / "report.html").as_uri(), viewport={"width": 700, "height": 900}
    ).page
    expect(page.locator(".headline-values div").first).to_have_text("Dice, mean1.00")
    expect(page.get_by_role("cell", name="hd95")).to_contain_text("95th percentile")
    image = page.locator(".gallery img").first
    small = image.bounding_box()["width"]
    image.click()
    assert image.bounding_box()["width"] > 2 * small
    page.emulate_media(media="print")
    assert page.locator("table").first.bounding_box()["width"] <= 700
