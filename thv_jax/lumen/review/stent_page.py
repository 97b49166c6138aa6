"""Builds the view model of a pullback's stents, in the coordinates of edits.py."""

import functools
import math
from typing import Any

import msgspec

from thv_jax.lumen.measures.profile import MISSING_FRAMES
from thv_jax.lumen.measures.pullback import PullbackMeasurement
from thv_jax.lumen.measures.stents import classify_struts
from thv_jax.lumen.tracing.stent_section import StentSection
from thv_jax.results.tables import Row
from thv_jax.viewer.html import encode_json
from thv_jax.viewer.view_model import Chart, LabeledValue

NO_FRAME_SPACING = "Needs the frame spacing"
NO_SPACING = "Needs the pixel spacing"
_TOO_FEW_STRUTS = "Too few struts show"


@functools.lru_cache(4096)  # an edit leaves nearly every section as it was
def _encode_section(
    section: StentSection, spacing: float, thickness_mm: float | None
) -> msgspec.Raw:
    distances = section.wall_distances_px * spacing
    columns = (*section.struts.round(4).T.tolist(), distances.round(3).tolist())
    struts = list(zip(*columns, classify_struts(distances, thickness_mm), strict=True))
    radii = None if section.radii_px is None else section.radii_px.round(1)
    return msgspec.Raw(encode_json({"struts": struts, "radii": radii}))


def build_stent_drawing(measurement: PullbackMeasurement, index: int) -> dict[str, Any]:
    """A frame's stent contour, and each strut's turns, radius, distance from the wall and state."""
    details = measurement.details
    if not (section := details.sections[index]):
        return {}
    thickness_mm = details.strut_thickness_mm if measurement.unit == "mm" else None
    return {"stent": _encode_section(section, measurement.header.pixel_size[1], thickness_mm)}


def _format_area(row: Row, name: str, unit: str) -> str | None:
    area = row.get(f"{name}_{unit}2")
    return None if area is None else f"{area:.{2 if unit == 'mm' else 0}f} {unit}²"


def list_strut_values(row: Row, unit: str) -> list[LabeledValue]:
    """A frame's stent area and strut counts as text, or nothing if it has no struts."""
    if not row.get("struts"):
        return []
    area, malapposed = _format_area(row, "stent_area", unit), row["malapposed_struts"]
    neointima = _format_area(row, "neointimal_area", unit)
    return [
        LabeledValue(
            "Stent area",
            area,
            f"Neointima {neointima.split()[0]}" if neointima else _TOO_FEW_STRUTS,
        ),
        LabeledValue(
            "Struts",
            str(row["struts"]),
            "Apposition needs the spacing" if malapposed is None else f"{malapposed} malapposed",
        ),
    ]


def _build_stent_view(stent: Row, unit: str) -> dict[str, Any]:
    def format_value(key: str, template: str) -> str | None:
        return template.format(stent[key]) if key in stent else None

    def describe_area(name: str, key: str, frame_key: str, missing_reason: str) -> LabeledValue:
        frame = stent.get(frame_key)
        return LabeledValue(
            name,
            _format_area(stent, key, unit),
            f"In frame {frame}" if frame else missing_reason,
            frame,
        )

    first, last, has_frame_spacing = stent["first_frame"], stent["last_frame"], "start_mm" in stent
    no_reference = "No reference on either side" if has_frame_spacing else NO_FRAME_SPACING
    extent = f"Frames {first} to {last}" if stent["both_ends_seen"] else "An end is not seen"
    if "length_mm" not in stent:
        extent = MISSING_FRAMES if has_frame_spacing else NO_FRAME_SPACING
    expansion = format_value("expansion_percent", "{:.0f}%")
    no_means = "" if "minimal_stent_area_frame" in stent else _TOO_FEW_STRUTS
    no_expansion = no_means or no_reference
    malapposed_percent = format_value("malapposed_struts_percent", "{:.1f}%")
    if unit != "mm":
        no_malapposed_percent = NO_SPACING if has_frame_spacing else "Needs both spacings"
    else:
        no_malapposed_percent = (
            "No strut in an unflagged frame" if has_frame_spacing else NO_FRAME_SPACING
        )
    return {
        "first": first - 1,
        "last": last - 1,
        "tiles": [
            describe_area(
                "Minimal stent area",
                "minimal_stent_area",
                "minimal_stent_area_frame",
                _TOO_FEW_STRUTS,
            ),
            LabeledValue(
                "Expansion", expansion, "Of the mean reference" if expansion else no_expansion
            ),
            LabeledValue("Stent length", format_value("length_mm", "{:.1f} mm"), extent, first),
            LabeledValue(
                "Malapposed struts",
                malapposed_percent,
                "In unflagged frames" if malapposed_percent else no_malapposed_percent,
            ),
        ],
        "facts": [
            *(
                describe_area(
                    f"{side.capitalize()} of the stent",
                    f"{side}_reference_area",
                    f"{side}_reference_frame",
                    stent.get(f"{side}_missing_reason", NO_FRAME_SPACING),
                )
                for side in ("distal", "proximal")
            ),
            LabeledValue("Mean stent area", _format_area(stent, "mean_stent_area", unit), no_means),
            LabeledValue(
                "Mean neointima", _format_area(stent, "mean_neointimal_area", unit), no_means
            ),
        ],
        "malapposed": [
            {
                "first": interval["first_frame"] - 1,
                "last": interval["last_frame"] - 1,
                "text": (f"{interval['length_mm']:.1f} mm, " if "length_mm" in interval else "")
                + f"gap {interval['max_distance_mm']:.2f} mm",
            }
            for interval in stent.get("malapposed", ())
        ],
    }


def build_stent_page_data(
    measurement: PullbackMeasurement,
) -> tuple[list[LabeledValue], dict[str, Any]]:
    """The smallest stent's summary values, and the page's data on stents and segments."""
    unit, acquisitions = measurement.unit, measurement.summary.get("runs", [measurement.summary])
    stent_rows = [
        stent_row for acquisition in acquisitions for stent_row in acquisition.get("stents", ())
    ]
    stents = [_build_stent_view(stent_row, unit) for stent_row in stent_rows]
    areas = [stent_row.get(f"minimal_stent_area_{unit}2", math.inf) for stent_row in stent_rows]
    columns = {"lumen": f"area_{unit}2", "stent": f"stent_area_{unit}2"}
    has_strut_data = any("stents" in acquisition for acquisition in acquisitions)
    return stents[areas.index(min(areas))]["tiles"] if stents else [], {
        "stents": stents,
        "stent_chart": has_strut_data
        and Chart.from_rows(f"Area ({unit}²)", measurement.rows, columns),
        "segments": [
            {"kind": segment.kind, "first": segment.frames[0], "last": segment.frames[-1]}
            for segment in measurement.details.segments
        ],
    }
