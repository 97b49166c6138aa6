"""Text that is burned into the pixels is illegible in every file that gets shared."""

import base64
import itertools
import json
import re
from pathlib import Path

import cv2
import imagecodecs
import matplotlib
import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

from tests.helpers import write_dicom
from tests.phantoms import SIDE_PX, make_oct_frame, make_valve_frame, write_oct_dicom
from thv_jax.viewer.images import build_thumbnail, encode_jpeg
from thv_jax.viewer.redaction import redact_image
from thv_jax.workflows.review import review

FONTS = ("DejaVuSans", "DejaVuSansMono-Bold", "STIXGeneral", "DejaVuSerif-Italic")
TEXT = "Müller^Anna 1954-03-12"
LEGIBLE, ILLEGIBLE = 0.45, 0.2  # values of `correlate_with_glyphs`
WHOLE_IMAGE = [np.ones((1, 1), bool)]


def render_glyphs(shape, centre, size=16, font="DejaVuSans"):
    """The opacity of a line of text, from 0 to 1."""
    path = Path(matplotlib.get_data_path(), f"fonts/ttf/{font}.ttf")
    image = Image.new("L", shape[1::-1])
    ImageDraw.Draw(image).text(centre, TEXT, 255, ImageFont.truetype(path, size), anchor="mm")
    return np.asarray(image) / 255


def burn_in_text(pixels, glyphs, ink):
    opacity = glyphs if pixels.ndim == 2 else glyphs[..., None]
    return np.rint(pixels * (1 - opacity) + np.multiply(ink, opacity)).astype(np.uint8)


def correlate_with_glyphs(pixels, glyphs):
    """How well a matched filter finds the letters, in the third of the line where it does best."""
    grey = pixels if pixels.ndim == 2 else cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    grey = cv2.resize(grey, glyphs.shape[::-1]).astype(float)
    left, top, width, height = cv2.boundingRect((glyphs > 0).view(np.uint8))
    # The mean along the line shows only that there is a line, so it is subtracted.
    image, template = (
        (plane - cv2.blur(plane, (height, 1)))[top : top + height, left : left + width]
        for plane in (grey, glyphs)
    )
    thirds = zip(np.array_split(image, 3, 1), np.array_split(template, 3, 1), strict=True)
    # The 1 is a noise floor of one grey level, so that rounding in a flat band counts for nothing.
    return max(
        abs(np.mean(a * b)) / np.sqrt((np.mean(a**2) + 1) * np.mean(b**2)) for a, b in thirds
    )


def compress_image(pixels):
    return imagecodecs.jpeg_decode(encode_jpeg(pixels))


def draw_lattice():
    """An upright valve of diamond cells on a noisy background, and its mask."""
    y, x = np.indices((512, 512))
    mask = (((x + y) % 30 < 3) | ((x - y) % 30 < 3)) & (abs(x - 256) < 110) & (abs(y - 256) < 110)
    noise = np.random.default_rng(0).normal(0, 4, mask.shape)
    return np.uint8(110 + x / 12 + noise - 50 * cv2.GaussianBlur(mask * 1.0, (0, 0), 0.8)), mask


@pytest.mark.parametrize("ink", [255, 0])
@pytest.mark.parametrize("centre", [(256, 24), (256, 256), (150, 300)])
def test_redact_image_removes_text_from_xray(ink, centre):
    clean, mask = draw_lattice()
    for font, size in itertools.product(FONTS, (11, 16, 26)):
        glyphs = render_glyphs(clean.shape, centre, size, font)
        image = compress_image(burn_in_text(clean, glyphs, ink))
        assert correlate_with_glyphs(image, glyphs) > LEGIBLE
        assert correlate_with_glyphs(redact_image(image, [mask]), glyphs) < ILLEGIBLE, (font, size)


@pytest.mark.parametrize("ink", [(255, 255, 255), (0, 255, 0)])
def test_redact_image_removes_text_across_oct_wall(ink):
    clean = np.uint8(make_oct_frame()[..., None] * (1, 0.6, 0.15))
    for font, size in itertools.product(FONTS, (12, 18)):
        glyphs = render_glyphs(clean.shape, (SIDE_PX / 2, SIDE_PX / 2 + 35), size, font)
        image = compress_image(burn_in_text(clean, glyphs, ink))
        assert correlate_with_glyphs(image, glyphs) > LEGIBLE
        redacted = redact_image(image, WHOLE_IMAGE)
        assert correlate_with_glyphs(redacted, glyphs) < ILLEGIBLE, (font, size)


def test_redact_image_removes_faint_and_rotated_text_away_from_result():
    clean, mask = draw_lattice()
    glyphs = render_glyphs(clean.shape, (256, 40), 30)
    image = burn_in_text(clean.T, glyphs, 140).T.copy()
    assert correlate_with_glyphs(image.T, glyphs) > LEGIBLE
    for masks in ([mask], []):
        assert correlate_with_glyphs(redact_image(image, masks).T, glyphs) < ILLEGIBLE


def test_redact_image_keeps_result_apart_from_the_line_of_text():
    clean, mask = draw_lattice()
    assert np.array_equal(redact_image(clean, [mask])[140:372, 140:372], clean[140:372, 140:372])
    image = burn_in_text(clean, render_glyphs(clean.shape, (256, 256)), 255)
    changed_rows, _ = np.nonzero((redact_image(image, [mask]) != image) & mask)
    assert changed_rows.min() >= 256 - 16 and changed_rows.max() <= 256 + 16
    section = make_oct_frame()
    assert np.array_equal(redact_image(section, WHOLE_IMAGE), section)


@pytest.mark.parametrize("shape", [(1, 1), (5, 300), (300, 5), (40, 40, 3)])
def test_redact_image_accepts_tiny_images(shape):
    image = np.full(shape, 90, np.uint8)
    assert np.array_equal(redact_image(image, WHOLE_IMAGE), image)


def test_build_thumbnail_removes_text():
    clean, mask = draw_lattice()
    glyphs = render_glyphs(clean.shape, (256, 24))
    thumbnail = build_thumbnail(burn_in_text(clean, glyphs, 255), mask, None, outline=False)
    assert correlate_with_glyphs(thumbnail, glyphs) < ILLEGIBLE


def decode_data_uri(uri):
    return imagecodecs.imread(base64.b64decode(uri.partition(",")[2]))


def read_report_images(path):
    scripts = re.findall(r'class="images">(.*?)</script>', path.read_text("utf-8"))
    return [decode_data_uri(json.loads(script)["image"]) for script in scripts]


@pytest.mark.parametrize("task", ["valve", "lumen"])
def test_report_movie_and_printout_hold_no_text(task, run_thv, open_page, tmp_path):
    if task == "valve":
        clean, write = make_valve_frame(0.2), write_dicom
    else:
        clean, write = make_oct_frame(), write_oct_dicom
    glyphs = render_glyphs(clean.shape, (len(clean) / 2, len(clean) * 0.85), 13)
    source = write(tmp_path / "case.dcm", np.array([burn_in_text(clean, glyphs, 255)] * 2))
    run_thv("segment", source, f"--model={task}", f"--out={tmp_path / 'out'}", "--save=gif")
    shared = read_report_images(tmp_path / "out/case/report.html")
    assert len(shared) == 2
    shared.append(np.asarray(Image.open(tmp_path / "out/case/overlay.gif").convert("RGB")))
    with review(tmp_path / "out") as address:
        page = open_page(address).page
        with page.expect_response("**/redacted/*") as for_printing:
            page.get_by_role("link", name="case", exact=True).click()
        page.wait_for_selector("#printout figure", state="attached")
        shared.append(decode_data_uri(for_printing.value.json()["image"]))
        on_screen = imagecodecs.imread(page.request.get(f"{page.url}images/0").body())
    assert correlate_with_glyphs(on_screen, glyphs) > LEGIBLE
    assert max(correlate_with_glyphs(image, glyphs) for image in shared) < ILLEGIBLE
