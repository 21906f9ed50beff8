"""Attention over the paged cache. A program takes one head of one row, with its k queries."""

from dataclasses import dataclass

import triton
import triton.language as tl
from torch import Tensor

from sut_kernels.spec import MAX_DISTANCE, RELATIVE_CENTRE, Attention
from sut_kernels.state import Rows
from sut_kernels.triton_backend.selection import Selection, padded


@dataclass(frozen=True, kw_only=True)
class Keys:
    """Where one sublayer finds its keys and values, and what it adds for their positions."""

    entries: Tensor  # [entries, 2 * attention width]: one layer of the cache
    table: Tensor  # [sequence slots, positions]: KV slots, or in cross-attention entries
    causal: bool = False
    loops: int = 1  # entries in a KV slot
    slot_loops: Tensor | None = None  # [KV slots]; None if the table lists entries
    relative: Tensor | None = None  # [129, attention width] float32
    score_bias: Tensor | None = None  # [heads, 2 * positions - 1] float32


def attend(
    spec: Attention,
    keys: Keys,
    rows: Rows,
    live: Selection,
    queries: Tensor,  # [pairs, attention width]
    out: Tensor,  # like queries
) -> None:
    top_k = spec.routing.top_k if spec.routing else 1
    _attention_kernel[(live.bound, spec.heads)](
        *(queries, out, keys.entries, keys.table, keys.slot_loops, keys.relative, keys.score_bias),
        *(live.rows, live.count, rows.seq_slot, rows.position, rows.loop, rows.source_length),
        HEADS=spec.heads,
        HEAD_WIDTH=spec.head_width,
        SCALE=spec.scale,
        TOP_K=top_k,
        LOOPS=keys.loops,
        POSITIONS=keys.table.shape[1],
        CAUSAL=keys.causal,
        REACH=MAX_DISTANCE,
        CENTRE=RELATIVE_CENTRE,
        BLOCK_QUERIES=padded(top_k),
        BLOCK_WIDTH=padded(spec.head_width),
        BLOCK_KEYS=64 if spec.head_width <= 64 else 32,
    )


@triton.jit
def _attention_kernel(
    queries: tl.tensor,  # [pairs, HEADS * HEAD_WIDTH]
    out: tl.tensor,  # like queries
    entries: tl.tensor,  # [entries, 2 * HEADS * HEAD_WIDTH]
    table: tl.tensor,  # [seq_slots, POSITIONS]
    slot_loops: tl.tensor,  # [KV slots] or None
    relative: tl.tensor,  # [129, HEADS * HEAD_WIDTH] or None
    score_bias: tl.tensor,  # [HEADS, 2 * POSITIONS - 1] or None
    selected: tl.tensor,
    selected_count: tl.tensor,
    row_seq_slot: tl.tensor,  # [rows], as are the next three
    row_position: tl.tensor,
    row_loop: tl.tensor,
    row_source_length: tl.tensor,
    HEADS: tl.constexpr,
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
    pair_offsets = (row * TOP_K + choices) * (HEADS * HEAD_WIDTH) + columns
    pair_mask = (choices < TOP_K) & (in_head < HEAD_WIDTH)
    query = tl.load(queries + pair_offsets, mask=pair_mask, other=0.0)

    peak = tl.full([BLOCK_QUERIES], float("-inf"), tl.float32)
    total = tl.zeros([BLOCK_QUERIES], tl.float32)
    mixed = tl.zeros([BLOCK_QUERIES, BLOCK_WIDTH], tl.float32)
    start = tl.zeros([], tl.int32)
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
            own_bias = score_bias + tl.program_id(1) * (2 * POSITIONS - 1) + POSITIONS - 1
            scores += tl.load(own_bias + (key_index - position), mask=visible, other=0.0)[None, :]
        scores = tl.where(visible[None, :], scores, float("-inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        shrink = tl.exp(peak - new_peak)
        weights = tl.exp(scores - new_peak[:, None])
        total = total * shrink + tl.sum(weights, 1)
        mixed = tl.dot(
            weights.to(values.dtype), values, mixed * shrink[:, None], input_precision="ieee"
        )
        peak = new_peak
        start += BLOCK_KEYS
    tl.store(out + pair_offsets, (mixed / total[:, None]).to(out.dtype.element_ty), mask=pair_mask)
