"""Pairs of propositional formulas, labelled by their truth tables.

The task and its notation are those of Bowman, Manning and Potts (2015).
"""

import functools
import itertools
import random
from collections.abc import Collection, Iterator

VARIABLES = "abcdef"
OPERATORS = ("not", "and", "or")

_WORLDS = range(2 ** len(VARIABLES))  # a truth table is an integer with one bit for each
_ALWAYS: int = 2 ** len(_WORLDS) - 1
_TABLES = {
    name: sum(1 << world for world in _WORLDS if world >> bit & 1)
    for bit, name in enumerate(VARIABLES)
}
_VARIABLES_IN_A_PAIR = 4  # with more, nearly all pairs would be independent
_NEGATED_SHARE, _NEGATED_VARIABLE_SHARE = 1 / 3, 2 / 3


def label(left: str, right: str) -> str:
    """= equivalent, < and > entailment, ^ negation, | exclusive, v exhaustive, # independent."""
    first, second = truth_table(left), truth_table(right)
    exclusive, exhaustive = not first & second, first | second == _ALWAYS
    if first == second:
        return "="
    if first & second in (first, second):
        return "<" if first & second == first else ">"
    return {(True, True): "^", (True, False): "|", (False, True): "v"}.get(
        (exclusive, exhaustive), "#"
    )


@functools.lru_cache(4096)
def truth_table(formula: str) -> int:
    """A formula is `a`, `( not F )`, `( F ( and G ) )` or `( F ( or G ) )`."""
    return _evaluate(symbol for symbol in formula.split() if symbol != ")")


def operators(formula: str) -> int:
    return sum(symbol in OPERATORS for symbol in formula.split())


def pairs(
    rng: random.Random,
    sizes: Collection[int],
    excluded: Collection[tuple[str, str]],
    decay: float = 0.55,
    *,
    repeats: bool = False,
) -> Iterator[tuple[str, str]]:
    """Without end, and distinct unless `repeats`. The larger formula has one of `sizes` operators.

    Each further operator in the smaller formula is `decay` times as likely.
    None is always true or always false, and no pair is one of `excluded`, in either order.
    """
    seen = {*excluded, *((right, left) for left, right in excluded)}
    while True:
        variables, larger = rng.sample(VARIABLES, _VARIABLES_IN_A_PAIR), rng.choice(list(sizes))
        weights = itertools.accumulate(decay**n for n in range(larger + 1))
        (smaller,) = rng.choices(range(larger + 1), cum_weights=list(weights))
        left, right = (_formula(rng, variables, n) for n in rng.sample([larger, smaller], 2))
        constant = {truth_table(left), truth_table(right)} & {0, _ALWAYS}
        if not constant and (left, right) not in seen:
            if not repeats:
                seen.add((left, right))
            yield left, right


def _formula(rng: random.Random, variables: list[str], size: int, negated: bool = False) -> str:
    """With `size` operators, and no double negation."""
    if size == 0:
        return rng.choice(variables)
    if not negated and rng.random() < (_NEGATED_VARIABLE_SHARE if size == 1 else _NEGATED_SHARE):
        return f"( not {_formula(rng, variables, size - 1, negated=True)} )"
    first = rng.randrange(size)
    left, right = (_formula(rng, variables, n) for n in (first, size - 1 - first))
    return f"( {left} ( {rng.choice(('and', 'or'))} {right} ) )"


def _evaluate(symbols: Iterator[str], first: str | None = None) -> int:
    symbol = first or next(symbols)
    if symbol != "(":
        return _TABLES[symbol]
    if (symbol := next(symbols)) == "not":
        return _ALWAYS ^ _evaluate(symbols)
    left, _, operator = _evaluate(symbols, symbol), next(symbols), next(symbols)
    return left & _evaluate(symbols) if operator == "and" else left | _evaluate(symbols)
