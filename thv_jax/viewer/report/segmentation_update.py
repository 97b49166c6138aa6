"""Writes new masks into a copy of a DICOM Segmentation, for when its source images are missing."""

import datetime
import itertools
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pydicom


def update_segmentation(
    previous_path: Path, path: Path, masks: Iterable[np.ndarray], is_edited: bool
) -> None:
    """Writes the segmentation at `previous_path` to `path` as a new instance with `masks`."""
    dataset = pydicom.dcmread(previous_path)
    # Frames are not padded to whole bytes, but eight of them always end on one.
    batches = itertools.batched(masks, 8, strict=False)
    bits = b"".join(np.packbits(batch, bitorder="little").tobytes() for batch in batches)
    dataset.PixelData = bits + bytes(len(bits) % 2)
    dataset.SegmentSequence[0].SegmentAlgorithmType = "SEMIAUTOMATIC" if is_edited else "AUTOMATIC"
    dataset.SeriesInstanceUID = pydicom.uid.generate_uid()
    dataset.SOPInstanceUID = pydicom.uid.generate_uid()
    dataset.file_meta.MediaStorageSOPInstanceUID = dataset.SOPInstanceUID
    now = datetime.datetime.now()
    dataset.ContentDate, dataset.ContentTime = f"{now:%Y%m%d}", f"{now:%H%M%S}"
    dataset.save_as(path)
