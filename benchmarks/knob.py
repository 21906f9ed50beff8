"""What each budget costs and buys with the bundled translator, through HTTP. Nothing is timed."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import sacrebleu

from benchmarks.timing import THREADS, markdown
from sut_runtime.calibration import scores
from sut_runtime.text.corpus import Line, read_corpus
from sut_server.bench.targets import OverHttp, started_server

_THRESHOLDS = (0, 0.1, 0.3, 0.5, 0.7, 0.9, 0.999, 1)
_PRESETS = ("fastest", "fast", "balanced", "best")
_MAX_STEPS = (2, 3, 4)
_PER_REQUEST = 512
_HALVINGS = 5


@dataclass(frozen=True)
class _Outcome:
    threshold: float
    macs: int
    texts: list[str]


def run(data: Path) -> dict[str, str]:
    lines = read_corpus("translate", [str(data)])
    references = [line.target for line in lines]
    with started_server("en-de", {"dtype": "int8", "device": "cpu", "threads": THREADS}) as server:
        named = {name: _translate(server, lines, preset=name) for name in _PRESETS}
        curve = {outcome.threshold: outcome for outcome in named.values()}
        for threshold in set(_THRESHOLDS) - curve.keys():
            curve[threshold] = _translate(server, lines, halting_threshold=threshold)
        fixed = {n: _translate(server, lines, halting_threshold=1, max_steps=n) for n in _MAX_STEPS}
        matched = {n: _within(server, lines, curve, cut.macs) for n, cut in fixed.items()}

    budgets = [
        [
            f"{threshold:g}",
            ", ".join(f"`{name}`" for name in named if named[name].threshold == threshold),
            f"{scores.bleu(outcome.texts, references).quality():.1f}",
            f"{sacrebleu.corpus_chrf(outcome.texts, [references]).score:.1f}",
            f"{outcome.macs / curve[1].macs:.2f}",
        ]
        for threshold, outcome in sorted(curve.items())
    ]
    rivals = []
    for steps, cut in fixed.items():
        without, halting = (scores.bleu(o.texts, references) for o in (cut, matched[steps]))
        gains = np.subtract(halting.resampled(), without.resampled())
        rivals.append(
            [
                str(steps),
                f"{cut.macs / curve[1].macs:.2f}",
                f"{without.quality():.2f}",
                f"{matched[steps].threshold:.3f}",
                f"{halting.quality():.2f}",
                "{:.1f} to {:.1f}".format(*np.quantile(gains, [0.025, 0.975])),
            ]
        )
    headings = ["`max_steps`", "Cost", "BLEU", "Threshold", "BLEU", "Halting's gain, 95% interval"]
    return {
        "budgets": markdown(["Threshold", "Preset", "BLEU", "chrF", "Cost"], budgets),
        "max-steps": markdown(headings, rivals),
    }


def _translate(server: OverHttp, lines: list[Line], **budget: Any) -> _Outcome:
    texts, macs = [], 0
    for start in range(0, len(lines), _PER_REQUEST):
        sources = [line.source for line in lines[start : start + _PER_REQUEST]]
        reply = server.send("translate", {"text": sources, **budget}).reply
        texts += [result["text"] for result in reply["results"]]
        macs += reply["usage"]["macs"]
    threshold = reply["halting_threshold"]
    assert threshold is not None  # en-de has a gate
    return _Outcome(threshold, macs, texts)


def _within(
    server: OverHttp, lines: list[Line], curve: dict[float, _Outcome], macs: int
) -> _Outcome:
    """The threshold that comes closest to `macs` from below. The search sees no score."""
    low = curve[max(threshold for threshold, outcome in curve.items() if outcome.macs <= macs)]
    high = min((threshold for threshold in curve if threshold > low.threshold), default=1)
    for _ in range(_HALVINGS):
        middle = _translate(server, lines, halting_threshold=(low.threshold + high) / 2)
        low, high = (middle, high) if middle.macs <= macs else (low, middle.threshold)
    return low
