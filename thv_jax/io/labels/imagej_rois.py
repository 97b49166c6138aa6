"""Reads and writes ImageJ contours (ROIs).

ImageJ puts a pixel's corner at integer coordinates. This program puts its centre there.
"""

import re
import zipfile
from collections.abc import Mapping
from pathlib import Path

import cv2
import numpy as np
import roifile

from thv_jax.errors import UserError
from thv_jax.io.images.image_files import list_directory
from thv_jax.io.limits import MAX_ARCHIVE_BYTES, MAX_FRAMES, MAX_SIDE_PX, validate_size

# Closed outlines, each [N, 2] (x, y) with pixel centres at integers. An inner outline is a hole.
Shape = list[np.ndarray]

ROI_SUFFIXES = frozenset({".roi", ".zip"})
_ROI_TYPE = roifile.ROI_TYPE
_AREA_TYPES = (
    _ROI_TYPE.POLYGON,
    _ROI_TYPE.FREEHAND,
    _ROI_TYPE.TRACED,
    _ROI_TYPE.RECT,
    _ROI_TYPE.OVAL,
)
# ImageJ names a ROI "slice-y-x" in a stack and "y-x" in a single image.
_STACK_NAME = re.compile(r"(\d+)-\d+-\d+(?:-\d+)?")
_NUMBERED_NAME = re.compile(r"\D*(\d+)")
_SUBPIXELS = 8  # along each side of a pixel, for finding how much of it a shape covers
_SPLINE_POINTS = 400  # the minimum, which keeps the polygon well within a pixel of the curve
_MAX_ROIS = 10 * MAX_FRAMES


def _read_roi_files(path: Path) -> list[tuple[str, bytes]]:
    if path.is_dir():
        return [
            (f.stem, f.read_bytes()) for f in list_directory(path) if f.suffix.lower() == ".roi"
        ]
    if path.suffix.lower() != ".zip":
        return [(path.stem, path.read_bytes())]
    with zipfile.ZipFile(path) as archive:
        members = [m for m in archive.infolist() if m.filename.lower().endswith(".roi")]
        members = [m for m in members if not Path(m.filename).name.startswith(".")]
        if len(members) > _MAX_ROIS or sum(m.file_size for m in members) > MAX_ARCHIVE_BYTES:
            raise UserError(
                f"{path} unpacks past the limit of {MAX_ARCHIVE_BYTES >> 20} MiB or "
                f"{_MAX_ROIS} ROIs. Split it."
            )
        return [(Path(m.filename).stem, archive.read(m)) for m in members]


def _interpolate_spline(knots: np.ndarray) -> np.ndarray:
    """Samples ImageJ's closed cubic spline through `knots`, with centripetal parametrisation."""
    from scipy.interpolate import CubicSpline  # slow to import, and seldom needed

    closed = np.vstack([knots, knots[:1]])
    chords = np.linalg.norm(np.diff(closed, axis=0), axis=1)
    parameters = np.cumsum([0, *np.maximum(np.sqrt(chords), 1e-3)])
    samples = np.linspace(0, parameters[-1], max(_SPLINE_POINTS, 4 * len(knots)), endpoint=False)
    return np.asarray(CubicSpline(parameters, closed, bc_type="periodic")(samples))


def _build_rounded_rectangle(roi: roifile.ImagejRoi, corner: float) -> np.ndarray:
    """Returns a rectangle whose corners are quarters of an ellipse up to `corner` wide."""
    box = np.array((roi.xd, roi.yd, roi.widthd, roi.heightd))
    if not roi.widthd:
        box = np.array((roi.left, roi.top, roi.right - roi.left, roi.bottom - roi.top))
    angle = (np.arange(360) + 0.5) * np.pi / 180
    directions, arcs = np.stack([np.cos(angle), np.sin(angle)], 1), np.minimum(box[2:], corner)
    return np.asarray(
        box[:2] + (box[2:] + np.sign(directions) * (box[2:] - arcs) + directions * arcs) / 2
    )


def _extract_outlines(roi: roifile.ImagejRoi) -> list[np.ndarray]:
    if roi.roitype == _ROI_TYPE.OVAL:
        return [_build_rounded_rectangle(roi, np.inf)]
    if roi.roitype == _ROI_TYPE.RECT and roi.rounded_rect_arc_size and not roi.composite:
        return [_build_rounded_rectangle(roi, roi.rounded_rect_arc_size)]
    outlines = [np.asarray(points, float) for points in roi.coordinates(multi=True)]
    fitted = roi.options & roifile.ROI_OPTIONS.SPLINE_FIT  # the file then holds only the knots
    return [
        _interpolate_spline(points) if fitted and len(points) > 2 else points for points in outlines
    ]


def _is_same_object(new: Shape, old: Shape) -> bool:
    """Returns whether more than half of the smaller shape lies inside the larger."""
    size = compute_extent([new, old])
    masks = [
        cv2.fillPoly(np.zeros(size, np.uint8), _round_vertices(shape), 1) > 0
        for shape in (new, old)
    ]
    return bool((masks[0] & masks[1]).sum() > min(mask.sum() for mask in masks) / 2)


def _round_vertices(outlines: Shape) -> list[np.ndarray]:
    return [np.rint(outline).astype(np.int32) for outline in outlines]


def _drop_superseded_shapes(
    frame: int | None, named_shapes: list[tuple[str, Shape]]
) -> list[Shape]:
    """Drops a contour that `write_rois` wrote, if another has been added over it."""
    added = [shape for name, shape in named_shapes if name != f"{frame or 0:04}"]
    written = [shape for name, shape in named_shapes if name == f"{frame or 0:04}"]
    return added + [old for old in written if not any(_is_same_object(new, old) for new in added)]


def read_rois(path: Path) -> dict[int | None, list[Shape]]:
    """Reads a .roi file, a RoiSet.zip or a directory of .roi files.

    Returns the shapes by 1-based frame number. The key is None for ROIs without a frame.
    """
    shapes: dict[int | None, list[tuple[str, Shape]]] = {}
    try:
        for name, encoded in _read_roi_files(path):
            roi = roifile.ImagejRoi.frombytes(encoded)
            if roi.roitype not in _AREA_TYPES:
                raise UserError(
                    f"{path} holds {name}, a {roi.roitype.name.lower()} that encloses no area. "
                    "Draw a closed contour."
                )
            name_match = _STACK_NAME.fullmatch(name) or _NUMBERED_NAME.fullmatch(name)
            frame = (
                roi.position
                or max(roi.z_position, roi.t_position)
                or (int(name_match[1]) if name_match else None)
            )
            shape = [points - 0.5 for points in _extract_outlines(roi)]
            validate_size(path, *compute_extent([shape]))
            shapes.setdefault(frame, []).append((name, shape))
    except UserError, OSError:
        raise
    except Exception as error:
        raise UserError(
            f"{path} cannot be read as ImageJ ROIs ({error}). Save it again."
        ) from error
    if not shapes:
        raise UserError(f"{path} holds no ImageJ ROI. Check the path.")
    return {
        frame: _drop_superseded_shapes(frame, name_match) for frame, name_match in shapes.items()
    }


def compute_extent(shapes: list[Shape]) -> tuple[int, int]:
    """Returns the smallest image size that holds the shapes."""
    columns, rows = np.concatenate([outline for shape in shapes for outline in shape]).max(axis=0)
    return max(int(rows) + 2, 1), max(int(columns) + 2, 1)


def rasterise_shapes(shapes: list[Shape], size: tuple[int, ...]) -> np.ndarray:
    """Returns a mask of the pixels that are at least half covered by any of the shapes."""
    mask = np.zeros(size[:2], bool)
    if not shapes:
        return mask
    points = np.concatenate([outline for shape in shapes for outline in shape])
    corner, end = (
        np.clip(np.floor(bound), 0, mask.shape[::-1]).astype(int)
        for bound in (points.min(axis=0) - 1, points.max(axis=0) + 3)
    )
    columns, rows = (end - corner).tolist()
    if not (columns and rows):
        return mask
    # OpenCV's fill includes the pixels on the outline, so it is done on a finer grid.
    scale = max(1, min(_SUBPIXELS, MAX_SIDE_PX // max(size[:2])))
    fine = np.zeros((rows * scale, columns * scale), np.uint8)
    for outlines in shapes:
        vertices = _round_vertices([(outline + 0.5) * scale - 0.5 for outline in outlines])
        cv2.fillPoly(fine, vertices, 255, offset=(-corner * scale).tolist())
    coverage = cv2.resize(fine, (columns, rows), interpolation=cv2.INTER_AREA)
    mask[corner[1] : end[1], corner[0] : end[0]] = coverage > 127
    return mask


def write_rois(path: Path, outlines: Mapping[int, np.ndarray]) -> None:
    """Writes a RoiSet.zip with one editable polygon for each frame number."""
    with zipfile.ZipFile(path, "w") as archive:
        for frame, points in outlines.items():
            roi = roifile.ImagejRoi.frompoints(
                (points + 0.5).astype(np.float32), name=f"{frame:04}"
            )
            roi.roitype, roi.position = _ROI_TYPE.POLYGON, frame
            archive.writestr(zipfile.ZipInfo(f"{roi.name}.roi"), roi.tobytes())
