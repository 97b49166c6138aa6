import os
import shutil
import sys
import tracemalloc

import numpy as np
import pytest

from tests.helpers import (
    load_tiny_config,
    make_line_mask,
    make_noise,
    read_png,
    write_image,
    write_labelled_directory,
)
from thv_jax.errors import UserError
from thv_jax.experiments.sources import load_splits
from thv_jax.io.images import directories
from thv_jax.workflows.prepare import prepare


def prepare_source(source, name="vessel", output_directory=None):
    return prepare(load_tiny_config(name, {"data.source": str(source)}), output_directory)


def test_prepare_round_trips_examples_without_tensorflow(tmp_path, lumen_files):
    manifest = write_labelled_directory(tmp_path / "cases")
    write_image(
        tmp_path / "cases/000/run/images/0.png", make_noise(99, (20, 45)).astype(np.uint16) * 200
    )
    write_image(tmp_path / "cases/000/run/masks/0.png", make_line_mask(0, (20, 45)))
    data = prepare_source(manifest)
    for index, frame in enumerate(data.records):
        np.testing.assert_array_equal(data[index].image, read_png(frame.image))
        np.testing.assert_array_equal(data[index].mask, read_png(frame.label) > 0)
        assert (data[index].patient, data[index].spacing_mm) == (frame.patient, None)
    pullbacks = prepare_source(lumen_files, "lumen")
    assert (
        pullbacks[0].geometry.layout == "cartesian"
        and pullbacks[0].spacing_mm[0] == pullbacks.records[0].spacing_mm
    )
    assert "tensorflow" not in sys.modules


def test_prepare_rebuilds_changed_file_with_same_size_and_mtime(tmp_path):
    manifest = write_labelled_directory(tmp_path / "cases")
    image = prepare_source(manifest).records[0].image
    write_image(image, make_noise(50), compress_level=0)
    old, status = prepare_source(manifest), image.stat()
    assert prepare_source(manifest).builder.data_dir == old.builder.data_dir
    write_image(image, make_noise(51), compress_level=0)
    os.utime(image, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert image.stat().st_size == status.st_size
    np.testing.assert_array_equal(prepare_source(manifest)[0].image, make_noise(51))
    assert not old.builder.data_path.exists()


def test_prepare_decodes_each_file_once(tmp_path, monkeypatch):
    manifest, decoded, read = (
        write_labelled_directory(tmp_path / "cases"),
        [],
        directories.read_image,
    )
    monkeypatch.setattr(directories, "read_image", lambda *a: decoded.append(a[0]) or read(*a))
    prepare_source(manifest), prepare_source(manifest)
    assert sorted(decoded) == sorted(tmp_path.glob("cases/**/*.png"))


@pytest.mark.parametrize("misread", [False, True])
def test_prepare_reuses_older_data_set_only_if_pixels_match(tmp_path, monkeypatch, misread):
    manifest, read = write_labelled_directory(tmp_path / "cases"), directories.read_image
    with monkeypatch.context() as earlier:
        earlier.setattr(directories, "read_image", lambda *a: read(*a)[:: -1 if misread else 1])
        directory = prepare_source(manifest).builder.data_path
    (directory.parent / "notes.json").write_text('{"notes": []}')
    (directory / "mark").touch()
    data = prepare_source(manifest)
    np.testing.assert_array_equal(data[0].mask, read_png(data.records[0].label) > 0)
    assert (directory / "mark").exists() != misread


def test_prepare_reports_all_problems(tmp_path):
    manifest, cases = write_labelled_directory(tmp_path / "cases"), tmp_path / "cases"
    splits = ("train", "train", "train", "train", "validation", "validation", "test", "train")
    header, *rows = manifest.read_text().split()
    manifest.write_text(
        "\n".join([header, *(row + split for row, split in zip(rows, splits, strict=True))])
    )
    (cases / "000/run/masks/0.png").unlink()
    write_image(cases / "000/run/masks/1.png", make_line_mask(0, (30, 32)))
    shutil.copy(cases / "001/run/images/0.png", cases / "002/run/images/0.png")
    write_image(cases / "001/run/masks/1.png", ~make_line_mask())
    with pytest.raises(UserError) as error:
        prepare_source(manifest, output_directory=tmp_path / "out")
    for part in (
        "4 problems",
        "does not exist",
        "is 32×30",
        "same picture, in train and validation",
        "003 is in test and train",
    ):
        assert part in str(error.value)
    assert "dark on white" in (tmp_path / "out/report.html").read_text()


def test_prepare_memory_is_independent_of_frame_count(tmp_path):
    image = write_image(tmp_path / "a.png", make_noise(0, (256, 256)))
    mask = write_image(tmp_path / "m.png", make_line_mask(0, (256, 256)))
    peaks = []
    for frames in (30, 30, 300):  # the first warms up
        manifest = tmp_path / f"{len(peaks)}.csv"
        manifest.write_text("image,label,patient\n" + f"{image},{mask},a\n" * frames)
        tracemalloc.start()
        prepare_source(manifest)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.5 * peaks[1]


def test_load_splits_rejects_duplicate_image_across_folds(tmp_path):
    manifest = write_labelled_directory(tmp_path / "cases", 3)
    header, *rows = manifest.read_text().split()
    splits = ["train"] * 4 + ["validation"] * 2
    manifest.write_text("\n".join([header, *map(str.__add__, rows, splits, strict=True)]))
    image = read_png(tmp_path / "cases/000/run/images/0.png")
    write_image(tmp_path / "cases/001/run/images/0.png", image, compress_level=0)
    source = {"data.source": str(manifest)}
    assert len(load_splits(load_tiny_config("vessel", source))["train"]) == 4
    with pytest.raises(UserError, match="same picture"):
        for fold in range(3):
            load_splits(load_tiny_config("vessel", {**source, "data.folds": 3, "data.fold": fold}))
