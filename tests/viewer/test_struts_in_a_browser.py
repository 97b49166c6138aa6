"""The Struts tool by pointer, and what it leads to on the page, in the files and for training."""

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.helpers import read_csv
from tests.phantoms import SPACING_MM
from tests.viewer.drivers import make_circle
from thv_jax.data.discovery import list_labelled_frames
from thv_jax.experiments.reviewed import resolve_data_source
from thv_jax.io.modality import Modality
from thv_jax.workflows.review import review

# In frame 1 the wall is 1.5 mm from a point 0.2 mm to the right of the catheter.
STRUTS_PX = np.array(make_circle(1.25 / SPACING_MM, (0.2 / SPACING_MM, 0), (0, 5 / 6), 6))


def test_struts_are_added_moved_and_removed(output_directory, open_page):
    with review(output_directory) as address:
        driver = open_page(address)
        page = driver.page
        page.get_by_role("link", name="pullback").click()
        expect(page.locator("#counter")).to_have_text("6 / 12")
        driver.go_to_frame(1)
        driver.click_button("Struts")
        gestures = [[point] for point in STRUTS_PX[1:]]
        gestures += [[(20, 0)], [(0, -30)], [(0, -30), (4, -40), STRUTS_PX[0]], [(20, 0)]]
        for gesture in gestures:
            with driver.expect_edit():
                driver.drag_mouse(*driver.map_to_screen(gesture))
        numbers = driver.read_values("#frame")
        assert numbers["Struts"] == 6
        assert numbers["Stent area"] == pytest.approx(np.pi * 1.25**2, rel=0.02)
        page.get_by_role("tab", name="Stents").click()
        marks = page.locator('[data-strip="Stent, unrolled"] [data-struts="malapposed"]')
        assert marks.get_attribute("d").count("M") == 6

    rows = read_csv(output_directory / "pullback/struts.csv")
    assert [float(row["wall_distance_mm"]) for row in rows] == pytest.approx([0.25] * 6, abs=0.03)
    (metadata,), problems = list_labelled_frames(
        resolve_data_source(output_directory, "lumen"), Modality.OCT
    )
    assert (metadata.frame, metadata.struts.name, problems) == (1, "struts.csv", [])


def test_strut_edit_rejects_invalid_positions(client):
    assert "outside" in client.post_edit("pullback", "strut", frame=1, new=(500, 0)).json["error"]
    assert "no strut" in client.post_edit("pullback", "strut", frame=1, old=(50, 0)).json["error"]
