"""Carries out the scheduler's plans: it takes sequences from their inputs to their last token.

An iteration runs the newly admitted sources through the whole encoder, and then a few ticks of the
decoder, in which rows choose their tokens and re-enter by themselves. Only the rows of a beam, a
draft or a grammar wait for the host. The host then reads back the statuses and the new tokens.
"""

import itertools
import math
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from sut_kernels.interface import Backend
from sut_kernels.spec import ModelSpec
from sut_kernels.state import RESTING
from sut_runtime.engine.admission import Active, admit
from sut_runtime.engine.beam import BeamSearch
from sut_runtime.engine.device.buffers import Buffers, Fields
from sut_runtime.engine.device.mirror import Views, as_array
from sut_runtime.engine.drafts.draft_model import DraftModel
from sut_runtime.engine.drafts.drafter import Drafter
from sut_runtime.engine.drafts.proposal import Proposal
from sut_runtime.engine.grammars.guide import Compile
from sut_runtime.engine.grammars.guided import Guided
from sut_runtime.engine.messages import Beam, Forced, Sampling, Update
from sut_runtime.engine.options import PAGE_TOKENS, can_verify
from sut_runtime.engine.outputs import Outputs, failure, update
from sut_runtime.engine.plan import Admitted, Plan, Result
from sut_runtime.engine.policy import Policy
from sut_runtime.engine.prefill import Piece, Prefill, rows_beside_streams
from sut_runtime.engine.priority import Turn, small_piece
from sut_runtime.engine.tracing import Tracer

# With fewer sequences than this, an iteration has half as many ticks. The host then has time to
# spare, and a sequence that ends is reported sooner.
_BUSY_BATCH = 16
_LEAST_THRESHOLD = 1e-30  # so that a leniency is finite


@dataclass(slots=True)
class _Launch:
    """An iteration that the device has been given, and whose results the host has not read."""

    iteration: int
    admitted: list[Active]
    source_rows: int
    candidates: int  # the most that were recorded for any token
    proposals: list[Proposal]
    pieces: list[Piece]  # of prompts, if the host runs ahead and has already freed their rows
    wait: Callable[[], Views]


class Runner:
    def __init__(
        self,
        spec: ModelSpec,
        policy: Policy,
        buffers: Buffers,
        backend: Backend,
        draft: DraftModel | None = None,
        compile_grammar: Compile | None = None,
    ) -> None:
        self._spec, self._policy, self._buffers, self.backend = spec, policy, buffers, backend
        self._prefill, self._outputs = Prefill(spec, buffers), Outputs(spec, buffers.seq_slots)
        self._row, self._tracer = buffers.decoder.row, Tracer(spec, buffers.state)
        self._drafter = Drafter(spec, policy, self._outputs, draft)
        self._guided = Guided(spec, self._outputs, compile_grammar)
        self._can_verify = can_verify(spec)
        self._active: dict[int, Active] = {}
        self._kinds = {Sampling: 0, Beam: 0, Forced: 0}  # how many of each are active
        self._candidates: dict[Active, int] = {}  # how many to record, for those that want any
        # The rows that the next launch frees and enters. A sequence slot's number is its row's too.
        self._freed: list[int] = []
        self._entering: dict[int, Fields] = {}
        self._ticks_owed = 0  # After these every row has stopped, so more would be empty.
        self._iteration = 0
        self._in_flight: deque[_Launch] = deque()
        self.results: Views | None = None  # the last read-back

    def execute(self, plan: Plan) -> Result:
        result = Result([], 0, {}, {}, {})
        for sequence_id in plan.paused:
            if unreported := self._outputs.report(self._active[sequence_id], at_once=True):
                result.updates.append(unreported)
            self._stop(self._active[sequence_id], {})  # Its keys were shared when it stalled.
        for sequence_id, pages in plan.grown.items():
            self._grow(self._active[sequence_id], pages)
        if self._in_flight and (self._guided.running or self._wants_drafts(plan)):
            self._collect(self._in_flight.popleft(), result)  # They start from the latest tokens.
        admitted = list(map(self._start, plan.admitted)) if plan.admitted else []
        if not self._active:
            return result
        if self._prefill.queue or self._freed:
            self._enter_prompts(plan.turn)
        proposals = [] if self._in_flight else self._propose(plan.resting_slots)
        borrowed = self._enter_proposals(proposals, plan.resting_slots) if proposals else range(0)
        if self._entering:
            self._write_entering()
        if admitted or self._ticks_owed > 0:
            result.ticks = self._launch(plan, admitted, proposals, borrowed.stop)
        self._freed += borrowed
        # When the host runs ahead, it leaves the launch that it has just made for the next call.
        is_ahead = result.ticks and self._policy.runs_ahead and not proposals
        if len(self._in_flight) > (1 if is_ahead else 0):
            self._collect(self._in_flight.popleft(), result)
        if self._prefill.by_seq_slot:
            result.unread = self._prefill.unread()
        return result

    def abort(self, sequence_ids: list[int]) -> dict[int, list[int]]:
        """Stop those of the sequences that are running. Return what `Result.written` would hold."""
        written: dict[int, list[int]] = {}
        for active in filter(None, map(self._active.get, sequence_ids)):
            self._stop(active, written)
        return written

    def _start(self, admitted: Admitted) -> Active:
        sequence, search = admitted.sequence, admitted.sequence.search
        positions = sequence.positions
        if sequence.shares_cache:
            positions = min(positions, len(admitted.pages) * PAGE_TOKENS)
        active = Active(*admitted, positions, self._iteration, time.monotonic())
        active.shortlists = sequence.shortlists if self._policy.previews else 0
        wanted, self._active[sequence.id] = sequence.top_logprobs, active
        if isinstance(search, Beam):
            active.beam = BeamSearch(sequence, search, self._spec.special_tokens)
            wanted = active.beam.candidates_needed
        if wanted:
            active.candidates = min(wanted, self._spec.decoder.vocab_size)
            self._candidates[active] = active.candidates
        active.made = active.reported = active.checked = len(sequence.made_ids)
        self._kinds[type(search)] += 1
        if self._drafter.model is not None:
            self._drafter.model.forget(active.pages[active.reused_tokens // PAGE_TOKENS :])
        has_source = self._drafter.model or sequence.hint_ids or self._spec.encoder is None
        if sequence.drafts and has_source and self._can_verify and isinstance(search, Sampling):
            active.is_drafted = True
            if self._drafter.model is not None and sequence.threshold < 1:
                active.leniency = -math.log(max(sequence.threshold, _LEAST_THRESHOLD))
            self._drafter.add(active)
        if sequence.grammar is not None:
            self._guided.add(active)
        self._outputs.add(active)
        if sequence.trace:
            self._tracer.add(active)
            self._freed += active.seq_slots  # A stopped row of their last user must not be traced.
        if sequence.prompt_ids or sequence.made_ids or isinstance(search, Forced):
            active.in_prefill = self._prefill.add(active)
        if not active.in_prefill:
            self._begin_search(active)
        return active

    def _stop(self, active: Active, written: dict[int, list[int]]) -> None:
        if active.sequence.shares_cache and not active.in_prefill:
            written[active.sequence.id] = self._outputs.full_depth_ids(active)
        del self._active[active.sequence.id]
        self._kinds[type(active.sequence.search)] -= 1
        if not self._kinds[Sampling]:  # No row is left that re-enters by itself.
            self._ticks_owed = min(self._ticks_owed, self._spec.decoder.loops)
        self._outputs.remove(active)
        self._candidates.pop(active, None)
        if active.guide:
            del self._guided.running[active]
        if active.is_drafted:
            self._drafter.remove(active)
        if active.sequence.trace:
            self._tracer.remove(active)
        if active.in_prefill:
            self._prefill.remove(active)
        if not active.ended:  # A row that ended by itself can stay STOPPED, which saves a write.
            self._freed += active.seq_slots
            for seq_slot in active.seq_slots:
                self._entering.pop(seq_slot, None)

    def _grow(self, active: Active, pages: list[int]) -> None:
        """Add the pages to a stalled sequence's table, and let its last token enter."""
        sequence, seq_slot, position = active.sequence, active.seq_slots[0], active.positions
        kv_slots = (PAGE_TOKENS * np.array(pages)[:, None] + np.arange(PAGE_TOKENS)).ravel()
        kv_slots = kv_slots[: sequence.positions - position]
        self._buffers.decoder.kv_slots.write(seq_slot, position, kv_slots)
        active.positions += len(kv_slots)
        active.pages = active.pages + pages
        if self._drafter.model is not None:
            self._drafter.model.forget(pages)
        self._resume(active)

    def _begin_search(self, active: Active) -> None:
        active.is_searching = True
        self._resume(active, active.sequence.known_ids(self._spec.special_tokens.start)[-1])

    def _resume(self, active: Active, token: int | None = None) -> None:
        """Let the last token enter, and run on. A lenient or guided one waits for a proposal."""
        if active.leniency or active.guide:
            return
        seq_slot, position = active.seq_slots[0], len(active.sequence.prompt_ids) + active.made
        if token is None:
            (token,) = self._outputs.tokens(active, position - 1)
        last = 0 if active.beam else active.positions - 1
        self._entering[seq_slot] = self._row(active.sequence, seq_slot, token, position, last)
        self._owe((last + 1 - position) * self._spec.decoder.loops)

    def _owe(self, ticks: int) -> None:
        self._ticks_owed = max(self._ticks_owed, ticks)

    def _wants_drafts(self, plan: Plan) -> bool:
        running = len(self._active)
        return self._drafter.may_propose(running) and bool(
            self._drafter.choose(running, plan.resting_slots)
        )

    def _enter_prompts(self, turn: Turn) -> None:
        if self._freed:
            self._buffers.decoder.free(self._freed)
            self._freed.clear()
        if self._prefill.queue:
            if self._policy.runs_ahead:  # A chunk then holds its rows for just one iteration.
                self._prefill.move_after(self._outputs.seq_slot_bound)
            entered, complete = self._prefill.fill_rows(turn, self._prefill_rows)
            for active in complete:
                if not isinstance(active.sequence.search, Forced):
                    self._begin_search(active)
            if entered:
                self._owe(self._spec.decoder.loops)

    def _propose(self, resting_slots: list[int]) -> list[Proposal]:
        running, proposals = len(self._active), []
        waiting = self._guided.waiting(running, resting_slots) if self._guided.running else None
        if self._drafter.may_propose(running):
            proposals = self._drafter.propose(running, resting_slots)
        if waiting:
            end = self._prefill.first_row if self._prefill.bound else self._buffers.first_prompt_row
            self._guided.complete(waiting, proposals, end - self._first_spare_row(resting_slots))
        return proposals

    def _first_spare_row(self, resting_slots: list[int]) -> int:
        return max(self._outputs.seq_slot_bound, max(resting_slots, default=-1) + 1)

    def _enter_proposals(self, proposals: list[Proposal], resting_slots: list[int]) -> range:
        """Give each input a row that emits just once. Return the rows that were borrowed."""
        first = free = self._first_spare_row(resting_slots)
        for active, _, position, tokens, inputs in proposals:
            seq_slot = active.seq_slots[0]
            if tokens:
                self._buffers.tokens.write(seq_slot, position, as_array(tokens))
            rows, free = [seq_slot, *range(free, free + len(inputs) - 1)], free + len(inputs) - 1
            for at, (row, token) in enumerate(zip(rows, inputs, strict=True), position):
                self._entering[row] = self._row(active.sequence, seq_slot, token, at, 0)
                if active.guide:
                    self._buffers.write_mask(row, active.guide.mask(active.made + at - position))
        return range(first, free)

    def _write_entering(self) -> None:
        values = as_array([*itertools.chain(*self._entering.values())])
        self._buffers.decoder.rows.write(list(self._entering), values)
        self._owe(self._spec.decoder.loops)
        self._entering.clear()

    def _prefill_rows(self, turn: Turn, position: int) -> int:
        """Limit the rows for prompts. A full chunk could hold up a stream for dozens of tokens."""
        most, queue = self._policy.input_budget, self._prefill.queue
        if turn is Turn.SMALL and all(prompt.active.sequence.low_priority for prompt in queue):
            most = small_piece(most)
        if self._policy.rows_are_costly and self._spec.decoder.layers > 1:
            running = [active.sequence for active in self._active.values() if not active.in_prefill]
            running = [s for s in running if not (turn is Turn.NONE and s.low_priority)]
            if any(sequence.stream for sequence in running):
                return min(most, rows_beside_streams(self._spec, len(running), position))
        return most

    def _launch(
        self,
        plan: Plan,
        admitted: list[Active],
        proposals: list[Proposal],
        draft_bound: int,
    ) -> int:
        """Give the device an iteration's work, and return the number of the decoder's ticks."""
        spec, buffers, backend = self._spec, self._buffers, self.backend
        resting_slots = plan.resting_slots
        source_rows = admit(buffers, spec, admitted) if admitted else 0
        traced = bool(self._tracer.by_seq_slot)
        buffers.begin_iteration()
        if source_rows:
            assert spec.encoder is not None
            limits = {active.sequence.max_steps for active in admitted}
            for _ in range(max(map(spec.encoder.loop_limit, limits))):
                backend.tick("encoder", source_rows)
            if traced:
                self._tracer.read("encoder", source_rows)
            backend.project_source(source_rows)

        ticks = self._policy.max_ticks
        if len(self._active) < _BUSY_BATCH:
            ticks = (ticks + 1) // 2
        if whole_chunk := self._policy.runs_ahead and self._prefill.bound:
            ticks = max(ticks, spec.decoder.loops)
        ticks = max(min(ticks, self._ticks_owed), 1)
        if self._kinds[Beam] or self._prefill.queue or proposals:  # Rows will wait for the host.
            ticks = min(ticks, spec.decoder.loops)
        seq_slot_bound = max(self._outputs.seq_slot_bound, draft_bound)
        bound = self._prefill.bound or seq_slot_bound  # Prompts' rows come after the slots' rows.
        emitting = bound if self._kinds[Forced] else seq_slot_bound
        if plan.holds_decoder and not proposals:
            ticks = 0
        most = ticks  # The further ones run only while no row has emitted.
        if plan.is_alone and not (self._prefill.bound or self._prefill.queue or proposals):
            if not (admitted or self._outputs.is_watched):
                ticks = max(ticks, min(self._policy.unwatched_ticks, self._ticks_owed))
            most = max(ticks, min(self._policy.silent_ticks, self._ticks_owed))
        if resting_slots:
            statuses = buffers.decoder.swap_statuses(resting_slots, RESTING)
        for tick in range(most):
            if tick == ticks:
                if buffers.has_sampled():
                    break
                ticks += 1
            if tick == spec.decoder.loops:  # The prompts' rows have stopped.
                bound = seq_slot_bound
            backend.tick("decoder", bound)
            if traced:
                self._tracer.read("decoder", bound)
            backend.emit(min(emitting, bound))
        if resting_slots:
            buffers.decoder.swap_statuses(resting_slots, statuses)
        else:
            self._ticks_owed -= ticks
        pieces = self._prefill.release_all() if whole_chunk else []
        candidates = max(self._candidates.values()) if self._candidates else 0
        wait = buffers.read_back(ticks * emitting, candidates)
        self._in_flight.append(
            _Launch(self._iteration, admitted, source_rows, candidates, proposals, pieces, wait)
        )
        self._iteration += 1
        return ticks

    def _collect(self, launch: _Launch, result: Result) -> None:
        """Wait for a launch to end, and add what it made to `result`."""
        self.results = results = launch.wait()
        if launch.admitted and self._spec.encoder is not None:
            steps, start = results["encoder.loop"][: launch.source_rows].tolist(), 0
            if (per_loop := self._spec.encoder.steps_per_loop) > 1:
                steps = [loops * per_loop for loops in steps]
            for active in launch.admitted:
                end = start + len(active.sequence.source_ids)
                active.input_steps, start = steps[start:end], end
        news = self._outputs.read(results, launch.iteration, launch.candidates)
        for proposal in launch.proposals:
            if proposal.tokens:
                self._drafter.settle(proposal)
        verified = {proposal.active for proposal in launch.proposals}
        pieces = self._prefill.release_stopped(results) if self._prefill.bound else launch.pieces
        if pieces:
            news |= dict.fromkeys(self._prefill.collect(pieces, results, result.written))

        branches: list[tuple[int, int, int]] = []
        for active in news:
            if active.in_prefill:
                continue  # Its first update must give the steps of its whole prompt.
            sequence, beam = active.sequence, active.beam
            new = self._advance(active, beam, branches) if beam else self._outputs.report(active)
            if new is not None:
                result.updates.append(new)
                if new.finished:
                    self._stop(active, result.written)
                    continue
            if sequence.shares_cache and len(sequence.prompt_ids) + active.made == active.positions:
                result.stalled[sequence.id] = self._outputs.made_ids(active)
                result.written[sequence.id] = self._outputs.full_depth_ids(active)
            elif active in verified:
                self._resume(active)
        if branches:
            self._buffers.decoder.inherit(*map(list, zip(*branches, strict=True)))

    def _advance(
        self, active: Active, beam: BeamSearch, branches: list[tuple[int, int, int]]
    ) -> Update | None:
        """Extend a beam, and add (slot, parent's slot, position) to `branches` for what goes on."""
        if not (beam.ready or beam.failed):
            return None
        active.first_token_at = active.first_token_at or time.monotonic()
        if beam.failed:
            return failure(active)
        sequence, live = active.sequence, beam.advance()
        if not live:
            best, *others = beam.best(active.traces)
            last = update(active, best, finished=True)
            last.runners_up, last.explored = others, beam.explored
            return last
        position = len(sequence.prompt_ids) + active.made
        for seq_slot, hypothesis in zip(active.seq_slots, live, strict=False):
            branches.append((seq_slot, active.seq_slots[hypothesis.parent_index], position))
            self._entering[seq_slot] = self._row(sequence, seq_slot, hypothesis.token, position, 0)
        return None
