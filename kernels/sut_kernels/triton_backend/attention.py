"""Attention over the paged cache. A program takes one head of one row, with its k queries."""

import triton
import triton.language as tl
from torch import Tensor

from sut_kernels.shapes import MAX_DISTANCE, RELATIVE_CENTRE, StackShape
from sut_kernels.state import StackState
from sut_kernels.triton_backend.selection import Selection, padded


def attend(
    shape: StackShape,
    state: StackState,
    live: Selection,
    queries: Tensor,  # [pairs, attention_width]
    out: Tensor,  # like queries
    *,
    table: Tensor,  # [seq_slots, positions]: KV slots, or in cross-attention entries
    relative: Tensor | None,  # [129, attention_width] float32; None in cross-attention
    causal: bool,
) -> None:
    rows, cache = state.rows, state.cache
    _attention_kernel[(live.bound, shape.heads)](
        *(queries, out, cache.entries, table, cache.steps, relative, live.rows, live.count),
        *(rows.seq_slot, rows.position, rows.step, rows.source_length),
        HEADS=shape.heads,
        HEAD_WIDTH=shape.head_width,
        TOP_K=shape.attention_top_k,
        STEPS=shape.steps,
        POSITIONS=table.shape[1],
        CAUSAL=causal,
        REACH=MAX_DISTANCE,
        CENTRE=RELATIVE_CENTRE,
        BLOCK_QUERIES=padded(shape.attention_top_k),
        BLOCK_WIDTH=padded(shape.head_width),
        BLOCK_KEYS=64 if shape.head_width <= 64 else 32,
    )


@triton.jit
def _attention_kernel(
    queries: tl.tensor,  # [pairs, HEADS * HEAD_WIDTH]
    out: tl.tensor,  # like queries
    entries: tl.tensor,  # [entries, 2 * HEADS * HEAD_WIDTH]
    table: tl.tensor,  # [seq_slots, POSITIONS]
    kv_slot_steps: tl.tensor,  # [kv_slots]
    relative: tl.tensor,  # [129, HEADS * HEAD_WIDTH] or None
    selected: tl.tensor,
    selected_count: tl.tensor,
    row_seq_slot: tl.tensor,  # [rows], as are the next three
    row_position: tl.tensor,
    row_step: tl.tensor,
    row_source_length: tl.tensor,
    HEADS: tl.constexpr,
    HEAD_WIDTH: tl.constexpr,
    TOP_K: tl.constexpr,
    STEPS: tl.constexpr,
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
    step = tl.load(row_step + row)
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
        if relative is not None:
            depth = tl.minimum(step, tl.load(kv_slot_steps + entry, mask=visible, other=0))
            entry = entry * STEPS + depth
        key_mask = visible[:, None] & (in_head < HEAD_WIDTH)
        key_pointers = entries + entry[:, None] * (2 * HEADS * HEAD_WIDTH) + columns
        keys = tl.load(key_pointers, mask=key_mask, other=0.0)
        values = tl.load(key_pointers + HEADS * HEAD_WIDTH, mask=key_mask, other=0.0)
        if relative is not None:
            distance = tl.minimum(tl.maximum(key_index - position, -REACH), REACH) + CENTRE
            by_distance = relative + distance[:, None] * (HEADS * HEAD_WIDTH) + columns
            keys = (keys + tl.load(by_distance, mask=key_mask, other=0.0)).to(values.dtype)
        scores = tl.dot(query, tl.trans(keys), input_precision="ieee") * HEAD_WIDTH**-0.5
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
