"""Reads TIFF images and stacks, with the axes that they name and ImageJ's calibration."""

import dataclasses
import functools
import math
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from thv_jax.errors import UserError
from thv_jax.io.images.image_files import apply_orientation, compute_oriented_shape
from thv_jax.io.limits import validate_size
from thv_jax.io.sequence import Header

_MILLIMETRES = {
    "nm": 1e-6,
    **dict.fromkeys(("um", "micron", "micrometer", "micrometre"), 1e-3),
    **dict.fromkeys(("mm", "millimeter", "millimetre"), 1.0),
    **dict.fromkeys(("cm", "centimeter", "centimetre"), 10.0),
}
_SECONDS = {"ms": 1e-3, "msec": 1e-3, "s": 1.0, "sec": 1.0, "second": 1.0, "min": 60.0}
_SPACING_RTOL = 0.01  # ImageJ rounds the spacing that it copies from a DICOM header
_DPI_RTOL = 1e-4  # tight, because a true spacing may well lie near a printing resolution
_PRINT_DPI = (72, 96, 150, 300, 600)  # print resolutions, which are not a patient's scale
# ImageJ keeps a DICOM file's header as text. This finds its ImagerPixelSpacing.
_DETECTOR_SPACING = re.compile(r"0018,1164[^:]*:\s*(\d*\.?\d+)")


@dataclasses.dataclass(frozen=True)
class TiffLayout:
    """The mapping from a TIFF file's planes to frames."""

    shape: tuple[int, int]
    planes: np.ndarray  # [frame, channel]: a plane's number in the file
    header: Header
    samples_as_frames: int = 1  # some writers store a short grey stack as one page's samples

    def __len__(self) -> int:
        return len(self.planes) * self.samples_as_frames


def _get_unit(text: object, table: dict[str, float]) -> float | None:
    # ImageJ writes µ as an escape.
    name = re.sub(r"\\u00b5|\\u03bc|[µμ]", "u", str(text).strip().lower())
    return table.get(name) or table.get(name.removesuffix("s"))


def _read_imagej_header(
    page: tifffile.TiffPage, metadata: dict[str, Any], frame_axis: str, frame_count: int
) -> Header:
    """Returns the calibration that ImageJ shows under Image > Properties."""
    header, unit = Header(), metadata.get("unit")
    x_unit_mm, y_unit_mm, z_unit_mm = (
        _get_unit(metadata.get(name, unit), _MILLIMETRES) for name in ("unit", "yunit", "zunit")
    )
    columns_per_unit, rows_per_unit = page.resolution
    if x_unit_mm and y_unit_mm and columns_per_unit > 0 and rows_per_unit > 0:
        spacing = (y_unit_mm / rows_per_unit, x_unit_mm / columns_per_unit)
        header = Header(pixel_aspect=spacing[0] / spacing[1])
        detector = _DETECTOR_SPACING.search(str(metadata.get("Info", "")))
        if detector and math.isclose(float(detector[1]), spacing[0], rel_tol=_SPACING_RTOL):
            header = header.replace_spacing(
                None, "ImageJ took its scale from the detector's spacing"
            )
        elif any(math.isclose(25.4 / spacing[1], dpi, rel_tol=_DPI_RTOL) for dpi in _PRINT_DPI):
            header = header.replace_spacing(None, "the file's scale is a printing resolution")
        else:
            header = header.replace_spacing(spacing, "ImageJ's calibration")
    if z_unit_mm and metadata.get("spacing") and frame_axis != "T":
        header = dataclasses.replace(header, frame_spacing_mm=abs(metadata["spacing"]) * z_unit_mm)
    step_s = metadata.get("finterval", 0) * (_get_unit(metadata.get("tunit", "s"), _SECONDS) or 0)
    if step_s > 0:
        header = dataclasses.replace(
            header, frame_times_s=tuple(i * step_s for i in range(frame_count))
        )
    return header


def _read_hyperstack_planes(path: Path, tiff: tifffile.TiffFile) -> tuple[np.ndarray, str, int]:
    """Returns each frame's planes, the frame axis, and the frame count per acquisition."""
    series, metadata = tiff.series[0], tiff.imagej_metadata or {}
    outer = len(series.shape) - len(tiff.pages.first.shape)
    axes = series.axes[:outer]
    planes: np.ndarray = np.arange(math.prod(series.shape[:outer]))
    if len(planes) < metadata.get("images", 0):
        raise ValueError("some of its pages are missing")
    planes = planes.reshape(series.shape[:outer])
    channels = series.shape[axes.index("C")] if "C" in axes else 1
    # With no other axis, "channels" are a stack whose writer did not name its axis.
    if channels > 1 and (len(axes) > 1 or (channels == 3 and metadata.get("mode") == "composite")):
        if channels != 3:
            raise UserError(
                f"{path} has {channels} channels, and it is not known which is the image. Split "
                "the channels in ImageJ, and save one."
            )
        planes, axes = np.moveaxis(planes, axes.index("C"), -1), axes.replace("C", "")
    else:
        planes = planes[..., None]
    acquisition_length = int(np.size(planes, -2)) if axes else 1
    return planes.reshape(-1, planes.shape[-1]), axes[-1:], acquisition_length


def read_layout(path: Path) -> TiffLayout:
    """Reads a TIFF file's layout without decoding it. Rejects one that exceeds the limits."""
    with tifffile.TiffFile(path) as tiff:
        page, header = tiff.pages.first, Header()
        validate_size(path, page.imagelength, page.imagewidth, len(tiff.pages))
        declared_count = tiff.series[0].size // page.size
        validate_size(path, 0, 0, declared_count // 3)  # three planes may be one RGB frame
        if tiff.is_imagej or (tiff.is_ome and len(tiff.series) == 1):
            planes, frame_axis, acquisition_length = _read_hyperstack_planes(path, tiff)
            header = _read_imagej_header(page, tiff.imagej_metadata or {}, frame_axis, len(planes))
            header = dataclasses.replace(
                header, run_starts=tuple(range(0, len(planes), acquisition_length))
            )
        else:
            pages = list(range(len(tiff.pages)))
            if len(tiff.series) > 1:  # omit the reduced pages, which are previews
                pages = [i for i in pages if not getattr(tiff.pages.get(i), "is_reduced", False)]
            planes = np.array(range(declared_count) if declared_count > len(pages) else pages)[
                :, None
            ]
        if planes.max() >= len(tiff.pages):  # past 4 GiB, ImageJ lists only its first page
            offset = tiff.series[0].dataoffset
            if offset is None or offset + tiff.series[0].nbytes > tiff.filehandle.size:
                raise ValueError("some of its pages are missing")
        is_grey = page.photometric == tifffile.PHOTOMETRIC.MINISBLACK
        samples = page.samplesperpixel if is_grey and page.axes == "SYX" else 1
        shape = compute_oriented_shape(
            (page.imagelength, page.imagewidth), page.tags.valueof("Orientation", 1)
        )
        layout = TiffLayout(shape, planes, header, samples)
    validate_size(path, 0, 0, len(layout))
    return layout


def _read_plane(tiff: tifffile.TiffFile, number: int) -> tuple[np.ndarray, tifffile.TiffPage]:
    if number < len(tiff.pages):
        page = tiff.pages.get(number)
        return page.asarray(), page.keyframe  # type: ignore[return-value]
    page = tiff.pages.first
    assert page.dtype is not None
    tiff.filehandle.seek(page.dataoffsets[0] + number * page.nbytes)
    pixels = tiff.filehandle.read_array(tiff.byteorder + page.dtype.char, page.size)
    return pixels.reshape(page.shape), page


def _read_frame(
    tiff: tifffile.TiffFile, layout: TiffLayout, index: int, apply_palette: bool
) -> np.ndarray:
    plane_index, sample = divmod(index, layout.samples_as_frames)
    channels = [_read_plane(tiff, int(number)) for number in layout.planes[plane_index]]
    pixels, page = channels[0]
    if len(channels) > 1:
        pixels = np.dstack([channel for channel, _ in channels])
    elif page.axes == "SYX":
        pixels = pixels[sample] if layout.samples_as_frames > 1 else np.moveaxis(pixels, 0, -1)
    elif (
        apply_palette
        and page.colormap is not None
        and page.photometric == tifffile.PHOTOMETRIC.PALETTE
    ):
        pixels = page.colormap.T[pixels]
    if apply_palette and page.photometric == tifffile.PHOTOMETRIC.MINISWHITE:
        pixels = -pixels if pixels.dtype.kind == "f" else ~pixels
    return apply_orientation(pixels, page.tags.valueof("Orientation", 1))


def iterate_readers(
    path: Path, layout: TiffLayout, apply_palette: bool = True
) -> Iterator[Callable[[], np.ndarray]]:
    """Yields a read function for each frame. Call each before advancing the iterator.

    Without `apply_palette`, a palette or an inverting table is not applied.
    """
    with tifffile.TiffFile(path) as tiff:
        for index in range(len(layout)):
            yield functools.partial(_read_frame, tiff, layout, index, apply_palette)
