"""The builders, used as any TFDS builder is."""

import importlib.util
import pickle

import numpy as np
import pytest
import tensorflow_datasets as tfds

import thv_jax.datasets  # noqa: F401
from tests.helpers import (
    make_line_mask,
    make_noise,
    read_png,
    write_image,
    write_labelled_directory,
)
from thv_jax.errors import UserError


def read_images(builder):
    return {
        example["name"].decode(): example["image"]
        for source in builder.as_data_source().values()
        for example in source
    }


@pytest.mark.parametrize("source_option", ["keyword", "download config", "default directory"])
def test_builder_reads_label_directories_from_manual_dir(tmp_path, source_option):
    cases = tmp_path / (
        "tfds/downloads/manual" if source_option == "default directory" else "cases"
    )
    write_labelled_directory(cases).unlink()
    options = {"manual_dir": cases} if source_option == "keyword" else {}
    builder = tfds.builder("angiography", data_dir=tmp_path / "tfds", **options)
    download = tfds.download.DownloadConfig(
        manual_dir=cases if source_option == "download config" else None
    )
    builder.download_and_prepare(download_config=download)
    sizes = {name: split.num_examples for name, split in builder.info.splits.items()}
    assert sizes == {"train": 4, "validation": 2, "test": 2}
    actual = read_images(pickle.loads(pickle.dumps(builder)))
    np.testing.assert_array_equal(actual["002/run/1"], read_png(cases / "002/run/images/1.png"))


def test_ivoct_builder_reads_manifest(tmp_path, lumen_files):
    builder = tfds.builder("ivoct", data_dir=tmp_path, manual_dir=lumen_files, test_share=0.0)
    builder.download_and_prepare()
    train = builder.as_data_source("train")
    assert len(train) == 16 and builder.decode_example(train[0]).geometry.layout == "cartesian"


def test_builder_rebuilds_after_source_changes(tmp_path):
    write_labelled_directory(tmp_path / "cases")
    options = {"data_dir": tmp_path / "tfds", "manual_dir": tmp_path / "cases"}
    builder = tfds.builder("angiography", **options)
    builder.download_and_prepare()
    for seed, current_builder in ((50, builder), (51, tfds.builder("angiography", **options))):
        write_image(tmp_path / "cases/000/run/images/0.png", make_noise(seed))
        np.testing.assert_array_equal(read_images(current_builder)["000/run/0"], make_noise(seed))
    write_image(tmp_path / "cases/000/run/masks/0.png", make_line_mask(0, (30, 32)))
    with pytest.raises(UserError, match="is 32×30"):
        builder.as_data_source("train")


def test_builder_uses_parquet_without_array_record(tmp_path, monkeypatch):
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda n, *a: None if n == "array_record" else find_spec(n, *a)
    )
    manifest = write_labelled_directory(tmp_path / "cases")
    builder = tfds.builder("angiography", data_dir=tmp_path / "tfds", manual_dir=manifest)
    assert len(read_images(builder)) == 8 and any(builder.data_path.glob("*.parquet*"))
