"""Our metrics against SciPy, MedPy, surface-distance and scikits, on 512² valve masks."""

import itertools

import jax
import numpy as np
import surface_distance
from medpy.metric import binary
from scipy import ndimage, spatial
from skimage import filters
from sklearn import metrics as sk
from timing import measure_median_ms, print_ratios

from thv_jax import metrics
from thv_jax.experiments.sources import create_simulator
from thv_jax.models.store import load_model
from thv_jax.studies.valve_experiments import compute_table_2_scores
from thv_jax.task import task_named
from thv_jax.workflows.config_files import load_config

FRAMES = 16


def score_with_transform(mask, label):
    distances = ndimage.distance_transform_edt(~mask)[label]
    return distances.mean(), distances.max()


def score_with_tree(mask, label):
    distances = spatial.cKDTree(np.argwhere(mask)).query(np.argwhere(label))[0]
    return distances.mean(), distances.max()


def score_with_medpy(mask, label):
    """Its nearest equivalents, which measure between surfaces."""
    return binary.asd(label, mask), binary.hd(label, mask)


def score_with_surface_distance(mask, label):
    """Its nearest equivalents too."""
    distances = surface_distance.compute_surface_distances(label, mask, (1, 1))
    return (
        surface_distance.compute_average_surface_distance(distances),
        surface_distance.compute_robust_hausdorff(distances, 100),
    )


def compute_reference_row(probability, label):
    mask = probability > filters.threshold_otsu(probability)
    truth, predicted = label.ravel(), mask.ravel()
    scores = (
        sk.accuracy_score,
        sk.precision_score,
        sk.recall_score,
        sk.f1_score,
        sk.jaccard_score,
        sk.roc_auc_score,
    )
    return [
        score_with_transform(mask, label),
        probability[~label].sum(),
        *(score(truth, predicted) for score in scores),
    ]


def compute_thv_row(probability, label):
    return compute_table_2_scores(probability, {"otsu": metrics.otsu(probability)}, label)


def make_frame_loop(function, *arrays):
    return lambda: [jax.device_get(function(*frame)) for frame in zip(*arrays, strict=True)]


def compare_libraries(model, max_label_px):
    simulator = create_simulator(load_config("valve"), "test")
    expanded = (e for e in map(simulator.example, itertools.count()) if e.stage == "expanded")
    small = (example for example in expanded if example.mask.sum() < max_label_px)
    pairs = ((e.mask, task_named("valve").predict(model, e).probability) for e in small)
    non_empty = (pair for pair in pairs if pair[1].max() > 0.5)  # MedPy rejects an empty mask
    labels, probabilities = map(np.array, zip(*itertools.islice(non_empty, FRAMES), strict=True))
    masks = probabilities > 0.5
    work = {
        "ours, frame by frame": make_frame_loop(metrics.label_distances, masks, labels),
        "ours, batched": lambda: metrics.label_distances(masks, labels),
        "SciPy distance transform": make_frame_loop(score_with_transform, masks, labels),
        "MedPy": make_frame_loop(score_with_medpy, masks, labels),
        "surface-distance": make_frame_loop(score_with_surface_distance, masks, labels),
        "SciPy cKDTree": make_frame_loop(score_with_tree, masks, labels),
    }
    print_ratios(
        f"D1 with directed Hausdorff, {labels.sum() // FRAMES} label pixels",
        measure_median_ms(work, 3),
        FRAMES,
    )
    work = {
        "ours": make_frame_loop(compute_thv_row, probabilities, labels),
        "scikit-image, scikit-learn, SciPy": make_frame_loop(
            compute_reference_row, probabilities, labels
        ),
    }
    print_ratios("A row of Table 2", measure_median_ms(work, 1), FRAMES)


if __name__ == "__main__":
    # Valves of about the paper's size, then of every size.
    for limit in (3500, np.inf):
        compare_libraries(load_model("valve"), limit)
