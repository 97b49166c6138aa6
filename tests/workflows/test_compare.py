import numpy as np
import pytest
from scipy import stats

from tests.helpers import make_line_mask, read_csv, read_json, write_image
from thv_jax import metrics
from thv_jax.errors import UserError
from thv_jax.workflows.compare import compare


def test_compare_matches_known_values(run_thv, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # The label is three rows high, so each row that a mask is off costs a third of its Dice.
    for name, rows_off in {"A/1": 0, "A/2": 1, "B/1": 2, "C/1": 1}.items():
        write_image(f"labels/{name}.png", make_line_mask(0))
        write_image(f"old/{name}.png", make_line_mask(rows_off))
        write_image(f"new/{name}.png", make_line_mask(0))
    (tmp_path / "new/C/1.png").unlink()
    for tool in ("old", "new"):
        write_image(f"{tool}/B/2.png", make_line_mask(0) * (tool == "new"))
        write_image("labels/B/2.png", make_line_mask(0) * 0)
        run_thv("score", f"--predictions={tool}", "--labels=labels", f"--out=scores/{tool}")
    status, messages = run_thv("compare", "scores/old", "scores/new/frames.csv", "--out=out")
    assert status == 0 and "only in the first set: C/1" in messages
    summary = read_json("out/summary.json")
    dice = summary["scores"]["dice"]
    assert (dice["difference"], dice["frames"], dice["frames_higher"]) == pytest.approx(
        (1 / 3, 3, 2)
    )
    assert dice["difference_ci95"] == pytest.approx([1 / 6, 2 / 3], abs=1e-5)
    assert summary["scores"]["false_detection"]["difference"] == 1 / 4
    assert [row["name"] for row in summary["most_different"]] == ["B/1", "A/2"]
    assert [row["d1_difference"] for row in read_csv("out/frames.csv")][2:] == ["-1", ""]


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        ("name,dice,label_area_px2\nb/9,0.5,10", "No frame of"),
        ("name,dice,label_area_px2\na/1,0.5,11", "against the same labels"),
        ("name,jaccard\na/1,0.5", "do not share dice"),
        ("name,dice\na/1,0.5\na/1,0.6", "two frames called"),
    ],
)
def test_compare_rejects_incompatible_tables(tmp_path, second, cause):
    (tmp_path / "a.csv").write_text("name,dice,label_area_px2\na/1,0.7,10")
    (tmp_path / "b.csv").write_text(second)
    with pytest.raises(UserError, match=cause):
        compare(tmp_path / "a.csv", tmp_path / "b.csv", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_paired_uses_patients_as_sampling_unit():
    rng = np.random.default_rng(0)
    patient_means, first = rng.normal(0.02, 0.05, 30), rng.random(600)
    result = metrics.paired(first, first + patient_means.repeat(20), np.arange(30).repeat(20))
    assert result["p"] == pytest.approx(stats.wilcoxon(patient_means).pvalue)
    expected = stats.norm.interval(0.95, patient_means.mean(), stats.sem(patient_means, ddof=0))
    assert result["difference_ci95"] == pytest.approx(expected, abs=0.002)


def test_compare_accepts_same_frame_name_across_patients(tmp_path):
    (tmp_path / "a.csv").write_text("name,patient,dice\nrun1/1,A,0.5\nrun1/1,B,0.7\n")
    (tmp_path / "b.csv").write_text("name,patient,dice\nrun1/1,B,0.7\nrun1/1,A,0.9\n")
    summary = compare(tmp_path / "a.csv", tmp_path / "b.csv", tmp_path / "out")
    (row,) = summary["most_different"]
    assert (row["name"], row["difference"]) == ("A/run1/1", pytest.approx(0.4))


@pytest.mark.parametrize("large", ['"1,404.5"', '"12,000"', "1 404.5"])
def test_compare_rejects_thousands_separator(tmp_path, large):
    (tmp_path / "a.csv").write_text(f"name,patient,dice,d2\n1,A,0.5,980\n2,B,0.7,{large}\n")
    with pytest.raises(UserError, match="line 3: d2 is"):
        compare(tmp_path / "a.csv", tmp_path / "a.csv", tmp_path / "out")


def test_compare_skips_unit_and_total_rows(tmp_path):
    (tmp_path / "a.csv").write_text("name;patient;dice\n;;%\n1;A;0,5\n2;B;0,7\nTotal;;1,2\n")
    summary = compare(tmp_path / "a.csv", tmp_path / "a.csv", tmp_path / "out")
    assert (summary["frames"], summary["scores"]["dice"]["first"]) == (2, pytest.approx(0.6))


@pytest.mark.parametrize(
    ("score", "patient_count", "expected"),
    [
        ("dice", 8, "The second set is better in Dice, over 8 patients"),
        ("hd95_mm", 8, "The first set is better in HD95, over 8 patients"),
        ("speed", 8, "Speed is higher in the second set, over 8 patients"),
        ("dice", 3, "No difference in Dice is shown, over 3 patients"),
        ("dice", 1, "The difference in Dice cannot be tested with fewer than two named patients"),
    ],
)
def test_headline_depends_on_direction_and_patient_count(tmp_path, score, patient_count, expected):
    for name, gain in (("a", 0), ("b", 0.001)):
        rows = [f"f{i},P{i % patient_count},{0.5 + gain * (i + 1)}" for i in range(48)]
        (tmp_path / f"{name}.csv").write_text("\n".join([f"name,patient,{score}", *rows]))
    summary = compare(tmp_path / "a.csv", tmp_path / "b.csv", tmp_path / "out", score)
    assert summary["headline"] == expected
    assert expected in (tmp_path / "out/report.html").read_text()
