"""The crops that are cut on the device match the ROIs that `segment` cuts with OpenCV."""

import cv2
import jax
import numpy as np
import pytest

from thv_jax.data.example import Example
from thv_jax.valve.tracing import rois
from thv_jax.valve.training.roi_sampler import make_roi_sampler, resample_roi
from thv_jax.xray.crops import Crop
from thv_jax.xray.preprocessing import Preprocessing, resize_image


@pytest.mark.parametrize("zoom", [1 / 3, 0.4, 0.5, 1.0, 1.6, 4.0])
def test_resample_roi_matches_opencv(zoom):
    image = np.random.default_rng(0).uniform(0, 255, (120, 200)).astype(np.float32)
    centre, size = np.array([60.0, 100.0]), 48
    roi = rois.make_roi(centre, zoom, size, rois.Box(0, 0, *image.shape))
    expected = resize_image(image[roi.box.slices], roi.shape)
    crop, is_valid = resample_roi(image[None], np.array(image.shape), centre, zoom, size)
    assert is_valid.sum() == expected.size
    # OpenCV repeats the window's edge, where the device reads the frame beyond it.
    inner = np.s_[2 : len(expected) - 2, 2 : expected.shape[1] - 2]
    np.testing.assert_allclose(crop[0][inner], expected[inner], atol=0.05)


@pytest.mark.parametrize(("side", "dtype"), [(300, np.uint8), (1024, np.uint16)])
def test_roi_sampler_aligns_label_at_any_size_and_bit_depth(side, dtype):
    mask = cv2.circle(np.zeros((side, side + 40), np.uint8), (side - 90, 100), 70, 1, 4) > 0
    image = (np.iinfo(dtype).max * (0.8 - 0.4 * mask)).astype(dtype)
    sampler = make_roi_sampler(Crop(192, 1.0), Preprocessing(512, "local_contrast"))
    frame = sampler.preprocess(Example(image, mask, "a", "a", "a"))
    keys = jax.random.split(jax.random.key(0), 12)
    crops = jax.device_get(jax.jit(jax.vmap(sampler.extract, (0, None)))(keys, frame))
    labelled = [pair for pair in zip(crops["image"], crops["label"], strict=True) if pair[1].any()]
    assert len(labelled) >= 10
    for crop, label in labelled:
        assert np.corrcoef(crop.ravel(), label.ravel())[0, 1] < -0.8
