"""The two ends of a loop: a row's entry into the stack, and the halting update after it."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from sut_kernels import state as status
from sut_kernels.spec import Stack
from sut_kernels.state import StackState
from sut_kernels.triton_backend.selection import Selection, padded, row_block, selected_rows

_LIVE = tl.constexpr(status.LIVE)
_EMITTING = tl.constexpr(status.EMITTING)
_STOPPED = tl.constexpr(status.STOPPED)
_NEVER_EMITS = tl.constexpr(status.NEVER_EMITS)


class Halting:
    """Both calls leave in `next_entry` the entry that each row writes in its coming loop."""

    def __init__(self, spec: Stack, state: StackState) -> None:
        rows, cache = state.rows, state.cache
        self._rows, self._block_rows = rows, row_block(spec.width)
        self.next_entry = torch.zeros_like(rows.loop)
        self._arguments = (
            *(rows.raw, rows.settled, rows.mixture, rows.log_remaining, rows.status, rows.loop),
            *(rows.seq_slot, rows.position, cache.kv_slots, cache.loops, self.next_entry),
        )
        self._sizes = {
            "WIDTH": spec.width,
            "LOOPS": spec.loops,
            "POSITIONS": spec.max_positions,
            "BLOCK_ROWS": self._block_rows,
            "BLOCK_WIDTH": padded(spec.width),
        }

    def enter(
        self, entering: Selection, embedding: Tensor, positions: Tensor, scale: float
    ) -> None:
        _enter_kernel[(triton.cdiv(entering.bound, self._block_rows),)](
            *(*self._arguments, entering.rows, entering.count),
            *(self._rows.token, embedding, positions),
            SCALE=scale,
            **self._sizes,
        )

    def update(self, live: Selection, gate_hidden: Tensor | None, gate: Tensor | None) -> None:
        """`gate_hidden` is [rows, gate_width] and `gate` [2, gate_width]; None without halting."""
        rows, gate_width = self._rows, 1 if gate is None else gate.shape[1]
        _halt_kernel[(triton.cdiv(live.bound, self._block_rows),)](
            *(*self._arguments, live.rows, live.count),
            *(rows.max_loops, rows.log_floor, rows.last_position, gate_hidden, gate),
            GATE_WIDTH=gate_width,
            BLOCK_GATE=padded(gate_width),
            **self._sizes,
        )


@triton.jit
def _own_kv_slots(
    kv_slots: tl.tensor,
    seq_slot: tl.tensor,
    position: tl.tensor,
    rows: tl.tensor,
    real: tl.tensor,
    POSITIONS: tl.constexpr,
) -> tl.tensor:
    seq_slots = tl.load(seq_slot + rows, mask=real, other=0).to(tl.int64)
    places = seq_slots * POSITIONS + tl.load(position + rows, mask=real, other=0)
    return tl.load(kv_slots + places, mask=real, other=0)


@triton.jit
def _enter_kernel(
    raw: tl.tensor,  # [rows, WIDTH], as are the next two
    settled: tl.tensor,
    mixture: tl.tensor,
    log_remaining: tl.tensor,  # [rows], as are the next four
    status: tl.tensor,
    loop: tl.tensor,
    seq_slot: tl.tensor,
    position: tl.tensor,
    kv_slots: tl.tensor,  # [seq_slots, POSITIONS]
    kv_slot_loops: tl.tensor,  # [kv_slots]
    next_entry: tl.tensor,  # [rows]
    selected: tl.tensor,
    selected_count: tl.tensor,
    token: tl.tensor,  # [rows]
    embedding: tl.tensor,  # [vocab_size, WIDTH]
    positions: tl.tensor,  # [POSITIONS, WIDTH]
    SCALE: tl.constexpr,
    WIDTH: tl.constexpr,
    LOOPS: tl.constexpr,
    POSITIONS: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_WIDTH: tl.constexpr,
) -> None:
    count = tl.load(selected_count)
    if tl.program_id(0) * BLOCK_ROWS >= count:
        return
    rows, real = selected_rows(selected, count, BLOCK_ROWS)
    columns = tl.arange(0, BLOCK_WIDTH)[None, :]
    mask = real[:, None] & (columns < WIDTH)
    tokens = tl.load(token + rows, mask=real, other=0).to(tl.int64)
    places = tl.load(position + rows, mask=real, other=0).to(tl.int64)
    x = tl.load(embedding + tokens[:, None] * WIDTH + columns, mask=mask, other=0.0).to(tl.float32)
    x = x * SCALE + tl.load(positions + places[:, None] * WIDTH + columns, mask=mask, other=0.0)
    offsets = rows[:, None] * WIDTH + columns
    tl.store(raw + offsets, x, mask=mask)
    tl.store(mixture + offsets, x, mask=mask)
    tl.store(settled + offsets, tl.zeros_like(x), mask=mask)
    kv_slot = _own_kv_slots(kv_slots, seq_slot, position, rows, real, POSITIONS)
    tl.store(log_remaining + rows, 0.0, mask=real)
    tl.store(status + rows, _LIVE, mask=real)
    tl.store(loop + rows, 0, mask=real)
    tl.store(kv_slot_loops + kv_slot, 0, mask=real)
    tl.store(next_entry + rows, kv_slot * LOOPS, mask=real)


@triton.jit
def _halt_kernel(
    raw: tl.tensor,  # the first thirteen are as in _enter_kernel
    settled: tl.tensor,
    mixture: tl.tensor,
    log_remaining: tl.tensor,
    status: tl.tensor,
    loop: tl.tensor,
    seq_slot: tl.tensor,
    position: tl.tensor,
    kv_slots: tl.tensor,
    kv_slot_loops: tl.tensor,
    next_entry: tl.tensor,
    selected: tl.tensor,
    selected_count: tl.tensor,
    max_loops: tl.tensor,  # [rows], as are the next two
    log_floor: tl.tensor,
    last_position: tl.tensor,
    gate_hidden: tl.tensor,  # [rows, GATE_WIDTH] or None; unwritten for a row at its last loop
    gate: tl.tensor,  # [2, GATE_WIDTH] or None: go, halt
    GATE_WIDTH: tl.constexpr,
    BLOCK_GATE: tl.constexpr,
    WIDTH: tl.constexpr,
    LOOPS: tl.constexpr,
    POSITIONS: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_WIDTH: tl.constexpr,
) -> None:
    count = tl.load(selected_count)
    if tl.program_id(0) * BLOCK_ROWS >= count:
        return
    rows, real = selected_rows(selected, count, BLOCK_ROWS)
    columns = tl.arange(0, BLOCK_WIDTH)[None, :]
    offsets, mask = rows[:, None] * WIDTH + columns, real[:, None] & (columns < WIDTH)
    x = tl.load(raw + offsets, mask=mask, other=0.0)
    before = tl.load(settled + offsets, mask=mask, other=0.0)
    log_left = tl.load(log_remaining + rows, mask=real, other=0.0)
    loops = tl.load(loop + rows, mask=real, other=0) + 1
    left = tl.exp(log_left)
    tl.debug_barrier()  # several threads hold each row's scalars: all read before any writes
    tl.store(mixture + offsets, before + left[:, None] * x, mask=mask)
    halts = loops == tl.load(max_loops + rows, mask=real, other=0)

    if gate is not None:
        early = real & ~halts
        inner = tl.arange(0, BLOCK_GATE)[None, :]
        inside = inner < GATE_WIDTH
        hidden = tl.load(
            gate_hidden + rows[:, None] * GATE_WIDTH + inner, early[:, None] & inside, other=0.0
        )
        go = tl.load(gate + inner, mask=inside, other=0.0)
        logit = tl.sum(hidden * (tl.load(gate + GATE_WIDTH + inner, inside, other=0.0) - go), 1)
        small = tl.exp(-tl.abs(logit))
        share = tl.where(logit < 0.0, small, 1.0) / (1.0 + small)
        tl.store(
            settled + offsets, before + (left * share)[:, None] * x, mask=mask & early[:, None]
        )
        # log(1 + small) would round to 0, and threshold 0 relies on its sign.
        series = small * (1.0 - small * (0.5 - small / 3.0))
        log_left -= tl.maximum(logit, 0.0) + tl.where(small < 0.01, series, tl.log(1.0 + small))
        tl.store(log_remaining + rows, log_left, mask=early)
        halts = halts | (log_left < tl.load(log_floor + rows, mask=real, other=0.0))

    kv_slot = _own_kv_slots(kv_slots, seq_slot, position, rows, real, POSITIONS)
    tl.store(loop + rows, loops, mask=real)
    tl.store(kv_slot_loops + kv_slot, loops, mask=real)
    tl.store(next_entry + rows, kv_slot * LOOPS + loops, mask=real)
    emits = tl.load(last_position + rows, mask=real, other=0) != _NEVER_EMITS
    tl.store(status + rows, tl.where(emits, _EMITTING, _STOPPED), mask=real & halts)
