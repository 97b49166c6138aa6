"""The data check: reads every labelled frame before training, and reports its errors."""

import collections
import dataclasses
import hashlib
from collections.abc import Callable

import cv2
import numpy as np
import tqdm

from thv_jax.data.example import Example
from thv_jax.data.labeled_frame import LabeledFrame
from thv_jax.data.loading import LoadedFrame
from thv_jax.errors import UserError, convert_to_user_error, format_name_list

_REPORT_SAMPLE_COUNT = 24  # in report.html
_MAX_FOREGROUND_FRACTION = 0.75  # no valve, vessel or lumen covers more of its image
# One mask may correlate better after a transform by chance, but not this fraction of a sequence.
_MISORIENTED_FRACTION = 1 / 3
_CORRELATION_SIZE_PX = 128  # masks and images are resized to this for comparison
# A mask is misoriented if a transform gives at least this correlation with its image, and this
# multiple of the untransformed correlation. Correct angiogram and OCT labels do not reach both.
_MIN_CORRELATION, _MIN_GAIN = 0.2, 2.5
_ORIENTATION_TRANSFORMS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "upside down": np.flipud,
    "mirrored": np.fliplr,
    "turned by half a turn": lambda mask: np.rot90(mask, 2),
    "turned clockwise": np.rot90,
    "turned anticlockwise": lambda mask: np.rot90(mask, -1),
    "transposed": np.transpose,
    "transposed and turned": lambda mask: np.rot90(mask, 2).T,
}


@dataclasses.dataclass
class ValidationReport:
    """The result of the data check. `problems` stop training; `notes` are warnings."""

    problems: list[str] = dataclasses.field(default_factory=list)
    notes: list[str] = dataclasses.field(default_factory=list)
    # The indices of records with identical images. A cross-validation fold must not divide a group.
    duplicate_groups: list[list[int]] = dataclasses.field(default_factory=list)
    samples: list[Example] = dataclasses.field(default_factory=list)  # spread evenly over the data


def _filter_band_pass(image: np.ndarray) -> np.ndarray:
    """Returns a resized, band-pass filtered copy of norm 1, so dot products are correlations."""
    resized = cv2.resize(
        image.astype(np.float32), (_CORRELATION_SIZE_PX,) * 2, interpolation=cv2.INTER_AREA
    )
    filtered = cv2.GaussianBlur(resized, (0, 0), 0.7) - cv2.GaussianBlur(resized, (0, 0), 3)
    return np.asarray(filtered / max(float(np.sqrt(np.square(filtered).sum())), 1e-12))


def detect_mask_misorientation(example: Example) -> str:
    """Returns the mask's rotation or reflection relative to its image, or "" if it has none."""
    if not example.mask.any():
        return ""
    image, mask = _filter_band_pass(example.image), _filter_band_pass(example.mask)
    correlations = {
        name: abs(float((image * transform(mask)).sum()))
        for name, transform in _ORIENTATION_TRANSFORMS.items()
    }
    best, baseline = (
        max(correlations, key=correlations.__getitem__),
        abs(float((image * mask).sum())),
    )
    return best if correlations[best] > max(_MIN_CORRELATION, _MIN_GAIN * baseline) else ""


def check_frames(
    records: list[LabeledFrame],
    load_frame: Callable[[LabeledFrame], LoadedFrame],
    on_example: Callable[[int, Example], None] = lambda index, example: None,
) -> ValidationReport:
    """Finds unreadable files, duplicate images, and mis-sized, misoriented or inverted masks.

    `on_example` is called with each record's index and example, so that no frame is decoded twice.
    """
    report = ValidationReport()
    indices_by_digest, warnings = collections.defaultdict(list), collections.defaultdict(list)
    misoriented, labelled_counts = collections.defaultdict(list), collections.Counter[str]()
    sample_indices = set(
        np.linspace(0, len(records) - 1, _REPORT_SAMPLE_COUNT).astype(int).tolist()
    )
    for index, labeled_frame in enumerate(
        tqdm.tqdm(records, "Checking", leave=False, disable=None)
    ):
        try:
            loaded = load_frame(labeled_frame)
        except (UserError, OSError) as error:
            report.problems.append(str(convert_to_user_error(error)))
            continue
        example = loaded.example
        on_example(index, example)
        indices_by_digest[
            hashlib.sha256(example.image.astype(np.uint16).tobytes()).digest()
        ].append(index)
        if loaded.label_on_white:
            warnings["Inverted masks, read as dark on white"].append(labeled_frame.name)
        if example.mask.mean() > _MAX_FOREGROUND_FRACTION:
            warnings["Likely inverted masks, covering most of their image"].append(
                labeled_frame.name
            )
        if not example.mask.any() and labeled_frame.stage not in ("absent", "crimped"):
            warnings["Empty masks"].append(labeled_frame.name)
        labelled_counts[labeled_frame.sequence] += bool(example.mask.any())
        if orientation := detect_mask_misorientation(example):
            misoriented[labeled_frame.sequence, orientation].append(labeled_frame.name)
        if index in sample_indices:
            report.samples.append(example)

    if (
        any(labeled_frame.label_values for labeled_frame in records)
        and labelled_counts
        and not labelled_counts.total()
    ):
        report.problems.append("No label has any of the values in label_values. Check them.")
    for (sequence, orientation), frames in misoriented.items():
        if len(frames) >= _MISORIENTED_FRACTION * labelled_counts[sequence]:
            report.problems.append(
                f"The labels of {format_name_list(frames)} are {orientation} relative to their "
                "images. Save them the same way up."
            )
        else:
            warnings[f"Masks that look {orientation}"] += frames
    report.notes += [
        f"{warning}: {format_name_list(names)}." for warning, names in warnings.items()
    ]
    report.duplicate_groups = [group for group in indices_by_digest.values() if len(group) > 1]
    for duplicates in ([records[index] for index in group] for group in report.duplicate_groups):
        names = format_name_list([labeled_frame.name for labeled_frame in duplicates])
        splits = sorted({labeled_frame.split for labeled_frame in duplicates})
        if len(splits) > 1:
            report.problems.append(
                f"{names} are the same picture, in {' and '.join(splits)}. Keep one of them."
            )
        else:
            report.notes.append(f"{names} are the same picture.")
    return report
