"""Lists, reads and writes files that hold one image."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from natsort import natsorted, ns
from PIL import ExifTags, Image

from thv_jax.errors import UserError
from thv_jax.io.limits import validate_size

IMAGE_SUFFIXES = frozenset({".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp", ".pgm"})
_SYSTEM_FILES = frozenset({"thumbs.db", "desktop.ini", "__macosx", "dicomdir"})
_DECODING_ERRORS = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)
_TRANSPOSED_ORIENTATIONS = (5, 6, 7, 8)  # orientation tags that exchange rows and columns


def list_directory(directory: Path) -> list[Path]:
    """Lists entries in natural order (2 before 10), without hidden and system files."""
    entries = (p for p in directory.iterdir() if not p.name.startswith("."))
    entries = (p for p in entries if p.name.lower() not in _SYSTEM_FILES)
    return natsorted(entries, key=lambda path: path.name, alg=ns.IGNORECASE)


def list_images(directory: Path) -> list[Path]:
    """Returns the images directly in a directory."""
    return [
        p for p in list_directory(directory) if p.suffix.lower() in IMAGE_SUFFIXES and p.is_file()
    ]


def apply_orientation(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Flips and transposes `pixels` according to an EXIF or TIFF `orientation` tag."""
    if orientation in (3, 4, 6, 7):
        pixels = pixels[::-1]
    if orientation in (2, 3, 7, 8):
        pixels = pixels[:, ::-1]
    return np.ascontiguousarray(
        pixels.swapaxes(0, 1) if orientation in _TRANSPOSED_ORIENTATIONS else pixels
    )


def compute_oriented_shape(shape: tuple[int, int], orientation: int) -> tuple[int, int]:
    """Returns the (rows, columns) of the result of `apply_orientation`."""
    return (shape[1], shape[0]) if orientation in _TRANSPOSED_ORIENTATIONS else shape


def convert_to_array(image: Image.Image, apply_palette: bool = True) -> np.ndarray:
    """Converts `image` to grey [H, W] at its bit depth, RGB or RGBA.

    Without `apply_palette`, a palette image gives its indices.
    """
    if image.mode == "P" and not apply_palette:
        return np.asarray(image)
    if image.has_transparency_data:
        return np.asarray(image.convert("RGBA"))
    if image.mode == "1":
        return np.asarray(image.convert("L"))
    if image.mode in ("L", "F", "RGB") or image.mode.startswith("I"):
        pixels = np.asarray(image)
        return pixels.astype(pixels.dtype.newbyteorder("="), copy=False)
    return np.asarray(image.convert("RGB"))


@contextlib.contextmanager
def _open_image(path: Path) -> Iterator[Image.Image]:
    if not path.is_file():
        raise UserError(f"{path} does not exist. Check the path.")
    try:
        with Image.open(path) as image:
            validate_size(path, image.height, image.width)
            yield image
    except _DECODING_ERRORS as error:
        cause = "is empty" if path.stat().st_size == 0 else f"cannot be read as an image ({error})"
        raise UserError(f"{path} {cause}. Export or copy it again.") from error


def _read_orientation(image: Image.Image) -> int:
    # Pillow rotates a TIFF itself, and would decode a whole PNG to look for a tag after its pixels.
    has_exif = "exif" in image.info and image.format != "TIFF"
    return int(image.getexif().get(ExifTags.Base.Orientation, 1)) if has_exif else 1


def read_image_dimensions(path: Path) -> tuple[tuple[int, int], int]:
    """Returns an image's (rows, columns) and frame count, without decoding it."""
    with _open_image(path) as image:
        animated = image.format in ("PNG", "WEBP")  # a camera's JPEG may hold a preview
        return (
            compute_oriented_shape((image.height, image.width), _read_orientation(image)),
            getattr(image, "n_frames", 1) if animated else 1,
        )


def read_image(path: Path, apply_palette: bool = True) -> np.ndarray:
    """Reads a single-frame image file, and applies its orientation tag."""
    with _open_image(path) as image:
        orientation = _read_orientation(image)
        return apply_orientation(convert_to_array(image, apply_palette), orientation)


def to_grey(pixels: np.ndarray) -> np.ndarray:
    """Converts grey, RGB or RGBA pixels to [H, W] brightness of the same dtype."""
    if pixels.ndim == 2:
        return pixels
    return cv2.cvtColor(pixels, cv2.COLOR_RGBA2GRAY if pixels.shape[2] == 4 else cv2.COLOR_RGB2GRAY)


def write_png(path: Path, pixels: np.ndarray) -> None:
    """Writes grey or RGB pixels, or a boolean mask as 0 and 255."""
    options: list[int] = []
    if pixels.dtype == bool:
        pixels = pixels.view(np.uint8) * np.uint8(255)
        # Without PNG's row filter, a mask is a third smaller and decodes twice as fast.
        options = [cv2.IMWRITE_PNG_FILTER, cv2.IMWRITE_PNG_FILTER_NONE]
    if pixels.ndim == 3:
        pixels = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(cv2.imencode(".png", pixels, options)[1].tobytes())
