import dataclasses

import cv2
import numpy as np
import pytest
import tifffile

from tests.helpers import (
    make_line_mask,
    make_noise,
    write_dicom,
    write_image,
    write_labelled_directory,
)
from thv_jax.data.checks import check_frames
from thv_jax.data.discovery import list_labelled_frames
from thv_jax.data.labeled_frame import LabeledFrame
from thv_jax.data.loading import FrameLoader
from thv_jax.data.splits import assign_splits, check_shared_patients
from thv_jax.data.subsets import select_split_indices
from thv_jax.errors import UserError
from thv_jax.io.labels import imagej_rois
from thv_jax.io.modality import Modality
from thv_jax.workflows.config_files import load_config

CLEAN_MANIFEST = "image,label,patient,split,spacing_mm\nimg/é.png,gt/é.png,001,validation,0.25\n"
MANIFEST_VARIANTS = {
    "full-width digits": CLEAN_MANIFEST.replace("001", "００１").encode(),
    "bom": CLEAN_MANIFEST.encode("utf-8-sig"),
    "windows": CLEAN_MANIFEST.replace("\n", "\r\n").replace("/", "\\").encode("cp1252"),
    "unicode text": CLEAN_MANIFEST.replace(",", "\t").encode("utf-16"),
    "european": ("sep=;\n" + CLEAN_MANIFEST.replace(",", ";").replace("0.25", "0,25")).encode(),
    "title and gaps": ("Cases, 2020\n\n" + CLEAN_MANIFEST.replace("\n", "\n,,,,\n\n")).encode(),
    "typed": (
        "Image, Label ,PATIENT,Split,Spacing (mm),Remark\nIMG/é.PNG, gt/é.png , 001,Val,0.25 mm,ok"
    ).encode(),
}


@pytest.mark.parametrize("variant", MANIFEST_VARIANTS)
def test_manifest_parses_every_saved_variant(tmp_path, variant):
    image, label = (
        write_image(tmp_path / "img/é.png", make_noise(0)),
        write_image(tmp_path / "gt/é.png", make_line_mask()),
    )
    (tmp_path / "m.csv").write_bytes(MANIFEST_VARIANTS[variant])
    expected = LabeledFrame(image, label, "001", "001/img", split="validation", spacing_mm=0.25)
    assert list_labelled_frames(tmp_path / "m.csv", Modality.XRAY) == ([expected], [])


def test_manifest_reports_every_invalid_row(tmp_path):
    (tmp_path / "m.csv").write_text(
        "image,label,patient,split,spacing_mm\na,b,,train,\na,b,1,tran,\na,b,1,,-1\ngone.png,b,1,,\n"
    )
    problems = list_labelled_frames(tmp_path / "m.csv", Modality.XRAY)[1]
    expected = [
        "line 2: patient is empty",
        "line 3: split is 'tran'",
        "line 4: spacing_mm",
        "gone.png does not exist",
    ]
    assert all(part in error for part, error in zip(expected, problems, strict=True))


def test_manifest_rejects_unquoted_decimal_comma(tmp_path):
    (tmp_path / "m.csv").write_text(CLEAN_MANIFEST.replace("0.25", "0,25"))
    with pytest.raises(UserError, match="line 2 has more cells"):
        list_labelled_frames(tmp_path / "m.csv", Modality.XRAY)


def test_label_directories_match_manifest(tmp_path):
    manifest = write_labelled_directory(tmp_path / "cases")
    listed, discovered = (
        list_labelled_frames(source, Modality.XRAY)[0] for source in (manifest, tmp_path / "cases")
    )
    assert [(r.image, r.label, r.patient) for r in listed] == [
        (r.image, r.label, r.patient) for r in discovered
    ]
    assert discovered[0].name == "000/run/0"


def test_loader_reads_cine_labels_from_stacks_and_roisets(tmp_path):
    frames, masks = (
        np.array([make_noise(s) for s in range(5)]),
        np.array([make_line_mask(s) for s in range(5)]),
    )
    write_dicom(tmp_path / "cine", frames)
    tifffile.imwrite(tmp_path / "masks.tif", masks)
    imagej_rois.write_rois(
        tmp_path / "RoiSet.zip", {4: np.array([[3.5, 7.5], [27.5, 7.5], [27.5, 10.5], [3.5, 10.5]])}
    )
    (tmp_path / "m.csv").write_text("image,label,patient\ncine,masks.tif,a\ncine,RoiSet.zip,a\n")
    load = FrameLoader(Modality.XRAY)
    examples = [
        load(labeled_frame).example
        for labeled_frame in list_labelled_frames(tmp_path / "m.csv", Modality.XRAY)[0]
    ]
    np.testing.assert_array_equal([e.image for e in examples], frames[[0, 1, 2, 3, 4, 3]])
    np.testing.assert_array_equal([e.mask for e in examples], masks[[0, 1, 2, 3, 4, 3]] > 0)


def make_cohort(patients=20, frames=5):
    return [
        LabeledFrame("i", "l", f"p{p}", f"p{p}/s{f % 2}")
        for p in range(patients)
        for f in range(frames)
    ]


def group_patients_by_split(records):
    return {
        split: {r.patient for r in records if r.split == split}
        for split in ("train", "validation", "test")
    }


def test_assign_splits_is_by_patient_seeded_and_independent_of_row_order():
    splits = group_patients_by_split(assign_splits(make_cohort(), 0, 0.15, 0.2))
    assert [len(names) for names in splits.values()] == [13, 3, 4]
    assert splits == group_patients_by_split(assign_splits(make_cohort()[::-1], 0, 0.15, 0.2))
    assert splits != group_patients_by_split(assign_splits(make_cohort(), 1, 0.15, 0.2))


def test_assign_splits_takes_validation_from_training_only():
    given = [
        dataclasses.replace(r, split="test" if r.patient in ("p0", "p1") else "train")
        for r in make_cohort()
    ]
    splits = group_patients_by_split(assign_splits(given, 0, 0.15, 0.15))
    assert splits["test"] == {"p0", "p1"} and len(splits["validation"]) == 3


def test_check_shared_patients_rejects_patient_unless_allowed():
    records = [LabeledFrame("i", "l", "001", "s", split=split) for split in ("train", "test")]
    assert "001 is in test and train" in check_shared_patients(records, ["1"])[0]
    assert not check_shared_patients(records, ["001"])


def test_select_split_indices_nests_subsets_and_partitions_folds():
    records = assign_splits(make_cohort(), 0, 0.15, 0.2)

    def select_indices(**settings):
        return select_split_indices(
            records, load_config("valve", {f"data.{k}": v for k, v in settings.items()}).data
        )

    for setting in ("train_frames", "train_sequences"):
        assert (
            set(select_indices(**{setting: 5})["train"])
            < set(select_indices(**{setting: 10})["train"])
            < set(select_indices()["train"])
        )
    folds = [select_indices(folds=4, fold=fold) for fold in range(4)]
    assert sorted(i for fold in folds for i in fold["validation"]) == [
        i for i, r in enumerate(records) if r.split != "test"
    ]
    assert not any(
        {records[i].patient for i in f["train"]} & {records[i].patient for i in f["validation"]}
        for f in folds
    )


def test_label_directory_pairs_with_cine_by_number(tmp_path):
    frames = np.array([make_noise(seed) for seed in range(5)])
    write_dicom(tmp_path / "cine", frames)
    for number in (2, 4):
        write_image(tmp_path / f"masks/{number:04}.png", make_line_mask(number))
    np.save(tmp_path / "short.npy", frames[:3])
    (tmp_path / "m.csv").write_text(
        "image,label,patient\ncine,masks,a\ncine,short.npy,a\ncine,masks/0002.png,a\n"
    )
    records, problems = list_labelled_frames(tmp_path / "m.csv", Modality.XRAY)
    for labeled_frame, number in zip(records, (2, 4), strict=True):
        example = FrameLoader(Modality.XRAY)(labeled_frame).example
        np.testing.assert_array_equal(
            [example.image, example.mask], [frames[number - 1], make_line_mask(number) > 0]
        )
    assert "has 5 frames" in problems[0] and "which frame" in problems[1]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
@pytest.mark.parametrize("patient", ["Veë", "Müller", "Åsa Ø", "Núñez"])
def test_manifest_decodes_patient_names(tmp_path, encoding, patient):
    write_image(tmp_path / "a.png", make_noise(0))
    (tmp_path / "m.csv").write_text(f"image,label,patient\na.png,a.png,{patient}\n", encoding)
    assert list_labelled_frames(tmp_path / "m.csv", Modality.XRAY)[0][0].patient == patient


def test_manifest_label_values_select_class(tmp_path):
    write_image(tmp_path / "a.png", make_noise(0))
    write_image(tmp_path / "m.png", make_line_mask(0) // 255 + make_line_mask(9) // 127)
    (tmp_path / "m.csv").write_text(
        "image,label,patient,label_values\na.png,m.png,a,2\na.png,m.png,a,"
    )
    named, unnamed = list_labelled_frames(tmp_path / "m.csv", Modality.XRAY)[0]
    np.testing.assert_array_equal(
        FrameLoader(Modality.XRAY)(named).example.mask, make_line_mask(9) > 0
    )
    with pytest.raises(UserError, match=r"values 0, 1, 2\. .*label_values"):
        FrameLoader(Modality.XRAY)(unnamed)


def test_directories_with_offset_numbers_pair_by_name(tmp_path):
    for number in range(3, 9):
        write_image(tmp_path / f"images/{number}.png", make_noise(number))
    write_image(tmp_path / "masks/4.png", make_line_mask())
    (tmp_path / "m.csv").write_text("image,label,patient\nimages,masks,a\n")
    (labeled_frame,), _ = list_labelled_frames(tmp_path / "m.csv", Modality.XRAY)
    np.testing.assert_array_equal(
        FrameLoader(Modality.XRAY)(labeled_frame).example.image, make_noise(4)
    )


@pytest.mark.parametrize(
    ("transform", "expected_text"),
    [
        (np.flipud, "upside down"),
        (np.transpose, "transposed"),
        (np.rot90, "anticlockwise"),
        (np.copy, ""),
    ],
)
def test_check_frames_reports_misoriented_masks(tmp_path, transform, expected_text):
    mask = cv2.polylines(
        np.zeros((128, 128), np.uint8), [np.array([[9, 20], [90, 35], [70, 80]])], False, 255, 3
    )
    image = write_image(tmp_path / "a.png", make_noise(0, mask.shape) // 2 + ~mask // 4)
    records = [LabeledFrame(image, write_image(tmp_path / "m.png", transform(mask)), "a", "a")]
    problems = check_frames(records, FrameLoader(Modality.XRAY)).problems
    assert [expected_text in error for error in problems] == [True] * bool(expected_text)


@pytest.mark.parametrize(
    ("names", "index_base", "expected_indices"),
    [
        (("frame_000001", "frame_000003"), "", None),
        (("mask_2", "mask_3"), "", None),
        (("frame_000001", "frame_000003"), "0", (1, 3)),
        (("frame_000001", "frame_000003"), "1", (0, 2)),
        (("0001", "0003"), "0", (1, 3)),
        (("0000", "0003"), "", (0, 3)),
        (("mask_2", "mask_5"), "", (1, 4)),
    ],
)
def test_label_index_base_is_given_or_inferred(tmp_path, names, index_base, expected_indices):
    write_dicom(tmp_path / "cine", [make_noise(seed) for seed in range(5)])
    for seed, name in enumerate(names):
        write_image(tmp_path / f"masks/{name}.png", make_line_mask(seed))
    manifest = tmp_path / "m.csv"
    manifest.write_text(f"image,label,patient,label_index_base\ncine,masks,a,{index_base}\n")
    records, problems = list_labelled_frames(manifest, Modality.XRAY)
    if expected_indices is None:
        assert not records and "label_index_base" in problems[0]
        return
    for seed, (labeled_frame, index) in enumerate(zip(records, expected_indices, strict=True)):
        example = FrameLoader(Modality.XRAY)(labeled_frame).example
        np.testing.assert_array_equal(
            [example.image, example.mask], [make_noise(index), make_line_mask(seed) > 0]
        )


def test_masks_pair_with_images_of_same_number(tmp_path):
    for number in range(6):
        write_image(tmp_path / f"images/image_{number}.png", make_noise(number))
    write_image(tmp_path / "masks/mask_2.png", make_line_mask())
    (tmp_path / "m.csv").write_text("image,label,patient\nimages,masks,a\n")
    (labeled_frame,), _ = list_labelled_frames(tmp_path / "m.csv", Modality.XRAY)
    np.testing.assert_array_equal(
        FrameLoader(Modality.XRAY)(labeled_frame).example.image, make_noise(2)
    )
