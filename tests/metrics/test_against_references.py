"""Every metric against SciPy, scikit-learn, scikit-image or MedPy, on seeded masks of all kinds."""

import jax
import numpy as np
import pytest
from medpy.metric import binary
from scipy import ndimage
from scipy.spatial.distance import directed_hausdorff
from skimage import filters, morphology
from sklearn import metrics as sk

from thv_jax import metrics
from thv_jax.data.example import Example, Prediction
from thv_jax.evaluation.scoring import Scoring
from thv_jax.metrics.thinning import compute_skeleton

SHAPES = [(37, 70), (64, 32), (1, 9)]


def make_masks(shape, seed):
    rng = np.random.default_rng(seed)
    one_pixel = np.zeros(shape, bool)
    one_pixel.flat[rng.integers(one_pixel.size)] = True
    blobs = ndimage.gaussian_filter(rng.normal(size=shape), 3) > 0
    kinds = [
        np.ones(shape, bool),
        one_pixel,
        blobs,
        rng.random(shape) < 0.03,
        rng.random(shape) < 0.6,
    ]
    return [mask | one_pixel for mask in kinds]


def make_mask_pairs(shape):
    return [
        (prediction, label) for prediction in make_masks(shape, 0) for label in make_masks(shape, 1)
    ]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("spacing", [(1.0, 1.0), (0.3, 0.71)])
def test_distances_match_scipy_and_medpy(shape, spacing):
    predictions, labels = map(np.array, zip(*make_mask_pairs(shape), strict=True))
    actual = {
        **metrics.label_distances(predictions, labels, spacing),
        **metrics.surface_distances(predictions, labels, spacing),
        "hausdorff": metrics.hausdorff(predictions, labels, spacing),
    }
    for index, (prediction, label) in enumerate(make_mask_pairs(shape)):
        nearest = ndimage.distance_transform_edt(~prediction, spacing)[label]
        points = [np.argwhere(mask) * spacing for mask in (prediction, label)]
        expected = {
            "d1": nearest.mean(),
            "hausdorff_directed": nearest.max(),
            "hausdorff": max(directed_hausdorff(*p)[0] for p in (points, points[::-1])),
            "hd95": binary.hd95(prediction, label, spacing),
            "mean_surface_distance": binary.assd(prediction, label, spacing),
        }
        assert {name: float(actual[name][index]) for name in expected} == pytest.approx(
            expected, rel=1e-5
        )


def test_label_distances_include_all_foreground():
    prediction, rng = np.zeros((300, 700), bool), np.random.default_rng(0)
    prediction[0, 0] = True
    for fraction in (1e-4, 0.3, 1.0):
        label = rng.random(prediction.shape) < fraction
        expected = np.hypot(*np.nonzero(label)).mean()
        assert float(metrics.label_distances(prediction, label)["d1"]) == pytest.approx(
            expected, rel=1e-6
        )


@pytest.mark.parametrize("spacing", [(1.0, 1.0), (0.3, 0.71), (0.9, 0.2)])
def test_label_distances_match_scipy_on_sparse_masks(spacing):
    rng = np.random.default_rng(0)
    for fraction in (2e-4, 2e-3, 2e-2):
        prediction, label = rng.random((2, 150, 190)) < np.reshape((fraction, 1e-3), (2, 1, 1))
        label[[0, 0, -1, -1], [0, -1, 0, -1]] = prediction[75, [0, -1]] = True
        nearest = ndimage.distance_transform_edt(~prediction, spacing)[label]
        assert metrics.label_distances(prediction, label, spacing) == pytest.approx(
            {"d1": nearest.mean(), "hausdorff_directed": nearest.max()}, rel=1e-6
        )


@pytest.mark.parametrize("width", [9, 62, 63, 126, 200])
def test_skeleton_matches_skimage_across_word_boundaries(width):
    for mask in make_masks((50, width), width):
        np.testing.assert_array_equal(
            compute_skeleton(np.pad(mask, 1))[1:-1, 1:-1], morphology.thin(mask)
        )


@pytest.mark.parametrize("shape", SHAPES)
def test_overlap_scores_match_sklearn(shape):
    references = {
        "dice": sk.f1_score,
        "jaccard": sk.jaccard_score,
        "precision": sk.precision_score,
        "recall": sk.recall_score,
        "accuracy": sk.accuracy_score,
    }
    for prediction, label in make_mask_pairs(shape):
        scores = metrics.overlap_scores(prediction * np.uint8(255), label)
        for name, reference in {
            **references,
            **({} if label.all() else {"auroc_mask": sk.roc_auc_score}),
        }.items():
            assert float(scores[name]) == pytest.approx(
                reference(label.ravel(), prediction.ravel()), abs=1e-6
            )


@pytest.mark.parametrize("shape", SHAPES[:2])
def test_centreline_dice_matches_skimage_skeletons(shape):
    for prediction, label in make_mask_pairs(shape):
        precision, recall = (
            label[morphology.thin(prediction)].mean(),
            prediction[morphology.thin(label)].mean(),
        )
        expected = 2 * precision * recall / (precision + recall) if precision + recall else 0
        assert float(metrics.centreline_dice(prediction, label)) == pytest.approx(
            expected, abs=1e-6
        )


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("spacing", [(1, 1), (0.3, 0.7)])
def test_score_frame_matches_metric_functions(shape, spacing):
    empty, inner = np.zeros(shape, bool), np.zeros(shape, bool)
    inner[len(inner) // 4 : 1 + len(inner) // 2, 2:-3] = True
    extra_masks = [empty, inner, np.roll(inner, 2, axis=1)]
    for prediction, label in [
        *make_mask_pairs(shape),
        *((a, b) for a in extra_masks for b in extra_masks),
    ]:
        example = Example(label, label, "frame", "patient", "sequence", spacing)
        row = Scoring().score_frame(example, Prediction(prediction))
        expected = {
            **metrics.overlap_scores(prediction, label),
            **metrics.label_distances(prediction, label, spacing),
            **metrics.surface_distances(prediction, label, spacing),
            "hausdorff": metrics.hausdorff(prediction, label, spacing),
            "centreline_dice": metrics.centreline_dice(prediction, label),
        }
        actual = {name: row.get(f"{name}_mm", row[name]) for name in expected}
        assert actual == pytest.approx(jax.tree.map(float, expected), rel=1e-5, nan_ok=True)


def test_metrics_handle_empty_masks():
    empty, some = np.zeros((30, 40), bool), make_masks((30, 40), 0)[2]

    def compute_distances(prediction, label):
        both = {
            **metrics.label_distances(prediction, label, 2.0),
            **metrics.surface_distances(prediction, label, 2.0),
        }
        return np.array([*both.values(), metrics.hausdorff(prediction, label, 2.0)])

    def compute_overlaps(prediction, label):
        scores = metrics.overlap_scores(prediction, label)
        return np.array(
            [scores[n] for n in ("dice", "jaccard", "precision", "recall")]
            + [metrics.centreline_dice(prediction, label)]
        )

    np.testing.assert_allclose(compute_distances(empty, some), 100.0)  # the diagonal
    np.testing.assert_array_equal(compute_overlaps(empty, some), 0)
    for prediction in (empty, some):
        assert (
            np.isnan(compute_distances(prediction, empty)).all()
            and np.isnan(compute_overlaps(prediction, empty)).all()
        )
    assert np.isnan(metrics.auroc(some * 0.5, empty)) and np.isnan(
        metrics.auroc(some * 0.5, ~empty)
    )


@pytest.mark.parametrize("seed", range(12))
def test_probability_metrics_match_references(seed):
    rng = np.random.default_rng(seed)
    label = make_masks(SHAPES[seed % 2], seed)[1 + seed % 4]
    probability = (rng.random(label.shape) ** (1 + seed) * 0.7 + 0.3 * label).astype(np.float32)
    probability = probability.round(1) if seed % 3 == 0 else probability  # many ties
    assert metrics.auroc(probability, label) == pytest.approx(
        sk.roc_auc_score(label.ravel(), probability.ravel()), abs=1e-6
    )
    assert float(metrics.d2(probability, label)) == pytest.approx(
        probability[~label].sum(dtype=float), rel=1e-5
    )
    np.testing.assert_array_equal(
        metrics.otsu(probability), probability > filters.threshold_otsu(probability)
    )
    for k in (0, 1, 300, label.size, label.size + 5):
        expected = np.argsort(-probability.ravel(), kind="stable")[:k]
        np.testing.assert_array_equal(
            np.flatnonzero(metrics.pkfp(probability, k)), np.sort(expected)
        )


def test_binarisation_handles_constant_map():
    flat = np.full((8, 8), 0.2, np.float32)
    assert not metrics.otsu(flat).any()
    assert metrics.pkfp(flat, 7).sum() == 7


def test_metrics_match_numpy_under_jit_and_vmap():
    rng = np.random.default_rng(0)
    probability, label = rng.random((3, 20, 24), np.float32), rng.random((3, 20, 24)) < 0.2
    arrays = probability, label, rng.uniform(0.2, 1, (3, 2))

    def compute_scores(probability, label, spacing):
        mask = metrics.otsu(probability)
        return {
            **metrics.label_distances(metrics.pkfp(probability, 9), label, spacing),
            **metrics.surface_distances(mask, label, (0.3, 0.4)),
            **metrics.overlap_scores(mask, label),
            "hausdorff": metrics.hausdorff(metrics.threshold(probability), label),
            "centreline_dice": metrics.centreline_dice(mask, label),
            "auroc": metrics.auroc(probability, label),
            "d2": metrics.d2(probability, label),
            "radial_error": metrics.radial_error(probability[..., 0], probability[..., 1]),
            "area_error": metrics.area_error_percent(metrics.area(mask, spacing), 100),
        }

    expected = compute_scores(*arrays)
    for function in (compute_scores, jax.jit(compute_scores), jax.jit(jax.vmap(compute_scores))):
        for name, values in function(*map(jax.numpy.asarray, arrays)).items():
            assert isinstance(values, jax.Array) and values.shape == (3,), name
            np.testing.assert_allclose(values, expected[name], rtol=1e-5)


def test_d2_has_gradient():
    label = np.eye(3, dtype=bool)
    np.testing.assert_array_equal(jax.grad(metrics.d2)(np.full((3, 3), 0.5), label), ~label)


def test_radial_and_area_scores_match_known_values():
    assert float(metrics.radial_error(np.array([1.0, 2, 3, 4]), np.array([2.0, 2, 1, 4]))) == 0.75
    assert float(metrics.area(np.eye(5, dtype=bool), (0.5, 0.2))) == pytest.approx(0.5)
    np.testing.assert_allclose(
        metrics.area_error_percent(np.array([9.0, 1]), np.array([10.0, 0])), [10, np.nan]
    )
