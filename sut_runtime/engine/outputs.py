"""Turns the backend's records of sampled tokens into updates.

Every record goes into a table. The host looks at a sequence only when a token is *due*: its last
token, one at which it is checked for a loop, or any token of a stream, a beam, or a sequence
that has a grammar or may be drafted.
"""

import dataclasses
import math
import time

import numpy as np
from numpy.typing import NDArray

from sut_kernels.spec import ModelSpec
from sut_kernels.state import RECORD_FIELDS
from sut_runtime.engine.admission import Active
from sut_runtime.engine.device.mirror import Views
from sut_runtime.engine.loops import ends_in_loop
from sut_runtime.engine.messages import DraftWork, Forced, Output, TokenTrace, Update

_RECORD = np.dtype((np.void, 4 * RECORD_FIELDS))  # Numpy moves these faster than rows of int32.
_NOT_FINITE = "the model's output is not finite; its weights overflow in this dtype"


class Outputs:
    def __init__(self, spec: ModelSpec, seq_slots: int) -> None:
        self._ends, self._steps_per_loop = spec.special_tokens.ends, spec.decoder.steps_per_loop
        self._start, self._all_loops = spec.special_tokens.start, spec.decoder.loops
        self._end_arrays = [np.array(end, np.int32) for end in self._ends]  # These compare faster.
        self._positions = positions = spec.decoder.max_positions
        table = np.zeros((seq_slots, positions, RECORD_FIELDS), np.int32)
        self._tokens, self._loops = table[..., 2], table[..., 3]
        self._log_probs = table[..., 4].view(np.float32)
        # The next two are flat, and a token's *place* in them is `seq_slot * positions + position`.
        self._records = table.view(_RECORD).ravel()
        self._read_at = np.zeros(seq_slots * positions)  # by time.monotonic()
        self._first_places = np.arange(seq_slots) * positions
        self._due = np.zeros(seq_slots, np.intp)  # the next position that is due, for each slot
        self._by_seq_slot: list[Active | None] = [None] * seq_slots
        self.seq_slot_bound = 0  # No slot from this one on is in use.

    def add(self, active: Active) -> None:
        due = _next_due(active)
        for seq_slot in active.seq_slots:
            self._by_seq_slot[seq_slot] = active
            self._due[seq_slot] = due
            if seq_slot >= self.seq_slot_bound:
                self.seq_slot_bound = seq_slot + 1

    def remove(self, active: Active) -> None:
        for seq_slot in active.seq_slots:
            self._by_seq_slot[seq_slot] = None
        while self.seq_slot_bound and self._by_seq_slot[self.seq_slot_bound - 1] is None:
            self.seq_slot_bound -= 1

    @property
    def is_watched(self) -> bool:
        """Whether every token of some sequence is due. A slot's last user may still count."""
        return not self._due[: self.seq_slot_bound].all()

    def read(self, results: Views, iteration: int, candidates: int) -> dict[Active, None]:
        """Store an iteration's records, and return the sequences with a token due, in order."""
        if not (count := results["count"].item()):
            return {}
        records = results["records"][:count]
        seq_slots, positions = records[:, 0].astype(np.intp), records[:, 1].astype(np.intp)
        places = self._first_places[seq_slots] + positions
        self._records.put(places, records.view(_RECORD))
        self._read_at[places] = time.monotonic()
        is_due = positions >= self._due[seq_slots]
        for end in self._end_arrays:
            is_due |= records[:, 2] == end
        (due,) = is_due.nonzero()
        if not len(due):
            return {}
        if candidates:
            ids, bits = results["top_tokens"][:candidates, :, due].transpose(1, 2, 0)
            all_ids, all_values = ids.tolist(), bits.view(np.float32).tolist()

        news: dict[Active, None] = {}
        due_records = records.take(due, 0).tolist()
        for index, (seq_slot, position, token, loops, _) in enumerate(due_records):
            active = self._by_seq_slot[seq_slot]
            if active is None or active.first_iteration > iteration:
                continue  # The host ended its sequence while the device was running ahead.
            active.made, news[active] = position + 1 - len(active.sequence.prompt_ids), None
            active.ended = token in self._ends and active.beam is None
            if not (wanted := active.candidates):
                continue
            top = list(zip(all_ids[index][:wanted], all_values[index][:wanted], strict=True))
            if active.beam is None:
                active.top[position] = top
            elif math.isfinite(self._log_probs[seq_slot, position]):
                steps = loops * self._steps_per_loop
                active.beam.offer(active.seq_slots.index(seq_slot), top, steps)
            else:
                active.beam.failed = True
        return news

    def report(self, active: Active, *, at_once: bool = False) -> Update | None:
        """Make the update of a sampled or scored sequence, or None if its tokens can wait."""
        sequence, seq_slot = active.sequence, active.seq_slots[0]
        if active.guide and active.guide.error:
            return dataclasses.replace(
                failure(active), error=active.guide.error, blames_grammar=True
            )
        start = len(sequence.prompt_ids)
        if isinstance(sequence.search, Forced):
            made, finished = sequence.max_tokens, True
        elif active.made > active.reported:
            made, finished = self._length(active)
        else:
            return None
        first, end = start + active.reported, start + made
        new = seq_slot, slice(first, end)
        # A sequence that has filled its pages may be paused next, so it fails now if it has to.
        wanted = finished or sequence.stream or at_once
        if not wanted and (end < active.positions or np.isfinite(self._log_probs[new]).all()):
            self._due[seq_slot] = _next_due(active)
            return None
        if not active.first_token_at:
            active.first_token_at = self._read_at.item(seq_slot * self._positions + first)
        steps = self._loops[new].tolist()
        if self._steps_per_loop > 1:
            steps = [loops * self._steps_per_loop for loops in steps]
        output = Output(self._tokens[new].tolist(), self._log_probs[new].tolist(), steps, [], [])
        if active.candidates:
            output.top += map(active.top.pop, range(first, end))
        if sequence.trace:
            output.traces = [active.traces["decoder", 0, at] for at in range(first, end)]
        if not math.isfinite(sum(output.logprobs)):
            return failure(active)
        return update(active, output, finished=finished)

    def tokens(self, active: Active, start: int, end: int | None = None) -> list[int]:
        """List the tokens emitted from position `start`, by default to the end of the output."""
        end = len(active.sequence.prompt_ids) + active.made if end is None else end
        tokens: list[int] = self._tokens[active.seq_slots[0], start:end].tolist()
        return tokens

    def made_ids(self, active: Active) -> list[int]:
        """List the whole output so far, including what was made before a pause."""
        start, earlier = len(active.sequence.prompt_ids), active.sequence.made_ids
        return earlier + self.tokens(active, start + len(earlier))

    def full_depth_ids(self, active: Active) -> list[int]:
        """List the inputs whose keys can be reused: those before the first that halted early."""
        sequence = active.sequence
        known = sequence.known_ids(self._start)[: len(sequence.prompt_ids) + 1]
        known += [] if isinstance(sequence.search, Forced) else self.made_ids(active)
        later = self._loops[active.seq_slots[0], len(active.known_loops) : len(known) - 1]
        loops = np.concatenate([active.known_loops, later])[: len(known) - 1]
        return known[: leading(loops == self._all_loops)]

    def _length(self, active: Active) -> tuple[int, bool]:
        """Give the output's length, and whether it is final. Tokens after a loop are dropped."""
        sequence = active.sequence
        while (length := sequence.next_check(active.checked + 1)) <= active.made:
            tokens = self._tokens[active.seq_slots[0], len(sequence.prompt_ids) :]
            if length == sequence.max_tokens or ends_in_loop(tokens[:length].tolist()):
                return length, True
            active.checked = length
        return active.made, active.ended


def _next_due(active: Active) -> int:
    """Give the position of the next token that is due, unless an end token comes first."""
    sequence = active.sequence
    if sequence.stream or active.candidates or active.is_drafted or active.guide:
        return 0
    check = len(sequence.prompt_ids) + sequence.next_check(active.made + 1)
    return (check if check < active.positions else active.positions) - 1


def leading(flags: NDArray[np.bool_]) -> int:
    """Count the flags that are true before the first false one."""
    return len(flags) if flags.all() else int(flags.argmin())


def update(active: Active, output: Output, *, finished: bool) -> Update:
    """Make an update. A sequence's first one also describes its inputs."""
    sequence = active.sequence
    news = Update(sequence.id, output, finished, [], active.started_at, active.first_token_at)
    news.shortlists = active.shortlists
    if not active.reported:
        news.input_steps, news.reused_tokens = active.input_steps, active.reused_tokens
        if sequence.trace and active.input_steps:
            news.input_traces = _input_traces(active)
    if active.draft_work.macs or active.draft_work.proposed:
        news.draft_work, active.draft_work = active.draft_work, DraftWork()
    active.reported += len(output.ids)
    return news


def _input_traces(active: Active) -> list[TokenTrace]:
    inputs = {"encoder": active.sequence.source_ids, "decoder": active.sequence.prompt_ids}
    return [active.traces[name, 0, at] for name, ids in inputs.items() for at in range(len(ids))]


def failure(active: Active) -> Update:
    return dataclasses.replace(update(active, Output(), finished=True), error=_NOT_FINITE)
