import jax
import numpy as np
import pytest

from tests.helpers import read_csv
from tests.lumen.pullbacks import (
    SPACING_MM,
    compute_radius_px,
    make_frame,
    make_frames,
    measure_frames,
)
from thv_jax.errors import UserError
from thv_jax.io.labels.points import PointTable, to_polar_coordinates
from thv_jax.io.oct_geometry import LAYOUTS, OctGeometry
from thv_jax.lumen.geometry import convert_to_pixels
from thv_jax.lumen.measures.exports import write_contours
from thv_jax.lumen.settings import FrameStruts
from thv_jax.lumen.tracing.stent_section import measure_struts
from thv_jax.lumen.tracing.strut_maps import find_peaks, render_heat_map
from thv_jax.lumen.training.strut_scores import match_struts
from thv_jax.models.polar import PolarNet

TURNS = np.arange(100) / 100


def compute_circle_radii(radius, turns, centre=60.0):
    """A circle's radii from a catheter at the distance `centre` from its centre."""
    angle = 2 * np.pi * turns
    return centre * np.cos(angle) + np.sqrt(radius**2 - (centre * np.sin(angle)) ** 2)


def make_stented_frames(count, lumen_mm2, stent_mm2):
    return [make_frame(lumen_mm2, stent_mm2=stent_mm2) for _ in range(count)]


@pytest.mark.parametrize("seed", range(5))
def test_find_peaks_inverts_the_heat_map(seed):
    rng = np.random.default_rng(seed)
    struts = np.column_stack([(np.arange(12) + rng.random(12) / 2) / 12, rng.uniform(0.2, 0.9, 12)])
    struts[-1, 0] = 0.997  # across the seam
    heat = np.clip(render_heat_map(np.vstack([struts, [-1, -1]]), (200, 128)), 1e-9, 1 - 1e-6)
    np.testing.assert_allclose(find_peaks(np.log(heat / (1 - heat)), 0.3)[:, :2], struts, atol=1e-4)


@pytest.mark.parametrize("stent_px", [130, 150, 200])
@pytest.mark.parametrize("outer_layer", [False, True])
def test_measure_struts_recovers_a_round_stent_in_a_round_lumen(stent_px, outer_layer):
    turns = np.arange(12) / 14  # the guidewire hides two
    struts = np.column_stack([turns, compute_circle_radii(stent_px, turns)])
    if outer_layer:
        struts = np.vstack(
            [
                struts,
                np.column_stack([turns + 0.03, compute_circle_radii(stent_px + 25, turns + 0.03)]),
            ]
        )
    section = measure_struts(struts, compute_circle_radii(150, TURNS))
    assert section.wall_distances_px[:12] == pytest.approx(150 - stent_px, abs=0.1)
    assert section.area_px2 == pytest.approx(np.pi * stent_px**2, rel=0.02)
    assert section.radii_px == pytest.approx(compute_circle_radii(stent_px, TURNS), rel=0.03)


def test_measure_struts_omits_the_contour_for_one_sided_struts():
    struts = np.column_stack([np.arange(6) / 20, np.full(6, 150.0)])
    assert measure_struts(struts, np.full(100, 150.0)).area_px2 is None


def test_stent_summary_matches_hand_computed_values(tmp_path):
    inside = (
        make_stented_frames(30, 6, 7)
        + make_stented_frames(10, 5, 5.4)
        + make_frames((3, 6))
        + make_stented_frames(7, 9, 6.5)
    )
    measurement = measure_frames(
        make_frames((30, 12), (30, 8)) + inside + make_frames((30, 10), (30, 20))
    )
    (stent,) = measurement.summary["stents"]
    expected = {"start_mm": 12, "length_mm": 10, "minimal_stent_area_mm2": 5.4}
    expected["expansion_percent"] = 100 * 5.4 / 9
    assert {key: stent[key] for key in expected} == pytest.approx(expected, rel=1e-3)
    gap_mm = (compute_radius_px(9) - compute_radius_px(6.5)) * SPACING_MM
    assert [
        (interval["length_mm"], interval["max_distance_mm"]) for interval in stent["malapposed"]
    ] == [pytest.approx((1.4, gap_mm), rel=1e-3)]
    assert measurement.rows[60]["neointimal_area_mm2"] == pytest.approx(1, rel=1e-2)
    write_contours(tmp_path, measurement)
    states = [row["state"] for row in read_csv(tmp_path / "struts.csv")]
    assert states == ["covered"] * 400 + ["malapposed"] * 70


def test_strut_thickness_sets_the_malapposition_threshold():
    (stent,) = measure_frames(make_stented_frames(30, 9, 6.5), strut_thickness_mm=0.3).summary[
        "stents"
    ]
    assert stent["malapposed"] == [] and not stent["both_ends_seen"]


def test_struts_outside_a_stent_count_only_if_a_reviewer_marks_them():
    vessel = make_frames((40, 7)) + make_stented_frames(3, 7, 7) + make_frames((40, 7))
    measurement = measure_frames(vessel, struts=(FrameStruts(5, ((0.1, 150.0), (0.5, 150.0))),))
    assert measurement.summary["stents"] == []
    assert [row["struts"] for row in measurement.rows] == [0] * 4 + [2] + [0] * 78


@pytest.mark.parametrize("layout", LAYOUTS)
def test_polar_coordinates_round_trip_through_pixels(layout):
    geometry = OctGeometry(layout, (300, 400), None, 7, 11.0, 0.3, False)
    coordinates = np.random.default_rng(0).uniform((0, 20), (1, 140), (20, 2))
    np.testing.assert_allclose(
        to_polar_coordinates(convert_to_pixels(coordinates, geometry), geometry),
        coordinates,
        atol=1e-3,
    )


def test_match_struts_pairs_each_label_once():
    labelled, predicted = (
        np.array([[0, 100], [0.5, 100.0]]),
        np.array([[0, 104], [0, 99], [0.5, 120.0]]),
    )
    assert match_struts(predicted, labelled, 10).tolist() == [[1, 0]]


def test_points_reads_an_imagej_table_of_struts(tmp_path):
    path = tmp_path / "Results.csv"
    path.write_text(" ;X;Y;Slice\n1;10,5;20;2\n2;30;40;2\n")
    assert PointTable(path).get_points(2, (50, 50), True).tolist() == [[10.5, 20], [30, 40]]
    assert PointTable(path).get_points(1, (50, 50), True).shape == (0, 2)
    with pytest.raises(UserError, match="outside"):
        PointTable(path).get_points(2, (25, 50), True)
    with pytest.raises(UserError, match="frame column"):
        PointTable(path).get_points(None, (50, 50), False)


def test_grown_network_initially_predicts_the_same_wall():
    small, grown = PolarNet((8, 8), (1, 1), (1,), 3), PolarNet((8, 8), (1, 2), (2,), 3, True)
    rng = np.random.default_rng(0)
    polar = rng.random((1, 200, 32), np.float32)
    shapes = jax.eval_shape(small.init, jax.random.key(0), polar)["params"]
    small_params = jax.tree.map(lambda x: rng.normal(0, 0.1, x.shape).astype(np.float32), shapes)
    random_params = jax.jit(grown.init)(jax.random.key(1), polar)["params"]
    before = jax.jit(small.apply)({"params": small_params}, polar)
    after = jax.jit(grown.apply)(
        {"params": grown.extend_params(small, small_params, random_params)}, polar
    )
    assert grown.is_extension_of(small) and not small.is_extension_of(grown)
    for old, new in zip(before[:2], after[:2], strict=True):
        np.testing.assert_allclose(new, old, atol=1e-5)
