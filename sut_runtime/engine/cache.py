"""Which pages of the KV cache each sequence holds: reserving, reusing prefixes, and growing."""

import functools

from sut_kernels.spec import ModelSpec
from sut_runtime.engine.messages import Sampling, Sequence
from sut_runtime.engine.options import PAGE_TOKENS, pages_needed
from sut_runtime.engine.pages import PagePool

GROWTH_PAGES = 32  # how many pages at a time a sequence that shares the cache gets for its output


class CacheManager:
    """A sequence reserves every page that it may need at once, unless it `shares_cache`."""

    def __init__(self, spec: ModelSpec, pages: int) -> None:
        self._spec, self._pool, self.pages = spec, PagePool(pages), pages
        self.pages_needed = functools.partial(pages_needed, spec=spec)
        self._held: dict[int, tuple[list[int], int]] = {}  # by id: pages, and the tail's length
        self.low_priority_pages = 0  # how many are held by low-priority sequences

    @property
    def free(self) -> int:
        return self._pool.free

    def look_up(self, sequence: Sequence) -> tuple[list[int], int, int] | None:
        """Return the pages that it can reuse, how many it starts with, and how many that leaves.

        Return None while another sequence is still computing keys that this one could reuse.
        """
        count = self.pages_needed(sequence)
        if not sequence.shares_cache:
            return [], count, self._pool.free - count
        if (reused := self._pool.find(sequence.cache_scope, self._reusable_ids(sequence))) is None:
            return None
        if isinstance(sequence.search, Sampling):
            count = min(count, sequence.known_tokens // PAGE_TOKENS + 1 + GROWTH_PAGES)
        return reused, count, self._pool.free - self._pool.cost(reused, count)

    def reserve(self, sequence: Sequence, reused: list[int], count: int) -> list[int]:
        tail = (sequence.max_tokens - sequence.likely_tokens) * sequence.seq_slots // PAGE_TOKENS
        pages = self._pool.take(reused, count, tail)
        self._held[sequence.id] = pages, tail
        self.low_priority_pages += count * sequence.low_priority
        if sequence.shares_cache and sequence.max_steps is None:
            # Others that start the same way will wait for these keys instead of computing them too.
            prompt = self._reusable_ids(sequence)[: len(sequence.prompt_ids)]
            self._pool.name(sequence.cache_scope, pages, prompt, ready=False)
        return pages

    def grow(self, sequence: Sequence, keep_free: int) -> list[int]:
        """Return the sequence's new pages, which are none if the cache is full."""
        pages, tail = self._held[sequence.id]
        wanted = min(self.pages_needed(sequence) - len(pages), GROWTH_PAGES)
        new = self._pool.take([], min(wanted, max(self.free - keep_free, 0)))
        self._held[sequence.id] = pages + new, tail
        self.low_priority_pages += len(new) * sequence.low_priority
        return new

    def share(self, sequence: Sequence, tokens: list[int]) -> None:
        """Let later sequences reuse the keys of these tokens, with which this one starts."""
        self._pool.name(sequence.cache_scope, self._held[sequence.id][0], tokens, ready=True)

    def release(self, sequence: Sequence) -> None:
        pages, tail = self._held.pop(sequence.id)
        self.low_priority_pages -= len(pages) * sequence.low_priority
        self._pool.release(pages, tail)

    def _reusable_ids(self, sequence: Sequence) -> list[int]:
        """Return the inputs that need not run if their keys are already in the cache."""
        if sequence.trace:  # The cache holds no traces.
            return []
        known = sequence.known_ids(self._spec.special_tokens.start)[:-1]
        # In a model that halts, an output's keys differ from those of the same tokens in a prompt.
        return known[: len(sequence.prompt_ids)] if self._spec.halts else known
