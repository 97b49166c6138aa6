"""Small inputs that tests build for themselves."""

import csv
import dataclasses
import json
import os
import sys
from pathlib import Path

import numpy as np
import pydicom
from PIL import Image
from pydicom import uid

from thv_jax.valve.simulator.placement import Pose
from thv_jax.workflows.config_files import load_config
from thv_jax.workflows.simulate import simulate

REPOSITORY_ROOT = Path(__file__).parents[1]
THV_COMMAND = [sys.executable, str(REPOSITORY_ROOT / "launch.py")]

_COMMON_TINY_OVERRIDES = {
    "num_steps": 4,
    "batch_size": 2,
    "validate_every_steps": 2,
    "validation_frames": 2,
    "simulator.evaluation_frames": 3,
    "optimizer.name": "adam",
    "model.network.widths": (8, 8),
    "model.network.down_blocks": (0, 1),
    "model.network.up_blocks": (0,),
}
TINY_OVERRIDES = {
    "valve": {**_COMMON_TINY_OVERRIDES, "crop.size": 32, "model.preprocessing.working_size": 64},
    "lumen": {**_COMMON_TINY_OVERRIDES, "model.preprocessing.depth": 32},
    "valve_outline:traced": _COMMON_TINY_OVERRIDES,
}
TINY_OVERRIDES["vessel"] = TINY_OVERRIDES["valve"]


def load_tiny_config(name, overrides=None):
    """A packaged config with a tiny network and few steps."""
    return load_config(name, {**TINY_OVERRIDES[name], **(overrides or {})})


def make_tiny_flags(name, overrides=None):
    settings = {**TINY_OVERRIDES[name], **(overrides or {})}
    return [f"--config={name}", *(f"--config.{key}={value}" for key, value in settings.items())]


def make_environment(**variables):
    return {**os.environ, "JAX_PLATFORMS": "cpu", **variables}


def simulate_files(directory, task, patient_count, frame_count, overrides=None):
    simulate(load_config(task, overrides), directory, patient_count, frame_count)
    return directory


def centre_valve(patient, spacing_mm, rotation_rad=-0.5, tilt_rad=0.1):
    """A simulated patient whose only valve is straight, high in contrast and centred."""
    pose = Pose(np.array([256.0, 256.0]), spacing_mm, rotation_rad, tilt_rad, roll_rad=0.0)
    shape = dataclasses.replace(patient.valve.shape, skew=0.0)
    return dataclasses.replace(
        patient,
        valve=dataclasses.replace(patient.valve, pose=pose, shape=shape),
        second_valve=None,
        hardware=0 * patient.hardware,
        strut_contrast=0.3,
    )


def read_csv(path):
    with Path(path).open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def read_json(path):
    return json.loads(Path(path).read_text())


def read_png(path):
    return np.asarray(Image.open(path))


def write_image(path, pixels, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **options)
    return Path(path)


def snapshot_directory(directory):
    return {p: p.read_bytes() for p in Path(directory).rglob("*") if p.is_file()}


def compute_dice(first, second):
    first, second = np.asarray(first, bool), np.asarray(second, bool)
    return 2 * (first & second).sum() / (first.sum() + second.sum())


def make_noise(seed, shape=(32, 32)):
    return np.random.default_rng(seed).integers(0, 256, shape, dtype=np.uint8)


def make_line_mask(seed=0, shape=(32, 32)):
    mask = np.zeros(shape, np.uint8)
    mask[5 + seed % 20 : 8 + seed % 20, 4:-4] = 255
    return mask


def write_labelled_directory(directory, patient_count=4, frame_count=2):
    """PATIENT/run/images and masks, with a manifest beside the directory."""
    rows = ["image,label,patient,split"]
    for patient in range(patient_count):
        for frame in range(frame_count):
            seed, acquisition = patient * frame_count + frame, f"{patient:03}/run"
            mask = make_line_mask(seed)
            write_image(
                directory / acquisition / f"images/{frame}.png",
                make_noise(seed) // 4 + (255 - mask) // 2,
            )
            write_image(directory / acquisition / f"masks/{frame}.png", mask)
            files = ",".join(
                f"{directory.name}/{acquisition}/{kind}/{frame}.png" for kind in ("images", "masks")
            )
            rows.append(f"{files},{patient:03},")
    manifest = directory.parent / "manifest.csv"
    manifest.write_text("\n".join(rows) + "\n")
    return manifest


def make_dicom_dataset(**attributes):
    item = pydicom.Dataset()
    item.update(attributes)
    return item


def write_dicom(path, frames, photometric="MONOCHROME2", bits=None, compress=None, **attributes):
    """Frames [n, H, W(, 3)] as an XA cine of a patient whose name must never leak."""
    frames = np.ascontiguousarray(frames)
    file = make_dicom_dataset(
        **{
            "SOPClassUID": uid.XRayAngiographicImageStorage,
            "Modality": "XA",
            "PatientName": "Secretname^Pat",
            "PatientID": "SECRET4711",
            "PatientBirthDate": "19400229",
            "StudyDate": "20190607",
            "StudyInstanceUID": uid.generate_uid(),
            "SeriesInstanceUID": uid.generate_uid(),
            **attributes,
        }
    )
    file.set_pixel_data(
        frames if len(frames) > 1 else frames[0], photometric, bits or 8 * frames.itemsize
    )
    if compress:
        syntax, encode = compress
        file.PixelData = pydicom.encaps.encapsulate([bytes(encode(frame)) for frame in frames])
        file["PixelData"].VR, file["PixelData"].is_undefined_length = "OB", True
        file.file_meta.TransferSyntaxUID = syntax
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    file.save_as(path, enforce_file_format=True)
    return Path(path)
