"""The Depth-Adaptive Transformer, the SUT and a fixed-depth Transformer, trained alike."""

import functools
from collections.abc import Callable
from typing import Any

import sut_runtime
from benchmarks.timing import in_turns, markdown
from experiments.plots import draw
from experiments.runs import Bench, parameters
from sut_runtime.calibration import scores
from sut_runtime.text.corpus import read_corpus

# The SUT's two chosen experts together are as wide as the others' one, so their steps cost alike.
_MODELS: dict[str, dict[str, object]] = {
    "Transformer": {"model__architecture": "transformer"},
    "Depth-Adaptive": {"model__architecture": "depth-adaptive"},
    "SUT": {"model__experts": 12, "model__heads": 2, "model__ff_width": 96},
}
_THRESHOLDS = (0, 0.2, 0.5, 0.8, 0.95, 1)
_TIMED_ROUNDS = 3


def run(bench: Bench) -> dict[str, str]:
    folder = bench.data / "translation"
    data = ["--train", str(folder / "tatoeba.train.en-de.tsv.gz")]
    data += ["--dev", str(folder / "tatoeba.dev.en-de.tsv")]
    test = read_corpus("translate", [str(folder / "tatoeba.test.en-de.tsv")])
    sources, references = [line.source for line in test], [line.target for line in test]
    runs: dict[tuple[str, float], Callable[..., Any]] = {}
    sizes = []
    for name, settings in _MODELS.items():
        trained = bench.train(f"tatoeba-{name.lower()}", "papers/tatoeba", *data, **settings)
        sizes.append(f"{name} {parameters(trained):,}")
        model = sut_runtime.load(trained, threads=bench.threads)
        for threshold in (1,) if name == "Transformer" else _THRESHOLDS:
            fields = {"halting_threshold": threshold, "raw": True, "max_tokens": 64}
            runs[name, threshold] = functools.partial(model.translate, sources, **fields)
    seconds = in_turns(runs, _TIMED_ROUNDS)
    full_macs, rows = 0, []
    panels: dict[str, dict[str, list[tuple[float, float]]]] = {"MACs": {}, "Time": {}}
    for (name, threshold), translate in runs.items():
        reply = translate(details=True)
        full_macs = full_macs or reply["usage"]["macs"]
        bleu = scores.bleu([result["text"] for result in reply["results"]], references).quality()
        steps = [token["steps"] for result in reply["results"] for token in result["output_tokens"]]
        costs = (
            reply["usage"]["macs"] / full_macs,
            seconds[name, threshold] / seconds["Transformer", 1],
        )
        for curves, cost in zip(panels.values(), costs, strict=True):
            curves.setdefault(name, []).append((cost, bleu))
        numbers = (f"{number:.2f}" for number in (sum(steps) / len(steps), *costs))
        rows.append([name, f"{threshold:g}", f"{bleu:.1f}", *numbers])
    labelled = {f"{cost}, over the Transformer's": curves for cost, curves in panels.items()}
    draw(bench.plots / "depth-adaptive.svg", "BLEU", labelled)
    table = markdown(["Model", "Threshold", "BLEU", "Decoder steps", "MACs", "Time"], rows)
    plot = "![BLEU against MACs and against time](depth-adaptive.svg)"
    return {"depth-adaptive": f"{plot}\n\n{table}\n\nParameters: {'; '.join(sizes)}."}
