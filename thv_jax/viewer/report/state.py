"""A measured case as the viewer's data. Every number in it is computed in Python."""

import collections
import dataclasses
import datetime
import functools
from pathlib import PurePath
from typing import Any

import imagecodecs
import numpy as np

from thv_jax.io.frame_store import PREVIEW
from thv_jax.results import history
from thv_jax.results.case import CalibrationLine, Case, Ruler
from thv_jax.results.case_fields import (
    get_case_fields,
)
from thv_jax.results.measurement import Measurement, get_length_unit
from thv_jax.results.record import CaseMetadata, Review
from thv_jax.results.traces import SequencePredictions
from thv_jax.task import task_named
from thv_jax.viewer.images import encode_data_uri, encode_jpeg, encode_mask
from thv_jax.viewer.redaction import redact_image
from thv_jax.viewer.view_model import Flag, FrameView, LabeledValue, Page, get_image_box

_COMMON_FLAGS = {
    "unreadable": Flag("Unreadable", "The frame could not be decoded, so it has no result.", False),
    "excluded": Flag("Excluded", "A reader has left the frame out. It counts for nothing.", False),
}
_MAX_HISTORY_STEPS = 200
_SPACING_REMEDY = "Give --spacing_mm for millimetres, or calibrate in thv review."
_RANGE_REMEDY = "--frame_range picks one."
_SERVED_SUBSTITUTIONS = {
    _SPACING_REMEDY: "For millimetres, use Calibrate, or type the spacing under Settings.",
    _RANGE_REMEDY: "To pick one, drag the ends of the range.",
}


class CaseState:
    """A case's result together with what its reviewer has done.

    `unedited` is the measurement of `metadata.case.unedited()`, if the caller has it already.
    """

    def __init__(
        self,
        predictions: SequencePredictions[Any],
        measurement: Measurement[Any],
        metadata: CaseMetadata | None = None,
        unedited: Measurement[Any] | None = None,
    ) -> None:
        self.predictions, self.measurement, self.metadata = predictions, measurement, metadata
        self.task = task_named(predictions.provenance.spec.task)
        self.case = metadata.case if metadata else Case()
        self.review = metadata.review if metadata else Review()
        self.flags = [
            ("unreadable",) if frame is None else flags
            for frame, flags in zip(predictions.frames, measurement.flags, strict=True)
        ]
        self.is_edited = (
            self.case.remove_edits().get_set_fields().keys() != self.case.get_set_fields().keys()
        )
        self._unedited = unedited

    @property
    def unedited(self) -> Measurement[Any]:
        """The model's own result, at the case's scale and range."""
        if self.is_edited and not self._unedited:
            self._unedited = self.task.measure(self.predictions, self.case.remove_edits())
        return self._unedited or self.measurement

    @functools.cached_property
    def page(self) -> Page:
        return self.task.page(self.predictions, self.measurement)

    @functools.cached_property
    def review_statuses(self) -> list[str]:
        """For each frame: accepted, corrected, excluded, or nothing."""
        rows, case = self.measurement.rows, self.case
        corrected = [n for n, row in enumerate(rows, 1) if row.get("contour") == "corrected"]
        corrected += [
            index + 1 for index in case.get_drawings(self.predictions.provenance.frame_names)
        ]
        for items in case.get_values("corrects_frame").values():
            corrected += [item.frame for item in items]
        by_number = (
            dict.fromkeys(case.accepted or (), "accepted")
            | dict.fromkeys(corrected, "corrected")
            | dict.fromkeys(case.excluded or (), "excluded")
        )
        return [by_number.get(number, "") for number in range(1, len(rows) + 1)]

    @functools.cached_property
    def _flag_definitions(self) -> dict[str, Flag]:
        known = {**_COMMON_FLAGS, **self.page.flags}
        return {
            name: known.get(name) or Flag(name.replace("_", " ").capitalize(), "")
            for name in sorted(set().union(*self.flags))
        }

    def needs_review(self, index: int) -> bool:
        """Whether a frame has a flag that needs review, and is neither accepted nor excluded.

        A correction ends the need for review only if it clears those flags.
        """
        is_reviewed = self.case.is_accepted(index) or self.case.is_excluded(index)
        return not is_reviewed and any(
            self._flag_definitions[n].needs_review for n in self.flags[index]
        )

    def build_frame_view(self, index: int) -> FrameView:
        return self.task.view(self.predictions, self.measurement, index)

    def summarise_review(self) -> dict[str, Any]:
        """The `review` part of summary.json."""
        counts, signed = collections.Counter(self.review_statuses), self.review.signed
        changed = (
            self.case.get_set_fields().keys() - self.case.remove_edits().get_set_fields().keys()
        )
        if self.metadata:
            changed |= (
                history.list_changed_fields(self.metadata) & self.case.get_set_fields().keys()
            )
        return {
            "state": self.review.state,
            "reader": signed and signed.reader,
            "signed_at": signed and signed.at,
            "frames_waiting": sum(map(self.needs_review, range(len(self.flags)))),
            **{f"frames_{name}": counts[name] for name in ("accepted", "corrected", "excluded")},
            "changed": sorted(changed - {"accepted"}),
            "revision": self.review.revision,
        }

    def list_key_frames(self) -> dict[int, str]:
        """The frames that the headline values come from, by index and with any title."""
        page = self.page
        others = [
            page.start_index,
            *(item.frame - 1 for item in page.headline_values if item.frame),
        ]
        titles = {index: page.key_frames.get(index, "") for index in (*page.key_frames, *others)}
        return {index: title for index, title in titles.items() if self.predictions.frames[index]}

    def format_headline(self) -> str:
        """The first of the page's figures, for a list of cases."""
        for item in self.page.headline_values[:1]:
            missing = f"No {item.name} ({item.explanation})".capitalize()
            return f"{item.name}: {item.value}" if item.value else missing
        return ""

    def list_notes(self) -> list[str]:
        """The measurement's notes, after those on runs, missing calibration and the input."""
        header = self.measurement.header
        notes = [*header.warnings, *self.measurement.notes]
        if not (header.spacing_mm or self.measurement.has_mixed_scales):
            note = f"Results are in pixels: {header.spacing_source}."
            if not header.spacing_varies:
                note += f" {_SPACING_REMEDY}"
            notes = [note, *notes]
        if (acquisition_count := len(header.run_starts)) > 1:
            notes = [
                f"The frames' names, sizes, zoom or content show {acquisition_count} separate "
                f"runs or stills, and nothing is summarised across them. {_RANGE_REMEDY}",
                *notes,
            ]
        return notes

    def build_frame_data(self, index: int) -> dict[str, Any]:
        """What the viewer shows of one frame, apart from its images."""
        data: dict[str, Any] = {
            "flags": self.flags[index],
            "review_status": self.review_statuses[index],
            "needs_review": self.needs_review(index),
        }
        if self.measurement.has_mixed_scales:
            header = self.measurement.get_header(index)
            data["scale"] = {"unit": get_length_unit(header), "pixel_size": header.pixel_size}
        if self.predictions.frames[index] is None:
            return {**data, "labeled_values": []}
        view = self.build_frame_view(index)
        return {
            **data,
            "labeled_values": view.labeled_values,
            "box": view.box,
            "tint_version": view.tint_version if view.tint_mask else None,
            **view.drawing,
        }

    def encode_images(
        self, index: int, view: FrameView | None = None, jpeg: bytes | None = None
    ) -> dict[str, Any]:
        """A frame's preview, or this `jpeg` instead, and the pixels to colour on it."""
        if self.predictions.frames[index] is None:
            return {}
        view = view or self.build_frame_view(index)
        return {
            "image": encode_data_uri(
                "jpeg", jpeg or self.predictions.store.get_bytes(PREVIEW, index)
            ),
            "tint": view.tint_mask and encode_mask(view.tint_mask()),
            "tint_version": view.tint_version if view.tint_mask else None,
        }

    def build_redacted_image(
        self, index: int, view: FrameView, pixels: np.ndarray | None = None
    ) -> np.ndarray:
        """A frame's preview, or these `pixels` instead, without legible burned-in text."""
        if pixels is None:
            pixels = imagecodecs.jpeg_decode(self.predictions.store.get_bytes(PREVIEW, index))
        masks = [view.tint_mask()] if view.tint_mask else []
        if not masks and not len(view.detail_points):
            mask = view.mask()
            masks = [mask] if view.box == get_image_box(mask.shape) else []
        drawn_lines: list[Ruler | CalibrationLine] = [
            *(self.case.rulers or ()),
            *(self.case.calibration_lines or ()),
        ]
        lines = [line.ends_px for line in drawn_lines if line.frame == index + 1]
        polygons = [
            (np.column_stack([np.real(points), np.imag(points)]) - view.box[:2]) / view.box[2:]
            for points in (view.detail_points, *lines)
            if len(points)
        ]
        return redact_image(pixels, masks, polygons)

    def encode_redacted_images(
        self, index: int, view: FrameView | None = None, pixels: np.ndarray | None = None
    ) -> dict[str, Any]:
        """`encode_images`, redacted. `pixels` are a key frame's, at full resolution."""
        if self.predictions.frames[index] is None:
            return {}
        view = view or self.build_frame_view(index)
        frame_count = len(self.flags) if pixels is None else 1
        jpeg = encode_jpeg(self.build_redacted_image(index, view, pixels), frame_count)
        return self.encode_images(index, view, jpeg)

    def build_case_data(self, name: str) -> dict[str, Any]:
        """What the viewer shows of the whole case."""
        page, header, frame_count = self.page, self.measurement.header, len(self.flags)
        return {
            "name": name.encode(errors="replace").decode(),  # a file's name may be any bytes
            "script": page.script,
            "frame_ms": 1000 / self.predictions.provenance.frames_per_s,
            "unit": self.measurement.unit,
            "pixel_size": header.pixel_size,
            "start_index": page.start_index,
            "focus_box": page.focus_box,
            "served_substitutions": {**_SERVED_SUBSTITUTIONS, **page.served_substitutions},
            "key_frames": list(self.list_key_frames().items()),
            "headline_values": self._list_headline_values(),
            "charts": page.charts,
            "axis": page.axis,
            "range": self.case.frame_range or (1, frame_count),
            "notes": self.list_notes(),
            "flags": self._flag_definitions,
            "run_starts": header.run_starts,
            "rulers": [
                {"frame": ruler.frame, "ends": ruler.ends_px, "text": self._format_length(ruler)}
                for ruler in self.case.rulers or ()
            ],
            "calibration_lines": [
                {"frame": line.frame, "ends": line.ends_px, "text": f"{line.length_mm:.4g} mm"}
                for line in self.case.calibration_lines or ()
            ],
            "settings": self._list_settings(),
            "provenance": self._describe_provenance(),
            "review": {
                **self.summarise_review(),
                "steps": [(s.what, s.at, s.frame) for s in self.review.log[-_MAX_HISTORY_STEPS:]],
            },
            "task_data": page.task_data,
        }

    def _format_length(self, ruler: Ruler) -> str:
        header = self.measurement.get_header(ruler.frame - 1)
        length = ruler.compute_length(header)
        return f"{length:.2f} mm" if header.spacing_mm else f"{length:.1f} px"

    def _list_headline_values(self) -> list[LabeledValue]:
        """The headline values, with the model's value wherever an edit has changed one."""
        if not self.is_edited:
            return self.page.headline_values
        model_values = {
            item.name: item.value
            for item in self.task.page(self.predictions, self.unedited).headline_values
        }
        return [
            item
            if model_values.get(item.name) == item.value
            else dataclasses.replace(item, model_value=model_values.get(item.name) or "none")
            for item in self.page.headline_values
        ]

    def _list_settings(self) -> list[dict[str, str]]:
        """The editable settings, each with the value that applies if its field is empty."""
        header = self.measurement.header
        effective_values = {
            "spacing_mm": header.spacing_mm and f"{header.spacing_mm[1]:.4g}",
            "frame_spacing_mm": header.frame_spacing_mm and f"{header.frame_spacing_mm:g}",
            "frame_range": f"1:{len(self.flags)}",
        }

        def format_setting(value: Any) -> str:
            return "{}:{}".format(*value) if isinstance(value, tuple) else f"{value:.6g}"

        return [
            {
                "name": name,
                "label": label,
                "text": format_setting(value) if (value := getattr(self.case, name)) else "",
                "placeholder": effective_values.get(name) or "unknown",
            }
            for name, field in get_case_fields().items()
            if (label := field.label)
            if name == "spacing_mm" or name in self.task.case_fields
        ]

    def _describe_provenance(self) -> dict[str, str]:
        header, origin = self.measurement.header, self.predictions.provenance
        spacing = f"{header.spacing_mm[1]:.4g} mm a pixel" if header.spacing_mm else "unknown"
        provenance = {
            "Frames": str(len(self.flags)),
            "Spacing": f"{spacing} ({header.spacing_source})",
            "Date": datetime.date.today().isoformat(),
        }
        if not (metadata := self.metadata):
            return provenance
        source = metadata.input
        return {
            # Pages get shared, and the file's directories may name a patient.
            "Source": f"{PurePath(source.path).name} (content {source.digest[:10]})",
            **provenance,
            "Model": f"{origin.spec.task}, {metadata.versions.get('model_id', '')[:10]}",
            "Software": f"thv-jax {metadata.versions.get('tool_version', '')}",
        }
