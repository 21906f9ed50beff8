"""The simplified block against the usual pre-norm one, as language models."""

import functools
import re

import sut_runtime
from benchmarks.timing import in_turns, markdown
from experiments.plots import draw
from experiments.runs import Bench, parameters

_BLOCKS = {"Pre-norm": "standard", "Simplified": "simplified"}
_VALIDATION = re.compile(r"update (\d+) +dev +threshold \S+ +loss (\S+)")
_TOKENS, _BATCHES, _TIMED_ROUNDS = 120, (1, 32), 15


def run(bench: Bench) -> dict[str, str]:
    stories = bench.data / "prose" / "tinystories.train.txt.gz"
    curves, sizes, runs = {}, {}, {}
    for name, block in _BLOCKS.items():
        folder = bench.train(block, "papers/tinystories", "--train", stories, model__block=block)
        logged = _VALIDATION.findall(folder.with_suffix(".log").read_text("utf-8"))
        curves[name] = sorted({float(update): float(loss) for update, loss in logged}.items())
        sizes[name], model = parameters(folder), sut_runtime.load(folder, threads=bench.threads)
        for batch in _BATCHES:
            fields = {"n": batch, "max_tokens": _TOKENS, "ignore_eos": True, "seed": 0}
            runs[name, batch] = functools.partial(model.generate, "Once", **fields)
    seconds = in_turns(runs, _TIMED_ROUNDS)
    rows = [
        [
            name,
            f"{curve[-1][1]:.3f}",
            f"{sizes[name]:,}",
            *(f"{seconds['Pre-norm', batch] / seconds[name, batch]:.2f}" for batch in _BATCHES),
        ]
        for name, curve in curves.items()
    ]
    draw(bench.plots / "simplified.svg", "Held-out loss, in nats a token", {"Update": curves})
    speeds = [f"Speed, {batch} at once" for batch in _BATCHES]
    table = markdown(["Block", "Final loss", "Parameters", *speeds], rows)
    return {"simplified": f"![Loss against updates](simplified.svg)\n\n{table}"}
