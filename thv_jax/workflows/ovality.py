"""`thv ovality`: compares two views that `thv segment` has measured."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from thv_jax.errors import UserError
from thv_jax.results.record import read_record
from thv_jax.valve.measures.ovality import View, compute_min_ovality, compute_separation_deg
from thv_jax.viewer.report.stored_result import read_current_summary


def _validate_views(directories: Sequence[Path]) -> None:
    """Rejects two views of different patients, and the same view given twice."""
    first, second = (read_record(directory) for directory in directories)
    if not (first and second):
        return
    if (first.input.digest, first.case.frame_range) == (
        second.input.digest,
        second.case.frame_range,
    ):
        raise UserError(f"{directories[0]} and {directories[1]} are the same view. Give two.")
    if len({first.input.patient_check, second.input.patient_check} - {""}) > 1:
        raise UserError(
            f"{directories[0]} and {directories[1]} are of different patients, as their DICOM "
            "headers say. Give two views of one valve."
        )


def ovality(folders: Sequence[str | Path], c_arm_deg: Sequence[float] = ()) -> dict[str, Any]:
    """Estimates a valve's ovality from two views.

    Args:
        folders: The two views' result directories, from `segment`.
        c_arm_deg: The first view's primary and secondary angle, and then the second view's. By
            default they are read from the results.

    Returns:
        `views_apart_deg`, and the ovality at each level that both results have.

    Raises:
        UserError: The results are not two different, calibrated, fixed views of one patient.
    """
    directories = [Path(directory) for directory in folders]
    summaries, views = [read_current_summary(directory) for directory in directories], []
    _validate_views(directories)
    for index, (directory, summary) in enumerate(zip(directories, summaries, strict=True)):
        if summary.get("c_arm_moves"):
            raise UserError(
                f"The C-arm turns during {directory}, so it has no single view. Choose a cine that "
                "was taken at fixed angles."
            )
        if summary.get("inflow_width_mm") is None:
            raise UserError(
                f"{directory} has no valve measured in millimetres. Segment a clear view with a "
                "known spacing."
            )
        angles: Sequence[Any] = c_arm_deg[2 * index : 2 * index + 2] or [
            summary.get(f"c_arm_{name}_deg") for name in ("primary", "secondary")
        ]
        if angles[0] is None or angles[1] is None:
            raise UserError(f"{directory} has no C-arm angles. Give both views' as --c_arm_deg.")
        views.append(View(angles[0], angles[1], summary["axis_deg"]))
    apart_deg, (first, second) = compute_separation_deg(*views), summaries
    levels = {level: f"{level}_width_mm" for level in ("inflow", "waist", "outflow")}
    ellipses = {
        level: compute_min_ovality((first[k], second[k]), apart_deg)
        for level, k in levels.items()
        if first.get(k) and second.get(k)
    }
    return {"views_apart_deg": apart_deg, **ellipses}
