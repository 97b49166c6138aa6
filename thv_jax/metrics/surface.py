"""The surface of a mask, and exact Euclidean distances to it."""

import functools
import itertools

import cv2
import numpy as np

Spacing = tuple[float, float]  # between rows, between columns

_FOUR_NEIGHBOURS = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
# The search around a pixel goes through rings of these outer radii, in the smaller spacing. Nearly
# all pixels of a typical prediction are resolved in the first few.
_RING_RADII = (1, 2, 4, 8, 16, 32)
_MAX_RADIUS_PX = _RING_RADII[-1]
# A distance transform costs about as much as this many look-ups for each pixel of the image.
_LOOKUPS_PER_PIXEL = 3


def compute_surface(mask: np.ndarray) -> np.ndarray:
    """The pixels of a mask that have one of their four neighbours outside it."""
    return mask > cv2.erode(mask.view(np.uint8), _FOUR_NEIGHBOURS).view(bool)


@functools.lru_cache(maxsize=8)
def _build_search_rings(spacing: Spacing) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each ring's offsets [n, (down, right)] and their lengths, nearest first."""
    offsets = np.indices((2 * _MAX_RADIUS_PX + 1,) * 2).reshape(2, -1).T - _MAX_RADIUS_PX
    lengths = np.hypot(*(offsets * spacing).T)
    order = np.argsort(lengths)
    ends = lengths[order].searchsorted(np.multiply((0, *_RING_RADII), min(spacing)), "right")
    rings = (order[start:stop] for start, stop in itertools.pairwise(ends))
    return [(offsets[ring], lengths[ring]) for ring in rings]


def compute_distances_to(target: np.ndarray, indices: np.ndarray, spacing: Spacing) -> np.ndarray:
    """The distance from each of `indices` to the nearest pixel that is set in `target`.

    `indices` are flat indices of pixels that are not set, and the image's border must be empty.
    Near pixels are found by searching outwards. If that fails or would take long, a distance
    transform of the whole image gives the rest.
    """
    # With empty columns on the right, no offset in flat indices wraps to another row.
    padded = cv2.copyMakeBorder(target.view(np.uint8), 0, 0, 0, _MAX_RADIUS_PX, cv2.BORDER_CONSTANT)
    starts = indices + indices // target.shape[1] * _MAX_RADIUS_PX
    distances, pending = np.empty(len(indices)), np.arange(len(indices))
    for offsets, lengths in _build_search_rings(spacing):
        if not 0 < len(pending) * len(offsets) <= _LOOKUPS_PER_PIXEL * target.size:
            break
        steps = np.dot(offsets, (padded.shape[1], 1))
        hits = padded.take(steps[:, None] + starts.take(pending), mode="clip")
        # Each hit is weighted by its rank from the end, so the maximum is the nearest one.
        rank = (hits * np.arange(len(steps), 0, -1, dtype=np.uint16)[:, None]).max(axis=0)
        distances[pending] = lengths[::-1].take(rank - 1, mode="clip")
        pending = pending.compress(rank == 0)
    if len(pending):
        distances[pending] = _compute_distances_by_transform(target, indices.take(pending), spacing)
    return distances


def _compute_distances_by_transform(
    target: np.ndarray, indices: np.ndarray, spacing: Spacing
) -> np.ndarray:
    if spacing[0] == spacing[1]:
        pixels = cv2.distanceTransform((~target).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
        return pixels.take(indices) * spacing[0]
    from scipy import ndimage  # slower to import and to run, but OpenCV's pixels must be square

    return np.take(ndimage.distance_transform_edt(~target, spacing), indices)
