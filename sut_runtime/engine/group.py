"""The engines of several models, which take turns on one thread."""

import time
from collections import Counter
from collections.abc import Mapping

from sut_runtime.engine.engine import Engine
from sut_runtime.engine.messages import Sequence, Update
from sut_runtime.engine.priority import TimeShare, Turn


class EngineGroup:
    """Each request has an equal share of the time, spent where its sequences are.

    So a small model's quick iterations do not each wait for a slow one of a large model. And while
    a document is mostly in a cascade's first stages, the few passages that have moved on take
    little time, and gather into a batch that is worth a read of the large model's weights.

    While there is work of both priorities, a `TimeShare` first decides which of them runs.
    """

    def __init__(self, engines: Mapping[str, Engine]) -> None:
        self.engines = dict(engines)  # An idle one may be added or removed between iterations.
        self._priorities = TimeShare()
        self._owed_s: dict[str, float] = {}  # the time that each busy engine is owed

    @property
    def busy(self) -> bool:
        return any(engine.scheduler.busy for engine in self.engines.values())

    def add(self, engine: str, request: int, sequences: list[Sequence]) -> None:
        self.engines[engine].add(sequences, request)

    def abort(self, sequence_ids: list[int]) -> None:
        for engine in self.engines.values():
            engine.abort(sequence_ids)

    def step(self) -> list[Update]:
        """Run one iteration of one engine."""
        busy = [name for name, engine in self.engines.items() if engine.scheduler.busy]
        if len(busy) == 1 and not (only := self.engines[busy[0]]).scheduler.has_low_priority:
            self._owed_s.clear()
            return only.step()
        self._owed_s = {name: self._owed_s.get(name, 0.0) for name in busy}
        low_priority = [name for name in busy if self.engines[name].scheduler.has_low_priority]
        if not low_priority:
            return self._step_one_of(busy, Turn.FULL)
        interactive = [name for name in busy if self.engines[name].scheduler.has_interactive]
        began = time.perf_counter()
        turn = self._priorities.turn(began, interactive=bool(interactive))
        updates = self._step_one_of(interactive if turn is Turn.NONE else low_priority, turn)
        self._priorities.took(turn, time.perf_counter() - began)
        return updates

    def _step_one_of(self, names: list[str], turn: Turn) -> list[Update]:
        """Run the engine that is owed the most time."""
        if len(names) < 2:
            return self.engines[names[0]].step(turn) if names else []
        shares, chosen = self._shares(names), max(names, key=self._owed_s.__getitem__)
        began = time.perf_counter()
        updates = self.engines[chosen].step(turn)
        spent_s = time.perf_counter() - began
        # An engine that went idle took its debt with it, so the rest are brought back to zero.
        mean_s = sum(self._owed_s[name] for name in names) / len(names)
        for name in names:
            self._owed_s[name] += spent_s * (shares[name] - (name == chosen)) - mean_s
        return updates

    def _shares(self, busy: list[str]) -> dict[str, float]:
        sizes = {name: self.engines[name].scheduler.group_sizes() for name in busy}
        totals: Counter[int] = Counter()
        for by_request in sizes.values():
            totals.update(by_request)
        return {
            name: sum(size / totals[request] for request, size in by_request.items()) / len(totals)
            for name, by_request in sizes.items()
        }
