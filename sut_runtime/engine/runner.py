"""Takes admitted sequences from their inputs to their last token, a tick at a time.

Greedy choice and plain sampling take the fast path: the backend's `emit` chooses each token and
re-enters the row, and the host only reads the tape. The others hand their rows to the host.
"""

import math
import time

import numpy as np

from sut_kernels.interface import Backend
from sut_kernels.shapes import END_ID, ModelShape
from sut_kernels.state import FREE, STOPPED
from sut_runtime.engine.beam import BeamSearch
from sut_runtime.engine.buffers import Buffers
from sut_runtime.engine.inputs import Active, Prefixes, Sources
from sut_runtime.engine.messages import Beam, Forced, Output, Sampling, Sequence, Update
from sut_runtime.engine.options import PAGE_CELLS, pages_needed
from sut_runtime.engine.scheduler import Reservation
from sut_runtime.engine.search import Sampler, draw_uniforms

_NOT_FINITE = "the model's output is not finite; its weights overflow in this dtype"


class Runner:
    def __init__(self, shape: ModelShape, buffers: Buffers, backend: Backend, lanes: int) -> None:
        self._shape, self._buffers, self._backend = shape, buffers, backend
        self._decoder = buffers.decoder
        self._sources = Sources(buffers, backend)
        self._prefixes = Prefixes(buffers, backend, first_row=lanes)
        self._active: dict[int, Active] = {}
        self._decoding: dict[int, Active] = {}  # by lane, which is also the row
        self._watched: dict[int, Active] = {}  # fast-path lanes that stream, or have no token yet
        self._lane_bound = 0
        self._updates: list[Update] = []

    @property
    def input_tokens(self) -> int:
        return self._sources.tokens + self._prefixes.tokens

    def pages_needed(self, sequence: Sequence) -> int:
        return pages_needed(sequence, self._shape)

    def start(self, sequence: Sequence, reservation: Reservation) -> None:
        buffers, lanes = self._buffers, reservation.lanes
        cells = np.add.outer(np.multiply(reservation.pages, PAGE_CELLS), range(PAGE_CELLS)).ravel()
        own_count = len(lanes) * sequence.positions
        # Position-major, so that a short output touches only the first of its pages.
        own = cells[:own_count].reshape(sequence.positions, len(lanes)).T
        active = self._active[sequence.id] = Active(sequence, lanes, own, time.monotonic())
        self._decoder.cells.host[lanes, : sequence.positions] = own
        buffers.tables_changed = True
        if length := len(sequence.source_ids):
            depth = self._shape.decoder.steps
            entries = np.add.outer(cells[own_count:] * depth, range(depth)).ravel()
            buffers.source_entries.host[lanes, :length] = entries[:length]
            self._sources.add(active)
        else:
            self._begin_decoder(active)

    def stop(self, sequence_id: int) -> None:
        active = self._active.pop(sequence_id)
        self._sources.remove(active)
        self._prefixes.remove(active)
        for lane in active.lanes:
            self._decoder.status[lane] = FREE
            self._decoding.pop(lane, None)
            self._watched.pop(lane, None)
        self._lane_bound = self._lane_bound if self._decoding else 0

    def run(self, max_ticks: int) -> list[Update]:
        self._prefixes.fill_rows()
        source_bound, lane_bound = self._sources.bound, self._lane_bound
        decoder_bound = max(lane_bound, self._prefixes.bound)
        if max_ticks > 1 and (self.input_tokens or any(a.search for a in self._decoding.values())):
            max_ticks = 1  # some row will need the host as soon as it halts
        self._buffers.push()
        for _ in range(max_ticks):
            if source_bound:
                self._backend.tick("encoder", source_bound)
            if decoder_bound:
                self._backend.tick("decoder", decoder_bound)
            if lane_bound:
                self._backend.emit(lane_bound)
        self._buffers.pull()

        if lane_bound:
            self._collect_lanes(lane_bound)
        if self._prefixes.bound:
            for active, scored in self._prefixes.collect():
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
            self._prefixes.add(active)
        else:
            self._begin_search(active)

    def _begin_search(self, active: Active) -> None:
        sequence, search, lane = active.sequence, active.sequence.search, active.lanes[0]
        position, temperature = len(sequence.prompt_ids), None
        if isinstance(search, Beam):
            active.search = BeamSearch(sequence, search)
        elif isinstance(search, Sampling) and search.plain and not sequence.top_logprobs:
            temperature = search.temperature
            self._watched[lane] = active
            if temperature:
                uniforms = draw_uniforms(search, sequence.max_tokens)
                self._buffers.uniforms.host[active.cells[0, position:]] = uniforms
                self._buffers.tables_changed = True
        elif isinstance(search, Sampling):
            active.search = Sampler(sequence, search)
        active.hypotheses = 1
        token = sequence.prompt_ids[-1] if position else END_ID
        self._decoder.enter(active.lanes, sequence, active.lanes, [token], position, temperature)
        self._decoder.status[active.lanes[1:]] = FREE  # until the beam branches
        self._decoding |= dict.fromkeys(active.lanes, active)
        self._lane_bound = max(self._lane_bound, max(active.lanes) + 1)

    def _collect_lanes(self, bound: int) -> None:
        stopped: dict[Active, int] = {}
        for lane in (self._decoder.status[:bound] == STOPPED).nonzero()[0].tolist():
            active = self._decoding[lane]
            if active.search is None:
                self._check_tape(active, int(self._decoder.position[lane]) + 1)
            else:
                stopped[active] = stopped.get(active, 0) + 1
        if self._watched:
            self._watch_tapes(self._decoder.position[:bound].tolist())
        # The hypotheses of a beam wait for each other.
        ready = [active for active, count in stopped.items() if count == active.hypotheses]
        if beams := {a: a.search for a in ready if isinstance(a.search, BeamSearch)}:
            self._advance_beams(beams)
        if samplers := {a: a.search for a in ready if isinstance(a.search, Sampler)}:
            self._advance_samplers(samplers)

    def _watch_tapes(self, positions: list[int]) -> None:
        for lane, active in list(self._watched.items()):
            if positions[lane] > len(active.sequence.prompt_ids) + active.reported:
                if active.sequence.stream:
                    self._read_tape(active, positions[lane], finished=False)
                else:
                    active.first_token_at = time.monotonic()
                    del self._watched[lane]

    def _check_tape(self, active: Active, end: int) -> None:
        """The row has stopped: at its end, or to be checked for a loop, and then it goes on."""
        sequence, lane = active.sequence, active.lanes[0]
        ids = self._buffers.tokens.host[active.cells[0, len(sequence.prompt_ids) : end]].tolist()
        if ids[-1] == END_ID or sequence.is_cut_after(ids):
            self._read_tape(active, end, finished=True)
        else:
            assert isinstance(sequence.search, Sampling)
            self._decoder.enter([lane], sequence, lane, ids[-1:], end, sequence.search.temperature)

    def _read_tape(self, active: Active, end: int, *, finished: bool) -> None:
        cells = active.cells[0, len(active.sequence.prompt_ids) + active.reported : end]
        tapes = (self._buffers.tokens, self._buffers.log_probs, self._decoder.steps)
        self._report(
            active, Output(*(tape.host[cells].tolist() for tape in tapes)), finished=finished
        )

    def _advance_samplers(self, samplers: dict[Active, Sampler]) -> None:
        rows = [active.lanes[0] for active in samplers]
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
        rows = [lane for active in beams for lane in active.lanes[: active.hypotheses]]
        count = min(
            max(b.candidates_needed for b in beams.values()), self._shape.decoder.vocab_size
        )
        values, ids = (
            t.tolist() for t in self._backend.likeliest(self._buffers.indices(rows), count)
        )
        steps, start = self._decoder.last_steps(rows), 0
        self._decoder.status[rows] = FREE
        lanes, parents, tokens = [], [], []
        for active, beam in beams.items():
            part = slice(start, start := start + active.hypotheses)
            if not math.isfinite(sum(map(sum, values[part]))):
                self._report(active, Output(), finished=True).error = _NOT_FINITE
            elif live := beam.advance(values[part], ids[part], steps[part]):
                active.first_token_at = active.first_token_at or time.monotonic()
                active.hypotheses = len(live)
                lanes += active.lanes[: len(live)]
                parents += [active.lanes[hypothesis.parent_index] for hypothesis in live]
                tokens += [hypothesis.token for hypothesis in live]
            else:
                best, *others = beam.best()
                update = self._report(active, best, finished=True)
                update.runners_up, update.explored = others, beam.explored
        self._decoder.follow(lanes, parents, tokens)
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
