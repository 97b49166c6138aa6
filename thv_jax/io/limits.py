"""Limits on input size. Readers check the header against them before decoding."""

from pathlib import Path

from thv_jax.errors import UserError

MAX_SIDE_PX = 8192
MAX_FRAMES = 20_000
MAX_SPACING_MM = 5  # a larger value is a mistake, such as micrometres for millimetres
MIN_FRAME_SPACING_MM = 0.002  # the slowest pullbacks, 0.5 mm/s at 200 frames a second, have 0.0025
MAX_ARCHIVE_BYTES = 256 << 20
MAX_TABLE_BYTES = 256 << 20


def validate_size(path: Path, rows: int, columns: int, frame_count: int = 1) -> None:
    """Raises `UserError` if `rows`, `columns` or `frame_count` exceeds its limit."""
    if max(rows, columns) > MAX_SIDE_PX:
        raise UserError(
            f"{path} is {columns}×{rows} pixels, past the limit of {MAX_SIDE_PX} a side. "
            "Crop or shrink it."
        )
    if frame_count > MAX_FRAMES:
        raise UserError(
            f"{path} has {frame_count} frames, past the limit of {MAX_FRAMES}. Split it."
        )
