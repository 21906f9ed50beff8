"""The buffers that a backend works on. The caller allocates them once, and they never move.

A *row* is one token on its way through a stack. A *sequence slot* is one sequence's table of
positions. A *KV slot* is one token's place in the cache: it has an *entry* of keys and values for
each layer and loop.
"""

from dataclasses import dataclass

from torch import Tensor

from sut_kernels.spec import StackName

# A row's status. The caller sets FREE and ENTERING; the backend sets the others, and emit
# sets ENTERING too.
FREE = 0
ENTERING = 1  # the next tick embeds it and runs its first loop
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
    seq_slot: Tensor  # int32
    loop: Tensor  # int32: loops run so far
    max_loops: Tensor  # int32, from 1 to the stack's loops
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
    """Laid out by layer, so that the keys which one layer reads lie near each other.

    A row in loop t reads position j at entry `slot * stack.loops + min(t, loops[slot])` of the
    layer, where `slot = kv_slots[seq_slot, j]`. Entries that no token has written may hold NaN.
    """

    entries: Tensor  # [layers, KV slots * stack.loops, 2 * attention width]: keys, then values
    kv_slots: Tensor  # [sequence slots, max_positions] int32
    loops: Tensor  # [KV slots] int32: loops that the slot's token has run


@dataclass(frozen=True)
class StackState:
    rows: Rows
    cache: Cache
    assignments: Tensor  # [sublayers, most experts] int64: running count of rows sent to each


@dataclass(frozen=True)
class SampledTokens:
    """What `emit` reads and records, indexed by the decoder's KV slot for the emitting position."""

    uniforms: Tensor  # [KV slots] float32 in [0, 1)
    tokens: Tensor  # [KV slots] int32
    log_probs: Tensor  # [KV slots] float32


@dataclass(frozen=True)
class State:
    stacks: dict[StackName, StackState]
    sampled: SampledTokens
    # [sequence slots, encoder max_positions] int32: the entry that holds a source position's
    # cross-attention keys and values, in each layer of the decoder's cache. A language model has
    # one column, which is unused.
    source_entries: Tensor
