"""Planning a resolved request as jobs, which run one after another.

Most requests are one job. A pivot is two, and a list of texts in several languages has one or two
for each language. Only the last job streams, and it answers for all of them.
"""

import time
import uuid
from collections import deque
from collections.abc import Iterator

from sut_runtime.budget import parsing_together
from sut_runtime.errors import InvalidValueError
from sut_runtime.formats import catalogue
from sut_runtime.formats.document import Languages
from sut_runtime.formats.plain_text import PlainText
from sut_runtime.formats.translatable import Translatable
from sut_runtime.generation.grammars import compile_grammar
from sut_runtime.generation.sampling import plan_samples
from sut_runtime.generation.scoring import plan_score
from sut_runtime.jobs.bounds import Bounds
from sut_runtime.jobs.item import FinishedItem, Item
from sut_runtime.jobs.job import Job
from sut_runtime.jobs.planner import Plan
from sut_runtime.pipeline.reply import make_reply
from sut_runtime.pipeline.resolve import ResolvedRequest
from sut_runtime.registry.routing import Leg
from sut_runtime.schema.replies import Reply, Result
from sut_runtime.schema.requests import (
    GenerateRequest,
    ScoreRequest,
    TranslateRequest,
    as_list,
    name_of,
)
from sut_runtime.translation import pivot
from sut_runtime.translation.languages import Group, copied_result
from sut_runtime.translation.text import Translation


class JobChain:
    """Call `plan_next` and run its job while `has_next`. Then ask for the `reply`."""

    def __init__(
        self, resolved: ResolvedRequest, bounds: Bounds, arrived_at: float | None = None
    ) -> None:
        self.id, self.jobs = uuid.uuid4().hex, list[Job]()
        self.resolved, self._bounds, self._sorting = resolved, bounds, resolved.sorting
        self._arrived_at = arrived_at or time.monotonic()
        self._waiting = deque((g, leg) for g in self._sorting.groups for leg in g.route)
        self._results = dict(self._copies())  # by index, for the texts that are finished
        # While a pivot runs: what its first leg translates, and then that leg's results.
        self._first_texts: dict[int, Translatable] = {}
        self._first_results: dict[int, Result] = {}

    @property
    def has_next(self) -> bool:
        return bool(self._waiting)

    @property
    def next_leg(self) -> Leg:
        return self._waiting[0][1]

    def plan_next(self, threshold: float | None = None) -> Job:
        """A `threshold` replaces the request's. If this raises, it may safely be called again."""
        (group, leg), request = self._waiting[0], self._sorting.request
        threshold = leg.model.threshold(request) if threshold is None else threshold
        first_results = {}
        if leg is not group.route[0]:
            first_results = self.jobs[-1].results()
        elif self.jobs:
            self._results |= self._latest_results()
        if isinstance(request, TranslateRequest):
            plan, items = self._translations(request, group, leg, threshold, first_results)
            if len(self._waiting) == 1:
                items |= {index: FinishedItem(result) for index, result in self._results.items()}
        else:
            if isinstance(request, ScoreRequest) and len(leg.model.members) > 1:
                threshold = 1.0  # a given output is scored by a cascade's last stage
            plan = Plan(leg, request, threshold, self._bounds)
            items = dict(enumerate(self._single_sequences(plan)))
        self.jobs.append(Job(plan, items, self._arrived_at))
        self._waiting.popleft()
        self._first_results = first_results
        return self.jobs[-1]

    def reply(self) -> Reply:
        by_index = self._latest_results()
        results = [by_index[index] for index in range(len(by_index))]
        for index, finding in self._sorting.findings.items():
            finding.add_to(results[index])
        is_pivot = len(self._sorting.groups[-1].route) > 1
        return make_reply(self.id, results, self.jobs, is_pivot=is_pivot)

    def _latest_results(self) -> dict[int, Result]:
        """The latest job's results. After a pivot, each is joined to that of the first leg."""
        results, firsts = self.jobs[-1].results(), self._first_results
        return results | {at: pivot.joined_result(firsts[at], results[at]) for at in firsts}

    def _copies(self) -> Iterator[tuple[int, Result]]:
        request, document = self._sorting.request, self.resolved.submission.document
        for index, language in self._sorting.copies.items():
            assert isinstance(request, TranslateRequest)
            text = document.original().text if document else as_list(request.text)[index]
            yield index, copied_result(request, text, language)

    def _translations(
        self,
        request: TranslateRequest,
        group: Group,
        leg: Leg,
        threshold: float,
        first_results: dict[int, Result],
    ) -> tuple[Plan, dict[int, Item]]:
        (first_leg, *_), glossary = group.route, self.resolved.glossary
        if leg.model.is_task:
            request = self._as_raw(request, leg.model.name)
        texts = {index: self.resolved.texts[index] for index in group.indices}
        if leg is not group.route[-1]:
            request = pivot.first_request(request)
        elif leg is not first_leg:
            glossary = glossary and glossary.of_translations()  # The first leg has put them in.
            texts = {
                at: text.for_second_leg(first_results[at]["text"], first_leg.source or "")
                for at, text in self._first_texts.items()
            }
        plan = Plan(leg, request, threshold, self._bounds)
        if leg is group.route[-1]:
            documents = _parsed(request, texts, leg.source, leg.target)
        else:  # a file is parsed once for both legs, so it needs the final target
            parsed = _parsed(request, texts, leg.source, request.target)
            documents = self._first_texts = {at: parsed[at].for_first_leg() for at in parsed}
        items: dict[int, Item] = {}
        for index, document in documents.items():
            name = name_of(request.text, "text", index)
            items[index] = Translation(plan, request, document, glossary, name)
        return plan, items

    def _as_raw(self, request: TranslateRequest, model: str) -> TranslateRequest:
        """A task's model maps a whole text to a whole text."""
        formatted = self.resolved.submission.is_formatted
        for param, is_given in (("format", formatted), ("glossary", request.glossary)):
            if is_given:
                message = f"'{model}' reads its text as it is, with no {param}"
                raise InvalidValueError(message, param)
        return request.model_copy(update={"raw": True})

    def _single_sequences(self, plan: Plan) -> Iterator[Item]:
        request, given = plan.request, self.resolved.submission
        if isinstance(request, GenerateRequest):
            grammar = compile_grammar(plan.planners[0].model, request, given.grammar)
            for index, prompt in enumerate(given.prompts or as_list(request.prompt)):
                yield from plan_samples(
                    plan,
                    request,
                    prompt,
                    "messages" if given.is_chat else name_of(request.prompt, "prompt", index),
                    is_chat=given.is_chat,
                    lowers_max_tokens=given.lowers_max_tokens,
                    grammar=grammar,
                )
            return
        assert isinstance(request, ScoreRequest)
        field = "prompt" if request.text is None else "text"
        inputs = getattr(request, field)
        outputs = given.outputs or as_list(request.output)
        for index, text in enumerate(given.prompts or as_list(inputs)):
            yield plan_score(plan, request, text, outputs[index], name_of(inputs, field, index))


def _parsed(
    request: TranslateRequest,
    texts: dict[int, str | Translatable],
    source: str | None,
    target: str | None,
) -> dict[int, Translatable]:
    def parse(index: int, text: str) -> Translatable:
        if request.raw:
            return PlainText(text)
        name = name_of(request.text, "text", index)
        return catalogue.parse_field(request.format, text, name, languages)

    languages = Languages(source, target) if source and target else None
    with parsing_together(sum(len(text) for text in texts.values() if isinstance(text, str))):
        return {at: parse(at, t) if isinstance(t, str) else t for at, t in texts.items()}
