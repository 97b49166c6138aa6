import cv2
import numpy as np
import pytest

from thv_jax.io.oct_geometry import OctGeometry
from thv_jax.lumen.geometry import render_cross_section
from thv_jax.lumen.tracing.layout import detect_geometry

SIDE = 400


def make_export(seed, floor=8):
    """Sheath rings inside an off-centre wall, in a round field with a noise floor."""
    y, x = np.indices((SIDE, SIDE)) - (SIDE - 1) / 2
    radius, depth = np.hypot(x, y), np.hypot(x - 30, y + 10 * seed) - 90
    rings = sum(
        120 * np.exp(-(((radius - ring_radius) / 1.2) ** 2)) for ring_radius in (12, 22, 28)
    )
    wall = 200 * np.exp(-depth / 25) * (depth > 0) * (depth < 60)
    speckle = np.random.default_rng(seed).uniform(0.5, 1, radius.shape)
    return np.uint8((rings + wall + floor) * speckle * (radius < SIDE / 2))


def add_text(image):
    return cv2.putText(image.copy(), "DOE JANE 1940", (190, 70), 0, 1, 255, 2)


@pytest.mark.parametrize("margin_value", [0, 60, 255])
@pytest.mark.parametrize("margins", [((25, 25), (0, 80)), ((75, 75),) * 2, ((30, 200), (600, 150))])
def test_detect_geometry_finds_the_field_inside_any_margin(margins, margin_value):
    geometry = detect_geometry(
        [np.pad(make_export(seed), margins, constant_values=margin_value) for seed in (0, 1)], "x"
    )
    assert geometry.centre == pytest.approx((margins[1][0] + 199.5, margins[0][0] + 199.5), abs=1.5)
    assert geometry.field_px == pytest.approx(200, abs=2)


def test_detect_geometry_ignores_a_longitudinal_strip():
    frames = [np.pad(make_export(seed), ((0, 0), (66, 66))) for seed in range(6)]
    strip = cv2.resize(np.array(frames)[:, :, 266].T, (532, 132))
    geometry = detect_geometry([np.vstack([frame, strip]) for frame in frames], "x")
    assert (*geometry.centre, geometry.field_px) == pytest.approx((265.5, 199.5, 200), abs=1.5)


@pytest.mark.parametrize("floor", [8, 0])
@pytest.mark.parametrize("centre_px", [None, (299.5, 299.5)])
def test_detect_geometry_excludes_text_in_the_margin(floor, centre_px):
    clean = np.pad(make_export(0, floor), 100)
    geometry = detect_geometry([add_text(clean)], "x", centre_px=centre_px)
    np.testing.assert_array_equal(
        *(render_cross_section(p, geometry, 300) for p in (add_text(clean), clean))
    )
    assert geometry.field_px > 190


@pytest.mark.parametrize("floor", [8, 0])
def test_detect_geometry_returns_the_default_for_a_full_field(floor):
    assert detect_geometry([make_export(0, floor)], "x") == OctGeometry("cartesian", (SIDE, SIDE))
