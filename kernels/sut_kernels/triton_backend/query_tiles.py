"""Sorts attention's live rows into tiles that share keys, and splits long ranges of keys.

A *tile* is a stretch of the list of live rows whose rows read the same keys: those of a prompt, of
a source, of a draft that is being verified, or in cross-attention of a beam. Tiles also end at each
multiple of their greatest size. With a size of 4, rows of the sequences `a b c c c c c d` give

    firsts = [0, 1, 2, 4, 7, 8]

Where the tiles are too few to fill a GPU, their keys are *split*, and each split has a program of
its own. All this is decided on the device, once in a tick, and serves every layer.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from sut_kernels.state import Rows
from sut_kernels.triton_backend.selection import Selection, append

MAX_SPLITS = 32
SPLIT_KEYS = tl.constexpr(128)  # A split has a multiple of this many keys.
CODE = tl.constexpr(128)  # A tile's split or row number n is listed as `tile * CODE + n`.
# Partial results cost memory traffic too, so a split takes SPLIT_KEYS for each this many queries.
_QUERIES_PER_STRETCH = tl.constexpr(16)
_BLOCK = 512


class QueryTiles:
    def __init__(self, rows: Rows, table: Tensor, *, causal: bool, by_loop: bool) -> None:
        """If `by_loop`, rows in different loops read different entries for the same token."""
        self._rows, self._table, self._causal, self._by_loop = rows, table, causal, by_loop
        # Where each tile starts in the list of live rows, and then where the last one ends.
        self.firsts, self.count = table.new_zeros(len(rows.status) + 1), table.new_zeros(1)

    def find(self, live: Selection, tile_rows: int) -> None:
        rows = self._rows
        _tiles_kernel[(1,)](
            *(live.rows, live.count, rows.seq_slot, rows.position, self._table),
            *(rows.loop if self._by_loop else None, self.firsts, self.count, tile_rows),
            POSITIONS=self._table.shape[1],
            CAUSAL=self._causal,
            BLOCK=_BLOCK,
        )


class Splits:
    """Spreads the tiles' keys over about `wanted` splits, in proportion to their numbers.

    Tiles of one row have `wanted` splits to themselves, and the larger tiles as many again. So a
    prompt changes nothing for the rows that decode beside it.
    """

    def __init__(self, rows: Rows, wanted: int, *, causal: bool) -> None:
        self._rows, self.wanted, self._causal = rows, wanted, causal
        capacity, device = len(rows.status), rows.status.device
        # By tile: its number of splits, and if that is over 1, the first of its partial results.
        self.by_tile = torch.zeros(capacity, 2, dtype=torch.int32, device=device)
        self.work = Selection.empty(capacity + 2 * wanted, device)  # the code of every split
        self.joined = Selection.empty(capacity, device)  # the code of each row of a split tile

    def most_partials(self, tile_rows: int) -> int:
        """Each row of a split tile has a partial result for each split.

        A tile is split only if it has more than one share of the keys, so rounding its splits up
        less than doubles them.
        """
        return 2 * self.wanted * (1 + tile_rows)

    def choose(self, live: Selection, tiles: QueryTiles, queries: int) -> None:
        """`queries` is how many a row has for each head of keys."""
        _splits_kernel[(1,)](
            *(live.rows, self._rows.position if self._causal else self._rows.source_length),
            *(tiles.firsts, tiles.count, self.by_tile),
            *(self.work.rows, self.work.count, self.joined.rows, self.joined.count),
            CAUSAL=self._causal,
            QUERIES=queries,
            WANTED=self.wanted,
            MAX_SPLITS=MAX_SPLITS,
            BLOCK=_BLOCK,
        )


@triton.jit(do_not_specialize=["tile_rows"])
def _tiles_kernel(
    selected: tl.tensor,
    selected_count: tl.tensor,
    seq_slot: tl.tensor,  # [rows], as is the next
    position: tl.tensor,
    table: tl.tensor,  # [seq_slots, POSITIONS]
    loop: tl.tensor,  # [rows] or None
    firsts: tl.tensor,  # [rows + 1] out
    tile_count: tl.tensor,  # [1] out
    tile_rows: tl.tensor,
    POSITIONS: tl.constexpr,
    CAUSAL: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    count = tl.load(selected_count)
    tiles = tl.zeros([], tl.int32)
    start = tl.zeros([], tl.int32)
    while start < count:
        index = start + tl.arange(0, BLOCK)
        inner = (index < count) & (index % tile_rows != 0)
        row = tl.load(selected + index, mask=inner, other=0)
        before = tl.load(selected + index - 1, mask=inner, other=0)
        ours, theirs = tl.load(seq_slot + row), tl.load(seq_slot + before)
        if CAUSAL:  # Positions rise, so that a tile's last row sees all of its keys.
            follows = (ours == theirs) & (tl.load(position + row) > tl.load(position + before))
        else:  # A source is known by its first key, which a beam's sequence slots share.
            ours = tl.load(table + ours.to(tl.int64) * POSITIONS, mask=inner, other=0)
            theirs = tl.load(table + theirs.to(tl.int64) * POSITIONS, mask=inner, other=0)
            follows = ours == theirs
        if loop is not None:
            follows &= tl.load(loop + row) == tl.load(loop + before)
        tiles = append(firsts, tiles, index, (index < count) & ~(inner & follows))
        start += BLOCK
    tl.store(firsts + tiles, count)
    tl.store(tile_count, tiles)


@triton.jit
def _measure(
    tiles: tl.tensor,
    real: tl.tensor,
    firsts: tl.tensor,
    selected: tl.tensor,
    key_limits: tl.tensor,
    CAUSAL: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """Returns each tile's rows, and its keys in stretches of SPLIT_KEYS. Both are 0 if not real."""
    end = tl.load(firsts + tiles + 1, mask=real, other=0)
    keys = tl.load(key_limits + tl.load(selected + end - 1, mask=real, other=0))
    if CAUSAL:
        keys += 1
    rows = end - tl.load(firsts + tiles, mask=real, other=0)
    return rows, tl.where(real, tl.cdiv(keys, SPLIT_KEYS), 0)


@triton.jit
def _list_codes(
    codes: tl.tensor, total: tl.tensor, tiles: tl.tensor, counts: tl.tensor
) -> tl.tensor:
    """Appends `counts` codes for each tile, and returns the list's new length."""
    places = codes + total + tl.cumsum(counts, 0) - counts
    number, most = tl.zeros([], tl.int32), tl.max(counts, 0)
    while number < most:
        tl.store(places + number, tiles * CODE + number, mask=number < counts)
        number += 1
    return total + tl.sum(counts, 0)


@triton.jit
def _splits_kernel(
    selected: tl.tensor,
    key_limits: tl.tensor,  # [rows]: positions if CAUSAL, and otherwise the lengths of sources
    firsts: tl.tensor,
    tile_count: tl.tensor,
    by_tile: tl.tensor,  # out, as are the next four: the fields of `Splits`
    work: tl.tensor,
    work_count: tl.tensor,
    joined: tl.tensor,
    joined_count: tl.tensor,
    CAUSAL: tl.constexpr,
    QUERIES: tl.constexpr,
    WANTED: tl.constexpr,
    MAX_SPLITS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    count = tl.load(tile_count)
    zero = tl.zeros([], tl.int32)
    start, lone_stretches, other_stretches = zero, zero, zero
    while start < count:
        tiles = start + tl.arange(0, BLOCK)
        rows, stretches = _measure(tiles, tiles < count, firsts, selected, key_limits, CAUSAL)
        lone_stretches += tl.sum(tl.where(rows == 1, stretches, 0), 0)
        other_stretches += tl.sum(tl.where(rows == 1, 0, stretches), 0)
        start += BLOCK

    start, partials, all_splits, all_joined = zero, zero, zero, zero
    while start < count:
        tiles = start + tl.arange(0, BLOCK)
        rows, stretches = _measure(tiles, tiles < count, firsts, selected, key_limits, CAUSAL)
        share = tl.cdiv(tl.where(rows == 1, lone_stretches, other_stretches), WANTED)
        share = tl.maximum(share, tl.cdiv(stretches, MAX_SPLITS))
        share = tl.maximum(share, tl.maximum(rows * QUERIES // _QUERIES_PER_STRETCH, 1))
        splits = tl.cdiv(stretches, share)
        split_rows = tl.where(splits > 1, rows, 0)
        sizes = split_rows * splits
        tl.store(by_tile + 2 * tiles, splits, mask=tiles < count)
        tl.store(by_tile + 2 * tiles + 1, partials + tl.cumsum(sizes, 0) - sizes, tiles < count)
        partials += tl.sum(sizes, 0)
        all_splits = _list_codes(work, all_splits, tiles, splits)
        all_joined = _list_codes(joined, all_joined, tiles, split_rows)
        start += BLOCK
    tl.store(work_count, all_splits)
    tl.store(joined_count, all_joined)
