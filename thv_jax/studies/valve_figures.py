"""The valve study's figures."""

import collections
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from thv_jax.data.example import Example
from thv_jax.evaluation.scoring import Scoring
from thv_jax.io.writers.movies import write_gif
from thv_jax.viewer import figures
from thv_jax.viewer.html import Section
from thv_jax.viewer.images import encode_data_uri
from thv_jax.workflows.sweep import Trial

_GIF_FRAMES = 100  # at most, because the report embeds each GIF
_GIF_FRAMES_PER_S = 15
_LOG_AXIS_FLOOR = 1e-3  # a logarithmic axis cannot show a perfect 0


def plot_trade_off(trials: list[Trial], choices: dict[str, Trial]) -> Figure:
    """Each model's mean D1 and D2 on log axes, labelled with its number of training frames."""
    figure, panels = figures.create_figure(len(choices), size=(5.5, 4.6))
    for axes, (binarisation, chosen) in zip(panels, choices.items(), strict=True):
        kinds = collections.defaultdict(list)
        for trial in trials:
            point = (
                max(trial.scores[f"d1_{binarisation}_mean"], _LOG_AXIS_FLOOR),
                max(trial.scores["d2_mean"], _LOG_AXIS_FLOOR),
            )
            kinds[trial.scores["loss"] + ", augmented" * trial.scores["augment"]].append(point)
            axes.annotate(
                trial.scores["train_size"], point, (5, 4), textcoords="offset points", fontsize=8
            )
            if trial is chosen:
                axes.scatter(*point, s=220, facecolors="none", edgecolors="black")
        for (kind, points), marker in zip(kinds.items(), "os^D", strict=False):
            axes.scatter(*np.transpose(points), marker=marker, label=kind)
        figures.set_log_scale(axes.xaxis, axes.yaxis)
        axes.set(
            xlabel=f"Mean D1, {'Otsu' if binarisation == 'otsu' else 'PKFP'} (px)", ylabel="Mean D2"
        )
    figure.legend(
        *panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False
    )
    return figure


class Gallery:
    """Collects each experiment's first sequence, for the example frames and the GIFs."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._frames: dict[str, list[tuple[Example, dict[str, np.ndarray]]]] = {}

    def add_frame(self, experiment: str, example: Example, masks: dict[str, np.ndarray]) -> None:
        frames = self._frames.setdefault(experiment, [])
        if not frames or (frames[0][0].sequence == example.sequence and len(frames) < _GIF_FRAMES):
            frames.append((example, masks))

    def write_sections(self) -> list[Section]:
        """Writes the figures, and returns the report's sections that show them."""
        if not self._frames:
            return []
        figure, panels = figures.create_figure(len(self._frames), 2, size=(3.4, 3.6))
        gifs = []
        for column, (experiment, frames) in enumerate(self._frames.items()):
            example, masks = frames[len(frames) // 2]
            for axes, (name, title) in zip(
                panels[column :: len(self._frames)],
                (("otsu", "Otsu"), ("pkfp", "PKFP")),
                strict=True,
            ):
                axes.imshow(Scoring().render_thumbnail(example, masks[name]))
                axes.set(title=f"{experiment}, {title}", xticks=[], yticks=[])
            path = self._directory / f"overlay_{experiment}.gif"
            write_gif(
                path,
                (Scoring().render_thumbnail(example, masks["otsu"]) for example, masks in frames),
                _GIF_FRAMES_PER_S,
            )
            gifs.append(
                (f"{experiment}: {example.sequence}", encode_data_uri("gif", path.read_bytes()))
            )
        examples = (
            "Red is predicted, blue labelled and yellow both.",
            figures.save_figure(figure, self._directory / "otsu_pkfp.png"),
        )
        return [
            Section("Otsu beside PKFP", figures=[examples]),
            Section("Sequences, by Otsu", figures=gifs, gallery=True),
        ]
