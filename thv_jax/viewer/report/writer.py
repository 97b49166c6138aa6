"""One case's files: masks, tables, the offline page and movies."""

import contextlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from thv_jax.io.files import write_json
from thv_jax.io.images.image_files import write_png
from thv_jax.io.sequence import ImageSequence
from thv_jax.io.writers.movies import write_gif, write_mp4
from thv_jax.results.measurement import Measurement, get_length_unit
from thv_jax.results.record import CaseMetadata
from thv_jax.results.tables import list_columns, write_csv
from thv_jax.results.traces import SequencePredictions
from thv_jax.utils.threads import map_with_prefetch
from thv_jax.viewer import images
from thv_jax.viewer.html import write_page
from thv_jax.viewer.report.source_images import SourceImages
from thv_jax.viewer.report.state import CaseState

_MOVIE_WRITERS = {"gif": write_gif, "mp4": write_mp4}
_MOVIE_PX = 512
_MAX_KEY_FRAMES = 8  # the most frames that a long sequence's page holds at full size


class ResultWriter:
    """Writes one sequence's results. It needs no input file.

    The page of a long sequence has reduced images. If `source` is given, its key frames are read
    again at full size. `before_frame` is called before each frame is written, and may raise.
    """

    def __init__(
        self,
        predictions: SequencePredictions[Any],
        measurement: Measurement[Any],
        metadata: CaseMetadata | None = None,
        source: ImageSequence | None = None,
        before_frame: Callable[[], object] = lambda: None,
    ) -> None:
        self._before_frame = before_frame
        self._predictions, self._measurement, self._provenance = (
            predictions,
            measurement,
            predictions.provenance,
        )
        self._state, self._source = CaseState(predictions, measurement, metadata), source
        self._readable_indices = [
            index for index, frame in enumerate(predictions.frames) if frame is not None
        ]

    def write_files(
        self,
        directory: Path,
        name: str,
        save: Collection[str] = (),
        identity: Mapping[str, Any] | None = None,
    ) -> dict[str, Any]:
        """Writes the masks, tables, page and what `save` adds. Returns the summary.

        `identity` is added to the summary, and says which input the results belong to.
        """
        state, frame_count = self._state, len(self._predictions.frames)
        summary = {"name": name, **self._write_tables(directory), **(identity or {})}
        write_json(directory / "summary.json", summary)
        if state.is_edited:
            (unedited_directory := directory / "unedited").mkdir()
            unedited = ResultWriter(self._predictions, state.unedited)._write_tables(
                unedited_directory
            )
            del unedited["review"]
            write_json(unedited_directory / "summary.json", {"name": name, **unedited})
        state.task.write_files(self._measurement, directory)
        full_size = self._read_key_frames()
        frames = map_with_prefetch(
            lambda i: self._write_frame(i, directory, "probabilities" in save, full_size.get(i)),
            range(frame_count),
        )
        # The page takes the frames as they come, so a long sequence is never in memory at once.
        with contextlib.closing(frames):
            write_page(
                directory / "report.html",
                "viewer.html",
                title=name,
                script=state.page.script,
                served=False,
                data={
                    "case": state.build_case_data(name),
                    "frames": list(map(state.build_frame_data, range(frame_count))),
                    "static_images": state.page.static_images(),
                },
                frame_images=frames,
            )
        for suffix in _MOVIE_WRITERS.keys() & set(save):
            with contextlib.closing(
                map_with_prefetch(self._draw_overlay, self._readable_indices)
            ) as overlays:
                _MOVIE_WRITERS[suffix](
                    directory / f"overlay.{suffix}", overlays, self._provenance.frames_per_s
                )
        return summary

    def write_segmentation(self, path: Path, sources: Sequence[Path]) -> None:
        """Writes the masks as a DICOM Segmentation. An unreadable frame's is empty."""
        from thv_jax.io.writers.dicom_seg import write_segmentation  # pydicom is slow to import

        kind = self._state.task.segment_kind
        write_segmentation(path, sources, self._iterate_masks(), kind, self._has_edited_masks())

    def update_segmentation(self, previous_path: Path, path: Path) -> None:
        """As `write_segmentation`, but with the source references of an earlier segmentation."""
        from thv_jax.viewer.report.segmentation_update import update_segmentation

        update_segmentation(previous_path, path, self._iterate_masks(), self._has_edited_masks())

    def _iterate_masks(self) -> Iterator[np.ndarray]:
        blank = np.zeros_like(self._state.build_frame_view(self._readable_indices[0]).mask())
        for index, frame in enumerate(self._predictions.frames):
            yield blank if frame is None else self._state.build_frame_view(index).mask()

    def _has_edited_masks(self) -> bool:
        return not {"corrected", "excluded"}.isdisjoint(self._state.review_statuses)

    def _write_tables(self, directory: Path) -> dict[str, Any]:
        """Writes frames.csv and any rulers.csv, and returns the summary."""
        state, measurement, names = self._state, self._measurement, self._provenance.frame_names
        header = measurement.header
        rows = (
            {"frame": i + 1, "name": names[i], "run": number, **measurement.rows[i]}
            | {"flags": " ".join(state.flags[i]), "review": state.review_statuses[i]}
            for number, acquisition in enumerate(header.get_acquisition_ranges(len(names)), 1)
            for i in acquisition
        )
        columns = ["frame", "name", *list_columns(measurement.rows), "flags", "run", "review"]
        write_csv(directory / "frames.csv", rows, columns)
        rulers = [
            {
                "frame": ruler.frame,
                f"length_{get_length_unit(frame_header)}": ruler.compute_length(frame_header),
            }
            for ruler in state.case.rulers or ()
            for frame_header in [measurement.get_header(ruler.frame - 1)]
        ]
        if rulers:
            write_csv(directory / "rulers.csv", rulers)
        angles = ("c_arm_primary_deg", "c_arm_secondary_deg")
        return {
            "task": self._provenance.spec.task,
            "review": state.summarise_review(),
            "headline": state.format_headline(),
            "frames": len(names),
            "frames_flagged": sum(map(bool, state.flags)),
            "unit": measurement.unit,
            "spacing_mm": header.spacing_mm,
            "spacing_source": header.spacing_source,
            **dict(zip(angles, header.c_arm_deg or (), strict=False)),
            **({"c_arm_moves": True} if header.c_arm_moves else {}),
            **measurement.summary,
            **({"rulers": rulers} if rulers else {}),
            "notes": state.list_notes(),
            "model": self._provenance.provenance,
        }

    def _draw_overlay(self, index: int) -> np.ndarray:
        view = self._state.build_frame_view(index)
        image = self._state.build_redacted_image(index, view)
        return view.overlay(images.shrink_image(image, _MOVIE_PX))

    def _read_key_frames(self) -> dict[int, np.ndarray]:
        """Full-size images of the frames that the headline values link to, by their index."""
        state, side = self._state, images.compute_preview_side(len(self._predictions.frames))
        reduced = [
            index
            for index in state.list_key_frames()
            if max(state.build_frame_view(index).box) > side
        ]
        if not (self._source and reduced):
            return {}
        source = SourceImages(self._source, self._predictions)
        return {index: source[index] for index in sorted(reduced[:_MAX_KEY_FRAMES])}

    def _write_frame(
        self, index: int, directory: Path, probabilities: bool, pixels: np.ndarray | None
    ) -> dict[str, Any]:
        """Writes a frame's images, and returns those that the page holds."""
        self._before_frame()
        if self._predictions.frames[index] is None:
            return {}
        view, file_name = (
            self._state.build_frame_view(index),
            f"{self._provenance.frame_names[index]}.png",
        )
        write_png(directory / "masks" / file_name, view.mask())
        if probabilities and view.probability:
            levels = np.rint(view.probability() * 65535).astype(np.uint16)
            write_png(directory / "probabilities" / file_name, levels)
        return self._state.encode_redacted_images(index, view, pixels)
