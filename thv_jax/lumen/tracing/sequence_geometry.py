"""The geometry of every frame in a sequence: from the header, the user or the images."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from thv_jax.errors import UserError
from thv_jax.io.images.image_files import to_grey
from thv_jax.io.oct_geometry import OctGeometry
from thv_jax.io.sequence import Header, ImageSequence, Loader, sanitise_frame
from thv_jax.lumen.tracing.layout import detect_geometry, measure_ring_radius
from thv_jax.results.case import Case

_SAMPLE_FRAMES = 5
_SAMPLE_STRIDE = 8  # so that the tissue differs between them, though a video is read from its start


def _read_sample_frames(
    source: Path, sample_indices: range, loaders: Iterator[tuple[int, Loader]]
) -> list[np.ndarray]:
    """Reads `sample_indices` in grey. Until one is readable, it also tries the frames between."""
    frames: list[np.ndarray] = []
    errors = []
    for index, load in loaders:
        try:
            if index in sample_indices or (not frames and index > sample_indices.start):
                frames.append(to_grey(sanitise_frame(load(), source)))
        except UserError as error:
            errors.append(error)
        if len(frames) == _SAMPLE_FRAMES or index == sample_indices.stop - 1:
            break
    if not frames:
        raise errors[0]
    return [frame for frame in frames if frame.shape == frames[0].shape]


def _clip_to_region(geometry: OctGeometry, header: Header) -> OctGeometry:
    """Limits the field's radius to the header's calibrated region, which bounds the field."""
    x, y = geometry.centre
    for region in (
        region for region in header.regions if not geometry.polar and region.contains_point(x, y)
    ):
        region_radius_px = (
            min(x - region.left, region.right - x, y - region.top, region.bottom - y) + 0.5
        )
        if geometry.field_px / 2 < region_radius_px < geometry.field_px - 1:
            return dataclasses.replace(geometry, radius_px=region_radius_px)
    return geometry


def resolve_geometries(sequence: ImageSequence, case: Case) -> list[OctGeometry | UserError]:
    """Each frame's geometry, or the error that explains why its acquisition has none."""
    header, geometries = sequence.header, list[OctGeometry | UserError]()
    header_geometries = header.scans if case.layout in (None, "polar", "polar_left") else None
    loaders = enumerate(sequence.loaders())
    for acquisition in header.get_acquisition_ranges(len(sequence)):
        stride = min(max(len(acquisition) // _SAMPLE_FRAMES, 1), _SAMPLE_STRIDE)
        try:
            images = _read_sample_frames(
                sequence.path, range(acquisition.start, acquisition.stop, stride), loaders
            )
            if header_geometries and not case.centre_px:
                frame_geometries = list(header_geometries[acquisition.start : acquisition.stop])
            else:
                source = f"Frame {sequence.frame_names[acquisition.start]} of " * (
                    len(acquisition) < len(sequence)
                )
                detected = detect_geometry(
                    images, f"{source}{sequence.path}", case.layout, case.centre_px
                )
                frame_geometries = [_clip_to_region(detected, header)] * len(acquisition)
            ring_px = measure_ring_radius(images, frame_geometries[0])
            geometries += [
                dataclasses.replace(geometry, ring_px=ring_px) for geometry in frame_geometries
            ]
        except UserError as error:
            geometries += [error] * len(acquisition)
    return geometries
