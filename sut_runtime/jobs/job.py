"""A job: the sequences that one model runs for one request."""

import heapq
import time
from dataclasses import dataclass

from sut_runtime.engine.messages import Sequence, Update
from sut_runtime.errors import EngineError, GrammarError
from sut_runtime.jobs.item import Item, Work
from sut_runtime.jobs.planner import Plan
from sut_runtime.jobs.sequence_output import SequenceOutput
from sut_runtime.model.macs import rough_macs
from sut_runtime.schema.replies import Delta, Result, Timing

_ITEMS_PER_TAKE = 128


@dataclass(slots=True)
class _Running:
    index: int  # of its item
    work: Work
    awaited: int = 0  # sequences that are not done


class Job:
    """Give the engines what `take_unsent` returns, and `feed` back their updates until `done`."""

    def __init__(self, plan: Plan, items: dict[int, Item], arrived_at: float) -> None:
        """`items` are by their index in the reply's `results`."""
        self.items, self.arrived_at, self._plan = items, arrived_at, plan
        self.model, self.request, self.threshold = plan.leg.model, plan.request, plan.threshold
        self.tally = plan.tally
        self.degraded_from: float | None = None  # its threshold before overload lowered it
        self.sequence_count = plan.planners[0].sequences  # not counting retries and later stages
        # About the most that the reply can come to, leaving out text that is copied.
        self.reply_bytes = max(planner.reply_bytes for planner in plan.planners)
        self._waiting = (_Running(at, work) for at, item in items.items() for work in item.works())
        self._open: dict[int, tuple[_Running, SequenceOutput]] = {}  # by sequence id
        self._unsent: dict[str, list[Sequence]] = {}
        self._grown = set(items)  # the items that may have new text for a stream
        self._started_at, self._ended_macs = float("inf"), 0
        self._finished_works, self._works = 0, sum(item.work_count for item in items.values())
        self._fill_window()

    @property
    def done(self) -> bool:
        return not self._open

    @property
    def finished_share(self) -> float:
        return self._finished_works / self._works if self._works else 1.0

    @property
    def sequences(self) -> list[Sequence]:
        """The sequences that the engines have, or are about to be given."""
        return [seq.sequence for _, seq in self._open.values()]

    def take_unsent(self) -> dict[str, list[Sequence]]:
        """The sequences that are new since the last call, by the engine that is to run them."""
        unsent, self._unsent = self._unsent, {}
        return unsent

    def feed(self, update: Update) -> bool:
        """Returns whether the sequence is done. If the update was not its last, abort it."""
        running, seq = self._open[update.sequence_id]
        if update.blames_grammar:
            param = seq.grammar_param
            raise GrammarError(f"{param} could not be followed to the end: {update.error}", param)
        if update.error is not None:
            raise EngineError(update.error)
        seq.feed(update)
        self._grown.add(running.index)
        self._started_at = min(self._started_at, update.started_at)
        if seq.done:
            del self._open[update.sequence_id]
            self._count(seq)
            running.awaited -= 1
            if not running.awaited:
                self._resume(running)
                self._fill_window()
        return seq.done

    def _count(self, seq: SequenceOutput) -> None:
        self._ended_macs += seq.macs + seq.charged_draft_macs
        self.tally.draft_macs += seq.draft_macs
        self.tally.draft_tokens += seq.draft_tokens
        self.tally.accepted_draft_tokens += len(seq.drafted)

    def _fill_window(self) -> None:
        while len(self._open) < self._plan.window and (running := next(self._waiting, None)):
            self._resume(running)

    def _resume(self, running: _Running) -> None:
        seqs = next(running.work, [])
        running.awaited = len(seqs)
        self._finished_works += not seqs
        self._grown.add(running.index)
        for seq in seqs:
            self._open[seq.sequence.id] = (running, seq)
            self._unsent.setdefault(seq.model.engine, []).append(seq.sequence)

    @property
    def has_deltas(self) -> bool:
        return bool(self._grown)

    def take_deltas(self) -> list[Delta]:
        """For a stream: the text that has become final. Call it again while `has_deltas`."""
        return self.rendered(self.take_texts())

    def take_texts(self) -> list[tuple[int, str]]:
        """The first half of `take_deltas`: each item's index and its new text."""
        texts = []
        for index in heapq.nsmallest(_ITEMS_PER_TAKE, self._grown):
            texts.append((index, self.items[index].take_text()))
            if self.items[index].has_backlog:
                break
            self._grown.remove(index)
        return texts

    def rendered(self, texts: list[tuple[int, str]]) -> list[Delta]:
        """The second half, which a format can make slow. Another thread may `feed` meanwhile."""
        rendered = ((index, self.items[index].rendered(text)) for index, text in texts)
        return [{"index": index, "delta": delta} for index, delta in rendered if delta]

    def results(self) -> dict[int, Result]:
        results = {}
        for index, item in self.items.items():
            self._plan.bounds.check()
            results[index] = item.result()
        return results

    def timing(self) -> Timing:
        now = time.monotonic()

        def since_arrival_ms(moment: float) -> float:
            return round(1000 * (min(moment, now) - self.arrived_at), 3)

        return {
            "queue_ms": since_arrival_ms(self._started_at),
            "first_token_ms": since_arrival_ms(self.tally.first_token_at),
            "total_ms": since_arrival_ms(now),
        }

    def expected_macs(self) -> int:
        """About the most that the job is likely to cost, at full depth."""
        planned, spec = self._plan.planners[0], self.model.members[-1].spec
        if not planned.sequences:
            return 0
        return rough_macs(spec, planned.input_tokens, planned.output_tokens, planned.sequences)

    def spent_macs(self) -> int:
        """What to charge a quota for. The sequences that are still running are estimated."""
        spent = self._ended_macs
        for _, seq in self._open.values():
            spent += seq.charged_draft_macs
            if seq.output.ids:
                inputs = len(seq.input_encoding.ids) - seq.reused_tokens
                spent += rough_macs(seq.model.spec, inputs, len(seq.output.ids), 1)
        return spent
