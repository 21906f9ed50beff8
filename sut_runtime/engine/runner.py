"""Takes admitted sequences from their inputs to their last token, a step at a time.

A *step* is all that the backend does between two read-backs: it encodes the new sources, and runs
some ticks of the decoder, whose rows choose their tokens and re-enter by themselves. Only a beam's
rows wait for the host. On a GPU the next step is launched before the last one is read, so the
device runs while the host works.
"""

import dataclasses
import functools
import itertools
import sys
import time
from collections import deque
from collections.abc import Callable

import numpy as np

from sut_kernels.interface import Backend
from sut_kernels.spec import ModelSpec
from sut_kernels.state import FREE
from sut_runtime.engine.admission import Active, admit
from sut_runtime.engine.beam import BeamSearch
from sut_runtime.engine.device.buffers import Buffers, Fields
from sut_runtime.engine.device.mirror import READ_BACKS_IN_FLIGHT, Views, as_array
from sut_runtime.engine.messages import Beam, Forced, Sampling, Sequence, Update
from sut_runtime.engine.options import PAGE_TOKENS, pages_needed
from sut_runtime.engine.outputs import Outputs, failure, update
from sut_runtime.engine.prefill import Prefill, rows_beside_streams
from sut_runtime.engine.priority import Turn, small_piece
from sut_runtime.engine.scheduler import Reservation
from sut_runtime.engine.tracing import Tracer

# With fewer sequences, steps are half as long: the host has time to spare, and a sequence that ends
# waits less for its step to.
_BUSY_BATCH = 16


@dataclasses.dataclass(slots=True)
class _Step:
    number: int
    admitted: list[Active]
    source_rows: int
    candidates: int  # the most that any of its records has
    wait: Callable[[], Views]


class Runner:
    def __init__(self, spec: ModelSpec, buffers: Buffers, backend: Backend) -> None:
        self._spec, self._buffers, self.backend = spec, buffers, backend
        self._prefill, self._outputs = Prefill(spec, buffers), Outputs(spec, buffers.seq_slots)
        self._row, self._tracer = buffers.decoder.row, Tracer(spec, buffers.state)
        self._start = spec.special_tokens.start
        self._active: dict[int, Active] = {}
        self._kinds = {Sampling: 0, Beam: 0, Forced: 0}  # how many of each are active
        self._candidates: dict[Active, int] = {}  # of those that want any
        self._is_batch = np.zeros(buffers.seq_slots, bool)  # of each sequence slot
        # For the next step:
        self._admitted: list[Active] = []
        self._source_tokens = 0  # that count against the scheduler's budget
        self._freed: list[int] = []
        self._entering: dict[int, Fields] = {}  # by sequence slot, which is also the row

        self._ticks_owed = 0  # until every row that will not re-enter by itself has stopped
        self._streams = 0  # active sequences whose tokens a client is waiting for
        self._budget_ticks = 0  # until the source tokens count no more
        self._steps = 0
        self._in_flight: deque[_Step] = deque()
        self._steps_ahead = 0 if buffers.mirror.shared else READ_BACKS_IN_FLIGHT - 1
        self.results: Views | None = None  # of the last step that was read
        self.written: list[tuple[int, list[int]]] = []
        self.stalled: list[int] = []

    @property
    def input_tokens(self) -> int:
        return self._source_tokens + self._prefill.tokens

    @property
    def batch_prompt_tokens(self) -> int:
        return self._prefill.batch_tokens

    def pages_needed(self, sequence: Sequence) -> int:
        return pages_needed(sequence, self._spec)

    def start(self, sequence: Sequence, reservation: Reservation) -> None:
        search, seq_slots, pages = sequence.search, reservation.seq_slots, reservation.pages
        reused, positions = reservation.reused_tokens, _room(sequence, pages)
        active = self._active[sequence.id] = Active(
            sequence, seq_slots, pages, reused, positions, self._steps, time.monotonic()
        )
        wanted = sequence.top_logprobs
        if isinstance(search, Beam):
            active.beam = BeamSearch(sequence, search, self._spec.special_tokens)
            wanted = active.beam.candidates_needed
        if wanted:
            active.candidates = min(wanted, self._spec.decoder.vocab_size)
            self._candidates[active] = active.candidates
        active.made = active.reported = active.checked = len(sequence.made_ids)
        self._admitted.append(active)
        self._source_tokens += len(sequence.source_ids)
        self._kinds[type(search)] += 1
        self._streams += sequence.stream
        self._outputs.add(active)
        if sequence.trace:
            self._tracer.add(active)
            self._freed += active.seq_slots  # or a stopped row of their last user would be traced
        if sequence.low_priority:
            self._is_batch[active.seq_slots] = True
        if sequence.prompt_ids or sequence.made_ids or isinstance(search, Forced):
            active.in_prefill = self._prefill.add(active)
        if not active.in_prefill:
            self._begin_search(active)

    def stop(self, sequence_id: int) -> None:
        active = self._active.pop(sequence_id)
        sequence = active.sequence
        if sequence.shares_cache and not active.in_prefill:
            self.written.append((sequence_id, self._outputs.full_depth_ids(active)))
        self._kinds[type(sequence.search)] -= 1
        self._streams -= sequence.stream
        self._outputs.remove(active)
        if sequence.trace:
            self._tracer.remove(active)
        if sequence.low_priority:
            self._is_batch[active.seq_slots] = False
        if active.candidates:
            del self._candidates[active]
        if active.in_prefill:
            self._prefill.remove(active)
        if not self._active:  # no more ticks will run
            self._source_tokens = self._budget_ticks = 0
        if not active.ended:  # else its row can stay STOPPED, and nothing need be sent
            self._freed += active.seq_slots
            for seq_slot in active.seq_slots:
                self._entering.pop(seq_slot, None)

    def reusable_ids(self, sequence: Sequence) -> list[int]:
        if sequence.trace:  # the cache holds no traces
            return []
        known = sequence.known_ids(self._start)[:-1]
        # With exits, the entries of an output differ from those of the same tokens in a prompt.
        return known[: len(sequence.prompt_ids)] if self._spec.halts else known

    def extend(self, sequence_id: int, pages: list[int]) -> None:
        active = self._active[sequence_id]
        active.positions = _room(active.sequence, active.pages)
        seq_slot, position = active.seq_slots[0], len(active.sequence.prompt_ids) + active.made
        kv_slots = (PAGE_TOKENS * np.array(pages)[:, None] + np.arange(PAGE_TOKENS)).ravel()
        self._buffers.decoder.kv_slots.write(
            seq_slot, position, kv_slots[: active.positions - position]
        )
        token = self._outputs.made_ids(active)[-1]
        row = self._row(active.sequence, seq_slot, token, position, active.positions - 1)
        self._entering[seq_slot] = row

    def pause(self, sequence_id: int) -> tuple[Sequence, list[Update]]:
        active = self._active[sequence_id]
        rest = dataclasses.replace(active.sequence, made_ids=self._outputs.made_ids(active))
        unreported = self._outputs.report(active, at_once=True)
        self.stop(sequence_id)
        return rest, [] if unreported is None else [unreported]

    def run(self, turn: Turn = Turn.FULL) -> list[Update]:
        """`turn` is that of the sequences of batch priority."""
        self._enter_rows(turn)
        if self._admitted or self._kinds[Sampling] or self._ticks_owed > 0:
            self._in_flight.append(self._launch(turn))
            if len(self._in_flight) <= self._steps_ahead:
                return []
        return self._collect(self._in_flight.popleft())

    def _begin_search(self, active: Active) -> None:
        sequence, seq_slot = active.sequence, active.seq_slots[0]
        known = sequence.known_ids(self._start)
        last = 0 if active.beam else active.positions - 1
        self._entering[seq_slot] = self._row(sequence, seq_slot, known[-1], len(known) - 1, last)

    def _enter_rows(self, turn: Turn) -> None:
        decoder, entered = self._buffers.decoder, 0
        if self._freed:
            decoder.free(self._freed)
            self._freed.clear()
        if self._prefill.queue:
            most = functools.partial(self._most_prefill_rows, turn)
            entered, complete = self._prefill.fill_rows(
                self._steps, most, with_batch=turn is not Turn.NONE
            )
            for active in complete:
                if not isinstance(active.sequence.search, Forced):
                    self._begin_search(active)
        if self._entering:
            values = as_array([*itertools.chain(*self._entering.values())])
            decoder.rows.write(list(self._entering), values)
        if entered or self._entering:
            self._ticks_owed = self._spec.decoder.loops
            self._entering.clear()

    def _most_prefill_rows(self, turn: Turn, position: int) -> int:
        """On a CPU, a full chunk of a prompt would hold up a stream for dozens of its tokens."""
        most = sys.maxsize
        if turn is Turn.SMALL and self._prefill.only_batch:
            most = small_piece(self._buffers.decoder.capacity - self._buffers.seq_slots)
        if not (self._streams and self._buffers.mirror.shared and self._spec.decoder.layers > 1):
            return most
        running = [active for active in self._active.values() if not active.in_prefill]
        if turn is Turn.NONE:
            running = [active for active in running if not active.sequence.low_priority]
        if not any(active.sequence.stream for active in running):
            return most
        return min(most, rows_beside_streams(self._spec, len(running), position))

    def _launch(self, turn: Turn) -> _Step:
        spec, buffers, backend = self._spec, self._buffers, self.backend
        admitted, self._admitted = self._admitted, []
        source_rows = admit(buffers, spec, admitted) if admitted else 0
        traced = bool(self._tracer.by_seq_slot)
        buffers.begin_step()
        if source_rows:
            assert spec.encoder is not None
            limits = {active.sequence.max_steps for active in admitted}
            for _ in range(max(map(spec.encoder.loop_limit, limits))):
                backend.tick("encoder", source_rows)
            if traced:
                self._tracer.read("encoder", source_rows)
            backend.project_source(source_rows)
            if self._streams and self._budget_ticks <= 0:
                # A stream's token may take this many ticks, and waits for one budget of sources.
                self._budget_ticks = spec.decoder.loops

        ticks = buffers.max_ticks
        if len(self._active) < _BUSY_BATCH:
            ticks = (ticks + 1) // 2
        if self._kinds[Beam] or self._prefill.queue:  # rows will soon wait for the host
            ticks = min(ticks, spec.decoder.loops)
        seq_slot_bound = self._outputs.seq_slot_bound
        bound = self._prefill.bound or seq_slot_bound  # prefill's rows come after the slots' own
        # On a CPU each row adds to a tick's time, so batch work sits out: its rows look free to
        # the backend, and keep their state. On a GPU they cost little, and the device owns them.
        if sits_out := buffers.mirror.shared and turn is Turn.NONE:
            status = buffers.mirror.sent["decoder.status"][: buffers.seq_slots]
            statuses = status[self._is_batch]
            status[self._is_batch] = FREE
        emitting = bound if self._kinds[Forced] else seq_slot_bound
        for _ in range(ticks):
            backend.tick("decoder", bound)
            if traced:
                self._tracer.read("decoder", bound)
            backend.emit(emitting)
        self._ticks_owed -= ticks
        if sits_out:
            status[self._is_batch] = statuses
            self._ticks_owed = spec.decoder.loops
        self._budget_ticks -= ticks
        if self._budget_ticks <= 0:
            self._source_tokens = 0
        self._steps += 1
        candidates = max(self._candidates.values()) if self._candidates else 0
        wait = buffers.read_back(ticks * emitting, candidates)
        return _Step(self._steps - 1, admitted, source_rows, candidates, wait)

    def _collect(self, step: _Step) -> list[Update]:
        self.results = results = step.wait()
        if step.admitted and self._spec.encoder is not None:
            steps, start = results["encoder.loop"][: step.source_rows].tolist(), 0
            if (per_loop := self._spec.encoder.steps_per_loop) > 1:
                steps = [loops * per_loop for loops in steps]
            for active in step.admitted:
                end = start + len(active.sequence.source_ids)
                active.input_steps, start = steps[start:end], end
        news = self._outputs.read(results, step.number, step.candidates)
        if self._prefill.bound:
            news |= dict.fromkeys(self._prefill.collect(results, step.number, self.written))

        updates = []
        branches: list[tuple[int, int, int]] = []
        for active in news:
            if active.in_prefill:
                continue  # its first update gives the steps of its whole prompt
            if active.beam is None:
                made = self._outputs.report(active)
            else:
                made = self._advance(active, active.beam, branches)
            if made is not None:
                updates.append(made)
                if made.finished:
                    self.stop(made.sequence_id)
                    continue
            sequence = active.sequence
            if sequence.shares_cache and len(sequence.prompt_ids) + active.made == active.positions:
                self.stalled.append(sequence.id)
        if branches:
            self._buffers.decoder.inherit(*map(list, zip(*branches, strict=True)))
        return updates

    def _advance(
        self, active: Active, beam: BeamSearch, branches: list[tuple[int, int, int]]
    ) -> Update | None:
        """Adds to `branches` a (slot, parent's slot, position) for each hypothesis that goes on."""
        if not (beam.ready or beam.failed):
            return None
        active.first_token_at = active.first_token_at or time.monotonic()
        if beam.failed:
            return failure(active)
        sequence, live = active.sequence, beam.advance()
        if not live:
            best, *others = beam.best()
            best.traces = beam.traces(best, active.traces) if sequence.trace else []
            last = update(active, best, finished=True)
            last.runners_up, last.explored = others, beam.explored
            return last
        position = len(sequence.prompt_ids) + active.made
        for seq_slot, hypothesis in zip(active.seq_slots, live, strict=False):
            branches.append((seq_slot, active.seq_slots[hypothesis.parent_index], position))
            self._entering[seq_slot] = self._row(sequence, seq_slot, hypothesis.token, position, 0)
        return None


def _room(sequence: Sequence, pages: list[int]) -> int:
    """The positions that it can fill with these pages."""
    if sequence.shares_cache:
        return min(sequence.positions, len(pages) * PAGE_TOKENS)
    return sequence.positions
