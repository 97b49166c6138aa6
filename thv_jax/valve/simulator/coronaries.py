"""Contrast-filled coronary trees. Their fine branches are what most resembles struts."""

import cv2
import numpy as np

from thv_jax.utils.noise import sample_log_uniform
from thv_jax.valve.simulator.tubes import add_tubes

_ALONG = np.linspace(0, 1, 25)
_WIDTHS_PX = np.geomspace(1.0, 14.0, 13)  # pieces are rounded to these widths, and drawn together


def _sample_headings(
    rng: np.random.Generator, headings: np.ndarray, lengths_px: np.ndarray, tortuosity: float
) -> np.ndarray:
    """Each branch's heading along its length: a slow curve, bends and a small wobble."""
    count, along_px = len(headings), lengths_px[:, None] * _ALONG
    path_headings = headings[:, None] + rng.normal(0, 0.5, (count, 1)) * _ALONG
    for low_px, high_px, strength in ((45, 130, 1.0), (16, 45, 0.6)):
        period_px, phase = rng.uniform(low_px, high_px, (count, 1)), rng.random((count, 1))
        amplitude = strength * tortuosity * rng.uniform(0.3, 1.3, (count, 1))
        path_headings += amplitude * np.sin(2 * np.pi * (along_px / period_px + phase))
    return np.asarray(path_headings)


def _sample_branches(rng: np.random.Generator, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Points [branch, point, 2] and widths [branch, point] in pixels, a generation at a time."""
    scale, tortuosity = sample_log_uniform(rng, 0.6, 1.4), sample_log_uniform(rng, 0.1, 0.5)
    heading, trunks = rng.uniform(0, 2 * np.pi), int(rng.integers(1, 4))
    ostium = rng.uniform(0.25, 0.75, 2) * size - 150 * np.array([np.cos(heading), np.sin(heading)])
    starts, headings = np.tile(ostium, (trunks, 1)), rng.normal(heading, 0.5, trunks)
    lengths_px, roots_px = scale * rng.uniform((220, 4), (400, 10), (trunks, 2)).T
    # A trunk's branches leave it steeply and mostly to one side. Their own branches fan out less.
    generations = (
        (rng.integers(7, 16), rng.uniform(0.5, 1.3), rng.uniform(0.6, 1.0), 0.35),
        (rng.integers(2, 5), rng.uniform(0.25, 0.7), 0.5, 0.55),
        (rng.integers(1, 3), rng.uniform(0.3, 0.8), 0.5, 0.5),
        (0, 0.0, 0.0, 0.0),
    )
    all_points, all_widths, side = [], [], rng.choice([-1, 1])
    for children, angle, one_sided, narrowing in generations:
        path_headings = _sample_headings(rng, headings, lengths_px, tortuosity)
        steps = np.stack([np.cos(path_headings), np.sin(path_headings)], axis=-1)
        points = np.cumsum(steps, axis=1) - steps[:, :1]
        points = starts[:, None] + points * lengths_px[:, None, None] * _ALONG[1]
        widths = roots_px[:, None] * (1 - 0.6 * _ALONG)
        all_points.append(points)
        all_widths.append(widths)

        parent = np.repeat(np.arange(len(points)), children)
        point_index = rng.integers(2, int(0.8 * len(_ALONG)), len(parent))
        branch_angle = side * np.where(rng.random(len(parent)) < one_sided, angle, -angle)
        starts = points[parent, point_index]
        headings = (path_headings[parent, point_index] + headings[parent]) / 2 + rng.normal(
            branch_angle, 0.15
        )
        roots_px = (widths[parent, point_index] * narrowing + 0.8) * rng.uniform(
            0.7, 1.3, len(parent)
        )
        lengths_px = lengths_px[parent] * rng.uniform(0.25, 0.65, len(parent))
    return np.concatenate(all_points), np.concatenate(all_widths)


def render_coronary_tree(rng: np.random.Generator, size: int) -> np.ndarray:
    """Optical density of arteries that taper until they fade from view."""
    points, widths = _sample_branches(rng, size)
    starts, ends, widths = points[:, :-1], points[:, 1:], widths[:, 1:]
    peaks = sample_log_uniform(rng, 0.05, 0.17) * widths ** rng.uniform(0.4, 0.9)
    peaks *= rng.uniform(0.6, 1.2, (len(peaks), 1)) * np.minimum(widths, 1)
    classes = np.searchsorted(_WIDTHS_PX[:-1], widths)
    density = np.zeros((size, size), np.float32)
    for index in np.unique(classes):
        selected = classes == index
        add_tubes(density, starts[selected], ends[selected], _WIDTHS_PX[index], peaks[selected])
    return cv2.GaussianBlur(density, (0, 0), rng.uniform(0.3, 1.0))
