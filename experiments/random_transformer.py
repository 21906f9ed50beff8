"""A Transformer whose layers keep their random weights, beside one that is trained in full."""

import random

from benchmarks.timing import markdown
from experiments.runs import Bench
from sut_runtime.text.corpus import Line

_MODULUS = 53
_KEYS, _VALUES, _LISTS = 16, 16, 100_000
_LISTED = (2, 3, 4)  # with long lists alone, a model stays at guessing among their values
_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.1, 2000  # for each of dev and test


def run(bench: Bench) -> dict[str, str]:
    rows = []
    for name, lines, outputs in (
        ("Modular addition", modular_addition(), _MODULUS),
        ("Associative recall", associative_recall(), _VALUES),
    ):
        random.Random(0).shuffle(lines)
        held, stem = min(int(_HELD_OUT_SHARE * len(lines)), _MOST_HELD_OUT), name.split()[1]
        data = ["--dev", str(bench.written(f"{stem}.dev.tsv", lines[held : 2 * held]))]
        data += ["--train", str(bench.written(f"{stem}.train.tsv", lines[2 * held :]))]
        models = [
            bench.train(f"{stem}-{part}", "papers/random-transformer", *data, train_only=part)
            for part in ("embeddings", "all")
        ]
        scores = [bench.answers(model, lines[:held]).accuracy for model in models]
        rows.append([name, str(held), *scores, f"{100 / outputs:.1f}"])
    headings = ["Task", "Test cases", "Only the embeddings trained", "All trained", "Chance"]
    return {"random-transformer": markdown(headings, rows)}


def modular_addition() -> list[Line]:
    numbers = range(_MODULUS)
    return [Line(f"{a} {b}", str((a + b) % _MODULUS)) for a in numbers for b in numbers]


def associative_recall() -> list[Line]:
    """Keys, each followed by its value, and then the key whose value is wanted."""
    rng, lines = random.Random(0), dict[Line, None]()
    while len(lines) < _LISTS:
        keys = rng.sample(range(_KEYS), rng.choice(_LISTED))
        listed = {key: rng.randrange(_VALUES) for key in keys}
        asked, text = rng.choice(list(listed)), " ".join(f"k{k} v{v}" for k, v in listed.items())
        lines[Line(f"{text} k{asked}", f"v{listed[asked]}")] = None
    return list(lines)
