"""Writes RGB frames as a GIF or an MP4."""

import contextlib
from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np
from PIL import GifImagePlugin, Image

from thv_jax.errors import UserError


def write_gif(path: Path, frames: Iterable[np.ndarray], frames_per_s: float) -> None:
    """Writes a looping GIF frame by frame; Pillow's `save` would hold them all in memory."""
    with path.open("wb") as file:
        for index, frame in enumerate(frames):
            image = Image.fromarray(frame).quantize()
            if index == 0:
                size = image.size
                file.writelines(GifImagePlugin.getheader(image, info={"loop": 0})[0])
            file.writelines(
                GifImagePlugin.getdata(
                    image.resize(size), duration=1000 / frames_per_s, include_color_table=True
                )
            )
        file.write(b";")


def write_mp4(path: Path, frames: Iterable[np.ndarray], frames_per_s: float) -> None:
    """Writes an MPEG-4 video, every frame at the size of the first."""
    with contextlib.ExitStack() as stack:
        writer, size = None, (0, 0)
        for frame in frames:
            if writer is None:
                size = (frame.shape[1] // 2 * 2, frame.shape[0] // 2 * 2)
                writer = cv2.VideoWriter(
                    str(path.resolve()),
                    cv2.VideoWriter.fourcc(*"mp4v"),
                    round(frames_per_s, 2),
                    size,
                )
                stack.callback(writer.release)
            if not writer.isOpened():
                raise UserError(
                    f"{path.name} cannot be written by this build of OpenCV. Use --save=gif."
                )
            writer.write(cv2.cvtColor(cv2.resize(frame, size), cv2.COLOR_RGB2BGR))
