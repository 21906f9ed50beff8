"""A grammar for testing the engine, which needs no tokenizer, and its rule for any output."""

import random

import numpy as np

from sut_runtime.errors import GrammarError


def allowed_after(spec, grammar, ids):
    """A seeded function of the output: runs of forced tokens, small choices and large ones.

    The grammar `N SEED` may end after 4 tokens, and must end after N.
    """
    size, special = spec.decoder.vocab_size, spec.special_tokens
    longest, seed = map(int, grammar.split())
    if len(ids) == longest:
        return set(special.ends)
    rng = random.Random(repr((seed, ids)))
    count = 1 if (len(ids) + seed) % 7 < 3 else rng.choice([2, size // 2, size - 6])
    allowed = set(rng.sample(sorted({*range(size)} - special.ids), count))
    return allowed | {*special.ends} if count > 1 and len(ids) > 3 else allowed


class RandomMatcher:
    def __init__(self, spec, grammar, fails_at=None):
        self._spec, self._grammar, self._fails_at, self._ids = spec, grammar, fails_at, []

    def copy(self):
        return RandomMatcher(self._spec, self._grammar, self._fails_at)

    def allowed(self):
        if len(self._ids) == self._fails_at:
            raise GrammarError("too complex")
        flags = np.zeros(-(-self._spec.decoder.vocab_size // 32) * 32, bool)
        flags[[*allowed_after(self._spec, self._grammar, self._ids)]] = True
        return np.packbits(flags, bitorder="little").tobytes()

    def advance(self, token):
        assert token in allowed_after(self._spec, self._grammar, self._ids)
        self._ids.append(token)

    def go_back(self, tokens):
        del self._ids[-tokens:]
