"""A video's frames, times and positions, in each container."""

from fractions import Fraction

import av
import cv2
import numpy as np
import pytest

from tests.helpers import make_noise
from thv_jax.errors import UserError
from thv_jax.io.images.image_files import to_grey
from thv_jax.io.inputs import open_sequence
from thv_jax.io.video import compute_positions

FRAMES = np.array(
    [
        cv2.equalizeHist(cv2.GaussianBlur(make_noise(seed, (48, 64)), (0, 0), 3))
        for seed in range(12)
    ]
)
CODECS = {
    "a.mp4": "libx264",
    "a.m4v": "mpeg4",
    "a.mkv": "libx264",
    "a.ts": "libx264",
    "a.mov": "mpeg4",
    "a.avi": "mpeg4",
    "a.wmv": "wmv2",
    "a.mpg": "mpeg2video",
    "a.flv": "flv",
    "a.webm": "libvpx-vp9",
}


def write_video(path, indices=range(12), codec=None, first_timestamp=0, configure=None):
    """Writes the FRAMES at `indices`, each with the timestamp of its index at 25 frames/s."""
    with av.open(path, "w") as container:
        stream = container.add_stream(codec or CODECS[path.name], rate=25)
        stream.codec_context.height, stream.codec_context.width = FRAMES.shape[1:]
        stream.codec_context.bit_rate = 2_000_000
        if configure:
            configure(stream)
        for index in indices:
            frame = av.VideoFrame.from_ndarray(FRAMES[index], "gray")
            frame.pts, frame.time_base = first_timestamp + index, Fraction(1, 25)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def identify_frames(sequence):
    """Each frame's index in FRAMES, or None if it is unreadable."""
    indices = []
    for load in sequence.loaders():
        try:
            errors = np.abs(FRAMES.astype(int) - to_grey(load())).mean(axis=(1, 2))
            assert errors.min() < 8
            indices.append(errors.argmin())
        except UserError:
            indices.append(None)
    return indices


@pytest.mark.parametrize("name", CODECS)
@pytest.mark.parametrize("indices", [range(12), (0, 1, 2, 3, 8, 9, 10, 11)])
def test_video_positions_match_timestamps(tmp_path, name, indices):
    sequence = open_sequence(write_video(tmp_path / name, indices), "lumen")
    assert identify_frames(sequence) == list(indices)
    assert list(sequence.header.frame_places or range(12)) == list(indices)
    assert sequence.header.frame_times_s == pytest.approx(np.array(indices) / 25)
    assert bool(sequence.header.warnings) == (len(indices) < 12)


def test_video_skips_frames_hidden_by_edit_list(tmp_path):
    # The muxer writes an edit list that starts at timestamp 0.
    sequence = open_sequence(write_video(tmp_path / "a.mp4", first_timestamp=-5), "valve")
    assert identify_frames(sequence) == list(range(5, 12)) and not sequence.header.warnings


@pytest.mark.parametrize(
    ("times_ms", "expected"),
    [
        ((0, 33, 67, 100, 133), (0, 1, 2, 3, 4)),
        ((0, 36, 64, 104, 131, 170), (0, 1, 2, 3, 4, 5)),
        ((0, 40, 80, 160, 240, 320), (0, 1, 2, 4, 6, 8)),
        ((0, 33, 67, 100, 3433), (0, 1, 2, 3, 103)),
        ((0, 40, 80, 120, 180, 240), (0, 1, 2, 3, 4.5, 6)),
        ((0, 40, 80, 100, 140, 180, 220), (0, 1, 2, 2.5, 3.5, 4.5, 5.5)),
    ],
)
def test_compute_positions_handles_jitter_and_gaps(times_ms, expected):
    assert compute_positions(np.array(times_ms) / 1000)[0] == pytest.approx(expected)


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("hflip", [False, True])
def test_video_applies_display_matrix(tmp_path, degrees, hflip):
    def configure(stream):
        stream.set_display_rotation(degrees, hflip=hflip)
        stream.codec_context.sample_aspect_ratio = Fraction(4, 3)

    sequence = open_sequence(write_video(tmp_path / "a.mp4", [0], configure=configure), "valve")
    expected = np.rot90(FRAMES[0], degrees // 90)[:, :: -1 if hflip else 1]
    assert sequence.shape == expected.shape
    assert np.abs(to_grey(next(iter(sequence))) - expected.astype(int)).mean() < 8
    assert sequence.header.pixel_aspect == pytest.approx(4 / 3 if degrees % 180 else 3 / 4)


@pytest.mark.parametrize("name", ["a.avi", "a.mkv"])
def test_truncated_video_reports_missing_frames(tmp_path, name):
    path = write_video(tmp_path / name, codec="ffv1")
    with av.open(path) as container:
        offset = list(container.demux())[7].pos
    path.write_bytes(path.read_bytes()[:offset])
    assert identify_frames(open_sequence(path, "valve")) == [*range(7), *[None] * 5]


def test_video_keeps_index_of_damaged_packet(tmp_path):
    path = write_video(
        tmp_path / "a.mov",
        codec="png",
        configure=lambda s: setattr(s.codec_context, "pix_fmt", "gray"),
    )
    with av.open(path) as container:
        offset = list(container.demux())[4].pos
    content = path.read_bytes()
    path.write_bytes(content[:offset] + bytes(64) + content[offset + 64 :])
    assert identify_frames(open_sequence(path, "valve")) == [0, 1, 2, 3, None, *range(5, 12)]


def test_video_rejects_playlist(tmp_path):
    write_video(tmp_path / "a.avi")
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile a.avi\n")
    with pytest.raises(UserError, match=r"list\.mp4 cannot be read"):
        open_sequence(tmp_path / "list.mp4", "valve")


def test_open_sequence_lists_accepted_suffixes_in_error(tmp_path):
    (tmp_path / "cine.rm").write_bytes(b"RMF" * 100)
    with pytest.raises(UserError, match=r"\.avi.*\.mp4.*\.wmv"):
        open_sequence(tmp_path / "cine.rm", "valve")
