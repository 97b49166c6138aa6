"""The measurements that a core lab reports for each stent along a pullback."""

from collections.abc import Sequence

import numpy as np

from thv_jax.lumen.measures.profile import Profile
from thv_jax.lumen.tracing.intervals import fill_short_holes, find_intervals
from thv_jax.lumen.tracing.stent_section import StentSection
from thv_jax.results.tables import Row

REFERENCE_SEARCH_MM = 5.0  # from the stent's edge, as the consensus definition has it
DEFAULT_STRUT_THICKNESS_MM = 0.1  # with its polymer; current drug-eluting stents are near it
_MIN_COVER_MM = 0.03  # any thinner is lost in the strut's own glare
_OUTLIER_AREA_FRACTION = 0.96  # of the stent area that its neighbours predict
_HIDDEN_TOLERANCE = 1.1  # the minimum is omitted if it may be this many times too large
_MIN_MALAPPOSED_FRAMES = 2  # a single frame may be a false detection


def classify_struts(distances_mm: np.ndarray, thickness_mm: float | None) -> list[str]:
    """For each distance from the wall: covered, apposed or malapposed. Empty without a scale."""
    if not thickness_mm:
        return [""] * len(distances_mm)
    states = np.select(
        [distances_mm > thickness_mm, distances_mm < -_MIN_COVER_MM],
        ["malapposed", "covered"],
        "apposed",
    )
    return list(states.tolist())


def compute_stent_columns(
    section: StentSection | None, lumen_area: float, spacing: float, unit: str, thickness_mm: float
) -> Row:
    """A frame's cells of frames.csv. `spacing` is a pixel's size in `unit`."""
    distances = section.wall_distances_px * spacing if section else np.zeros(0)
    area = section.area_px2 * spacing**2 if section and section.area_px2 else None
    return {
        "struts": len(distances),
        "malapposed_struts": int((distances > thickness_mm).sum()) if unit == "mm" else None,
        f"stent_area_{unit}2": area,
        # A stent that lies on the wall or stands off it is smaller than the lumen.
        f"neointimal_area_{unit}2": area and max(area - lumen_area, 0.0),
        f"max_strut_distance_{unit}": max(distances.max(), 0.0) if section else None,
        f"mean_strut_cover_{unit}": np.maximum(-distances, 0).mean() if section else None,
    }


def _find_min_area(
    areas: np.ndarray, lumen_areas: np.ndarray, as_entered: np.ndarray
) -> tuple[int, float] | None:
    """The smallest stent area and its index, unless frames with no contour may hide a smaller.

    A running median over three frames keeps one outlier from setting the minimum. The median
    is of the stent's distance from the wall, so a true narrowing, which the lumen also has, is
    kept. Frames that are true in `as_entered` have a reviewer's struts, and keep their own area.
    """
    if not len(known := np.flatnonzero(np.isfinite(areas))):
        return None
    stent, lumen = np.sqrt(areas), np.sqrt(lumen_areas)
    wall_offsets = np.pad((stent - lumen)[known], 1, "reflect" if len(known) > 1 else "edge")
    wall_offsets = np.median(np.lib.stride_tricks.sliding_window_view(wall_offsets, 3), axis=1)
    expected = (lumen + np.interp(np.arange(len(areas)), known, wall_offsets)) ** 2
    robust_areas = np.where(
        (areas < _OUTLIER_AREA_FRACTION * expected) & ~as_entered, expected, areas
    )
    min_index = int(np.nanargmin(robust_areas))
    hidden = np.isnan(areas) & (expected * _HIDDEN_TOLERANCE < robust_areas[min_index])
    hidden &= lumen < lumen[min_index]
    return None if hidden.any() else (min_index, float(robust_areas[min_index]))


def summarise_stent(
    profile: Profile, frames: range, rows: Sequence[Row], as_entered: np.ndarray
) -> Row:
    """One stent's numbers, from the `compute_stent_columns` of every frame of the acquisition.

    `as_entered` is true for each frame of the acquisition whose struts are a reviewer's.
    """
    unit = profile.unit

    def get_column(name: str) -> np.ndarray:
        return np.array([rows[index].get(name) for index in frames], float)

    summary, areas = profile.summarise_extent(frames), get_column(f"stent_area_{unit}2")
    ends_hidden = np.pad(profile.in_guide, 1, constant_values=True)[[frames.start, frames.stop + 1]]
    summary |= {
        "both_ends_seen": not ends_hidden.any(),
        "struts": int(np.nansum(get_column("struts"))),
    }
    if minimum := _find_min_area(areas, get_column(f"area_{unit}2"), as_entered[frames]):
        narrowest, min_area = frames[minimum[0]], minimum[1]
        summary |= {
            f"minimal_stent_area_{unit}2": min_area,
            "minimal_stent_area_frame": narrowest + profile.first_frame,
            "minimal_stent_area_source": "reviewer" if as_entered[narrowest] else "model",
            f"mean_stent_area_{unit}2": np.nanmean(areas),
            f"mean_neointimal_area_{unit}2": np.nanmean(get_column(f"neointimal_area_{unit}2")),
        }
    if not profile.frame_spacing_mm:
        return summary
    before, after = (
        profile.find_reference(
            end, direction, REFERENCE_SEARCH_MM, {"another stent": profile.stented}
        )
        for end, direction in ((frames[0], -1), (frames[-1], 1))
    )
    summary |= profile.summarise_references(before, after)
    if minimum:
        summary["minimal_stent_area_position_mm"] = profile.positions_mm[narrowest]
        if references := [side.index for side in (before, after) if side.index is not None]:
            summary["expansion_percent"] = 100 * min_area / profile.areas[references].mean()
    if unit == "mm":
        clear = ~profile.flagged[frames]  # elsewhere the wall is uncertain, or crosses a branch
        counts = np.nan_to_num(get_column("malapposed_struts")) * clear
        distances = get_column("max_strut_distance_mm") * clear
        if unflagged_strut_count := get_column("struts")[clear].sum():
            summary["malapposed_struts_percent"] = 100 * counts.sum() / unflagged_strut_count
        summary["malapposed"] = [
            profile.summarise_extent(frames[interval.start : interval.stop])
            | {"max_distance_mm": np.nanmax(distances[interval])}
            for interval in find_intervals(fill_short_holes(counts > 0, 1))
            if np.count_nonzero(counts[interval]) >= _MIN_MALAPPOSED_FRAMES
        ]
    return summary
