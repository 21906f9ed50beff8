"""Choosing a row's next token from its logits, on the device."""

import triton
import triton.language as tl
from torch import Tensor

from sut_kernels import state as status
from sut_kernels.spec import SpecialTokens
from sut_kernels.state import State
from sut_kernels.triton_backend.selection import Selection, padded

_ENTERING = tl.constexpr(status.ENTERING)
_STOPPED = tl.constexpr(status.STOPPED)


def emit(state: State, emitting: Selection, logits: Tensor, special: SpecialTokens) -> None:
    decoder, sampled = state.stacks["decoder"], state.sampled
    rows, kv_slots = decoder.rows, decoder.cache.kv_slots
    _emit_kernel[(emitting.bound,)](
        *(
            logits,
            emitting.rows,
            emitting.count,
            rows.status,
            rows.token,
            rows.position,
            rows.seq_slot,
        ),
        *(rows.min_position, rows.last_position, rows.temperature, kv_slots),
        *(sampled.uniforms, sampled.tokens, sampled.log_probs),
        VOCAB=logits.shape[1],
        PAD=special.pad,
        END=special.end,
        POSITIONS=kv_slots.shape[1],
        BLOCK=min(2048, padded(logits.shape[1])),
    )


@triton.jit
def _allowed(
    logits: tl.tensor, ids: tl.tensor, banned: tl.tensor, VOCAB: tl.constexpr, PAD: tl.constexpr
) -> tl.tensor:
    allowed = (ids < VOCAB) & (ids != PAD) & (ids != banned)
    return tl.load(logits + ids, mask=allowed, other=float("-inf"))


@triton.jit
def _sample(
    logits: tl.tensor,
    banned: tl.tensor,
    peak: tl.tensor,
    temperature: tl.tensor,
    uniform: tl.tensor,
    VOCAB: tl.constexpr,
    PAD: tl.constexpr,
    BLOCK: tl.constexpr,
) -> tl.tensor:
    sums = tl.zeros([BLOCK], tl.float32)
    for start in range(0, VOCAB, BLOCK):
        ids = start + tl.arange(0, BLOCK)
        sums += tl.exp((_allowed(logits, ids, banned, VOCAB, PAD) - peak) / temperature)
    goal = uniform * tl.sum(sums, 0)
    before = tl.zeros([], tl.float32)
    first = tl.full([], VOCAB, tl.int32)
    last = tl.zeros([], tl.int32)  # the answer if rounding keeps the sum short of the goal
    for start in range(0, VOCAB, BLOCK):
        ids = start + tl.arange(0, BLOCK)
        weights = tl.exp((_allowed(logits, ids, banned, VOCAB, PAD) - peak) / temperature)
        past = (weights > 0.0) & (before + tl.cumsum(weights, 0) > goal)
        first = tl.minimum(first, tl.min(tl.where(past, ids, VOCAB), 0))
        last = tl.maximum(last, tl.max(tl.where(weights > 0.0, ids, 0), 0))
        before += tl.sum(weights, 0)
    return tl.minimum(first, last)


@triton.jit
def _emit_kernel(
    all_logits: tl.tensor,  # [rows, VOCAB] float32
    selected: tl.tensor,
    selected_count: tl.tensor,
    status: tl.tensor,  # [rows], as are the next six
    token: tl.tensor,
    position: tl.tensor,
    seq_slot: tl.tensor,
    min_position: tl.tensor,
    last_position: tl.tensor,
    temperature: tl.tensor,
    kv_slots: tl.tensor,  # [seq_slots, POSITIONS]
    uniforms: tl.tensor,  # [kv_slots], as are the next two
    sampled_tokens: tl.tensor,
    sampled_log_probs: tl.tensor,
    VOCAB: tl.constexpr,
    PAD: tl.constexpr,
    END: tl.constexpr,
    POSITIONS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    if tl.program_id(0) >= tl.load(selected_count):
        return
    row = tl.load(selected + tl.program_id(0)).to(tl.int64)
    logits = all_logits + row * VOCAB
    place = tl.load(position + row)
    banned = tl.where(place < tl.load(min_position + row), END, PAD)
    kv_slot = tl.load(kv_slots + tl.load(seq_slot + row).to(tl.int64) * POSITIONS + place)

    peak = tl.full([], float("-inf"), tl.float32)
    total = tl.zeros([], tl.float32)
    best = tl.full([], float("-inf"), tl.float32)
    chosen = tl.zeros([], tl.int32)
    for start in range(0, VOCAB, BLOCK):
        ids = start + tl.arange(0, BLOCK)
        block = tl.load(logits + ids, mask=ids < VOCAB, other=float("-inf"))
        new_peak = tl.maximum(peak, tl.max(block, 0))
        total = total * tl.exp(peak - new_peak) + tl.sum(tl.exp(block - new_peak), 0)
        peak = new_peak
        allowed = _allowed(logits, ids, banned, VOCAB, PAD)
        block_best = tl.max(allowed, 0)
        block_choice = tl.min(tl.where(allowed == block_best, ids, VOCAB - 1), 0)
        chosen = tl.where(block_best > best, block_choice, chosen)
        best = tl.maximum(best, block_best)
    heat = tl.load(temperature + row)
    if heat > 0.0:
        chosen = _sample(logits, banned, best, heat, tl.load(uniforms + kv_slot), VOCAB, PAD, BLOCK)

    ends = (chosen == END) | (place == tl.load(last_position + row))
    tl.debug_barrier()  # every thread must have read `position` before one writes it
    tl.store(sampled_tokens + kv_slot, chosen)
    tl.store(sampled_log_probs + kv_slot, tl.load(logits + chosen) - peak - tl.log(total))
    tl.store(token + row, chosen)
    tl.store(status + row, tl.where(ends, _STOPPED, _ENTERING))
    tl.store(position + row, tl.where(ends, place, place + 1))
