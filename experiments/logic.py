"""Logical inference: trained on formulas of up to six operators, and tested on deeper ones."""

import itertools
import random
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from benchmarks.timing import markdown
from experiments import logic_pairs
from experiments.runs import Bench, answers, parameters
from sut_runtime.text.corpus import Line, read_corpus
from sut_server.bench.targets import started_server

_TESTED_SIZES = range(7, 13)
# Two training sets, as arguments of `logic_pairs.pairs`. No formula has over six operators.
_MIXES = {"logic": (tuple(range(7)), 0.55), "logic-larger": ((4, 5, 6, 6, 6), 0.8)}
_TRAINING_PAIRS, _DEV_PAIRS = 600_000, 2000
_SMALL_SIZES = (0, 1, 2)  # they have few distinct pairs, so these are drawn with repeats
_COLUMNS = "2+3,1"
_THRESHOLDS = (0.1, 0.5, 0.9, 0.999)


def run(bench: Bench) -> dict[str, str]:
    generate_data(bench)
    mixed, larger = (
        ("--train", bench.work / f"{name}.train.tsv", "--dev", bench.work / f"{name}.dev.tsv")
        for name in _MIXES
    )

    small = "--train", bench.work / "logic-small.tsv"

    def learn(name: str, first: Path) -> Path:
        second = bench.train(f"{name}.2", "logic.2-longer", "--init", first, *mixed)
        return bench.train(f"{name}.3", "logic.3-larger-pairs", "--init", second, *larger)

    ungated = learn("logic", bench.train("logic.1", "logic.1-fixed-depth", *mixed))
    gated = bench.train("logic.4", "logic.4-halting", "--init", ungated, *larger, *small)
    model = bench.train("logic", "logic.5-finish", "--init", gated, *larger, *small)
    bench.calibrate(model, bench.work / "logic.dev.tsv", f"--columns={_COLUMNS}")
    # Started on the mixed pairs, the Transformer does not get far past the commonest label.
    started = bench.train("logic-transformer.1", "papers/logic-transformer", *small, *mixed[2:])
    rival = learn("logic-transformer", started)
    tests = [published(bench, f"test.{size}") for size in _TESTED_SIZES]
    options = {"threads": bench.threads, "device": "cpu"}
    with started_server([str(model), str(rival)], options) as server:

        def row(name: str, folder: Path, threshold: float) -> list[str]:
            fields = {"model": folder.name, "halting_threshold": threshold, "details": True}
            found = [
                answers(
                    lambda texts: server.send("translate", {"text": texts, **fields}).reply, own
                )
                for own in tests
            ]
            return [name, *(f"{own.accuracy} ({own.input_steps:.1f})" for own in found)]

        rows = [row(f"SUT at {threshold:g}", model, threshold) for threshold in _THRESHOLDS]
        rows.append(row("Transformer", rival, 1))
    commonest = [
        Counter(line.target for line in own).most_common(1)[0][1] / len(own) for own in tests
    ]
    rows.append(["Always the commonest label", *(f"{100 * share:.1f}" for share in commonest)])
    table = markdown(["Operators", *map(str, _TESTED_SIZES)], rows)
    sizes = (
        f"The SUT has {parameters(model):,} parameters, and the Transformer {parameters(rival):,}."
    )
    return {"logic": f"{table}\n\n{sizes}"}


def published(bench: Bench, name: str) -> list[Line]:
    path = bench.data / "tasks" / "logic" / f"{name}.tsv.gz"
    return read_corpus("translate", [str(path)], columns=_COLUMNS)


def generate_data(bench: Bench) -> None:
    """No pair is in a published test set, and no dev pair is in any training file."""
    tests = [line for size in ("0-6", *_TESTED_SIZES) for line in published(bench, f"test.{size}")]
    labels = {line.source.partition(" ; ")[::2]: line.target for line in tests}
    if wrong := [pair for pair, label in labels.items() if logic_pairs.label(*pair) != label]:
        raise SystemExit(f"the labeller disagrees with {len(wrong)} published labels: {wrong[0]}")
    if (bench.work / "logic-small.tsv").exists():
        return

    def write(name: str, pairs: Iterable[tuple[str, str]]) -> None:
        bench.written(name, ((logic_pairs.label(*pair), *pair) for pair in pairs))

    count = max(_DEV_PAIRS, round(min(bench.scale, 1) * _TRAINING_PAIRS))
    taken, held_out = list(labels), list(labels)
    for name, (sizes, decay) in _MIXES.items():
        pairs = logic_pairs.pairs(random.Random(0), sizes, taken, decay)
        drawn = list(itertools.islice(pairs, count + _DEV_PAIRS))
        random.Random(0).shuffle(drawn)  # the few small pairs all come early
        write(f"{name}.dev.tsv", drawn[:_DEV_PAIRS])
        write(f"{name}.train.tsv", drawn[_DEV_PAIRS:])
        taken += drawn
        held_out += drawn[:_DEV_PAIRS]
    pairs = logic_pairs.pairs(random.Random(0), _SMALL_SIZES, held_out, repeats=True)
    write("logic-small.tsv", itertools.islice(pairs, count // 3))
