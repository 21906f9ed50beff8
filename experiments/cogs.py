"""Three depths with as many parameters, on COGS's test of compositional generalisation."""

import statistics

from benchmarks.timing import markdown
from experiments.runs import Bench, parameters
from sut_runtime.text.corpus import Line, read_corpus
from sut_runtime.text.tsv import read_rows

_FEED_FORWARD_BY_LAYERS = {1: 1142, 2: 466, 4: 128}
_STRUCTURAL = ("cp_recursion", "pp_recursion", "obj_pp_to_subj_pp")  # the other kinds are lexical


def run(bench: Bench) -> dict[str, str]:
    folder = bench.data / "tasks" / "cogs"
    data = ["--train", str(folder / "train.tsv.gz"), "--dev", str(folder / "dev.tsv.gz")]
    test = read_corpus("translate", [str(folder / "test.tsv.gz")], columns="1,2")
    cases = [row.cells for row in read_rows(folder / "gen.tsv.gz")]
    rows = []
    for layers, width in _FEED_FORWARD_BY_LAYERS.items():
        shape = {"depth__steps": layers, "model__ff_width": width}
        model = bench.train(f"cogs-{layers}", "papers/cogs", *data, **shape)
        found = bench.answers(model, [Line(*cells[:2]) for cells in cases])
        by_kind: dict[bool, list[bool]] = {False: [], True: []}
        for cells, right in zip(cases, found.right, strict=True):
            by_kind[cells[2] in _STRUCTURAL].append(right)
        scores = [bench.answers(model, test).accuracy, found.accuracy]
        scores += (f"{100 * statistics.fmean(own):.1f}" for own in by_kind.values())
        rows.append([str(layers), f"{parameters(model):,}", *scores])
    headings = ["Layers a side", "Parameters", "Test", "Generalisation", "Lexical", "Structural"]
    return {"cogs": markdown(headings, rows)}
