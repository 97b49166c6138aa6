import pytest

from thv_jax.lumen.training.scoring import LumenScoring


@pytest.mark.parametrize(("labelled", "predicted"), [(5, 0), (0, 5)])
def test_conclusions_explain_undefined_strut_scores(labelled, predicted):
    counts = {"struts_labelled": labelled, "struts_found": predicted, "struts_matched": 0}
    _, texts = LumenScoring().summarise_task_scores(
        [{"patient": "A", "area_error_percent": 1.0, **counts}]
    )
    assert "No strut" in texts[-1] and "nan" not in " ".join(texts)
