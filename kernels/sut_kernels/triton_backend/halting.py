"""The two ends of a loop: a row's entry into the stack, and the halting update after it."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from sut_kernels import state as status
from sut_kernels.spec import Stack
from sut_kernels.state import StackState
from sut_kernels.triton_backend.norm import Norm, normalise
from sut_kernels.triton_backend.product import sigmoid
from sut_kernels.triton_backend.selection import Selection, padded, row_block, selected_rows

_ENTERING = tl.constexpr(status.ENTERING)
_LIVE = tl.constexpr(status.LIVE)
_EMITTING = tl.constexpr(status.EMITTING)
_STOPPED = tl.constexpr(status.STOPPED)
_NEVER_EMITS = tl.constexpr(status.NEVER_EMITS)


class Halting:
    """Starts rows (`enter`), and halts them or prepares their next loop (`update`, `exit`).

    `enter` and `update` set `next_entry`, the cache entry that each row writes in its coming loop,
    and `normed`, that entry's input after the first sublayer's norm. `enter` makes `normed` from
    `raw` for every live row, so that it is the first sublayer's input too.
    """

    def __init__(self, spec: Stack, state: StackState, norm: Norm, normed: Tensor) -> None:
        rows, cache = state.rows, state.cache
        self._rows, self._cache, self._block_rows = rows, cache, row_block(spec.width)
        self._trace = (state.trace.on, state.trace.halts)
        self._stops = spec.stops
        self.next_entry = torch.zeros_like(rows.loop)
        self._arguments = (
            *(rows.raw, rows.settled, rows.mixture, rows.log_remaining, rows.status, rows.loop),
            *(rows.seq_slot, rows.position, cache.kv_slots, cache.loops, self.next_entry),
            *(norm.weight, norm.bias, normed),
        )
        self._sizes = {
            "WIDTH": spec.width,
            "LOOPS": spec.loops,
            "POSITIONS": spec.max_positions,
            "EPSILON": norm.epsilon,
            "BLOCK_ROWS": self._block_rows,
            "BLOCK_WIDTH": padded(spec.width),
        }

    def enter(
        self, live: Selection, embedding: Tensor, positions: Tensor | None, scale: float
    ) -> None:
        _enter_kernel[(triton.cdiv(live.bound, self._block_rows),)](
            *(*self._arguments, live.rows, live.count),
            *(self._rows.token, embedding, positions),
            SCALE=scale,
            **self._sizes,
        )

    def update(self, live: Selection, gate_hidden: Tensor | None, gate: Tensor | None) -> None:
        """`gate_hidden` is [rows, gate_width] and `gate` [2, gate_width]; None without halting."""
        rows, gate_width = self._rows, 1 if gate is None else gate.shape[1]
        _halt_kernel[(triton.cdiv(live.bound, self._block_rows),)](
            *(*self._arguments, live.rows, live.count),
            *(rows.max_loops, rows.log_floor, rows.last_position, gate_hidden, gate, *self._trace),
            GATE_WIDTH=gate_width,
            BLOCK_GATE=padded(gate_width),
            **self._sizes,
        )

    def exit(
        self, live: Selection, norm: Norm, gate: Tensor | None, gate_bias: Tensor | None
    ) -> None:
        """Replaces `update` after a loop of `Exit` halting or a layer of `LayerExit`.

        It writes nothing to `normed`. A last layer has no gate.
        """
        rows = self._rows
        _exit_kernel[(triton.cdiv(live.bound, self._block_rows),)](
            *(rows.raw, rows.mixture, rows.log_remaining, rows.status, rows.loop, rows.seq_slot),
            *(rows.position, self._cache.kv_slots, self._cache.loops, self.next_entry),
            *(norm.weight, norm.bias, live.rows, live.count),
            *(rows.max_loops, rows.log_floor, rows.last_position, gate, gate_bias, *self._trace),
            STOPS=self._stops,
            **self._sizes | {"EPSILON": norm.epsilon},
        )


@triton.jit
def _softplus(x: tl.tensor) -> tl.tensor:
    # log(1 + small) would round to 0, and threshold 0 relies on its sign.
    small = tl.exp(-tl.abs(x))
    series = small * (1.0 - small * (0.5 - small / 3.0))
    return tl.maximum(x, 0.0) + tl.where(small < 0.01, series, tl.log(1.0 + small))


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
    norm_weight: tl.tensor,  # [WIDTH] or None, as is the next
    norm_bias: tl.tensor,
    normed: tl.tensor,  # [rows, WIDTH] out
    selected: tl.tensor,
    selected_count: tl.tensor,
    token: tl.tensor,  # [rows]
    embedding: tl.tensor,  # [vocab_size, WIDTH]
    positions: tl.tensor,  # [POSITIONS, WIDTH] or None
    SCALE: tl.constexpr,
    WIDTH: tl.constexpr,
    LOOPS: tl.constexpr,
    POSITIONS: tl.constexpr,
    EPSILON: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_WIDTH: tl.constexpr,
) -> None:
    count = tl.load(selected_count)
    if tl.program_id(0) * BLOCK_ROWS >= count:
        return
    rows, real = selected_rows(selected, count, BLOCK_ROWS)
    columns = tl.arange(0, BLOCK_WIDTH)[None, :]
    offsets, mask = rows[:, None] * WIDTH + columns, real[:, None] & (columns < WIDTH)
    enters = tl.load(status + rows, mask=real, other=0) == _ENTERING
    new = mask & enters[:, None]
    tokens = tl.load(token + rows, mask=real, other=0).to(tl.int64)
    places = tl.load(position + rows, mask=real, other=0).to(tl.int64)
    kv_slot = _own_kv_slots(kv_slots, seq_slot, position, rows, real, POSITIONS)
    x = tl.load(embedding + tokens[:, None] * WIDTH + columns, mask=new, other=0.0).to(tl.float32)
    x *= SCALE
    if positions is not None:
        x += tl.load(positions + places[:, None] * WIDTH + columns, mask=new, other=0.0)
    x = tl.where(new, x, tl.load(raw + offsets, mask=mask, other=0.0))
    tl.debug_barrier()  # several threads hold each row's status: all read before any writes
    tl.store(raw + offsets, x, mask=new)
    tl.store(settled + offsets, tl.zeros_like(x), mask=new)
    x = normalise(x, norm_weight, norm_bias, columns, WIDTH, EPSILON)
    tl.store(normed + offsets, x.to(normed.dtype.element_ty), mask=mask)
    tl.store(log_remaining + rows, 0.0, mask=enters)
    tl.store(status + rows, _LIVE, mask=enters)
    tl.store(loop + rows, 0, mask=enters)
    tl.store(kv_slot_loops + kv_slot, 0, mask=enters)
    tl.store(next_entry + rows, kv_slot * LOOPS, mask=enters)


@triton.jit
def _halt_kernel(
    raw: tl.tensor,  # the first sixteen are as in _enter_kernel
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
    norm_weight: tl.tensor,
    norm_bias: tl.tensor,
    normed: tl.tensor,
    selected: tl.tensor,
    selected_count: tl.tensor,
    max_loops: tl.tensor,  # [rows], as are the next two
    log_floor: tl.tensor,
    last_position: tl.tensor,
    gate_hidden: tl.tensor,  # [rows, GATE_WIDTH] or None; unwritten for a row at its last loop
    gate: tl.tensor,  # [2, GATE_WIDTH] or None: go, halt
    tracing: tl.tensor,  # [1]
    traced: tl.tensor,  # [rows, LOOPS]
    GATE_WIDTH: tl.constexpr,
    BLOCK_GATE: tl.constexpr,
    WIDTH: tl.constexpr,
    LOOPS: tl.constexpr,
    POSITIONS: tl.constexpr,
    EPSILON: tl.constexpr,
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
    halts = loops == tl.load(max_loops + rows, mask=real, other=0)
    emits = tl.load(last_position + rows, mask=real, other=0) != _NEVER_EMITS
    kv_slot = _own_kv_slots(kv_slots, seq_slot, position, rows, real, POSITIONS)
    left = tl.exp(log_left)
    mixed = before + left[:, None] * x
    tl.debug_barrier()  # several threads hold each row's scalars: all read before any writes
    tl.store(mixture + offsets, mixed, mask=mask)
    if LOOPS > 1:
        mixed = normalise(mixed, norm_weight, norm_bias, columns, WIDTH, EPSILON)
        tl.store(normed + offsets, mixed.to(normed.dtype.element_ty), mask=mask)

    if gate is not None:
        early = real & ~halts
        inner = tl.arange(0, BLOCK_GATE)[None, :]
        inside = inner < GATE_WIDTH
        hidden = tl.load(
            gate_hidden + rows[:, None] * GATE_WIDTH + inner, early[:, None] & inside, other=0.0
        )
        go = tl.load(gate + inner, mask=inside, other=0.0)
        logit = tl.sum(hidden * (tl.load(gate + GATE_WIDTH + inner, inside, other=0.0) - go), 1)
        share = sigmoid(logit)
        if tl.load(tracing) != 0:
            tl.store(traced + rows * LOOPS + loops - 1, share, mask=early)
        tl.store(
            settled + offsets, before + (left * share)[:, None] * x, mask=mask & early[:, None]
        )
        log_left -= _softplus(logit)
        tl.store(log_remaining + rows, log_left, mask=early)
        halts = halts | (log_left < tl.load(log_floor + rows, mask=real, other=0.0))

    tl.store(loop + rows, loops, mask=real)
    tl.store(kv_slot_loops + kv_slot, loops, mask=real)
    tl.store(next_entry + rows, kv_slot * LOOPS + loops, mask=real)
    tl.store(status + rows, tl.where(emits, _EMITTING, _STOPPED), mask=real & halts)


@triton.jit
def _exit_kernel(
    raw: tl.tensor,  # the arguments are as in the kernels above, unless noted
    mixture: tl.tensor,
    log_remaining: tl.tensor,
    status: tl.tensor,
    loop: tl.tensor,
    seq_slot: tl.tensor,
    position: tl.tensor,
    kv_slots: tl.tensor,
    kv_slot_loops: tl.tensor,
    next_entry: tl.tensor,
    norm_weight: tl.tensor,  # of the norm after each loop, as is the next
    norm_bias: tl.tensor,
    selected: tl.tensor,
    selected_count: tl.tensor,
    max_loops: tl.tensor,
    log_floor: tl.tensor,
    last_position: tl.tensor,
    gate: tl.tensor,  # [1, WIDTH] or None
    gate_bias: tl.tensor,  # [1] or None
    tracing: tl.tensor,
    traced: tl.tensor,  # [rows, STOPS]
    STOPS: tl.constexpr,  # LOOPS, unless rows halt after layers
    WIDTH: tl.constexpr,
    LOOPS: tl.constexpr,
    POSITIONS: tl.constexpr,
    EPSILON: tl.constexpr,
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
    normed = normalise(x, norm_weight, norm_bias, columns, WIDTH, EPSILON)
    log_left = tl.load(log_remaining + rows, mask=real, other=0.0)
    loops = tl.load(loop + rows, mask=real, other=0) + 1
    if gate is not None:
        logit = tl.sum(normed * tl.load(gate + columns, mask=columns < WIDTH, other=0.0), 1)
        logit += tl.load(gate_bias)
        log_left -= _softplus(logit)
        if tl.load(tracing) != 0:
            tl.store(traced + rows * STOPS + loops - 1, sigmoid(logit), mask=real)
    halts = loops == tl.load(max_loops + rows, mask=real, other=0)
    halts |= log_left < tl.load(log_floor + rows, mask=real, other=0.0)
    emits = tl.load(last_position + rows, mask=real, other=0) != _NEVER_EMITS
    kv_slot = _own_kv_slots(kv_slots, seq_slot, position, rows, real, POSITIONS)
    tl.debug_barrier()  # several threads hold each row's scalars: all read before any writes
    tl.store(mixture + offsets, x, mask=mask)
    tl.store(log_remaining + rows, log_left, mask=real)
    tl.store(loop + rows, loops, mask=real)
    if STOPS == LOOPS:
        tl.store(raw + offsets, normed, mask=mask)
        tl.store(kv_slot_loops + kv_slot, loops, mask=real & ~halts)
        tl.store(next_entry + rows, kv_slot * LOOPS + loops, mask=real & ~halts)
    tl.store(status + rows, tl.where(emits, _EMITTING, _STOPPED), mask=real & halts)
