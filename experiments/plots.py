"""Line plots, side by side."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

Curves = Mapping[str, Sequence[tuple[float, float]]]


def draw(path: Path, y_label: str, panels: Mapping[str, Curves]) -> None:
    """`panels` is by the label of the x axis."""
    figure = Figure(figsize=(1.6 + 4 * len(panels), 3.6), layout="constrained")
    row = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axes, (x_label, curves) in zip(row, panels.items(), strict=True):
        for name, points in curves.items():
            axes.plot(*zip(*points, strict=True), marker="o", markersize=4, label=name)
        axes.set_xlabel(x_label)
        axes.grid(alpha=0.3)
    row[0].set_ylabel(y_label)
    row[0].legend(frameon=False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "sut"}):
        figure.savefig(path)
