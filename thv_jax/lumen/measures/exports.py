"""Writes a pullback's contours, struts and mesh as files for other programs."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from thv_jax.io.labels import imagej_rois
from thv_jax.io.writers.stl import write_parts, write_tubes
from thv_jax.lumen.geometry import compute_contour_points, compute_wall_pixels, convert_to_pixels
from thv_jax.lumen.measures.pullback import PullbackMeasurement
from thv_jax.lumen.measures.stents import classify_struts
from thv_jax.results.tables import write_csv, write_numbers


def write_contours(directory: Path, measurement: PullbackMeasurement) -> None:
    """Writes the contours, the struts and, given both spacings, the mesh. Frames count from 1."""
    unit, header = measurement.unit, measurement.header
    contours = {n: contour for n, contour in enumerate(measurement.details.contours, 1) if contour}
    columns = ("frame", "ray", "x_px", "y_px", f"radius_{unit}", f"uncertainty_{unit}")

    def generate_blocks() -> Iterator[np.ndarray]:
        for frame, contour in contours.items():
            prediction = contour.prediction
            points = compute_wall_pixels(prediction.radii_px, prediction.scan)
            lengths = (
                np.column_stack([prediction.radii_px, prediction.uncertainty_px])
                * header.pixel_size[1]
            )
            yield _make_ray_rows(frame, points, lengths)

    write_numbers(directory / "contours.csv", columns, generate_blocks())
    imagej_rois.write_rois(
        directory / "RoiSet.zip", {n: contour.compute_outline() for n, contour in contours.items()}
    )
    has_mesh_geometry = (
        len(header.run_starts) == 1 and header.spacing_mm and header.frame_spacing_mm
    )
    if has_mesh_geometry and (tubes := _build_tubes(measurement)):
        write_tubes(directory / "wall.stl", tubes)
        write_parts(directory / "mesh", tubes)
    if any("struts" in row for row in measurement.rows):
        _write_struts(directory, measurement)


def _make_ray_rows(frame: int, *values: np.ndarray) -> np.ndarray:
    """A row for each ray: the frame, the ray and its values."""
    return np.column_stack([np.full(len(values[0]), frame), np.arange(len(values[0])), *values])


def _write_struts(directory: Path, measurement: PullbackMeasurement) -> None:
    """Writes `struts.csv` and `stent_contours.csv`."""
    unit, spacing, details = measurement.unit, measurement.header.pixel_size[1], measurement.details
    struts, contours = [], []
    for frame, (section, lumen) in enumerate(
        zip(details.sections, details.contours, strict=True), 1
    ):
        if not (section and lumen):
            continue
        geometry, (turns, radii_px) = lumen.prediction.scan, section.struts.T
        distances = section.wall_distances_px * spacing
        values = np.column_stack(
            [
                convert_to_pixels(section.struts, geometry),
                360 * turns,
                radii_px * spacing,
                distances,
            ]
        )
        states = classify_struts(distances, details.strut_thickness_mm if unit == "mm" else None)
        struts += [
            (frame, *strut_values, state)
            for strut_values, state in zip(values.tolist(), states, strict=True)
        ]
        if section.radii_px is not None:
            points = compute_wall_pixels(section.radii_px, geometry)
            contours.append(_make_ray_rows(frame, points, section.radii_px * spacing))
    position_columns, radius = ("x_px", "y_px"), f"radius_{unit}"
    columns = ("frame", *position_columns, "angle_deg", radius, f"wall_distance_{unit}", "state")
    write_csv(
        directory / "struts.csv", (dict(zip(columns, r, strict=True)) for r in struts), columns
    )
    write_numbers(
        directory / "stent_contours.csv", ("frame", "ray", *position_columns, radius), contours
    )


def _build_tubes(measurement: PullbackMeasurement) -> list[np.ndarray]:
    """The wall's rings in millimetres, from distal to proximal, for each interval between gaps.

    A cross-section is seen from the proximal side (PS3.3 C.8.27.5). So with x to its right and y
    to its top, z points towards proximal.
    """
    header, tubes = measurement.header, []
    direction = -1 if header.proximal_first else 1
    for interval in measurement.details.intervals:
        rings = []
        for index in interval[::direction]:
            if contour := measurement.details.contours[index]:
                radii_mm = np.maximum(contour.prediction.radii_px * header.pixel_size[1], 1e-3)
                x, down = compute_contour_points(radii_mm)[::-1].T
                z = np.full_like(x, direction * measurement.rows[index]["position_mm"])
                rings.append(np.column_stack([x, -down, z]))
        tubes += [np.array(rings)] * (len(rings) > 1)
    return tubes
