"""That the experiments' data is right, and that one runs from end to end. Nothing is timed."""

import functools
import gzip
import itertools
import random
import re

import pytest

import sut_runtime
from experiments import logic, logic_pairs, random_transformer
from experiments.__main__ import EXPERIMENTS
from experiments.runs import RECIPES, ROOT, Bench, answers
from sut_runtime.text.corpus import Line
from sut_runtime.training.recipe import read_recipe
from tests.training.toy import write_pairs


@pytest.mark.parametrize(
    ("left", "right", "expected"),
    [
        ("( not ( a ( and b ) ) )", "( ( not b ) ( or ( not a ) ) )", "="),
        ("( a ( and b ) )", "a", "<"),
        ("( a ( or b ) )", "b", ">"),
        ("( not a )", "a", "^"),
        ("( a ( and b ) )", "( not a )", "|"),
        ("( a ( or b ) )", "( not a )", "v"),
        ("a", "( not b )", "#"),
    ],
)
def test_each_relation_has_its_label(left, right, expected):
    assert logic_pairs.label(left, right) == expected


def test_generated_pairs_are_new_contingent_and_of_the_sizes_asked_for():
    def drawn(excluded):
        return list(itertools.islice(logic_pairs.pairs(random.Random(0), (0, 3), excluded), 500))

    first = drawn([])
    second = drawn([(right, left) for left, right in first])
    assert len({*first, *second}) == 1000
    assert {max(map(logic_pairs.operators, pair)) for pair in first} == {0, 3}
    tables = {logic_pairs.truth_table(formula) for pair in first for formula in pair}
    assert tables.isdisjoint((0, 2**64 - 1))


def test_generated_formulas_nest_three_deep_as_the_published_ones_do():
    def nesting(formula):
        innermost = re.compile(r"\( x \( (and|or) x \) \)")
        formula, depth = re.sub(r"\b[a-f]\b", "x", formula), 0
        while (formula := formula.replace("( not x )", "x")) != "x":
            formula, depth = innermost.sub("x", formula), depth + 1
        return depth

    drawn = itertools.islice(logic_pairs.pairs(random.Random(0), (6,), [], evenness=1), 300)
    formulas = [formula for pair in drawn for formula in pair]
    assert set(map(logic_pairs.operators, formulas)) == set(range(7))
    assert set(map(nesting, formulas)) == {0, 1, 2, 3}
    assert not any("not ( not" in formula for formula in formulas)


@pytest.mark.parametrize(("data", "own", "rivals"), logic.STAGES)
def test_both_logic_models_get_the_same_schedule_and_at_most_six_operators(data, own, rivals):
    first, second = (
        read_recipe(RECIPES / f"{name}.toml", {"data.train": [data], "task": "translate"})
        for name in (own, rivals)
    )
    assert (first.schedule, first.data) == (second.schedule, second.data)
    assert max(logic.MIXES[data].sizes) <= 6


def test_recall_asks_for_the_value_after_a_listed_key(monkeypatch):
    monkeypatch.setattr(random_transformer, "_LISTS", 50)
    for source, target in random_transformer.associative_recall():
        *listed, asked = source.split()
        assert listed[listed.index(asked) + 1] == target


def test_every_experiment_has_its_block_in_the_docs():
    page = (ROOT / "docs" / "experiments.md").read_text("utf-8")
    assert all(f"<!-- {name} -->" in page for name in EXPERIMENTS)


@pytest.mark.slow
def test_an_experiment_trains_measures_and_draws(tmp_path):
    (tmp_path / "prose").mkdir()
    text = write_pairs(tmp_path).read_bytes().replace(b"\t", b" ")
    (tmp_path / "prose" / "tinystories.train.txt.gz").write_bytes(gzip.compress(text))
    bench = Bench(tmp_path, tmp_path, threads=1, scale=0.002, plots=tmp_path)
    usual, simplified = EXPERIMENTS["simplified"](bench)["simplified"].splitlines()[-2:]
    sizes = [int(row.split(" | ")[2].replace(",", "")) for row in (usual, simplified)]
    assert sizes[0] - sizes[1] == 4 * (2 * 128 * 128 + 2 * 128 - 4 * 3 - 1)
    assert "Simplified" in (tmp_path / "simplified.svg").read_text()


@pytest.mark.parametrize(("sizes", "least"), [((0, 1), 198), ((2, 3), 196), ((7,), 184)])
def test_the_bundled_model_labels_generated_pairs(sizes, least):
    drawn = logic_pairs.pairs(random.Random(5), sizes, [], repeats=True)
    pairs = list(itertools.islice(drawn, 200))
    results = sut_runtime.load("logic", threads=1).translate([" ; ".join(p) for p in pairs])[
        "results"
    ]
    right = [
        own["text"] == logic_pairs.label(*pair) for own, pair in zip(results, pairs, strict=True)
    ]
    assert sum(right) >= least


def test_the_bundled_model_takes_more_steps_on_larger_formulas():
    model = sut_runtime.load("logic", threads=1)

    def steps(size):
        drawn = itertools.islice(logic_pairs.pairs(random.Random(5), (size,), []), 100)
        lines = [Line(" ; ".join(pair), logic_pairs.label(*pair)) for pair in drawn]
        return answers(functools.partial(model.translate, details=True), lines).input_steps

    assert steps(12) > 1.1 * steps(3)
