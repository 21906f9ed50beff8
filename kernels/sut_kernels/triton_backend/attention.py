"""Attention over the paged cache.

A program takes one head of keys for one row, with all the queries that read it: those of the row's
experts, or of a group of heads. Where the rows are too few to fill a GPU, a long range of keys is
*split* among several programs, and a second kernel joins their partial sums.
"""

from dataclasses import dataclass

import torch
import triton
import triton.language as tl
from torch import Tensor

from sut_kernels.spec import MAX_DISTANCE, RELATIVE_CENTRE, Attention
from sut_kernels.state import Rows
from sut_kernels.triton_backend.selection import Selection, padded, row_block, selected_rows

_BLOCK_KEYS, _WARPS = 32, 2
_SPLIT_FROM_POSITIONS = 2048  # a model with fewer never has enough keys
_WANTED_PROGRAMS, _MAX_SPLITS = 1024, 32
_SPLIT_KEYS = tl.constexpr(128)  # a split has a multiple of this many


@dataclass(frozen=True, kw_only=True)
class Keys:
    """Where one sublayer finds its keys and values, and what it adds for their positions."""

    entries: Tensor  # [entries, 2 * kv_width]: one layer of the cache
    table: Tensor  # [sequence slots, positions]: KV slots, or in cross-attention entries
    causal: bool = False
    loops: int = 1  # entries in a KV slot
    slot_loops: Tensor | None = None  # [KV slots]; None if the table lists entries
    relative: Tensor | None = None  # [129, attention width] float32
    score_bias: Tensor | None = None  # [heads, 2 * positions - 1] float32
    shaping: Tensor | None = None  # [heads, 3] float32


def make_partials(spec: Attention, device: torch.device) -> Tensor:
    """Allocates each split program's result: sums of values, peak score and total weight."""
    queries = spec.group * (spec.routing.top_k if spec.routing else 1)
    return torch.empty(_WANTED_PROGRAMS * queries, spec.head_width + 2, device=device)


def attend(
    spec: Attention,
    keys: Keys,
    rows: Rows,
    live: Selection,
    queries: Tensor,  # [pairs, attention width]
    out: Tensor,  # like queries
    partials: Tensor,
) -> None:
    top_k = spec.routing.top_k if spec.routing else 1
    splits = 1
    if keys.table.shape[1] >= _SPLIT_FROM_POSITIONS and not spec.shaped:
        splits = max(1, min(_WANTED_PROGRAMS // (live.bound * spec.kv_heads), _MAX_SPLITS))
    sizes = {
        "HEADS": spec.kv_heads,
        "GROUP": spec.group,
        "HEAD_WIDTH": spec.head_width,
        "TOP_K": top_k,
        "BLOCK_WIDTH": padded(spec.head_width),
    }
    _attention_kernel[(live.bound, spec.kv_heads, splits)](
        *(queries, out, partials if splits > 1 else None),
        *(keys.entries, keys.table, keys.slot_loops, keys.relative, keys.score_bias, keys.shaping),
        *(live.rows, live.count, rows.seq_slot, rows.position, rows.loop, rows.source_length),
        SCALE=spec.scale,
        LOOPS=keys.loops,
        POSITIONS=keys.table.shape[1],
        CAUSAL=keys.causal,
        REACH=MAX_DISTANCE,
        CENTRE=RELATIVE_CENTRE,
        BLOCK_QUERIES=padded(top_k * spec.group),
        BLOCK_KEYS=_BLOCK_KEYS,
        num_warps=max(_WARPS, padded(spec.head_width) // 32),
        maxnreg=255,  # or ptxas spills a few values, to fit more programs on a multiprocessor
        **sizes,
    )
    if splits > 1:
        _join_kernel[(live.bound, spec.kv_heads, top_k * spec.group)](
            *(partials, out, live.rows, live.count, splits), BLOCK_SPLITS=_MAX_SPLITS, **sizes
        )


def copy_values(x: Tensor, rows: Selection, entries: Tensor, targets: Tensor) -> None:
    """With no value projection, x[row] is the second half of entries[targets[row]]."""
    width = x.shape[1]
    _values_kernel[(triton.cdiv(rows.bound, row_block(width)),)](
        *(x, entries, targets, rows.rows, rows.count),
        WIDTH=width,
        BLOCK_ROWS=row_block(width),
        BLOCK_WIDTH=padded(width),
    )


@triton.jit
def _values_kernel(
    x: tl.tensor,  # [rows, WIDTH]
    entries: tl.tensor,  # [entries, 2 * WIDTH]
    targets: tl.tensor,  # [rows]
    selected: tl.tensor,
    selected_count: tl.tensor,
    WIDTH: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_WIDTH: tl.constexpr,
) -> None:
    rows, real = selected_rows(selected, tl.load(selected_count), BLOCK_ROWS)
    columns = tl.arange(0, BLOCK_WIDTH)[None, :]
    mask = real[:, None] & (columns < WIDTH)
    entry = tl.load(targets + rows, mask=real, other=0).to(tl.int64)[:, None]
    values = tl.load(x + rows[:, None] * WIDTH + columns, mask=mask, other=0.0)
    tl.store(entries + entry * (2 * WIDTH) + WIDTH + columns, values, mask=mask)


@triton.jit
def _query_offsets(
    row: tl.tensor,
    number: tl.tensor,  # among the queries of this row that read this program's head of keys
    HEADS: tl.constexpr,
    GROUP: tl.constexpr,
    HEAD_WIDTH: tl.constexpr,
    TOP_K: tl.constexpr,
) -> tl.tensor:
    pair, head = row * TOP_K + number // GROUP, tl.program_id(1) * GROUP + number % GROUP
    return (pair * (HEADS * GROUP) + head) * HEAD_WIDTH


@triton.jit
def _attention_kernel(
    queries: tl.tensor,  # [pairs, HEADS * GROUP * HEAD_WIDTH]
    out: tl.tensor,  # like queries
    partials: tl.tensor,  # [programs, TOP_K * GROUP, HEAD_WIDTH + 2], or None if nothing is split
    entries: tl.tensor,  # [entries, 2 * HEADS * HEAD_WIDTH]
    table: tl.tensor,  # [seq_slots, POSITIONS]
    slot_loops: tl.tensor,  # [KV slots] or None
    relative: tl.tensor,  # [129, HEADS * HEAD_WIDTH] or None
    score_bias: tl.tensor,  # [HEADS, 2 * POSITIONS - 1] or None
    shaping: tl.tensor,  # [HEADS, 3] or None: shares of the identity, softmax and uniform
    selected: tl.tensor,
    selected_count: tl.tensor,
    row_seq_slot: tl.tensor,  # [rows], as are the next three
    row_position: tl.tensor,
    row_loop: tl.tensor,
    row_source_length: tl.tensor,
    HEADS: tl.constexpr,  # of keys and values
    GROUP: tl.constexpr,
    HEAD_WIDTH: tl.constexpr,
    SCALE: tl.constexpr,
    TOP_K: tl.constexpr,
    LOOPS: tl.constexpr,
    POSITIONS: tl.constexpr,
    CAUSAL: tl.constexpr,
    REACH: tl.constexpr,
    CENTRE: tl.constexpr,
    BLOCK_QUERIES: tl.constexpr,
    BLOCK_WIDTH: tl.constexpr,
    BLOCK_KEYS: tl.constexpr,
) -> None:
    if tl.program_id(0) >= tl.load(selected_count):
        return
    row = tl.load(selected + tl.program_id(0)).to(tl.int64)
    position = tl.load(row_position + row)
    loop = tl.load(row_loop + row)
    key_count = position + 1 if CAUSAL else tl.load(row_source_length + row)
    seq_slot_table = table + tl.load(row_seq_slot + row).to(tl.int64) * POSITIONS

    in_head = tl.arange(0, BLOCK_WIDTH)[None, :]
    columns = tl.program_id(1) * HEAD_WIDTH + in_head
    choices = tl.arange(0, BLOCK_QUERIES)[:, None]
    pair_offsets = _query_offsets(row, choices, HEADS, GROUP, HEAD_WIDTH, TOP_K) + in_head
    pair_mask = (choices < TOP_K * GROUP) & (in_head < HEAD_WIDTH)
    query = tl.load(queries + pair_offsets, mask=pair_mask, other=0.0)

    peak = tl.full([BLOCK_QUERIES], float("-inf"), tl.float32)
    total = tl.zeros([BLOCK_QUERIES], tl.float32)
    mixed = tl.zeros([BLOCK_QUERIES, BLOCK_WIDTH], tl.float32)
    unscored = tl.zeros([BLOCK_WIDTH], tl.float32)  # what shaping adds
    start = tl.zeros([], tl.int32)
    if partials is not None:
        share = tl.cdiv(key_count, tl.num_programs(2) * _SPLIT_KEYS) * _SPLIT_KEYS
        start = tl.program_id(2) * share
        key_count = tl.minimum(key_count, start + share)
    while start < key_count:
        key_index = start + tl.arange(0, BLOCK_KEYS)
        visible = key_index < key_count
        entry = tl.load(seq_slot_table + key_index, mask=visible, other=0).to(tl.int64)
        if slot_loops is not None:
            depth = tl.minimum(loop, tl.load(slot_loops + entry, mask=visible, other=0))
            entry = entry * LOOPS + depth
        key_mask = visible[:, None] & (in_head < HEAD_WIDTH)
        key_pointers = entries + entry[:, None] * (2 * HEADS * HEAD_WIDTH) + columns
        keys = tl.load(key_pointers, mask=key_mask, other=0.0)
        values = tl.load(key_pointers + HEADS * HEAD_WIDTH, mask=key_mask, other=0.0)
        if relative is not None:
            distance = tl.minimum(tl.maximum(key_index - position, -REACH), REACH) + CENTRE
            by_distance = relative + distance[:, None] * (HEADS * HEAD_WIDTH) + columns
            keys = (keys + tl.load(by_distance, mask=key_mask, other=0.0)).to(values.dtype)
        scores = tl.dot(query, tl.trans(keys), input_precision="ieee") * SCALE
        if score_bias is not None:
            head_bias = score_bias + tl.program_id(1) * (2 * POSITIONS - 1) + POSITIONS - 1
            scores += tl.load(head_bias + (key_index - position), mask=visible, other=0.0)[None, :]
        scores = tl.where(visible[None, :], scores, float("-inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        shrink = tl.exp(peak - new_peak)
        weights = tl.exp(scores - new_peak[:, None])
        total = total * shrink + tl.sum(weights, 1)
        mixed = tl.dot(
            weights.to(values.dtype), values, mixed * shrink[:, None], input_precision="ieee"
        )
        if shaping is not None:
            shares = shaping + 3 * tl.program_id(1)
            identity = tl.where(key_index == position, tl.load(shares), 0.0)
            unscored += tl.sum((identity - tl.load(shares + 2) / key_count)[:, None] * values, 0)
        peak = new_peak
        start += BLOCK_KEYS
    if partials is None:
        result = mixed / total[:, None]
        if shaping is not None:
            result = tl.load(shaping + 3 * tl.program_id(1) + 1) * result + unscored[None, :]
        tl.store(out + pair_offsets, result.to(out.dtype.element_ty), mask=pair_mask)
    else:
        program = (tl.program_id(0) * HEADS + tl.program_id(1)) * tl.num_programs(2)
        place = (program + tl.program_id(2)) * TOP_K * GROUP + choices
        sums = partials + place * (HEAD_WIDTH + 2)
        tl.store(sums + in_head, mixed, mask=pair_mask)
        tl.store(sums + HEAD_WIDTH, peak[:, None], mask=choices < TOP_K * GROUP)
        tl.store(sums + HEAD_WIDTH + 1, total[:, None], mask=choices < TOP_K * GROUP)


@triton.jit(do_not_specialize=["splits"])
def _join_kernel(
    partials: tl.tensor,  # as in _attention_kernel; a program takes one query
    out: tl.tensor,
    selected: tl.tensor,
    selected_count: tl.tensor,
    splits: tl.tensor,
    HEADS: tl.constexpr,
    GROUP: tl.constexpr,
    HEAD_WIDTH: tl.constexpr,
    TOP_K: tl.constexpr,
    BLOCK_SPLITS: tl.constexpr,
    BLOCK_WIDTH: tl.constexpr,
) -> None:
    if tl.program_id(0) >= tl.load(selected_count):
        return
    row, number = tl.load(selected + tl.program_id(0)).to(tl.int64), tl.program_id(2)
    split, in_head = tl.arange(0, BLOCK_SPLITS), tl.arange(0, BLOCK_WIDTH)
    programs = (tl.program_id(0) * HEADS + tl.program_id(1)) * splits + split
    sums = partials + (programs * TOP_K * GROUP + number) * (HEAD_WIDTH + 2)
    # A split with no keys has a peak of -inf, and so no weight.
    peaks = tl.load(sums + HEAD_WIDTH, mask=split < splits, other=float("-inf"))
    weights = tl.exp(peaks - tl.max(peaks, 0))
    total = tl.sum(weights * tl.load(sums + HEAD_WIDTH + 1, mask=split < splits, other=0.0), 0)
    mask = (split < splits)[:, None] & (in_head < HEAD_WIDTH)[None, :]
    mixed = tl.sum(weights[:, None] * tl.load(sums[:, None] + in_head, mask=mask, other=0.0), 0)
    offsets = _query_offsets(row, number, HEADS, GROUP, HEAD_WIDTH, TOP_K) + in_head
    tl.store(out + offsets, (mixed / total).to(out.dtype.element_ty), mask=in_head < HEAD_WIDTH)
