"""One request, from its arrival to its reply."""

import heapq
import time
import uuid
from typing import Any

from sut_runtime.engine.messages import Sequence, Update
from sut_runtime.errors import EngineError, InvalidValueError
from sut_runtime.jobs.items import Finding, Item, Scoring, SingleItem, Skipped, SkippedItem
from sut_runtime.jobs.passage import Passage
from sut_runtime.jobs.pivot import joined_result
from sut_runtime.jobs.plan import Bounds, Plan
from sut_runtime.jobs.sequence_output import Costs, SequenceOutput, no_costs
from sut_runtime.jobs.translation import Translation
from sut_runtime.jobs.translation_kinds import translations
from sut_runtime.model.macs import rough_macs
from sut_runtime.registry.routing import Leg
from sut_runtime.schema.replies import Delta, Reply, Result, Usage
from sut_runtime.schema.requests import (
    GenerateRequest,
    Request,
    ScoreRequest,
    TranslateRequest,
    as_list,
    named_texts,
)

_ITEMS_PER_TAKE = 128


class Job:
    """Give the engines what `take_unsent` returns, and `feed` back their updates until `done`."""

    def __init__(
        self,
        leg: Leg,
        request: Request,
        *,
        arrived_at: float | None = None,
        threshold: float | None = None,  # in place of the one that the request asks for
        bounds: Bounds | None = None,
    ) -> None:
        if leg.model.is_task and isinstance(request, TranslateRequest):
            request = _as_raw(request, leg.model.name)
        self.id = uuid.uuid4().hex
        self.model, self.request = leg.model, request
        self.arrived_at = arrived_at or time.monotonic()
        self._started_at = float("inf")
        self.threshold = leg.model.threshold(request) if threshold is None else threshold
        if isinstance(request, ScoreRequest) and len(leg.model.members) > 1:
            self.threshold = 1.0  # a given output is scored by a cascade's last stage
        self.degraded_from: float | None = None  # what it would have been, but for overload
        self._first_leg: tuple[Job, Reply] | None = None
        self._included: list[Job] = []  # they translated the texts that this job skips
        self._findings: dict[int, Finding] = {}
        self._bounds = bounds or Bounds()
        plan = Plan(leg, request, self.threshold, self._bounds)
        self._items = _make_items(request, plan)
        # About the most that the reply can be, text that is copied aside.
        self.reply_bytes = max(planner.reply_bytes for planner in plan.planners)
        self._open: dict[int, tuple[int, SequenceOutput]] = {}  # by id, with the item's index
        self._unsent: dict[str, list[Sequence]] = {}
        self._ended: list[SequenceOutput] = []
        self._costs: Costs | None = None
        for index, item in enumerate(self._items):
            self._start(index, item.seqs)
        self._grown = set(range(len(self._items)))

    @property
    def sequences(self) -> list[Sequence]:
        """Those that are to run or running."""
        return [seq.sequence for _, seq in self._open.values()]

    def take_unsent(self) -> dict[str, list[Sequence]]:
        """The sequences that are new since the last call, by the engine that is to run them."""
        unsent, self._unsent = self._unsent, {}
        return unsent

    @property
    def passages(self) -> list[list[Passage[Any]]]:
        """Of each text that is translated."""
        return [item.passages for item in self._items if isinstance(item, Translation)]

    @property
    def costs(self) -> Costs:
        """Once it is done."""
        # Python 3.11's cached_property has one lock for all jobs, and `check` may pause here.
        if self._costs is None:
            total = no_costs()
            for item in self._items:
                self._bounds.check()
                item.add_costs(total)
            self._costs = total
        return self._costs

    def expected_macs(self) -> int:
        """Before it runs: about the most that it is likely to cost, at full depth."""
        inputs = outputs = 0
        for sequence in (sequences := self.sequences):
            inputs += len(sequence.source_ids) + len(sequence.prompt_ids)
            outputs += sequence.seq_slots * sequence.likely_tokens
        spec = self.model.members[-1].spec
        return rough_macs(spec, inputs, outputs, len(sequences)) if sequences else 0

    def spent_macs(self) -> int:
        """Once it is done, its `usage.macs`. Before that, what the engine has reported."""
        spent = sum(cost.macs for seq in self._ended for cost in seq.costs.values())
        for _, seq in self._open.values():
            if seq.output.ids:
                inputs = len(seq.input_encoding.ids) - seq.reused_tokens
                spent += rough_macs(seq.model.spec, inputs, len(seq.output.ids), 1)
        return spent

    @property
    def done(self) -> bool:
        return not self._open

    def follow(self, first: "Job", reply: Reply) -> None:
        """Make this the second leg of a pivot. Its reply is then for both."""
        self._first_leg = (first, reply)

    def include(
        self, results: dict[int, Result], findings: dict[int, Finding], jobs: list["Job"]
    ) -> None:
        """Before it runs, hand it the results of the texts that it skips, and the jobs that made
        them. Its stream, its reply and its usage then cover those too."""
        for index, result in results.items():
            item = self._items[index]
            assert isinstance(item, SkippedItem)
            item.outcome = result
        self._findings, self._included = findings, jobs

    def feed(self, update: Update) -> bool:
        """Whether the sequence is now done. If the update is not `finished`, abort it."""
        if update.error is not None:
            raise EngineError(update.error)
        index, seq = self._open[update.sequence_id]
        seq.feed(update)
        self._grown.add(index)
        self._started_at = min(self._started_at, update.started_at)
        if seq.done:
            del self._open[update.sequence_id]
            _ = seq.costs  # counted while the engine works on the others
            self._ended.append(seq)
            self._start(index, self._items[index].advance(seq))
        return seq.done

    def _start(self, index: int, seqs: list[SequenceOutput]) -> None:
        for seq in seqs:
            self._open[seq.sequence.id] = (index, seq)
            self._unsent.setdefault(seq.model.engine, []).append(seq.sequence)

    @property
    def has_deltas(self) -> bool:
        return bool(self._grown)

    def take_deltas(self) -> list[Delta]:
        """Text that has become final. Call it again while `has_deltas`."""
        return self.written(self.take_texts())

    def take_texts(self) -> list[tuple[int, str]]:
        """The first half of `take_deltas`: each item's index and its new text."""
        texts = []
        for index in heapq.nsmallest(_ITEMS_PER_TAKE, self._grown):
            texts.append((index, self._items[index].take_text()))
            if self._items[index].has_backlog:
                break
            self._grown.remove(index)
        return texts

    def written(self, texts: list[tuple[int, str]]) -> list[Delta]:
        """The second half, which a format can make slow. Another thread may `feed` meanwhile."""
        written = ((index, self._items[index].written(text)) for index, text in texts)
        return [{"index": index, "delta": delta} for index, delta in written if delta]

    def reply(self) -> Reply:
        results = []
        for item in self._items:
            self._bounds.check()
            results.append(item.result())
        usage = _usage(*self._all_costs())
        first_tokens_at = (seq.first_token_at for item in self._items for seq in item.seqs)
        now = time.monotonic()

        def since_arrival_ms(moment: float) -> float:
            return round(1000 * (min(moment, now) - self.arrived_at), 3)

        reply: Reply = {
            "id": self.id,
            "model": self.model.name,
            "halting_threshold": self.threshold if self.model.halts else None,
            "results": results,
            "usage": usage,
            "timing": {
                "queue_ms": since_arrival_ms(self._started_at),
                "first_token_ms": since_arrival_ms(min(first_tokens_at, default=now)),
                "total_ms": since_arrival_ms(now),
            },
        }
        if self.degraded_from is not None:
            reply["degraded_from"] = self.degraded_from
        if self._first_leg is not None:
            reply = self._with_first_leg(reply, *self._first_leg)
        for index, finding in self._findings.items():
            finding.add_to(reply["results"][index])
        return reply

    def _all_costs(self) -> list[Costs]:
        """Its own, and those of the jobs that its reply answers for."""
        earlier = self._included + ([self._first_leg[0]] if self._first_leg else [])
        return [*(costs for job in earlier for costs in job._all_costs()), self.costs]

    def _with_first_leg(self, reply: Reply, first: "Job", earlier: Reply) -> Reply:
        reply["results"] = list(map(joined_result, earlier["results"], reply["results"]))
        reply["pivot_model"] = first.model.name
        reply["timing"]["queue_ms"] = earlier["timing"]["queue_ms"]
        if reply["halting_threshold"] is None:
            reply["halting_threshold"] = earlier["halting_threshold"]
            if first.degraded_from is not None:
                reply["degraded_from"] = first.degraded_from
        return reply


def _as_raw(request: TranslateRequest, model: str) -> TranslateRequest:
    for param, given in (("format", request.format != "text"), ("glossary", request.glossary)):
        if given:
            raise InvalidValueError(f"'{model}' reads its text as it is, with no {param}", param)
    return request.model_copy(update={"raw": True})


def _make_items(request: Request, plan: Plan) -> list[Item]:
    if isinstance(request, TranslateRequest):
        texts = named_texts(request.text, "text")
        own = iter(translations(plan, request, [t for t in texts if not isinstance(t[0], Skipped)]))
        return [SkippedItem(plan) if isinstance(text, Skipped) else next(own) for text, _ in texts]
    if isinstance(request, GenerateRequest):
        return [
            SingleItem(plan, prompt, plan.planners[0].generation(request, prompt, name, sample))
            for prompt, name in named_texts(request.prompt, "prompt")
            for sample in range(request.n)
        ]
    assert isinstance(request, ScoreRequest)
    inputs = named_texts(request.text, "text") + named_texts(request.prompt, "prompt")
    return [
        Scoring(plan, request, given, output, name)
        for (given, name), output in zip(inputs, as_list(request.output), strict=True)
    ]


def _usage(*legs: Costs) -> Usage:
    inputs, outputs = no_costs().values()
    for costs in legs:
        inputs.add(costs["input"])
        outputs.add(costs["output"])
    macs, tokens = inputs.macs + outputs.macs, max(len(inputs.steps) + len(outputs.steps), 1)
    return {
        "input_tokens": len(inputs.steps),
        "output_tokens": len(outputs.steps),
        "cached_tokens": inputs.cached_tokens,
        "input_macs": inputs.macs,
        "output_macs": outputs.macs,
        "macs": macs,
        "macs_per_token": macs / tokens,
        "full_depth_macs": inputs.full_depth_macs + outputs.full_depth_macs,
        "mean_steps": (sum(inputs.steps) + sum(outputs.steps)) / tokens,
    }
