"""The valve model card's figures on real frames.

Usage: python benchmarks/valve_real.py TAVI_REAL [--model=DIR] [--no_valve=DIR] [--overlays=DIR]

TAVI_REAL holds labels.csv, with each still's stage and the corners of its single open valves.
"""

import argparse
import csv
from pathlib import Path

import cv2
import numpy as np
from stills import segment_images

from thv_jax.io.images.image_files import list_images, read_image, to_grey, write_png
from thv_jax.models.store import load_model
from thv_jax.valve.tracing.views import LENGTHS, compute_rim_lengths
from thv_jax.viewer.images import draw_overlay

CORNERS = [f"{end}_{side}" for end in ("outflow", "inflow") for side in ("left", "right")]
MOVED_FRAMES, ASSUMED_INFLOW_MM = 20, 26  # the stills have no spacing


def parse_corners(row):
    return np.array([complex(float(row[f"{c}_x"]), float(row[f"{c}_y"])) for c in CORNERS])


def compute_errors_percent(measures, corners):
    """Errors of both widths and the height, as projected. NaN where a length is withheld."""
    outflow, inflow, *heights = compute_rim_lengths(corners)
    lengths = [measures.lengths.get(name, np.nan) for name in LENGTHS]
    height = np.mean(lengths[3:]) * np.cos(np.radians(measures.others.get("foreshortening_deg", 0)))
    return 100 * (
        np.array([lengths[0] / inflow, lengths[2] / outflow, height / np.mean(heights)]) - 1
    )


def get_lengths(measures):
    return np.array([measures.lengths.get(name, np.nan) for name in LENGTHS])


def pad_to_wide_screen(image):
    rows, columns = image.shape
    return np.pad(image, ((rows // 3, 2 * rows // 3), (columns // 2, 2 * columns)))


def crop_to_valve(image, corners):
    points = np.column_stack([corners.imag, corners.real])
    padding = 0.2 * np.ptp(points, axis=0).max()
    top, left = np.maximum(points.min(axis=0) - padding, 0).astype(int)
    bottom, right = (points.max(axis=0) + padding).astype(int)
    return image[top:bottom, left:right]


def print_pass_count(title, results):
    """Prints how many of the named `results` are true, and the names of the others."""
    failed = [name for name, holds in results.items() if not holds]
    print(f"{title}: {len(results) - len(failed)} of {len(results)}", *failed[:12])


def report_open_valves(model, images, measures, corners):
    whole = {name: np.isfinite(get_lengths(measures[name])).all() for name in corners}
    errors = {
        name: np.abs(compute_errors_percent(measures[name], values))
        for name, values in corners.items()
    }
    print_pass_count("Single open valves with all five lengths", whole)
    print_pass_count(
        "Both rim widths and the height within 5%", {n: e.max() < 5 for n, e in errors.items()}
    )
    far = [
        name for name, values in errors.items() if (values > 10).any() and not measures[name].flags
    ]
    print(f"Over 10% off and unflagged: {len(far)}", *far)
    medians = np.nanmedian(list(errors.values()), axis=0)
    print("Median error: inflow {:.1f}%, outflow {:.1f}%, height {:.1f}%".format(*medians))
    changes = {
        "mirrored": lambda name: images[name][:, ::-1],
        "inverted": lambda name: 255 - images[name],
        "on a wide black screen": lambda name: pad_to_wide_screen(images[name]),
        "cropped close": lambda name: crop_to_valve(images[name], corners[name]),
        "upside down": lambda name: images[name][::-1, ::-1],
    }
    for title, change in changes.items():
        same, order = {}, [0, 1, 2, 4, 3] if title == "mirrored" else slice(None)
        for name in (name for name in corners if whole[name]):
            again = get_lengths(segment_images(model, [change(name)]).frames[0])[order]
            same[name] = np.abs(again / get_lengths(measures[name]) - 1).max() < 0.03
        print_pass_count(f"The same five lengths within 3%, {title}", same)
    report_shifted_stills(model, [images[name] for name in corners if whole[name]][::4])


def report_shifted_stills(model, images):
    swings_mm = []
    for image in images:
        frames = [np.roll(image, shift, axis=0) for shift in range(MOVED_FRAMES)]
        summary = segment_images(model, frames).summary
        swings = [summary.get(f"{name}_swing_px", np.nan) for name in LENGTHS]
        swings_mm.append(max(swings) * ASSUMED_INFLOW_MM / summary.get("inflow_width_px", np.nan))
    print(
        f"{len(images)} stills moved a pixel at a time: the largest swing of a length is "
        f"{np.nanmedian(swings_mm):.2f} mm at the median and {np.nanmax(swings_mm):.2f} at worst"
    )


def report_stages(rows, measures):
    def select_stages(*stage_names):
        return {name: measures[name] for name, row in rows.items() if row["stage"] in stage_names}

    unopened, empty = select_stages("crimped", "deploying"), select_stages("absent")
    print_pass_count(
        "Crimped or deploying found", {n: m.stage != "absent" for n, m in unopened.items()}
    )
    for stage in ("crimped", "deploying", "expanded"):
        print_pass_count(
            f"Called {stage}",
            {name: frame.stage == stage for name, frame in select_stages(stage).items()},
        )
    wrong = [name for name, frame in (unopened | empty).items() if frame.stage == "expanded"]
    print(f"Unopened or absent, but called expanded: {len(wrong)}", *wrong)
    detected = [name for name, frame in empty.items() if frame.stage != "absent"]
    measured = sum(bool(frame.lengths) for frame in empty.values())
    print(
        f"A valve in {len(detected)} of {len(empty)} frames with none, {measured} measured",
        *detected,
    )
    pairs = [name for name, row in rows.items() if row["no_corners"] == "two_valves"]
    print_pass_count(
        "Two valves given no lengths", {name: not measures[name].lengths for name in pairs}
    )


def write_overlay(path, image, result):
    canvas = draw_overlay(image, result.masks[0], None, outline=False)
    for ends in result.frames[0].callipers.values():
        cv2.line(canvas, *((round(p.real), round(p.imag)) for p in ends), (60, 224, 240))
    write_png(path, canvas)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--model", default="valve")
    parser.add_argument("--no_valve", type=Path, help="real images without a valve")
    parser.add_argument("--overlays", type=Path, help="where to draw each frame's result")
    options = parser.parse_args()
    chosen = load_model(options.model)
    with (options.directory / "labels.csv").open(newline="") as file:
        labels = {Path(row["image"]).stem: row for row in csv.DictReader(file)}
    stills = {n: to_grey(read_image(options.directory / row["image"])) for n, row in labels.items()}
    outcomes = {name: segment_images(chosen, [image]) for name, image in stills.items()}
    for still, outcome in outcomes.items() if options.overlays else ():
        write_overlay(options.overlays / f"{still}.png", stills[still], outcome)
    measured_stills = {name: outcome.frames[0] for name, outcome in outcomes.items()}
    report_stages(labels, measured_stills)
    marked = {name: parse_corners(row) for name, row in labels.items() if row["inflow_left_x"]}
    report_open_valves(chosen, stills, measured_stills, marked)
    if options.no_valve:
        files = list_images(options.no_valve)
        summaries = {f.stem: segment_images(chosen, [read_image(f)]).summary for f in files}
        print_pass_count(
            f"No valve in {options.no_valve}", {n: not s["present"] for n, s in summaries.items()}
        )
