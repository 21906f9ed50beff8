"""Sequences that wait to be admitted. Those of one request are a *group*, and groups take turns."""

from collections import deque
from collections.abc import Container

from sut_runtime.engine.messages import Sequence


class Waiting(deque[tuple[int, deque[Sequence]]]):
    """Each group's number with its sequences, in the order of the groups' turns."""

    def add(self, group: int, sequences: list[Sequence]) -> None:
        """A group's later sequences redo earlier ones. They go first, since a stream waits."""
        for own, queue in self:
            if own == group:
                queue.extendleft(reversed(sequences))
                return
        self.append((group, deque(sequences)))

    def add_first(self, group: int, sequence: Sequence) -> None:
        entry = next((entry for entry in self if entry[0] == group), None)
        if entry is not None:
            self.remove(entry)
        queue = deque() if entry is None else entry[1]
        queue.appendleft(sequence)
        self.appendleft((group, queue))

    def take(self, index: int) -> Sequence:
        """The next sequence of the group at `index`, whose turn is then over."""
        group, queue = self[index]
        del self[index]
        if len(queue) > 1:
            self.append((group, queue))
        return queue.popleft()

    def discard(self, sequence_ids: Container[int]) -> None:
        kept = [(g, deque(s for s in queue if s.id not in sequence_ids)) for g, queue in self]
        self.clear()
        self.extend((group, queue) for group, queue in kept if queue)
