"""Decides which sequences run when. It holds only integers, and never calls the runner."""

import dataclasses
import heapq
from typing import NamedTuple

from sut_runtime.engine.cache import CacheManager
from sut_runtime.engine.input_budget import InputBudget
from sut_runtime.engine.messages import Sequence, Update
from sut_runtime.engine.options import PAGE_TOKENS
from sut_runtime.engine.plan import Admitted, Plan, Result
from sut_runtime.engine.policy import Policy
from sut_runtime.engine.priority import Turn, small_piece
from sut_runtime.engine.waiting import Waiting

# An eighth of the sequence slots and pages is kept for requests that have nothing running.
# Low-priority work leaves as much to interactive requests, and is itself sure of as many slots.
# Admission in groups also waits until that many slots are free, for at most `_MAX_INTERVALS`.
_SPARE_DIVISOR = 8
_MAX_INTERVALS = 4


class Load(NamedTuple):
    running: int  # groups with a sequence in the batch
    waiting: int  # groups with none
    cache_usage: float  # the share of the pages that is reserved


class Scheduler:
    """Each `schedule` must be followed by an `update`, before any other call."""

    def __init__(self, policy: Policy, cache: CacheManager, seq_slots: int) -> None:
        self._policy, self._cache, self._budget = policy, cache, InputBudget(policy)
        self._seq_slots, self._spare_slots = seq_slots, seq_slots // _SPARE_DIVISOR
        self._spare_pages = cache.pages // _SPARE_DIVISOR
        self._free_slots = list(range(seq_slots))  # a heap, since low slots keep launches small
        self._interactive, self._low_priority = Waiting(), Waiting()
        self._running: dict[int, tuple[int, Sequence, list[int]]] = {}  # by id: group, it, slots
        self._groups: dict[int, int] = {}  # how many sequences run, for each group that has any
        self._stalled: dict[int, list[int]] = {}  # as in the last `Result`
        self._low_priority_slots: set[int] = set()
        self._low_priority_is_due = False  # It has had a turn, and none has been admitted since.
        self._ticks = 0  # of the decoder, since the batch was last empty
        self._full_since: int | None = None  # the tick that left a queue behind a full batch

    @property
    def busy(self) -> bool:
        return bool(self._running or self._interactive or self._low_priority)

    @property
    def has_low_priority(self) -> bool:
        return bool(self._low_priority_slots or self._low_priority)

    @property
    def has_interactive(self) -> bool:
        taken = self._seq_slots - len(self._free_slots)
        return bool(self._interactive) or taken > len(self._low_priority_slots)

    def load(self) -> Load:
        waiting = sum(g not in self._groups for g in (*self._interactive, *self._low_priority))
        return Load(len(self._groups), waiting, 1 - self._cache.free / self._cache.pages)

    def group_sizes(self) -> dict[int, int]:
        """Count each group's sequences, both running and waiting."""
        sizes = self._groups.copy()
        for group, queue in (*self._interactive.items(), *self._low_priority.items()):
            sizes[group] = sizes.get(group, 0) + len(queue)
        return sizes

    def add(self, sequences: list[Sequence], group: int | None = None) -> None:
        """Queue sequences of one request, which is a *group* and may add more under its number.

        Groups take turns, so a large one starves nobody. A group's sequences have one priority.
        """
        for sequence in sequences:
            pages = self._cache.pages_needed(sequence)
            if sequence.seq_slots > self._seq_slots or pages > self._cache.pages:
                raise ValueError(f"sequence {sequence.id} could never be admitted")
        if sequences:
            waiting = self._low_priority if sequences[0].low_priority else self._interactive
            waiting.add(sequences[0].id if group is None else group, sequences)

    def abort(self, sequence_ids: list[int], written: dict[int, list[int]]) -> None:
        """Forget sequences that the runner has stopped. `written` is as in a `Result`."""
        if queued := set(sequence_ids).difference(self._running):
            self._interactive.discard(queued)
            self._low_priority.discard(queued)
        self._share(written)
        for sequence_id in sequence_ids:
            if sequence_id in self._running:
                self._stalled.pop(sequence_id, None)
                self._release(sequence_id)

    def schedule(self, turn: Turn = Turn.FULL) -> Plan:
        """Plan the next iteration. `turn` says how much low-priority work it may do."""
        plan = Plan([], {}, [], Turn.FULL, [])
        if not self._running:
            self._ticks = 0
        while self._stalled:
            self._grow_or_pause(plan, *self._stalled.popitem())
        if self._interactive or self._low_priority:
            self._admit(plan, turn)
        else:
            self._low_priority_is_due, self._full_since = False, None
        if self._low_priority_slots:
            if turn is Turn.NONE and (self._interactive or not self.has_interactive):
                turn = Turn.SMALL  # Low-priority work must end to make room for those who wait.
            plan.turn = turn
            if turn is Turn.NONE and self._policy.rows_are_costly:
                plan.resting_slots += self._low_priority_slots
        elif len(self._groups) == 1 and not self._low_priority:
            plan.is_alone = not self._interactive
            plan.holds_decoder = self._starts_together(plan)
        return plan

    def _starts_together(self, plan: Plan) -> bool:
        """Say whether a lone request's sources should all be read before any output is begun.

        Its sequences then share each read of the decoder's weights. Those that run the same number
        of loops also emit in the same ticks, and share each read of the vocabulary.
        """
        return (
            self._policy.rows_are_costly
            and bool(plan.admitted)
            and self._budget.renews_at_once
            and self._interactive.keys() == self._groups.keys()
        )

    def update(self, plan: Plan, result: Result) -> list[Update]:
        """Take in what came of the plan, and return the updates for the engine's caller."""
        self._budget.update(plan, result)
        if not plan.holds_decoder:  # An iteration with nothing to run must not stop the clock.
            self._ticks += max(result.ticks, 1)
        if result.written:
            self._share(result.written)
        for update in result.updates:
            if update.finished:
                self._release(update.sequence_id)
        if result.stalled:
            self._stalled = result.stalled.copy()
        return result.updates

    def _share(self, written: dict[int, list[int]]) -> None:
        for sequence_id, tokens in written.items():
            self._cache.share(self._running[sequence_id][1], tokens)

    def _grow_or_pause(self, plan: Plan, sequence_id: int, made_ids: list[int]) -> None:
        """Give a stalled sequence more pages. If there are none, it waits at the head of the queue.

        It gives back the pages that it has, and later computes again whichever keys were lost.
        """
        group, sequence, _ = self._running[sequence_id]
        gives_way = sequence.low_priority and len(self._low_priority_slots) > 1
        if pages := self._cache.grow(sequence, keep_free=self._spare_pages if gives_way else 0):
            plan.grown[sequence_id] = pages
            return
        plan.paused.append(sequence_id)
        self._release(sequence_id)
        waiting = self._low_priority if sequence.low_priority else self._interactive
        waiting.add(group, [dataclasses.replace(sequence, made_ids=made_ids)])
        waiting.move_to_end(group, last=False)

    def _admit(self, plan: Plan, turn: Turn) -> None:
        self._low_priority_is_due |= bool(self._low_priority) and turn is not Turn.NONE
        if self._is_gathering():
            return
        if self._low_priority:
            self._admit_both(plan, turn)
        else:
            self._low_priority_is_due = False
            self._admit_interactive(plan)
        queued = self._interactive or self._low_priority
        crowded = self._policy.admit_interval and queued and not self._free_slots
        self._full_since = self._ticks if crowded else None

    def _is_gathering(self) -> bool:
        """Say whether admission should wait, so that several sequences can enter together."""
        if self._full_since is None or not self._running:
            return False
        if self._interactive and len(self._low_priority_slots) > max(self._spare_slots, 1):
            return False  # It is low-priority work that fills the batch.
        interval = self._policy.admit_interval
        enough = len(self._free_slots) >= self._spare_slots
        overdue = self._ticks - self._full_since >= _MAX_INTERVALS * interval
        return self._ticks % interval > 0 or not (enough or overdue)

    def _admit_interactive(self, plan: Plan) -> None:
        while self._interactive and self._admit_next(plan, self._interactive):
            pass

    def _admit_both(self, plan: Plan, turn: Turn) -> None:
        """Low-priority work goes first for the few slots that it is sure of, and otherwise last."""
        sure, budget = max(self._spare_slots, 1), self._policy.input_budget
        tokens = budget if turn is Turn.FULL else small_piece(budget)
        if self._low_priority_is_due and self._interactive and self._free_slots:
            tokens = self._admit_low_priority(plan, tokens, most_slots=sure, keep_free=0)
            if not self._low_priority_slots:
                return  # Its next sequence is large, and would wait for ever if it were overtaken.
            self._low_priority_is_due = False
        self._admit_interactive(plan)
        if turn is not Turn.NONE and not self._interactive:
            spare = self._spare_slots if turn is Turn.FULL else sure
            self._admit_low_priority(plan, tokens, most_slots=self._seq_slots, keep_free=spare)
            self._low_priority_is_due = not self._low_priority_slots

    def _admit_low_priority(self, plan: Plan, tokens: int, most_slots: int, keep_free: int) -> int:
        """Admit sequences until their inputs use up `tokens`, and return how many are left."""
        while self._low_priority and tokens > 0 and len(self._low_priority_slots) < most_slots:
            if not self._admit_next(plan, self._low_priority, keep_free):
                break
            tokens -= self._budget.capped(plan.admitted[-1].sequence.known_tokens)
        return tokens

    def _admit_next(self, plan: Plan, waiting: Waiting, keep_free: int = 0) -> bool:
        """Admit one sequence if possible. Nothing overtakes a group that has nothing running.

        Low-priority work leaves `keep_free` slots and the spare pages, unless none of it runs.
        """
        if not self._free_slots:
            return False
        for group, queue in waiting.items():
            sequence = queue[0]
            if (found := self._cache.look_up(sequence)) is None:
                continue
            reused, count, pages_left = found
            slots_left = len(self._free_slots) - sequence.seq_slots
            if sequence.low_priority:
                too_few = slots_left < keep_free or pages_left < self._spare_pages
                if too_few and self._low_priority_slots:
                    return False
            elif group in self._groups and (  # What low-priority work holds will come free.
                slots_left + len(self._low_priority_slots) < self._spare_slots
                or pages_left + self._cache.low_priority_pages < self._spare_pages
            ):
                continue
            fits = slots_left >= 0 and pages_left >= 0
            if not (fits and self._budget.try_add(sequence, PAGE_TOKENS * len(reused))):
                return False
            waiting.take(group)
            plan.admitted.append(self._start(group, sequence, reused, count))
            return True
        return False

    def _start(self, group: int, sequence: Sequence, reused: list[int], count: int) -> Admitted:
        slots = [heapq.heappop(self._free_slots)]
        while len(slots) < sequence.seq_slots:
            slots.append(heapq.heappop(self._free_slots))
        if sequence.low_priority:
            self._low_priority_slots.update(slots)
        self._running[sequence.id] = group, sequence, slots
        self._groups[group] = self._groups.get(group, 0) + 1
        pages = self._cache.reserve(sequence, reused, count)
        return Admitted(sequence, slots, pages, PAGE_TOKENS * len(reused))

    def _release(self, sequence_id: int) -> None:
        group, sequence, slots = self._running.pop(sequence_id)
        self._groups[group] -= 1
        if not self._groups[group]:
            del self._groups[group]
        for slot in slots:
            heapq.heappush(self._free_slots, slot)
        if sequence.low_priority:
            self._low_priority_slots.difference_update(slots)
        self._budget.remove(sequence)
        self._cache.release(sequence)
