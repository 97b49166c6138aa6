"""Gestures that must neither make an edit by accident nor lose one."""

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.phantoms import SPACING_MM
from thv_jax.results.record import read_record
from thv_jax.workflows.review import review

TABLET = {"viewport": {"width": 1024, "height": 768}, "has_touch": True, "is_mobile": True}


@pytest.fixture
def open_case(output_directory, open_page):
    with review(output_directory) as address:
        yield lambda name, **options: open_page(f"{address}cases/{name}/", **options)


def draw_ruler(driver, ends):
    driver.click_button("Ruler")
    with driver.expect_edit():
        driver.drag_mouse(*driver.map_to_screen(ends))


def get_ruler_ends(directory):
    (ruler,) = read_record(directory).case.rulers
    return np.array([(end.real, end.imag) for end in ruler.ends_px])


def test_finger_pans_from_handle_unless_handle_was_tapped(output_directory, open_case):
    driver = open_case("pullback", **TABLET)
    draw_ruler(driver, [(-20, 0), (20, 0)])
    path = np.array([(0, 0), (20, 0), (40, 0)])
    before = driver.locate_handle("ruler 2")
    driver.drag_fingers(before + path)
    panned = driver.locate_handle("ruler 2")
    assert panned - before == pytest.approx((40, 0), abs=1)
    assert read_record(output_directory / "pullback").review.revision == 1

    driver.tap_screen(panned)
    expect(driver.page.locator("#viewport .selection")).to_be_visible()
    with driver.expect_edit():
        driver.drag_fingers(panned + path + (0, 12))  # off centre, which must not shift the handle
    assert driver.locate_handle("ruler 2") - panned == pytest.approx((40, 0), abs=1)
    assert get_ruler_ends(output_directory / "pullback")[1, 0] > 30


def test_finger_scrubs_from_timeline_handle_unless_handle_was_tapped(output_directory, open_case):
    driver = open_case("pullback", **TABLET)
    start = driver.locate_handle("end of the range")
    path = [start, *((driver.get_frame_x(frame), start[1]) for frame in (11, 10, 9))]
    driver.drag_fingers(path)
    assert driver.frame == 9 and read_record(output_directory / "pullback").review.revision == 0
    driver.tap_screen(start)
    with driver.expect_edit():
        driver.drag_fingers(path)
    assert read_record(output_directory / "pullback").case.frame_range == (1, 9)


def test_drags_during_pending_edit_are_saved(output_directory, open_case):
    driver = open_case("pullback")
    draw_ruler(driver, [(-20, 0), (20, 0)])
    with driver.delay_edits():
        driver.drag_mouse(*driver.map_to_screen([(-20, 0), (-20, 10)]))
        driver.drag_mouse(
            *driver.map_to_screen([(-20, 10), (-25, 15)])
        )  # from where the first one ended
        driver.drag_mouse(*driver.map_to_screen([(20, 0), (10, -20)]))
        driver.page.keyboard.press("ArrowRight")
    assert get_ruler_ends(output_directory / "pullback") == pytest.approx(
        np.array([(-25, 15), (10, -20)]), 0.05
    )
    assert driver.frame == 7


def test_contour_drags_during_pending_edit_add_up(open_case):
    driver, radius_px = open_case("pullback"), 1.2 / SPACING_MM
    driver.click_button("Redraw")
    angles = np.linspace(0, 2.1 * np.pi, 40)
    with driver.expect_edit():
        driver.drag_mouse(*driver.map_to_screen(radius_px * np.c_[np.sin(angles), np.cos(angles)]))
    driver.click_button("Adjust")
    with driver.delay_edits():
        for sign in (-1, 1):
            driver.drag_mouse(
                *driver.map_to_screen([(0, sign * radius_px), (0, sign * (radius_px + 16))])
            )
    bulge_mm2 = 16 * SPACING_MM / 2 * 0.3 * 2 * np.pi * 1.2  # a raised cosine, on 0.3 of the wall
    gain_mm2 = driver.read_values("#frame")["Area"] - np.pi * 1.2**2
    assert gain_mm2 == pytest.approx(2 * bulge_mm2, rel=0.2)


def test_range_drags_during_pending_edit_keep_their_order_with_undo(output_directory, open_case):
    driver = open_case("pullback")
    with driver.delay_edits():
        for name, frame in (("start", 3), ("end", 10), ("end", 8)):
            start = driver.locate_handle(f"{name} of the range")
            if frame == 8:
                start[0] = driver.get_frame_x(12)  # the page still has the handle there
            driver.drag_mouse(start, (driver.get_frame_x(frame), start[1]))
        driver.page.keyboard.press("Control+z")
    assert read_record(output_directory / "pullback").case.frame_range == (3, 10)


def test_timeline_drag_continues_after_response(output_directory, open_case):
    driver = open_case("pullback")
    start, mouse = driver.locate_handle("end of the range"), driver.page.mouse
    with driver.delay_edits():
        driver.page.keyboard.press("a")
        mouse.move(*start)
        mouse.down()
    mouse.move(driver.get_frame_x(9), start[1])
    with driver.expect_edit():
        mouse.up()
    case = read_record(output_directory / "pullback").case
    assert (case.accepted, case.frame_range) == ((6,), (1, 9))


def test_double_click_sends_single_edit(output_directory, open_case):
    driver = open_case("cine")
    driver.click_button("Paint")
    driver.page.mouse.dblclick(*(driver.get_centre("#viewport") + (200, 150)))
    driver.wait_until_saved()
    assert read_record(output_directory / "cine").review.revision == 1

    driver.get_button("There is no valve").dblclick(delay=300)
    driver.wait_until_saved()
    metadata = read_record(output_directory / "cine")
    assert metadata.review.revision == 2 and metadata.case.no_valve


def test_calibration_line_stays_visible_and_adjustable(output_directory, open_case):
    driver = open_case("cine")
    driver.fit_image()
    driver.click_button("Calibrate")
    first, second, third = driver.map_to_screen([(-200, 200), (-150, 200), (-100, 200)], 512)
    driver.page.mouse.dblclick(*first)
    driver.page.mouse.click(*second)
    driver.page.keyboard.type("10")
    with driver.expect_edit():
        driver.page.keyboard.press("Enter")
    expect(driver.page.locator("#viewport .marks > text", has_text="10 mm")).to_be_visible()
    with driver.expect_edit():
        driver.drag_mouse(driver.locate_handle("calibration 2"), third)
    (line,) = read_record(output_directory / "cine").case.calibration_lines
    assert line.to_calibration().compute_spacing_mm() == pytest.approx(0.1, rel=0.01)

    driver.click_and_save("Remove the calibration line of 10 mm")
    expect(driver.page.locator("#notes")).to_contain_text("For millimetres, use Calibrate")
    assert "--" not in driver.page.locator("main").inner_text()
