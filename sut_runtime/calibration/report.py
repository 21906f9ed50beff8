"""Presents a calibration as tables and as a plot of its curve."""

import io
from collections.abc import Sequence
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from rich import box
from rich.markup import escape
from rich.table import Table

from sut_runtime.checkpoints.calibration import Calibration, Point
from sut_runtime.checkpoints.estimates import Confidence


def tables(calibration: Calibration) -> list[Table]:
    curve = _cascade_table if calibration.points[0].stage_shares else _curve_table
    return [curve(calibration), *map(_confidence_table, calibration.confidence)]


def _cascade_table(calibration: Calibration) -> Table:
    stages = map(escape, calibration.points[0].stage_shares or {})
    result = _new_table("threshold", "BLEU", "chrF", "cost", *stages, "ms", "preset")
    for point in calibration.points:
        result.add_row(
            f"{point.halting_threshold:g}",
            *(f"{number:.2f}" for number in (point.bleu, point.chrf, point.cost)),
            *(f"{share:.0%}" for share in (point.stage_shares or {}).values()),
            f"{point.latency_ms:.0f}",
            _preset_names(calibration, point),
        )
    return result


def _confidence_table(confidence: Confidence) -> Table:
    """A well-calibrated confidence is close to the share of good outputs in each row."""
    subject = escape(confidence.stage or f"{confidence.source} to {confidence.target}")
    good = f"share with chrF {confidence.good_chrf:g} or more"
    result = _new_table(f"confidence of {subject}", good, "held-out outputs")
    for band in confidence.bands:
        result.add_row(f"{band.mean_confidence:.2f}", f"{band.share_good:.2f}", str(band.outputs))
    auc = "unknown" if confidence.auc is None else f"{confidence.auc:.2f}"
    result.caption = f"calibration error {confidence.calibration_error:.3f}, AUC {auc}"
    result.caption_justify = "left"
    return result


def _new_table(*headings: str) -> Table:
    return Table(*headings, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)


def _curve_table(calibration: Calibration) -> Table:
    metric = _metric(calibration.points[0])
    quality = [metric, "chrF"] if metric == "BLEU" else [metric]
    costs = ["cost", "MMACs/token in", "out", "steps in", "out", "ms"]
    result = _new_table("budget", *quality, *costs, "preset")
    for point in calibration.points + calibration.fixed_depth:
        metrics = (point.bleu, point.chrf, point.perplexity, point.exact)
        scores = (score for score in metrics if score is not None)
        macs = (point.input_macs_per_token / 1e6, point.output_macs_per_token / 1e6)
        steps = (point.input_steps, point.output_steps)
        numbers = (*scores, point.cost, *macs, *steps, point.latency_ms)
        budget = (
            f"max_steps={point.max_steps}" if point.max_steps else f"{point.halting_threshold:g}"
        )
        result.add_row(budget, *(f"{n:.2f}" for n in numbers), _preset_names(calibration, point))
    return result


def draw_curve(calibration: Calibration, title: str, suffix: str = ".svg") -> bytes:
    """Plots quality against cost, in the image format that the suffix names."""
    *before, last = calibration.points
    last_stage = next(reversed(last.stage_shares or {}), None)
    figure = Figure(figsize=(6.4, 3.8), layout="constrained")
    axes = figure.subplots()
    shown = before if last_stage else calibration.points
    _plot(axes, shown, "halting threshold", marker="o", markersize=4)
    if last_stage:
        _plot(axes, [last], "the last stage alone", marker="s", linestyle="", color="grey")
        axes.axhline(_score(last), color="grey", linestyle="--", linewidth=0.8, zorder=1)
    elif calibration.fixed_depth:
        cut_off, style = [*calibration.fixed_depth, last], {"linestyle": "--", "color": "grey"}
        _plot(axes, cut_off, "cut off by max_steps", marker="s", markersize=4, zorder=1, **style)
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
    axes.set_xlabel(
        f"MACs, over those {f'of {last_stage}' if last_stage else 'at threshold 1'}",
        parse_math=False,
    )
    axes.set_ylabel(_metric(last))
    axes.set_title(f"{title} on {calibration.data.name}", parse_math=False)
    axes.margins(x=0.06, y=0.2)
    axes.grid(alpha=0.3)
    axes.legend(frameon=False)
    picture = io.BytesIO()
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "sut"}):
        figure.savefig(picture, format=suffix[1:].lower(), dpi=150)
    return picture.getvalue()


def _plot(axes: Axes, points: Sequence[Point], label: str, **style: Any) -> None:
    axes.plot([p.cost for p in points], [_score(p) for p in points], label=label, **style)


def _metric(point: Point) -> str:
    if point.bleu is not None:
        return "chrF" if point.stage_shares else "BLEU"
    return "perplexity" if point.perplexity else "% exact"


def _score(point: Point) -> float:
    return (
        point.perplexity or point.exact or (point.chrf if point.stage_shares else point.bleu) or 0.0
    )


def _preset_names(calibration: Calibration, point: Point) -> str:
    presets = {} if point.max_steps else vars(calibration.presets)
    return ", ".join(name for name, t in presets.items() if t == point.halting_threshold)
