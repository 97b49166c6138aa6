"""Simulated ROIs, from which the outline network learns.

Some are crops of a simulated frame, which are segmented during training. The others are strut maps,
drawn directly and then degraded to resemble a segmentation, which is ten times as fast.
"""

import dataclasses
from typing import NoReturn

import cv2
import numpy as np
from ml_collections import ConfigDict

from thv_jax.data.simulation import format_patient_name, make_patient_rng
from thv_jax.errors import UserError
from thv_jax.utils import settings
from thv_jax.utils.noise import generate_smooth_noise, sample_log_uniform
from thv_jax.valve.simulator import scene
from thv_jax.valve.simulator.cines import ValveExample, ValveSimulator, compute_stage
from thv_jax.valve.simulator.implants import Implant, sample_implant, sample_second_implant
from thv_jax.valve.simulator.tubes import interpolate_spline
from thv_jax.valve.tracing import rois
from thv_jax.valve.tracing.rois import ROI_PX, Box, Roi
from thv_jax.valve.tracing.views import MIN_PROBABILITY_UINT8
from thv_jax.xray.crops import find_hard_negatives
from thv_jax.xray.preprocessing import resize_image

_SHAPE = (ROI_PX, ROI_PX)
_FRAME = Box(0, 0, scene.SIZE_PX, scene.SIZE_PX)
_SECOND_VALVE_PROBABILITY = 0.25
_OPEN_PROBABILITY = (
    0.4  # of the drawn maps are always of open valves, because only those have lengths
)
MIN_STRUT_PX = 150  # a map with fewer strut pixels never reaches the outline network


@dataclasses.dataclass(frozen=True)
class MapSources:
    """The settings under `simulator` that strut maps add."""

    tracer: str = "valve"  # the ROI model that segments the crops
    traced_share: float = 0.0  # the fraction of the maps that it predicts; the others are drawn


@dataclasses.dataclass(frozen=True)
class RoiExample(ValveExample):
    """An 8-bit ROI of at most `ROI_PX`², with its valves in its own pixels."""

    is_strut_map: bool = False  # otherwise `image` is an X-ray image


def _transform_to_roi(valve: Implant, roi: Roi) -> Implant:
    corner = np.array([roi.box.left, roi.box.top])
    pose = dataclasses.replace(
        valve.pose,
        centre_px=(valve.pose.centre_px - corner + 0.5) * roi.zoom - 0.5,
        spacing_mm=valve.pose.spacing_mm / roi.zoom,
    )
    return dataclasses.replace(valve, pose=pose)


def _draw_lines(
    canvas: np.ndarray, lines: np.ndarray, width_px: float, grey_level: int = 255
) -> None:
    """Draws lines [line, point, 2] of an ROI on a canvas that is twice as fine."""
    points = np.rint(16 * (2 * lines + 0.5)).astype(np.int32)
    cv2.polylines(
        canvas, list(points), False, grey_level, max(round(2 * width_px - 1), 1), cv2.LINE_8, 4
    )


def _draw_valve(rng: np.random.Generator, canvas: np.ndarray, valve: Implant) -> None:
    points = valve.pose.project_points(valve.compute_strut_points_mm())
    is_visible = valve.compute_unsheathed_mask().all(axis=1) & (
        rng.random(len(points)) > max(rng.uniform(-0.2, 0.15), 0)
    )
    width_px = (
        valve.lattice.strut_width_mm / valve.pose.spacing_mm * sample_log_uniform(rng, 0.45, 1.4)
    )
    for relative_width in np.unique(valve.lattice.relative_widths):
        _draw_lines(
            canvas,
            points[is_visible & (valve.lattice.relative_widths == relative_width)],
            width_px * relative_width,
        )


def _draw_false_positives(rng: np.random.Generator, canvas: np.ndarray, count: int) -> None:
    """Pieces of wire and artery that a segmentation network mistakes for struts."""
    for _ in range(count):
        steps = rng.normal(rng.normal(0, 14, 2), rng.uniform(3, 20), (4, 2))
        path = interpolate_spline(rng.uniform(30, ROI_PX - 30, 2) + np.cumsum(steps, axis=0), 16)
        _draw_lines(canvas, path[None], rng.uniform(1, 3), int(rng.uniform(70, 255)))


def _degrade_map(rng: np.random.Generator, canvas: np.ndarray) -> np.ndarray:
    """Hides struts behind probes, catheters and the image's edge, and fades them in patches."""
    for probability, widths_px in ((0.2, (40, 100)), (0.3, (6, 25)), (0.2, (3, 10))):
        if rng.random() < probability:
            end = rng.uniform(0, ROI_PX, 2)
            line = np.array([[end, end + rng.normal(0, 200, 2)]])
            _draw_lines(canvas, line, rng.uniform(*widths_px), 0)
    struts: np.ndarray = cv2.resize(canvas, _SHAPE, interpolation=cv2.INTER_AREA).astype(np.float32)
    struts = cv2.GaussianBlur(struts, (0, 0), rng.uniform(0.3, 1.1))
    if rng.random() < 0.4:  # a network that is uncertain of a strut's position predicts a blur
        haze = rng.uniform(0.1, 0.7) * (1 + generate_smooth_noise(rng, _SHAPE, (4, 4))).clip(0, 1.4)
        struts += haze * (cv2.GaussianBlur(struts, (0, 0), rng.uniform(2, 5)) - struts)
    if rng.random() < 0.7:
        patches = generate_smooth_noise(rng, _SHAPE, (4, 4)) + 0.6 * generate_smooth_noise(
            rng, _SHAPE, (20, 20)
        )
        struts *= np.clip(rng.uniform(0.6, 2) + 0.5 * patches, 0.05, 1)
    if rng.random() < 0.05:
        np.rot90(struts, int(rng.integers(4)))[: rng.integers(30, 90)] = 0
    return np.asarray(struts, np.uint8)


class StrutMapSimulator:
    """The `RoiExample`s of one split."""

    VERSION = ValveSimulator.VERSION

    def __init__(self, config: ConfigDict, split: str) -> None:
        self._seed, self._split, self._frames = config.seed, split, ValveSimulator(config, split)
        self._image_fraction = settings.parse_section(MapSources, config).traced_share

    def sequence(self, index: int, frames: int) -> NoReturn:
        raise UserError("Strut maps are simulated one at a time. Simulate the valve task instead.")

    def example(self, index: int) -> RoiExample:
        rng = make_patient_rng(self._seed, f"{self._split} strut maps", index)
        name = format_patient_name("valve", self._seed, index)
        if rng.random() < self._image_fraction:
            image, valves = self._crop_frame(rng, index)
            return RoiExample(image, np.zeros(image.shape, bool), name, name, name, valves=valves)
        while True:
            probability_uint8, valves = self._draw_map(rng)
            if np.count_nonzero(probability_uint8 > MIN_PROBABILITY_UINT8) >= MIN_STRUT_PX:
                return RoiExample(
                    probability_uint8,
                    probability_uint8 > 127,
                    name,
                    name,
                    name,
                    valves=valves,
                    is_strut_map=True,
                )

    def _crop_frame(
        self, rng: np.random.Generator, index: int
    ) -> tuple[np.ndarray, tuple[Implant, ...]]:
        example = self._frames.example(index)
        if example.mask.any():
            box, valves = rois.compute_bounding_box(example.mask), example.valves
            centre, zoom = box.centre, rois.fit_roi(box, _FRAME).zoom
            zoom *= sample_log_uniform(rng, 0.8, 1.1)
        else:
            centre = rng.choice(find_hard_negatives(example.image, example.mask))
            zoom, valves = sample_log_uniform(rng, 0.7, 3.0), ()
        roi = rois.make_roi(centre, zoom, ROI_PX, _FRAME)
        image = cv2.convertScaleAbs(resize_image(example.image[roi.box.slices], roi.shape))
        return image, tuple(_transform_to_roi(valve, roi) for valve in valves)

    def _draw_map(self, rng: np.random.Generator) -> tuple[np.ndarray, tuple[Implant, ...]]:
        first = sample_implant(rng, self._frames.families, scene.SIZE_PX)
        stage, progress = compute_stage(
            first, 1.0 if rng.random() < _OPEN_PROBABILITY else rng.random()
        )
        valves = [first.advance_to_stage(stage, progress)]
        if stage in ("expanded", "contrast") and rng.random() < _SECOND_VALVE_PROBABILITY:
            valves.append(sample_second_implant(rng, first, self._frames.families))
        canvas = np.zeros((2 * ROI_PX, 2 * ROI_PX), np.uint8)
        if stage == "absent" or not valves[0].compute_unsheathed_mask().all(axis=1).any():
            _draw_false_positives(rng, canvas, int(rng.integers(2, 14)))
            return _degrade_map(rng, canvas), ()
        unsheathed = (
            v.pose.project_points(v.compute_strut_points_mm())[:, 1:][v.compute_unsheathed_mask()]
            for v in valves
        )
        points = np.concatenate(list(unsheathed))[:, ::-1].astype(int)
        bounds = Box(-scene.SIZE_PX, -scene.SIZE_PX, 2 * scene.SIZE_PX, 2 * scene.SIZE_PX)
        roi = rois.fit_roi(Box(*points.min(axis=0), *points.max(axis=0)), bounds)
        valves = [_transform_to_roi(valve, roi) for valve in valves]
        _draw_false_positives(rng, canvas, int(rng.choice([0, 0, 1, 1, 2, 4])))
        for valve in valves:
            _draw_valve(rng, canvas, valve)
        return _degrade_map(rng, canvas), tuple(valves)
