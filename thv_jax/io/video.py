"""Reads a video. Its frame count, times and positions are those of the decoded frames."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from thv_jax.errors import UserError
from thv_jax.io.limits import MAX_FRAMES, validate_size
from thv_jax.io.sequence import Header

# Each FFmpeg demuxer with its suffixes. No other is allowed, as a playlist would open other files.
_DEMUXERS = {
    "avi": (".avi",),
    "mov": (".mp4", ".m4v", ".mov", ".3gp"),
    "matroska": (".mkv", ".webm"),
    "asf": (".wmv", ".asf"),
    "mpeg": (".mpg", ".mpeg", ".vob"),
    "mpegts": (".ts", ".mts", ".m2ts"),
    "flv": (".flv",),
    "ogg": (".ogv",),
    "mxf": (".mxf",),
    "mpegvideo": (".m2v",),
    "m4v": (".m4v",),
}
VIDEO_SUFFIXES = frozenset(itertools.chain(*_DEMUXERS.values()))
_MAX_JITTER = 0.35  # of a frame interval; a step this near an integer of intervals is rounded
_MAX_TESTED_STEP = 4  # in frame intervals; over a longer gap, the interval's rounding error adds up


@dataclasses.dataclass(frozen=True)
class VideoLayout:
    """A video's metadata from one decoding pass. It holds no pixels."""

    shape: tuple[int, int]
    header: Header
    decoded_indices: tuple[int | None, ...]  # in the decoder's output; None for a damaged frame


def _open_container(path: Path) -> Any:
    import av  # slow to import

    options = {"format_whitelist": ",".join(_DEMUXERS)}
    return av.open(path.resolve(), container_options=options)


def _decode_packets(container: Any, stream: Any) -> Iterator[tuple[Any, list[Any] | None]]:
    """Yields each packet with its decoded frames of `stream`, or with None if it is damaged."""
    import av

    # With threads, H.264 does not report the damage that it conceals.
    stream.codec_context.thread_type = "NONE"
    for packet in container.demux():
        try:
            yield packet, packet.decode() if packet.stream is stream else []
        except MemoryError:
            raise
        except av.FFmpegError:
            yield packet, None


def _get_orientation(frame: Any) -> tuple[bool, bool, bool]:
    """Returns the display transform as (transpose, reverse rows, reverse columns)."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    # The matrix maps (x, y) to (a x + c y, b x + d y).
    a, b, _, c, d = np.frombuffer(matrix, np.int32)[:5].tolist() if matrix else (1, 0, 0, 0, 1)
    return (True, b < 0, c < 0) if abs(b) > abs(a) else (False, d < 0, a < 0)


def _convert_frame(frame: Any) -> np.ndarray:
    """Returns the oriented frame as RGB, or as 16-bit grey if it is grey with over 8 bits."""
    is_deep_grey = frame.format.name.startswith("gray") and frame.format.components[0].bits > 8
    pixels = frame.to_ndarray(format="gray16le" if is_deep_grey else "rgb24")
    transpose, reverse_rows, reverse_columns = _get_orientation(frame)
    pixels = pixels.swapaxes(0, 1) if transpose else pixels
    return np.array(
        pixels[:: -1 if reverse_rows else 1, :: -1 if reverse_columns else 1], order="C"
    )


def _get_stated_end_s(container: Any, stream: Any) -> float:
    """Returns the end time in the header, or 0 if FFmpeg only estimates it."""
    demuxer = container.format.name.split(",")[0]
    if demuxer == "avi":  # FFmpeg scales the duration of a truncated AVI by the file's size
        return float(stream.frames * stream.time_base)
    return (container.duration or 0) / 1e6 if demuxer in ("mov", "matroska") else 0.0


def compute_positions(times_s: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Returns each frame's time in frame intervals, and a warning if they are irregular."""
    steps_s = np.diff(times_s)
    if not steps_s.size:
        return np.zeros(1), []
    # The lower quartile is one interval even if most steps span dropped frames.
    for quantile in (0.5, 0.25):
        interval_s = np.quantile(steps_s, quantile, method="lower")
        steps = steps_s / steps_s[np.abs(steps_s / interval_s - 1) <= _MAX_JITTER].mean()
        whole_steps = np.maximum(np.rint(steps), 1)
        if (np.abs(steps - whole_steps)[steps < _MAX_TESTED_STEP] <= _MAX_JITTER).all():
            missing_count = int((whole_steps - 1).sum())
            warning = (
                f"By its timestamps, the video lacks {missing_count} frame(s). The positions of "
                "the other frames leave room for them."
            )
            return np.cumsum([0, *whole_steps]), [warning] if missing_count else []
    interval_s = np.quantile(steps_s, 0.5, method="lower")
    warning = (
        "The video has a variable frame rate. Positions follow its timestamps, with one frame "
        f"spacing for each {1000 * interval_s:.3g} ms."
    )
    return (times_s - times_s[0]) / interval_s, [warning]


def _build_header(times_s: np.ndarray, interval_s: float, pixel_aspect: float) -> Header:
    if not (np.diff(times_s) > 0).all():  # absent, or repeated as in two joined recordings
        times_s = np.arange(len(times_s)) * interval_s
    positions, warnings = compute_positions(times_s)
    return Header(
        frame_times_s=tuple((times_s - times_s[0]).tolist()),
        pixel_aspect=pixel_aspect,
        frame_places=tuple(positions.tolist()) if warnings else None,
        warnings=tuple(warnings),
    )


def read_layout(path: Path) -> VideoLayout:
    """Decodes the whole video, since packets may be hidden by an edit list or lack a key frame."""
    with _open_container(path) as container:
        if (stream := container.streams.best("video")) is None:
            raise ValueError("it has no video stream")
        validate_size(path, stream.codec_context.height, stream.codec_context.width, stream.frames)
        interval_s = float(1 / (stream.guessed_rate or stream.average_rate or 25))
        times_s: list[float] = []
        decoded_indices: list[int | None] = []
        failed_times_s: list[float] = []
        shapes, transposed, is_damaged, end_s = set(), False, False, 0.0
        for packet, frames in _decode_packets(container, stream):
            timestamp = packet.dts if packet.pts is None else packet.pts
            if timestamp is not None:
                end_s = max(end_s, float((timestamp + (packet.duration or 0)) * packet.time_base))
            # Packets before the first key frame of a cut stream are not frames of the video.
            if frames is None and not packet.is_discard and (times_s or packet.is_keyframe):
                failed_times_s.append(np.nan if timestamp is None else timestamp * packet.time_base)
                is_damaged = True
            for frame in frames or ():
                # Damage spreads to the frames that are predicted from it, up to a key frame.
                is_damaged = frame.is_corrupt or (is_damaged and not frame.key_frame)
                decoded_indices.append(None if is_damaged else len(decoded_indices))
                timestamp = frame.best_effort_timestamp
                times_s.append(np.nan if timestamp is None else float(timestamp * stream.time_base))
                transposed = _get_orientation(frame)[0]
                shapes.add((frame.height, frame.width)[:: -1 if transposed else 1])
            validate_size(path, 0, 0, len(times_s) + len(failed_times_s))
        truncated_s = _get_stated_end_s(container, stream) - end_s
        sample_aspect = float(stream.sample_aspect_ratio or 1)  # a pixel's width over its height
    if not shapes:
        raise ValueError("it has no frames")
    if len(shapes) > 1:
        sizes = " and ".join(f"{columns}×{rows}" for rows, columns in sorted(shapes))
        raise UserError(f"{path} has frames of {sizes} pixels. Split it where the size changes.")

    # The decoder's output is in display order, but AVI gives it the timestamps of decoding order.
    times_s.sort()
    for time_s in sorted(map(float, failed_times_s)):
        index = int(np.searchsorted(times_s, time_s))
        times_s.insert(index, time_s)
        decoded_indices.insert(index, None)
    if truncated_s > 1.5 * interval_s:
        missing_count = min(round(truncated_s / interval_s), MAX_FRAMES)
        times_s += (times_s[-1] + interval_s * np.arange(1, missing_count + 1)).tolist()
        decoded_indices += [None] * missing_count
    pixel_aspect = sample_aspect if transposed else 1 / sample_aspect
    header = _build_header(np.array(times_s), interval_s, pixel_aspect)
    return VideoLayout(shapes.pop(), header, tuple(decoded_indices))


def iterate_readers(path: Path, layout: VideoLayout) -> Iterator[Callable[[], np.ndarray]]:
    """Yields a read function for each frame. Call each before advancing the iterator."""
    with _open_container(path) as container:
        packets = _decode_packets(container, container.streams.best("video"))
        decoded = enumerate(frame for _, frames in packets for frame in frames or ())

        def read_frame(decoded_index: int | None) -> np.ndarray:
            if decoded_index is None:
                raise ValueError("The frame is damaged.")
            return _convert_frame(next(frame for i, frame in decoded if i == decoded_index))

        yield from (functools.partial(read_frame, index) for index in layout.decoded_indices)
