"""The pool of pages, with no prefixes. Those are tested through chat."""

import random

import pytest

from sut_runtime.engine.pages import PagePool


def churn(pool, rng, sizes, most_held):
    """Takes and releases at random. Gives each sequence's pages with the length of its tail."""
    held = []
    for _ in range(2000):
        count, tail = sizes(rng)
        while held and (len(held) >= most_held or count > pool.free):
            pool.release(*held.pop(rng.randrange(len(held))))
        held.append((pool.take([], count, tail), tail))
        pages = [page for own, _ in held for page in own]
        assert len(held[-1][0]) == count
        assert len(set(pages)) == len(pages) == pool.count - pool.free
        yield held[-1]


@pytest.mark.parametrize("size", [12, 40])
def test_every_page_can_be_had_whatever_the_tails(size):
    def sizes(rng):
        count = rng.randint(1, 12)
        return count, rng.choice([0, count - 1, rng.randrange(count)])

    taken = churn(PagePool(size), random.Random(0), sizes, most_held=size)
    assert {page for pages, _ in taken for page in pages} == set(range(size))


def test_pages_of_tails_stay_unwritten_while_there_is_room():
    def sizes(rng):
        return rng.randint(8, 12), rng.randint(3, 6)

    taken = list(churn(PagePool(1000), random.Random(0), sizes, most_held=10))
    written = {page for pages, tail in taken for page in pages[:-tail]}
    tails = {page for pages, tail in taken for page in pages[-tail:]}
    assert max(written) < 10 * 9 < min(tails)
