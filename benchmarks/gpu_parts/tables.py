"""A run's results as Markdown, for the end of the command's output and for docs/gpu.md."""

from benchmarks.gpu_parts import cases
from benchmarks.gpu_parts.cases import Row
from benchmarks.gpu_parts.results import Run
from benchmarks.pages import rewrite

Lines = list[dict[str, object]]  # the cells of each line of a table, by heading

_SAME_LOAD = ("model", "sequences", "inputs", "outputs", "threshold", "search")


def rewrite_docs(run: Run) -> None:
    rewrite("gpu", report(run))


def report(run: Run) -> str:
    makers = (_speeds, _streams, _translations, _experts, _threads, _checks, _faults)
    tables = [_markdown(lines) for make in makers if (lines := make(run))]
    foot = "{device}, torch {torch}, Triton {triton}, source `{source}`, {date:.10}."
    return "\n\n".join([*tables, foot.format_map(run.header)])


def _speeds(run: Run) -> Lines:
    def speed_up(row: Row, *, compiled: bool) -> str:
        for peer in run.rows("peer"):
            if peer["compiled"] == compiled and all(peer[key] == row[key] for key in _SAME_LOAD):
                return f"{peer['ms'] / row['ms']:.1f}"
        return ""

    return [
        {
            "Shape": f"`{row['model']}`",
            "Sequences": row["sequences"],
            "Tokens in, out": f"{row['inputs']}, {row['outputs']}",
            "Threshold": f"{row['threshold']:g}",
            "Search": row["search"],
            "ms": _flagged(f"{row['ms']:.1f}", row),
            "Tokens out/s": f"{1000 * row['sequences'] * row['outputs'] / row['ms']:,.0f}",
            "Times as fast as `transformers`": speed_up(row, compiled=False),
            "As it when compiled": speed_up(row, compiled=True),
        }
        for row in run.rows("speed")
    ]


def _streams(run: Run) -> Lines:
    rates = {row["kind"]: row["gb_per_s"] for row in run.rows("bandwidth")}

    def share(row: Row, kind: str) -> str:
        if kind not in rates:
            return ""
        return f"{row['gb_per_s'] / rates[kind]:.0%} of {rates[kind]:,.0f}"

    return [
        {
            "One stream": f"`{row['model']}`",
            "ms a token": _flagged(f"{row['token_ms']:.3f}", row),
            "Weights read, GB/s": f"{row['gb_per_s']:,.0f}",
            "Share of the rated bandwidth": share(row, "rated"),
            "Of a plain copy's": share(row, "copy"),
        }
        for row in run.rows("stream")
    ]


def _translations(run: Run) -> Lines:
    return [
        {
            "Against the CPU's tokens": f"`{row['case']}`",
            "Threshold": f"{row['threshold']:g}",
            "Same sentences": row["same"],
            "Parted at a near-tie": row["near_ties"],
            "Parted elsewhere": row["others"],
            "ms": _flagged(f"{row['ms']:.1f}", row),
        }
        for row in run.rows("translation")
    ]


def _experts(run: Run) -> Lines:
    rows = run.rows("experts")
    return [
        {
            "Rows halted": f"{row['halted']:.0%}",
            "Expert kernel, µs": _flagged(f"{row['us']:.1f}", row),
            "Share of its full time": f"{row['us'] / rows[0]['us']:.2f}",
            "A loop over the experts in torch, µs": f"{row['torch_us']:.1f}",
        }
        for row in rows
    ]


def _threads(run: Run) -> Lines:
    lines: dict[tuple[str, int], dict[str, object]] = {}
    for row in run.rows("threads"):
        first = {"`native`, tokens out/s": f"`{row['model']}`", "Sequences": row["sequences"]}
        line = lines.setdefault((row["model"], row["sequences"]), first)
        line[f"Threads: {row['threads']}"] = _flagged(f"{row['tokens_per_s']:,.0f}", row)
    return list(lines.values())


def _checks(run: Run) -> Lines:
    return [
        {"Check": name, "Passed": sum(row["accurate"] for row in rows), "Run": len(rows)}
        for name, measure in (("At start-up", "start-up"), ("Tests", "test"), ("Tiles", "tiles"))
        if (rows := run.rows(measure))
    ]


def _faults(run: Run) -> Lines:
    lines: Lines = []
    for name in cases.for_mode(run.header["mode"]):
        skipped = [row["skipped"] for row in run.cases.get(name, []) if "skipped" in row]
        if note := run.fault(name) or "".join(skipped):
            lines.append({"Case": f"`{name}`", "What is amiss": note})
    return lines


def _flagged(figure: str, row: Row) -> str:
    return figure if row["accurate"] else f"{figure} (failed its check)"


def _markdown(lines: Lines) -> str:
    headings = list(dict.fromkeys(heading for line in lines for heading in line))
    cells = ([str(line.get(heading, "")) for heading in headings] for line in lines)
    return "\n".join(
        f"| {' | '.join(row)} |" for row in (headings, ["---"] * len(headings), *cells)
    )
