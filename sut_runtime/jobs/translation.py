"""A text to translate: as a document of many segments, or raw, as one sequence."""

import functools
from dataclasses import dataclass

from sut_runtime.documents.html import escape_end
from sut_runtime.documents.mapped import Mapped
from sut_runtime.documents.restore import Restored, Restorer
from sut_runtime.documents.segment import Segment
from sut_runtime.engine.loops import has_loop
from sut_runtime.engine.messages import Output, normalised_score
from sut_runtime.jobs.items import Item, SingleItem
from sut_runtime.jobs.plan import Planner
from sut_runtime.jobs.replies import Alternative, Notice, Result
from sut_runtime.jobs.requests import TranslateRequest
from sut_runtime.jobs.sequence_output import SequenceOutput
from sut_runtime.text.tokenizer import Detokenizer, Span

_WARNINGS = {
    "length": "the translation reached its token limit, and was cut",
    "repetition": "the translation repeats itself",
    "short_output": "the translation is far shorter than its source",
    "span_placed": "the model dropped a protected span, so its place is a guess",
    "markup_emptied": "no words were left for an inline element, which is now empty",
    "unknown_token": "the model cannot write one of the characters, so it is a guess or <unk>",
}
_NAMED_PLACES = 5
_PARTS_PER_TAKE = 16  # a stream's text is put together on the server's event loop
_SHORT_SHARE, _SHORT_FROM_TOKENS = 0.4, 10


class RawTranslation(SingleItem):
    _request: TranslateRequest

    def __init__(self, planner: Planner, request: TranslateRequest, text: str, name: str) -> None:
        tokenizer = planner.leg.model.tokenizer
        seq = planner.translation(
            request, tokenizer.encode(text, "source"), tokenizer.detokenizer(), name
        )
        super().__init__(planner.leg, request, text, [seq])

    def result(self) -> Result:
        result, seq = super().result(), self.seqs[0]
        result["score"] = _score([seq.output], self._request)
        if self._request.n_best > 1:
            decode = self._model.tokenizer.decode
            result["alternatives"] = [
                {"text": str(decode(output.ids)), "score": _score([output], self._request)}
                for output in seq.runners_up
            ]
        return result


@dataclass
class _Part:
    segment: Segment
    seq: SequenceOutput
    contents: dict[Segment, SequenceOutput]
    restored: Restored | None = None

    @property
    def done(self) -> bool:
        return self.seq.done and all(seq.done for seq in self.contents.values())


class DocumentTranslation(Item):
    """Its segments run as one batch, and its text becomes final in order."""

    _request: TranslateRequest

    def __init__(self, planner: Planner, request: TranslateRequest, text: str, name: str) -> None:
        leg, html = planner.leg, request.format == "html"
        assert leg.source is not None
        assert leg.target is not None
        reader, self._prefix_length = leg.model.reader, len(planner.language_prompt.source_prefix)
        self._check = planner.bounds.check
        self._placeholders = placeholders = reader.placeholders
        self._restorer = Restorer(reader.coverage, leg.target, html=html)

        def plan(segment: Segment) -> SequenceOutput:
            source = placeholders.encode(segment)
            return planner.translation(request, source, placeholders.detokenizer(), name)

        segments, self._parsed = reader.read(text, leg.source, html=html, check=self._check)
        self._parts = [_Part(s, plan(s), {c: plan(c) for c in s.contents()}) for s in segments]
        seqs = [seq for p in self._parts for seq in (p.seq, *p.contents.values())]
        super().__init__(leg, request, text, seqs)
        self._next_part = 0  # the first that has not been taken whole
        self._taken = 0  # characters of it, with the text that is copied before it

    @functools.cached_property
    def text(self) -> str:
        return self._joined([self._restored(part).text for part in self._parts])

    @property
    def has_backlog(self) -> bool:
        return self._next_part < len(self._parts) and self._parts[self._next_part].done

    def take_text(self) -> str:
        news: list[str] = []
        while self.has_backlog:
            if len(news) == _PARTS_PER_TAKE:
                return "".join(news)
            restored = self._restored(self._parts[self._next_part])
            news.append((self._before(self._next_part) + restored.text)[self._taken :])
            self._next_part, self._taken = self._next_part + 1, 0
        begun = self._before(self._next_part)
        if self._next_part < len(self._parts):
            part = self._parts[self._next_part]
            begun += self._restorer.beginning(part.segment, part.seq.text)
        news.append(begun[self._taken :])
        self._taken = len(begun)
        return "".join(news)

    def result(self) -> Result:
        result, outputs = super().result(), [part.seq.output for part in self._parts]
        result["score"] = _score(outputs, self._request)
        if self._request.n_best > 1:
            ranks = max((len(part.seq.runners_up) for part in self._parts), default=0)
            result["alternatives"] = [self._alternative(rank) for rank in range(ranks)]
        return result

    def _answers(self) -> list[SequenceOutput]:
        return [part.seq for part in self._parts]

    def _output_spans(self) -> dict[SequenceOutput, list[Span | None]]:
        located, offset = {}, 0
        for index, part in enumerate(self._parts):
            offset += len(self._before(index))
            restored = self._restored(part)
            spans = restored.locate(part.seq.detokenizer.spans)
            located[part.seq] = [s and (offset + s[0], offset + s[1]) for s in spans]
            offset += len(restored.text)
        return located

    def _warnings(self) -> list[Notice]:
        """One of each kind, which names the first few places."""
        places: dict[str, list[int]] = {}
        for part in self._parts:
            for code in self._faults(part):
                places.setdefault(code, []).append(part.segment.start)
        warnings = super()._warnings()
        for code, starts in places.items():
            named = ", ".join(map(str, starts[:_NAMED_PLACES]))
            more = f" and {n} more" if (n := len(starts[_NAMED_PLACES:])) else ""
            message = f"{_WARNINGS[code]} (the segment at character {named}{more})"
            warnings.append({"code": code, "message": message})
        if any(map(str.isalpha, self._given[self._parsed :])):
            message = f"the markup at character {self._parsed} never ends; the rest is untranslated"
            warnings.append({"code": "unfinished_markup", "message": message})
        return warnings

    def _faults(self, part: _Part) -> list[str]:
        seq, restored = part.seq, self._restored(part)
        source, output, reason = seq.sequence.source_ids, seq.output.ids, seq.finish_reason
        length = len(source) - self._prefix_length
        short = length >= _SHORT_FROM_TOKENS and len(output) < _SHORT_SHARE * length
        faults = {
            "length": reason == "length",
            "repetition": reason == "repetition" or (has_loop(output) and not has_loop(source)),
            "short_output": reason == "stop" and (short or not restored.text),
            "span_placed": restored.misplaced_span,
            "markup_emptied": restored.emptied_markup,
            "unknown_token": self._wrote_unknown(seq),
        }
        return [code for code, found in faults.items() if found]

    def _before(self, index: int) -> str:
        """The source between a part and the one before it. After the last part, the rest."""
        start = self._parts[index - 1].segment.end if index else 0
        end = self._parts[index].segment.start if index < len(self._parts) else None
        if index and end == start:
            return self._restorer.joint(self._given[start - 1])
        copied = self._given[start:end]
        return escape_end(copied) if self._request.format == "html" and end is not None else copied

    def _joined(self, texts: list[str]) -> str:
        return "".join(self._before(index) + text for index, text in enumerate([*texts, ""]))

    def _restored(self, part: _Part) -> Restored:
        if part.restored is None:
            part.restored = self._restore(part, part.seq.output, part.seq.detokenizer)
        return part.restored

    def _restore(self, part: _Part, output: Output, detokenizer: Detokenizer) -> Restored:
        def translate(content: Segment) -> Mapped | None:
            if (seq := part.contents.get(content)) is None:
                return None
            return self._placeholders.find(content, seq.output.ids, seq.detokenizer)

        self._check()
        draft = self._placeholders.find(part.segment, output.ids, detokenizer)
        return self._restorer.restore(part.segment, draft, translate)

    def _alternative(self, rank: int) -> Alternative:
        """Each segment's hypothesis of that rank, or its last."""
        outputs, texts = [], []
        for part in self._parts:
            output = [part.seq.output, *part.seq.runners_up[: rank + 1]][-1]
            detokenizer = self._placeholders.detokenizer()
            for token_id in output.ids:
                detokenizer.push(token_id)
            detokenizer.finish()
            outputs.append(output)
            texts.append(self._restore(part, output, detokenizer).text)
        return {"text": self._joined(texts), "score": _score(outputs, self._request)}


def _score(outputs: list[Output], request: TranslateRequest) -> float:
    total = sum(sum(output.logprobs) for output in outputs)
    return normalised_score(total, sum(len(o.ids) for o in outputs), request.length_penalty)
