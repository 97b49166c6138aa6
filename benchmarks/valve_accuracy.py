"""The valve model card's figures on simulated patients.

Usage: python benchmarks/valve_accuracy.py BACKGROUNDS [--model=DIR] [--split=validation]

The fixed frames come from the simulator of release 0.3.0, so later changes cannot affect them.
"""

import argparse
import collections
import itertools
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
from release import extract_release
from stills import segment_images

from thv_jax import metrics
from thv_jax.experiments.sources import create_simulator
from thv_jax.models.store import load_model
from thv_jax.valve.measures.lengths import DEPTHS
from thv_jax.valve.tracing.views import LENGTHS
from thv_jax.workflows.config_files import load_config

FIXED_FRAMES, CURRENT_VALVE_COUNT = 500, 150
UNSEEN_FAMILIES = "octagonal,ladder,petal"
MAX_TILT_DEG, ANNULUS_MM = 25, 4.0
Frame = collections.namedtuple("Frame", "image label stage spacing_mm truth")
_WRITE_FRAMES = """
import pickle, sys, types
from thv_jax.valve.simulator.cines import ValveSimulator
families = "hourglass,barrel,open_arch,hexagonal,zigzag"
config = types.SimpleNamespace(seed=0, backgrounds=sys.argv[1], families=families)
frames = map(ValveSimulator(config, sys.argv[2]).frame, range(int(sys.argv[3])))
rows = [(f.picture, f.example.mask, f.example.stage, f.example.spacing_mm[0], f.geometry)
        for f in frames]
pickle.dump(rows, sys.stdout.buffer)
"""


def simulate_release_frames(backgrounds, split, count=FIXED_FRAMES):
    argv = [backgrounds.resolve(), split, str(count)]
    with extract_release("0.3.0") as directory:
        rows = subprocess.check_output([sys.executable, "-c", _WRITE_FRAMES, *argv], cwd=directory)
    return [Frame(*row) for row in pickle.loads(rows)]


def simulate_current_frames(backgrounds, split, families):
    overrides = {"simulator.backgrounds": str(backgrounds), "simulator.families": families}
    config = load_config("valve", overrides)
    for frame in map(create_simulator(config, split).frame, itertools.count()):
        example = frame.example
        yield Frame(
            example.image, example.mask, example.stage, example.spacing_mm[0], frame.geometry
        )


def is_open(frame):
    single = frame.stage in ("expanded", "contrast") and frame.truth.get("valves", 1) == 1
    return single and abs(frame.truth["tilt_deg"]) < MAX_TILT_DEG


def compute_annulus(frame):
    """A line across the valve that meets its axis `ANNULUS_MM` above the inflow."""
    inflow, outflow = (
        complex(frame.truth[f"{end}_x_px"], frame.truth[f"{end}_y_px"])
        for end in ("inflow", "outflow")
    )
    height_mm = (frame.truth["left_height_mm"] + frame.truth["right_height_mm"]) / 2
    step = (outflow - inflow) * ANNULUS_MM / height_mm
    return inflow + step - 0.2j * step, inflow + step + 0.2j * step


def measure_frame(model, frame):
    """The mask, the measures, and the mean depth below the annulus if the valve is open."""
    result = segment_images(model, [frame.image], spacing_mm=frame.spacing_mm)
    marked = (
        result.remeasure(annulus_px=compute_annulus(frame))[0].lengths if is_open(frame) else {}
    )
    return result.masks[0], result.frames[0], np.mean([marked.get(n, np.nan) for n in DEPTHS])


def print_masks(frames, results):
    scores, empty = collections.defaultdict(list), []
    for frame, (mask, *_) in zip(frames, results, strict=True):
        if frame.label.any():
            dice = metrics.overlap_scores(mask, frame.label)["dice"]
            d1 = metrics.label_distances(mask, frame.label)["d1"]
            scores[frame.stage].append((float(dice), float(d1), not mask.any()))
        elif frame.stage == "absent":
            empty.append(mask.any())
    for stage, rows in sorted(scores.items()):
        dice, d1, missed = np.transpose(rows)
        print(
            f"{stage}: {len(rows)} frames, {missed.sum():.0f} missed, mean Dice {dice.mean():.3f}, "
            f"median {np.median(dice):.3f}, median D1 {np.median(d1):.2f} px"
        )
    print(f"absent: a valve in {sum(empty)} of {len(empty)}")


def print_errors(title, errors, unit):
    errors = np.abs(errors)[np.isfinite(errors)]
    median, high, worst = np.quantile(errors, (0.5, 0.95, 1))
    print(
        f"{title}: error {median:.2f} {unit} at the median, {high:.2f} at the 95th percentile, "
        f"{worst:.1f} at worst"
    )


def print_lengths(frames, results):
    rows = []
    for frame, (_, measures, depth_mm) in zip(frames, results, strict=True):
        if is_open(frame):
            truths = np.array([frame.truth[f"{name}_mm"] for name in LENGTHS])
            asymmetry = 100 * (truths[3:].max() / truths[3:].min() - 1)
            row = (
                [measures.lengths.get(name, np.nan) for name in LENGTHS] - truths,
                [measures.intervals.get(name, np.nan) for name in LENGTHS],
                measures.others.get("asymmetry_percent", np.nan) - asymmetry,
                depth_mm - ANNULUS_MM,
                frame.truth["family"] == "open_arch",
                truths,
                bool(measures.flags),
            )
            rows.append(row)
    errors, intervals, asymmetries, depths, arches, truths, is_flagged = map(
        np.array, zip(*rows, strict=True)
    )
    for title, chosen in (("Open valves", slice(None)), ("Open arches among them", arches)):
        whole = np.isfinite(errors[chosen]).all(axis=1)
        if not whole.any():
            continue
        print_errors(
            f"{title}, {whole.sum()} of {len(whole)} with five lengths", errors[chosen], "mm"
        )
    found_count = sum(r[0].any() for f, r in zip(frames, results, strict=True) if is_open(f))
    accurate_count = (np.abs(errors) < 0.05 * truths).all(axis=1).sum()
    print(f"Of {len(errors)}, {found_count} are found and {accurate_count} are all within 5%")
    print_errors(f"The {(~is_flagged).sum()} that have no flag", errors[~is_flagged], "mm")
    covered = (np.abs(errors) <= intervals)[np.isfinite(errors)]
    print(f"The 95% intervals cover {covered.mean():.1%} of {len(covered)} lengths")
    print_errors("Asymmetry", asymmetries, "percentage points")
    print_errors("Implantation depth, the mean of both sides", depths, "mm")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backgrounds", type=Path)
    parser.add_argument("--model", default="valve")
    parser.add_argument("--split", default="test", choices=("validation", "test"))
    options = parser.parse_args()
    chosen, source = load_model(options.model), (options.backgrounds, options.split)
    print("The fixed frames")
    fixed = simulate_release_frames(*source)
    outcomes = [measure_frame(chosen, frame) for frame in fixed]
    print_masks(fixed, outcomes)
    print_lengths(fixed, outcomes)
    for title, families in (("The current simulator", ""), ("Unseen families", UNSEEN_FAMILIES)):
        print(title)
        open_frames = filter(is_open, simulate_current_frames(*source, families))
        frames = list(itertools.islice(open_frames, CURRENT_VALVE_COUNT))
        print_lengths(frames, [measure_frame(chosen, frame) for frame in frames])
