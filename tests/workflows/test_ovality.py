import numpy as np
import pytest

from tests.helpers import make_noise, write_dicom
from thv_jax.errors import UserError
from thv_jax.io.files import write_json
from thv_jax.io.inputs import open_sequence
from thv_jax.results.case import Case
from thv_jax.results.record import CaseMetadata, InputFingerprint, write_metadata
from thv_jax.workflows.ovality import ovality


def write_view_result(directory, width_mm, primary_deg, patient="A", **summary):
    """A result as `segment` leaves it. With no patient, it has no case.json, as in 0.3.0."""
    directory.mkdir()
    angles = {"c_arm_primary_deg": primary_deg, "c_arm_secondary_deg": 0}
    summary |= {"review": {"revision": 0}}
    write_json(
        directory / "summary.json",
        {"inflow_width_mm": width_mm, "axis_deg": 0, **angles, **summary},
    )
    if patient:
        source = write_dicom(directory / "IM1", np.array([make_noise(0)]), PatientID=patient)
        write_metadata(
            directory,
            CaseMetadata(
                InputFingerprint.from_sequence(open_sequence(source, "valve")),
                "valve",
                Case(),
                "",
                "",
            ),
        )
    return directory


@pytest.mark.parametrize("patient", ["A", None])
def test_ovality_combines_two_views_of_one_patient(tmp_path, patient):
    summary = ovality(
        [
            write_view_result(tmp_path / "a", 28, -45),
            write_view_result(tmp_path / "b", 21, 45, patient),
        ]
    )
    assert summary["inflow"]["ovality_percent_at_least"] == pytest.approx(25)


def test_ovality_rejects_incompatible_views(tmp_path):
    first = write_view_result(tmp_path / "a", 28, -45)
    for second, cause in (
        (write_view_result(tmp_path / "b", 21, 45, "B"), "different patients"),
        (write_view_result(tmp_path / "c", 21, None, c_arm_moves=True), "no single view"),
        (first, "same view"),
        (tmp_path, "not a result"),
    ):
        with pytest.raises(UserError, match=cause):
            ovality([first, second], (-45, 0, 45, 0))
