"""Logical inference: trained on formulas of up to six operators, and tested on deeper ones."""

import itertools
import math
import random
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from benchmarks.timing import markdown
from experiments import logic_pairs
from experiments.plots import draw
from experiments.runs import Answers, Bench, answers, parameters
from sut_runtime.schema.replies import Reply
from sut_runtime.text.corpus import Line, read_corpus
from sut_server.bench.targets import started_server

_TESTED_SIZES = range(7, 13)


class _Mix(NamedTuple):
    """A file of generated pairs. The middle three are arguments of `logic_pairs.pairs`."""

    pairs: int
    sizes: tuple[int, ...]
    evenness: float = 0.0
    narrow_share: float = 0.0
    held_out: bool = False


# The held-out pairs come first, so that the others can avoid them.
MIXES = {
    "dev": _Mix(2000, (7, 8, 9), held_out=True),
    "calibration": _Mix(2000, tuple(range(2, 10)), held_out=True),
    "small": _Mix(100_000, (0, 1, 1, 2, 2, 2, 3, 3, 4)),
    "all-sizes": _Mix(400_000, (1, 2, 3, 3, 4, 4, 5, 5, 6, 6, 6), 0.3),
    "harder": _Mix(400_000, (3, 4, 4, 5, 5, 6, 6, 6), 0.6, 0.4),
    "largest": _Mix(1_000_000, (4, 5, 5, 6, 6, 6, 6), 0.5, 0.25),
}
_COLUMNS = "2+3,1"
_THRESHOLDS = (0.5, 0.7, 0.9)
_SHALLOW_PAIRS = 1000  # of each size under seven, which share one published file
_TABLED_SIZES = (3, *_TESTED_SIZES)
# Each stage's data, and the recipes of the SUT and of the Transformer.
STAGES = (
    ("small", "logic.1-small-formulas", "papers/logic-transformer.1"),
    ("all-sizes", "logic.2-all-sizes", "logic.2-all-sizes"),
    ("harder", "logic.3-harder-pairs", "logic.3-harder-pairs"),
    ("largest", "logic.4-largest-pairs", "logic.4-largest-pairs"),
    ("all-sizes", "logic.5-halting", "papers/logic-transformer.5"),
)


def run(bench: Bench) -> dict[str, str]:
    generate_data(bench)
    model = _train(bench, "logic", [(data, recipe) for data, recipe, _ in STAGES])
    bench.calibrate(model, bench.work / "logic.calibration.tsv", f"--columns={_COLUMNS}")
    rival = _train(bench, "logic-transformer", [(data, recipe) for data, _, recipe in STAGES])
    return score(bench, model, rival)


def _train(bench: Bench, name: str, stages: list[tuple[str, str]]) -> Path:
    start: tuple[str | Path, ...] = ()
    for number, (data, recipe) in enumerate(stages, 1):
        files = "--train", bench.work / f"logic.{data}.tsv", "--dev", bench.work / "logic.dev.tsv"
        out = name if number == len(stages) else f"{name}.{number}"
        start = "--init", bench.train(out, recipe, *start, *files)
    return bench.work / name


def score(bench: Bench, model: Path, rival: Path) -> dict[str, str]:
    """Runs the published test sets through a server, and draws the SUT's steps."""
    tests = _tests_by_size(bench)
    options = {"threads": bench.threads, "device": "cpu"}
    with started_server([str(model), str(rival)], options) as server:

        def ask(folder: Path, threshold: float, sizes: Iterable[int]) -> dict[int, Answers]:
            fields = {"model": folder.name, "halting_threshold": threshold, "details": True}

            def translate(texts: list[str]) -> Reply:
                reply: Reply = server.send("translate", {"text": texts, **fields}).reply
                return reply

            return {size: answers(translate, tests[size]) for size in sizes}

        found = {f"SUT at {own:g}": ask(model, own, tests) for own in _THRESHOLDS}
        curves = {
            name: [(size, own.input_steps) for size, own in by_size.items()]
            for name, by_size in found.items()
        }
        found["Transformer"] = ask(rival, 1, _TABLED_SIZES)
    draw(bench.plots / "logic.svg", "The encoder's mean steps", {"Operators": curves})
    rows = [
        [name, *(f"{own[n].accuracy} ({own[n].input_steps:.2f})" for n in _TABLED_SIZES)]
        for name, own in found.items()
    ]
    commonest = [
        max(Counter(line.target for line in tests[n]).values()) / len(tests[n])
        for n in _TABLED_SIZES
    ]
    rows.append(["Always the commonest label", *(f"{100 * share:.1f}" for share in commonest)])
    table = markdown(["Operators", *map(str, _TABLED_SIZES)], rows)
    sizes = (
        f"The SUT has {parameters(model):,} parameters, and the Transformer {parameters(rival):,}."
    )
    return {"logic": f"{table}\n\n{sizes}\n\n![Steps against operators](logic.svg)"}


def _tests_by_size(bench: Bench) -> dict[int, list[Line]]:
    """The published pairs, by the operators in the larger formula."""
    shallow = defaultdict(list)
    for line in published(bench, "test.0-6"):
        shallow[max(map(logic_pairs.operators, line.source.split(" ; ")))].append(line)
    tests = {
        size: random.Random(0).sample(shallow[size], min(_SHALLOW_PAIRS, len(shallow[size])))
        for size in range(1, min(_TESTED_SIZES))
    }
    return tests | {size: published(bench, f"test.{size}") for size in _TESTED_SIZES}


def published(bench: Bench, name: str) -> list[Line]:
    path = bench.data / "tasks" / "logic" / f"{name}.tsv.gz"
    return read_corpus("translate", [str(path)], columns=_COLUMNS)


def generate_data(bench: Bench) -> None:
    """No pair is in a published test set, and no held-out pair is in any training file."""
    tests = [line for size in ("0-6", *_TESTED_SIZES) for line in published(bench, f"test.{size}")]
    labels = {line.source.partition(" ; ")[::2]: line.target for line in tests}
    if wrong := [pair for pair, label in labels.items() if logic_pairs.label(*pair) != label]:
        raise SystemExit(f"the labeller disagrees with {len(wrong)} published labels: {wrong[0]}")
    held_out = list(labels)
    for name, mix in MIXES.items():
        path, rng = bench.work / f"logic.{name}.tsv", random.Random(name)
        count = mix.pairs if mix.held_out else math.ceil(min(bench.scale, 1) * mix.pairs)
        pairs = logic_pairs.pairs(
            rng, mix.sizes, held_out, mix.evenness, mix.narrow_share, repeats=not mix.held_out
        )
        drawn = itertools.islice(pairs, count)
        bench.written(path.name, ((logic_pairs.label(*pair), *pair) for pair in drawn))
        if mix.held_out:
            lines = read_corpus("translate", [str(path)], columns=_COLUMNS)
            held_out += [line.source.partition(" ; ")[::2] for line in lines]
