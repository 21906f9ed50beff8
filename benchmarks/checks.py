"""What the checks on a translation leave: its chrF, its numbers, and the lines kept in English."""

import re
from pathlib import Path

import sacrebleu

import sut_runtime
from benchmarks.timing import THREADS, markdown
from sut_runtime.text.decoding import read_lines
from sut_runtime.text.language_tags import language_name

_MODEL, _TARGETS = "google-t5/t5-base", ("de", "fr", "ro")
# The notation that the three targets share. The product's own parser must not be its own judge.
_NUMERAL = re.compile(r"(\d{1,3}(?:[.\s]\d{3})+(?!\d)|\d+)(?:,(\d+))?")


def run(folder: Path) -> dict[str, str]:
    model = sut_runtime.load(_MODEL, threads=THREADS)
    rows = [_measure(model, folder / f"ntrex.en-{target}.tsv", target) for target in _TARGETS]
    head = ["Into", "chrF", "Numbers right", "Lines kept in English"]
    return {"checks": markdown(head, rows)}


def _measure(model: sut_runtime.Model, path: Path, target: str) -> list[str]:
    sources, references = zip(*(line.split("\t") for line in read_lines(path)), strict=True)
    reply = model.translate(list(sources), source="en", target=target)
    texts = [result["text"] for result in reply["results"]]
    right = [
        _values(text) == _values(reference)
        for source, text, reference in zip(sources, texts, references, strict=True)
        if re.search(r"\d", source)
    ]
    kept = sum(w["code"] == "untranslated" for r in reply["results"] for w in r["warnings"])
    return [
        language_name(target),
        f"{sacrebleu.corpus_chrf(texts, [references]).score:.2f}",
        f"{sum(right)} of {len(right)}",
        f"{kept} of {len(texts):,}",
    ]


def _values(text: str) -> list[float]:
    """Zeros are left out, so that 17.00 equals 17."""
    found = (re.sub(r"\D", "", whole) + "." + part for whole, part in _NUMERAL.findall(text))
    return sorted(filter(None, map(float, found)))
