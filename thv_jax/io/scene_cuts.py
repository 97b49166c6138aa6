"""Detects scene cuts: indices at which a directory's images start a new acquisition."""

import contextlib
import dataclasses
import functools
from collections.abc import Sequence

import cv2
import numpy as np

from thv_jax.errors import UserError
from thv_jax.io.images.image_files import to_grey
from thv_jax.io.modality import Modality
from thv_jax.io.repeats import correct_positions_for_repeats, subsample_pixels
from thv_jax.io.sequence import Header, ImageSequence, Loader, sanitise_frame

_SIDE_PX = 48  # of the thumbnail; small enough to suppress noise and cardiac motion
# Thresholds on the correlation of two frame descriptors. Frames of a real cine have over 0.9, even
# ten frames apart. 95% of unrelated pairs are below this.
_MIN_CORRELATION = 0.3
# Neighbours in a real pullback have over 0.75, but that falls to 0.2 within 2 mm. So a pullback
# needs a lower limit, and a single cut in it counts only if its frames are closely spaced.
_MIN_OCT_CORRELATION, _DENSE_OCT_CORRELATION = 0.12, 0.8


def compute_frame_descriptor(pixels: np.ndarray) -> np.ndarray:
    """Returns a band-pass filtered unit thumbnail. The dot product of two is their correlation."""
    step = max(min(pixels.shape[:2]) // (4 * _SIDE_PX), 1)
    grey = to_grey(np.ascontiguousarray(pixels[::step, ::step])).astype(np.float32)
    small = cv2.resize(grey, (_SIDE_PX, _SIDE_PX), interpolation=cv2.INTER_AREA)
    features = cv2.GaussianBlur(small, (0, 0), 1) - cv2.GaussianBlur(small, (0, 0), 4)
    inner = features[_SIDE_PX // 6 : -_SIDE_PX // 6, _SIDE_PX // 6 : -_SIDE_PX // 6]
    inner = inner - inner.mean()
    return np.asarray(inner.ravel() / max(float(np.sqrt(np.square(inner).sum())), 1e-12))


class SceneCutDetector:
    """Detects scene cuts and repeated frames while a sequence is read, with no second decoding.

    Read the frames from its `sequence`, and then call `correct_header`.
    """

    def __init__(self, sequence: ImageSequence, modality: Modality) -> None:
        self._modality, self._is_multi_file = modality, len(sequence.frame_files) > 1
        self._descriptors: list[np.ndarray | None] = [None] * len(sequence)
        self._samples: list[np.ndarray | None] = [None] * len(sequence)
        self.sequence = dataclasses.replace(
            sequence,
            loaders=lambda: (
                functools.partial(self._load_frame, *indexed_loader)
                for indexed_loader in enumerate(sequence.loaders())
            ),
        )

    def _load_frame(self, index: int, load: Loader) -> np.ndarray:
        pixels = load()
        if self._modality is Modality.OCT:
            self._samples[index] = subsample_pixels(pixels)
        if self._is_multi_file:  # one file is one acquisition, but a directory may hold several
            with contextlib.suppress(UserError):  # the caller reports an unusable frame
                self._descriptors[index] = compute_frame_descriptor(sanitise_frame(pixels, ""))
        return pixels

    def correct_header(self, header: Header) -> Header:
        """Returns `header` with the detected scene cuts and repeated frames applied."""
        header = split_at_cuts(header, self._descriptors, self._modality)
        # A DICOM header that gives the frame spacing describes the frames as they are stored.
        # So do files that are numbered in steps, which are a selection and not a recording.
        has_known_steps = (header.dicom and header.frame_spacing_mm) or header.number_step > 1
        return header if has_known_steps else correct_positions_for_repeats(header, self._samples)


def _detect_cuts(descriptors: np.ndarray, skips: np.ndarray, modality: Modality) -> np.ndarray:
    """Returns, for each frame after the first, whether it starts a new acquisition."""
    # `skips` marks steps over missing frames, across which a pullback may look quite different.
    correlations = (descriptors[1:] * descriptors[:-1]).sum(axis=1)
    median = np.median(correlations)
    if modality is Modality.OCT and skips.all():
        return np.zeros(len(correlations), bool)
    if median < (_MIN_CORRELATION if modality is Modality.XRAY else _MIN_OCT_CORRELATION):
        return np.ones(len(correlations), bool)
    # One corrupt frame is not a cut, so the frames on either side of it are compared too.
    across = np.pad((descriptors[2:] * descriptors[:-2]).sum(axis=1), 1, constant_values=-1)
    cuts = np.maximum.reduce([correlations, across[:-1], across[1:]]) < _MIN_CORRELATION
    return np.asarray(
        cuts if modality is Modality.XRAY else cuts & ~skips & (median > _DENSE_OCT_CORRELATION)
    )


def split_at_cuts(
    header: Header, descriptors: Sequence[np.ndarray | None], modality: Modality
) -> Header:
    """Starts a new acquisition at each scene cut. An unread frame's descriptor is None."""
    starts, positions = (
        set(header.run_starts),
        np.array(header.frame_places or range(len(descriptors))),
    )
    for acquisition in header.get_acquisition_ranges(len(descriptors)):
        indices = np.array([index for index in acquisition if descriptors[index] is not None])
        if len(indices) > 1:
            readable = np.array([descriptors[index] for index in indices.tolist()])
            starts.update(
                indices[1:][
                    _detect_cuts(readable, np.diff(positions[indices]) > 1, modality)
                ].tolist()
            )
    header = dataclasses.replace(header, run_starts=tuple(sorted(starts)))
    if not header.frame_places:
        return header
    rebased = (
        positions[acquisition] - positions[acquisition.start]
        for acquisition in header.get_acquisition_ranges(len(descriptors))
    )
    return dataclasses.replace(header, frame_places=tuple(np.concatenate([*rebased]).tolist()))
