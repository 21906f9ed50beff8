"""The cache manager's pool, in which a page is blank, held, or kept as a prefix for reuse."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from sut_runtime.engine.options import PAGE_TOKENS

# A page's key is the serial number of the page before it, followed by its tokens. A first page has
# its scope, negated, in place of that number, so no scope ever finds the prefixes of another.
_Key = tuple[int, ...]


@dataclass(slots=True)
class _Prefix:
    """A full page, named by all the tokens up to its end."""

    serial: int
    key: _Key
    page: int
    ready: bool  # Its keys and values have been written.


class PagePool:
    """A page that nobody holds counts as free. If it is a known prefix, it is given out last.

    The system backs a page with memory only once it is written. A translation's *tail*, the pages
    for output beyond twice the source's length, seldom is. So free tail pages are kept apart from
    the others, or in time every page would be written. A model that shares prefixes has no tails.
    """

    def __init__(self, count: int) -> None:
        self.count = count
        self._blank = list(reversed(range(count)))  # a stack, so that warm pages are reused
        self._tails: list[int] = []  # the same, for tails
        self._idle: dict[int, None] = {}  # known prefixes that nobody holds, the oldest first
        self._holders: dict[int, int] = {}  # how many sequences hold each prefix that is not idle
        self._by_key: dict[_Key, _Prefix] = {}
        self._by_page: dict[int, _Prefix] = {}
        self._serials = itertools.count(1)

    @property
    def free(self) -> int:
        return len(self._blank) + len(self._tails) + len(self._idle)

    def find(self, scope: int, tokens: list[int]) -> list[int] | None:
        """Return the pages of the longest known prefix, or None if some are not yet written."""
        pages, serial = [], -scope
        for page_tokens in _by_page(tokens):
            if (prefix := self._by_key.get((serial, *page_tokens))) is None:
                break
            if not prefix.ready:
                return None
            pages.append(prefix.page)
            serial = prefix.serial
        return pages

    def cost(self, found: list[int], count: int) -> int:
        """Count the free pages that `take` would use."""
        return count - sum(page in self._holders for page in found)

    def take(self, found: list[int], count: int, tail: int = 0) -> list[int]:
        """Hold `count` pages, starting with those from `find` and ending with the tail."""
        for page in found:
            self._idle.pop(page, None)
            self._holders[page] = self._holders.get(page, 0) + 1
        blank, tails, new = self._blank, self._tails, count - len(found) - tail
        if new > len(blank) or tail > len(tails):
            self._restock(new, tail)
        pages = found + blank[: -new - 1 : -1] + tails[: -tail - 1 : -1]
        del blank[len(blank) - new :], tails[len(tails) - tail :]
        return pages

    def name(self, scope: int, pages: list[int], tokens: list[int], *, ready: bool) -> None:
        """Record that a sequence's first pages hold these tokens, or soon will if not `ready`."""
        serial = -scope
        for page, page_tokens in zip(pages, _by_page(tokens), strict=False):
            if (prefix := self._by_key.get(key := (serial, *page_tokens))) is None:
                if page in self._by_page:  # It is named after a page that is no longer known.
                    return
                prefix = _Prefix(next(self._serials), key, page, ready)
                self._by_key[key] = self._by_page[page] = prefix
                self._holders[page] = 1
            prefix.ready |= ready and prefix.page == page
            serial = prefix.serial

    def release(self, pages: list[int], tail: int = 0) -> None:
        if not self._holders:
            self._tails += pages[: -tail - 1 : -1]
            self._blank += pages[-tail - 1 :: -1]
            return
        for page in reversed(pages):  # A prefix then loses its last pages first.
            if page not in self._holders:
                self._blank.append(page)
            elif self._holders[page] > 1:
                self._holders[page] -= 1
            else:
                del self._holders[page]
                if self._by_page[page].ready:
                    self._idle[page] = None
                else:
                    self._forget(page)
                    self._blank.append(page)

    def _restock(self, new: int, tail: int) -> None:
        """Make the two stacks hold `new` and `tail` pages, giving up idle prefixes if need be.

        The short stack also takes half of the other's surplus, so that this is seldom needed.
        """
        blank, tails = self._blank, self._tails
        missing = max(new + tail - len(blank) - len(tails), 0)
        for page in list(itertools.islice(self._idle, missing)):
            del self._idle[page]
            self._forget(page)
            blank.append(page)
        short, other, wanted = (blank, tails, new) if new > len(blank) else (tails, blank, tail)
        moved = (len(blank) + len(tails) - new - tail) // 2 + wanted - len(short)
        short[:0] = reversed(other[:moved])
        del other[:moved]

    def _forget(self, page: int) -> None:
        del self._by_key[self._by_page.pop(page).key]


def _by_page(tokens: list[int]) -> Iterator[tuple[int, ...]]:
    """Split the tokens into full pages, and drop what is left over."""
    return zip(*[iter(tokens)] * PAGE_TOKENS, strict=False)
