"""What the backend is told of the sequences that a step admits, written for all of them at once."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from sut_kernels.spec import ModelSpec
from sut_kernels.state import NEVER_EMITS
from sut_runtime.engine.beam import BeamSearch
from sut_runtime.engine.buffers import Buffers, Fields, spread
from sut_runtime.engine.messages import Candidates, Forced, Sampling, Sequence, Traces
from sut_runtime.engine.mirror import as_array, as_words
from sut_runtime.engine.options import PAGE_TOKENS

_MIN_TEMPERATURE = 1e-6  # anything colder is greedy in effect, and would underflow float32
_GREEDY = Sampling()


@dataclass(eq=False, slots=True)
class Active:
    """A sequence that has been admitted."""

    sequence: Sequence
    seq_slots: list[int]
    pages: list[int]  # the scheduler adds to this list
    reused_tokens: int
    first_step: int  # what an earlier step says of its slots is about another sequence
    started_at: float
    beam: BeamSearch | None
    candidates: int  # to be recorded for each token
    in_prefill: bool
    first_token_at: float = 0.0
    input_steps: list[int] = field(default_factory=list)
    known_loops: list[int] = field(default_factory=list)  # that each input in prefill ran
    made: int = 0  # output tokens, when the host last looked
    checked: int = 0  # output tokens, at the last check for a loop
    reported: int = 0  # output tokens already in an update
    top: dict[int, Candidates] = field(default_factory=dict)  # by position, until reported
    traces: Traces = field(default_factory=dict)

    @property
    def positions(self) -> int:
        """That its pages have room for."""
        positions = self.sequence.positions
        if self.sequence.shares_cache:
            return min(positions, len(self.pages) * PAGE_TOKENS)
        return positions


def draw_uniforms(sampling: Sampling, count: int) -> NDArray[np.float32]:
    """One per output token."""
    return np.random.default_rng(sampling.seed).random(count, dtype=np.float32)


def admit(buffers: Buffers, spec: ModelSpec, admitted: list[Active]) -> int:
    """Gives the number of the encoder's rows that their sources take, end to end."""
    _write_kv_slots(buffers, spec, admitted)
    _write_searches(buffers, spec, admitted)
    return 0 if spec.encoder is None else _enter_sources(buffers, admitted)


def _write_kv_slots(buffers: Buffers, spec: ModelSpec, admitted: list[Active]) -> None:
    """A sequence's pages hold its own tokens, and after them its source's cross-attention keys.

    A beam's hypotheses take turns, so that a short output touches only the first of its pages.
    Both tables are filled at once, by counting in entries: a source token takes one of them, and
    an own token a whole KV slot's.
    """
    loops, own, sources = spec.decoder.loops, buffers.decoder.kv_slots, buffers.source_entries
    page_entries = PAGE_TOKENS * loops
    pages: list[int] = []
    runs: list[Fields] = []  # the first word, the first entry, the stride, and the table's unit
    counts: list[int] = []
    for active in admitted:
        first, stride = len(pages) * page_entries, len(active.seq_slots) * loops
        positions, source_length = active.positions, len(active.sequence.source_ids)
        pages += active.pages
        for turn, seq_slot in enumerate(active.seq_slots):
            runs.append((own.first_words[seq_slot], first + turn * loops, stride, loops))
            runs.append((sources.first_words[seq_slot], first + positions * stride, 1, 1))
            counts += positions, source_length
    columns, position = spread(runs, counts)
    page, in_page = np.divmod(columns[1] + position * columns[2], page_entries)
    entries = as_array(pages).take(page) * page_entries + in_page
    buffers.mirror.write(columns[0] + position, entries // columns[3])


def _write_searches(buffers: Buffers, spec: ModelSpec, admitted: list[Active]) -> None:
    seq_slots: list[int] = []
    values: list[int] = []  # for each slot, the fields of `Searches` in their order
    for active in admitted:
        sequence, search, seq_slot = active.sequence, active.sequence.search, active.seq_slots[0]
        start, forced = len(sequence.prompt_ids), isinstance(search, Forced)
        if start or forced or sequence.made_ids:
            known = sequence.prompt_ids + (
                search.ids if isinstance(search, Forced) else sequence.made_ids
            )
            buffers.tokens.write(seq_slot, 0, np.array(known))
        search = search if isinstance(search, Sampling) else _GREEDY
        temperature = search.temperature if search.temperature >= _MIN_TEMPERATURE else 0
        if temperature:
            uniforms = draw_uniforms(search, sequence.max_tokens)
            buffers.uniforms.write(seq_slot, start, uniforms.view(np.int32))
        top_k = search.top_k if search.top_k and search.top_k < spec.decoder.vocab_size else 0
        penalties = search.repetition_penalty, search.presence_penalty, search.frequency_penalty
        ints = start, start - 1 + sequence.min_tokens, int(forced), active.candidates, top_k
        fields = ints, (temperature, search.top_p, *penalties)
        for seq_slot in active.seq_slots:
            if buffers.sent_searches.get(seq_slot) != fields:
                buffers.sent_searches[seq_slot] = fields
                seq_slots.append(seq_slot)
                values += ints + as_words(*fields[1])
    if seq_slots:
        buffers.searches.write(seq_slots, as_array(values).reshape(len(seq_slots), -1).T)


def _enter_sources(buffers: Buffers, admitted: list[Active]) -> int:
    encoder, firsts, counts, tokens = buffers.stacks["encoder"], [], [], []
    for active in admitted:
        firsts.append(encoder.row(active.sequence, active.seq_slots[0], 0, 0, NEVER_EMITS))
        counts.append(len(active.sequence.source_ids))
        tokens += active.sequence.source_ids
    rows = np.arange(len(tokens))
    encoder.kv_slots.scatter(*encoder.enter(rows, firsts, counts, tokens), rows)
    return len(tokens)
