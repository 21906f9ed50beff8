"""A calibration for people: a table and a curve."""

from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure
from rich import box
from rich.table import Table

from sut_runtime.checkpoints.calibration import Calibration, Point


def table(calibration: Calibration) -> Table:
    quality = ["perplexity"] if calibration.points[0].perplexity else ["BLEU", "chrF"]
    headings = [
        "budget",
        *quality,
        "cost",
        "MMACs/token in",
        "out",
        "steps in",
        "out",
        "ms",
        "preset",
    ]
    result = Table(*headings, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for point in calibration.points + calibration.fixed_depth:
        scores = (
            score for score in (point.bleu, point.chrf, point.perplexity) if score is not None
        )
        macs = (point.input_macs_per_token / 1e6, point.output_macs_per_token / 1e6)
        numbers = (
            *scores,
            point.cost,
            *macs,
            point.input_steps,
            point.output_steps,
            point.latency_ms,
        )
        budget = (
            f"max_steps={point.max_steps}" if point.max_steps else f"{point.halting_threshold:g}"
        )
        result.add_row(budget, *(f"{n:.2f}" for n in numbers), _preset_names(calibration, point))
    return result


def draw_curve(calibration: Calibration, title: str, path: Path) -> None:
    """The format follows the path's suffix."""
    figure = Figure(figsize=(6.4, 3.8), layout="constrained")
    axes = figure.subplots()
    curves: dict[str, tuple[tuple[Point, ...], dict[str, Any]]] = {
        "halting threshold": (calibration.points, {"marker": "o", "markersize": 4}),
        "cut off by max_steps": (
            (*calibration.fixed_depth, calibration.points[-1]),
            {"marker": "s", "markersize": 4, "linestyle": "--", "color": "grey", "zorder": 1},
        ),
    }
    for label, (points, style) in curves.items():
        axes.plot([p.cost for p in points], [_score(p) for p in points], label=label, **style)
    named = [(p, names) for p in calibration.points if (names := _preset_names(calibration, p))]
    inwards = 1 if calibration.points[0].perplexity else -1  # the side that the curve leaves empty
    for further, (point, names) in enumerate(reversed(named)):
        axes.annotate(
            f"{names} {point.halting_threshold:g}",
            (point.cost, _score(point)),
            (14, inwards * (16 + 7 * further)),
            textcoords="offset points",
            fontsize=8,
            arrowprops={"arrowstyle": "-", "linewidth": 0.5, "relpos": (0, 0.5)},
        )
    metric = "perplexity" if calibration.points[0].perplexity else "BLEU"
    axes.set(xlabel="MACs, over those at threshold 1", ylabel=metric)
    axes.set_title(f"{title} on {calibration.data.name}", parse_math=False)
    axes.margins(x=0.06, y=0.2)
    axes.grid(alpha=0.3)
    axes.legend(frameon=False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "sut"}):
        figure.savefig(path, dpi=150)


def _score(point: Point) -> float:
    return point.perplexity or point.quality


def _preset_names(calibration: Calibration, point: Point) -> str:
    presets = {} if point.max_steps else vars(calibration.presets)
    return ", ".join(name for name, t in presets.items() if t == point.halting_threshold)
