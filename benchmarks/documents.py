"""What the document path costs in quality and in time, with the bundled translator."""

import functools
import itertools
from pathlib import Path
from typing import Any

import sacrebleu

from benchmarks.timing import THREADS, in_turns, markdown
from sut_runtime.text.decoding import read_lines
from sut_server.bench.targets import started_server

_PARAGRAPH = 10


def run(data: Path) -> dict[str, str]:
    sources, references = zip(*(line.split("\t") for line in read_lines(data)), strict=True)
    with started_server("en-de", {"threads": THREADS}) as server:

        def translate(texts: list[str], **fields: Any) -> list[str]:
            reply = server.send("translate", {"text": texts, **fields}).reply
            return [result["text"] for result in reply["results"]]

        singly, raw = translate(list(sources)), translate(list(sources), raw=True)
        starts = range(0, len(sources) - _PARAGRAPH + 1, _PARAGRAPH)
        paragraphs = translate([" ".join(sources[at : at + _PARAGRAPH]) for at in starts])
        joined = [" ".join(singly[at : at + _PARAGRAPH]) for at in starts]
        # Ten copies of the short document make the long one, so that both are equally hard.
        lengths = itertools.accumulate(len(source) + 1 for source in sources)
        short = " ".join(s for s, total in zip(sources, lengths, strict=True) if total <= 10_000)
        documents = {1: f"{short}\n", 10: f"{short}\n" * 10}
        whole = translate([documents[10]])[0] == translate([documents[1]])[0] * 10
        times = in_turns({n: functools.partial(translate, [d]) for n, d in documents.items()}, 3)
    scores = (sacrebleu.corpus_bleu(texts, [references]).score for texts in (singly, raw))
    same = sum(a == b for a, b in zip(paragraphs, joined, strict=True))
    rows = [
        ["BLEU as documents, and with `raw`", "{:.2f}, {:.2f}".format(*scores)],
        ["Paragraphs of ten sentences that equal the ten sent singly", f"{same} of {len(joined)}"],
        ["100,000 characters come back whole", "yes" if whole else "no"],
        ["Their time, and over that of 10,000", f"{times[10]:.2f} s, {times[10] / times[1]:.1f}"],
    ]
    return {"documents": markdown(["Measure", "Result"], rows)}
