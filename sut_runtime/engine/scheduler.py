"""Who runs when. It deals in integers only, and knows nothing about the model."""

import heapq
from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol

from sut_runtime.engine.messages import Sequence, Update

# One part in this many of the sequence slots and pages is kept for requests with nothing running.
_SPARE = 8
# When the batch is full, admission waits until `min_admit` slots are free: this part of the batch.
_MIN_ADMIT_DIVISOR = 8
_MAX_INTERVALS = 4  # it stops waiting for them after this many of `admit_interval`


@dataclass(frozen=True)
class Reservation:
    seq_slots: list[int]
    pages: list[int]


@dataclass(frozen=True)
class Load:
    running: int  # groups with a sequence in the batch
    waiting: int  # groups with none
    cache_usage: float  # share of the pages that is reserved


class Runs(Protocol):
    @property
    def input_tokens(self) -> int:
        """Known tokens (sources, prompts) that have been started and have not finished."""

    def pages_needed(self, sequence: Sequence) -> int: ...

    def start(self, sequence: Sequence, reservation: Reservation) -> None: ...

    def stop(self, sequence_id: int) -> None: ...

    def run(self, max_ticks: int) -> list[Update]: ...


class Scheduler:
    """Admission reserves all that a sequence may need, so a running one is never pre-empted.

    When the batch is full, waiting sequences are admitted several at a time, on every
    `admit_interval`th step, so that they share one read of the encoder's weights. If the interval
    is the decoder's number of loops, the rows that run every loop also halt together, and share
    one read of the vocabulary. With an interval of 0, a sequence enters as soon as there is room.
    """

    def __init__(
        self,
        runner: Runs,
        *,
        seq_slots: int,
        pages: int,
        input_budget: int,
        admit_interval: int = 0,
    ) -> None:
        self._runner, self._input_budget = runner, input_budget
        self._admit_interval, self._steps = admit_interval, 0
        self._min_admit = seq_slots // _MIN_ADMIT_DIVISOR
        self._full_since: int | None = None  # the step at which a queue was left behind the batch
        self._seq_slot_count, self._page_count = seq_slots, pages
        self._free_seq_slots = list(range(seq_slots))  # a heap: low slots keep launches small
        self._free_pages = list(reversed(range(pages)))  # a stack: reused pages are warm
        self._waiting: deque[tuple[int, deque[Sequence]]] = deque()
        self._running: dict[int, tuple[int, Reservation]] = {}
        self._groups: Counter[int] = Counter()  # sequences running, of each group that has any

    @property
    def busy(self) -> bool:
        return bool(self._running or self._waiting)

    def load(self) -> Load:
        waiting = sum(group not in self._groups for group, _ in self._waiting)
        return Load(len(self._groups), waiting, 1 - len(self._free_pages) / self._page_count)

    def add(self, group: list[Sequence]) -> None:
        """Queue one request's sequences. Groups take turns, so a large one starves nobody."""
        for sequence in group:
            pages = self._runner.pages_needed(sequence)
            if sequence.seq_slots > self._seq_slot_count or pages > self._page_count:
                raise ValueError(f"sequence {sequence.id} could never be admitted")
        if group:
            self._waiting.append((group[0].id, deque(group)))

    def abort(self, sequence_ids: Iterable[int]) -> None:
        """Ids that have already finished are passed over."""
        queued = set()
        for sequence_id in sequence_ids:
            if sequence_id in self._running:
                self._runner.stop(sequence_id)
                self._release(sequence_id)
            else:
                queued.add(sequence_id)
        if queued:
            kept = ((g, deque(s for s in q if s.id not in queued)) for g, q in self._waiting)
            self._waiting = deque((group, queue) for group, queue in kept if queue)

    def step(self, max_ticks: int = 1) -> list[Update]:
        if not self._gathering():
            while self._waiting and self._admit_next():
                pass
            crowded = self._admit_interval and self._waiting and not self._free_seq_slots
            self._full_since = self._steps if crowded else None
        self._steps += 1
        updates = self._runner.run(max_ticks) if self._running else []
        for update in updates:
            if update.finished:
                self._release(update.sequence_id)
        return updates

    def _gathering(self) -> bool:
        if self._full_since is None or not self._running:
            return False
        enough = len(self._free_seq_slots) >= self._min_admit
        overdue = self._steps - self._full_since >= _MAX_INTERVALS * self._admit_interval
        return self._steps % self._admit_interval > 0 or not (enough or overdue)

    def _admit_next(self) -> bool:
        """Nothing overtakes a group with nothing running, or it could wait for ever."""
        if not self._free_seq_slots:
            return False
        for index, (group, queue) in enumerate(self._waiting):
            sequence = queue[0]
            pages = self._runner.pages_needed(sequence)
            left = (
                (len(self._free_seq_slots) - sequence.seq_slots, self._seq_slot_count),
                (len(self._free_pages) - pages, self._page_count),
            )
            if group in self._groups and any(n < total // _SPARE for n, total in left):
                continue
            in_flight = self._runner.input_tokens
            over_budget = in_flight > 0 and in_flight + sequence.known_tokens > self._input_budget
            if over_budget or any(n < 0 for n, _ in left):
                return False
            del self._waiting[index]
            self._start(group, queue.popleft(), pages)
            if queue:
                self._waiting.append((group, queue))
            return True
        return False

    def _start(self, group: int, sequence: Sequence, pages: int) -> None:
        reservation = Reservation(
            [heapq.heappop(self._free_seq_slots) for _ in range(sequence.seq_slots)],
            [self._free_pages.pop() for _ in range(pages)],
        )
        self._running[sequence.id] = (group, reservation)
        self._groups[group] += 1
        self._runner.start(sequence, reservation)

    def _release(self, sequence_id: int) -> None:
        group, reservation = self._running.pop(sequence_id)
        self._groups[group] -= 1
        if not self._groups[group]:
            del self._groups[group]
        for seq_slot in reservation.seq_slots:
            heapq.heappush(self._free_seq_slots, seq_slot)
        self._free_pages += reversed(reservation.pages)
