"""The lumen study's figures."""

import numpy as np
from matplotlib import cm, colors
from matplotlib.figure import Figure

from thv_jax.lumen.geometry import compute_contour_points
from thv_jax.viewer import figures
from thv_jax.workflows.sweep import Trial


def plot_training_quantity(trials: list[Trial], name: str) -> Figure:
    """The median and quartiles of the radial error `name`, against the training pullbacks."""
    counts, median, q1, q3 = (
        np.array([t.scores[key] for t in trials])
        for key in ("pullbacks", f"{name}_median", f"{name}_q1", f"{name}_q3")
    )
    figure, (axes,) = figures.create_figure(size=(7, 4))
    axes.errorbar(counts, median, (median - q1, q3 - median), fmt="o-", capsize=4)
    axes.set(
        xlabel="Training pullbacks",
        ylabel=f"Radial error ({'µm' if name.endswith('um') else 'px'})",
        xticks=counts,
        ylim=(0, None),
    )
    return figure


def plot_walls(labelled: np.ndarray, predicted: np.ndarray, unit: str) -> Figure:
    """3-D lumen walls from radii [frames, rays], coloured by area and by the difference in area."""
    areas = [np.pi * np.mean(radii**2, axis=1) for radii in (labelled, predicted)]
    area_norm = colors.Normalize(np.min(areas), np.max(areas))
    max_difference = float(np.abs(areas[1] - areas[0]).max()) or 1.0
    panels = (
        ("Label", labelled, areas[0], cm.ScalarMappable(area_norm, "viridis")),
        ("Prediction", predicted, areas[1], cm.ScalarMappable(area_norm, "viridis")),
        (
            "Prediction − label",
            predicted,
            areas[1] - areas[0],
            cm.ScalarMappable(colors.Normalize(-max_difference, max_difference), "coolwarm"),
        ),
    )
    figure, all_axes = figures.create_figure(3, size=(4, 6), subplot_kw={"projection": "3d"})
    limit = 1.05 * max(labelled.max(), predicted.max())
    for axes, (title, radii, values, scale) in zip(all_axes, panels, strict=True):
        points = compute_contour_points(radii)
        x, y = np.concatenate([points, points[:, :1]], axis=1).transpose(2, 0, 1)
        frames = np.broadcast_to(np.arange(1.0, len(x) + 1)[:, None], x.shape)
        faces = scale.to_rgba(np.broadcast_to(values[:, None], x.shape))
        axes.plot_surface(
            x,
            y,
            frames,
            facecolors=faces,
            rcount=150,
            ccount=50,
            linewidth=0,
            antialiased=False,
            shade=False,
        )
        axes.set(
            title=title,
            xlim=(-limit, limit),
            ylim=(-limit, limit),
            xlabel=unit,
            zlabel="frame",
            yticklabels=[],
        )
        axes.set_box_aspect((1, 1, 2.2))
        axes.locator_params(nbins=4, integer=True)
        figure.colorbar(scale, ax=axes, location="bottom", shrink=0.7, label=f"Area ({unit}²)")
    return figure
