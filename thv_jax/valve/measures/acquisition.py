"""The measures of each frame of one acquisition, from the predictions and the reviewer's edits."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from thv_jax.results.case import Case
from thv_jax.valve.measures import fusion
from thv_jax.valve.measures.lengths import (
    Line,
    ValveMeasures,
    get_stage,
    list_wide_intervals,
    measure_outline,
    orient_outline,
    to_square_coordinates,
)
from thv_jax.valve.measures.manual_landmarks import measure_rims
from thv_jax.valve.settings import Outflow
from thv_jax.valve.tracing.cine import ValveFrame
from thv_jax.valve.tracing.outline import Outline
from thv_jax.valve.tracing.views import STAGES

_MAX_GAP_S = 1.0  # a valve that reappears after longer may be another, at an earlier stage
# The measures of a frame that has no outline, by the result of `_classify_frames`.
_MEASURES_WITHOUT_OUTLINE = {
    "absent": ValveMeasures(()),
    "doubtful": ValveMeasures(("doubtful_valve",)),
    "unclear": ValveMeasures(("too_small",), stage="unclear"),
}


def _get_annulus(case: Case, index: int) -> Line | None:
    """The annular line, if it holds in the frame at `index`."""
    return case.annulus_px if case.annulus_frame in (None, index + 1) else None


def _group_by_valve(indices: list[int], times_s: np.ndarray) -> list[list[int]]:
    """Splits `indices` at each gap that is longer than `_MAX_GAP_S`."""
    gaps = 1 + np.flatnonzero(np.diff(times_s[indices]) > _MAX_GAP_S)
    return [group.tolist() for group in np.split(np.array(indices), gaps)] if indices else []


def _classify_frames(frames: Mapping[int, ValveFrame], times_s: np.ndarray) -> dict[int, str]:
    """Each frame's stage, or else a key of `_MEASURES_WITHOUT_OUTLINE`."""
    margins = [frame.margin for frame in frames.values()]
    presence = fusion.decode_presence(
        fusion.drop_distant_candidates(margins, [frame.outline for frame in frames.values()])
    )
    states, outlines = {}, {}
    for (index, frame), is_present in zip(frames.items(), presence, strict=True):
        states[index] = (
            "unclear" if is_present else "absent" if frame.margin is None else "doubtful"
        )
        if is_present and frame.outline:
            outlines[index] = frame.outline
    for group in _group_by_valve(list(outlines), times_s):
        balloon_logits = [frames[index].balloon for index in group]
        stages = fusion.decode_stages(
            [outlines[index] for index in group], balloon_logits, times_s[group]
        )
        states.update(zip(group, stages, strict=True))
    return states


def _orient_outlines(
    outlines: dict[int, Outline], annulus: Line | None, annulus_index: int, outflow: Outflow | None
) -> dict[int, Outline]:
    """One valve's outlines by frame index, with the inflow at the same end in all of them.

    A partly open frame's orientation is unreliable, so it copies the nearest open frame's. The end
    is chosen in the frame of `outflow`, or else at `annulus_index`, or else in the last open frame.
    """
    references = [i for i in outlines if get_stage(outlines[i]) == "expanded"] or list(outlines)
    common = fusion.align_orientations([outlines[index] for index in references])
    aligned = dict(zip(references, common, strict=True))
    reference, reference_indices = aligned.get(annulus_index, common[-1]), np.array(references)
    for index in outlines.keys() - aligned.keys():
        nearest, outline = common[np.abs(reference_indices - index).argmin()], outlines[index]
        aligned[index] = outline if (outline.axis / nearest.axis).real > 0 else outline.swap_ends()
    if outflow:
        reference = aligned.get(outflow.frame - 1, reference)
        direction, logit = outflow.towards, np.inf
    else:
        oriented = orient_outline(reference, annulus)
        direction, logit = oriented.axis, oriented.ends_evidence
    reverse = (reference.axis / direction).real < 0
    return {
        index: dataclasses.replace(
            aligned[index].swap_ends() if reverse else aligned[index], ends_evidence=logit
        )
        for index in outlines
    }


def _fuse_outlines(
    frames: Mapping[int, ValveFrame],
    acquisition: range,
    times_s: np.ndarray,
    spacing: tuple[float, float],
    case: Case,
) -> dict[int, Outline]:
    """The outlines of one valve's `frames`, oriented and smoothed over time."""
    outlines = {index: frame.outline for index, frame in frames.items() if frame.outline}
    stabilised = zip(
        list(outlines), fusion.stabilise_valve_count(list(outlines.values())), strict=True
    )
    # The outline of a mask that a reviewer has drawn is neither overridden nor smoothed.
    outlines |= {index: outline for index, outline in stabilised if not frames[index].drawn}
    annulus_index = (case.annulus_frame or 0) - 1
    annulus = case.annulus_px if annulus_index < 0 or annulus_index in acquisition else None
    outflow = next(
        (outflow for outflow in case.outflows or () if outflow.frame - 1 in acquisition), None
    )
    outlines = _orient_outlines(
        outlines, to_square_coordinates(annulus, spacing), annulus_index, outflow
    )
    predicted = [
        i for i in outlines if get_stage(outlines[i]) == "expanded" and not frames[i].drawn
    ]
    if predicted:
        smoothed = fusion.smooth_outlines(
            [outlines[index] for index in predicted], times_s[predicted]
        )
        outlines.update(zip(predicted, smoothed, strict=True))
    return outlines


def _measure_frame(
    outline: Outline, stage: str, spacing: tuple[float, float], annulus: Line | None
) -> ValveMeasures:
    measures = measure_outline(outline, spacing, annulus)
    if stage == "expanded" and measures.flags == ("partly_open",):  # so a part is hidden
        measures = ValveMeasures(("unclear_outline",))
    stage = "unclear" if measures.flags == ("too_small",) else stage
    return dataclasses.replace(measures, stage=stage, outline=outline)


def measure_acquisition(
    predicted: Mapping[int, ValveFrame | None],
    drawn: Mapping[int, ValveFrame],
    times_s: np.ndarray,
    spacing: tuple[float, float],
    case: Case,
) -> list[ValveMeasures]:
    """The measures of each frame of one acquisition.

    Args:
        predicted: The model's result by frame index, or None for an unreadable frame.
        drawn: The frames of the acquisition whose mask a reviewer has drawn.
        times_s: The time of every frame of the sequence.
        spacing: Between rows and between columns.
        case: The reviewer's other edits.
    """
    acquisition = range(min(predicted), max(predicted) + 1)
    frames = {index: frame for index, frame in predicted.items() if frame}
    # Presence and stage come from the unedited acquisition. Otherwise, to exclude or repaint one
    # frame would change them in the others.
    states = _classify_frames(frames, times_s)
    if drawn:
        frames |= drawn
        drawn_states = _classify_frames(frames, times_s)
        states |= {index: drawn_states[index] for index in drawn}
    states = {index: state for index, state in states.items() if not case.is_excluded(index)}
    results = {i: _MEASURES_WITHOUT_OUTLINE[s] for i, s in states.items() if s not in STAGES[1:]}
    for group in _group_by_valve([index for index in states if index not in results], times_s):
        outlines = _fuse_outlines(
            {i: frames[i] for i in group}, acquisition, times_s, spacing, case
        )
        for i, outline in outlines.items():
            results[i] = _measure_frame(outline, states[i], spacing, _get_annulus(case, i))
    for rims in () if case.no_valve else case.rims or ():
        if (i := rims.frame - 1) in results:
            annulus = _get_annulus(case, i)
            results[i] = measure_rims(rims, results[i], frames[i].shape, spacing, annulus)
    for index, measures in results.items():
        if list_wide_intervals(measures):
            results[index] = dataclasses.replace(measures, flags=(*measures.flags, "wide_interval"))
    return [
        results.get(i) or ValveMeasures(("excluded",) * case.is_excluded(i), stage="unclear")
        for i in acquisition
    ]
