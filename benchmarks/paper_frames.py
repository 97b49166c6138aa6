"""Writes simulated frames like the valve paper's, on which to compare its network with ours.

Usage: python benchmarks/paper_frames.py BACKGROUNDS OUT

The paper trains on expanded valves and empty frames from one room. The current simulator also adds
magnified views, second valves and clutter, so these frames come from the simulator of 0.3.0.
The test frames are the expanded ones of the valve model card.
"""

import sys
from pathlib import Path

import cv2
import numpy as np
from valve_accuracy import FIXED_FRAMES, simulate_release_frames

from thv_jax.results.tables import write_csv

FRAME_COUNTS = {
    "train": 2500,
    "validation": 40,
    "test": FIXED_FRAMES,
}  # before other stages are dropped


def write_frames(backgrounds, output_directory):
    output_directory.mkdir(parents=True)
    for split, count in FRAME_COUNTS.items():
        for index, frame in enumerate(simulate_release_frames(backgrounds, split, count)):
            if frame.stage == "expanded" or (frame.stage, split) == ("absent", "train"):
                name = f"sim_{split}_0_{index + 1:04}"
                cv2.imwrite(output_directory / f"{name}.png", frame.image)
                cv2.imwrite(output_directory / f"{name}_label.png", frame.label * np.uint8(255))
                files = {"image": f"{name}.png", "label": f"{name}_label.png"}
                yield {**files, "patient": name, "split": split, "stage": frame.stage}


if __name__ == "__main__":
    backgrounds, out = map(Path, sys.argv[1:])
    write_csv(out / "manifest.csv", list(write_frames(backgrounds, out)))
