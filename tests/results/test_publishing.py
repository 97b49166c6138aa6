import shutil

import pytest

from tests.helpers import read_csv, snapshot_directory
from thv_jax.errors import UserError
from thv_jax.results.publishing import publish_outputs
from thv_jax.results.tables import write_csv
from thv_jax.viewer.tables import write_table


def publish_files(directory, command="segment", **files):
    with publish_outputs(directory, command) as staging:
        for name, text in files.items():
            (staging / name).write_text(text)


def test_publish_outputs_removes_only_its_stale_files(tmp_path):
    publish_files(tmp_path, a="1", b="1", c="1")
    (tmp_path / "mine").write_text("notes")
    (tmp_path / "c").write_text("corrected")
    publish_files(tmp_path, a="2")
    assert {p.name: p.read_text() for p in tmp_path.glob("[!.]*")} == {
        "a": "2",
        "c": "corrected",
        "mine": "notes",
    }


@pytest.mark.parametrize("name", ["a", "mine"])
def test_publish_outputs_does_not_overwrite_user_files(tmp_path, name):
    publish_files(tmp_path, a="1", b="1")
    (tmp_path / name).write_text("corrected")
    before = snapshot_directory(tmp_path)
    with pytest.raises(UserError, match="Move it away"):
        publish_files(tmp_path, a="2", b="2", mine="2")
    assert snapshot_directory(tmp_path) == before


def test_publish_outputs_writes_nothing_on_error(tmp_path):
    with (
        pytest.raises(ZeroDivisionError),
        publish_outputs(tmp_path / "new/deep", "segment") as staging,
    ):
        (staging / "a").write_text(str(1 / 0))
    assert not list(tmp_path.iterdir())


def test_table_writers_escape_text(tmp_path):
    write_csv(tmp_path / "a.csv", [{"name": "=1+1", "value": -2.5, "gap": float("nan")}])
    assert read_csv(tmp_path / "a.csv") == [{"name": "'=1+1", "value": "-2.5", "gap": ""}]
    write_table(tmp_path / "t", [{"name": r"\input{x}_<b>|"}])
    assert r"\textbackslash{}input\{x\}\_\textless{}b" in (tmp_path / "t.tex").read_text()
    assert r"\_\<b\>\|" in (tmp_path / "t.md").read_text()


def test_publish_outputs_keeps_other_commands_files(tmp_path):
    publish_files(tmp_path, "simulate", a="1")
    publish_files(tmp_path, "score", b="1")
    assert (tmp_path / "a").read_text() == "1"
    with pytest.raises(UserError, match="not from this command"):
        publish_files(tmp_path, "score", a="2")


def test_publish_outputs_updates_copy_and_removes_abandoned_staging(tmp_path):
    publish_files(tmp_path / "first", a="1", b="1")
    copy = shutil.copytree(tmp_path / "first", tmp_path / "copy", copy_function=shutil.copy)
    (copy / ".thv-partial-killed/files").mkdir(parents=True)
    publish_files(copy, a="2")
    assert not (copy / "b").exists() and not (copy / ".thv-partial-killed").exists()
