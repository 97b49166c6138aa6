import zipfile

import cv2
import numpy as np
import pytest
from PIL import Image

from tests.helpers import compute_dice, read_json, write_image
from thv_jax.errors import UserError
from thv_jax.io.images.image_files import read_image
from thv_jax.io.labels import imagej_rois
from thv_jax.io.labels.mask_classes import parse_label_values
from thv_jax.io.labels.masks import MaskConverter, to_mask
from thv_jax.io.labels.points import PointTable
from thv_jax.io.labels.probability_maps import PixelValueStatistics, to_probability
from thv_jax.io.labels.reader import make_label_opener

MASK = cv2.circle(np.zeros((64, 80), np.uint8), (30, 30), 18, 1, 4) > 0
WHITE = MASK * np.uint8(255)


def make_palette_mask():
    image = Image.fromarray(MASK.astype(np.uint8)).convert("P")
    image.putpalette([0, 0, 0, 128, 0, 0])
    return image


ENCODINGS = {
    "0/1": MASK.astype(np.uint8),
    "0/255": WHITE,
    "1-bit": MASK,
    "16-bit": MASK * np.uint16(65535),
    "16-bit 0/1": MASK.astype(np.uint16),
    "blue": np.dstack([0 * WHITE, 0 * WHITE, WHITE]),
    "opaque RGBA": np.dstack([WHITE, WHITE, WHITE, WHITE | 255]),
    "black on a transparent layer": np.dstack([0 * WHITE] * 3 + [WHITE]),
    "red on transparent white": np.dstack([WHITE | 255, ~WHITE, ~WHITE, WHITE]),
    "black on white": ~WHITE,
    "1-bit black on white": ~MASK,
    "yellow on white": np.dstack([WHITE | 255, WHITE | 255, ~WHITE]),
}


def infer_probability_scale(frames):
    statistics = PixelValueStatistics()
    for frame in frames:
        statistics.add_frame(frame)
    return statistics.scale


@pytest.mark.parametrize("encoding", [*ENCODINGS, "palette"])
def test_mask_converter_decodes_every_encoding(tmp_path, encoding):
    (make_palette_mask() if encoding == "palette" else Image.fromarray(ENCODINGS[encoding])).save(
        tmp_path / "m.png"
    )
    pixels = read_image(tmp_path / "m.png")
    np.testing.assert_array_equal(MaskConverter("--values")(pixels, (), "m"), MASK)
    np.testing.assert_array_equal(to_probability(pixels, infer_probability_scale([pixels])), MASK)


def test_to_mask_thresholds_soft_edges_at_midpoint(tmp_path):
    np.testing.assert_array_equal(
        to_mask(read_image(write_image(tmp_path / "m.jpg", WHITE, quality=80))), MASK
    )
    assert compute_dice(to_mask(cv2.GaussianBlur(WHITE, (0, 0), 0.8)), MASK) > 0.98


def test_label_conversion_handles_blank_masks_and_low_probabilities():
    assert not to_mask(0 * WHITE).any() and not to_mask(WHITE | 255).any()
    low_map = (np.arange(WHITE.size) % 9).astype(np.uint8).reshape(WHITE.shape)
    speck = np.pad(np.uint8([[20]]), 3)
    assert (
        infer_probability_scale([low_map])
        == infer_probability_scale([speck, low_map, WHITE])
        == 255
    )
    assert to_probability(speck, 255).max() == pytest.approx(20 / 255)
    assert infer_probability_scale([np.float32([[0, 0.3, 1.0000001]])]) == 1


def test_rois_round_trip_by_position_or_name(tmp_path):
    square = np.array([[9.5, 4.5], [29.5, 4.5], [29.5, 14.5], [9.5, 14.5]])
    imagej_rois.write_rois(tmp_path / "RoiSet.zip", {7: square})
    expected = np.zeros((40, 40), bool)
    expected[5:15, 10:30] = True
    np.testing.assert_array_equal(
        imagej_rois.rasterise_shapes(imagej_rois.read_rois(tmp_path / "RoiSet.zip")[7], (40, 40)),
        expected,
    )
    with zipfile.ZipFile(tmp_path / "named.zip", "w") as archive:
        archive.writestr(
            "0012-0010-0020.roi", imagej_rois.roifile.ImagejRoi.frompoints(square + 0.5).tobytes()
        )
    assert list(imagej_rois.read_rois(tmp_path / "named.zip")) == [12]


def test_read_rois_rejects_oversized_archive(tmp_path, monkeypatch):
    monkeypatch.setattr(imagej_rois, "MAX_ARCHIVE_BYTES", 1000)
    with zipfile.ZipFile(tmp_path / "big.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("0001.roi", bytes(2000))
    with pytest.raises(UserError, match="limit"):
        imagej_rois.read_rois(tmp_path / "big.zip")


def test_read_rois_matches_public_references(sample_data):
    def read_outline(name):
        (shapes,) = imagej_rois.read_rois(sample_data / f"imagej_roi/{name}.roi").values()
        return shapes[0][0] + 0.5, read_json(sample_data / f"imagej_roi/{name}.json")[name]

    for name in ("polygon", "polygon-left", "freehand"):
        points, expected = read_outline(name)
        np.testing.assert_allclose(points, np.transpose([expected["x"], expected["y"]]), atol=1e-3)
    points, box = read_outline("oval")
    assert imagej_rois.rasterise_shapes([[points]], (200, 200)).sum() == pytest.approx(
        np.pi * box["width"] * box["height"] / 4, rel=0.015
    )
    points, axis = read_outline("ellipse")
    np.testing.assert_allclose(
        points.mean(axis=0),
        [(axis["ex1"] + axis["ex2"]) / 2, (axis["ey1"] + axis["ey2"]) / 2],
        atol=0.1,
    )
    for name in ("point", "polyline"):
        with pytest.raises(UserError, match="encloses no area"):
            read_outline(name)


def make_border(mask, width):
    return (cv2.dilate(mask.astype(np.uint8), np.ones((width, width), np.uint8)) > 0) & ~mask


DISC = cv2.circle(np.zeros((128, 128), np.uint8), (60, 60), 30, 1, -1) > 0
WIRE = cv2.line(np.zeros((128, 128), np.uint8), (9, 20), (100, 70), 1) > 0
# The object and its value, and the other class and its value.
CLASSES = {
    "ignored border": (DISC, 1, make_border(DISC, 5), 255),
    "thin, with an ignored border": (WIRE, 1, make_border(WIRE, 3), 255),
    "ignored background": (DISC, 1, ~DISC & ~make_border(DISC, 9), 255),
    "grey levels": (DISC, 127, make_border(DISC, 31), 255),
    "grey outside": (DISC, 255, make_border(DISC, 31), 128),
    "two wires": (WIRE, 127, np.roll(WIRE, 20, 0), 255),
    "class numbers": (DISC, 1, make_border(DISC, 9), 2),
    "colours": (DISC, (255, 0, 0), make_border(DISC, 31), (0, 255, 0)),
    "dark red and white": (DISC, (128, 0, 0), make_border(DISC, 5), (224, 224, 192)),
}


@pytest.mark.parametrize(
    ("encoding", "suffix"),
    [*((encoding, "png") for encoding in CLASSES), ("grey levels", "jpg"), ("colours", "jpg")],
)
def test_mask_converter_requires_values_for_multiple_classes(tmp_path, encoding, suffix):
    first, value, second, other = CLASSES[encoding]
    pixels = np.uint8(np.multiply.outer(first, value) + np.multiply.outer(second, other))
    pixels = read_image(write_image(tmp_path / f"m.{suffix}", pixels, quality=92))
    name = f"#{bytes(value).hex()}" if isinstance(value, tuple) else str(value)
    with pytest.raises(UserError, match=f"several classes.*{name * (suffix == 'png')}.*--values"):
        MaskConverter("--values")(pixels, (), "m")
    assert compute_dice(
        MaskConverter("")(pixels, parse_label_values(name), "m"), first
    ) > 0.999 - 0.05 * (suffix == "jpg")


@pytest.mark.parametrize("shape", [DISC, WIRE, MASK, np.pad(np.ones((41, 31), bool), 21)])
@pytest.mark.parametrize("colour", [255, (255, 40, 0)])
def test_mask_converter_accepts_soft_edges(tmp_path, shape, colour):
    sharp = np.uint8(np.multiply.outer(shape, colour))
    softened = [
        *(cv2.GaussianBlur(sharp, (0, 0), sigma) for sigma in (0.5, 1, 2)),
        cv2.resize(sharp, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA),
        cv2.resize(sharp, None, fx=2, fy=2),
        *(read_image(write_image(tmp_path / "m.jpg", sharp, quality=q)) for q in (60, 85, 98)),
    ]
    for pixels in softened:
        np.testing.assert_array_equal(MaskConverter("")(pixels, (), "m"), to_mask(pixels))


def test_mask_converter_selects_palette_class_by_index_or_colour(tmp_path):
    image = Image.fromarray(np.uint8(DISC + 2 * make_border(DISC, 9))).convert("P")
    image.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0])
    image.save(tmp_path / "m.png")
    for values in map(parse_label_values, ("1", "#800000")):
        pixels = make_label_opener(values)(tmp_path / "m.png").read_label(None)
        np.testing.assert_array_equal(MaskConverter("")(pixels, values, "m"), DISC)


def make_circle(radius, knots=100, centre=200):
    angles = np.arange(knots) * 2 * np.pi / knots
    return np.column_stack([np.cos(angles), np.sin(angles)]) * radius + centre


@pytest.mark.parametrize("knots", [6, 8, 20])
def test_read_rois_interpolates_spline(tmp_path, knots):
    roi = imagej_rois.roifile.ImagejRoi.frompoints(np.float32(make_circle(150, knots)))
    roi.options |= imagej_rois.roifile.ROI_OPTIONS.SPLINE_FIT
    roi.tofile(tmp_path / "spline.roi")
    area = imagej_rois.rasterise_shapes(
        imagej_rois.read_rois(tmp_path / "spline.roi")[None], (400, 400)
    ).sum()
    assert area == pytest.approx(np.pi * 150**2, rel=0.006)


@pytest.mark.parametrize(
    ("added", "area"), [(make_circle(40), 40**2), (make_circle(20, centre=40), 80**2 + 20**2)]
)
def test_read_rois_drops_superseded_export(tmp_path, added, area):
    imagej_rois.write_rois(tmp_path / "RoiSet.zip", {3: make_circle(80)})
    with zipfile.ZipFile(tmp_path / "RoiSet.zip", "a") as archive:
        roi = imagej_rois.roifile.ImagejRoi.frompoints(np.float32(added))
        archive.writestr("0003-0200-0200.roi", roi.tobytes())
    mask = imagej_rois.rasterise_shapes(
        imagej_rois.read_rois(tmp_path / "RoiSet.zip")[3], (400, 400)
    )
    assert mask.sum() == pytest.approx(np.pi * area, rel=0.01)


def test_point_table_rejects_zero_based_frames(tmp_path):
    (tmp_path / "struts.csv").write_text("frame,x_px,y_px\n0,5,5\n1,9,9\n")
    with pytest.raises(UserError, match="from 1"):
        PointTable(tmp_path / "struts.csv").get_points(1, (32, 32), in_stack=True)


def test_read_image_rejects_truncated_png(tmp_path):
    file = write_image(tmp_path / "m.png", WHITE)
    file.write_bytes(file.read_bytes()[:-40])
    with pytest.raises(UserError, match="cannot be read as an image"):
        read_image(file)
