"""Detects the frames of a pullback that repeat the previous frame.

A video recorded at a higher frame rate than the console's contains most images more than once.
Counting each as a step along the vessel would multiply every length.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from thv_jax.io.sequence import Header

_GRID_SIZE = 48  # of the grid of pixels on which frames are compared
# A frame is a repeat if it differs from the last by less than this fraction of a typical change.
# OCT speckle is new in every real frame, so even a lossy copy differs far less than a neighbour.
_MAX_REPEAT_CHANGE_FRACTION = 0.25
_TYPICAL_CHANGE_QUANTILE = 0.9  # high, because most frames may be repeats
# Frame rate conversion repeats images throughout an acquisition: from one image in six, to each
# five times. Any other pattern is a paused catheter or a synthetic series, and is not corrected.
_MAX_STREAK_LENGTH = 6
_MIN_REPEAT_COUNT = 3


def subsample_pixels(pixels: np.ndarray) -> np.ndarray:
    """Samples the first channel on a sparse grid, without averaging."""
    rows, columns = (np.linspace(0, side - 1, _GRID_SIZE, dtype=int) for side in pixels.shape[:2])
    return np.atleast_3d(pixels)[rows[:, None], columns, 0].astype(np.float32)


def _detect_repeats(samples: np.ndarray) -> np.ndarray:
    """Returns, for each frame after the first, whether it repeats the previous frame."""
    changes = np.abs(np.diff(samples, axis=0)).mean(axis=(1, 2))
    repeats = changes < _MAX_REPEAT_CHANGE_FRACTION * np.quantile(changes, _TYPICAL_CHANGE_QUANTILE)
    streaks = np.diff([-1, *np.flatnonzero(np.diff(repeats)), len(repeats) - 1])
    is_periodic = repeats.sum() >= _MIN_REPEAT_COUNT and streaks.max() <= _MAX_STREAK_LENGTH
    return np.asarray(repeats & is_periodic)


def _spread_positions(steps: np.ndarray, repeats: np.ndarray) -> np.ndarray:
    """Returns frame positions with each image's repeats spread evenly over one step."""
    first_indices = np.flatnonzero([True, *~repeats])
    counts = np.diff([*first_indices, len(repeats) + 1])
    offsets = np.concatenate([(np.arange(count) + 0.5) / count for count in counts])
    return np.asarray(np.cumsum([0, *np.where(repeats, 0, steps)]) + offsets - offsets[0])


def correct_positions_for_repeats(header: Header, samples: Sequence[np.ndarray | None]) -> Header:
    """Corrects the frame positions, so that an image and its repeats occupy one step.

    `samples` has the result of `subsample_pixels` for each frame, or None if it is unreadable.
    """
    positions = np.array(header.frame_places or range(len(samples)), float)
    has_repeats = False
    for acquisition in header.get_acquisition_ranges(len(samples)):
        readable = [
            sample for sample in samples[acquisition.start : acquisition.stop] if sample is not None
        ]
        if (
            len(readable) == len(acquisition) > 1
            and (repeats := _detect_repeats(np.array(readable))).any()
        ):
            positions[acquisition], has_repeats = (
                _spread_positions(np.diff(positions[acquisition]), repeats),
                True,
            )
    return (
        dataclasses.replace(header, frame_places=tuple(positions.tolist()))
        if has_repeats
        else header
    )
