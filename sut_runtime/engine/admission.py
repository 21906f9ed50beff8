"""Writes newly admitted sequences into the backend's buffers, all of an iteration's at once."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from sut_kernels.spec import ModelSpec
from sut_kernels.state import NEVER_EMITS
from sut_runtime.engine.beam import BeamSearch
from sut_runtime.engine.device.buffers import MIN_TEMPERATURE, Buffers, sampling_words, spread
from sut_runtime.engine.device.mirror import as_array
from sut_runtime.engine.grammars.guide import Guide
from sut_runtime.engine.messages import (
    GREEDY,
    Candidates,
    DraftWork,
    Forced,
    Sampling,
    Sequence,
    Traces,
)
from sut_runtime.engine.options import PAGE_TOKENS


@dataclass(eq=False, slots=True)
class Active:
    """What the runner knows of a running sequence. It starts with the fields of `Admitted`."""

    sequence: Sequence
    seq_slots: list[int]
    pages: list[int]  # those that it holds
    reused_tokens: int
    positions: int  # how many positions its pages have room for
    first_iteration: int  # An earlier iteration's records for its slots belong to another sequence.
    started_at: float
    beam: BeamSearch | None = None
    guide: Guide | None = None  # if it has a grammar
    candidates: int = 0  # how many of the likeliest tokens to record at each position
    shortlists: int = 0  # those of its sequence, or 0 if the backend has no preview
    in_prefill: bool = False
    is_searching: bool = False  # All of its known inputs have entered, so its next token can.
    is_drafted: bool = False
    leniency: float = 0.0  # how far below the likeliest a proposal's log-probability may be
    draft_work: DraftWork = field(default_factory=DraftWork)  # since its last update
    first_token_at: float = 0.0
    input_steps: list[int] = field(default_factory=list)
    known_loops: list[int] = field(default_factory=list)  # the loops that each prefilled input ran
    made: int = 0  # the length of its output when the host last looked
    checked: int = 0  # that length at the last check for a loop
    reported: int = 0  # how many output tokens have been sent in updates
    top: dict[int, Candidates] = field(default_factory=dict)  # by position, until reported
    traces: Traces = field(default_factory=dict)
    ended: bool = False  # It has made an end token, at which its row stopped by itself.


def draw_uniforms(sampling: Sampling, count: int) -> NDArray[np.float32]:
    """Draw one random number in [0, 1) for each output token."""
    return np.random.default_rng(sampling.seed).random(count, dtype=np.float32)


def admit(buffers: Buffers, spec: ModelSpec, admitted: list[Active]) -> int:
    """Return how many of the encoder's rows the sequences' sources take, laid end to end."""
    _write_kv_slots(buffers, spec, admitted)
    _write_searches(buffers, spec, admitted)
    return 0 if spec.encoder is None else _enter_sources(buffers, admitted)


def _write_kv_slots(buffers: Buffers, spec: ModelSpec, admitted: list[Active]) -> None:
    """A sequence's pages hold its source's cross-attention keys, and then the decoder's tokens.

    A beam's hypotheses are interleaved, so that a short output touches only its first pages.
    """
    loops, target_words = spec.decoder.loops, buffers.decoder.kv_slots.first_words
    page_entries, source_words = PAGE_TOKENS * loops, buffers.source_entries.first_words
    pages: list[int] = []
    # Each table row is a run of words, given as its first word, its first entry and its stride.
    targets: list[int] = []
    sources: list[int] = []
    target_counts, source_counts = [], []
    for active in admitted:
        start, source_length = len(pages) * page_entries, len(active.sequence.source_ids)
        first = start + source_length + -source_length % loops  # rounded up to a whole KV slot
        stride = len(active.seq_slots) * loops
        pages += active.pages
        for seq_slot in active.seq_slots:
            sources += source_words[seq_slot], start, 1
            source_counts.append(source_length)
            targets += target_words[seq_slot], first, stride
            target_counts.append(active.positions)
            first += loops
    runs, position = spread(targets + sources, target_counts + source_counts)
    entries = runs[:, 1] + position * runs[:, 2]  # These count from the first of `pages`.
    shifts = (as_array(pages) - np.arange(len(pages), dtype=np.int32)) * page_entries
    entries += shifts.take(entries // page_entries)
    entries[: sum(target_counts)] //= loops  # The decoder's table lists KV slots.
    buffers.mirror.write(runs[:, 0] + position, entries)


def _write_searches(buffers: Buffers, spec: ModelSpec, admitted: list[Active]) -> None:
    """Write each slot's search settings, unless its last user had the same ones."""
    seq_slots: list[int] = []
    values: list[int] = []
    for active in admitted:
        sequence, search, seq_slot = active.sequence, active.sequence.search, active.seq_slots[0]
        start, forced = len(sequence.prompt_ids), isinstance(search, Forced)
        if start or forced or sequence.made_ids:
            outputs = search.ids if isinstance(search, Forced) else sequence.made_ids
            buffers.tokens.write(seq_slot, 0, np.array(sequence.prompt_ids + outputs))
        search = search if isinstance(search, Sampling) else GREEDY
        if search.temperature >= MIN_TEMPERATURE:
            uniforms = draw_uniforms(search, sequence.max_tokens)
            buffers.uniforms.write(seq_slot, start, uniforms.view(np.int32))
        masked = sequence.grammar is not None
        biases = _write_biases(buffers, spec, active) if sequence.logit_bias else 0
        # A mask has `min_tokens` in it, since the output must end where its grammar cannot go on.
        min_position = 0 if masked else start - 1 + sequence.min_tokens
        steering = int(masked), biases, int(active.shortlists > 0)
        settings = start, min_position, int(forced), active.candidates, *steering
        for seq_slot in active.seq_slots:
            if buffers.sent_searches.get(seq_slot) != (
                wanted := (settings, active.leniency, search)
            ):
                buffers.sent_searches[seq_slot] = wanted
                seq_slots.append(seq_slot)
                values += settings + sampling_words(
                    active.leniency, search, spec.decoder.vocab_size
                )
    if seq_slots:
        buffers.searches.write(seq_slots, as_array(values))


def _write_biases(buffers: Buffers, spec: ModelSpec, active: Active) -> int:
    """Return how many there are. A draft may lack the ids that pad its model's vocabulary."""
    biases = {t: bias for t, bias in active.sequence.logit_bias if t < spec.decoder.vocab_size}
    buffers.bias_tokens.write(active.seq_slots[0], 0, as_array([*biases]))
    values = np.array([*biases.values()], np.float32)
    buffers.biases.write(active.seq_slots[0], 0, values.view(np.int32))
    return len(biases)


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
