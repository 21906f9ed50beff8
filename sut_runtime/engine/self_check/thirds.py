"""A grammar that needs no tokenizer, with which the check tries the kernels' masks."""

import math

import numpy as np

from sut_kernels.state import MASK_BITS

_PERIOD = 3


def is_allowed(token: int, index: int) -> bool:
    """Each place in the output allows every third token, and the next place another third."""
    return (token + index) % _PERIOD == 0


class Thirds:
    """The `Matcher` for that rule. Its grammar is just the size of the vocabulary."""

    def __init__(self, grammar: str) -> None:
        self._grammar, self._index = grammar, 0

    def copy(self) -> "Thirds":
        twin = Thirds(self._grammar)
        twin._index = self._index
        return twin

    def allowed(self) -> bytes:
        flags = np.zeros(math.ceil(int(self._grammar) / MASK_BITS) * MASK_BITS, bool)
        flags[-self._index % _PERIOD :: _PERIOD] = True
        return np.packbits(flags, bitorder="little").tobytes()

    def advance(self, token: int) -> None:
        self._index += 1

    def go_back(self, tokens: int) -> None:
        self._index -= tokens
