"""The bundled en-de on real sentences, through HTTP, beside t5-small."""

import contextlib
import functools
import itertools
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import sacrebleu

from benchmarks.peers import T5, at_its_best
from benchmarks.timing import THREADS, in_turns, markdown, settle
from sut_runtime.text.corpus import read_corpus
from sut_server.bench.targets import OverHttp, started_server

Translate = Callable[[list[str]], list[str]]

_PEER_MODEL = "google-t5/t5-small"
_PER_REQUEST = 64


def run(scratch: Path, data: Path) -> dict[str, str]:
    sources, references = map(list, zip(*read_corpus("translate", [str(data)]), strict=True))
    peer = T5(_PEER_MODEL, scratch / "t5")
    setting = at_its_best(
        functools.partial(peer.translate, sources[:_PER_REQUEST]), (32, 64), rounds=3
    )
    with contextlib.ExitStack() as stack:
        int8, float32 = (
            stack.enter_context(
                started_server("en-de", {"dtype": dtype, "device": "cpu", "threads": THREADS})
            )
            for dtype in ("int8", "float32")
        )
        rivals: dict[str, Translate] = {
            "`en-de`, int8": functools.partial(_translate, int8),
            "`en-de`, float32": functools.partial(_translate, float32),
            "`en-de`, int8, beam 4": functools.partial(_translate, int8, beam_size=4),
            f"CTranslate2 int8, `{_PEER_MODEL}`": functools.partial(
                peer.translate, setting=setting
            ),
        }
        outputs: dict[str, list[str]] = {name: [] for name in rivals}
        totals = dict.fromkeys(rivals, 0.0)
        for translate in rivals.values():
            translate(sources[:_PER_REQUEST])
        for start in range(0, len(sources), _PER_REQUEST):
            for name, translate in rivals.items():
                settle()
                began = time.perf_counter()
                outputs[name] += translate(sources[start : start + _PER_REQUEST])
                totals[name] += time.perf_counter() - began
        peer_name = list(rivals)[-1]
        alone = at_its_best(functools.partial(peer.translate, sources[:1]), [1], rounds=9)
        rivals[peer_name] = functools.partial(peer.translate, setting=alone)
        singly = {name: _one_by_one(translate, sources[::11]) for name, translate in rivals.items()}
        latencies = in_turns(singly, rounds=8, repeats=20)

    rows = [
        [
            name,
            f"{sacrebleu.corpus_bleu(outputs[name], [references]).score:.1f}",
            f"{len(sources) / totals[name]:.0f}",
            f"{totals[peer_name] / totals[name]:.1f}",
            f"{1000 * latencies[name]:.1f}",
            f"{latencies[name] / latencies[peer_name]:.2f}",
        ]
        for name in rivals
    ]
    headings = [
        "Model",
        "BLEU",
        "Sentences/s",
        "Speed over the peer's",
        "One sentence, ms",
        "Time over the peer's",
    ]
    return {"bundled": f"{markdown(headings, rows)}\n\nStart to ready: {int8.start_up_s:.1f} s."}


def _translate(server: OverHttp, texts: list[str], **fields: Any) -> list[str]:
    return [r["text"] for r in server.send("translate", {"text": texts, **fields}).reply["results"]]


def _one_by_one(translate: Translate, sources: list[str]) -> Callable[[], object]:
    upcoming = itertools.cycle(sources)
    return lambda: translate([next(upcoming)])
