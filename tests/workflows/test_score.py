import numpy as np
import pytest
import tifffile

from tests.helpers import make_line_mask, read_csv, read_json, write_dicom, write_image
from thv_jax.io.images import directories
from thv_jax.io.labels import imagej_rois


def test_score_matches_known_values_with_missed_and_unpaired_frames(run_thv, tmp_path):
    for number in (1, 2, 3):
        write_image(tmp_path / f"labels/{number}.png", make_line_mask(0) // 255)
    write_image(tmp_path / "labels/4.png", 0 * make_line_mask())
    for number, mask in {
        1: make_line_mask(1),
        2: 0 * make_line_mask(),
        4: make_line_mask(),
        9: make_line_mask(),
    }.items():
        write_image(tmp_path / f"out/cine/masks/{number:04}.png", mask)
    status, messages = run_thv(
        "score",
        f"--predictions={tmp_path / 'out'}",
        f"--labels={tmp_path / 'labels'}",
        f"--out={tmp_path / 's'}",
        "--spacing_mm=0.5x2",
    )
    assert status == 0 and "labels without prediction: 3" in messages and "cine/0009" in messages
    shifted, missed, absent = read_csv(tmp_path / "s/frames.csv")
    scores = [float(shifted[name]) for name in ("dice", "d1", "d1_mm", "d2", "hausdorff_directed")]
    assert scores == pytest.approx([2 / 3, 1 / 3, 1 / 6, 24, 1], rel=1e-5)
    assert float(missed["d1"]) == pytest.approx(32 * np.sqrt(2), rel=1e-5)
    assert (absent["dice"], absent["false_detection"]) == ("", "true")
    summary = read_json(tmp_path / "s/summary.json")
    assert (summary["dice"]["mean"], summary["missed"], summary["empty_labels"]) == (
        pytest.approx(1 / 3),
        1,
        1,
    )


@pytest.mark.parametrize(
    ("flags", "dice"),
    [((), 0.0), (("--threshold=0.3",), 1.0), (("--binarisation=otsu",), 1.0), (("--k=36",), 2 / 3)],
)
def test_score_binarises_probability_maps(run_thv, tmp_path, flags, dice):
    labels = np.array([make_line_mask(seed) for seed in range(5)])
    tifffile.imwrite(tmp_path / "cine.tif", labels)
    np.save(tmp_path / "cine.npy", labels / 255 * 0.35 + 0.05)
    run_thv(
        "score",
        f"--predictions={tmp_path / 'cine.npy'}",
        f"--labels={tmp_path / 'cine.tif'}",
        f"--out={tmp_path / 's'}",
        *flags,
    )
    summary = read_json(tmp_path / "s/summary.json")
    assert [summary[name]["mean"] for name in ("dice", "auroc", "d2")] == pytest.approx(
        [dice, 1, 0.05 * (1024 - 72)], rel=1e-5
    )


def test_agreement_matches_known_values(run_thv, tmp_path):
    for name, extra_rows in (("a", 0), ("b", 1), ("model", 2)):
        for frame in range(3):
            mask = np.zeros((20, 20), np.uint8)
            mask[4 : 9 + frame + extra_rows, 4:14] = 255
            write_image(tmp_path / f"{name}/{frame}.png", mask)
    flags = [f"--observer={tmp_path / name}" for name in "ab"] + [
        f"--predictions={tmp_path / 'model'}"
    ]
    assert run_thv("agreement", *flags, "--spacing_mm=0.1", f"--out={tmp_path / 'out'}")[0] == 0
    summary = read_json(tmp_path / "out/summary.json")
    assert summary["among_observers"] == pytest.approx(
        {"bias": 0, "limit_of_agreement": 0.196 * np.sqrt(6 / 5)}, abs=1e-6
    )
    assert summary["model_minus_observers"]["bias"] == pytest.approx(0.15)


def test_score_compares_contours_with_contours(run_thv, tmp_path):
    angles = np.linspace(0, 2 * np.pi, 400)
    for radius in (60, 100):
        (tmp_path / str(radius)).mkdir()
        imagej_rois.write_rois(
            tmp_path / f"{radius}/RoiSet.zip",
            {1: 150 + radius * np.column_stack([np.cos(angles), np.sin(angles)])},
        )
    run_thv(
        "score",
        f"--predictions={tmp_path / '60'}",
        f"--labels={tmp_path / '100'}",
        f"--out={tmp_path / 's'}",
    )
    assert read_json(tmp_path / "s/summary.json")["dice"]["mean"] == pytest.approx(
        2 * 36 / 136, abs=0.003
    )


def test_score_converts_polar_masks_to_cross_sections(run_thv, tmp_path):
    for radius in (60, 100):
        write_image(
            tmp_path / f"{radius}/1.png",
            np.broadcast_to(np.arange(128) < radius, (200, 128)).copy(),
        )
    flags = [
        f"--predictions={tmp_path / '60'}",
        f"--labels={tmp_path / '100'}",
        "--layout=polar_left",
    ]
    run_thv("score", *flags, "--spacing_mm=0.01", f"--out={tmp_path / 's'}")
    (row,) = read_csv(tmp_path / "s/frames.csv")
    scores = [float(row[name]) for name in ("dice", "label_area_mm2", "radial_error_um")]
    assert scores == pytest.approx([2 * 36 / 136, np.pi, 400], rel=0.005)


def test_score_accepts_label_directory_in_manifest(run_thv, tmp_path):
    tifffile.imwrite(tmp_path / "cine.tif", [make_line_mask(seed) for seed in range(5)])
    for directory in ("labels", "out"):
        for number in (2, 4):
            write_image(tmp_path / f"{directory}/cine/{number:04}.png", make_line_mask(number))
    (tmp_path / "m.csv").write_text(
        "image,label,patient,frame,stage,spacing_mm\n"
        "cine.tif,labels/cine,P7,2,deploying,0.5\ncine.tif,labels/cine,P7,4,expanded,0.5\n"
    )
    paths = {"predictions": "out", "labels": "labels", "manifest": "m.csv", "out": "s"}
    assert (
        run_thv("score", *(f"--{flag}={tmp_path / name}" for flag, name in paths.items()))[0] == 0
    )
    rows = read_csv(tmp_path / "s/frames.csv")
    assert [(row["patient"], row["stage"], row["area_mm2"]) for row in rows] == [
        ("P7", "deploying", "18"),
        ("P7", "expanded", "18"),
    ]


@pytest.fixture
def score(run_thv, tmp_path, monkeypatch):
    """A function that returns the first frame's row, or the error messages."""
    monkeypatch.chdir(tmp_path)

    def run_score(*flags):
        status, messages = run_thv(
            "score", "--predictions=found", "--labels=labels", "--out=s", *flags
        )
        return messages if status else read_csv("s/frames.csv")[0]

    return run_score


def test_score_applies_label_and_ignore_values(score, run_thv):
    first, second = make_line_mask(0) // 255, make_line_mask(3) // 255
    for name in "12":
        write_image(f"labels/{name}.png", first + 255 * second)
        write_image(f"found/{name}.png", 255 * (first + second))
    assert "values 0, 1, 255. Give the object's values as --label_values" in score()
    assert "No label" in score("--label_values=2")
    assert float(score("--label_values=1")["dice"]) == pytest.approx(2 / 3)
    assert score("--ignore_values=255")["dice"] == score("--label_values=1,255")["dice"] == "1"
    agreement = ("agreement", "--observer=labels", "--predictions=found", "--out=a")
    assert (
        "several classes" in run_thv(*agreement)[1]
        and run_thv(*agreement, "--label_values=1")[0] == 0
    )
    assert read_json("a/summary.json")["model_minus_observers"]["bias"] == second.sum()


@pytest.mark.parametrize("values", [(1, 2), (127, 255)])
def test_score_distinguishes_classes_from_probabilities(score, values):
    write_image("labels/1.png", make_line_mask(0))
    write_image(
        "found/1.png", make_line_mask(0) // 255 * values[0] + make_line_mask(9) // 255 * values[1]
    )
    assert "--prediction_values" in score()
    assert score(f"--prediction_values={values[0]}")["dice"] == "1"


def test_score_requires_manifest_row_for_each_label(score, tmp_path):
    for directory in ("labels", "found", "elsewhere"):
        write_image(f"{directory}/0001.png", make_line_mask())
    write_dicom("cine", [make_line_mask()] * 2, Modality="OCT", PixelSpacing=[0.01, 0.01])
    (tmp_path / "m.csv").write_text("image,label,patient\ncine,elsewhere,a\n")
    assert "has no row for labels/0001.png" in score("--manifest=m.csv")
    (tmp_path / "m.csv").write_text("image,label,patient\ncine,labels,a\n")
    row = score("--manifest=m.csv")
    assert (row["patient"], row["area_mm2"]) == ("a", "0.0072")
    assert "contradicts" in score("--manifest=m.csv", "--spacing_mm=0.02")


def test_score_decodes_each_file_once(run_thv, tmp_path, monkeypatch):
    files = [
        write_image(tmp_path / f"{side}/{n}.png", make_line_mask(n))
        for side in "ab"
        for n in range(3)
    ]
    decoded, read = [], directories.read_image
    monkeypatch.setattr(directories, "read_image", lambda *a: decoded.append(a[0]) or read(*a))
    run_thv("score", f"--predictions={tmp_path}/a", f"--labels={tmp_path}/b", f"--out={tmp_path}/s")
    assert sorted(decoded) == files


def test_score_preserves_header_pixel_aspect_ratio(score, tmp_path):
    for directory in ("labels", "found"):
        write_image(f"{directory}/0001.png", make_line_mask())
    write_dicom("cine", [make_line_mask()] * 2, Modality="XA", PixelAspectRatio=[2, 1])
    (tmp_path / "m.csv").write_text("image,label,patient,spacing_mm,stage\ncine,labels,a,0.5,NA\n")
    assert float(score("--manifest=m.csv")["area_mm2"]) == 72 * 1.0 * 0.5


@pytest.mark.parametrize(
    ("prediction", "cause"),
    [(np.ones((64, 64)), "Save both at one size"), (np.full((32, 32), np.nan), "NaN")],
)
def test_agreement_rejects_invalid_predictions(run_thv, tmp_path, prediction, cause):
    tifffile.imwrite(tmp_path / "cine.tif", [make_line_mask(0), make_line_mask(1)])
    np.save(tmp_path / "cine.npy", [prediction] * 2)
    files = f"--observer={tmp_path / 'cine.tif'}", f"--predictions={tmp_path / 'cine.npy'}"
    status, messages = run_thv("agreement", *files, f"--out={tmp_path / 'out'}")
    assert status == 1 and cause in messages
