"""The public calls take a `str` wherever they take a path."""

from tests.results.threshold_task import FRAME_COUNT, make_model, write_cine
from thv_jax.results.record import read_record
from thv_jax.workflows.review import review
from thv_jax.workflows.segment import segment, segment_cases, stored_traces


def test_public_calls_accept_string_paths(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_cine(tmp_path / "IM1", seed=0)
    (tmp_path / "cases.csv").write_text("input,name,spacing_mm\nIM1,first,0.2\n")
    assert not segment(["IM1"], make_model(), "out").errors
    assert not segment_cases("cases.csv", make_model(), "out").errors
    assert read_record("out/first").case.spacing_mm == 0.2
    with stored_traces("out/first") as predictions:
        assert len(predictions.frames) == FRAME_COUNT
    with review("out") as url:
        assert url.startswith("http://127.0.0.1:")
