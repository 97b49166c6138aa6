"""`thv segment` and `thv score` beside release 0.4.0 and MONAI's bare network, in one run.

Each is a whole command, with its start-up and report. The two versions alternate on the same
simulated files, and the faster of two rounds counts. Another --seed gives other patients.

Usage: python benchmarks/beside_release.py [cine] [study] [score] [pullback] [empty] [--seed=N]
"""

import argparse
import functools
import itertools
import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from commands import HERE, LUMEN, VALVE, build_score_command, run_process, time_monai_ms
from inputs import resize_image, simulate_frames, write_dicom, write_pairs
from PIL import Image
from release import extract_release

from thv_jax.io.files import read_json
from thv_jax.io.images.image_files import write_png
from thv_jax.models.store import load_model
from thv_jax.valve.tracing.frame import trace_valve

SHORT, LONG = 10, 410  # frames


class ReleaseComparison:
    """Runs commands with the current code and with the release's, each with a separate cache."""

    def __init__(self, release, rounds):
        self._roots, self._rounds = (release, HERE.parent), rounds

    def _time_once(self, side, line, cold=False):
        os.environ["THV_CACHE_DIR"] = str(Path("cold" if cold else f"cache{side}").resolve())
        for directory in ("out", "cold"):
            shutil.rmtree(directory, ignore_errors=True)
        usage = run_process(sys.executable, self._roots[side] / "launch.py", *line.split())
        return usage.seconds, usage.cpu_s

    def warm_up(self, line):
        """Has both versions compile what a command needs."""
        for side in (0, 1):
            self._time_once(side, line)

    def time_command(self, line, cold=False):
        """Seconds [(release, current), (wall clock, CPU)]. The current results stay in `out`."""
        rounds = [
            [self._time_once(side, line, cold) for side in (0, 1)] for _ in range(self._rounds)
        ]
        return np.min(rounds, axis=0)


def print_times(title, times, unit="s"):
    (release_time, release_cpu), (current_time, current_cpu) = times
    print(
        f"{title:<46}{current_time:7.2f} {unit:<2}  0.4.0 {release_time:7.2f} {unit:<2} "
        f"{release_time / current_time:5.2f}× as fast; in CPU time "
        f"{release_cpu / current_cpu:.2f}×",
        flush=True,
    )


def time_frame_ms(comparison, title, images):
    """A frame's time is the difference between a long cine and a short one, without start-up."""
    for count in (SHORT, LONG):
        write_dicom(Path(f"cine{count}.dcm"), images + images[::-1], count)
    short, long = (f"segment cine{count}.dcm {VALVE} --out=out" for count in (SHORT, LONG))
    comparison.warm_up(short)
    start_up, whole = comparison.time_command(short), comparison.time_command(long)
    present = read_json(Path(f"out/cine{LONG}/summary.json"))["frames_present"]
    print_times(f"{title}, {LONG} frames, {present} with a valve", whole)
    print_times("  each further frame", each := 1000 * (whole - start_up) / (LONG - SHORT), "ms")
    return each[1, 0]


def time_cine(comparison, simulate_patient):
    peers = time_monai_ms()
    print("A bare UNet at 512²:", "; ".join(f"{k} {v:.1f} ms" for k, v in peers.items()))
    for number, side in enumerate((512, 1024)):
        frames = simulate_patient("valve", 100, number)
        images = [
            resize_image(f.export_image, side) for f in frames if f.example.stage == "expanded"
        ]
        current_time = time_frame_ms(comparison, f"A cine of {side}²", images)
        print(f"  {min(peers.values()) / current_time:.2f}× as fast as MONAI's fastest at 512²")


def time_empty(comparison, simulate_patient):
    frames = simulate_patient("valve", 200, 0)
    time_frame_ms(
        comparison, "An empty cine", [f.export_image for f in frames if f.example.stage == "absent"]
    )


def time_study(comparison, simulate_patient):
    for number, side in enumerate(np.random.default_rng(0).integers(300, 1025, 30).tolist()):
        images = [
            resize_image(frame.export_image, side)
            for frame in simulate_patient("valve", 20, 2 + number)[8:16]
        ]
        write_dicom(Path(f"study/{number}.dcm"), images, len(images))
    comparison.warm_up(f"segment study/0.dcm {VALVE} --out=out")
    print_times(
        "30 cines of 8 frames, 300² to 1024²",
        comparison.time_command(f"segment study {VALVE} --out=out"),
    )


def write_model_pairs(directory, simulate_patient, count):
    """Labels and the valve model's masks, saved by Pillow as another tool might."""
    model = load_model("valve")
    examples = (simulate_patient("valve", 1, number)[0].example for number in range(20))
    mask_pairs = [(example.mask, trace_valve(model, example.image).mask) for example in examples]
    for number, masks in zip(range(count), itertools.cycle(mask_pairs)):
        for side, mask in zip(("labels", "predictions"), masks, strict=True):
            (directory / side).mkdir(parents=True, exist_ok=True)
            Image.fromarray(mask * np.uint8(255)).save(directory / side / f"{number:04}.png")


def time_score(comparison, simulate_patient):
    lumens = [resize_image(frame.example.mask, 2048) for frame in simulate_patient("lumen", 10, 0)]
    write_model_pairs(Path("thin"), simulate_patient, 1000)
    write_pairs(Path("one"), [simulate_patient("valve", 1, 0)[0].example.mask], 1)
    write_pairs(Path("large"), lumens, 10)
    write_pairs(Path("one_large"), lumens, 1)
    comparison.warm_up(build_score_command("one"))
    comparison.warm_up(build_score_command("one_large"))
    print_times("score, 1,000 thin masks", comparison.time_command(build_score_command("thin")))
    print_times(
        "score, 10 dense masks of 2048²", comparison.time_command(build_score_command("large"))
    )
    print_times(
        "score, one pair, cold", comparison.time_command(build_score_command("one"), cold=True)
    )


def time_pullback(comparison, simulate_patient):
    patients = (simulate_patient("lumen", 54, number) for number in itertools.count())
    frames = next(
        sequence for sequence in patients if any(f.geometry["stent_area_mm2"] for f in sequence)
    )
    small, large = (
        [resize_image(frame.export_image, side) for frame in frames] for side in (512, 1024)
    )
    for number, image in zip(range(270), itertools.cycle(small + small[::-1])):
        write_png(Path(f"pullback/{number + 1:04}.png"), image)
    write_dicom(Path("pullback.dcm"), large + large[::-1], 540)
    comparison.warm_up("segment pullback/0001.png --model=lumen --out=out")
    for title, flags in (
        ("A stented pullback, 270 PNG files of 512²", "pullback --model=lumen --spacing_mm=0.014"),
        ("The same, 540 colour JPEG frames of 1024²", f"pullback.dcm {LUMEN}"),
    ):
        print_times(
            title, comparison.time_command(f"segment {flags} --frame_spacing_mm=0.1 --out=out")
        )


if __name__ == "__main__":
    parts = {
        part.__name__.removeprefix("time_"): part
        for part in (time_cine, time_study, time_score, time_pullback, time_empty)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["cine", "study", "score", "pullback"])
    parser.add_argument("--seed", type=int, default=1414)
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()
    chosen = [parts[name] for name in options.parts]
    with (
        tempfile.TemporaryDirectory() as temporary_directory,
        extract_release("0.4.0") as release_directory,
    ):
        os.chdir(temporary_directory)
        for part in chosen:
            part(
                ReleaseComparison(release_directory, options.rounds),
                functools.partial(simulate_frames, seed=options.seed),
            )
