"""The bundled outline network on wire cones of known size."""

import cv2
import numpy as np
import pytest

from thv_jax.valve.measures.lengths import measure_valve
from thv_jax.valve.tracing.outline import estimate_roi_outline, load_outline_model
from thv_jax.valve.tracing.rois import Box, compute_bounding_box, fit_roi
from thv_jax.valve.tracing.views import LENGTHS
from thv_jax.xray.preprocessing import resize_image

PIXEL_MM = 0.1


def draw_cone(
    rotation_deg=0.0, tilt_deg=8.0, outflow_mm=30.0, skew=0.0, cell_count=15, pinch_mm=0.0
):
    """Helical wires on a cone 24 mm across at the inflow and 40 mm tall, drawn by OpenCV."""
    mask, level = np.zeros((700, 700), np.uint8), np.linspace(0, 1, 60)
    for start in np.arange(cell_count) / cell_count:
        for handedness in (-1, 1):
            angle = 2 * np.pi * (start + handedness * level * 4 / cell_count)
            radius, tilt = 12 + (outflow_mm / 2 - 12) * level, np.radians(tilt_deg)
            radius -= pinch_mm / 2 * np.sin(np.pi * np.minimum(2 * level, 1))
            up = (level - 0.5) * 40 * (1 + skew * np.cos(angle)) * np.cos(tilt) + radius * np.sin(
                angle
            ) * np.sin(tilt)
            points = (
                (radius * np.cos(angle) - 1j * up)
                * np.exp(1j * np.radians(rotation_deg))
                / PIXEL_MM
                + 350
                + 350j
            )
            cv2.polylines(
                mask,
                [np.column_stack([points.real, points.imag]).round().astype(np.int32)],
                False,
                1,
            )
    return mask > 0


@pytest.mark.parametrize(("rotation_deg", "tilt_deg"), [(0, 0), (-50, 15), (20, -10)])
def test_measure_valve_recovers_cone_size(rotation_deg, tilt_deg):
    measures = measure_valve(draw_cone(rotation_deg, tilt_deg), (PIXEL_MM, PIXEL_MM))
    expected = {
        "inflow_width": 24,
        "waist_width": 25.2,
        "outflow_width": 30,
        "left_height": 40,
        "right_height": 40,
    }
    assert measures.lengths == pytest.approx(expected, abs=0.6)
    assert measures.others["axis_deg"] == pytest.approx(rotation_deg, abs=1)
    assert measures.others["foreshortening_deg"] == pytest.approx(abs(tilt_deg), abs=3)


def test_measure_valve_handles_anisotropy_asymmetry_and_depth():
    squeezed = draw_cone(skew=0.04).reshape(700, 350, 2).any(axis=2)
    inflow_row = 350 + 200 * np.cos(np.radians(8))
    annulus = (complex(0, inflow_row - 50), complex(300, inflow_row - 50))
    measures = measure_valve(squeezed, (PIXEL_MM, 2 * PIXEL_MM), annulus)
    assert measures.others["asymmetry_percent"] == pytest.approx(100 * (1.04 / 0.96 - 1), abs=1.5)
    lengths = [measures.lengths[name] for name in ("inflow_width", "left_depth", "right_depth")]
    assert lengths == pytest.approx([24, 4.2, 5.8], abs=0.5)


@pytest.mark.parametrize(
    ("mask", "flag"),
    [
        (draw_cone(tilt_deg=32), "foreshortened"),
        (draw_cone()[250:], "cut_off"),
        (draw_cone()[:, :440], "cut_off"),
        (draw_cone(outflow_mm=6), "partly_open"),
        (np.hstack([draw_cone()[:, 150:550], draw_cone()[:, 150:550]]), "several_valves"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unreliable_frame_gets_flag_and_no_lengths(mask, flag):
    measures = measure_valve(np.ascontiguousarray(mask), (PIXEL_MM, PIXEL_MM))
    assert (measures.flags, measures.lengths) == ((flag,), {})


def test_corner_outside_field_is_cut_off():
    mask, frame = draw_cone(rotation_deg=45), Box(0, 0, 700, 700)
    roi, edge = (
        fit_roi(compute_bounding_box(mask), frame),
        compute_bounding_box(mask).bottom - 30,
    )
    probability_uint8 = cv2.convertScaleAbs(
        resize_image(mask[roi.box.slices], roi.shape), alpha=255
    )
    for field, expected in ((frame, False), (Box(0, 0, edge, 700), True)):
        assert (
            estimate_roi_outline(load_outline_model(), probability_uint8, roi, field, 1.0).cut_off
            == expected
        )


def test_symmetric_ends_are_flagged_and_measured():
    measures = measure_valve(draw_cone(rotation_deg=60, outflow_mm=24), (PIXEL_MM, PIXEL_MM))
    assert measures.flags == ("ends_ambiguous",)
    assert list(measures.lengths.values()) == pytest.approx([24, 24, 24, 40, 40], abs=0.6)


def test_partly_occluded_side_is_interpolated():
    mask = draw_cone() & ((abs(np.arange(700) - 350) > 50)[:, None] | (np.arange(700) < 330))
    lengths = measure_valve(mask, (PIXEL_MM, PIXEL_MM)).lengths
    rims = [lengths[name] for name in LENGTHS if name != "waist_width"]
    assert rims == pytest.approx([24, 30, 40, 40], abs=0.6)


def test_small_components_beyond_rims_change_no_length():
    mask = draw_cone()
    clean = measure_valve(mask, (PIXEL_MM, PIXEL_MM))
    mask[575:577, 240:460:12] = mask[20:70:9, 250:450:20] = True
    assert not clean.flags
    assert measure_valve(mask, (PIXEL_MM, PIXEL_MM)).lengths == pytest.approx(
        clean.lengths, abs=0.3
    )


@pytest.mark.parametrize("tilt_deg", [0, 10])
def test_coarse_lattice_is_measured_to_rim_without_tabs(tilt_deg):
    mask = draw_cone(tilt_deg=tilt_deg, cell_count=9).view(np.uint8)
    for angle in 2 * np.pi * np.arange(3) / 3:
        tilt = np.radians(tilt_deg)
        up_mm = 20 * np.cos(tilt) + 15 * np.sin(angle) * np.sin(tilt)
        x, y = np.rint(350 + np.array([15 * np.cos(angle), -up_mm]) / PIXEL_MM).astype(int).tolist()
        cv2.line(mask, (x, y), (x, y - 25), 1, 2)
    measures = measure_valve(mask > 0, (PIXEL_MM, PIXEL_MM))
    assert measures.lengths["left_height"] == pytest.approx(40, abs=0.6)
    # A tab that stands on the right corner itself looks like a longer side, so that is less sure.
    assert abs(measures.lengths["right_height"] - 40) < measures.intervals["right_height"] < 4


def test_open_arch_frame_is_measured_to_arch_tops():
    mask = draw_cone(tilt_deg=0, outflow_mm=24, pinch_mm=4).view(np.uint8)
    mask[:350] = 0
    for x in (290, 350, 410):
        cv2.ellipse(mask, (x, 352), (55, 200), 0, 180, 360, 1)
    lengths = measure_valve(mask > 0, (PIXEL_MM, PIXEL_MM)).lengths
    assert [lengths["inflow_width"], lengths["waist_width"]] == pytest.approx([24, 20], abs=0.6)
    assert [lengths["left_height"], lengths["right_height"]] == pytest.approx([40, 40], abs=1.5)
