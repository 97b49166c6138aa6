"""`thv agreement`: Bland–Altman analysis of areas, among observers and of a model against them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from thv_jax import metrics
from thv_jax.errors import UserError, format_name_list
from thv_jax.evaluation.mask_files import (
    ClassValues,
    LabelReader,
    PredictionReader,
    validate_same_size,
)
from thv_jax.evaluation.result_frames import ResultFrame, make_result_lookup
from thv_jax.evaluation.unpaired import report_unpaired
from thv_jax.io.disk_dict import DiskBackedDict
from thv_jax.io.files import write_json
from thv_jax.io.labels.pairing import LABEL_OFFSET_REMEDY, MaskFile, find_masks, pair_numbered_masks
from thv_jax.io.oct_geometry import OctGeometry
from thv_jax.lumen.geometry import undistort_mask
from thv_jax.metrics.statistics import BlandAltman
from thv_jax.results.case import SPACING_RELATIVE_TOLERANCE
from thv_jax.results.publishing import publish_outputs
from thv_jax.results.tables import write_csv
from thv_jax.viewer import figures
from thv_jax.viewer.html import Section, write_document
from thv_jax.viewer.tables import write_table

_Reader = LabelReader | PredictionReader
_Spacing = tuple[float, float]
_OBSERVER_OFFSET_REMEDY = (
    "Number every observer's masks alike, or give --label_offset=0 to pair them by name."
)
_METHOD = (
    "The limits of agreement are the bias ± 1.96 standard deviations of the differences. Observers "
    "are compared in every ordered pair, so their bias is 0."
)


def _find_common_frames(
    observers: Sequence[Path], predictions: Path | None, label_offset: int | None
) -> tuple[list[list[MaskFile]], list[list[str]]]:
    """For each root, its files of the frames that all roots have, and its unpaired names."""
    roots = [*observers, *filter(None, [predictions])]
    masks_by_root = [find_masks(root) for root in roots]
    observer_offset = 0 if label_offset == 0 else None
    partners = [
        pair_numbered_masks(masks_by_root[0], masks, observer_offset, _OBSERVER_OFFSET_REMEDY)
        if index < len(observers)
        else pair_numbered_masks(masks_by_root[0], masks, label_offset, LABEL_OFFSET_REMEDY)
        for index, masks in enumerate(masks_by_root)
    ]
    common = [mask for mask in masks_by_root[0] if all(mask in pairs for pairs in partners)]
    if len(common) < 2:
        raise UserError(
            f"Fewer than two names are common to {', '.join(map(str, roots))}. Give a frame's "
            "masks the same name in each."
        )
    files = [[pairs[mask] for mask in common] for pairs in partners]
    return files, [
        [mask.name for mask in masks if mask not in used]
        for masks, used in zip(masks_by_root, map(set, files), strict=True)
    ]


def _read_mask(reader: _Reader, file: MaskFile) -> np.ndarray:
    if isinstance(reader, LabelReader):
        return reader.to_mask(file, reader.read_pixels(file))[0]
    return np.asarray(metrics.threshold(reader.to_probability(file, reader.read_pixels(file))))


def _resolve_spacings(
    files: Sequence[MaskFile], results: Sequence[ResultFrame], spacing_mm: _Spacing | None
) -> list[_Spacing] | None:
    """The spacing of each mask of one frame, or None if it is unknown.

    A result supplies its spacing. Other masks take `spacing_mm` or the results', which must agree.
    """
    calibrated = [result.spacing_mm for result in results if result.spacing_mm]
    if len(calibrated) == len(results):
        return calibrated
    if not (calibrated or spacing_mm):
        return None
    row_mm, column_mm = spacing_mm or np.mean(calibrated, axis=0).tolist()
    common_spacing = row_mm, column_mm
    agreements = [
        np.allclose(other, common_spacing, rtol=SPACING_RELATIVE_TOLERANCE) for other in calibrated
    ]
    if calibrated and not (any(agreements) if spacing_mm else all(agreements)):
        path = next(f.path for f, r in zip(files, results, strict=True) if not r.spacing_mm)
        listed = " and ".join(f"{other[1]:.4g}" for other in calibrated)
        raise UserError(
            f"{path} has no spacing of its own, and the results of that frame have {listed} mm. "
            + (
                f"That contradicts --spacing_mm={spacing_mm[1]:g}, so leave it out."
                if spacing_mm
                else "Give the one that applies as --spacing_mm."
            )
        )
    return [result.spacing_mm or common_spacing for result in results]


def _measure_frame_areas(
    readers: Sequence[_Reader],
    files: Sequence[MaskFile],
    spacings_mm: Sequence[_Spacing] | None,
    layout: str | None,
) -> list[float]:
    """The area of the object in each of one frame's `files`."""
    areas, sizes = [], {}
    for index, (reader, file) in enumerate(zip(readers, files, strict=True)):
        if file.has_contours and layout and layout != "cartesian":
            raise UserError(
                f"{file.path} holds contours, which do not give a polar image's size. Save them "
                "as masks."
            )
        mask = _read_mask(reader, file)
        if not file.has_contours:
            sizes[file.path] = mask.shape
            validate_same_size(sizes)
        geometry = OctGeometry(layout, (mask.shape[0], mask.shape[1])) if layout else None
        spacing = spacings_mm[index] if spacings_mm else 1.0
        areas.append(float(metrics.area(undistort_mask(mask, geometry), spacing)))
    return areas


def _get_layout(results: Sequence[ResultFrame]) -> str | None:
    return next((result.layout for result in results if result.layout), None)


def _get_limits(result: BlandAltman) -> dict[str, float]:
    return {"bias": result.bias, "limit_of_agreement": result.limit}


def _write_report(
    directory: Path, results: dict[str, BlandAltman], frame_count: int, unit: str, notes: list[str]
) -> None:
    results = {name.replace("_", " "): result for name, result in results.items()}
    table = [
        {"comparison": name, "frames": frame_count, "unit": unit, **_get_limits(result)}
        for name, result in results.items()
    ]
    write_table(directory / "agreement", table)
    plot = figures.plot_bland_altman({name.capitalize(): r for name, r in results.items()}, unit)
    plot_uri = figures.save_figure(plot, directory / "bland_altman.png")
    section = Section("Area", [_METHOD, *notes], table, [("", plot_uri)])
    write_document(directory / "report.html", "Agreement", [section])


def agreement(
    observers: Sequence[str | Path],
    out: str | Path,
    predictions: str | Path | None = None,
    spacing_mm: tuple[float, float] | None = None,
    layout: str | None = None,
    values: ClassValues | None = None,
    label_offset: int | None = None,
) -> dict[str, Any]:
    """Runs a Bland–Altman analysis of areas, on the frames that every source has.

    A result of `segment` supplies its spacing and layout, and its excluded frames are omitted.

    Args:
        observers: A directory of masks, or a result of `segment`, for each observer.
        out: The output directory.
        predictions: A model's masks or probability maps.
        spacing_mm: The spacing of uncalibrated masks, between rows and between columns.
        layout: The layout of OCT masks. Polar masks require it.
        values: The object's pixel values, in masks with several classes.
        label_offset: Added to the number in an observer's file name to give the prediction's.

    Returns:
        The contents of summary.json: each comparison's bias and limit, in mm² or px².

    Raises:
        UserError: There are fewer than two sources or common frames, or the masks' sizes or
            spacings conflict.
    """
    roots = {f"observer_{number}": Path(root) for number, root in enumerate(observers, 1)}
    observer_roots = list(roots.values())
    if predictions:
        roots["model"] = Path(predictions)
    if len({root.resolve() for root in roots.values()}) < max(len(roots), 2):
        raise UserError(
            "Agreement needs two or more different directories, but got "
            f"{', '.join(map(str, roots.values()))}. Give --observer again, or --predictions."
        )
    files, unpaired_names = _find_common_frames(observer_roots, roots.get("model"), label_offset)
    unpaired = dict(zip(roots, unpaired_names, strict=True))
    get_result_frame = make_result_lookup()
    frames = {frame: [*map(get_result_frame, frame)] for frame in zip(*files, strict=True)}
    excluded = [frame for frame in frames if any(result.is_excluded for result in frames[frame])]
    for frame in excluded:
        del frames[frame]
    if len(frames) < 2:
        raise UserError(
            f"Only {len(frames)} frame(s) are left without the {len(excluded)} that are excluded "
            "in review. Agreement needs two or more."
        )
    excluded_names = [frame[0].name for frame in excluded]
    notes = report_unpaired(
        {
            f"frames in {roots[name]} that are missing from another directory": names
            for name, names in unpaired.items()
        }
        | {"frames that a reviewer has excluded or deleted": excluded_names}
    )
    spacings = {frame: _resolve_spacings(frame, frames[frame], spacing_mm) for frame in frames}
    uncalibrated = [frame[0].name for frame in frames if not spacings[frame]]
    if 0 < len(uncalibrated) < len(frames):
        raise UserError(
            f"Some results are in millimetres, but {format_name_list(uncalibrated)} have no "
            "spacing. Calibrate those, or give their --spacing_mm."
        )

    values = values or ClassValues()
    label_readers = [LabelReader(values.label_values, values.ignore_values) for _ in observers]
    with DiskBackedDict[np.ndarray]() as cache:
        readers: list[_Reader] = [*label_readers]
        if predictions:
            readers.append(
                PredictionReader([f[-1] for f in frames], values.prediction_values, cache)
            )
        areas = np.array(  # [frame, root]
            [
                _measure_frame_areas(
                    readers, frame, spacings[frame], layout or _get_layout(frames[frame])
                )
                for frame in frames
            ]
        )
    for reader, root in zip(label_readers, observer_roots, strict=True):
        reader.validate_values_found(root)

    unit, results, observed = "px" if uncalibrated else "mm", {}, areas.T[: len(observers)]
    if len(observers) > 1:
        results["among_observers"] = metrics.among_observers(observed)
    if predictions:
        results["model_minus_observers"] = metrics.bland_altman(areas[:, -1], observed)
    summary = {
        "unit": f"{unit}2",
        "frames": len(areas),
        "observers": len(observers),
        **{name: _get_limits(result) for name, result in results.items()},
        "unpaired": unpaired,
        "excluded": excluded_names,
    }
    columns = [f"{name}_area_{unit}2" for name in roots]
    rows = (
        {"name": frame[0].name, **dict(zip(columns, frame_areas, strict=True))}
        for frame, frame_areas in zip(frames, areas, strict=True)
    )
    with publish_outputs(Path(out), "agreement") as staging_directory:
        write_csv(staging_directory / "frames.csv", rows)
        write_json(staging_directory / "summary.json", summary)
        _write_report(staging_directory, results, len(areas), f"{unit}²", notes)
    return summary
