"""What the backend is told of the sequences that a step admits, written for all of them at once."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from sut_kernels.spec import ModelSpec
from sut_kernels.state import NEVER_EMITS
from sut_runtime.engine.beam import BeamSearch
from sut_runtime.engine.device.buffers import Buffers, sampling_words, spread
from sut_runtime.engine.device.mirror import as_array
from sut_runtime.engine.messages import GREEDY, Candidates, Forced, Sampling, Sequence, Traces
from sut_runtime.engine.options import PAGE_TOKENS

_MIN_TEMPERATURE = 1e-6  # anything colder is greedy in effect, and would underflow float32


@dataclass(eq=False, slots=True)
class Active:
    """A sequence that has been admitted."""

    sequence: Sequence
    seq_slots: list[int]
    pages: list[int]  # the scheduler adds to this list
    reused_tokens: int
    positions: int  # that its pages have room for
    first_iteration: int  # what an earlier step says of its slots is about another sequence
    started_at: float
    beam: BeamSearch | None = None
    candidates: int = 0  # to be recorded for each token
    in_prefill: bool = False
    first_token_at: float = 0.0
    input_steps: list[int] = field(default_factory=list)
    known_loops: list[int] = field(default_factory=list)  # that each input in prefill ran
    made: int = 0  # output tokens, when the host last looked
    checked: int = 0  # output tokens, at the last check for a loop
    reported: int = 0  # output tokens already in an update
    top: dict[int, Candidates] = field(default_factory=dict)  # by position, until reported
    traces: Traces = field(default_factory=dict)
    ended: bool = False  # it has made an end token, at which its row stopped by itself


def draw_uniforms(sampling: Sampling, count: int) -> NDArray[np.float32]:
    """One per output token."""
    return np.random.default_rng(sampling.seed).random(count, dtype=np.float32)


def admit(buffers: Buffers, spec: ModelSpec, admitted: list[Active]) -> int:
    """Gives the number of the encoder's rows that their sources take, end to end."""
    _write_kv_slots(buffers, spec, admitted)
    _write_searches(buffers, spec, admitted)
    return 0 if spec.encoder is None else _enter_sources(buffers, admitted)


def _write_kv_slots(buffers: Buffers, spec: ModelSpec, admitted: list[Active]) -> None:
    """A sequence's pages hold its source's cross-attention keys, and after them its own tokens.

    A beam's hypotheses take turns, so that a short output touches only the first of its pages.
    """
    loops, own_words = spec.decoder.loops, buffers.decoder.kv_slots.first_words
    page_entries, source_words = PAGE_TOKENS * loops, buffers.source_entries.first_words
    pages: list[int] = []
    # For each run of words in a table: its first word, its first entry, and the stride.
    own: list[int] = []
    sources: list[int] = []
    own_counts, source_counts = [], []
    for active in admitted:
        start, source_length = len(pages) * page_entries, len(active.sequence.source_ids)
        first = start + source_length + -source_length % loops  # of the next whole KV slot
        stride = len(active.seq_slots) * loops
        pages += active.pages
        for seq_slot in active.seq_slots:
            sources += source_words[seq_slot], start, 1
            source_counts.append(source_length)
            own += own_words[seq_slot], first, stride
            own_counts.append(active.positions)
            first += loops
    runs, position = spread(own + sources, own_counts + source_counts)
    entries = runs[:, 1] + position * runs[:, 2]  # as if the pages were the cache's first ones
    shifts = (as_array(pages) - np.arange(len(pages), dtype=np.int32)) * page_entries
    entries += shifts.take(entries // page_entries)
    entries[: sum(own_counts)] //= loops  # that table lists KV slots
    buffers.mirror.write(runs[:, 0] + position, entries)


def _write_searches(buffers: Buffers, spec: ModelSpec, admitted: list[Active]) -> None:
    """A slot's search is sent only if it differs from that of the slot's last user."""
    seq_slots: list[int] = []
    values: list[int] = []
    for active in admitted:
        sequence, search, seq_slot = active.sequence, active.sequence.search, active.seq_slots[0]
        start, forced = len(sequence.prompt_ids), isinstance(search, Forced)
        if start or forced or sequence.made_ids:
            outputs = search.ids if isinstance(search, Forced) else sequence.made_ids
            buffers.tokens.write(seq_slot, 0, np.array(sequence.prompt_ids + outputs))
        search = search if isinstance(search, Sampling) else GREEDY
        if search.temperature >= _MIN_TEMPERATURE:
            uniforms = draw_uniforms(search, sequence.max_tokens)
            buffers.uniforms.write(seq_slot, start, uniforms.view(np.int32))
        own = start, start - 1 + sequence.min_tokens, int(forced), active.candidates
        for seq_slot in active.seq_slots:
            if buffers.sent_searches.get(seq_slot) != (own, search):
                buffers.sent_searches[seq_slot] = own, search
                seq_slots.append(seq_slot)
                values += own + sampling_words(_within_range(search, spec.decoder.vocab_size))
    if seq_slots:
        buffers.searches.write(seq_slots, as_array(values))


def _within_range(search: Sampling, vocab_size: int) -> Sampling:
    """Replace the values that the backends cannot take by others with the same effect."""
    if search.top_k and search.top_k >= vocab_size:
        search = search._replace(top_k=None)
    return search._replace(temperature=0) if 0 < search.temperature < _MIN_TEMPERATURE else search


def _enter_sources(buffers: Buffers, admitted: list[Active]) -> int:
    encoder, counts = buffers.stacks["encoder"], []
    firsts: list[int] = []
    tokens: list[int] = []
    for active in admitted:
        firsts += encoder.row(active.sequence, active.seq_slots[0], 0, 0, NEVER_EMITS)
        counts.append(len(active.sequence.source_ids))
        tokens += active.sequence.source_ids
    rows = np.arange(len(tokens))
    encoder.kv_slots.scatter(*encoder.enter(rows, firsts, counts, tokens), rows)
    return len(tokens)
