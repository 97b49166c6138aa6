"""Matplotlib figures, saved beside a page and shown in it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from thv_jax.metrics.statistics import BlandAltman
from thv_jax.viewer.images import encode_data_uri

matplotlib.rcParams.update(
    {
        "text.parse_math": False,
        "axes.formatter.use_mathtext": False,
        "axes.spines.top": False,
        "axes.spines.right": False,
    }
)


def create_figure(
    column_count: int = 1,
    row_count: int = 1,
    size: tuple[float, float] = (5.0, 3.8),
    **options: Any,
) -> tuple[Figure, Any]:
    """A figure and a flat array of its axes, each of `size` inches."""
    figure = Figure((size[0] * column_count, size[1] * row_count), layout="constrained")
    return figure, figure.subplots(row_count, column_count, squeeze=False, **options).ravel()


def set_log_scale(*axes: Any) -> None:
    """Makes each x or y axis logarithmic, with plain numbers on it."""
    for axis in axes:
        axis.axes.set(**{f"{axis.axis_name}scale": "log"})
        low, high = axis.get_data_interval()
        multiples = (
            (1.0,) if high > 100 * low else (1.0, 2.0, 5.0) if high > 4 * low else range(1, 10)
        )
        axis.set_major_locator(matplotlib.ticker.LogLocator(subs=multiples))
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter(matplotlib.ticker.NullFormatter())


def save_figure(figure: Figure, path: Path) -> str:
    """Writes a PNG, and returns it as a data URI."""
    figure.savefig(path, dpi=110, bbox_inches="tight")
    return encode_data_uri("png", path.read_bytes())


def plot_curves(
    lines: Mapping[str, tuple[Sequence[float], Sequence[float]]],
    x_label: str,
    y_label: str,
    log_scale: bool = False,
) -> Figure:
    """Named curves on one pair of axes."""
    figure, (axes,) = create_figure(size=(9, 4.6))
    colours = matplotlib.colormaps["tab20" if len(lines) > 10 else "tab10"]
    for index, (name, (xs, ys)) in enumerate(lines.items()):
        axes.plot(xs, ys, ".-", markersize=3, label=name, color=colours(index % colours.N))
    axes.set(xlabel=x_label, ylabel=y_label)
    if log_scale:
        set_log_scale(axes.yaxis)
    figure.legend(loc="outside right upper", fontsize=8, frameon=False)
    return figure


def plot_histograms(scores: Mapping[str, Sequence[float]]) -> Figure:
    """How each score is spread over the frames."""
    figure, panels = create_figure(len(scores), size=(3.6, 2.8))
    for axes, (name, values) in zip(panels, scores.items(), strict=True):
        numbers = np.array(values, float)
        axes.hist(numbers[np.isfinite(numbers)], bins=30, histtype="stepfilled")  # one shape: quick
        axes.set(xlabel=name, ylabel="frames")
        axes.locator_params(nbins=4)
    return figure


def plot_paired_scores(values: np.ndarray, score: str) -> Figure:
    """Scores [frame, set] of one set against the other. Equal ones lie on the diagonal."""
    first, second = values.T
    figure, (axes,) = create_figure(size=(4.4, 4.2))
    axes.scatter(first, second, s=10, alpha=0.6)
    middle = float(np.nanmean(first))
    axes.axline((middle, middle), slope=1, color="black", linewidth=0.8)
    axes.set(xlabel=f"{score}, first", ylabel=f"{score}, second")
    axes.set_aspect("equal", "datalim")
    return figure


def plot_bland_altman(panels: Mapping[str, BlandAltman], unit: str) -> Figure:
    """Differences against means, with the bias and the limits of agreement."""
    figure, all_axes = create_figure(len(panels), sharey=True)
    for axes, (title, result) in zip(all_axes, panels.items(), strict=True):
        axes.scatter(result.means, result.differences, s=8, alpha=0.5)
        for offset, style in ((0, "-"), (result.limit, "--"), (-result.limit, "--")):
            axes.axhline(result.bias + offset, color="black", linestyle=style, linewidth=0.8)
        axes.set(
            title=f"{title}: {result.bias:.3f} ± {result.limit:.3f}",
            xlabel=f"Mean area ({unit})",
            ylabel=f"Difference ({unit})",
        )
    return figure
