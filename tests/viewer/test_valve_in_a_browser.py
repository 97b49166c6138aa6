"""A valve's edits by pointer, on a cine with stub predictions of known shape."""

import dataclasses

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.valve.stubs import EMPTY, make_frame, reverse_frame
from thv_jax.results.prediction_file import save_predictions
from thv_jax.results.record import read_record
from thv_jax.workflows.review import review
from thv_jax.workflows.segment import stored_traces

TABLET = {"viewport": {"width": 1024, "height": 768}, "has_touch": True, "is_mobile": True}


@pytest.fixture
def open_cine(output_directory, open_page):
    """Opens the cine with three stub `frames`, each a separate still with `are_stills`."""

    def open_with_frames(frames, are_stills=False, **options):
        directory = output_directory / "cine"
        with stored_traces(directory) as predictions:
            run_starts = (0, 1, 2) if are_stills else (0,)
            header = dataclasses.replace(predictions.provenance.header, run_starts=run_starts)
            provenance = dataclasses.replace(predictions.provenance, header=header)
            stub = dataclasses.replace(predictions, provenance=provenance, frames=tuple(frames))
            save_predictions(stub, directory / "traces.zip", read_record(directory).traced)
        return open_page(f"{address}cases/cine/", **options)

    with review(output_directory) as address:
        yield open_with_frames


def drag_handle(driver, name, shift):
    with driver.expect_edit():
        driver.drag_mouse(driver.locate_handle(name), driver.locate_handle(name) + shift)


def test_rims_ask_for_the_stage_and_fill_in_no_waist(open_cine):
    driver = open_cine([EMPTY] * 3)
    driver.click_button("Rims")
    driver.drag_mouse(*driver.map_to_screen([(-50, 100), (50, 100)], 512))
    driver.drag_mouse(*driver.map_to_screen([(70, -100), (-70, -100)], 512))
    driver.page.get_by_label("Fully expanded").check()
    driver.click_and_save("Save")
    headline_values = driver.read_values("#headline-values")
    lengths = [headline_values[name] for name in ("Inflow width", "Outflow width", "Left height")]
    assert (
        lengths == pytest.approx([100, 140, 200], abs=1) and headline_values["Waist width"] is None
    )
    expect(driver.page.get_by_role("tab", name="To review")).to_have_text("To review (1)")


def test_deploying_frame_swaps_ends_and_counts_only_when_marked_expanded(open_cine):
    expanded = make_frame(stages=np.array([-20.0, -20, -20, 0]))
    driver = open_cine([reverse_frame(make_frame(60, "deploying"))] * 2 + [expanded])
    driver.go_to_frame(1)
    assert driver.locate_handle("inflow left")[1] > driver.locate_handle("outflow left")[1]
    driver.click_and_save("Swap the ends")
    assert driver.locate_handle("inflow left")[1] < driver.locate_handle("outflow left")[1]
    drag_handle(driver, "inflow left", (10, 0))
    assert driver.read_values("#frame")["Inflow width"] is None
    drag_handle(driver, "inflow right", (10, 0))
    assert driver.read_values("#frame")["Inflow width"] == pytest.approx(72, abs=0.5)
    assert driver.read_values("#headline-values")["Inflow width"] == 120
    driver.click_and_save("Fully expanded here")
    assert driver.read_values("#headline-values")["Inflow width"] == pytest.approx(72, abs=0.5)


def test_narrow_valve_has_no_handle_at_its_centre(output_directory, open_cine):
    driver = open_cine([make_frame(36)] * 3, **TABLET)
    driver.fit_image()
    waist = np.array([driver.locate_handle(f"waist {side}") for side in ("left", "right")])
    centre = driver.map_to_screen((250 - 255.5, 225 - 255.5), 512)
    assert np.linalg.norm(waist - centre, axis=1).min() > 30
    before = driver.read_values("#frame")["Waist width"]
    drag_handle(driver, "waist right", (20, 0))
    scale = np.ptp(driver.map_to_screen([(0, 0), (1, 0)], 512)[:, 0])
    assert driver.read_values("#frame")["Waist width"] == pytest.approx(
        before + 20 / scale, abs=0.3
    )
    driver.tap_screen(centre)
    driver.drag_fingers(centre + np.array([(0, 0), (30, 0), (60, 0)]))
    assert read_record(output_directory / "cine").review.revision == 1


def test_calibration_scales_one_still_and_the_page_names_no_flag(open_cine):
    driver = open_cine([make_frame(), make_frame(), make_frame(margin=-1.0)], are_stills=True)
    driver.go_to_frame(1)
    driver.click_button("Calibrate")
    centre = driver.get_centre("#viewport")
    driver.drag_mouse(centre - (50, 0), centre + np.array((50, 0)))
    driver.page.keyboard.type("12")
    with driver.expect_edit():
        driver.page.get_by_role("dialog").get_by_role("button", name="Calibrate").click()
    expect(driver.page.locator('#frame [data-name="Inflow width"]')).to_contain_text("mm")
    driver.go_to_frame(2)
    expect(driver.page.locator('#frame [data-name="Inflow width"]')).to_contain_text("100.0 px")
    expect(driver.page.locator('[data-strip="Width profile"]')).to_contain_text("Outflow 120.0 px")
    driver.page.locator("#notes button").click()
    notes = driver.page.get_by_role("dialog").inner_text()
    assert "The doubtful object is a valve" in notes and "--" not in notes
