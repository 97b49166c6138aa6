import numpy as np
import pytest

from thv_jax.lumen.measures.cross_section import measure_pullback

# At 0.5 mm a frame: 8 mm² distally, a 5 mm lesion, 10 mm² proximally, and a distant wide part.
AREAS = np.concatenate([np.full(30, 8.0), np.full(10, 4.0), np.full(30, 10.0), np.full(10, 20.0)])
AREAS[34] = 1.8
UNFLAGGED = np.zeros(len(AREAS), bool)


def test_measure_pullback_matches_a_hand_computed_lesion():
    summary = measure_pullback(AREAS, UNFLAGGED, 0.5, "mm")
    expected = {
        "minimal_area_mm2": 1.8,
        "minimal_area_frame": 35,
        "distal_reference_area_mm2": 8.0,
        "proximal_reference_area_mm2": 10.0,
        "area_stenosis_percent": 80.0,
        "lesion_length_mm": 5.0,
        "volume_mm3": (240 + 37.8 + 300 + 200) / 2,
    }
    assert {name: summary[name] for name in expected} == pytest.approx(expected)


def test_measure_pullback_ignores_and_reports_flagged_frames():
    areas, flagged = AREAS.copy(), UNFLAGGED.copy()
    areas[[5, 45]], flagged[[5, 45]] = (0.5, 30.0), True
    summary = measure_pullback(areas, flagged, 0.5, "mm")
    clean = measure_pullback(AREAS, UNFLAGGED, 0.5, "mm")
    assert {**summary, "notes": []} == {**clean, "minimal_flagged_area_mm2": 0.5}
    assert "0.50 mm² at frame 6" in summary["notes"][0]


def test_measure_pullback_omits_lengths_without_a_frame_spacing():
    assert set(measure_pullback(AREAS, UNFLAGGED, None, "px")) == {
        "minimal_area_px2",
        "minimal_area_frame",
        "minimal_area_diameter_px",
        "notes",
    }
    assert set(measure_pullback(AREAS, ~UNFLAGGED, 0.5, "mm")) == {"notes"}


def test_measure_pullback_searches_references_from_the_lesion_ends():
    areas = np.concatenate([np.full(40, 8.0), np.full(180, 2.1), np.full(40, 8.0)])
    areas[130] = 2.0
    summary = measure_pullback(areas, areas < 0, 0.2, "mm")
    assert (summary["area_stenosis_percent"], summary["lesion_length_mm"]) == pytest.approx(
        (75, 36)
    )
