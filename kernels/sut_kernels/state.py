"""The buffers that a backend works on. The caller allocates them once, and they never move.

A *row* is one token on its way through the steps. A *sequence slot* is one sequence's table of
positions. A *KV slot* is one token's place in the cache, with room for an *entry* of keys and
values per step.
"""

from dataclasses import dataclass

from torch import Tensor

from sut_kernels.shapes import StackName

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
    seq_slot: Tensor  # int32
    step: Tensor  # int32: steps run so far
    max_steps: Tensor  # int32, from 1 to the stack's steps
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
    """A row at step t reads position j at entry `kv_slot * stack.steps + min(t, steps[kv_slot])`,
    where `kv_slot = kv_slots[seq_slot, j]`. Entries that no token has written may hold NaN."""

    entries: Tensor  # [kv_slots * stack.steps, 2 * attention_width]: keys, then values
    kv_slots: Tensor  # [seq_slots, max_positions] int32
    steps: Tensor  # [kv_slots] int32: steps that the KV slot's token has run


@dataclass(frozen=True)
class StackState:
    rows: Rows
    cache: Cache
    assignments: Tensor  # [routers, most experts] int64: running count of rows sent to each


@dataclass(frozen=True)
class SampledTokens:
    """What `emit` reads and records, indexed by the decoder KV slot of the emitting position."""

    uniforms: Tensor  # [kv_slots] float32 in [0, 1)
    tokens: Tensor  # [kv_slots] int32
    log_probs: Tensor  # [kv_slots] float32


@dataclass(frozen=True)
class State:
    stacks: dict[StackName, StackState]
    sampled: SampledTokens
    # [seq_slots, encoder max_positions] int32: where each source position's cross-attention keys
    # and values lie in the decoder's `entries`. [seq_slots, 1] and unused in a language model.
    source_entries: Tensor
