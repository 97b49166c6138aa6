"""Valve traces of known shape, and a reviewer who edits them, without any network."""

import dataclasses
import functools
import operator

import msgspec
import numpy as np

from thv_jax.io.sequence import Header, make_frame_names
from thv_jax.results.case import Case
from thv_jax.results.edits import EditContext
from thv_jax.results.traces import Provenance, SequencePredictions
from thv_jax.valve.task import ValveTask
from thv_jax.valve.tracing.cine import ValveFrame
from thv_jax.valve.tracing.outline import Outline
from thv_jax.valve.tracing.views import LEVELS, STAGES

TASK = ValveTask()
EMPTY = ValveFrame((512, 512), 0)
_EDIT_TYPES = functools.reduce(operator.or_, TASK.edits)


def make_frame(width=100.0, stage="expanded", margin=4.0, balloon=-9.0, down=0.0, **changes):
    """An upright valve whose inflow is at row 300. It is 150 tall, and a fifth wider at the top."""
    level = np.linspace(0, 1, LEVELS)[:, None]
    half = width / 2 * (1 + 0.2 * level - 0.2 * np.sin(np.pi * level))
    stages = np.log(np.where(np.array(STAGES) == stage, 0.997, 0.001))
    sides = 250 + half * (-1, 1) + 1j * (300 + down - 150 * level)
    outline = Outline(sides, 0.0, np.ones(5), 6.0, stages, -6.0)
    return ValveFrame((512, 512), 900, margin, balloon, dataclasses.replace(outline, **changes))


def reverse_frame(frame, ends_evidence=1.0):
    """The frame as a model reads it that takes the inflow for the outflow."""
    outline = dataclasses.replace(frame.outline.swap_ends(), ends_evidence=ends_evidence)
    return dataclasses.replace(frame, outline=outline)


def make_predictions(frames, header=None):
    provenance = Provenance(
        make_frame_names(len(frames)), header or Header(spacing_mm=(0.25, 0.25)), 15.0, None, {}
    )
    return SequencePredictions(provenance, tuple(frames), None)


def get_column(measurement, name):
    return [row.get(name) for row in measurement.rows]


class Reviewer:
    """Applies edits as the server does, and keeps the case and its measurement."""

    def __init__(self, frames, header=None, **fields):
        self.predictions = make_predictions(frames, header)
        self.set_case(Case(**fields))

    def set_case(self, case):
        self.case, self.measurement = case, TASK.measure(self.predictions, case)

    def apply_edit(self, kind, **fields):
        edit = msgspec.convert({"kind": kind, **fields}, _EDIT_TYPES)
        self.set_case(edit.apply(EditContext(self.predictions, self.measurement, self.case)).case)
        return self.measurement

    def get_view(self, frame):
        return TASK.view(self.predictions, self.measurement, frame - 1)

    def get_page(self):
        return TASK.page(self.predictions, self.measurement)

    def get_summary_values(self):
        return {tile.name: tile for tile in self.get_page().headline_values}
