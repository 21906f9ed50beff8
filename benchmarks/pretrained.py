"""T5 through HTTP, beside CTranslate2 on the same weights: speed, quality and memory."""

import functools
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import sacrebleu

from benchmarks.peers import T5, Setting, at_its_best
from benchmarks.timing import THREADS, bare_torch_mb, machine, markdown, settle
from sut_runtime.text.corpus import read_corpus
from sut_server.bench.memory import memory_mb
from sut_server.bench.targets import OverHttp, started_server

Translate = Callable[[list[str]], list[str]]

RUNS = (("google-t5/t5-small", "fr"), ("google-t5/t5-base", "de"))
_BATCH = 120
_SINGLY = 12  # sentences that are sent one at a time
# By beam size: the stride through the test set, and the batch sizes that the peer chooses from.
_SEARCHES = {1: (1, (16, 32, 64)), 4: (3, (8, 16, 32))}
_HEADINGS = [
    *("Model", "Beam", "One sentence, /s", "Ratio", "Batch, /s", "Ratio"),
    *("CTranslate2's setting", "BLEU", "CTranslate2's", "Memory"),
]


def run(scratch: Path, flores: Path) -> dict[str, str]:
    """`flores` is a folder with flores200-devtest.en-de.tsv and the same for fr."""
    rows, loading, baseline_mb = [], [], bare_torch_mb()
    for model, target in RUNS:
        pairs = read_corpus("translate", [str(flores / f"flores200-devtest.en-{target}.tsv")])
        name, peer = f"`{model.rpartition('/')[2]}`", T5(model, scratch / target)
        with started_server(
            model, {"dtype": "int8", "device": "cpu", "threads": THREADS}
        ) as server:
            loaded_mb = memory_mb(server.pid) - baseline_mb
            loading.append(f"{name} is ready in {server.start_up_s:.1f} s, with {loaded_mb:.0f} MB")
            for beam_size, (stride, batches) in _SEARCHES.items():
                sources, references = map(list, zip(*pairs[::stride], strict=True))
                ours = functools.partial(_translate, server, target, beam_size)
                theirs = functools.partial(peer.translate, target=target, beam_size=beam_size)
                figures = _race_both_ways(ours, theirs, batches, sources, references)
                used = f"{memory_mb(server.pid) - baseline_mb:.0f} MB"
                rows.append([f"{name}, en to {target}", str(beam_size), *figures, used])
    return {"pretrained": f"{markdown(_HEADINGS, rows)}\n\n{'; '.join(loading)}. {machine()}"}


def _translate(server: OverHttp, target: str, beam_size: int, texts: list[str]) -> list[str]:
    request = {"text": texts, "target": target, "beam_size": beam_size}
    return [result["text"] for result in server.send("translate", request).reply["results"]]


def _race_both_ways(
    ours: Translate,
    theirs: Callable[[list[str], Setting], list[str]],
    batches: tuple[int, ...],
    sources: list[str],
    references: list[str],
) -> list[str]:
    def race(setting: Setting, requests: list[list[str]]) -> tuple[list[str], list[list[str]]]:
        return _race([ours, lambda texts: theirs(texts, setting)], requests)

    ours(sources[:4])
    for workers in (1, THREADS):
        theirs(sources[:4], Setting(workers, 2))
    alone = at_its_best(functools.partial(theirs, sources[:1]), [1], rounds=3)
    singly, _ = race(alone, [[text] for text in sources[:: len(sources) // _SINGLY]])
    sample = sources[: min(_BATCH, 2 * max(batches))]
    setting = at_its_best(functools.partial(theirs, sample), batches)
    ours(sample)  # That has warmed the peer up.
    together, outputs = race(
        setting, [sources[n : n + _BATCH] for n in range(0, len(sources), _BATCH)]
    )
    scores = (f"{sacrebleu.corpus_bleu(texts, [references]).score:.2f}" for texts in outputs)
    return [*singly, *together, str(setting), *scores]


def _race(rivals: list[Translate], requests: list[list[str]]) -> tuple[list[str], list[list[str]]]:
    """Our median sentences a second, and median speed over the peer's; and each one's texts."""
    outputs: list[list[str]] = [[] for _ in rivals]
    rates = []
    for texts in requests:
        rates.append([0.0] * len(rivals))
        for index, translate in enumerate(rivals):
            settle()
            began = time.perf_counter()
            outputs[index] += translate(texts)
            rates[-1][index] = len(texts) / (time.perf_counter() - began)
    rate, ratio = (statistics.median(r) for r in zip(*((a, a / b) for a, b in rates), strict=True))
    return [f"{rate:.1f}", f"{ratio:.2f}"], outputs
