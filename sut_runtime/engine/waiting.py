"""Sequences that wait to be admitted. Those of one request are a *group*, and groups take turns."""

from collections import OrderedDict, deque
from collections.abc import Container

from sut_runtime.engine.messages import Sequence


class Waiting(OrderedDict[int, deque[Sequence]]):
    """Each group's sequences by the group's number, in the order of the groups' turns."""

    def add(self, group: int, sequences: list[Sequence]) -> None:
        """A group's later sequences are retries. They go first, since a stream waits for them."""
        self.setdefault(group, deque()).extendleft(reversed(sequences))

    def take(self, group: int) -> None:
        """Remove the group's first sequence, which ends the group's turn."""
        self[group].popleft()
        self.move_to_end(group)
        if not self[group]:
            del self[group]

    def discard(self, sequence_ids: Container[int]) -> None:
        for group, queue in list(self.items()):
            self[group] = deque(sequence for sequence in queue if sequence.id not in sequence_ids)
            if not self[group]:
                del self[group]
