"""From a translated text to its entry in the reply's `results`."""

from collections.abc import Iterator, Mapping

from sut_runtime.engine.messages import normalised_score
from sut_runtime.formats.document import Languages
from sut_runtime.formats.translatable import Rendered
from sut_runtime.jobs.item import worst_finish_reason
from sut_runtime.jobs.planner import Plan
from sut_runtime.schema.replies import Notice, Result, SegmentRecord, Token
from sut_runtime.schema.requests import TranslateRequest
from sut_runtime.translation.output import TranslatedText
from sut_runtime.translation.part import Piece

WARNINGS = {
    "untranslated": "every try was nonsense or had a wrong number, so the source was kept",
    "partly_untranslated": "in every try, the model left some words in the source's language",
    "length": "the translation reached its token limit, and was cut",
    "repetition": "the translation repeats itself",
    "short_output": "the translation is far shorter than its source",
    "doubtful": "the model was unsure of its words in every try, and may have changed the meaning",
    "span_placed": "the model dropped a protected span, so its place is a guess",
    "markup_emptied": "no words were left for an inline element, which is now empty",
    "unknown_token": "the model cannot write one of the characters, so it is a guess or <unk>",
    "glossary_missed": "a glossary's term is missing from the translation, or its place is a guess",
    "restarted": "the stream had begun a sentence that then went wrong, so it starts again after …",
}
_NAMED_PLACES = 5


def make_result(
    plan: Plan, request: TranslateRequest, text: TranslatedText, embedded: TranslatedText | None
) -> Result:
    """The embedded text adds its warnings and its tokens, but no segments and no score."""
    leg, pieces, inner = plan.leg, text.pieces, embedded.pieces if embedded else []
    languages, values = Languages(leg.source or "", leg.target or ""), ""
    if embedded:
        values = embedded.joined()

    def render(rank: int) -> Rendered:
        plan.bounds.check()
        return text.document.render(text.joined(rank), languages, values)

    output = render(0)
    warnings = list({n["message"]: n for p in pieces + inner for n in p.notices}.values())
    warnings += _warnings(text, plan.min_confidence) + _notices(output.warnings)
    if embedded:
        codes = {warning["code"] for warning in warnings}
        warnings += [w for w in _warnings(embedded, plan.min_confidence) if w["code"] not in codes]
    result: Result = {
        "text": output.text,
        "finish_reason": worst_finish_reason({piece.finish_reason for piece in pieces + inner}),
        "logprob": sum((piece.hypotheses[0].logprob for piece in pieces), 0.0),
        "warnings": warnings,
    }
    if leg.source is not None and leg.target is not None:
        result["source"], result["target"] = leg.source, leg.target
    if request.wants_tokens:
        result["input_tokens"], result["output_tokens"] = _tokens(plan, text, inner, output)
    result["score"] = _score(pieces, 0, request.length_penalty)
    if request.segments:
        result["segments"] = list(_segments(text, output))
    if request.n_best > 1:
        result["alternatives"] = [
            {"text": render(rank).text, "score": _score(pieces, rank, request.length_penalty)}
            for rank in range(1, max((len(piece.hypotheses) for piece in pieces), default=0))
        ]
    return result


def _score(pieces: list[Piece], rank: int, length_penalty: float) -> float:
    chosen = [piece.hypotheses[: rank + 1][-1] for piece in pieces]
    logprob, length = sum(one.logprob for one in chosen), sum(one.length for one in chosen)
    return normalised_score(logprob, length, length_penalty)


def _warnings(text: TranslatedText, min_confidence: float) -> list[Notice]:
    """One for each kind of fault, which names the first few places that have it."""

    def placed(code: str, message: str, starts: list[int]) -> Notice:
        named = ", ".join(dict.fromkeys(text.document.places(starts[:_NAMED_PLACES])))
        more = f" and {n} more" if (n := len(starts[_NAMED_PLACES:])) else ""
        return {"code": code, "message": f"{message} (the segment at {named}{more})"}

    faults: dict[str, list[int]] = {}
    for piece in text.pieces:
        for code in piece.faults:
            faults.setdefault(code, []).append(piece.span[0])
    warnings = [placed(code, WARNINGS[code], starts) for code, starts in faults.items()]
    if starts := text.foreign_lines.starts:
        warnings.append(placed("foreign_language", text.foreign_lines.message, starts))
    warnings += _notices(text.document.warnings)
    rated = (outcome for outcome in text.written if outcome.confidence is not None)
    if doubted := [one.span[0] for one in rated if (one.confidence or 0) < min_confidence]:
        message = f"the translation may be poor: its confidence is under {min_confidence:g}"
        warnings.append(placed("low_confidence", message, doubted))
    return warnings


def _notices(by_code: Mapping[str, str]) -> list[Notice]:
    return [Notice(code=code, message=message) for code, message in by_code.items()]


def _segments(text: TranslatedText, output: Rendered) -> Iterator[SegmentRecord]:
    original, spans = text.document.original(), iter(text.spans())
    for outcome in text.written:
        placed = [next(spans) for _ in outcome.pieces]
        # Another stage may have read further than this one. What this one left is copied.
        before = outcome.pieces[0].span[0] - outcome.span[0]
        after = outcome.span[1] - outcome.pieces[-1].span[1]
        source_start, source_end = original.locate(outcome.span)
        start, end = output.locate((placed[0][0] - before, placed[-1][1] + after))
        yield {
            "source_start": source_start,
            "source_end": source_end,
            "start": start,
            "end": end,
            "model": outcome.model,
            "confidence": outcome.confidence,
        }


def _tokens(
    plan: Plan, text: TranslatedText, embedded: list[Piece], output: Rendered
) -> tuple[list[Token], list[Token]]:
    """The translation's tokens come first. Every other sequence is then a segment by itself."""
    original, written = text.document.original(), text.written
    numbers = (number for number, outcome in enumerate(written) for _ in outcome.pieces)
    sequences = [
        (number, start + len(piece.false_start), piece.tokens[0])
        for number, piece, (start, _) in zip(numbers, text.pieces, text.spans(), strict=True)
    ]
    others = [tokens for piece in text.pieces for tokens in piece.tokens[1:]]
    others += (tokens for piece in embedded for tokens in piece.tokens)
    sequences += ((number, 0, tokens) for number, tokens in enumerate(others, len(written)))
    inputs, outputs = list[Token](), list[Token]()
    for number, offset, (read, wrote) in sequences:
        plan.bounds.check()
        inputs += (_placed(token, number, 0, original) for token in read)
        outputs += (_placed(token, number, offset, output) for token in wrote)
    return inputs, outputs


def _placed(token: Token, segment: int, offset: int, whole: Rendered) -> Token:
    token = {**token, "segment": segment}
    if token["start"] is not None and token["end"] is not None:
        start, end = whole.locate((offset + token["start"], offset + token["end"]))
        token["start"], token["end"], token["text"] = start, end, whole.text[start:end]
    return token
