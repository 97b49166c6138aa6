"""A directory of real X-ray backgrounds: its splits, and its images, decoded on demand."""

import dataclasses
from pathlib import Path

import cv2
import numpy as np

from thv_jax.data.example import SPLITS
from thv_jax.errors import UserError
from thv_jax.io.images.image_files import list_images, read_image, to_grey

# By the last digit of the file number. A later split takes precedence for duplicates.
_HELD_OUT_DIGITS = {"validation": 7, "test": 4}
_DUPLICATE_CORRELATION = 0.985


@dataclasses.dataclass(frozen=True)
class BackgroundImages:
    """Greyscale images by index. None is cached, so memory does not grow with `files`."""

    files: list[Path]

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> np.ndarray:
        return to_grey(read_image(self.files[index]))


def _compute_descriptor(file: Path) -> np.ndarray:
    """A thumbnail with mean 0 and norm 1, so that a dot product is a correlation."""
    image = to_grey(read_image(file)).astype(np.float32)
    thumbnail = cv2.resize(image, (32, 32), interpolation=cv2.INTER_AREA).ravel()
    thumbnail = thumbnail - thumbnail.mean()
    return np.asarray(thumbnail / (np.linalg.norm(thumbnail) + 1e-6))


def list_background_files(directory: str, split: str) -> list[Path]:
    """The files of `split`: a tenth each for validation and test, with all their duplicates.

    If every file name is a number, that number decides, so a file has the same split in any subset
    of a data set. Otherwise its index in the directory decides.
    """
    if not directory:
        return []
    files = list_images(Path(directory)) if Path(directory).is_dir() else []
    if not files:
        raise UserError(
            f"simulator.backgrounds is {directory}, which is not a directory of images. "
            "Give one with X-ray backgrounds."
        )
    descriptors = np.array([_compute_descriptor(file) for file in files])  # validates every file
    if split not in SPLITS:
        return files
    numbered = all(file.stem.isdecimal() for file in files)
    digits = np.array([(int(f.stem) if numbered else i) % 10 for i, f in enumerate(files)])
    splits = np.full(len(files), "train", object)
    for name, digit in _HELD_OUT_DIGITS.items():
        correlations = descriptors @ descriptors[digits == digit].T
        splits[(digits == digit) | (correlations > _DUPLICATE_CORRELATION).any(axis=1)] = name
    return [file for file, name in zip(files, splits, strict=True) if name == split]
