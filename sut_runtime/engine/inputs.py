"""Tokens that are known in advance: sources, prompts, and outputs that are being scored.

A sequence's known tokens run side by side, without padding, and drop out as they halt.
"""

from collections import deque
from dataclasses import dataclass, field

import numpy as np

from sut_kernels.interface import Backend
from sut_kernels.state import FREE, LIVE, STOPPED
from sut_runtime.engine.beam import BeamSearch
from sut_runtime.engine.buffers import Buffers, Ints
from sut_runtime.engine.messages import Candidates, Forced, Output, Sequence
from sut_runtime.engine.search import Sampler, top_candidates

_SCORED_ROWS = 64  # at a time, since each takes a row of the whole vocabulary


@dataclass(eq=False)
class Active:
    """A sequence that has been admitted."""

    sequence: Sequence
    seq_slots: list[int]
    kv_slots: (
        Ints  # [seq_slots, positions]: the KV slot that each sequence slot writes at each position
    )
    started_at: float
    first_token_at: float = 0.0
    input_steps: list[int] = field(default_factory=list)
    search: Sampler | BeamSearch | None = None  # None on the fast path
    hypotheses: int = 0  # its first sequence slots, which are decoding
    reported: int = 0  # output tokens already in an update


class Sources:
    """Takes sources through the encoder, and leaves their cross-attention keys in the cache."""

    def __init__(self, buffers: Buffers, backend: Backend) -> None:
        self._buffers, self._backend = buffers, backend
        self._rows: dict[Active, Ints] = {}
        self.tokens = 0
        self.bound = 0  # every row from here on is free

    def add(self, active: Active) -> None:
        encoder, ids = self._buffers.stacks["encoder"], active.sequence.source_ids
        rows = (encoder.status == FREE).nonzero()[0][: len(ids)]
        encoder.kv_slots.host[active.seq_slots[0], : len(ids)] = rows
        encoder.enter(rows, active.sequence, active.seq_slots[0], ids, np.arange(len(ids)))
        self._rows[active] = rows
        self.tokens += len(ids)
        self.bound = max(self.bound, int(rows[-1]) + 1)

    def remove(self, active: Active) -> None:
        if (rows := self._rows.pop(active, None)) is not None:
            self._buffers.stacks["encoder"].status[rows] = FREE
            self.tokens -= len(rows)
            self.bound = self.bound if self._rows else 0

    def collect(self) -> list[Active]:
        """The sequences whose every source token has now halted."""
        buffers, encoder = self._buffers, self._buffers.stacks["encoder"]
        busy_seq_slots = set(encoder.seq_slot[encoder.status == LIVE].tolist())
        done = {a: rows for a, rows in self._rows.items() if a.seq_slots[0] not in busy_seq_slots}
        if done:
            entries = [
                buffers.source_entries.host[a.seq_slots[0], : len(r)] for a, r in done.items()
            ]
            self._backend.project_source(
                buffers.indices(np.concatenate(list(done.values()))),
                buffers.indices(np.concatenate(entries)),
            )
        for active, rows in done.items():
            active.input_steps = encoder.steps(rows)
            self.remove(active)
        return list(done)


@dataclass
class _Prefix:
    active: Active
    inputs: list[int]
    entered: int = 0
    stopped: int = 0
    scores: dict[int, tuple[float, list[Candidates]]] = field(default_factory=dict)


class Prefill:
    """Takes known decoder inputs through the spare decoder rows, as many at a time as fit.

    A later piece need not wait for an earlier one to halt: the earlier is always as many steps
    ahead, so the entries that the later one reads are already written.
    """

    def __init__(
        self, buffers: Buffers, backend: Backend, first_row: int, start_token: int
    ) -> None:
        self._buffers, self._backend, self._first_row = buffers, backend, first_row
        self._decoder, self._start_token = buffers.decoder, start_token
        self._by_seq_slot: dict[int, _Prefix] = {}
        self._queue: deque[_Prefix] = deque()
        self.tokens = 0
        self.bound = 0

    def add(self, active: Active) -> None:
        sequence = active.sequence
        forced = sequence.search.ids if isinstance(sequence.search, Forced) else []
        # The last known token is no input here: it starts the search, or is only scored.
        prefix = _Prefix(active, [self._start_token, *sequence.prompt_ids, *forced][:-1])
        self._by_seq_slot[active.seq_slots[0]] = prefix
        self._queue.append(prefix)
        self.tokens += len(prefix.inputs)

    def remove(self, active: Active) -> None:
        if (prefix := self._by_seq_slot.pop(active.seq_slots[0], None)) is None:
            return
        if prefix.entered < len(prefix.inputs):
            self._queue = deque(other for other in self._queue if other is not prefix)
        spare = slice(self._first_row, None)
        self._decoder.status[spare][self._decoder.seq_slot[spare] == active.seq_slots[0]] = FREE
        self.tokens -= len(prefix.inputs) - prefix.stopped
        self.bound = self.bound if self._by_seq_slot else 0

    def fill_rows(self) -> None:
        while self._queue and len(free := self._spare_rows(FREE)):
            prefix = self._queue[0]
            tokens = prefix.inputs[prefix.entered : prefix.entered + len(free)]
            rows, positions = free[: len(tokens)], prefix.entered + np.arange(len(tokens))
            self._decoder.enter(
                rows, prefix.active.sequence, prefix.active.seq_slots[0], tokens, positions
            )
            self.bound = max(self.bound, int(rows[-1]) + 1)
            prefix.entered += len(tokens)
            if prefix.entered == len(prefix.inputs):
                self._queue.popleft()

    def collect(self) -> list[tuple[Active, Output]]:
        """The sequences whose known tokens have all halted, each with its scored output."""
        stopped = self._spare_rows(STOPPED)
        seq_slots = self._decoder.seq_slot[stopped]
        self._decoder.status[stopped] = FREE
        self.tokens -= len(stopped)
        done = []
        for seq_slot in dict.fromkeys(seq_slots.tolist()):
            prefix, rows = self._by_seq_slot[seq_slot], stopped[seq_slots == seq_slot]
            prefix.stopped += len(rows)
            for first in range(0, len(rows), _SCORED_ROWS):
                self._score(prefix, rows[first : first + _SCORED_ROWS])
            if prefix.stopped == len(prefix.inputs):
                done.append((prefix.active, self._conclude(prefix)))
        return done

    def _spare_rows(self, status: int) -> Ints:
        return np.flatnonzero(self._decoder.status[self._first_row :] == status) + self._first_row

    def _score(self, prefix: _Prefix, rows: Ints) -> None:
        sequence = prefix.active.sequence
        rows = rows[self._decoder.position[rows] >= len(sequence.prompt_ids)]
        if not isinstance(sequence.search, Forced) or len(rows) == 0:
            return
        indices = (self._decoder.position[rows] - len(sequence.prompt_ids)).tolist()
        log_probs = self._backend.log_probs(self._buffers.indices(rows))
        chosen = log_probs[list(range(len(rows))), [sequence.search.ids[i] for i in indices]]
        top = top_candidates(log_probs, sequence.top_logprobs)
        for row, (index, logprob) in enumerate(zip(indices, chosen.tolist(), strict=True)):
            prefix.scores[index] = (logprob, top[row : row + 1])

    def _conclude(self, prefix: _Prefix) -> Output:
        active, prompt_length = prefix.active, len(prefix.active.sequence.prompt_ids)
        steps = self._decoder.steps(active.kv_slots[0, : len(prefix.inputs)])
        active.input_steps += steps[:prompt_length]
        self.remove(active)
        if not isinstance(active.sequence.search, Forced):
            return Output()
        scores = [prefix.scores[index] for index in range(len(prefix.scores))]
        return Output(
            active.sequence.search.ids,
            [logprob for logprob, _ in scores],
            steps[prompt_length:],
            [candidates for _, top in scores for candidates in top],
        )
