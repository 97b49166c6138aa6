"""Lesions and segments, on profiles with hand-computed results."""

import numpy as np
import pytest
import trimesh

from tests.lumen.pullbacks import make_frame, make_frames, measure_frames
from thv_jax.lumen.measures.cross_section import measure_pullback
from thv_jax.lumen.measures.exports import write_contours
from thv_jax.lumen.tracing.flags import compute_frame_flags

TWO_LESIONS = make_frames((60, 8), (30, 2), (60, 8), (20, 4), (60, 8))


def list_stenoses(summary):
    return [lesion.get("area_stenosis_percent") for lesion in summary["lesions"]]


@pytest.mark.parametrize("seed", range(10))
def test_lesions_exclude_a_taper(seed):
    rng = np.random.default_rng(seed)
    areas = np.linspace(4, 9, 270)[:: rng.choice([1, -1])] * rng.normal(1, 0.02, 270)
    summary = measure_pullback(areas, rng.random(270) < 0.1, 0.2, "mm")
    assert summary["lesions"] == [] and "area_stenosis_percent" not in summary


def test_lesion_summary_has_diameters_and_positions():
    first, second = measure_frames(TWO_LESIONS).summary["lesions"]
    expected = {
        "minimal_area_mm2": 2,
        "minimal_area_diameter_mm": 2 * np.sqrt(2 / np.pi),
        "start_mm": 12,
        "end_mm": 17.8,
        "length_mm": 6,
        "area_stenosis_percent": 75,
        "diameter_stenosis_percent": 50,
    }
    assert {key: first[key] for key in expected} == pytest.approx(expected, rel=1e-3)
    assert (second["area_stenosis_percent"], second["length_mm"]) == pytest.approx((50, 4))


@pytest.mark.parametrize("frame_range", [(61, 90), (55, 100), (61, 140), (1, 95)])
def test_frame_range_filters_lesions_without_changing_them(frame_range):
    full_summary, part = (
        measure_frames(TWO_LESIONS, frame_range=r).summary for r in (None, frame_range)
    )
    assert part["lesions"] == full_summary["lesions"][:1]


@pytest.mark.parametrize("between", [0, 10])
@pytest.mark.parametrize("direction", [1, -1])
def test_reference_search_stops_at_a_major_branch(between, direction):
    vessel = make_frames((60, 4.5), (20, 3), (between, 4.5), (10, 9, "side_branch"), (60, 10.5))
    summary = measure_frames(vessel[::direction], proximal_first=direction < 0).summary
    assert list_stenoses(summary) == pytest.approx([100 / 3])
    assert summary["distal_reference_area_mm2"] == pytest.approx(4.5, rel=1e-3)


@pytest.mark.parametrize("direction", [1, -1])
def test_minimum_in_an_ostium_takes_no_reference_beyond_it(direction):
    ostium = make_frames((1, 3, "side_branch"), (9, 4, "side_branch"))
    summary = measure_frames(
        (make_frames((60, 4.5), (20, 3.2)) + ostium + make_frames((60, 10.5)))[::direction]
    ).summary
    assert list_stenoses(summary)[::direction][0] == pytest.approx(100 / 3)


def test_reference_search_rejects_a_narrow_frame_beside_a_branch():
    vessel = make_frames((60, 4.5), (20, 3), (2, 3.7), (10, 9, "side_branch"), (60, 10.5))
    assert list_stenoses(measure_frames(vessel).summary) == pytest.approx([100 / 3])


def test_reference_search_crosses_a_minor_branch():
    vessel = make_frames((60, 8), (20, 2), (2, 5, "side_branch"), (60, 8))
    assert "proximal_reference_frame" in measure_frames(vessel).summary


def test_reference_search_ignores_a_local_maximum_inside_a_lesion():
    summary = measure_frames(make_frames((60, 8), (10, 2), (10, 3), (10, 2.1), (60, 8))).summary
    assert list_stenoses(summary) == pytest.approx([75])


@pytest.mark.parametrize("direction", [1, -1])
def test_summary_excludes_unflagged_frames_inside_the_guide_catheter(direction, tmp_path):
    guide = (4, 2, "guide_catheter")
    measurement = measure_frames(make_frames((50, 7), guide, (1, 2), guide, (1, 2))[::direction])
    assert measurement.summary["minimal_area_mm2"] == pytest.approx(7, rel=1e-3)
    assert (
        measurement.summary["length_mm"] == pytest.approx(10) and not measurement.summary["lesions"]
    )
    write_contours(tmp_path, measurement)
    assert trimesh.load(tmp_path / "wall.stl").volume == pytest.approx(7 * 9.8, rel=0.01)


def test_out_of_view_flag_replaces_the_guide_catheter_flag():
    probabilities = {"side_branch": 0, "poor_flush": 0, "guide_catheter": 0.9}
    thresholds = {"class_threshold": 0.25, "max_uncertainty": 0.04}
    for radius, flag in ((0.3, "guide_catheter"), (1.0, "out_of_view")):
        assert compute_frame_flags(
            np.full(100, radius), np.zeros(100), probabilities, 256, **thresholds
        ) == (flag,)


def test_guide_catheter_flag_in_mid_vessel_becomes_uncertain():
    measurement = measure_frames(make_frames((50, 7), (2, 6, "guide_catheter"), (50, 7)))
    assert measurement.flags[50] == ("uncertain",) and measurement.summary["segments"] == []


def test_mesh_has_named_parts_within_the_frame_range(tmp_path):
    vessel = [make_frame(area) for area in np.linspace(4, 9, 51)]
    vessel[3] = make_frame(4.3, "uncertain")
    measurement = measure_frames(vessel, frame_range=(11, 41))
    write_contours(tmp_path, measurement)
    parts = [trimesh.load(tmp_path / f"mesh/{name}.stl") for name in ("inlet", "outlet", "wall")]
    assert [part.area for part in parts[:2]] == pytest.approx([8, 5], rel=0.01)
    mesh = trimesh.util.concatenate(parts)
    mesh.merge_vertices()
    assert mesh.is_watertight and mesh.volume == pytest.approx(6.5 * 6, rel=0.01)
    assert (measurement.summary["frames_in_range"], measurement.summary["frames_flagged"]) == (
        31,
        0,
    )


def test_minimum_can_be_a_flagged_frame_with_a_clear_wall():
    summary = measure_frames(make_frames((50, 7), (3, 2, "side_branch"), (50, 7))).summary
    assert summary["minimal_area_mm2"] == pytest.approx(2, rel=1e-3)
    assert summary["area_stenosis_percent"] == pytest.approx(100 * 5 / 7)


def test_minimum_is_omitted_until_low_confidence_frames_are_reviewed():
    hidden = [make_frame(2, "poor_flush", uncertainty=0.3)] * 5
    vessel, numbers = (
        make_frames((50, 7), (2, 4)) + hidden + make_frames((50, 7)),
        tuple(range(53, 58)),
    )
    summary = measure_frames(vessel).summary
    assert not {"minimal_area_mm2", "area_stenosis_percent"} & summary.keys()
    assert "frames 53 to 57" in measure_frames(vessel).notes[0]
    for case_field, expected_area in (("accepted", 2), ("excluded", 4)):
        summary = measure_frames(vessel, **{case_field: numbers}).summary
        assert summary["minimal_area_mm2"] == pytest.approx(expected_area, rel=1e-3)


def test_reviewer_references_replace_automatic_references():
    vessel = make_frames((30, 8), (30, 7), (30, 2), (60, 7), (5, 6.5), (60, 7))
    summary = measure_frames(vessel, references=((40, 100), (140, 170))).summary
    assert list_stenoses(summary) == pytest.approx([100 * 5 / 7, 100 * 0.5 / 7])
    assert summary["lesions"][0]["reference_distance_mm"] == pytest.approx(12)


@pytest.mark.parametrize("seed", range(20))
def test_lesions_are_independent_of_the_frame_order(seed):
    rng = np.random.default_rng(seed)
    areas = 6 * np.exp(np.cumsum(rng.normal(0, 0.06, 200)))
    branches = np.repeat(rng.random(40) < 0.08, 5)
    flagged = branches | (rng.random(200) < 0.05)
    summaries = [
        measure_pullback(
            areas[::direction],
            flagged[::direction],
            0.2,
            "mm",
            1,
            None,
            direction < 0,
            branches[::direction],
        )
        for direction in (1, -1)
    ]
    assert list_stenoses(summaries[0]) == pytest.approx(list_stenoses(summaries[1])[::-1])
    for lesion in summaries[0]["lesions"]:
        for side in ("distal", "proximal"):
            if (end := lesion.get(f"{side}_reference_frame")) and "minimal_area_frame" in lesion:
                low, high = sorted((end, lesion["minimal_area_frame"]))
                assert not branches[low - 1 : high].any()


@pytest.mark.parametrize("direction", [1, -1])
def test_guide_catheter_extends_over_frames_of_the_same_bore(direction):
    vessel = make_frames((50, 7), (10, 4), (50, 7), (30, 2.5), (3, 2.5, "guide_catheter"))
    assert measure_frames(vessel[::direction]).summary["minimal_area_mm2"] == pytest.approx(
        4, rel=1e-3
    )


def test_minimum_ignores_a_single_small_low_confidence_contour():
    blood = [make_frame(area, "poor_flush", uncertainty=0.2) for area in (6.5, 1, 7.2, 6.8)]
    summary = measure_frames(
        make_frames((50, 7), (10, 4), (20, 7)) + blood + make_frames((20, 7))
    ).summary
    assert summary["minimal_area_mm2"] == pytest.approx(4, rel=1e-3)


@pytest.mark.parametrize("count", [1, 2])
def test_minimum_excludes_unflagged_frames_between_poor_flush_frames(count):
    blood = [make_frame(7, "poor_flush", uncertainty=0.3)] * 3
    measurement = measure_frames(
        make_frames((20, 7))
        + blood
        + make_frames((count, 0.7))
        + blood
        + make_frames((20, 7), (5, 6))
    )
    assert measurement.flags[23] == ("uncertain",) and measurement.summary["lesion_count"] == 0
    assert measurement.summary.get("minimal_area_mm2") == (
        pytest.approx(6, 1e-3) if count == 1 else None
    )
