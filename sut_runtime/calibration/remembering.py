"""Engines that run each sequence once, however many thresholds it is measured at."""

import dataclasses
from collections.abc import Hashable

from sut_runtime.engine.group import EngineGroup
from sut_runtime.engine.messages import Sequence, Update


class RememberingEngines:
    """Caches unstreamed outputs, except those that depend on the threshold.

    Those are a halting model's, and a drafted model's under 1. Any other sequence has the
    threshold 1, whatever its request has.
    """

    def __init__(self, group: EngineGroup) -> None:
        self._group = group
        self._known: dict[Hashable, Update] = {}
        self._keys: dict[int, Hashable] = {}  # of the sequences that are running
        self._recalled: list[Update] = []

    def add(self, engine: str, request: int, sequences: list[Sequence]) -> None:
        if self._group.engines[engine].spec.halts or any(s.threshold < 1 for s in sequences):
            self._group.add(engine, request, sequences)
            return
        new = []
        for sequence in sequences:
            key = (engine, repr(dataclasses.replace(sequence, id=0)))
            if key in self._known:
                update = dataclasses.replace(self._known[key], sequence_id=sequence.id)
                self._recalled.append(update)
            else:
                self._keys[sequence.id] = key
                new.append(sequence)
        self._group.add(engine, request, new)

    def abort(self, sequence_ids: list[int]) -> None:
        self._group.abort(sequence_ids)

    def step(self) -> list[Update]:
        recalled, self._recalled = self._recalled, []
        updates = recalled or self._group.step()
        for update in updates:
            if (key := self._keys.pop(update.sequence_id, None)) is not None:
                self._known[key] = update
        return updates
