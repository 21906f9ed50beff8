"""The buffers that a backend works on. The caller allocates them once, and they never move.

A *row* is one token on its way through the steps. A *lane* is one sequence's table of positions.
A *cell* is one token's place in the cache, with room for an *entry* of keys and values per step.
"""

from dataclasses import dataclass

from torch import Tensor

from sut_kernels.shapes import SideName

# A row's status. The caller sets FREE and ENTERING; the backend sets the others, and emit
# sets ENTERING too.
FREE = 0
ENTERING = 1  # the next tick embeds it and runs its first step
LIVE = 2
EMITTING = 3  # halted; waits for `emit`
STOPPED = 4  # halted; waits for the caller

NEVER_EMITS = -1


@dataclass(frozen=True)
class Rows:
    """Each tensor is [rows] unless noted. Fields of a FREE row may hold anything."""

    status: Tensor  # int32
    token: Tensor  # int32
    position: Tensor  # int32, from 0
    lane: Tensor  # int32
    step: Tensor  # int32: steps run so far
    max_steps: Tensor  # int32, from 1 to the side's steps
    source_length: Tensor  # int32: the keys of encoder self-attention and of cross-attention
    min_position: Tensor  # int32: `emit` bans the end token before this position
    last_position: Tensor  # int32: `emit` stops the row here; NEVER_EMITS for the caller's rows

    log_floor: Tensor  # float32: log(1 - threshold)
    log_remaining: Tensor  # float32
    temperature: Tensor  # float32; 0 is greedy

    raw: Tensor  # [rows, width] float32
    settled: Tensor  # [rows, width] float32
    mixture: Tensor  # [rows, width] float32: once halted, the output before the final norm


@dataclass(frozen=True)
class Cache:
    """A row at step t reads position j at entry `cell * side.steps + min(t, steps[cell])`,
    where `cell = cells[lane, j]`. Entries that no token has written may hold NaN."""

    entries: Tensor  # [cells * side.steps, 2 * attention_width]: keys, then values
    cells: Tensor  # [lanes, max_positions] int32
    steps: Tensor  # [cells] int32: steps that the cell's token has run


@dataclass(frozen=True)
class SideState:
    rows: Rows
    cache: Cache
    assignments: Tensor  # [routers, most experts] int64: running count of rows sent to each


@dataclass(frozen=True)
class Tape:
    """What `emit` reads and records, indexed by the decoder cell of the emitting position."""

    uniforms: Tensor  # [cells] float32 in [0, 1)
    tokens: Tensor  # [cells] int32
    log_probs: Tensor  # [cells] float32


@dataclass(frozen=True)
class State:
    sides: dict[SideName, SideState]
    tape: Tape
    # [lanes, encoder max_positions] int32: where each source position's cross-attention keys
    # and values lie in the decoder's `entries`. [lanes, 1] and unused in a language model.
    source_entries: Tensor
