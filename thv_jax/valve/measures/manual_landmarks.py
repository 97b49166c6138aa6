"""The landmarks that a reviewer sets on a valve's outline, and the lengths between them."""

import dataclasses
from typing import Any

import numpy as np

from thv_jax.valve.measures.lengths import (
    CONFIDENT_ORIENTATION_LOGIT,
    DEPTHS,
    HEIGHTS,
    MAX_TILT_DEG,
    MIN_WIDTH_PX,
    WIDTHS,
    Line,
    ValveMeasures,
    compute_lengths,
    measure_depths,
    to_square_coordinates,
)
from thv_jax.valve.settings import Rims
from thv_jax.valve.tracing.outline import Outline, has_corner_outside
from thv_jax.valve.tracing.rois import Box
from thv_jax.valve.tracing.views import LENGTHS, LEVELS, STAGES, SWAPPED_ENDS_ORDER

PARTS = ("inflow", "waist", "outflow")
SIDES = ("left", "right")
POINTS = tuple(f"{part}_{side}" for part in PARTS for side in SIDES)
# The two points that each length spans.
ENDPOINTS = {
    **{f"{part}_width": {f"{part}_left", f"{part}_right"} for part in PARTS},
    **{f"{side}_height": {f"inflow_{side}", f"outflow_{side}"} for side in SIDES},
}
_ANNULUS_FLAGS = ("annulus_along_axis", "annulus_not_at_inflow")


def get_points(rims: Rims) -> dict[str, complex]:
    """The position of each of `POINTS`."""
    return dict(zip(POINTS, (*rims.inflow_px, *rims.waist_px, *rims.outflow_px), strict=True))


def replace_points(rims: Rims, points: dict[str, complex]) -> Rims:
    """A copy of `rims` with new positions for some of `POINTS`."""
    points = get_points(rims) | points
    lines: dict[str, Any] = {
        f"{part}_px": (points[f"{part}_left"], points[f"{part}_right"]) for part in PARTS
    }
    return dataclasses.replace(rims, **lines)


def compute_axis(rims: Rims, spacing: tuple[float, float]) -> complex:
    """The direction from the inflow to the outflow, in the square coordinates of an `Outline`."""
    return build_outline(rims, spacing).axis


def reverse_rims(rims: Rims) -> Rims:
    """The same points and lengths, with the inflow and the outflow swapped."""
    opposite = dict(zip(POINTS, reversed(POINTS), strict=True))
    opposite |= {name: LENGTHS[i] for name, i in zip(LENGTHS, SWAPPED_ENDS_ORDER, strict=True)}
    points = {opposite[name]: point for name, point in get_points(rims).items()}
    return dataclasses.replace(
        replace_points(rims, points),
        placed_points=rims.placed_points and tuple(sorted(opposite[n] for n in rims.placed_points)),
        reviewer_lengths=tuple(sorted(opposite[name] for name in rims.reviewer_lengths)),
    )


def build_outline(rims: Rims, spacing: tuple[float, float]) -> Outline:
    """The quadrilateral through the four corners. A tilt beyond `MAX_TILT_DEG` is not applied."""
    inflow, outflow = (
        np.array(to_square_coordinates(line, spacing)) for line in (rims.inflow_px, rims.outflow_px)
    )
    tilt_deg = rims.tilt_deg or 0.0
    return Outline(
        sides=np.linspace(inflow, outflow, LEVELS),
        tilt_deg=tilt_deg if tilt_deg <= MAX_TILT_DEG else 0.0,
        errors=np.zeros(len(LENGTHS)),
        ends_evidence=np.inf,
        stages=np.zeros(len(STAGES)),
        several=-np.inf,
    )


def _to_pixels(line: Line, spacing: tuple[float, float]) -> Line:
    return to_square_coordinates(line, spacing[::-1]) or line


def _align_rims(rims: Rims, outline: Outline | None, spacing: tuple[float, float]) -> Rims:
    """Rims that only adjust the model's `outline` have their inflow where it has."""
    if rims.replaces_model or not outline or (compute_axis(rims, spacing) / outline.axis).real > 0:
        return rims
    return reverse_rims(rims)


def _find_default_points(rims: Rims) -> set[str]:
    """The points that release 0.4.0's Rims tool filled in. It made three identical lines."""
    if rims.placed_points is not None:
        return set()
    points = get_points(rims)
    vectors = {part: points[f"{part}_right"] - points[f"{part}_left"] for part in PARTS}
    return {
        f"{part}_{side}"
        for part, vector in vectors.items()
        if sum(abs(vector - other) < 1e-6 for other in vectors.values()) > 1
        for side in SIDES
    }


def _migrate_rims(rims: Rims, shape: tuple[int, int], spacing: tuple[float, float]) -> Rims:
    """Rims of release 0.4.0, with the lengths that it reported, since those may be signed."""
    if rims.placed_points is not None:
        return rims
    outline = build_outline(rims, spacing)
    names: tuple[str, ...] = WIDTHS if (rims.tilt_deg or 0) > MAX_TILT_DEG else LENGTHS
    is_narrow = abs(outline.sides[0, 1] - outline.sides[0, 0]) < MIN_WIDTH_PX
    if is_narrow or has_corner_outside(outline, Box(0, 0, *shape), spacing[0] / spacing[1]):
        names = ()
    return dataclasses.replace(rims, placed_points=POINTS, reviewer_lengths=names)


def build_editable_rims(
    frame: int, measures: ValveMeasures, stored: Rims | None, spacing: tuple[float, float]
) -> Rims | None:
    """A frame's handles: the reviewer's `stored` points, and the model's, however uncertain."""
    if not (outline := measures.outline):
        return None
    if stored and stored.placed_points is None:
        set_points = set(POINTS) - _find_default_points(stored)
        names = tuple(sorted(name for name in LENGTHS if ENDPOINTS[name] <= set_points))
        return dataclasses.replace(
            stored, placed_points=tuple(sorted(set_points)), reviewer_lengths=names
        )
    # If `stored` replaces the model's outline, `outline` is its quadrilateral.
    inflow, waist, outflow = (_to_pixels(line, spacing) for line in compute_lengths(outline)[2][:3])
    if stored and stored.replaces_model:
        waist = _to_pixels(tuple(outline.sides[LEVELS // 2].tolist()), spacing)
    current = Rims(frame, inflow, waist, outflow, float(outline.tilt_deg), (), (), False, None)
    if not stored:
        return current
    rims = _align_rims(stored, outline, spacing)
    fixed = set(rims.placed_points or ()).union(*(ENDPOINTS[n] for n in rims.reviewer_lengths))
    return replace_points(rims, {k: v for k, v in get_points(current).items() if k not in fixed})


def _measure_reviewer_lengths(
    rims: Rims, outline: Outline, spacing: tuple[float, float], annulus_px: Line | None
) -> tuple[dict[str, float | None], dict[str, Line], tuple[str, ...]]:
    """The reviewer's lengths, their callipers and the annulus's flags. An invalid depth is None."""
    values, _, length_lines = compute_lengths(outline)
    length_lines[1] = to_square_coordinates(rims.waist_px, spacing) or rims.waist_px
    values[1] = ((length_lines[1][1] - length_lines[1][0]) / (1j * outline.axis)).real
    lengths: dict[str, float] = dict(zip(LENGTHS, values, strict=True))
    lines = dict(zip(LENGTHS, length_lines, strict=True))
    names = [name for name in LENGTHS if name in rims.reviewer_lengths]
    depth_names = [
        f"{side}_depth"
        for side in SIDES
        if "inflow_width" in names and f"inflow_{side}" in (rims.placed_points or ())
        if (rims.tilt_deg or 0) <= MAX_TILT_DEG or f"{side}_height" in names
    ]
    flags: tuple[str, ...] = ()
    if depth_names and (annulus := to_square_coordinates(annulus_px, spacing)):
        flags, depths, depth_lines = measure_depths(outline, annulus)
        names, lengths, lines = names + depth_names, lengths | depths, lines | depth_lines
    return (
        {name: float(lengths[name] * spacing[1]) if name in lengths else None for name in names},
        {name: _to_pixels(lines[name], spacing) for name in names if name in lines},
        flags,
    )


def _merge_angles(
    rims: Rims, outline: Outline, model: ValveMeasures, lengths: dict[str, float]
) -> dict[str, float]:
    """The model's angles and asymmetry, except those that the reviewer's lengths change."""
    others, names = dict(model.others), set(rims.reviewer_lengths)
    if names - {"waist_width"} or (names and "axis_deg" not in others):
        others["axis_deg"] = float(np.degrees(outline.rotation_rad))
    if names and rims.tilt_deg is not None:
        others.setdefault("foreshortening_deg", rims.tilt_deg)
    if names.intersection(HEIGHTS):
        others.pop("asymmetry_percent", None)
        if rims.tilt_deg is not None:
            others["foreshortening_deg"] = rims.tilt_deg
        if len(heights := [lengths[name] for name in HEIGHTS if name in lengths]) == 2:
            others["asymmetry_percent"] = 100 * (max(heights) / min(heights) - 1)
    return others


def _merge_flags(rims: Rims, model: ValveMeasures, lengths: dict[str, float]) -> list[str]:
    """The model's flags that still apply, and those of the reviewer's points."""
    flags = [flag for flag in model.flags if flag != "partly_open" or rims.stage != "expanded"]
    if lengths.keys() >= set(LENGTHS):  # so the reasons for missing lengths no longer apply
        flags = [flag for flag in flags if flag in _ANNULUS_FLAGS]
    else:
        flags.append("unplaced_points")
    if lengths and model.outline and model.outline.ends_evidence < CONFIDENT_ORIENTATION_LOGIT:
        flags.append("ends_ambiguous")
    if lengths and (rims.tilt_deg or 0) > MAX_TILT_DEG:
        flags.append("foreshortened")
    return flags


def measure_rims(
    rims: Rims,
    model: ValveMeasures,
    shape: tuple[int, int],
    spacing: tuple[float, float],
    annulus_px: Line | None,
) -> ValveMeasures:
    """The `model`'s measures of a frame, overridden by the reviewer's lengths.

    The reviewer's lengths are defined as the model's are, but have no interval and are never
    withheld. Every other length stays as the model reported or withheld it.
    """
    default_flags = ("default_widths",) * bool(_find_default_points(rims))
    rims = _align_rims(_migrate_rims(rims, shape, spacing), model.outline, spacing)
    stage = rims.stage or ("unclear" if model.stage == "absent" else model.stage)
    outline = build_outline(rims, spacing)
    if rims.replaces_model or not model.outline:
        model = ValveMeasures((), outline=outline)
    reviewer_lengths, callipers, annulus_flags = _measure_reviewer_lengths(
        rims, outline, spacing, annulus_px
    )
    lengths = {k: v for k, v in (model.lengths | reviewer_lengths).items() if v is not None}
    flags = (*_merge_flags(rims, model, lengths), *annulus_flags, *default_flags)
    if lengths.keys() >= set(DEPTHS):
        flags = tuple(flag for flag in flags if flag not in _ANNULUS_FLAGS)
    return ValveMeasures(
        tuple(dict.fromkeys(flags)),
        lengths,
        _merge_angles(rims, outline, model, lengths),
        () if reviewer_lengths else model.profile,
        model.callipers | callipers,
        {
            name: interval
            for name, interval in model.intervals.items()
            if name not in reviewer_lengths
        },
        stage,
        model.outline,
        frozenset(reviewer_lengths.keys() & lengths.keys()),
    )
