"""Who runs when. It deals in integers only, and knows nothing about the model."""

import heapq
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol

from sut_runtime.engine.messages import Sampling, Sequence, Update
from sut_runtime.engine.options import PAGE_TOKENS
from sut_runtime.engine.pages import PagePool
from sut_runtime.engine.priority import Turn, small_piece
from sut_runtime.engine.waiting import Waiting

# One part in this many of the sequence slots and pages is kept for requests with nothing running.
# Batch work leaves as much to interactive requests, and is itself sure of as many slots.
_SPARE = 8
# When the batch is full, admission waits until `min_admit` slots are free: this part of the batch.
_MIN_ADMIT_DIVISOR = 8
_MAX_INTERVALS = 4  # it stops waiting for them after this many of `admit_interval`
GROWTH_PAGES = 32  # that a sequence which shares the cache reserves for its output, at a time


@dataclass(slots=True)
class Reservation:
    seq_slots: list[int]
    pages: list[int]
    reused_tokens: int = 0  # its first positions, whose entries are already in those pages
    tail: int = 0  # how many of the last pages it is unlikely to reach


@dataclass(frozen=True)
class Load:
    running: int  # groups with a sequence in the batch
    waiting: int  # groups with none
    cache_usage: float  # share of the pages that is reserved


class Runs(Protocol):
    @property
    def input_tokens(self) -> int:
        """Known tokens (sources, prompts) that have been started and have not finished."""

    @property
    def batch_prompt_tokens(self) -> int:
        """Those of `input_tokens` that are in the prompts of batch work."""

    def pages_needed(self, sequence: Sequence) -> int: ...

    def start(self, sequence: Sequence, reservation: Reservation) -> None: ...

    def stop(self, sequence_id: int) -> None: ...

    def run(self, turn: Turn = Turn.FULL) -> list[Update]: ...

    # The rest is for sequences that share the cache.

    written: list[tuple[int, list[int]]]  # since it was last emptied: (id, tokens fit for reuse)
    stalled: list[int]  # the same: ids of those that have filled their pages

    def reusable_ids(self, sequence: Sequence) -> list[int]:
        """The first of its inputs, which need not run if their entries are in the cache."""

    def extend(self, sequence_id: int, pages: list[int]) -> None: ...

    def pause(self, sequence_id: int) -> tuple[Sequence, list[Update]]:
        """Stop it. Gives the sequence that goes on from there, and the tokens not yet reported."""


class Scheduler:
    """Admission reserves all that a sequence may need, unless it `shares_cache`.

    Such a sequence gets more pages as it goes. If there are none, it gives back those that it has
    and waits at the head of the queue. Its keys are worked out again, as far as they were lost.

    When the batch is full, waiting sequences are admitted several at a time, on every
    `admit_interval`th step, so that they share one read of the encoder's weights. If the interval
    is the decoder's number of loops, the rows that run every loop also halt together, and share
    one read of the vocabulary. With an interval of 0, a sequence enters as soon as there is room.

    Sequences of batch priority are admitted after the interactive ones, and only in their `Turn`.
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
        self._seq_slot_count, self._pool = seq_slots, PagePool(pages)
        self._free_seq_slots = list(range(seq_slots))  # a heap: low slots keep launches small
        self._interactive, self._batch = Waiting(), Waiting()
        self._running: dict[int, tuple[int, Sequence, Reservation]] = {}
        self._groups: dict[int, int] = {}  # sequences running, of each group that has any
        self._batch_slots = self._batch_pages = 0  # that running batch work holds
        self._batch_is_due = False  # it has had a turn, and has not been admitted since

    @property
    def busy(self) -> bool:
        return bool(self._running or self._interactive or self._batch)

    @property
    def has_batch(self) -> bool:
        return bool(self._batch_slots or self._batch)

    @property
    def has_interactive(self) -> bool:
        taken = self._seq_slot_count - len(self._free_seq_slots)
        return bool(self._interactive) or taken > self._batch_slots

    def load(self) -> Load:
        waiting = sum(group not in self._groups for group, _ in (*self._interactive, *self._batch))
        return Load(len(self._groups), waiting, 1 - self._pool.free / self._pool.count)

    def group_sizes(self) -> dict[int, int]:
        """Each group's sequences, running and waiting."""
        sizes = self._groups.copy()
        for group, queue in (*self._interactive, *self._batch):
            sizes[group] = sizes.get(group, 0) + len(queue)
        return sizes

    def add(self, sequences: list[Sequence], group: int | None = None) -> None:
        """Queue sequences of one request, which is a *group* and may add more under its number.

        Groups take turns, so a large one starves nobody. A group's sequences have one priority.
        """
        for sequence in sequences:
            pages = self._runner.pages_needed(sequence)
            if sequence.seq_slots > self._seq_slot_count or pages > self._pool.count:
                raise ValueError(f"sequence {sequence.id} could never be admitted")
        if sequences:
            waiting = self._batch if sequences[0].low_priority else self._interactive
            waiting.add(sequences[0].id if group is None else group, sequences)

    def abort(self, sequence_ids: Iterable[int]) -> None:
        """Ids that have already finished are passed over."""
        queued = set()
        for sequence_id in sequence_ids:
            if sequence_id in self._running:
                self._runner.stop(sequence_id)
                self._name_written()
                self._release(sequence_id)
            else:
                queued.add(sequence_id)
        if queued:
            self._interactive.discard(queued)
            self._batch.discard(queued)

    def step(self, turn: Turn = Turn.FULL) -> list[Update]:
        """`turn` is that of batch work."""
        if self._interactive or self._batch:
            self._admit(turn)
        else:
            self._batch_is_due, self._full_since = False, None
        self._steps += 1
        if not self._batch_slots:
            updates = self._runner.run() if self._running else []
        elif turn is Turn.NONE and (self._interactive or not self.has_interactive):
            updates = self._runner.run(Turn.SMALL)  # it must end to make room for those who wait
        else:
            updates = self._runner.run(turn)
        if self._runner.written:
            self._name_written()
        for update in updates:
            if update.finished:
                self._release(update.sequence_id)
        while self._runner.stalled:
            updates += self._extend_or_pause(self._runner.stalled.pop())
        return updates

    def _name_written(self) -> None:
        for sequence_id, tokens in self._runner.written:
            _, sequence, reservation = self._running[sequence_id]
            self._pool.name(sequence.cache_scope, reservation.pages, tokens, ready=True)
        self._runner.written.clear()

    def _extend_or_pause(self, sequence_id: int) -> list[Update]:
        group, sequence, reservation = self._running[sequence_id]
        wanted, free = self._runner.pages_needed(sequence) - len(reservation.pages), self._pool.free
        if sequence.low_priority and self._batch_slots > 1:
            free = max(free - self._pool.count // _SPARE, 0)
        if pages := self._pool.take([], min(wanted, GROWTH_PAGES, free)):
            reservation.pages.extend(pages)
            self._batch_pages += len(pages) * sequence.low_priority
            self._runner.extend(sequence_id, pages)
            return []
        rest, updates = self._runner.pause(sequence_id)
        self._name_written()
        self._release(sequence_id)
        (self._batch if sequence.low_priority else self._interactive).add_first(group, rest)
        return updates

    def _admit(self, turn: Turn) -> None:
        if self._batch and turn is not Turn.NONE:
            self._batch_is_due = True
        if self._gathering():
            return
        if self._batch:
            self._admit_both(turn)
        else:
            self._batch_is_due = False
            self._admit_interactive()
        queued = self._interactive or self._batch
        crowded = self._admit_interval and queued and not self._free_seq_slots
        self._full_since = self._steps if crowded else None

    def _gathering(self) -> bool:
        if self._full_since is None or not self._running:
            return False
        if self._interactive and self._batch_slots > max(self._min_admit, 1):
            return False  # it is batch work that fills the batch
        enough = len(self._free_seq_slots) >= self._min_admit
        overdue = self._steps - self._full_since >= _MAX_INTERVALS * self._admit_interval
        return self._steps % self._admit_interval > 0 or not (enough or overdue)

    def _admit_interactive(self) -> None:
        while self._interactive and self._admit_next(self._interactive):
            pass

    def _admit_both(self, turn: Turn) -> None:
        """Batch work goes first for the few slots that it is sure of, and last for the others."""
        count = self._seq_slot_count
        sure = max(count // _SPARE, 1)
        tokens = self._input_budget if turn is Turn.FULL else small_piece(self._input_budget)
        if self._batch_is_due and self._interactive and self._free_seq_slots:
            tokens = self._admit_batch(tokens, most_slots=sure, spare_slots=0)
            if not self._batch_slots:
                return  # the next of it is large, and would wait for ever if it were overtaken
            self._batch_is_due = False
        self._admit_interactive()
        if turn is not Turn.NONE and not self._interactive:
            spare = count // _SPARE if turn is Turn.FULL else sure
            self._admit_batch(tokens, most_slots=count, spare_slots=spare)
            self._batch_is_due = not self._batch_slots

    def _admit_batch(self, tokens: int, *, most_slots: int, spare_slots: int) -> int:
        """Until about so many input `tokens` have entered. Gives what is left of them."""
        while self._batch and tokens > 0 and self._batch_slots < most_slots:
            if (sequence := self._admit_next(self._batch, spare_slots)) is None:
                break
            tokens -= budgeted(sequence.known_tokens, self._input_budget)
        return tokens

    def _admit_next(self, waiting: Waiting, spare_slots: int = 0) -> Sequence | None:
        """Nothing overtakes a group with nothing running, or it could wait for ever.

        Batch work leaves `spare_slots` free, unless none of it is running.
        """
        if not self._free_seq_slots:
            return None
        spare_pages = self._pool.count // _SPARE
        for index, (group, queue) in enumerate(waiting):
            sequence = queue[0]
            cost = pages = self._runner.pages_needed(sequence)
            found: list[int] = []
            if sequence.shares_cache:
                reusable = self._runner.reusable_ids(sequence)
                if (known := self._pool.find(sequence.cache_scope, reusable)) is None:
                    continue  # another is working out its keys
                if isinstance(sequence.search, Sampling):
                    pages = min(pages, sequence.known_tokens // PAGE_TOKENS + 1 + GROWTH_PAGES)
                found, cost = known, self._pool.cost(known, pages)
            slots_left = len(self._free_seq_slots) - sequence.seq_slots
            pages_left = self._pool.free - cost
            if sequence.low_priority:
                if self._batch_slots and (slots_left < spare_slots or pages_left < spare_pages):
                    return None
            elif group in self._groups and (  # what batch work holds will come free
                slots_left + self._batch_slots < self._seq_slot_count // _SPARE
                or pages_left + self._batch_pages < spare_pages
            ):
                continue
            tokens = sequence.known_tokens - PAGE_TOKENS * len(found)
            if not sequence.source_ids:
                tokens = budgeted(tokens, self._input_budget)
            in_flight = self._runner.input_tokens
            if self._batch_slots and not sequence.low_priority:
                in_flight -= self._runner.batch_prompt_tokens
            over_budget = in_flight > 0 and in_flight + tokens > self._input_budget
            if over_budget or slots_left < 0 or pages_left < 0:
                return None
            self._start(group, waiting.take(index), found, pages)
            return sequence
        return None

    def _start(self, group: int, sequence: Sequence, found: list[int], count: int) -> None:
        seq_slots = [heapq.heappop(self._free_seq_slots)]
        while len(seq_slots) < sequence.seq_slots:
            seq_slots.append(heapq.heappop(self._free_seq_slots))
        tail = (sequence.max_tokens - sequence.likely_tokens) * len(seq_slots) // PAGE_TOKENS
        pages = self._pool.take(found, count, tail)
        if sequence.shares_cache and sequence.max_steps is None:
            # Others that start the same way wait for these keys, and do not work them out too.
            prompt = self._runner.reusable_ids(sequence)[: len(sequence.prompt_ids)]
            self._pool.name(sequence.cache_scope, pages, prompt, ready=False)
        if sequence.low_priority:
            self._batch_slots += len(seq_slots)
            self._batch_pages += len(pages)
        reservation = Reservation(seq_slots, pages, PAGE_TOKENS * len(found), tail)
        self._running[sequence.id] = (group, sequence, reservation)
        self._groups[group] = self._groups.get(group, 0) + 1
        self._runner.start(sequence, reservation)

    def _release(self, sequence_id: int) -> None:
        group, sequence, reservation = self._running.pop(sequence_id)
        self._groups[group] -= 1
        if not self._groups[group]:
            del self._groups[group]
        if sequence.low_priority:
            self._batch_slots -= len(reservation.seq_slots)
            self._batch_pages -= len(reservation.pages)
        for seq_slot in reservation.seq_slots:
            heapq.heappush(self._free_seq_slots, seq_slot)
        self._pool.release(reservation.pages, reservation.tail)


def budgeted(prompt_tokens: int, input_budget: int) -> int:
    """A prompt enters in chunks, so however long it is, it leaves half the budget to others."""
    return min(prompt_tokens, (input_budget + 1) // 2)
