"""A benchmark's table and plot."""

from pathlib import Path

from matplotlib.figure import Figure
from rich import box
from rich.table import Table

from sut_server.bench.load import Measurement


def table(measurements: list[Measurement]) -> Table:
    speed = ("tokens/s", "p50 ms", "p99 ms", "first ms")
    headings = ("threshold", "steps", *speed, "MMACs/token", "GMAC/s", "MB")
    result = Table(*headings, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for m in measurements:
        speeds = (m.output_tokens_per_s, m.p50_ms, m.p99_ms, m.first_token_ms)
        numbers = (m.mean_steps, *speeds, m.macs_per_token / 1e6, m.gmacs_per_s, m.peak_memory_mb)
        threshold = "none" if m.halting_threshold is None else f"{m.halting_threshold:g}"
        result.add_row(threshold, *(f"{number:.1f}" for number in numbers))
    return result


def plot(measurements: list[Measurement], title: str, path: Path) -> None:
    figure = Figure(figsize=(8, 3.4), layout="constrained")
    latency, speed = figure.subplots(1, 2)
    thresholds = [1 if m.halting_threshold is None else m.halting_threshold for m in measurements]
    latency.plot(thresholds, [m.p50_ms for m in measurements], "o-", label="p50")
    latency.plot(thresholds, [m.p99_ms for m in measurements], "o--", label="p99")
    latency.legend(frameon=False)
    speed.plot(thresholds, [m.output_tokens_per_s for m in measurements], "o-")
    for axes, label in ((latency, "latency, ms"), (speed, "output tokens/s")):
        axes.set(xlabel="halting threshold", ylabel=label, ylim=(0, None))
        axes.grid(alpha=0.3)
    figure.suptitle(title, parse_math=False)
    figure.savefig(path, dpi=150)
