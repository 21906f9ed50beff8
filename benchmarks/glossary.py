"""How often a glossary's term comes out, and what that does to the rest of the sentence."""

import random
import re
from pathlib import Path
from typing import NamedTuple

import sacrebleu

import sut_runtime
from benchmarks.timing import THREADS, markdown
from sut_runtime.schema.replies import Reply
from sut_runtime.text.decoding import read_lines
from sut_runtime.training.lexicon import Word, learn_lexicon

_MODEL, _SENTENCES = "google-t5/t5-base", 200
_WORD = re.compile(r"(?<![\w'’-])[^\W\d_]{4,}(?![\w'’-])")


class _Case(NamedTuple):
    source: str
    reference: str
    term: str
    translation: str


def run(folder: Path) -> dict[str, str]:
    ntrex = folder / "ntrex.en-de.tsv"
    model = sut_runtime.load(_MODEL, threads=THREADS)
    cases = _cases([line.split("\t") for line in read_lines(ntrex)])
    plain = model.translate([case.source for case in cases], target="de")["results"]
    unused = [c for c, own in zip(cases, plain, strict=True) if c.translation not in own["text"]]
    rows = [
        ["Any", *_measure(model, cases[:_SENTENCES])],
        ["Those that the model does not use by itself", *_measure(model, unused[:_SENTENCES])],
    ]
    head = ["Terms", "Sentences", "Hold the term, without and with", "chrF", "MACs", "Warned"]
    return {"glossary": markdown(head, rows)}


def _cases(pairs: list[list[str]]) -> list[_Case]:
    """A term is a word of the source, with the word of its reference that it usually goes with."""

    def words(text: str) -> set[Word]:
        return {tuple(word.encode()) for word in _WORD.findall(text)}

    lexicon = learn_lexicon((words(source), words(reference)) for source, reference in pairs)
    rng, cases = random.Random(0), []
    for source, reference in rng.sample(pairs, len(pairs)):
        own = words(reference)
        found = [w for w in sorted(words(source)) if lexicon.get(w) in own and lexicon[w] != w]
        if found:
            term = rng.choice(found)
            cases.append(
                _Case(source, reference, bytes(term).decode(), bytes(lexicon[term]).decode())
            )
    return cases


def _measure(model: sut_runtime.Model, cases: list[_Case]) -> list[str]:
    without = model.translate([case.source for case in cases], target="de")
    replies: list[Reply] = [
        model.translate(case.source, target="de", glossary={case.term: case.translation})
        for case in cases
    ]
    results = [without["results"], [reply["results"][0] for reply in replies]]
    texts = [[result["text"] for result in own] for own in results]
    held = [
        sum(c.translation.casefold() in text.casefold() for c, text in zip(cases, own, strict=True))
        for own in texts
    ]
    references = [[case.reference for case in cases]]
    macs = sum(reply["usage"]["macs"] for reply in replies) / without["usage"]["macs"]
    warned = sum(w["code"] == "glossary_missed" for r in results[1] for w in r["warnings"])
    return [
        str(len(cases)),
        ", ".join(f"{count / len(cases):.1%}" for count in held),
        ", ".join(f"{sacrebleu.corpus_chrf(own, references).score:.2f}" for own in texts),
        f"× {macs:.2f}",
        str(warned),
    ]
