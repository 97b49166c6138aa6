"""References, lesions, struts and contours by pointer, on a phantom with stubbed predictions."""

import dataclasses
import shutil

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.lumen.pullbacks import SPACING_MM as TRACE_SPACING_MM
from tests.lumen.pullbacks import make_frame, make_frames
from tests.phantoms import SPACING_MM, make_oct_frames, write_oct_dicom
from thv_jax.models.store import load_model
from thv_jax.results.record import read_record
from thv_jax.workflows.review import review
from thv_jax.workflows.segment import segment

# The minimum, frame 12, adjoins a major branch, so its lesion has no proximal reference.
PREDICTIONS = [
    *make_frames((5, 7), (4, 8), (2, 3), (1, 2), (3, 5, "side_branch"), (4, 6), (3, 3), (3, 6)),
    *[make_frame(6, "poor_flush", stent_mm2=6)] * 7,
]


@pytest.fixture(scope="module")
def phantom_results(tmp_path_factory):
    directory = tmp_path_factory.mktemp("lesions")
    scale = TRACE_SPACING_MM / SPACING_MM

    def rescale_prediction(stub, predicted):
        radii_px, struts = stub.radii_px * scale, stub.strut_candidates * (1, scale)
        return dataclasses.replace(
            stub, scan=predicted.scan, radii_px=radii_px, strut_candidates=struts
        )

    source = write_oct_dicom(
        directory / "a.dcm", make_oct_frames([1.5] * len(PREDICTIONS)), frame_spacing_mm=0.5
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            "thv_jax.lumen.task.select_pullback_struts",
            lambda _, predictions: tuple(
                map(rescale_prediction, PREDICTIONS, predictions, strict=True)
            ),
        )
        segment([source], load_model("lumen"), directory / "results")
    return directory / "results"


@pytest.fixture
def results(phantom_results, tmp_path):
    return shutil.copytree(phantom_results, tmp_path / "results")


def get_frame_x(driver, number):
    box = driver.get_box('#overview [data-strip="Frames"]')
    return box["x"] + 40 + (number - 0.5) / len(PREDICTIONS) * (box["width"] - 52)


def test_lesion_edits_change_only_target_lesion(results, open_page):
    with review(results) as address:
        driver = open_page(f"{address}cases/a/")
        table = driver.page.locator("#lesion")
        dot = driver.get_centre('circle[style="fill: var(--text)"]')
        driver.drag_mouse(dot, (get_frame_x(driver, 17), dot[1]))
        assert driver.frame == 17 and read_record(results / "a").review.revision == 0

        handle = driver.locate_handle("distal reference")
        with driver.expect_edit():
            driver.drag_mouse(handle, (get_frame_x(driver, 3), handle[1]))
        assert driver.read_values("#headline-values")["Area stenosis"] == round(100 * 5 / 7)
        assert driver.read_values("#lesion")["Proximal reference"] is None

        handle = driver.locate_handle("proximal reference")
        with driver.expect_edit():
            driver.drag_mouse(
                handle, (get_frame_x(driver, 21), handle[1])
            )  # into the second lesion
        expect(table).to_contain_text("Lesion 1 of 2")
        assert driver.read_values("#lesion")["Proximal reference"] == 3
        driver.click_and_save("Reset them")

        driver.go_to_frame(5)
        driver.click_and_save("Add a lesion at this frame")
        expect(table).to_contain_text("Lesion 1 of 3")
        assert driver.read_values("#headline-values")["Area stenosis"] == 75
        driver.click_and_save("Remove it")
    assert read_record(results / "a").case.references is None


def test_double_click_adds_one_strut_and_leaves_the_frame_to_review(results, open_page):
    with review(results) as address:
        driver = open_page(f"{address}cases/a/")
        tab = driver.page.get_by_role("tab", name="To review")
        expected_text = tab.text_content()
        driver.go_to_frame(28)
        driver.click_button("Struts")
        with driver.expect_edit():
            driver.page.mouse.dblclick(*driver.map_to_screen((55, 0)))
        assert driver.read_values("#frame")["Struts"] == 11
        assert tab.text_content() == expected_text
        driver.click_and_save("Accept")
        expect(driver.page.locator("#frame-flags")).to_be_empty()


def test_contour_drag_preserves_pending_drag(results, open_page):
    radius_px = np.sqrt(7 / np.pi) / SPACING_MM
    with review(results) as address:
        driver = open_page(f"{address}cases/a/")
        driver.go_to_frame(2)
        with driver.delay_edits():
            for sign in (1, -1):
                points = [(0, sign * (radius_px + offset)) for offset in (0, 8, 16)]
                driver.drag_mouse(*driver.map_to_screen(points))
        driver.wait_until_saved()
    (drawing,) = read_record(results / "a").case.contours.drawings
    assert np.ptp(drawing.shapes[0][0][:, 1]) == pytest.approx(2 * (radius_px + 16), abs=1.5)
