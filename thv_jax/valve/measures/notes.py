"""The text that explains a cine's result: its notes, and the meaning of each flag."""

from collections.abc import Iterable, Mapping

from thv_jax.io.sequence import Header
from thv_jax.results.case import Case
from thv_jax.valve.measures.lengths import DEPTHS, WIDE_INTERVAL, ValveMeasures, list_wide_intervals
from thv_jax.valve.tracing.views import LENGTHS
from thv_jax.viewer.view_model import Flag

_LOW_CONFIDENCE_REMEDY = "say so in thv review, or segment again with --accept_doubtful."
_ANNULUS_FRAME_REMEDY = "Name that frame with --annulus_frame."
SERVED_REMEDIES = {
    _LOW_CONFIDENCE_REMEDY: "press “The doubtful object is a valve”.",
    _ANNULUS_FRAME_REMEDY: "Draw it in that frame with the Annulus tool.",
}
MOVING_VALVE_NOTE = (
    "The valve moves, so the annular line holds only in the frame that it was drawn on, and there "
    f"is no depth. {_ANNULUS_FRAME_REMEDY}"
)
FLAGS = {
    "doubtful_valve": Flag(
        "Doubtful valve",
        "What is drawn in yellow may be a valve, but it has no mask and no numbers. Accept the "
        "frame if it is one.",
    ),
    "several_valves": Flag("Several valves", "More than one valve is traced, so none is measured."),
    "partly_open": Flag("Partly open", "The valve has not expanded yet, so it has no size.", False),
    "foreshortened": Flag(
        "Foreshortened", "The valve is tilted so far towards the beam that its height is unsure."
    ),
    "cut_off": Flag("Cut off", "Part of the valve lies outside the image."),
    "too_small": Flag("Too little traced", "Too few struts are traced to find an outline."),
    "unclear_outline": Flag("Unclear outline", "The struts do not show where the rims are."),
    "unclear_outflow": Flag(
        "Partly measured", "Some lengths are too unsure to give, as when the outflow is hidden."
    ),
    "wide_interval": Flag(
        "Wide interval",
        f"A length's 95% interval is wider than ±{WIDE_INTERVAL:.0%}. Check both of its ends.",
    ),
    "ends_ambiguous": Flag(
        "Ends in doubt",
        "The struts do not show which end is the inflow. Swap the ends, or confirm them.",
    ),
    "unplaced_points": Flag(
        "Points to place", "A missing length is given once both of its ends have been dragged."
    ),
    "default_widths": Flag(
        "Widths not measured",
        "Release 0.4.0 set these widths to 0.9 times the height. Draw the rims again.",
    ),
    "annulus_along_axis": Flag("Annulus along the valve", "The line must cross the valve."),
    "annulus_not_at_inflow": Flag("Annulus far away", "The line is not near the valve's inflow."),
}
_NOTES_BY_FLAG = {
    "default_widths": FLAGS["default_widths"].description,
    "doubtful_valve": (
        "What is drawn in yellow may be a valve, but it has no mask and no numbers. If it is one, "
        f"{_LOW_CONFIDENCE_REMEDY}"
    ),
    "several_valves": "Frames that show more than one valve are traced, but not measured.",
    "annulus_along_axis": (
        "The annular line runs along the valve, so there is no depth. Draw it across the valve."
    ),
    "annulus_not_at_inflow": (
        "The annular line is not near the valve's inflow, so there is no depth. Check its points."
    ),
}


def _format_lengths(names: Iterable[str]) -> str:
    return ", ".join(n.replace("_", " ") for n in sorted(set(names), key=(*LENGTHS, *DEPTHS).index))


def _list_length_notes(frames: Mapping[int, ValveMeasures]) -> list[str]:
    """Which lengths have wide intervals, and whether the reviewer's lengths are summarised."""
    notes = []
    if wide := _format_lengths(n for frame in frames.values() for n in list_wide_intervals(frame)):
        notes.append(f"95% intervals wider than ±{WIDE_INTERVAL:.0%}: {wide}.")
    reviewed = {index + 1: frame for index, frame in frames.items() if frame.reviewer_lengths}
    expanded = {number: frame for number, frame in reviewed.items() if frame.stage == "expanded"}
    if expanded:
        names = _format_lengths(n for frame in expanded.values() for n in frame.reviewer_lengths)
        notes.append(
            f"Measured by a reviewer in frame(s) {', '.join(map(str, expanded))}: {names}."
        )
    if numbers := ", ".join(str(number) for number in reviewed if number not in expanded):
        notes.append(f"The valve is not expanded in frame(s) {numbers}, so the summary omits them.")
    return notes


def list_notes(frames: Mapping[int, ValveMeasures], header: Header, case: Case) -> list[str]:
    """The notes on the summarised `frames`, which are keyed by index."""
    stages = {frame.stage for frame in frames.values()}
    flags = {flag for frame in frames.values() for flag in frame.flags}
    notes = [note for flag, note in _NOTES_BY_FLAG.items() if flag in flags]
    has_size = any(frame.lengths for frame in frames.values() if frame.stage == "expanded")
    if case.no_valve:
        notes.append("A reviewer has said that there is no valve.")
    elif stages <= {"absent", "unclear"} and not flags:
        notes.append("No valve was found.")
    elif "expanded" not in stages and stages & {"crimped", "deploying"}:
        notes.append("The valve is not seen fully expanded, so there is no final size.")
    elif "expanded" in stages and not has_size:
        notes.append("No frame shows the clear outline of a single valve, so there is no size.")
    if case.annulus_frame and all(f.lengths.keys().isdisjoint(DEPTHS) for f in frames.values()):
        notes.append(f"Frame {case.annulus_frame} gives no depth. Its flags and stage say why.")
    if case.nominal_mm and not header.spacing_mm:
        notes.append("Expansion against the nominal size needs a spacing, so it is left out.")
    return notes + _list_length_notes(frames)
