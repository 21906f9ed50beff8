"""Takes admitted sequences from their inputs to their last token, a tick at a time.

Greedy choice and plain sampling take the fast path: the backend's `emit` chooses each token and
re-enters the row, and the host only reads `SampledTokens`. The others hand their rows to the host.
"""

import math
import time

import numpy as np

from sut_kernels.interface import Backend
from sut_kernels.spec import ModelSpec
from sut_kernels.state import FREE, STOPPED
from sut_runtime.engine.beam import BeamSearch
from sut_runtime.engine.buffers import Buffers
from sut_runtime.engine.inputs import Active, Prefill, Sources
from sut_runtime.engine.messages import Beam, Forced, Output, Sampling, Sequence, Update
from sut_runtime.engine.options import PAGE_TOKENS, pages_needed
from sut_runtime.engine.scheduler import Reservation
from sut_runtime.engine.search import Sampler, draw_uniforms

_NOT_FINITE = "the model's output is not finite; its weights overflow in this dtype"


class Runner:
    def __init__(self, spec: ModelSpec, buffers: Buffers, backend: Backend, seq_slots: int) -> None:
        self._spec, self._buffers, self._backend = spec, buffers, backend
        self._decoder, self._special = buffers.decoder, spec.special_tokens
        self._sources = Sources(buffers, backend)
        self._prefill = Prefill(buffers, backend, seq_slots, spec.special_tokens.start)
        self._active: dict[int, Active] = {}
        self._decoding: dict[int, Active] = {}  # by sequence slot, which is also the row
        self._watched: dict[
            int, Active
        ] = {}  # fast-path sequence slots that stream, or have no token yet
        self._seq_slot_bound = 0
        self._updates: list[Update] = []

    @property
    def input_tokens(self) -> int:
        return self._sources.tokens + self._prefill.tokens

    def pages_needed(self, sequence: Sequence) -> int:
        return pages_needed(sequence, self._spec)

    def start(self, sequence: Sequence, reservation: Reservation) -> None:
        buffers, seq_slots = self._buffers, reservation.seq_slots
        kv_slots = np.add.outer(
            np.multiply(reservation.pages, PAGE_TOKENS), range(PAGE_TOKENS)
        ).ravel()
        own_count = len(seq_slots) * sequence.positions
        # Position-major, so that a short output touches only the first of its pages.
        own = kv_slots[:own_count].reshape(sequence.positions, len(seq_slots)).T
        active = self._active[sequence.id] = Active(sequence, seq_slots, own, time.monotonic())
        self._decoder.kv_slots.host[seq_slots, : sequence.positions] = own
        buffers.tables_changed = True
        if length := len(sequence.source_ids):
            depth = self._spec.decoder.loops
            entries = np.add.outer(kv_slots[own_count:] * depth, range(depth)).ravel()
            buffers.source_entries.host[seq_slots, :length] = entries[:length]
            self._sources.add(active)
        else:
            self._begin_decoder(active)

    def stop(self, sequence_id: int) -> None:
        active = self._active.pop(sequence_id)
        self._sources.remove(active)
        self._prefill.remove(active)
        for seq_slot in active.seq_slots:
            self._decoder.status[seq_slot] = FREE
            self._decoding.pop(seq_slot, None)
            self._watched.pop(seq_slot, None)
        self._seq_slot_bound = self._seq_slot_bound if self._decoding else 0

    def run(self, max_ticks: int) -> list[Update]:
        self._prefill.fill_rows()
        source_bound, seq_slot_bound = self._sources.bound, self._seq_slot_bound
        decoder_bound = max(seq_slot_bound, self._prefill.bound)
        if max_ticks > 1 and (self.input_tokens or any(a.search for a in self._decoding.values())):
            max_ticks = 1  # some row will need the host as soon as it halts
        self._buffers.push()
        for _ in range(max_ticks):
            if source_bound:
                self._backend.tick("encoder", source_bound)
            if decoder_bound:
                self._backend.tick("decoder", decoder_bound)
            if seq_slot_bound:
                self._backend.emit(seq_slot_bound)
        self._buffers.pull()

        if seq_slot_bound:
            self._collect_seq_slots(seq_slot_bound)
        if self._prefill.bound:
            for active, scored in self._prefill.collect():
                if scored.ids:
                    self._report(active, scored, finished=True)
                else:
                    self._begin_search(active)
        if source_bound:
            for active in self._sources.collect():
                self._begin_decoder(active)
        updates, self._updates = self._updates, []
        return updates

    def _begin_decoder(self, active: Active) -> None:
        if active.sequence.prompt_ids or isinstance(active.sequence.search, Forced):
            self._prefill.add(active)
        else:
            self._begin_search(active)

    def _begin_search(self, active: Active) -> None:
        sequence, search, seq_slot = active.sequence, active.sequence.search, active.seq_slots[0]
        position, temperature = len(sequence.prompt_ids), None
        if isinstance(search, Beam):
            active.search = BeamSearch(sequence, search, self._special)
        elif isinstance(search, Sampling) and search.plain and not sequence.top_logprobs:
            temperature = search.temperature
            self._watched[seq_slot] = active
            if temperature:
                uniforms = draw_uniforms(search, sequence.max_tokens)
                self._buffers.uniforms.host[active.kv_slots[0, position:]] = uniforms
                self._buffers.tables_changed = True
        elif isinstance(search, Sampling):
            active.search = Sampler(sequence, search, self._special)
        active.hypotheses = 1
        token = sequence.prompt_ids[-1] if position else self._special.start
        self._decoder.enter(
            active.seq_slots, sequence, active.seq_slots, [token], position, temperature
        )
        self._decoder.status[active.seq_slots[1:]] = FREE  # until the beam branches
        self._decoding |= dict.fromkeys(active.seq_slots, active)
        self._seq_slot_bound = max(self._seq_slot_bound, max(active.seq_slots) + 1)

    def _collect_seq_slots(self, bound: int) -> None:
        stopped: dict[Active, int] = {}
        for seq_slot in (self._decoder.status[:bound] == STOPPED).nonzero()[0].tolist():
            active = self._decoding[seq_slot]
            if active.search is None:
                self._check_sampled(active, int(self._decoder.position[seq_slot]) + 1)
            else:
                stopped[active] = stopped.get(active, 0) + 1
        if self._watched:
            self._watch_sampled(self._decoder.position[:bound].tolist())
        if not stopped:
            return
        # The hypotheses of a beam wait for each other.
        ready = [active for active, count in stopped.items() if count == active.hypotheses]
        if beams := {a: a.search for a in ready if isinstance(a.search, BeamSearch)}:
            self._advance_beams(beams)
        if samplers := {a: a.search for a in ready if isinstance(a.search, Sampler)}:
            self._advance_samplers(samplers)

    def _watch_sampled(self, positions: list[int]) -> None:
        for seq_slot, active in list(self._watched.items()):
            if positions[seq_slot] > len(active.sequence.prompt_ids) + active.reported:
                if active.sequence.stream:
                    self._read_sampled(active, positions[seq_slot], finished=False)
                else:
                    active.first_token_at = time.monotonic()
                    del self._watched[seq_slot]

    def _check_sampled(self, active: Active, end: int) -> None:
        """The row has stopped: at its end, or to be checked for a loop, and then it goes on."""
        sequence, seq_slot = active.sequence, active.seq_slots[0]
        ids = self._buffers.tokens.host[active.kv_slots[0, len(sequence.prompt_ids) : end]].tolist()
        if ids[-1] == self._special.end or sequence.is_cut_after(ids):
            self._read_sampled(active, end, finished=True)
        else:
            assert isinstance(sequence.search, Sampling)
            self._decoder.enter(
                [seq_slot], sequence, seq_slot, ids[-1:], end, sequence.search.temperature
            )

    def _read_sampled(self, active: Active, end: int, *, finished: bool) -> None:
        kv_slots = active.kv_slots[0, len(active.sequence.prompt_ids) + active.reported : end]
        output = Output(
            self._buffers.tokens.host[kv_slots].tolist(),
            self._buffers.log_probs.host[kv_slots].tolist(),
            self._decoder.steps(kv_slots),
        )
        self._report(active, output, finished=finished)

    def _advance_samplers(self, samplers: dict[Active, Sampler]) -> None:
        rows = [active.seq_slots[0] for active in samplers]
        log_probs = self._backend.log_probs(self._buffers.indices(rows))
        finite, steps = log_probs.sum(dim=1).isfinite().tolist(), self._decoder.last_steps(rows)
        going, tokens = [], []
        for at, (active, sampler) in enumerate(samplers.items()):
            if not finite[at]:
                self._report(active, Output(), finished=True).error = _NOT_FINITE
                continue
            token = sampler.advance(log_probs[at : at + 1], steps[at : at + 1])
            active.first_token_at = active.first_token_at or time.monotonic()
            if token is not None:
                going.append(rows[at])
                tokens.append(token)
            if active.sequence.stream or token is None:
                self._report(active, sampler.output[active.reported :], finished=token is None)
        self._decoder.follow(going, going, tokens)

    def _advance_beams(self, beams: dict[Active, BeamSearch]) -> None:
        rows = [seq_slot for active in beams for seq_slot in active.seq_slots[: active.hypotheses]]
        count = min(max(b.candidates_needed for b in beams.values()), self._spec.decoder.vocab_size)
        values, ids = (
            t.tolist() for t in self._backend.likeliest(self._buffers.indices(rows), count)
        )
        steps, start = self._decoder.last_steps(rows), 0
        self._decoder.status[rows] = FREE
        seq_slots, parents, tokens = [], [], []
        for active, beam in beams.items():
            part = slice(start, start := start + active.hypotheses)
            if not math.isfinite(sum(map(sum, values[part]))):
                self._report(active, Output(), finished=True).error = _NOT_FINITE
            elif live := beam.advance(values[part], ids[part], steps[part]):
                active.first_token_at = active.first_token_at or time.monotonic()
                active.hypotheses = len(live)
                seq_slots += active.seq_slots[: len(live)]
                parents += [active.seq_slots[hypothesis.parent_index] for hypothesis in live]
                tokens += [hypothesis.token for hypothesis in live]
            else:
                best, *others = beam.best()
                update = self._report(active, best, finished=True)
                update.runners_up, update.explored = others, beam.explored
        self._decoder.follow(seq_slots, parents, tokens)
        self._buffers.tables_changed = True

    def _report(self, active: Active, output: Output, *, finished: bool) -> Update:
        active.first_token_at = active.first_token_at or time.monotonic()
        input_steps = [] if active.reported else active.input_steps
        active.reported += len(output.ids)
        update = Update(
            active.sequence.id,
            output,
            finished,
            input_steps,
            active.started_at,
            active.first_token_at,
        )
        if not math.isfinite(sum(output.logprobs)):
            update.error, update.finished = _NOT_FINITE, True
        self._updates.append(update)
        if update.finished:
            self.stop(active.sequence.id)
        return update
