"""T5 through HTTP, beside CTranslate2 on the same weights: quality, speed and memory."""

import functools
import itertools
import time
from collections.abc import Callable
from pathlib import Path

import sacrebleu

from benchmarks.peers import T5
from benchmarks.timing import THREADS, bare_torch_mb, in_turns, markdown, seconds, settle
from sut_runtime.training.corpus import read_corpus
from sut_server.bench.memory import memory_mb
from sut_server.bench.targets import OverHttp, started_server

Translate = Callable[[list[str]], list[str]]

RUNS = (("google-t5/t5-small", "fr"), ("google-t5/t5-base", "de"))
_PEER_BATCHES = (16, 32, 64, 128)  # it gets whichever is fastest
_PER_TURN = 256  # sentences, before the other side takes its turn
_SINGLY = 10  # the same, one sentence at a time


def run(scratch: Path, flores: Path) -> dict[str, str]:
    """`flores` is a folder with flores200-devtest.en-de.tsv and the same for fr."""
    quality, speed, baseline_mb = [], [], bare_torch_mb()
    for model, target in RUNS:
        pairs = read_corpus("translate", [str(flores / f"flores200-devtest.en-{target}.tsv")])
        sources, references = map(list, zip(*pairs, strict=True))
        name, peer = model.rpartition("/")[2], T5(model, scratch / target)
        options = {"dtype": "int8", "device": "cpu", "threads": THREADS}
        with started_server(model, options) as server:
            loaded_mb = memory_mb(server.pid) - baseline_mb
            ours = functools.partial(_translate, server, target)
            theirs = _at_its_best(peer, target, sources[:_PER_TURN])
            outputs, totals = _whole_set([ours, theirs], sources)
            singly = in_turns({t: _one_by_one(t, sources[::25]) for t in (ours, theirs)}, rounds=5)
            used_mb = memory_mb(server.pid) - baseline_mb
        scores = (f"{sacrebleu.corpus_bleu(texts, [references]).score:.2f}" for texts in outputs)
        memory = (f"{loaded_mb:.0f} MB", f"{used_mb:.0f} MB", f"{server.start_up_s:.1f} s")
        quality.append([f"`{name}`, en to {target}", *scores, *memory])
        for label, times, count in (
            ("one sentence at a time", list(singly.values()), _SINGLY),
            (f"{_PER_TURN} to a request", totals, len(sources)),
        ):
            rates = (f"{count / spent:.1f}" for spent in times)
            speed.append([f"`{name}`, {label}", *rates, f"{times[1] / times[0]:.2f}"])
    headings = [
        "Model",
        "BLEU",
        "CTranslate2's",
        "Memory, loaded",
        "After the run",
        "Start to ready",
    ]
    return {
        "pretrained-speed": markdown(["Model", "Sentences/s", "CTranslate2's", "Ratio"], speed),
        "pretrained-quality": markdown(headings, quality),
    }


def _translate(server: OverHttp, target: str, texts: list[str]) -> list[str]:
    reply = server.send("translate", {"text": texts, "target": target}).reply
    return [result["text"] for result in reply["results"]]


def _at_its_best(peer: T5, target: str, sample: list[str]) -> Translate:
    peer.translate(sample[:16], target)
    choices = [
        functools.partial(peer.translate, target=target, max_batch_size=size)
        for size in _PEER_BATCHES
    ]
    return min(choices, key=lambda translate: seconds(lambda: translate(sample)))


def _whole_set(rivals: list[Translate], sources: list[str]) -> tuple[list[list[str]], list[float]]:
    """Each rival's translations, and its time for them all."""
    outputs: list[list[str]] = [[] for _ in rivals]
    totals = [0.0] * len(rivals)
    for start in range(0, len(sources), _PER_TURN):
        for index, translate in enumerate(rivals):
            settle()
            began = time.perf_counter()
            outputs[index] += translate(sources[start : start + _PER_TURN])
            totals[index] += time.perf_counter() - began
    return outputs, totals


def _one_by_one(translate: Translate, sources: list[str]) -> Callable[[], object]:
    """Each call takes the next few sentences, which are the same for every rival."""
    upcoming = itertools.cycle(sources)
    return lambda: [translate([text]) for text in itertools.islice(upcoming, _SINGLY)]
