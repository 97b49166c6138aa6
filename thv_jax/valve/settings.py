"""The valve's fields of `Case`. `thv --help` imports this file, so it must not load JAX."""

import dataclasses
from typing import TYPE_CHECKING

from thv_jax.errors import UserError
from thv_jax.results.case_fields import CaseField, validate_points
from thv_jax.results.case_text import (
    FRAME_NUMBER,
    YES_OR_NO,
    Setting,
    make_numbers_parser,
    parse_number,
)

if TYPE_CHECKING:
    from thv_jax.io.sequence import ImageSequence
    from thv_jax.results.case import Case


@dataclasses.dataclass(frozen=True)
class Rims:
    """A valve's outline in one frame, as a reviewer has edited it. Points are x + iy.

    The defaults of the last four fields describe rims that release 0.4.0 stored.
    """

    frame: int  # from 1
    # Each runs from left to right, as seen with the outflow up.
    inflow_px: tuple[complex, complex]
    waist_px: tuple[complex, complex]
    outflow_px: tuple[complex, complex]
    tilt_deg: float | None = None  # the model's estimate, since the points do not give a tilt
    placed_points: tuple[str, ...] | None = None  # those that the reviewer set, as "inflow_left"
    reviewer_lengths: tuple[str, ...] = ()  # those that the points give, as "inflow_width"
    replaces_model: bool = True  # if false, the other lengths and the ends stay the model's
    stage: str | None = "expanded"  # None if the reviewer has left it to the model


@dataclasses.dataclass(frozen=True)
class Outflow:
    """Which end of a valve is its outflow. It applies to the whole acquisition of `frame`."""

    frame: int  # from 1
    towards: complex  # the direction from its inflow to its outflow, as x + iy


def get_rims(case: Case, frame: int) -> Rims | None:
    return next((rims for rims in case.rims or () if rims.frame == frame), None)


def _parse_points(text: str) -> tuple[complex, complex]:
    x1, y1, x2, y2 = make_numbers_parser(4)(text)
    return complex(x1, y1), complex(x2, y2)


def _validate_annulus_points(case: Case, sequence: ImageSequence) -> None:
    validate_points(sequence, "--annulus_px", [(p.real, p.imag) for p in case.annulus_px])


def _validate_annulus_frame(case: Case, sequence: ImageSequence) -> None:
    if not (case.annulus_px and 1 <= case.annulus_frame <= len(sequence)):
        raise UserError(
            f"{sequence.path} has frames 1 to {len(sequence)}. Give an --annulus_frame among "
            "them, with the --annulus_px that was drawn on it."
        )


class ValveFields:
    nominal_mm = CaseField(
        float,
        Setting(parse_number, lambda mm: 5 < mm < 60, "a valve size in mm"),
        "the valve's labelled size, to report its expansion",
        synonyms=("nominal", "nominal_size", "nominal_size_mm"),
        label="Nominal size (mm)",
    )
    annulus_px = CaseField(
        tuple[complex, complex],
        Setting(_parse_points, lambda points: points[0] != points[1], "two different points"),
        "two points on the annular plane, for implantation depth",
        "X1,Y1,X2,Y2",
        synonyms=("annulus",),
        group="annulus",
        per_sequence=True,
        validate=_validate_annulus_points,
    )
    annulus_frame = CaseField(
        int,
        FRAME_NUMBER,
        "the frame that those points are in, counted from 1",
        "FRAME",
        group="annulus",
        per_sequence=True,
        renumber=lambda frame, numbers: numbers.get(frame),
        validate=_validate_annulus_frame,
    )
    accept_doubtful = CaseField(
        bool,
        YES_OR_NO,
        "measure objects flagged doubtful_valve; check first that they are valves",
        is_edit=True,
    )
    rims = CaseField(tuple[Rims, ...], per_frame=True, corrects_frame=True)
    outflows = CaseField(tuple[Outflow, ...], per_frame=True)
    no_valve = CaseField(bool)  # overrides every detection of the model
