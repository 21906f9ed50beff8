"""The translation of one text. Its passages run as a batch, and become final in any order."""

from collections.abc import Callable, Iterator

from sut_runtime.formats.document import Languages
from sut_runtime.formats.translatable import Translatable
from sut_runtime.jobs.item import Item, Work
from sut_runtime.jobs.planner import Plan
from sut_runtime.jobs.tokens import input_tokens, output_tokens
from sut_runtime.schema.replies import Result
from sut_runtime.schema.requests import TranslateRequest
from sut_runtime.segmentation.glossary import Glossary
from sut_runtime.text.tokenizer import Span
from sut_runtime.translation.cutting import CutText
from sut_runtime.translation.output import Outcome, TranslatedText
from sut_runtime.translation.part import Part, Piece
from sut_runtime.translation.passage import Passage
from sut_runtime.translation.result import make_result

_RESTART = "… "
_PASSAGES_PER_TAKE = 16  # a stream's text is put together on the server's event loop


class Translation(Item):
    def __init__(
        self,
        plan: Plan,
        request: TranslateRequest,
        document: Translatable,
        glossary: Glossary | None,
        name: str,
        *,
        is_embedded: bool = False,  # then its tokens have no offsets
    ) -> None:
        self._plan, self._request, self._is_embedded = plan, request, is_embedded
        self._cut = CutText(plan, request, document, glossary, name)
        self._output = TranslatedText(document, len(self._cut), self._cut.foreign_lines)
        self._embedded = document.embedded and Translation(
            plan, request, document.embedded, glossary, name, is_embedded=True
        )
        self.work_count = len(self._cut) + (self._embedded.work_count if self._embedded else 0)
        self._running: dict[int, Passage] = {}  # by index
        self._unfinished = len(self._cut)
        self.passages: list[Passage] = []  # empty, unless the bounds say to keep them
        # How far a stream has got: the first passage that it has not sent whole, the source's
        # offset after the last one that it has, and what it has sent beyond that.
        self._next, self._sent_to, self._begun = 0, 0, ""
        self._renderer: Callable[[str], str] | None = None

    def works(self) -> Iterator[Work]:
        if self._embedded:
            yield from self._embedded.works()
        for index, (span, passage) in enumerate(self._cut.take_passages()):
            if self._plan.bounds.keeps_passages:
                self.passages.append(passage)
            yield self._run(index, span, passage)

    def _run(self, index: int, span: Span, passage: Passage) -> Work:
        self._running[index] = passage
        yield from passage.run()
        passage.add_to(self._plan.tally)
        version = passage.version
        is_rated = version.parts and (self._request.segments or self._plan.min_confidence)
        confidence = version.confidence() if is_rated else None
        pieces = tuple(map(self._piece, version.parts))
        self._output.outcomes[index] = Outcome(span, version.stage.name, confidence, pieces)
        del self._running[index]
        self._unfinished -= 1

    def _piece(self, part: Part) -> Piece:
        document = self._output.document
        piece, spans = part.finish(document)
        if self._request.wants_tokens:
            placed = not self._is_embedded
            piece.tokens = [
                (
                    input_tokens(seq, document.text, seq.input_encoding.spans if placed else None),
                    output_tokens(seq, piece.text, spans if placed and seq is part.seq else None),
                )
                for seq in part.seqs
            ]
        return piece

    @property
    def text(self) -> str:
        return self._output.joined()

    def result(self) -> Result:
        embedded = self._embedded._output if self._embedded else None
        return make_result(self._plan, self._request, self._output, embedded)

    @property
    def has_backlog(self) -> bool:
        outcomes = self._output.outcomes
        return self._may_stream and self._next < len(outcomes) and bool(outcomes[self._next])

    def take_text(self) -> str:
        if not self._may_stream:
            return ""
        news: list[str] = []
        while self.has_backlog:
            if len(news) >= _PASSAGES_PER_TAKE:
                return "".join(news)
            outcome = self._output.outcomes[self._next]
            news += map(self._take_piece, outcome.pieces if outcome else ())
            self._next += 1
        if (begun := self._beginning()).startswith(self._begun):
            news.append(begun[len(self._begun) :])
            self._begun = begun
        return "".join(news)

    def rendered(self, taken: str) -> str:
        if not self._may_stream:
            return taken
        if self._renderer is None:
            leg, embedded = self._plan.leg, self._embedded.text if self._embedded else ""
            languages = Languages(leg.source or "", leg.target or "")
            self._renderer = self._output.document.renderer(languages, embedded)
        return self._renderer(taken)

    @property
    def _may_stream(self) -> bool:
        return not (self._embedded and self._embedded._unfinished)

    def _take_piece(self, piece: Piece) -> str:
        before = self._output.between(self._sent_to, piece.span[0], piece.joint)
        if not piece.text.startswith(sent := self._begun[len(before) :]):
            piece.false_start = sent + _RESTART
            piece.faults += ("restarted",)
        news = (before + piece.text)[len(self._begun) :]
        self._sent_to, self._begun = piece.span[1], ""
        return news

    def _beginning(self) -> str:
        """What a stream may send of the next passage, while the model is still writing it."""
        document, passage = self._output.document, self._running.get(self._next)
        if self._next == len(self._cut):
            return document.copied(self._sent_to, None)
        if not (document.streams_words and passage and passage.is_last_try):
            return ""
        part = passage.version.parts[0]
        return (
            self._output.between(self._sent_to, part.span[0], part.joint(document)) + part.beginning
        )
