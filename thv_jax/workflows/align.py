"""`thv align`: the gain in lumen area between two pullbacks that `thv segment` has measured."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from thv_jax.errors import UserError
from thv_jax.io.csv_table import parse_number, read_csv_table
from thv_jax.io.files import write_json
from thv_jax.lumen.measures.alignment import (
    MAX_MISMATCH,
    AreaProfile,
    LandmarkPair,
    are_landmarks_consistent,
    build_area_profile,
    compute_native_mismatch,
    map_positions,
    match_branches,
)
from thv_jax.results.publishing import publish_outputs
from thv_jax.results.record import read_record
from thv_jax.results.tables import Row, write_csv
from thv_jax.viewer import figures
from thv_jax.viewer.html import Section, write_document
from thv_jax.viewer.report.stored_result import read_current_summary

_TITLES = {
    "shared_length_mm": "Length that both cover (mm)",
    "narrowest_before_frame": "Narrowest frame before",
    "narrowest_before_area_mm2": "Its area before (mm²)",
    "area_there_after_mm2": "Its area after (mm²)",
    "gain_there_mm2": "Gain there (mm²)",
    "narrowest_after_area_mm2": "Narrowest area after (mm²)",
    "mean_gain_mm2": "Mean gain (mm²)",
    "mean_gain_in_stent_mm2": "Mean gain in the stent (mm²)",
}
_PULLBACK_TITLES = {
    "minimal_area_mm2": "Minimal lumen area (mm²)",
    "area_stenosis_percent": "Area stenosis (%)",
    "minimal_stent_area_mm2": "Minimal stent area (mm²)",
    "stent_expansion_percent": "Stent expansion (%)",
}
_MISMATCH = (
    "Outside stents the two vessels differ much in shape. Unless that part was treated too, check "
    "the landmarks."
)


def _read_area_profile(directory: Path, summary: dict[str, Any]) -> AreaProfile:
    if "frame_spacing_mm" not in summary or "runs" in summary:
        raise UserError(f"{directory} is not the result of one pullback. Give two, as OUT/<name>.")
    if summary["unit"] != "mm" or not summary["frame_spacing_mm"]:
        raise UserError(
            f"{directory} is not in millimetres. Segment it with --spacing_mm and "
            "--frame_spacing_mm."
        )
    numbers = ("frame", "position_mm", "area_mm2")
    table = read_csv_table(directory / "frames.csv", (*numbers, "flags"), ())
    rows = [{name: parse_number(row.get_text(name)) for name in numbers} for row in table]
    try:
        return build_area_profile(summary, rows, [row.get_text("flags").split() for row in table])
    except UserError as error:
        raise UserError(f"{directory}: {error}") from error


def _validate_same_patient(before: Path, after: Path) -> None:
    first, second = read_record(before), read_record(after)
    if first and second and len({first.input.patient_check, second.input.patient_check} - {""}) > 1:
        raise UserError(
            f"{before} and {after} are of different patients, as their DICOM headers say. Give "
            "two pullbacks of one vessel."
        )
    if before.resolve() == after.resolve():
        raise UserError(f"{before} is given twice. Give the pullback before, then the one after.")


def _locate_landmarks(
    profiles: Sequence[AreaProfile], landmarks: Sequence[tuple[int, int]]
) -> list[LandmarkPair]:
    def get_position_mm(side: int, frame: int) -> float:
        profile = profiles[side]
        if frame not in profile.frames:
            raise UserError(
                f"The pullback {('before', 'after')[side]} has no frame {frame} in its vessel. "
                f"Give --landmarks from {profile.frames.min()} to {profile.frames.max()} there."
            )
        return float(profile.positions_mm[profile.frames == frame][0])

    pairs = sorted(
        {(get_position_mm(0, before), get_position_mm(1, after)) for before, after in landmarks}
    )
    if not are_landmarks_consistent(pairs):
        raise UserError(
            f"The --landmarks {list(landmarks)} are in another order, or much further apart, in "
            "one pullback than in the other. Check that each is BEFORE:AFTER."
        )
    return pairs


def _find_nearest_frame(profile: AreaProfile, position_mm: float) -> int:
    return int(profile.frames[np.abs(profile.positions_mm - position_mm).argmin()])


def _compute_gains(
    before: AreaProfile, after: AreaProfile, pairs: Sequence[LandmarkPair]
) -> list[Row]:
    """A row for each frame before that the pullback after also covers."""
    after_positions_mm = map_positions(
        before.positions_mm, [(second, first) for first, second in pairs]
    )
    areas, stented = (
        after.interpolate_areas(after_positions_mm),
        np.interp(after_positions_mm, after.positions_mm, after.stented),
    )
    covered = (after_positions_mm > after.positions_mm[0] - 1e-6) & (
        after_positions_mm < after.positions_mm[-1] + 1e-6
    )
    return [
        {
            "position_mm": abs(before.positions_mm[index]),
            "before_frame": int(before.frames[index]),
            "after_frame": _find_nearest_frame(after, after_positions_mm[index]),
            "before_area_mm2": before.areas_mm2[index],
            "after_area_mm2": areas[index],
            "gain_mm2": areas[index] - before.areas_mm2[index],
            "stented": bool(stented[index] > 0.5),
        }
        for index in np.flatnonzero(covered)
    ]


def _summarise_gains(rows: Sequence[Row]) -> Row:
    valid_rows = [row for row in rows if np.isfinite(row["gain_mm2"])]
    if len(valid_rows) < 2:
        raise UserError(
            f"The aligned pullbacks share no clear vessel: {len(valid_rows)} frame(s) have an "
            "area in both. Check the --landmarks."
        )
    narrowest = min(valid_rows, key=lambda row: row["before_area_mm2"])
    totals = {
        "shared_length_mm": np.ptp([row["position_mm"] for row in rows]),
        "narrowest_before_frame": narrowest["before_frame"],
        "narrowest_before_area_mm2": narrowest["before_area_mm2"],
        "area_there_after_mm2": narrowest["after_area_mm2"],
        "gain_there_mm2": narrowest["gain_mm2"],
        "narrowest_after_area_mm2": min(row["after_area_mm2"] for row in valid_rows),
        "mean_gain_mm2": np.mean([row["gain_mm2"] for row in valid_rows]),
    }
    if in_stent := [row["gain_mm2"] for row in valid_rows if row["stented"]]:
        totals["mean_gain_in_stent_mm2"] = np.mean(in_stent)
    return totals


def _plot_gains(rows: Sequence[Row], pairs: Sequence[LandmarkPair], path: Path) -> str:
    figure, (areas, gains) = figures.create_figure(row_count=2, size=(10, 2.8), sharex=True)
    positions_mm, before, after, gain, stented = (
        np.array([row[name] for row in rows])
        for name in ("position_mm", "before_area_mm2", "after_area_mm2", "gain_mm2", "stented")
    )
    areas.plot(positions_mm, before, label="Before")
    areas.plot(positions_mm, after, label="After")
    gains.fill_between(positions_mm, np.maximum(gain, 0), color="tab:green", alpha=0.6)
    gains.fill_between(positions_mm, np.minimum(gain, 0), color="tab:red", alpha=0.6)
    gains.axhline(0, color="black", linewidth=0.8)
    for axes in (areas, gains):
        height = axes.get_xaxis_transform()
        if stented.any():
            axes.fill_between(
                positions_mm,
                1,
                where=stented,
                transform=height,
                color="0.9",
                zorder=0,
                label="Stent",
            )
        landmarks_mm = [abs(position) for position, _ in pairs]
        axes.vlines(landmarks_mm, 0, 1, "0.3", ":", transform=height, label="Landmark")
    areas.set(ylabel="Lumen area (mm²)", ylim=(0, None))
    gains.set(ylabel="Gain (mm²)", xlabel="Position in the pullback before (mm)")
    areas.legend(ncols=4, frameon=False, loc="lower center", bbox_to_anchor=(0.5, 1))
    return figures.save_figure(figure, path)


def align(
    before: str | Path,
    after: str | Path,
    out: str | Path,
    landmarks: Sequence[tuple[int, int]] = (),
) -> dict[str, Any]:
    """Aligns two pullbacks of one vessel, and writes the gain in lumen area along it.

    Args:
        before: The earlier pullback's result directory, from `segment`.
        after: The later pullback's result directory.
        out: The output directory.
        landmarks: Pairs of frame numbers (before, after), counted from 1, that show the same
            position. By default the side branches are matched.

    Returns:
        The contents of summary.json: the gains in mm², and the landmarks.

    Raises:
        UserError: The results are not two calibrated pullbacks of one patient, or cannot be
            aligned.
    """
    before, after, out = Path(before), Path(after), Path(out)
    summaries = [read_current_summary(directory) for directory in (before, after)]
    profiles = [
        _read_area_profile(*result) for result in zip((before, after), summaries, strict=True)
    ]
    _validate_same_patient(before, after)
    pairs = _locate_landmarks(profiles, landmarks) if landmarks else match_branches(*profiles)
    rows = _compute_gains(profiles[0], profiles[1], pairs)
    totals = _summarise_gains(rows)
    landmark_frames = [
        {
            "before_frame": _find_nearest_frame(profiles[0], b),
            "after_frame": _find_nearest_frame(profiles[1], a),
        }
        for b, a in pairs
    ]
    names = {"before": summaries[0]["name"], "after": summaries[1]["name"]}
    summary = {**names, "aligned_by": "landmarks" if landmarks else "branches", **totals}
    summary["landmarks"] = landmark_frames
    mismatched = compute_native_mismatch(profiles[0], profiles[1], pairs) > MAX_MISMATCH
    summary["notes"] = notes = [_MISMATCH] * mismatched
    pullback_rows = [
        {
            "Pullback": f"{side.capitalize()}: {result['name']}",
            **{title: result.get(key) for key, title in _PULLBACK_TITLES.items()},
        }
        for side, result in zip(names, summaries, strict=True)
    ]
    method = (
        f"Aligned by {summary['aligned_by']}. Positions are stretched between these landmarks, and "
        "shifted beyond them. Check that each pair of frames shows the same position."
    )
    with publish_outputs(out, "align") as staging_directory:
        write_csv(staging_directory / "gain.csv", rows)
        write_json(staging_directory / "summary.json", summary)
        caption = "Flagged frames are bridged, for up to 4 mm."
        plot = [(caption, _plot_gains(rows, pairs, staging_directory / "gain.png"))]
        sections = [
            Section(
                "Gain in lumen area",
                notes,
                table=[{"Measure": _TITLES[k], "Value": v} for k, v in totals.items()],
                figures=plot,
            ),
            Section("Each pullback", table=pullback_rows),
            Section("Landmarks", [method], landmark_frames),
        ]
        write_document(staging_directory / "report.html", "Before and after", sections)
    return summary
