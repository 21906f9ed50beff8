"""Tells which items of two lists are the same, when all that is kept of the older one is hashes."""

import bisect
import hashlib
import itertools
import math
import re
from collections import defaultdict, deque
from collections.abc import Hashable, Iterator, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

_MAX_EXACT_ITEMS = 1000  # In a longer list, an item that is very common cannot start a match.
_MAX_COMPARISONS = 250_000  # for the comparisons of every item with every other
_DRIFT = 20  # how many items an alignment may stray from the diagonal
_SKETCH_DIGITS, _ALIKE_DIGITS = 8, 4
_WORD = re.compile(r"\w{1,12}")
# How many old items and how many new ones may be aligned with each other, and at what cost.
_SHAPES = {(1, 1): 0, (1, 0): 1, (0, 1): 1, (2, 1): 2, (3, 1): 4}
_SHAPES |= {(1, new): 2 * (new - 1) for new in range(2, 7)}


class Matches(NamedTuple):
    pairs: dict[int, int]  # the index of the old item, by that of the new
    gaps: list[tuple[list[int], list[int]]]  # old and new items that are left over in one place


def digest(*values: object) -> str:
    """Return a short hash of the values, which does not depend on the kind of line end."""
    text = "\0".join(map(str, values)).replace("\r\n", "\n").replace("\r", "\n")
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=6).hexdigest()


def sketch(text: str) -> str:
    """Return a MinHash of a text's words. Texts that share most words share most of its digits."""
    hashes = [
        hashlib.blake2b(word.encode(), digest_size=2 * _SKETCH_DIGITS).hexdigest()
        for word in set(_WORD.findall(text.lower())) or {""}
    ]
    starts = range(0, 4 * _SKETCH_DIGITS, 4)
    return "".join(min(each[at : at + 4] for each in hashes)[-1] for at in starts)


def match_equal(old: Sequence[Hashable], new: Sequence[Hashable]) -> Matches:
    """Pair equal items: first those that have kept their order, and then those that have moved."""
    pairs = {new_index: old_index for old_index, new_index in _in_order(old, new)}
    left: defaultdict[Hashable, deque[int]] = defaultdict(deque)
    for index in sorted(set(range(len(old))).difference(pairs.values())):
        left[old[index]].append(index)
    for index, item in enumerate(new):
        if index not in pairs and left[item]:
            pairs[index] = left[item].popleft()
    paired, gaps = set(pairs.values()), []
    in_order = [(pairs[index], index) for index in sorted(pairs.keys() - moved(pairs))]
    for before, after in itertools.pairwise([(-1, -1), *in_order, (len(old), len(new))]):
        olds = [index for index in range(before[0] + 1, after[0]) if index not in paired]
        news = [index for index in range(before[1] + 1, after[1]) if index not in pairs]
        if olds or news:
            gaps.append((olds, news))
    return Matches(pairs, gaps)


def match_alike(old: dict[int, str], new: dict[int, str]) -> dict[int, int]:
    """Pair the items of a gap, given their sketches by index. The result is as `Matches.pairs`.

    The most alike go first. The rest are paired in order, if as many are left on each side.
    """
    old, new, pairs, alike = dict(old), dict(new), {}, []
    if len(old) * len(new) <= _MAX_COMPARISONS:
        alike = [(-sum(map(str.__eq__, old[a], new[b])), a, b) for a in old for b in new]
    for unlikeness, old_index, new_index in sorted(alike):
        if -unlikeness >= _ALIKE_DIGITS and old_index in old and new_index in new:
            pairs[new_index] = old_index
            del old[old_index], new[new_index]
    return pairs | (dict(zip(new, old, strict=True)) if len(old) == len(new) else {})


def moved(pairs: dict[int, int]) -> set[int]:
    """Return the fewest new items that must have moved, for the rest to be in their old order."""
    ends: list[int] = []  # for each length, the item that ends the best run in order of that length
    previous: dict[int, int | None] = {}
    for index in sorted(pairs):
        length = bisect.bisect_left(ends, pairs[index], key=pairs.__getitem__)
        previous[index] = ends[length - 1] if length else None
        ends[length : length + 1] = [index]
    rest, last = set(pairs), ends[-1] if ends else None
    while last is not None:
        rest.remove(last)
        last = previous[last]
    return rest


def align_by_size(old: Sequence[float], new: Sequence[float]) -> list[tuple[slice, slice]]:
    """Cut two lists into runs of about the same total size, as Gale and Church align sentences."""
    old_sums, new_sums = (list(itertools.accumulate(sizes, initial=0)) for sizes in (old, new))
    best = {(0, 0): (0.0, 0, 0)}  # for each pair of ends, the least cost and the last run's starts
    slope = len(new) / max(len(old), 1)
    for i in range(len(old) + 1):
        first, last = int((i - 1) * slope) - _DRIFT, int((i + 1) * slope) + _DRIFT
        for j in range(max(first, 0), min(last, len(new)) + 1):
            for (olds, news), penalty in _SHAPES.items():
                if before := best.get((i - olds, j - news)):
                    a, b = old_sums[i] - old_sums[i - olds], new_sums[j] - new_sums[j - news]
                    cost = before[0] + abs(a - b) / math.sqrt(a + b + 1) + penalty
                    if (i, j) not in best or cost < best[i, j][0]:
                        best[i, j] = cost, i - olds, j - news
    runs, i, j = [], len(old), len(new)
    while i or j:
        _, first_old, first_new = best[i, j]
        runs.append((slice(first_old, i), slice(first_new, j)))
        i, j = first_old, first_new
    return runs[::-1]


def _in_order(old: Sequence[Hashable], new: Sequence[Hashable]) -> Iterator[tuple[int, int]]:
    shorter = min(len(old), len(new))
    head = next((at for at in range(shorter) if old[at] != new[at]), shorter)
    tail = next((at for at in range(shorter - head) if old[~at] != new[~at]), shorter - head)
    yield from ((at, at) for at in range(head))
    middles = old[head : len(old) - tail], new[head : len(new) - tail]
    matcher = SequenceMatcher(None, *middles, autojunk=len(middles[1]) > _MAX_EXACT_ITEMS)
    for old_start, new_start, size in matcher.get_matching_blocks():
        yield from ((head + old_start + at, head + new_start + at) for at in range(size))
    yield from ((len(old) - at, len(new) - at) for at in range(tail, 0, -1))
