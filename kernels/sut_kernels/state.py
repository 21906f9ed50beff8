"""The buffers that a backend works on. The caller allocates them once, and they never move.

A *row* is one token on its way through a stack. A *sequence slot* is one sequence's table of
positions. A *KV slot* is one token's place in the cache: it has an *entry* of keys and values for
each layer and loop.
"""

from dataclasses import dataclass

from torch import Tensor

from sut_kernels.spec import StackName

# A row's status. The caller sets the first three, and the backend takes it on from ENTERING.
RESTING = -1  # the backend leaves it as it is, until the caller restores its status
FREE = 0
ENTERING = 1  # the next tick embeds it and runs its first loop
LIVE = 2
EMITTING = 3  # halted; waits for `emit`
STOPPED = 4  # halted; in the encoder it waits for `project_source`

NEVER_EMITS = -1
RECORD_FIELDS = 5
MAX_CANDIDATES = 66  # for the widest beam: 64 hypotheses, the end token and padding
MASK_BITS = 32  # how many tokens one word of a mask stands for


@dataclass(frozen=True)
class Rows:
    """Each tensor is [rows] unless noted. Fields of a FREE row may hold anything."""

    status: Tensor  # int32
    token: Tensor  # int32
    position: Tensor  # int32, from 0
    seq_slot: Tensor  # int32
    loop: Tensor  # int32: loops run so far; with `LayerExit` halting, layers
    max_loops: Tensor  # int32, from 1 to the stack's `stops`
    source_length: Tensor  # int32: the keys of encoder self-attention and of cross-attention
    last_position: Tensor  # int32: `emit` stops the row from here on; or NEVER_EMITS

    log_floor: Tensor  # float32: log(1 - threshold)
    log_remaining: Tensor  # float32: the log of the probability of not having halted yet

    raw: Tensor  # [rows, width] float32: the block's latest output
    settled: Tensor  # [rows, width] float32: earlier outputs, each times its chance of halting
    mixture: Tensor  # [rows, width] float32: once halted, the output before the final norm


@dataclass(frozen=True)
class Cache:
    """Laid out by layer, so that the keys which one layer reads lie near each other.

    A row in loop t reads position j at entry `slot * stack.loops + min(t, loops[slot])` of the
    layer, where `slot = kv_slots[seq_slot, j]`. Entries that no token has written may hold NaN.
    """

    entries: Tensor  # [layers, KV slots * stack.loops, `entry_length`]: keys, then values
    kv_slots: Tensor  # [sequence slots, max_positions] int32
    loops: Tensor  # [KV slots] int32: the last loop, from 0, for which the slot has entries


@dataclass(frozen=True)
class Trace:
    """What each row's token has done since it entered. It is written only while `on` is 1."""

    on: Tensor  # [1] int32
    halts: Tensor  # [rows, stack.stops] float32: the gate's probability, wherever it was read
    experts: Tensor  # [rows, stack.loops, layers * sublayers, most top_k] int32, likeliest first


@dataclass(frozen=True)
class StackState:
    rows: Rows
    cache: Cache
    trace: Trace
    assignments: Tensor  # [sublayers, most experts] int64: running count of rows sent to each


@dataclass(frozen=True)
class Searches:
    """How `emit` chooses each sequence slot's tokens. Tensors are [sequence slots] unless noted.

    From `top_k` to `frequency_penalty` they are the sampling options, which the engine lays out and
    fills from the fields of its `Sampling`.
    """

    prompt_length: Tensor  # int32: the position of the first output
    min_position: Tensor  # int32: the end token is banned before this position
    forced: Tensor  # int32: if 1, `tokens` already holds the outputs, which are only scored
    candidates: Tensor  # int32: how many of the likeliest tokens to record
    masked: Tensor  # int32: if 1, each of its rows may choose only what `masks` allows
    bias_count: Tensor  # int32: how many of `bias_tokens` and `biases` are in use
    # int32: if 1, the search is greedy, with no penalties or biases, so a backend that has a
    # `preview` may choose from its shortlist
    previewed: Tensor
    leniency: Tensor  # float32: if over 0, `tokens` holds a draft's proposals, for `emit` to judge

    top_k: Tensor  # int32, less than the vocabulary; 0 is all
    temperature: Tensor  # float32; 0 is greedy
    top_p: Tensor  # float32
    repetition_penalty: Tensor  # float32: multiplies the log-probability of any earlier token
    presence_penalty: Tensor  # float32: is taken from that of an earlier output
    frequency_penalty: Tensor  # float32: the same, once for each time that it was output

    uniforms: Tensor  # [sequence slots, max_positions] float32 in [0, 1)
    tokens: Tensor  # [sequence slots, max_positions] int32: the prompt, and then the outputs
    bias_tokens: Tensor  # [sequence slots, most biases] int32, with no token twice
    biases: Tensor  # [sequence slots, most biases] float32: is added to that token's score
    # [decoder rows, words] int32: token t is allowed if bit t % 32 of word t // 32 is set. It is by
    # row, since a sequence may emit at several positions at once. Prompts' rows have no masks.
    masks: Tensor


@dataclass(frozen=True)
class SampledTokens:
    """`emit` appends a record for each token. The caller reads them, and sets `count` back to 0.

    A log-probability is the bits of a float32.
    """

    count: Tensor  # [1] int32
    records: Tensor  # [records, 5] int32: sequence slot, position, token, loops, log-probability
    candidates: Tensor  # [MAX_CANDIDATES, 2, records] int32: by rank, id and log-probability


@dataclass(frozen=True)
class State:
    stacks: dict[StackName, StackState]
    searches: Searches
    sampled: SampledTokens
    # [sequence slots, encoder max_positions] int32: the entry that holds a source position's
    # cross-attention keys and values, in each layer of the decoder's cache. A language model has
    # one column, which is unused.
    source_entries: Tensor
