"""Each kind of edit by pointer, and the same numbers afterwards on the page and in the files."""

import dataclasses
import itertools

import numpy as np
import pydicom
import pytest
import trimesh
from playwright.sync_api import expect

from tests.helpers import read_csv, read_json, read_png
from tests.phantoms import SPACING_MM, make_oct_frames, write_oct_dicom
from tests.viewer.drivers import make_circle
from thv_jax.results.prediction_file import save_predictions
from thv_jax.results.record import read_record
from thv_jax.valve.tracing.views import LENGTHS
from thv_jax.workflows.review import review
from thv_jax.workflows.segment import stored_traces

TABLET = {"viewport": {"width": 768, "height": 1024}, "has_touch": True, "is_mobile": True}
WALL_AT_TOP_PX = (0, -np.sqrt(1.5**2 - 0.2**2) / SPACING_MM)  # of the frames with a 1.5 mm radius


def test_pullback_edits_reach_signed_cohort_table(output_directory, open_page):
    directory = output_directory / "pullback"
    model_areas = [float(row["area_mm2"]) for row in read_csv(directory / "frames.csv")]
    with review(output_directory) as address:
        driver = open_page(address)
        page = driver.page
        page.get_by_role("link", name="pullback").click()
        expect(page.locator("#counter")).to_have_text("6 / 12")

        driver.click_button("Redraw")
        with driver.expect_edit():
            driver.drag_mouse(
                *driver.map_to_screen(make_circle(0.8 / SPACING_MM, revolutions=(0, 1.05)))
            )
        assert driver.read_values("#headline-values")["Minimal lumen area"] == pytest.approx(
            np.pi * 0.64, 0.015
        )
        expect(page.locator("#headline-values")).to_contain_text(
            f"Edited. Model: {model_areas[5]:.2f} mm²"
        )

        driver.click_button("Adjust")
        driver.go_to_frame(4)
        with driver.expect_edit():
            driver.drag_mouse(
                *driver.map_to_screen(np.add(WALL_AT_TOP_PX, [(0, 0), (0, -8), (0, -16)]))
            )
        # A raised cosine 0.4 mm high, over three tenths of the outline.
        gain = driver.read_values("#frame")["Area"] - model_areas[3]
        assert gain == pytest.approx(0.4 / 2 * 0.3 * 2 * np.pi * 1.5, rel=0.15)

        for frame, verdict in ((1, "Accept"), (8, "Exclude"), (11, "Exclude")):
            driver.go_to_frame(frame)
            driver.click_and_save(verdict)
        driver.click_and_save("Undo")

        for name, frame in (
            ("distal reference", 3),
            ("proximal reference", 9),
            ("end of the range", 11),
        ):
            with driver.expect_edit():
                start = driver.locate_handle(name)
                driver.drag_mouse(start, (driver.get_frame_x(frame), start[1]))
        driver.go_to_frame(6)
        lesion = driver.read_values("#lesion")
        assert lesion["Between references"] == 3.0
        assert lesion["Distal reference"] == round(model_areas[2], 2)

        driver.click_button("Ruler")
        with driver.expect_edit():
            driver.drag_mouse(*driver.map_to_screen([(-30, -40), (30, 40)]))
        expect(page.locator("#rulers")).to_contain_text("2.50 mm in frame 6")

        driver.click_button("Sign off")
        page.keyboard.type("A. Reader")
        with driver.expect_edit():
            page.keyboard.press("Enter")
        expect(driver.get_button("Redraw")).to_be_disabled()
        headline_values = driver.read_values("#headline-values")

    with review(output_directory) as address:
        for url in (f"{address}cases/pullback/", (directory / "report.html").as_uri()):
            driver.open_url(url)
            assert (driver.read_values("#headline-values"), driver.read_values("#lesion")) == (
                headline_values,
                lesion,
            )
            expect(page.locator("#state")).to_have_text("signed off")

    rows, (_, cohort) = (
        read_csv(directory / "frames.csv"),
        read_csv(output_directory / "cohort.csv"),
    )
    statuses = {int(row["frame"]): row["review"] for row in rows if row["review"]}
    assert statuses == {1: "accepted", 4: "corrected", 6: "corrected", 8: "excluded"}
    for summary in (read_json(directory / "summary.json"), cohort):
        assert round(float(summary["minimal_area_mm2"]), 2) == headline_values["Minimal lumen area"]
        assert round(float(summary["area_stenosis_percent"])) == headline_values["Area stenosis"]
        assert round(float(summary["volume_mm3"])) == headline_values["Volume"]
    assert (cohort["review_state"], cohort["review_reader"]) == ("signed off", "A. Reader")
    assert cohort["review_changed"] == "contours excluded frame_range references rulers"
    assert float(read_csv(directory / "rulers.csv")[0]["length_mm"]) == pytest.approx(
        2.5, abs=0.005
    )
    assert [
        float(row["area_mm2"]) for row in read_csv(directory / "unedited/frames.csv")
    ] == model_areas

    masks = np.array([read_png(path) > 0 for path in sorted((directory / "masks").iterdir())])
    assert masks[5].sum() * SPACING_MM**2 == pytest.approx(float(rows[5]["area_mm2"]), rel=1e-4)
    segmentation = pydicom.dcmread(directory / "segmentation.dcm")
    assert np.array_equal(segmentation.pixel_array, masks) and not masks[7].any()
    assert segmentation.SegmentSequence[0].SegmentAlgorithmType == "SEMIAUTOMATIC"
    wall = trimesh.load(directory / "wall.stl").vertices
    ring = wall[np.isclose(np.abs(wall[:, 2]), 2.5)]
    assert np.hypot(ring[:, 0], ring[:, 1]) == pytest.approx(0.8, abs=0.03)


def test_cine_edits_give_calibrated_depths(output_directory, open_page):
    directory = output_directory / "cine"
    predicted_mask = read_png(directory / "masks/0003.png") > 0
    side = len(predicted_mask)
    with review(output_directory) as address:
        driver = open_page(f"{address}cases/cine/")
        page = driver.page
        driver.go_to_frame(2)
        driver.fit_image()

        driver.click_button("Calibrate")
        for position in driver.map_to_screen([(-15, 0), (15, 0)], side):
            page.mouse.click(*position)
        page.keyboard.type("18")
        page.get_by_label("French").check()
        with driver.expect_edit():
            page.get_by_role("dialog").get_by_role("button", name="Calibrate").click()
        model_values = driver.read_values("#frame")

        driver.click_and_save("Swap the ends")
        swapped = driver.read_values("#frame")
        assert swapped["Inflow width"] == model_values["Outflow width"]
        assert swapped["Left height"] == model_values["Right height"]

        # Six points 0.2 mm a pixel apart: 25 mm across the inflow, 20 at the waist and 30 above.
        driver.click_button("Rims")
        driver.drag_mouse(*driver.map_to_screen([(-62.5, 60), (62.5, 60)], side))
        with driver.expect_edit():
            driver.drag_mouse(*driver.map_to_screen([(75, -60), (-75, -60)], side))
        for name, x in (("left", -50), ("right", 50)):
            with driver.expect_edit():
                driver.drag_mouse(
                    driver.locate_handle(f"waist {name}"), driver.map_to_screen((x, 0), side)
                )
        driver.click_button("Annulus")
        with driver.expect_edit():
            driver.drag_mouse(*driver.map_to_screen([(-100, 60), (100, 90)], side))
        with driver.expect_edit():
            page.locator("#overview").get_by_label("Nominal size").press_sequentially("20,0\n")
        headline_values = driver.read_values("#headline-values")
        widths = [headline_values[f"{part} width"] for part in ("Inflow", "Waist", "Outflow")]
        assert (
            widths == pytest.approx([25, 20, 30], abs=0.1) and headline_values["Expansion"] == 125
        )
        depths = headline_values["Left depth"], headline_values["Right depth"]
        tilt_factor = headline_values["Left height"] / 24  # by the tilt, which stays the model's
        assert depths == pytest.approx(np.multiply((-1.125, -4.875), tilt_factor), abs=0.11)
        box = driver.get_box(chart := '[data-strip^="Implantation"]')
        dots = [driver.get_centre(f"{chart} circle:nth-of-type({n})")[1] for n in (1, 2)]
        assert box["top"] < dots[0] < dots[1] < box["bottom"]

        driver.go_to_frame(3)
        rows, columns = np.nonzero(predicted_mask)
        strut = np.array([columns[0], rows[0]]) - (side - 1) / 2
        for tool, points in (
            ("Erase", [strut, strut + 4]),
            ("Paint", [(-200, -200), (-170, -200)]),
        ):
            driver.click_button(tool)
            with driver.expect_edit():
                driver.drag_mouse(*driver.map_to_screen(points, side))

        driver.click_and_save("There is no valve")
        expect(page.locator("#overview")).to_contain_text("There is no valve in this cine")
        assert not any(driver.read_values("#headline-values").values())
        expect(page.locator('[data-strip^="Width"]')).to_have_count(0)
        driver.click_and_save("Undo")

    with review(output_directory) as address:
        driver.open_url(f"{address}cases/cine/")
        assert driver.read_values("#headline-values") == headline_values
    summary = read_json(directory / "summary.json")
    assert summary["spacing_mm"] == pytest.approx([0.2, 0.2], rel=2e-3)
    for name in ("Inflow width", "Waist width", "Right height", "Left depth"):
        assert round(summary[f"{name.lower().replace(' ', '_')}_mm"], 1) == headline_values[name]
    assert [row["review"] for row in read_csv(directory / "frames.csv")] == ["", *["corrected"] * 2]
    mask = read_png(directory / "masks/0003.png") > 0
    assert not mask[rows[0], columns[0]] and mask[side // 2 - 200, side // 2 - 185]
    assert (mask != predicted_mask).sum() < 500


def test_review_queue_navigates_and_reverts_edits(run_thv, tmp_path, open_page):
    source = write_oct_dicom(
        tmp_path / "a", make_oct_frames([1.5, 2.9, 2.9, 1.5, 2.9, 1.5]), frame_spacing_mm=0.5
    )
    run_thv("segment", source, "--model=lumen", f"--out={tmp_path / 'out'}")
    with review(tmp_path / "out") as address:
        driver = open_page(f"{address}cases/a/")
        page = driver.page
        driver.go_to_frame(1)
        driver.click_button("Next to review")
        assert driver.frame == 2
        expect(page.locator("#frame-flags")).to_contain_text("The wall leaves the field")
        driver.click_and_save("Accept frames 2–3")
        driver.click_button("Next to review")
        assert driver.frame == 5
        driver.click_button("Redraw")
        with driver.expect_edit():
            driver.drag_mouse(*driver.map_to_screen(make_circle(40)))
        expect(page.get_by_role("tab", name="To review")).to_have_text("To review (0)")
        for name in ("Restore the model's", "Undo", "Redo"):
            driver.click_and_save(name)

        for y in (0, 30):
            driver.click_button("Ruler")
            with driver.expect_edit():
                driver.drag_mouse(*driver.map_to_screen([(0, y), (20, y)]))
        with driver.expect_edit():
            driver.drag_mouse(driver.locate_handle("ruler 2"), driver.map_to_screen((60, 0)))
        driver.click_and_save("Remove the ruler of 0.50 mm")
        driver.go_to_frame(4)
        driver.click_and_save("Add a lesion at this frame")
        expect(page.locator("#lesion")).to_contain_text("Narrowest · 4")
        driver.click_and_save("Remove it")
    summary = read_json(tmp_path / "out/a/summary.json")
    assert summary["rulers"] == [{"frame": 5, "length_mm": pytest.approx(1.5, abs=0.005)}]
    review_ = summary["review"]
    assert (review_["frames_accepted"], review_["frames_waiting"], review_["changed"]) == (
        2,
        1,
        ["rulers"],
    )


def replace_predictions(directory, change):
    """Stores `change(frame)` in place of what the model found in each frame."""
    with stored_traces(directory) as predictions:
        changed = dataclasses.replace(predictions, frames=tuple(map(change, predictions.frames)))
        save_predictions(changed, directory / "traces.zip", read_record(directory).traced)


def test_confirming_ambiguous_ends_clears_the_flag_and_swaps_nothing(output_directory, open_page):
    directory = output_directory / "cine"

    def make_ambiguous(frame):
        outline = dataclasses.replace(frame.outline, ends_evidence=0.1, errors=np.full(5, 0.1))
        return dataclasses.replace(frame, outline=outline)

    confident_rows = read_csv(directory / "frames.csv")
    replace_predictions(directory, make_ambiguous)
    with review(output_directory) as address:
        driver = open_page(f"{address}cases/cine/")
        waiting = driver.page.get_by_role("tab", name="To review")
        expect(waiting).to_have_text("To review (3)")
        inflow = driver.locate_handle("inflow left")
        driver.click_and_save("They are right")
        expect(waiting).to_have_text("To review (0)")
        expect(driver.get_button("They are right")).to_have_count(0)
        assert driver.locate_handle("inflow left") == pytest.approx(inflow)
    assert read_json(directory / "summary.json")["review"]["changed"] == ["outflows"]
    unedited = read_csv(directory / "unedited/frames.csv")
    for row, expected in zip(read_csv(directory / "frames.csv"), confident_rows, strict=True):
        assert not row["flags"] and row["inflow_width_px"]
        assert [row[f"{name}_px"] for name in LENGTHS] == [expected[f"{n}_px"] for n in LENGTHS]
    assert all("ends_ambiguous" in row["flags"].split() for row in unedited)


def test_low_confidence_valve_is_measured_once_accepted(output_directory, open_page):
    directory = output_directory / "cine"
    replace_predictions(directory, lambda frame: dataclasses.replace(frame, margin=-5.0))
    with review(output_directory) as address:
        driver = open_page(f"{address}cases/cine/")
        expect(driver.page.locator("#overview")).to_contain_text("No valve was found for certain")
        driver.go_to_frame(1)
        driver.click_and_save("Accept")
        expect(driver.page.get_by_role("tab", name="To review")).to_have_text("To review (2)")
        driver.click_and_save("The doubtful object is a valve")
    assert read_json(directory / "summary.json")["frames_measured"] == 3
    assert all(read_png(mask).any() for mask in (directory / "masks").iterdir())


def test_labels_do_not_overlap_on_small_rotated_valve(output_directory, open_page):
    with review(output_directory) as address:
        driver = open_page(f"{address}cases/cine/")
        driver.fit_image()
        driver.click_button("Rims")
        driver.drag_mouse(*driver.map_to_screen([(40, -36), (40, 36)], 512))
        with driver.expect_edit():
            driver.drag_mouse(*driver.map_to_screen([(-40, -36), (-40, 36)], 512))
        for name in ("waist left", "waist right"):
            with driver.expect_edit():
                driver.drag_mouse(driver.locate_handle(name), driver.locate_handle(name) + (8, 0))
        boxes = driver.page.locator("#viewport .marks > text").evaluate_all(
            "all => all.map((item) => item.getBoundingClientRect().toJSON())"
        )
    assert len(boxes) == 5
    for a, b in itertools.combinations(boxes, 2):
        assert abs(a["y"] - b["y"]) > 12 or a["right"] < b["left"] or b["right"] < a["left"]


def test_touch_gestures_edit_pinch_and_scrub(output_directory, open_page):
    with review(output_directory) as address:
        driver = open_page(address, **TABLET)
        driver.page.get_by_role("link", name="pullback").tap()
        driver.page.wait_for_selector("#viewport[data-frame]")
        strip = driver.page.locator('[data-strip="Longitudinal view"]')
        strip.evaluate("item => item.scrollIntoView({block: 'center'})")
        y = driver.get_centre('[data-strip="Longitudinal view"]')[1]
        driver.drag_fingers([(driver.get_frame_x(frame), y) for frame in range(1, 9)])
        assert driver.frame == 8 and driver.page.url.endswith("/pullback/")
        assert all(map(driver.is_in_view, ("#viewport", "#playback", "#frame")))

        expect(driver.page.locator("#viewport")).to_have_attribute("data-frame", "8")
        before = driver.read_values("#frame")["Area"]
        path = driver.map_to_screen(np.add(WALL_AT_TOP_PX, [(0, 0), (0, 8), (0, 16)]))
        driver.tap_screen(path[0])
        with driver.expect_edit():
            driver.drag_fingers(path)
        after = driver.read_values("#frame")["Area"]
        assert before - after == pytest.approx(0.55, abs=0.15)

        # A pinch that starts on the contour only zooms.
        driver.drag_fingers(path[::-1], driver.map_to_screen([(0, 20), (0, 60), (0, 90)]))
        expect(driver.page.locator(".quality")).to_contain_text("×2")
    assert (
        round(float(read_csv(output_directory / "pullback/frames.csv")[7]["area_mm2"]), 2) == after
    )
    assert read_json(output_directory / "pullback/summary.json")["review"]["revision"] == 1


def test_second_tab_syncs_and_shows_errors(output_directory, open_page):
    with review(output_directory) as address:
        first, second = (open_page(f"{address}cases/pullback/") for _ in range(2))
        first.click_and_save("Exclude")
        expect(second.page.locator("#frame-flags")).to_contain_text("Excluded")
        second.click_button("Redraw")
        with second.expect_edit(422):
            second.drag_mouse(*second.map_to_screen([(20, 0), (40, 0), (60, 0)]))
        expect(second.page.get_by_role("alert")).to_contain_text("Draw along the wall")
    first.get_button("Accept").click()
    expect(first.page.get_by_role("alert")).to_contain_text("may not have been saved")
