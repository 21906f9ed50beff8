"""The bundled cascade through HTTP, beside its last stage alone and beside random routing."""

import random
import statistics
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmarks.timing import THREADS, machine, markdown, settle
from sut_runtime.calibration import scores
from sut_runtime.calibration.cascade_presets import MUCH_WORSE_CHRF
from sut_runtime.schema.replies import Result
from sut_runtime.text.corpus import Line, read_corpus
from sut_server.bench.targets import OverHttp, started_server

_CASCADE = "en-de-cascade"
_STAGES = {"en-de": "en-de", "t5-small": "google-t5/t5-small", "t5-base": "google-t5/t5-base"}
_PRESETS = ("fastest", "fast", "balanced")  # `best` is the last stage alone.
_BATCH = 120
_SHUFFLES = 20


@dataclass
class _Run:
    fields: dict[str, Any]
    results: list[Result] = field(default_factory=list)
    macs: int = 0
    seconds: float = 0.0
    threshold: float | None = None

    def add(self, server: OverHttp, texts: list[str]) -> "_Run":
        for start in range(0, len(texts), _BATCH):
            request = {"text": texts[start : start + _BATCH], "target": "de", "segments": True}
            began = time.perf_counter()
            reply = server.send("translate", request | self.fields).reply
            self.seconds += time.perf_counter() - began
            self.results += reply["results"]
            self.macs += reply["usage"]["macs"]
            self.threshold = reply["halting_threshold"]
        return self

    @property
    def texts(self) -> list[str]:
        return [result["text"] for result in self.results]


def run(flores: Path, tatoeba: Path) -> dict[str, str]:
    news = read_corpus("translate", [str(flores / "flores200-devtest.en-de.tsv")])
    all_everyday, rng = read_corpus("translate", [str(tatoeba)]), random.Random(0)
    everyday = rng.sample(all_everyday, len(news))
    mix = rng.sample(news + everyday, 2 * len(news))
    budgets = {f"`{name}`": {"model": _CASCADE, "preset": name} for name in _PRESETS}
    budgets["`t5-base` alone"] = {"model": "t5-base"}
    options = {"dtype": "int8", "device": "cpu", "threads": THREADS}
    with started_server([_CASCADE, *_STAGES.values()], options) as server:
        runs = {name: _Run(fields) for name, fields in budgets.items()}
        for start in range(0, len(mix), _BATCH):
            for one in runs.values():
                settle()
                one.add(server, _sources(mix[start : start + _BATCH]))
        everyday_macs = [_Run(b).add(server, _sources(everyday)).macs for b in budgets.values()]
        *presets, last = runs.values()
        at_random, same = _random_routing(server, mix, presets)
        doubted = [_low_confidence_share(server, lines) for lines in (news, all_everyday)]

    def chrf(one: _Run, lines: list[Line]) -> str:
        text_of = dict(zip(mix, one.texts, strict=True))
        return f"{_chrf([text_of[line] for line in lines], lines):.2f}"

    def much_worse(one: _Run) -> str:
        losses = (
            scores.line_chrf(rival, line.target) - scores.line_chrf(text, line.target)
            for line, text, rival in zip(mix, one.texts, last.texts, strict=True)
        )
        return f"{statistics.fmean(loss >= MUCH_WORSE_CHRF for loss in losses):.1%}"

    mixed, apart = [], []
    for (name, one), own_macs, chance in zip(
        runs.items(), everyday_macs, [*at_random, None], strict=True
    ):
        stages = [segment["model"] for result in one.results for segment in result["segments"]]
        mixed.append(
            [
                name,
                f"{scores.bleu(one.texts, [line.target for line in mix]).quality():.1f}",
                chrf(one, mix),
                much_worse(one),
                f"{one.macs / last.macs:.2f}",
                f"{one.seconds / last.seconds:.2f}",
                ", ".join(f"{stages.count(stage) / len(stages):.0%}" for stage in _STAGES),
                "" if chance is None else f"{chance:.2f}",
            ]
        )
        news_cost = (one.macs - own_macs) / (last.macs - everyday_macs[-1])
        costs = (f"{cost:.2f}" for cost in (news_cost, own_macs / everyday_macs[-1]))
        apart.append([name, chrf(one, news), next(costs), chrf(one, everyday), next(costs)])
    quality = ["BLEU", "chrF", "Much worse"]
    headings = ["", *quality, "MACs", "Time", "Segments by stage", "chrF at random"]
    return {
        "cascade-mix": f"{markdown(headings, mixed)}\n\n{same} {machine()}",
        "cascade-apart": markdown(["", "FLORES chrF", "MACs", "Tatoeba chrF", "MACs"], apart),
        "low-confidence": markdown(
            ["Test set", "Lines with `low_confidence`"],
            [["FLORES", f"{doubted[0]:.1%}"], ["Tatoeba", f"{doubted[1]:.1%}"]],
        ),
    }


def _random_routing(
    server: OverHttp, lines: list[Line], presets: list[_Run]
) -> tuple[list[float], str]:
    """Each preset's mean chrF with its segments' stages shuffled; and a check of its segments."""
    alone: dict[tuple[str, float | None], dict[str, str]] = {}
    means, rng, same, total = [], random.Random(0), 0, 0
    for one in presets:
        segments = [
            (number, lines[number].source[s["source_start"] : s["source_end"]], s)
            for number, result in enumerate(one.results)
            for s in result["segments"]
        ]
        translations = {}
        for stage in _STAGES:
            known = alone.setdefault((stage, one.threshold if stage == "en-de" else None), {})
            new = sorted({source for _, source, _ in segments} - known.keys())
            own = _Run({"model": stage, "halting_threshold": one.threshold}).add(server, new)
            known.update(zip(new, own.texts, strict=True))
            translations[stage] = known
        texts, stages, chrfs = one.texts, [s["model"] for *_, s in segments], []
        total += len(segments)
        same += sum(
            texts[number][s["start"] : s["end"]] == translations[s["model"]][source]
            for number, source, s in segments
        )
        for _ in range(_SHUFFLES):
            rng.shuffle(stages)
            texts = one.texts
            for (number, source, s), stage in reversed(list(zip(segments, stages, strict=True))):
                text = texts[number]
                texts[number] = text[: s["start"]] + translations[stage][source] + text[s["end"] :]
            chrfs.append(_chrf(texts, lines))
        means.append(statistics.fmean(chrfs))
    return (
        means,
        f"Of the presets' {total:,} segments, {same:,} equal what their stage gives alone.",
    )


def _low_confidence_share(server: OverHttp, lines: list[Line]) -> float:
    results = _Run({"model": "en-de"}).add(server, _sources(lines)).results
    return statistics.fmean(
        any(warning["code"] == "low_confidence" for warning in result["warnings"])
        for result in results
    )


def _sources(lines: list[Line]) -> list[str]:
    return [line.source for line in lines]


def _chrf(texts: list[str], lines: list[Line]) -> float:
    return scores.chrf(texts, [line.target for line in lines]).quality()
