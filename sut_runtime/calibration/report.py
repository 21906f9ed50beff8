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

from sut_runtime.calibration.cascade_presets import MUCH_WORSE_CHRF
from sut_runtime.checkpoints.calibration import Calibration, Point
from sut_runtime.checkpoints.estimates import Confidence


def tables(calibration: Calibration) -> list[Table]:
    curve = _cascade_table if calibration.points[0].stage_shares else _curve_table
    curve = _draft_table if calibration.draft_digest else curve
    losses = [_loss_table(calibration)] if calibration.losses else []
    return [curve(calibration), *losses, *map(_confidence_table, calibration.confidence)]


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


def _draft_table(calibration: Calibration) -> Table:
    times = ["ms alone", f"ms each in a batch of {calibration.batch_size}"]
    metric = _metric(calibration.points[0])
    result = _new_table("threshold", metric, "cost", "kept", *times, "preset")
    for point in calibration.points:
        result.add_row(
            f"{point.halting_threshold:g}",
            *(f"{number:.2f}" for number in (_score(point), point.cost)),
            "" if point.draft_kept is None else f"{point.draft_kept:.0%}",
            *(f"{ms:.1f}" for ms in (point.latency_ms, point.batch_ms)),
            _preset_names(calibration, point),
        )
    return result


def _loss_table(calibration: Calibration) -> Table:
    headings = ("chrF lost", "at most", f"{MUCH_WORSE_CHRF} worse", "cost")
    result = _new_table("preset", "text", "gates", *headings)
    for preset, threshold in vars(calibration.presets).items():
        for loss in calibration.losses:
            if loss.halting_threshold == threshold < 1:
                result.add_row(
                    *(preset, escape(loss.data), "without it" if loss.left_out else "final"),
                    *(f"{loss.chrf:.2f}", f"{loss.chrf_bound:.2f}"),
                    *(f"{loss.much_worse:.1%}", f"{loss.cost:.2f}"),
                )
    result.caption = "against the last stage alone; a preset that is not listed is that stage"
    result.caption_justify = "left"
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
    """Plots quality against time and against MACs, in the image format that the suffix names."""
    last = calibration.points[-1]
    last_stage = next(reversed(last.stage_shares or {}), None)
    labels = {
        "latency_ms": "ms for one request alone",
        "batch_ms": f"ms for each request in a batch of {calibration.batch_size}",
        "cost": f"MACs, over those {f'of {last_stage}' if last_stage else 'at threshold 1'}",
    }
    labels = {field: label for field, label in labels.items() if getattr(last, field) is not None}
    figure = Figure(figsize=(3.4 * len(labels), 3.8), layout="constrained")
    panels = figure.subplots(ncols=len(labels), sharey=True)
    for axes, (field, label) in zip(panels, labels.items(), strict=True):
        _draw_panel(axes, calibration, field)
        axes.set_xlabel(label, parse_math=False)
    panels[0].set_ylabel(_metric(last))
    figure.legend(
        *panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False
    )
    figure.suptitle(f"{title} on {calibration.data.name}", parse_math=False)
    picture = io.BytesIO()
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "sut"}):
        figure.savefig(picture, format=suffix[1:].lower(), dpi=150)
    return picture.getvalue()


def _draw_panel(axes: Axes, calibration: Calibration, field: str) -> None:
    """Plots quality against one field of the points."""

    def plot(points: Sequence[Point], label: str, **style: Any) -> None:
        axes.plot([getattr(p, field) for p in points], [*map(_score, points)], label=label, **style)

    first, last = calibration.points[0], calibration.points[-1]
    # Where one model runs alone, the curve jumps, so no line leads there.
    alone = {"the last stage alone": last} if last.stage_shares else {}
    if calibration.draft_digest:
        alone = {"the model's own text, at 1": last, "the draft alone, at 0": first}
    joined = [point for point in calibration.points if point not in alone.values()]
    plot(joined, "halting threshold", marker=".")
    for (label, point), marker in zip(alone.items(), "s^", strict=False):
        plot([point], label, marker=marker, linestyle="", color="grey")
    if alone:
        axes.axhline(_score(last), color="grey", linestyle="--", linewidth=0.8, zorder=1)
    if calibration.fixed_depth:
        style = {"marker": "s", "markersize": 3, "linestyle": "--", "color": "grey", "zorder": 1}
        plot([*calibration.fixed_depth, last], "cut off by max_steps", **style)
    named = [(p, names) for p in calibration.points if (names := _preset_names(calibration, p))]
    for number, (point, names) in enumerate(named, start=1):
        ring = {"markersize": 9, "markerfacecolor": "none", "color": f"C{number}", "linestyle": ""}
        plot([point], f"{names} {point.halting_threshold:g}", marker="o", **ring)
    axes.margins(0.08)
    axes.set_xlim(left=0)
    axes.grid(alpha=0.3)


def _metric(point: Point) -> str:
    if point.bleu is not None:
        return "chrF" if point.stage_shares else "BLEU"
    if point.agreement is not None:
        return "% agreement"
    return "perplexity" if point.perplexity else "% exact"


def _score(point: Point) -> float:
    return point.perplexity or (point.chrf if point.stage_shares else point.quality) or 0.0


def _preset_names(calibration: Calibration, point: Point) -> str:
    presets = {} if point.max_steps else vars(calibration.presets)
    return ", ".join(name for name, t in presets.items() if t == point.halting_threshold)
