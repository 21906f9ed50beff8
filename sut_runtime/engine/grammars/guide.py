"""One sequence's place in its grammar, and the masks that follow from it."""

import math
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import Protocol

import numpy as np

from sut_kernels.spec import ModelSpec
from sut_kernels.state import MASK_BITS
from sut_runtime.engine.device.mirror import Ints
from sut_runtime.errors import GrammarError, SutError


class Matcher(Protocol):
    """A compiled grammar that has read some tokens. Any method may raise `GrammarError`."""

    def copy(self) -> "Matcher": ...

    def allowed(self) -> bytes:
        """Give the next token's mask. It has the end tokens just where the output may end."""

    def advance(self, token: int) -> None: ...

    def go_back(self, tokens: int) -> None: ...


Compile = Callable[[str], Matcher]


class Guide:
    """It follows the output, and proposals beyond that. An `index` counts the output's tokens.

    Once it has an `error`, it allows only the end tokens, and the sequence fails.
    """

    def __init__(self, compiled: Future[Matcher], spec: ModelSpec, min_tokens: int) -> None:
        self.compiled, self._min_tokens = compiled, min_tokens
        self._ends = spec.special_tokens.ends
        flags = np.zeros(math.ceil(spec.decoder.vocab_size / MASK_BITS) * MASK_BITS, bool)
        flags[list(self._ends)] = True
        self._only_ends = np.packbits(flags, bitorder="little").view(np.int32)
        self._matcher: Matcher | None = None
        self._path: list[int] = []  # the tokens that the matcher has read
        self._masks: dict[int, Ints] = {}  # by index, from `settled` on
        self.settled = 0  # how many of `_path` are the output's, and not just proposed
        self.has_choice = False  # The sequence waits for a row, and its next token is not forced.
        self.error: str | None = None

    def settle(self, tokens: list[int]) -> None:
        """Take in the output's tokens from `settled` on. The grammar must have been compiled."""
        if self._matcher is None:
            try:
                self._matcher = self.compiled.result().copy()
            except SutError as error:
                self.error = str(error)
        self._follow(self.settled, tokens)
        self.settled += len(tokens)
        self._masks = {index: mask for index, mask in self._masks.items() if index >= self.settled}

    def mask(self, index: int) -> Ints:
        if index not in self._masks and not self.error:
            assert self._matcher is not None
            try:
                self._go_back_to(index)
                mask = np.frombuffer(self._matcher.allowed(), np.int32)[: len(self._only_ends)]
            except GrammarError as error:
                self.error = str(error)
            else:
                if index + 1 < self._min_tokens and (others := mask & ~self._only_ends).any():
                    mask = others
                self._masks[index] = mask
        return self._only_ends if self.error else self._masks[index]

    def forced(self, index: int) -> int | None:
        """Give the token at `index`, if the grammar allows only one."""
        mask = self.mask(index)
        if np.count_nonzero(mask) != 1:
            return None
        word = int(mask.nonzero()[0][0])
        bits = int(mask[word]) % 2**MASK_BITS
        return word * MASK_BITS + bits.bit_length() - 1 if bits.bit_count() == 1 else None

    def propose(self, index: int, token: int) -> bool:
        """Go on as if `token` were at `index`, and say whether it is allowed there."""
        if not self.mask(index)[token // MASK_BITS] >> token % MASK_BITS & 1:
            return False
        if token not in self._ends:
            self._follow(index, [token])
        return True

    def _follow(self, first: int, tokens: Iterable[int]) -> None:
        if self.error:
            return
        assert self._matcher is not None
        try:
            for index, token in enumerate(tokens, first):
                if self._path[index : index + 1] != [token]:
                    self._go_back_to(index)
                    self._matcher.advance(token)
                    self._path.append(token)
        except GrammarError as error:
            self.error = str(error)

    def _go_back_to(self, index: int) -> None:
        if index < len(self._path):
            assert self._matcher is not None
            self._matcher.go_back(len(self._path) - index)
            del self._path[index:]
            self._masks = {at: mask for at, mask in self._masks.items() if at <= index}
