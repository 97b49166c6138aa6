"""Simulated inputs of every size for the other benchmarks.

Usage: python benchmarks/inputs.py DIRECTORY
"""

import itertools
import sys
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import pydicom
from pydicom import uid

from thv_jax.experiments.sources import create_simulator
from thv_jax.io.images.image_files import write_png
from thv_jax.workflows.config_files import load_config


def simulate_frames(task, frames, patient=0, seed=2718):
    """One patient's frames: a whole valve procedure, or a pullback as a console exports it."""
    settings = {"simulator.seed": seed} | ({"simulator.forms": "export"} if task == "lumen" else {})
    return list(create_simulator(load_config(task, settings), "test").sequence(patient, frames))


def resize_image(image, side):
    if image.dtype == bool:
        return resize_image(image * np.uint8(255), side) > 127
    return cv2.resize(image, (side, side), interpolation=cv2.INTER_CUBIC)


def write_dicom(path, images, count, lossless=False):
    """Cycles through `images`, and writes `count` frames of JPEG baseline or JPEG-LS."""
    colour, file = images[0].ndim == 3, pydicom.Dataset()
    file.SOPClassUID = uid.MultiFrameTrueColorSecondaryCaptureImageStorage
    if not colour:
        file.SOPClassUID = uid.XRayAngiographicImageStorage
    file.Modality = "OCT" if colour else "XA"
    file.set_pixel_data(images[0], "RGB" if colour else "MONOCHROME2", 8)
    encoded = [
        imagecodecs.jpegls_encode(image)
        if lossless
        else imagecodecs.jpeg_encode(image, 90, subsampling="422" if colour else None)
        for image in images
    ]
    file.PixelData = pydicom.encaps.encapsulate(
        [bytes(frame) for frame in itertools.islice(itertools.cycle(encoded), count)]
    )
    file["PixelData"].VR, file["PixelData"].is_undefined_length = "OB", True
    file.NumberOfFrames = count
    file.PhotometricInterpretation = "YBR_FULL_422" if colour else "MONOCHROME2"
    file.file_meta.TransferSyntaxUID = uid.JPEGLSLossless if lossless else uid.JPEGBaseline8Bit
    path.parent.mkdir(exist_ok=True)
    file.save_as(path, enforce_file_format=True)


def write_pairs(directory, masks, count):
    """Labels, and predictions that are a pixel off."""
    for number, mask in zip(range(count), itertools.cycle(masks)):
        write_png(directory / f"labels/{number:04}.png", mask)
        write_png(directory / f"predictions/{number:04}.png", np.roll(mask, 1, axis=1))


def write_inputs(directory):
    cine, pullback = simulate_frames("valve", 50), simulate_frames("lumen", 54)
    xray, oct_ = ([frame.export_image for frame in frames] for frames in (cine, pullback))
    for side in (300, 512, 2048):
        write_png(directory / f"valve_{side}.png", resize_image(xray[25], side))
    write_png(directory / "lumen_1024.png", resize_image(oct_[0], 1024))
    for count in (100, 1000):
        write_dicom(directory / f"cine_{count}.dcm", xray, count)
    write_dicom(
        directory / "cine_2048.dcm", [resize_image(x, 2048) for x in xray[::5]], 50, lossless=True
    )
    write_dicom(directory / "pullback.dcm", [resize_image(image, 1024) for image in oct_], 540)
    for number, side in enumerate(np.random.default_rng(0).integers(300, 1025, 30).tolist()):
        write_dicom(
            directory / f"study/{number}.dcm", [resize_image(x, side) for x in xray[20:28]], 8
        )

    struts = [frame.example.mask for frame in cine if frame.example.mask.any()]
    lumens = [resize_image(frame.example.mask, 512) for frame in pullback]
    write_pairs(directory / "one", struts[-1:], 1)
    write_pairs(directory / "thin", struts, 1000)
    write_pairs(directory / "dense", lumens, 100)
    write_pairs(directory / "empty", [np.zeros((512, 512), bool)], 100)
    write_pairs(directory / "large", [resize_image(mask, 2048) for mask in lumens[:10]], 10)


if __name__ == "__main__":
    write_inputs(Path(sys.argv[1]))
