"""The measurements of a valve in one frame. Lengths are in the unit of the spacing.

Left and right are as seen with the outflow up.
"""

import dataclasses

import numpy as np

from thv_jax.valve.tracing.mask_outline import estimate_mask_outline
from thv_jax.valve.tracing.outline import Outline
from thv_jax.valve.tracing.views import (
    LENGTHS,
    LEVELS,
    STAGES,
    SWAPPED_ENDS_ORDER,
    WAIST,
    compute_rim_lengths,
)

Line = tuple[complex, complex]  # its ends as x + iy
WIDTHS, HEIGHTS, DEPTHS = LENGTHS[:3], LENGTHS[3:], ("left_depth", "right_depth")

# Half a 95% interval is this many expected absolute errors, on simulated validation patients.
_INTERVAL_FACTOR = 3.5
MAX_INTERVAL = 0.2  # a length is withheld if its half interval is over this fraction of it
WIDE_INTERVAL = 0.05  # a length is listed for review if its half interval is over this fraction
MAX_TILT_DEG = 30.0  # beyond it, an error in the tilt changes the height by 1% for each degree
CONFIDENT_ORIENTATION_LOGIT = 2.5  # from which the struts alone distinguish inflow from outflow
# In the usual views the aorta leaves towards the top left of the image, about nine times in ten.
_PRIOR_OUTFLOW_DIRECTION, _PRIOR_LOGIT = np.exp(1j * np.radians(-120)), 2.0
_MAX_ANNULUS_SLANT_DEG = 30.0  # from the inflow's rim; a steeper line is no annular plane
MIN_WIDTH_PX = 32  # at the inflow; the cells of a narrower frame are not resolved


@dataclasses.dataclass(frozen=True)
class ValveMeasures:
    """One frame's measurements. An unreliable one is omitted, and `flags` gives the reason."""

    flags: tuple[str, ...]
    lengths: dict[str, float] = dataclasses.field(default_factory=dict)
    others: dict[str, float] = dataclasses.field(default_factory=dict)  # angles and percentages
    profile: tuple[float, ...] = ()  # widths at even steps from inflow to outflow
    callipers: dict[str, Line] = dataclasses.field(default_factory=dict)  # in pixels
    intervals: dict[str, float] = dataclasses.field(default_factory=dict)  # 95%: length ± this
    stage: str = "absent"
    outline: Outline | None = dataclasses.field(default=None, compare=False)  # `segment` sets it
    reviewer_lengths: frozenset[str] = frozenset()  # the keys of `lengths` that are not the model's

    @property
    def is_tilt_corrected(self) -> bool:
        """Whether the heights and depths are corrected for `foreshortening_deg`."""
        return self.others.get("foreshortening_deg", np.inf) <= MAX_TILT_DEG

    def get_source(self, name: str) -> str | None:
        """Who measured a length: "model", "reviewer", or None if it is missing."""
        if name not in self.lengths:
            return None
        return "reviewer" if name in self.reviewer_lengths else "model"


def list_wide_intervals(measures: ValveMeasures) -> list[str]:
    """The lengths whose half interval is over `WIDE_INTERVAL` of their value."""
    intervals = measures.intervals.items()
    return [name for name, value in intervals if value > WIDE_INTERVAL * measures.lengths[name]]


def get_stage(outline: Outline) -> str:
    """The highest-scoring stage, given that there is a valve."""
    return STAGES[1 + int(outline.stage_scores.argmax())]


def _compute_depths(outline: Outline, annulus: Line) -> np.ndarray | None:
    """The distance along the axis from each inflow corner to the annular line.

    It is None if the line does not run across the valve.
    """
    chord = (annulus[1] - annulus[0]) / abs(annulus[1] - annulus[0])
    crossing = (outline.axis / chord).imag
    if abs(crossing) < np.cos(np.radians(_MAX_ANNULUS_SLANT_DEG)):
        return None
    return np.asarray(((annulus[0] - outline.sides[0]) / chord).imag / crossing)


def _compute_height(outline: Outline) -> float:
    return float(abs(outline.sides[-1].mean() - outline.sides[0].mean()))


def _compute_orientation_logit(outline: Outline) -> float:
    """The logit that the outline's orientation is right, with a prior on the aorta's direction."""
    return float(
        outline.ends_evidence + _PRIOR_LOGIT * (outline.axis / _PRIOR_OUTFLOW_DIRECTION).real
    )


def orient_outline(outline: Outline, annulus: Line | None = None) -> Outline:
    """The outline with its inflow and outflow in the more probable orientation.

    If the struts are ambiguous, the inflow is the end that lies in the annulus. Without an annulus,
    the prior on the aorta's direction is added, but the result stays flagged.
    """
    if abs(outline.ends_evidence) >= CONFIDENT_ORIENTATION_LOGIT:
        return outline if outline.ends_evidence > 0 else outline.swap_ends()
    if annulus and (depths := _compute_depths(outline, annulus)) is not None:
        outline = outline if depths.mean() < _compute_height(outline) / 2 else outline.swap_ends()
        return dataclasses.replace(outline, ends_evidence=CONFIDENT_ORIENTATION_LOGIT)
    return outline if _compute_orientation_logit(outline) >= 0 else outline.swap_ends()


def _find_unmeasurable_flag(outline: Outline) -> str | None:
    """The first flag that rules out all lengths, if any."""
    reasons = {
        "several_valves": outline.several > 0,
        "partly_open": get_stage(outline) != "expanded",
        "too_small": abs(outline.sides[0, 1] - outline.sides[0, 0]) < MIN_WIDTH_PX,
        "foreshortened": outline.tilt_deg > MAX_TILT_DEG,
        "cut_off": outline.cut_off,
    }
    return next((flag for flag, applies in reasons.items() if applies), None)


def compute_lengths(outline: Outline) -> tuple[np.ndarray, np.ndarray, list[Line]]:
    """The values of `LENGTHS`, the widths at every level, and the line that each length spans."""
    sides, factor = outline.sides, outline.foreshortening_factor
    outflow, inflow, left, right = compute_rim_lengths(sides[[-1, 0]].ravel())
    widths = ((sides[:, 1] - sides[:, 0]) / (1j * outline.axis)).real
    waist = WAIST.start + widths[WAIST].argmin()
    across = [sides[waist].mean() + sign * 0.5j * outline.axis * widths[waist] for sign in (-1, 1)]
    lines = [sides[0], across, sides[-1], sides[[0, -1], 0], sides[[0, -1], 1]]
    values = np.array([inflow, widths[waist], outflow, left * factor, right * factor])
    return values, widths, [(complex(first), complex(last)) for first, last in lines]


def measure_depths(
    outline: Outline, annulus: Line
) -> tuple[tuple[str, ...], dict[str, float], dict[str, Line]]:
    """Flags, the implantation depth on each side, and the lines that the depths span."""
    depths, height = _compute_depths(outline, annulus), _compute_height(outline)
    if depths is None:
        return ("annulus_along_axis",), {}, {}
    if not -height / 2 < depths.mean() < 2 * height / 3:
        return ("annulus_not_at_inflow",), {}, {}
    lines = zip(outline.sides[0], outline.sides[0] + depths * outline.axis, strict=True)
    return (
        (),
        dict(zip(DEPTHS, depths * outline.foreshortening_factor, strict=True)),
        dict(zip(DEPTHS, lines, strict=True)),
    )


def to_square_coordinates(line: Line | None, spacing: tuple[float, float]) -> Line | None:
    """A line in pixels, in the square coordinates of an `Outline`. A reversed spacing undoes it."""
    aspect = spacing[0] / spacing[1]
    return line and (
        complex(line[0].real, line[0].imag * aspect),
        complex(line[1].real, line[1].imag * aspect),
    )


def measure_outline(
    outline: Outline,
    spacing: tuple[float, float] = (1.0, 1.0),
    annulus_px: Line | None = None,
) -> ValveMeasures:
    """Measures an outline, which `orient_outline` must have oriented already."""
    stage, tilt = get_stage(outline), {"foreshortening_deg": outline.tilt_deg}
    if flag := _find_unmeasurable_flag(outline):
        return ValveMeasures((flag,), others=tilt if flag == "foreshortened" else {}, stage=stage)
    values, widths, length_lines = compute_lengths(outline)
    intervals, flags = _INTERVAL_FACTOR * outline.errors, []
    if outline.ends_evidence < CONFIDENT_ORIENTATION_LOGIT:
        flags.append("ends_ambiguous")
        if (
            _compute_orientation_logit(outline) < CONFIDENT_ORIENTATION_LOGIT
        ):  # each may belong to the other end
            swapped = values[SWAPPED_ENDS_ORDER]
            change = abs(values - swapped)
            intervals = np.maximum(intervals, change)
    reliable = {
        name: i for i, name in enumerate(LENGTHS) if intervals[i] < MAX_INTERVAL * values[i]
    }
    if "inflow_width" not in reliable:
        return ValveMeasures((*flags, "unclear_outline"), stage=stage)
    lengths = {name: values[i] for name, i in reliable.items()}
    lines = {name: length_lines[i] for name, i in reliable.items()}
    lines["axis"] = (outline.sides[0].mean(), outline.sides[-1].mean())
    others, is_complete = (
        {"axis_deg": np.degrees(outline.rotation_rad), **tilt},
        len(reliable) == len(LENGTHS),
    )
    if is_complete:
        others["asymmetry_percent"] = 100 * (values[3:].max() / values[3:].min() - 1)
    else:
        flags.append("unclear_outflow")
    if annulus := to_square_coordinates(annulus_px, spacing):
        annulus_flags, depths, depth_lines = measure_depths(outline, annulus)
        flags, lengths, lines = [*flags, *annulus_flags], lengths | depths, lines | depth_lines
    return ValveMeasures(
        tuple(flags),
        {name: float(length * spacing[1]) for name, length in lengths.items()},
        {name: float(value) for name, value in others.items()},
        tuple((widths[:: (LEVELS - 1) // 10] * spacing[1]).tolist()) if is_complete else (),
        {name: to_square_coordinates(line, spacing[::-1]) or line for name, line in lines.items()},
        {name: float(intervals[i] * spacing[1]) for name, i in reliable.items()},
        stage,
    )


def measure_valve(
    mask: np.ndarray,
    spacing: tuple[float, float] = (1.0, 1.0),
    annulus_px: Line | None = None,
    probability: np.ndarray | None = None,
) -> ValveMeasures:
    """Measures a valve from a mask of its struts, which may come from any tool.

    Args:
        mask: [H, W], true on the struts.
        spacing: The distance between rows and between columns, in mm. With (1, 1), the lengths are
            in pixels.
        annulus_px: Two points on the annular plane, each as x + iy in pixels. They add the
            implantation depths.
        probability: [H, W] from 0 to 1, the map that `mask` was thresholded from. With it, struts
            below the threshold count too.

    Returns:
        The `stage`, the `lengths` and the half-widths of their 95% `intervals` in the unit of
        `spacing`, and `flags` that explain any missing length. An empty mask is "absent".
    """
    outline = estimate_mask_outline(mask, spacing[0] / spacing[1], probability)
    if not outline:
        return ValveMeasures(("too_small",) * bool(mask.any()))
    outline = orient_outline(outline, to_square_coordinates(annulus_px, spacing))
    return measure_outline(outline, spacing, annulus_px)
