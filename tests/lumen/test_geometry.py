import jax
import numpy as np
import pytest
from scipy import interpolate

from tests.helpers import compute_dice
from thv_jax.io.labels import imagej_rois
from thv_jax.io.oct_geometry import LAYOUTS, OctGeometry
from thv_jax.lumen.geometry import (
    compute_outline,
    convert_mask_to_radii,
    convert_radii_to_mask,
    convert_to_polar,
    resample_radii,
)
from thv_jax.lumen.measures.cross_section import measure_cross_section
from thv_jax.lumen.tracing.preprocessing import extract_patch
from thv_jax.lumen.training.augment import augment_sample
from thv_jax.lumen.training.targets import compute_smoothed_radii, mark_main_vessel_rays
from thv_jax.workflows.config_files import load_config

GEOMETRY = OctGeometry("cartesian", (500, 640))


def make_ellipse(seed):
    """An analytic ellipse that holds the catheter off centre, and its semi-axes."""
    rng = np.random.default_rng(seed)
    long = rng.uniform(90, 160)
    short, turn = long * (rng.uniform(0.55, 1) if seed else 1), rng.uniform(0, np.pi)
    y, x = np.indices(GEOMETRY.shape) - np.array(GEOMETRY.centre[::-1])[:, None, None]
    point = (x + 1j * y - 0.6 * short * np.exp(1j * rng.uniform(0, 7))) * np.exp(1j * turn)
    return (point.real / long) ** 2 + (point.imag / short) ** 2 < 1, long, short


@pytest.mark.parametrize("seed", range(8))
def test_radii_measure_an_ellipse_around_an_off_centre_catheter(seed):
    mask, long, short = make_ellipse(seed)
    radii = convert_mask_to_radii(mask, GEOMETRY)
    lumen = measure_cross_section(radii)
    measured = (lumen.area, lumen.max_diameter, lumen.min_diameter)
    assert measured == pytest.approx((np.pi * long * short, 2 * long, 2 * short), rel=0.005)
    round_trip = convert_radii_to_mask(radii, GEOMETRY)
    assert compute_dice(round_trip, mask) > 0.997
    np.testing.assert_allclose(
        np.argwhere(round_trip).mean(axis=0), np.argwhere(mask).mean(axis=0), atol=0.15
    )
    # The spline smooths out the mask's pixels, whose corners lie half a diagonal off the ellipse.
    assert np.abs(compute_smoothed_radii(mask, GEOMETRY, 25) - radii).max() < np.sqrt(0.5)
    assert mark_main_vessel_rays(mask, GEOMETRY).all()


def test_ray_0_points_up_and_rays_run_clockwise():
    mask = np.zeros(GEOMETRY.shape, bool)
    mask[150:300, 240:520] = True
    np.testing.assert_allclose(
        convert_mask_to_radii(mask, GEOMETRY)[::25], [100, 200, 50, 80], atol=0.05
    )


@pytest.mark.parametrize(
    "geometry",
    [
        *(OctGeometry(layout, (300, 280)) for layout in LAYOUTS),
        OctGeometry(
            "polar_left",
            (300, 280),
            padded_lines=20,
            depth_offset_px=-12.0,
            first_line_turns=0.3,
            clockwise=False,
        ),
    ],
)
def test_radii_round_trip_through_masks_and_outlines_in_every_layout(geometry):
    angle = np.arange(100) * 2 * np.pi / 100
    radii = 80 + 25 * np.sin(angle) + 10 * np.cos(2 * angle + 1)
    mask = convert_radii_to_mask(radii, geometry)
    np.testing.assert_allclose(convert_mask_to_radii(mask, geometry), radii, atol=0.6)
    assert (
        compute_dice(
            imagej_rois.rasterise_shapes([[compute_outline(radii, geometry)]], geometry.shape),
            mask,
        )
        > 0.995
    )
    wall = (
        convert_to_polar(mask, geometry, 200, 256).reshape(100, -1).mean(axis=1) * geometry.field_px
    )
    np.testing.assert_allclose(wall, radii, atol=0.6)


def test_mask_to_radii_counts_the_catheter_hole_as_lumen():
    ring = convert_radii_to_mask(np.full(100, 120.0), GEOMETRY) & ~convert_radii_to_mask(
        np.full(100, 30.0), GEOMETRY
    )
    np.testing.assert_allclose(convert_mask_to_radii(ring, GEOMETRY), 120, atol=0.5)


def test_main_vessel_rays_exclude_a_side_branch():
    mask = convert_radii_to_mask(np.full(100, 100.0), GEOMETRY)
    mask[20:250, 290:350] = True
    is_main_vessel = mark_main_vessel_rays(mask, GEOMETRY)
    assert not is_main_vessel[[98, 99, 0, 1, 2]].any() and is_main_vessel[10:90].all()


def test_augmentation_keeps_the_radii_and_struts_on_the_wall():
    radii = (0.5 + 0.2 * np.sin(np.arange(100) * 2 * np.pi / 100)).astype(np.float32)
    polar = np.clip(np.repeat(radii, 2)[:, None] * 256 - np.arange(256), 0, 1)
    settings = load_config("lumen", {"augment.contrast": 0.0}).augment
    struts = np.float32([(ray / 100, radii[ray]) for ray in (0, 13, 60)] + [(-1, -1)])
    sample = {"polar": polar, "radii": radii, "weight": radii, "struts": struts}
    apply_augmentation = jax.jit(
        lambda key, zoom: augment_sample(key, {**sample, "zoom": zoom}, settings)
    )
    for seed, zoom in enumerate((0.45, 0.8, 1.0, 1.15)):
        augmented = apply_augmentation(jax.random.key(seed), zoom)
        np.testing.assert_allclose(
            augmented["polar"].reshape(100, -1).mean(axis=1), augmented["radii"], atol=0.5 / 256
        )
        assert np.corrcoef(augmented["weight"], augmented["radii"])[0, 1] > 0.8
        turns, depths = np.array(augmented["struts"]).T
        on_wall = augmented["radii"][np.rint(100 * turns[:3]).astype(int) % 100]
        np.testing.assert_allclose(depths, [*on_wall, -1], atol=1e-4)


def test_extract_patch_centres_on_its_ray_and_wraps():
    lines = np.arange(248)[:, None]
    for ray in (0, 37, 99):
        patch = np.unwrap(extract_patch(lines, np.int32(ray), 128)[:, 0], period=248)
        assert (np.diff(patch) == 1).all()
        assert patch.mean() % 248 == pytest.approx((ray + 0.5) * 2.48 - 0.5, abs=0.5)


@pytest.mark.parametrize(("known_count", "count"), [(100, 2000), (100, 400), (36, 50)])
def test_resample_radii_matches_scipy_periodic_spline(known_count, count):
    radii = np.random.default_rng(0).uniform(50, 60, known_count)
    spline = interpolate.CubicSpline(
        np.linspace(0, 1, known_count + 1), np.append(radii, radii[0]), bc_type="periodic"
    )
    np.testing.assert_allclose(resample_radii(radii, count), spline(np.arange(count) / count))
