"""Attention over the paged cache.

A program takes one head of keys for one tile of rows (see `query_tiles`), with all the queries that
read it: those of each row's experts, or of a group of heads. It goes through the keys in blocks,
with an online softmax. Where a tile's keys are split, a second kernel joins the partial results.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from sut_kernels.spec import MAX_DISTANCE, RELATIVE_CENTRE, Attention, Relative
from sut_kernels.state import Rows
from sut_kernels.triton_backend.product import pipelined_range
from sut_kernels.triton_backend.query_tiles import CODE, MAX_SPLITS, SPLIT_KEYS, QueryTiles, Splits
from sut_kernels.triton_backend.selection import MIN_DOT, Selection, padded

_LONG_POSITIONS = 2048  # A model with fewer never has enough keys to split.
_WANTED_PROGRAMS = 512  # about four for each multiprocessor of a large GPU
_MANY_QUERIES = 4096  # for each head of keys; enough for the largest tiles to fill a GPU
_QUERY_BYTES, _KEY_BYTES = 32 * 1024, 8 * 1024  # of a block, so that all fit in shared memory
_MAX_PROGRAMS, _JOIN_PROGRAMS = 65535, 64  # for each head; each goes on to further work
_REACH, _CENTRE = tl.constexpr(MAX_DISTANCE), tl.constexpr(RELATIVE_CENTRE)
_LOG2_E = tl.constexpr(math.log2(math.e))  # Scores are in base 2, which the hardware raises.
_NO_PEAK = tl.constexpr(-1e30)  # It is finite, so that a query with no key in a split gets no NaN.


@dataclass(frozen=True)
class Keys:
    """One layer's keys and values, and what it adds for their positions."""

    entries: Tensor  # [entries, 2 * kv_width]: one layer of the cache
    relative: Tensor | None = None  # [129, attention width], in the dtype of `entries`
    score_bias: Tensor | None = None  # [heads, 2 * positions - 1] float32
    shaping: Tensor | None = None  # [heads, 3] float32


class _Block(NamedTuple):
    rows: int  # the most in a tile
    queries: int
    keys: int
    warps: int


class Attender:
    """A stack's self-attention or cross-attention. Call `plan`, and then `attend` in each layer."""

    def __init__(
        self,
        spec: Attention,
        rows: Rows,
        table: Tensor,  # [sequence slots, positions]: KV slots, or in cross-attention entries
        dtype: torch.dtype,
        *,
        causal: bool = False,
        loops: int = 1,  # entries in a KV slot
        slot_loops: Tensor | None = None,  # [KV slots]; None if a slot is one entry
    ) -> None:
        self._spec, self._rows, self._table, self._causal = spec, rows, table, causal
        self._loops, self._slot_loops = loops, slot_loops
        top_k = spec.routing.top_k if spec.routing else 1
        self._queries, self._row_heads = top_k * spec.group, top_k * spec.heads
        self._head_bytes = padded(spec.head_width) * dtype.itemsize
        self._wanted = max(_WANTED_PROGRAMS // spec.kv_heads, 1)  # programs for each head
        self._is_long = table.shape[1] >= _LONG_POSITIONS
        # Triton shares the stages among the loads that lead from the table to the keys. With two
        # for each, the next block of a long context arrives while this one is multiplied.
        self._stages = 1 + (2 if slot_loops is None else 3) * (2 if self._is_long else 1)
        self.tiles = QueryTiles(rows, table, causal=causal, by_loop=slot_loops is not None)
        self.splits, self._partials, self._log_totals = None, None, None
        if self._is_long and not spec.shaped:
            self.splits = Splits(rows, self._wanted, causal=causal)
            count = self.splits.most_partials(self._choose_block(len(rows.status), False).rows)
            self._log_totals = torch.empty(count, self._row_heads, device=table.device)
            self._partials = self._log_totals.new_empty(count, self._row_heads, spec.head_width)

    def plan(self, live: Selection, *, decoding: bool, tiled: bool) -> None:
        """The two hints change only the speed.

        If `decoding`, most rows are expected to be alone in their sequences. Unless `tiled`, all
        are, and a launch is saved by not looking for tiles.
        """
        self._live, self._block = live, self._choose_block(live.bound, decoding)
        self._tiled = tiled or self._is_long
        if self._tiled:
            self.tiles.find(live, self._block.rows)
        if self.splits is not None:
            self.splits.choose(live, self.tiles, self._queries)

    def attend(self, keys: Keys, queries: Tensor, out: Tensor) -> None:
        """`queries` and `out` are [pairs, attention width]."""
        spec, rows, live, block = self._spec, self._rows, self._live, self._block
        firsts, splits = self.tiles.firsts if self._tiled else None, self.splits
        count = self.tiles.count if self._tiled else live.count
        count, most = (splits.work.count, MAX_SPLITS) if splits else (count, 1)
        # Even an idle program takes time to start. So there are enough for full tiles and to keep
        # the GPU busy, and where there is more work each one takes several pieces of it.
        programs = min(triton.cdiv(live.bound, block.rows) + 2 * self._wanted, live.bound * most)
        sizes = {"HEAD_WIDTH": spec.head_width, "BLOCK_WIDTH": padded(spec.head_width)}
        _attention_kernel[(spec.kv_heads, min(programs, _MAX_PROGRAMS))](
            *(queries, out, keys.entries, self._table, self._slot_loops),
            *(keys.relative, keys.score_bias, keys.shaping),
            *(rows.seq_slot, rows.position, rows.loop, rows.source_length),
            *(live.rows, firsts, count),
            *((splits.work.rows, splits.by_tile) if splits else (None, None)),
            *(self._partials, self._log_totals),
            HEADS=spec.kv_heads,
            GROUP=spec.group,
            QUERIES=self._queries,
            SCALE=spec.scale,
            LOOPS=self._loops,
            POSITIONS=self._table.shape[1],
            CAUSAL=self._causal,
            BLOCK_QUERIES=block.queries,
            BLOCK_KEYS=block.keys,
            num_warps=block.warps,
            num_stages=self._stages,
            maxnreg=255,  # or ptxas spills a few values, to fit more programs on a multiprocessor
            **sizes,
        )
        if splits is not None:
            _join_kernel[(self._row_heads, min(live.bound, _JOIN_PROGRAMS))](
                *(self._partials, self._log_totals, out, live.rows, firsts),
                *(splits.joined.rows, splits.joined.count, splits.by_tile),
                BLOCK_SPLITS=MAX_SPLITS,
                **sizes,
            )

    def _choose_block(self, bound: int, decoding: bool) -> _Block:
        """Over long contexts even a lone row takes a large block, since it waits only for memory.

        Over short ones the time goes into starting programs, and more small ones run at once.
        """
        all_queries, width = bound * self._queries, padded(self._spec.head_width)
        if all_queries <= MIN_DOT or (decoding and not self._is_long):
            queries = MIN_DOT
        elif isinstance(self._spec.positions, Relative):
            queries = 32  # Each query also holds its score for every distance.
        else:
            queries = 128 if self._is_long and all_queries >= _MANY_QUERIES else 64
        queries = max(min(queries, _QUERY_BYTES // self._head_bytes), padded(self._queries))
        keys = max(min(64 if self._is_long else 32, _KEY_BYTES // self._head_bytes), MIN_DOT)
        is_small = queries == MIN_DOT and not self._is_long
        warps = max(queries // 16, width // 32, 2 if is_small else 4)
        warps = max(warps, queries * self._head_bytes // 4096)  # or wide float32 heads spill
        return _Block(queries // self._queries, queries, keys, min(warps, 8))


@triton.jit
def _attention_kernel(
    queries: tl.tensor,  # [rows, HEADS * QUERIES, HEAD_WIDTH]: by expert, and then by head
    out: tl.tensor,  # like queries
    entries: tl.tensor,  # [entries, 2 * HEADS * HEAD_WIDTH]
    table: tl.tensor,  # [seq_slots, POSITIONS]
    slot_loops: tl.tensor,  # [KV slots] or None
    relative: tl.tensor,  # [129, HEADS * HEAD_WIDTH] or None
    score_bias: tl.tensor,  # [HEADS, 2 * POSITIONS - 1] or None
    shaping: tl.tensor,  # [HEADS, 3] or None: shares of the identity, softmax and uniform
    row_seq_slot: tl.tensor,  # [rows], as are the next three
    row_position: tl.tensor,
    row_loop: tl.tensor,
    row_source_length: tl.tensor,
    selected: tl.tensor,
    firsts: tl.tensor,  # `QueryTiles.firsts`; or None, and each row is a tile
    work_count: tl.tensor,  # [1]: of the splits, or if `work` is None of the tiles
    work: tl.tensor,  # `Splits.work`; or None, as are the next three, if nothing is ever split
    by_tile: tl.tensor,  # `Splits.by_tile`
    partials: tl.tensor,  # [partial results, HEADS * QUERIES, HEAD_WIDTH] float32 out
    log_totals: tl.tensor,  # [partial results, HEADS * QUERIES] out: log2 of the sum of weights
    HEADS: tl.constexpr,  # of keys and values
    GROUP: tl.constexpr,
    QUERIES: tl.constexpr,  # of one row, for each head of keys
    HEAD_WIDTH: tl.constexpr,
    SCALE: tl.constexpr,
    LOOPS: tl.constexpr,
    POSITIONS: tl.constexpr,
    CAUSAL: tl.constexpr,
    BLOCK_QUERIES: tl.constexpr,
    BLOCK_WIDTH: tl.constexpr,
    BLOCK_KEYS: tl.constexpr,
) -> None:
    head, in_head = tl.program_id(0), tl.arange(0, BLOCK_WIDTH)[None, :]
    columns, inside = head * HEAD_WIDTH + in_head, in_head < HEAD_WIDTH
    member, number = tl.arange(0, BLOCK_QUERIES) // QUERIES, tl.arange(0, BLOCK_QUERIES) % QUERIES
    in_row = (number // GROUP * HEADS + head) * GROUP + number % GROUP
    # The last tiles go first, since a prompt's later rows have the most keys.
    index = tl.load(work_count) - 1 - tl.program_id(1)
    while index >= 0:
        tile = index
        if work is not None:
            code = tl.load(work + index)
            tile, split = code // CODE, code % CODE
        first, last = tile, tile
        if firsts is not None:
            first, last = tl.load(firsts + tile), tl.load(firsts + tile + 1) - 1
        # The block's spare queries repeat the last row, and are not stored.
        real = first + member <= last
        rows = tl.load(selected + tl.minimum(first + member, last))
        last_row = tl.load(selected + last)
        position, loop = tl.load(row_position + rows)[:, None], tl.load(row_loop + last_row)
        seq_slot_table = table + tl.load(row_seq_slot + last_row).to(tl.int64) * POSITIONS
        if CAUSAL:
            key_counts, end = position + 1, tl.load(row_position + last_row) + 1
        else:
            end = tl.load(row_source_length + last_row)
            key_counts = end
        start, splits = tl.zeros([], tl.int32), 1
        if work is not None:
            splits, first_partial = tl.load(by_tile + 2 * tile), tl.load(by_tile + 2 * tile + 1)
            share = tl.cdiv(end, splits * SPLIT_KEYS) * SPLIT_KEYS
            start, end = split * share, tl.minimum(end, (split + 1) * share)
        offsets = (rows.to(tl.int64) * (HEADS * QUERIES) + in_row)[:, None] * HEAD_WIDTH + in_head
        query = tl.load(queries + offsets, mask=inside, other=0.0)
        if relative is not None:
            vectors = relative + tl.arange(0, 2 * _CENTRE)[:, None] * (HEADS * HEAD_WIDTH) + columns
            by_distance = _scores(query, tl.load(vectors, mask=inside, other=0.0))

        peak = tl.full([BLOCK_QUERIES], _NO_PEAK, tl.float32)
        total = tl.zeros([BLOCK_QUERIES], tl.float32)
        mixed = tl.zeros([BLOCK_QUERIES, BLOCK_WIDTH], tl.float32)
        unscored = tl.zeros([BLOCK_QUERIES, BLOCK_WIDTH], tl.float32)  # what shaping adds
        for block in pipelined_range(start, end, BLOCK_KEYS):
            key_index = block + tl.arange(0, BLOCK_KEYS)
            # No key from `end` on is loaded: an entry that nobody has written may hold NaN.
            loaded = key_index < end
            entry = tl.load(seq_slot_table + key_index, mask=loaded, other=0)
            if slot_loops is not None:
                depth = tl.minimum(loop, tl.load(slot_loops + entry, mask=loaded, other=0))
                entry = entry * LOOPS + depth
            pointers = entries + entry.to(tl.int64)[:, None] * (2 * HEADS * HEAD_WIDTH) + columns
            mask = loaded[:, None] & inside
            keys = tl.load(pointers, mask=mask, other=0.0)
            values = tl.load(pointers + HEADS * HEAD_WIDTH, mask=mask, other=0.0)

            # A split ends with a whole block, so the keys that a query counts were all loaded.
            visible, distance = key_index[None, :] < key_counts, key_index[None, :] - position
            scores = _scores(query, keys)
            if relative is not None:
                nearest = tl.minimum(tl.maximum(distance, -_REACH), _REACH)
                scores += tl.gather(by_distance, nearest + _CENTRE, 1)
            scores *= SCALE * _LOG2_E
            if score_bias is not None:
                head_bias = score_bias + head * (2 * POSITIONS - 1) + POSITIONS - 1
                scores += tl.load(head_bias + distance, mask=loaded[None, :], other=0.0) * _LOG2_E
            scores = tl.where(visible, scores, float("-inf"))
            new_peak = tl.maximum(peak, tl.max(scores, 1))
            shrink, weights = tl.exp2(peak - new_peak), tl.exp2(scores - new_peak[:, None])
            peak, total = new_peak, total * shrink + tl.sum(weights, 1)
            mixed = _mix(weights, values, mixed * shrink[:, None])
            if shaping is not None:
                identity = tl.where(distance == 0, tl.load(shaping + 3 * head), 0.0)
                uniform = tl.where(visible, tl.load(shaping + 3 * head + 2) / key_counts, 0.0)
                unscored = _mix(identity - uniform, values, unscored)

        total = tl.maximum(total, 1e-30)  # It is 0 for a query with no key in this split.
        mixed /= total[:, None]
        if shaping is not None:
            mixed = tl.load(shaping + 3 * head + 1) * mixed + unscored
        if splits == 1:
            tl.store(out + offsets, mixed.to(out.dtype.element_ty), mask=real[:, None] & inside)
        elif work is not None:
            place = (first_partial + member * splits + split) * (HEADS * QUERIES) + in_row
            tl.store(log_totals + place, peak + tl.log2(total), mask=real)
            sums = partials + place[:, None] * HEAD_WIDTH + in_head
            tl.store(sums, mixed, mask=real[:, None] & inside)
        index -= tl.num_programs(1)


@triton.jit
def _scores(queries: tl.tensor, keys: tl.tensor) -> tl.tensor:
    return tl.dot(queries, tl.trans(keys), input_precision="ieee")


@triton.jit
def _mix(weights: tl.tensor, values: tl.tensor, total: tl.tensor) -> tl.tensor:
    return tl.dot(weights.to(values.dtype), values, total, input_precision="ieee")


@triton.jit
def _join_kernel(
    partials: tl.tensor,  # the first five are as in _attention_kernel
    log_totals: tl.tensor,
    out: tl.tensor,
    selected: tl.tensor,
    firsts: tl.tensor,
    joined: tl.tensor,  # `Splits.joined`
    joined_count: tl.tensor,
    by_tile: tl.tensor,
    HEAD_WIDTH: tl.constexpr,
    BLOCK_SPLITS: tl.constexpr,
    BLOCK_WIDTH: tl.constexpr,
) -> None:
    """A program takes one of a row's queries, and weighs its splits by their sums of weights."""
    in_row, row_heads = tl.program_id(0), tl.num_programs(0)
    split, in_head = tl.arange(0, BLOCK_SPLITS), tl.arange(0, BLOCK_WIDTH)
    index, count = tl.program_id(1), tl.load(joined_count)
    while index < count:
        code = tl.load(joined + index)
        tile, member = code // CODE, code % CODE
        splits, first_partial = tl.load(by_tile + 2 * tile), tl.load(by_tile + 2 * tile + 1)
        row = tl.load(selected + tl.load(firsts + tile) + member).to(tl.int64)
        places = (first_partial + member * splits + split) * row_heads + in_row
        logs = tl.load(log_totals + places, mask=split < splits, other=float("-inf"))
        mask = (split < splits)[:, None] & (in_head < HEAD_WIDTH)[None, :]
        parts = tl.load(partials + places[:, None] * HEAD_WIDTH + in_head, mask=mask, other=0.0)
        weights = tl.exp2(logs - tl.max(logs, 0))
        mixed = tl.sum(weights[:, None] * parts, 0) / tl.sum(weights, 0)
        offsets = (row * row_heads + in_row) * HEAD_WIDTH + in_head
        tl.store(out + offsets, mixed.to(out.dtype.element_ty), mask=in_head < HEAD_WIDTH)
        index += tl.num_programs(1)
