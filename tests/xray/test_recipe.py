import cv2
import jax
import numpy as np

from thv_jax.data.example import Example
from thv_jax.experiments.problem import get_recipe
from thv_jax.workflows.config_files import load_config
from thv_jax.xray.augment import Augmentation, augment_pair
from thv_jax.xray.whole_frame import find_small_components


def test_hard_negatives_lie_on_dense_faint_lines():
    rng, image = np.random.default_rng(0), np.full((512, 512), 150, np.uint8)
    for x in range(60, 160, 10):
        cv2.line(image, (x, 350), (x + 20, 450), 144, 2)
    cv2.circle(image, (380, 120), 60, 40, 3)
    image = np.uint8(image + rng.normal(0, 3, image.shape))
    crops = get_recipe(load_config("vessel", {"crop.decoy_share": 0.1})).sampler()
    frame = crops.preprocess(Example(image, np.zeros(image.shape, bool), "a", "a", "a"))
    rows, columns = frame["hard_negatives"].T
    assert np.mean((rows > 340) & (columns < 190)) > 0.95


def test_sharpness_scales_high_frequencies_and_preserves_label():
    image = np.random.default_rng(0).normal(size=(32, 32)).astype(np.float32)
    detail = image - cv2.GaussianBlur(image, (5, 5), 0, borderType=cv2.BORDER_REPLICATE)
    changed, label = augment_pair(jax.random.key(1), image, image > 0, Augmentation(sharpness=1.0))
    amount = np.sum((changed - image) * detail) / np.sum(detail**2)
    assert 0.01 < abs(amount) <= 1
    np.testing.assert_allclose(changed, image + amount * detail, atol=1e-4)
    np.testing.assert_array_equal(label, image > 0)


def test_find_small_components_selects_only_small_low_confidence_objects():
    probability = np.zeros((200, 200), np.float32)
    probability[10:190, 10:20] = 0.6  # the largest, though doubtful
    probability[50:52, 24:60] = 0.6  # its branch, across a gap
    probability[100:105, 100:110] = 0.95  # small and sure
    probability[150:155, 100:110] = 0.6  # small and doubtful
    probability[10:60, 150:160] = 0.6  # doubtful, but not small
    expected = np.zeros((200, 200), bool)
    expected[150:155, 100:110] = True
    np.testing.assert_array_equal(find_small_components(probability, 0.5, 0.1), expected)
    assert not find_small_components(0 * probability, 0.5, 0.1).any()
