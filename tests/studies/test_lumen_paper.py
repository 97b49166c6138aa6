from pathlib import Path

import jax
import numpy as np
import pytest

from thv_jax.data.labeled_frame import LabeledFrame
from thv_jax.data.splits import assign_splits
from thv_jax.experiments.problem import get_recipe
from thv_jax.io.oct_geometry import OctGeometry
from thv_jax.lumen.training.paper_recipe import augment_patch
from thv_jax.lumen.training.targets import compute_smoothed_radii
from thv_jax.workflows.config_files import load_config


@pytest.mark.parametrize("seed", range(10))
def test_assign_splits_keeps_45_of_64_pullbacks_for_training(seed):
    patients = [*range(28), *np.random.default_rng(seed).integers(28, size=36)]
    frames = [
        LabeledFrame(Path(), Path(), f"p{p}", f"s{number}") for number, p in enumerate(patients)
    ]
    data = load_config("lumen_paper").data
    assigned = assign_splits(frames, seed, data.validation_share, data.test_share, data.shares_of)
    train, test = ([r.patient for r in assigned if r.split == name] for name in ("train", "test"))
    assert len(train) in (45, 46) and len(train) + len(test) == 64 and not set(train) & set(test)


def test_label_spline_removes_noise_and_preserves_shape():
    def compute_radii(revolutions):
        return 150 + 30 * np.cos(2 * np.pi * revolutions) + 15 * np.sin(4 * np.pi * revolutions)

    revolutions = np.arange(800)[:, None] / 800
    mask = np.arange(256) + 0.5 < compute_radii(revolutions) + 4 * np.sin(
        2 * np.pi * 31 * revolutions
    )
    knots = load_config("lumen_paper").labels.spline_knots
    radii = compute_smoothed_radii(mask, OctGeometry("polar_left", mask.shape), knots)
    assert np.abs(radii - compute_radii(np.arange(100) / 100)).max() < 0.3


def test_sampler_preprocesses_polar_frames_once():
    assert get_recipe(load_config("lumen_paper")).sampler().preprocess_once


@pytest.mark.parametrize("seed", range(5))
def test_patch_zoom_scales_wall_and_radius_equally(seed):
    patch = np.tile(np.arange(200, dtype=np.float32) >= 90, (8, 1)).astype(np.float32)
    zoomed, radius = augment_patch(jax.random.key(seed), patch, np.float32(90), True, 0.35)
    assert radius != 90 and (1 - zoomed[0]).sum() == pytest.approx(float(radius), abs=0.2)
