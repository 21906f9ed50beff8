"""The cache's pages: free, held by sequences, or kept for a prompt that starts the same way."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from sut_runtime.engine.options import PAGE_TOKENS

# The serial number of the page before it, and then its own tokens. A first page has its scope,
# negated, in place of that number, so no prefix of one scope is ever found from another.
_Key = tuple[int, ...]


@dataclass(slots=True)
class _Prefix:
    """A full page, named by all the tokens up to its end."""

    serial: int
    key: _Key
    page: int
    ready: bool  # its entries have been written


class PagePool:
    """A page that nobody holds counts as free. If it is a known prefix, it is given out last.

    Memory is only taken once it is written, and a sequence's last pages seldom are. These are
    its *tail*. Free pages of tails are kept apart, or in time every page would have been written.
    A model that shares prefixes has no tails.
    """

    def __init__(self, count: int) -> None:
        self.count = count
        self._blank = list(reversed(range(count)))  # a stack: reused pages are warm
        self._tails: list[int] = []  # the same, for tails
        self._idle: dict[int, None] = {}  # known prefixes that nobody holds, the oldest first
        self._holders: dict[int, int] = {}  # of each known prefix that has any
        self._by_key: dict[_Key, _Prefix] = {}
        self._by_page: dict[int, _Prefix] = {}
        self._serials = itertools.count(1)

    @property
    def free(self) -> int:
        return len(self._blank) + len(self._tails) + len(self._idle)

    def find(self, scope: int, tokens: list[int]) -> list[int] | None:
        """The pages of the longest known start of `tokens`; None if some are not yet written."""
        pages, serial = [], -scope
        for own in _by_page(tokens):
            if (prefix := self._by_key.get((serial, *own))) is None:
                break
            if not prefix.ready:
                return None
            pages.append(prefix.page)
            serial = prefix.serial
        return pages

    def cost(self, found: list[int], count: int) -> int:
        """The free pages that `take` would use."""
        return count - sum(page in self._holders for page in found)

    def take(self, found: list[int], count: int, tail: int = 0) -> list[int]:
        """`count` pages, which start with those that `find` gave. The last few are its `tail`."""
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
        """Make known that the first of a sequence's pages hold these tokens, or soon will."""
        serial = -scope
        for page, own in zip(pages, _by_page(tokens), strict=False):
            if (prefix := self._by_key.get(key := (serial, *own))) is None:
                if page in self._by_page:  # under a page that has since been given out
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
        for page in reversed(pages):  # so that a prefix loses its last pages first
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

        The short one takes from the bottom of the other, and half of what is over, so this is rare.
        """
        blank, tails = self._blank, self._tails
        for page in list(
            itertools.islice(self._idle, max(new + tail - len(blank) - len(tails), 0))
        ):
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
    """Only full pages."""
    return zip(*[iter(tokens)] * PAGE_TOKENS, strict=False)
