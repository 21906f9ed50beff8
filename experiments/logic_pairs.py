"""Pairs of propositional formulas, labelled by their truth tables.

The task and its notation are those of Bowman, Manning and Potts (2015).
"""

import bisect
import functools
import itertools
import math
import random
from collections.abc import Collection, Iterator, Sequence

VARIABLES = "abcdef"
OPERATORS = ("not", "and", "or")

_WORLDS = range(2 ** len(VARIABLES))  # a truth table is an integer with one bit for each
_ALWAYS: int = 2 ** len(_WORLDS) - 1
_TABLES = {
    name: sum(1 << world for world in _WORLDS if world >> bit & 1)
    for bit, name in enumerate(VARIABLES)
}
_VARIABLES_IN_A_PAIR = 4  # with more, nearly all pairs would be independent
# As in the published training set, a formula is a variable or joins two formulas, and may then be
# negated once. `and` and `or` are nested three deep at most.
_JOINED_SHARE, _NEGATED_SHARE, _MAX_NESTING = 4 / 9, 1 / 3, 3

_Root = tuple[bool, tuple[int, ...]]  # whether it is negated, and the sizes of the parts it joins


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
    sizes: Sequence[int],
    excluded: Collection[tuple[str, str]],
    evenness: float = 0.0,
    narrow_share: float = 0.0,
    *,
    repeats: bool = False,
) -> Iterator[tuple[str, str]]:
    """Without end, and distinct unless `repeats`. The larger formula has one of `sizes` operators.

    The smaller one's size is drawn as in the published data, or at `evenness` 1 uniformly.
    `narrow_share` of the pairs draw on one variable fewer, so that more of their terms cancel.
    None is always true or always false, and no pair is one of `excluded`, in either order.
    """
    seen = {*excluded, *((right, left) for left, right in excluded)}
    weights = [_chance(size, _MAX_NESTING) ** (1 - evenness) for size in range(max(sizes) + 1)]
    while True:
        variables, larger = rng.sample(VARIABLES, _VARIABLES_IN_A_PAIR), rng.choice(sizes)
        if narrow_share and rng.random() < narrow_share:
            variables.pop()
        (smaller,) = rng.choices(range(larger + 1), weights[: larger + 1])
        both = (larger, smaller) if rng.random() < 0.5 else (smaller, larger)
        left, right = (_formula(rng, variables, size, _MAX_NESTING) for size in both)
        constant = {truth_table(left), truth_table(right)} & {0, _ALWAYS}
        if not constant and (left, right) not in seen:
            if not repeats:
                seen.add((left, right))
            yield left, right


@functools.cache
def _roots(size: int, nesting: int) -> tuple[list[_Root], list[float]]:
    """The ways to begin a formula of `size` operators, and their cumulative chances."""
    chances: dict[_Root, float] = {}
    joined = _JOINED_SHARE if nesting else 0
    for negated, share in ((False, 1 - _NEGATED_SHARE), (True, _NEGATED_SHARE)):
        if size == negated:
            chances[negated, ()] = share * (1 - joined)
        for left in range(size - negated if joined else 0):
            parts = left, size - negated - 1 - left
            chances[negated, parts] = (
                share * joined * math.prod(_chance(n, nesting - 1) for n in parts)
            )
    return list(chances), list(itertools.accumulate(chances.values()))


def _chance(size: int, nesting: int) -> float:
    return max(_roots(size, nesting)[1], default=0.0)


def _formula(rng: random.Random, variables: list[str], size: int, nesting: int) -> str:
    roots, chances = _roots(size, nesting)
    negated, parts = roots[bisect.bisect(chances, rng.random() * chances[-1])]
    if parts:
        left, right = (_formula(rng, variables, part, nesting - 1) for part in parts)
        formula = f"( {left} ( {'and' if rng.random() < 0.5 else 'or'} {right} ) )"
    else:
        formula = rng.choice(variables)
    return f"( not {formula} )" if negated else formula


def _evaluate(symbols: Iterator[str], first: str | None = None) -> int:
    symbol = first or next(symbols)
    if symbol != "(":
        return _TABLES[symbol]
    if (symbol := next(symbols)) == "not":
        return _ALWAYS ^ _evaluate(symbols)
    left, _, operator = _evaluate(symbols, symbol), next(symbols), next(symbols)
    return left & _evaluate(symbols) if operator == "and" else left | _evaluate(symbols)
