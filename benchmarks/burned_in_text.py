"""How often Tesseract reads text that was drawn on real frames, before and after redaction.

The result is the labelled outline of a valve or a lumen. One line of text, in a random font, size
and colour, is drawn near the image's top edge or across the result. A line counts as read if five
of its characters are read in a row. It needs the `tesseract` program.

Usage: python benchmarks/burned_in_text.py SAMPLE_DATA [--seed=N]
"""

import argparse
import collections
import csv
import difflib
import subprocess
from collections.abc import Iterator
from pathlib import Path

import cv2
import imagecodecs
import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from thv_jax.viewer.images import encode_jpeg
from thv_jax.viewer.redaction import redact_image

FONTS = ("DejaVuSans", "DejaVuSans-Bold", "DejaVuSansMono", "DejaVuSerif", "STIXGeneral", "cmss10")
TEXTS = ("NOVAK PETER 1948-07-21", "Lindqvist, Marta", "ID 73310596", "04/11/2022 09:35")
COLOURS = {"X-ray": ("white", "lightgrey", "black"), "OCT": ("white", "lime", "yellow", "black")}
MIN_READ_LENGTH = 5


def load_frames(directory: Path) -> Iterator[tuple[str, Image.Image, np.ndarray]]:
    """Yields the modality, the image, and the result's outline as (x, y) pixels."""
    with (directory / "tavi_real/labels.csv").open() as file:
        for row in csv.DictReader(file):
            corners = [value for key, value in row.items() if key.endswith(("_x", "_y"))]
            if all(corners):
                image = Image.open(directory / "tavi_real" / row["image"]).convert("L")
                yield "X-ray", image, np.array(corners, float).reshape(-1, 2)
    for path in sorted((directory / "ivoct_pullback/frames").iterdir())[:120:3]:
        mask = cv2.imread(str(directory / f"ivoct_pullback/masks/{path.stem}.png"), 0)
        yield "OCT", Image.open(path), cv2.convexHull(cv2.findNonZero(mask)).reshape(-1, 2)


def is_readable(pixels: np.ndarray, box: tuple[float, ...], text: str) -> bool:
    """Whether Tesseract reads `text` from the enlarged and contrast-stretched `box`."""
    line = np.asarray(Image.fromarray(pixels).convert("L").crop(box))
    scale = 64 / len(line)
    line = cv2.resize(line, None, fx=scale, fy=scale, interpolation=cv2.INTER_CUBIC)
    png = imagecodecs.png_encode(cv2.normalize(line, line, 0, 255, cv2.NORM_MINMAX))
    command = ["tesseract", "stdin", "stdout", "--psm", "7"]
    output = subprocess.run(command, input=png, capture_output=True, check=True).stdout.decode()
    match = difflib.SequenceMatcher(None, text.casefold(), output.casefold()).find_longest_match()
    return match.size >= MIN_READ_LENGTH


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sample_data", type=Path)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    rng, outcomes = np.random.default_rng(arguments.seed), collections.defaultdict(list)
    for modality, clean_image, outline in load_frames(arguments.sample_data):
        for position in ("at the edge", "across the result"):
            image, text = clean_image.copy(), str(rng.choice(TEXTS))
            font_path = Path(matplotlib.get_data_path(), f"fonts/ttf/{rng.choice(FONTS)}.ttf")
            font = ImageFont.truetype(font_path, round(rng.uniform(11, max(image.size) / 24)))
            centre = outline.mean(axis=0) + outline.std(axis=0) * rng.uniform(-1, 1, 2)
            anchor_xy = tuple(centre) if position != "at the edge" else (image.width / 3, 24)
            draw = ImageDraw.Draw(image)
            draw.text(anchor_xy, text, str(rng.choice(COLOURS[modality])), font, anchor="mm")
            box = tuple(np.add(draw.textbbox(anchor_xy, text, font, anchor="mm"), (-4, -4, 4, 4)))
            preview = imagecodecs.jpeg_decode(encode_jpeg(np.asarray(image)))
            redacted = redact_image(preview, polygons=[outline / image.size])
            reads = [is_readable(pixels, box, text) for pixels in (preview, redacted)]
            outcomes[modality, position].append(reads)
    for (modality, position), reads in outcomes.items():
        before, after = np.sum(reads, axis=0)
        print(f"{modality}, {position}: of {len(reads)} lines, {before} read before, {after} after")


if __name__ == "__main__":
    main()
