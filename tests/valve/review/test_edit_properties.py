"""Random sequences of the valve's and the common edits, on three runs of known shape."""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.valve.stubs import EMPTY, Reviewer, make_frame, reverse_frame
from thv_jax.errors import UserError
from thv_jax.io.sequence import Header
from thv_jax.results import history
from thv_jax.results.case import Case
from thv_jax.results.record import CaseMetadata, InputFingerprint, from_builtins, to_builtins
from thv_jax.valve.measures.lengths import DEPTHS
from thv_jax.valve.tracing.views import LENGTHS

FRAMES = [
    EMPTY,
    reverse_frame(make_frame(60, "deploying")),
    *(make_frame(width, tilt_deg=15.0) for width in (100, 101, 99)),
    make_frame(errors=np.array([1, 1, 20, 20, 20.0])),  # a still whose outflow is hidden
    make_frame(several=5.0),  # a still with two valves
]
HEADER = Header(spacing_mm=(0.25, 0.25), run_starts=(0, 5, 6))
ACQUISITIONS = HEADER.get_acquisition_ranges(len(FRAMES))
# Each length's two points, as (part, side).
ENDPOINTS = {
    **{f"{part}_width": {(part, 0), (part, 1)} for part in ("inflow", "waist", "outflow")},
    "left_height": {("inflow", 0), ("outflow", 0)},
    "right_height": {("inflow", 1), ("outflow", 1)},
}


def build_edit(kind, **fields):
    return st.fixed_dictionaries({"kind": st.just(kind), **fields})


def build_point(x, y):
    return st.tuples(st.integers(x - 9, x + 9), st.integers(y - 9, y + 9))


def build_line(y):
    return st.tuples(build_point(200, y), build_point(300, y))


FRAME = st.integers(1, len(FRAMES))
CORNER = build_edit(
    "corner",
    frame=st.sampled_from([2, 4, 6]),
    part=st.sampled_from(["inflow", "waist", "outflow"]),
    side=st.integers(0, 1),
    to=build_point(0, 0),  # relative to the handle
)
STAGE = st.sampled_from([None, "deploying", "expanded"])
VERDICT = st.sampled_from(["accepted", "excluded", "unreviewed"])
OTHER = st.one_of(
    build_edit("rims", frame=FRAME, inflow=build_line(300), outflow=build_line(150), stage=STAGE),
    build_edit("stage", frame=FRAME, stage=STAGE),
    build_edit("ends", frame=FRAME, swap=st.booleans()),
    build_edit("annulus", frame=FRAME, ends=st.none() | build_line(280)),
    build_edit("presence", verdict=st.sampled_from(["none", "doubtful_is_valve", "as_found"])),
    FRAME.flatmap(
        lambda n: build_edit("judge", first=st.just(n), last=st.just(n), verdict=VERDICT)
    ),
    build_edit("restore", frame=FRAME),
    build_edit("range", first=st.integers(1, 4), last=st.integers(4, len(FRAMES))),
    build_edit("setting", name=st.just("nominal_mm"), text=st.sampled_from(["", "26"])),
    build_edit("setting", name=st.just("spacing_mm"), text=st.sampled_from(["", "0.2"])),
    build_edit("calibrate", frame=FRAME, ends=st.none() | build_line(40), length=st.just("22")),
    build_edit("ruler", frame=FRAME, ends=build_line(60)),
)
EDITS = st.lists(st.booleans().flatmap(lambda b: CORNER if b else OTHER), min_size=6, max_size=14)


def get_lengths_px(measurement, index, names=LENGTHS):
    """A frame's reported lengths, divided by its spacing."""
    spacing_mm, row = measurement.get_header(index).spacing_mm[1], measurement.rows[index]
    return {name: row[f"{name}_mm"] / spacing_mm for name in names if row[f"{name}_mm"] is not None}


def compute_lengths_px(handles, tilt_deg):
    """The five lengths by their documented definitions, from the handles on the page."""
    inflow, waist, outflow = (np.array(handles[part]) for part in ("inflow", "waist", "outflow"))
    along = outflow.mean(axis=0) - inflow.mean(axis=0)
    along /= np.linalg.norm(along)
    widths = [(right - left) @ (-along[1], along[0]) for left, right in (inflow, waist, outflow)]
    heights = (outflow - inflow) @ along / np.cos(np.radians(tilt_deg or 0))
    return dict(zip(LENGTHS, [*widths, *heights], strict=True))


def assert_reviewer_values_are_reported(reviewer, edit):
    """The lengths are those between the points on the page, and a summary has a single source."""
    measurement = reviewer.measurement
    if edit["kind"] in ("corner", "rims"):
        handles, index = reviewer.get_view(edit["frame"]).drawing["rims"], edit["frame"] - 1
        if edit["kind"] == "corner":
            assert handles[edit["part"]][edit["side"]] == pytest.approx(edit["to"], abs=0.006)
        else:
            assert [handles["inflow"], handles["outflow"]] == [
                [*edit["inflow"]],
                [*edit["outflow"]],
            ]
        row = measurement.rows[index]
        expected = compute_lengths_px(handles, row["foreshortening_deg"])
        for name, length in get_lengths_px(measurement, index).items():
            if row[f"{name}_source"] == "reviewer":
                assert length == pytest.approx(expected[name], abs=0.03)
    frame_ranges = reviewer.case.get_summary_ranges(HEADER, len(FRAMES))
    summaries = measurement.summary.get("runs", [measurement.summary])
    for frame_range, summary in zip(frame_ranges, summaries, strict=True):
        rows = [
            measurement.rows[i] for i in frame_range if measurement.rows[i]["stage"] == "expanded"
        ]
        for name in (*LENGTHS, *DEPTHS):
            entered = [row[f"{name}_mm"] for row in rows if row[f"{name}_source"] == "reviewer"]
            assert (summary.get(f"{name}_source") == "reviewer") == bool(entered)
            if entered:
                assert summary[f"{name}_mm"] == np.median(entered)
                assert f"{name}_ci95_mm" not in summary


def assert_corner_changes_only_its_lengths(before, after, edit):
    index, point = edit["frame"] - 1, (edit["part"], edit["side"])
    old, new = before.rows[index], after.rows[index]
    assert new["stage"] == old["stage"]
    for name in (name for name in LENGTHS if point not in ENDPOINTS[name]):
        assert new[f"{name}_source"] == old[f"{name}_source"]
        if old[f"{name}_source"] != "reviewer":  # a reviewer's length is taken across the new axis
            assert (new[f"{name}_mm"], new[f"{name}_ci95_mm"]) == (
                old[f"{name}_mm"],
                old[f"{name}_ci95_mm"],
            )
    for name in (name for name in LENGTHS if point in ENDPOINTS[name]):
        if old[f"{name}_mm"] is not None:
            assert new[f"{name}_source"] == "reviewer"


def assert_only_dependent_values_change(before, after, edit):
    kind, index = edit["kind"], edit.get("frame", edit.get("first", 1)) - 1
    acquisition, all_indices = (
        next(acquisition for acquisition in ACQUISITIONS if index in acquisition),
        range(len(FRAMES)),
    )
    # Excluding a frame takes it out of its neighbours' smoothing, and so does the reverse.
    changes_exclusion = before.details.case.excluded != after.details.case.excluded
    annulus_indices = [(m.details.case.annulus_frame or 0) - 1 for m in (before, after)]
    dependent = {
        "ends": acquisition,
        "calibrate": acquisition,
        "annulus": annulus_indices,
        "presence": all_indices,
        "setting": all_indices,
        "range": (),
        "ruler": (),
    }.get(kind, acquisition if changes_exclusion else [index])
    for other in set(all_indices) - set(dependent):
        assert (after.rows[other], after.flags[other]) == (before.rows[other], before.flags[other])
    if kind == "presence":
        return
    for other in all_indices:
        if other == index and kind in ("corner", "rims", "judge", "restore"):
            continue
        old, new = get_lengths_px(before, other), get_lengths_px(after, other)
        if other != index or kind != "stage":
            assert after.rows[other]["stage"] == before.rows[other]["stage"]
        if kind == "ends" and edit["swap"] and other in acquisition:
            swapped = dict(zip(LENGTHS, (*LENGTHS[2::-1], *LENGTHS[:2:-1]), strict=True))
            old = {swapped[name]: length for name, length in old.items()}
            if FRAMES[other].outline and FRAMES[other].outline.errors.max() > 1:
                # The model reports nothing without the inflow, which is now the hidden end.
                old, new = (
                    {k: v for k, v in lengths.items() if k in old and k in new}
                    for lengths in (old, new)
                )
        if changes_exclusion:
            names = [name for name in old if before.rows[other][f"{name}_source"] == "reviewer"]
            old, new = ({name: lengths[name] for name in names} for lengths in (old, new))
        assert new == pytest.approx(old, abs=1e-3)
    if kind == "corner":
        assert_corner_changes_only_its_lengths(before, after, edit)


def get_results(measurement):
    return measurement.rows, measurement.flags, measurement.summary, measurement.notes


@settings(max_examples=40, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(EDITS)
def test_edits_change_only_dependent_values_and_undo_restores_them(edits):
    reviewer, snapshots, dragged = Reviewer(FRAMES, HEADER), [], {}
    metadata = CaseMetadata(InputFingerprint("cine", "digest"), "valve", Case(), "traced", "asked")
    for edit in edits:
        before = reviewer.measurement
        if edit["kind"] == "corner" and (
            handles := reviewer.get_view(edit["frame"]).drawing["rims"]
        ):
            edit = edit | {"to": np.add(handles[edit["part"]][edit["side"]], edit["to"]).tolist()}
        try:
            after = reviewer.apply_edit(**edit)
        except UserError:
            continue
        assert_only_dependent_values_change(before, after, edit)
        assert_reviewer_values_are_reported(reviewer, edit)
        if edit["kind"] in ("corner", "rims", "ends"):
            dragged.setdefault(edit["frame"], []).append(edit)
        if edit["kind"] == "corner":
            assert_nothing_is_filled_in(before, after, dragged, edit["frame"])
        if reviewer.case != metadata.case:
            snapshots.append((metadata.case, before))
            metadata = history.add_step(metadata, reviewer.case, edit["kind"])
    metadata = from_builtins(to_builtins(metadata), CaseMetadata)
    for case, measurement in reversed(snapshots):
        metadata = history.undo(metadata)
        reviewer.set_case(metadata.case)
        assert metadata.case == case and get_results(reviewer.measurement) == get_results(
            measurement
        )


def assert_nothing_is_filled_in(before, after, dragged, frame):
    """A length appears only if the reviewer has dragged both of its ends in that frame."""
    if any(edit["kind"] != "corner" for edits in dragged.values() for edit in edits):
        return  # the points have been redrawn or renamed
    points = {(edit["part"], edit["side"]) for edit in dragged[frame]}
    for name in get_lengths_px(after, frame - 1).keys() - get_lengths_px(before, frame - 1).keys():
        assert ENDPOINTS[name] <= points
