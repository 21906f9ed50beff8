"""One request, from its arrival to its reply."""

import heapq
import time
import uuid

from sut_runtime.engine.messages import Sequence, Update
from sut_runtime.errors import EngineError
from sut_runtime.jobs.items import Item, Scoring, SingleItem
from sut_runtime.jobs.pivot import joined_result
from sut_runtime.jobs.plan import Bounds, Planner
from sut_runtime.jobs.replies import Delta, Reply, Usage
from sut_runtime.jobs.requests import (
    GenerateRequest,
    Request,
    ScoreRequest,
    TranslateRequest,
    as_list,
)
from sut_runtime.jobs.routing import Leg
from sut_runtime.jobs.sequence_output import PhaseCost
from sut_runtime.jobs.translation import DocumentTranslation, RawTranslation

_ITEMS_PER_TAKE = 128


class Job:
    """Give `sequences` to the engine, and `feed` back their updates until `done`."""

    def __init__(
        self,
        leg: Leg,
        request: Request,
        *,
        arrived_at: float | None = None,
        threshold: float | None = None,  # in place of the one that the request asks for
        bounds: Bounds | None = None,
    ) -> None:
        self.id = uuid.uuid4().hex
        self.model, self.request = leg.model, request
        self.arrived_at = arrived_at or time.monotonic()
        self._started_at = self._first_token_at = float("inf")
        self.threshold = leg.model.threshold(request) if threshold is None else threshold
        self.degraded_from: float | None = None  # what it would have been, but for overload
        self._first_leg: tuple[Job, Reply] | None = None
        self._bounds = bounds or Bounds()
        planner = Planner(leg, request, self.threshold, self._bounds)
        self._items = _make_items(request, planner)
        self.reply_bytes = planner.reply_bytes  # about the most, text that is copied aside
        self._open = {
            seq.sequence.id: (index, seq)
            for index, item in enumerate(self._items)
            for seq in item.seqs
        }
        self._grown = set(range(len(self._items)))
        self.costs = {"input": PhaseCost(), "output": PhaseCost()}

    @property
    def sequences(self) -> list[Sequence]:
        """Those that are not yet done."""
        return [seq.sequence for _, seq in self._open.values()]

    @property
    def done(self) -> bool:
        return not self._open

    def follow(self, first: "Job", reply: Reply) -> None:
        """Make this the second leg of a pivot. Its reply is then for both."""
        self._first_leg = (first, reply)

    def feed(self, update: Update) -> bool:
        """Whether the sequence is now done. If the update is not `finished`, abort it."""
        if update.error is not None:
            raise EngineError(update.error)
        index, seq = self._open[update.sequence_id]
        seq.feed(update)
        self._grown.add(index)
        self._started_at = min(self._started_at, update.started_at)
        self._first_token_at = min(self._first_token_at, update.first_token_at)
        if seq.done:
            del self._open[update.sequence_id]
            seq.add_costs(self.costs["input"], self.costs["output"])
        return seq.done

    @property
    def has_deltas(self) -> bool:
        return bool(self._grown)

    def take_deltas(self) -> list[Delta]:
        """Text that has become final. Each call does little work; call again while `has_deltas`."""
        deltas: list[Delta] = []
        for index in heapq.nsmallest(_ITEMS_PER_TAKE, self._grown):
            if delta := self._items[index].take_text():
                deltas.append({"index": index, "delta": delta})
            if self._items[index].has_backlog:
                break
            self._grown.remove(index)
        return deltas

    def reply(self) -> Reply:
        results = []
        for item in self._items:
            self._bounds.check()
            results.append(item.result())
        now = time.monotonic()

        def since_arrival_ms(moment: float) -> float:
            return round(1000 * (min(moment, now) - self.arrived_at), 3)

        reply: Reply = {
            "id": self.id,
            "model": self.model.name,
            "halting_threshold": self.threshold if self.model.spec.halts else None,
            "results": results,
            "usage": _usage(self.costs["input"], self.costs["output"]),
            "timing": {
                "queue_ms": since_arrival_ms(self._started_at),
                "first_token_ms": since_arrival_ms(self._first_token_at),
                "total_ms": since_arrival_ms(now),
            },
        }
        if self.degraded_from is not None:
            reply["degraded_from"] = self.degraded_from
        return reply if self._first_leg is None else self._with_first_leg(reply, *self._first_leg)

    def _with_first_leg(self, reply: Reply, first: "Job", earlier: Reply) -> Reply:
        reply["results"] = list(map(joined_result, earlier["results"], reply["results"]))
        reply["pivot_model"] = first.model.name
        reply["usage"] = _usage(*(first.costs[phase] + self.costs[phase] for phase in self.costs))
        reply["timing"]["queue_ms"] = earlier["timing"]["queue_ms"]
        if reply["halting_threshold"] is None:
            reply["halting_threshold"] = earlier["halting_threshold"]
            if first.degraded_from is not None:
                reply["degraded_from"] = first.degraded_from
        return reply


def _make_items(request: Request, planner: Planner) -> list[Item]:
    if isinstance(request, TranslateRequest):
        kind = RawTranslation if request.raw else DocumentTranslation
        return [kind(planner, request, *pair) for pair in _named(request.text, "text")]
    if isinstance(request, GenerateRequest):
        return [
            SingleItem(
                planner.leg, request, prompt, [planner.generation(request, prompt, name, sample)]
            )
            for prompt, name in _named(request.prompt, "prompt")
            for sample in range(request.n)
        ]
    assert isinstance(request, ScoreRequest)
    inputs = _named(request.text, "text") + _named(request.prompt, "prompt")
    return [
        Scoring(planner, request, given, output, name)
        for (given, name), output in zip(inputs, as_list(request.output), strict=True)
    ]


def _named(value: str | list[str] | None, field: str) -> list[tuple[str, str]]:
    """Each string, with the name that an error should call it by."""
    if isinstance(value, str):
        return [(value, field)]
    return [(text, f"{field}[{index}]") for index, text in enumerate(as_list(value))]


def _usage(inputs: PhaseCost, outputs: PhaseCost) -> Usage:
    macs, tokens = inputs.macs + outputs.macs, max(len(inputs.steps) + len(outputs.steps), 1)
    return {
        "input_tokens": len(inputs.steps),
        "output_tokens": len(outputs.steps),
        "input_macs": inputs.macs,
        "output_macs": outputs.macs,
        "macs": macs,
        "macs_per_token": macs / tokens,
        "full_depth_macs": inputs.full_depth_macs + outputs.full_depth_macs,
        "mean_steps": (sum(inputs.steps) + sum(outputs.steps)) / tokens,
    }
