"""The records of a sequence's tokens, for a request that asks for `details`."""

from collections.abc import Sequence

from sut_runtime.engine.messages import TokenTrace
from sut_runtime.jobs.sequence_output import SequenceOutput
from sut_runtime.schema.replies import Token
from sut_runtime.text.tokenizer import Language, Span

Spans = Sequence[Span | None]


def input_tokens(seq: SequenceOutput, text: str, spans: Spans | None) -> list[Token]:
    """`spans` are where the tokens are in `text`. Without them, the tokens have no offsets."""
    tokens = _records(seq, "source", seq.input_encoding.ids, seq.input_steps, text, spans)
    return _with_traces(tokens, seq.input_traces)


def output_tokens(seq: SequenceOutput, text: str, spans: Spans | None) -> list[Token]:
    output, token_text = seq.output, seq.model.tokenizer.token_text
    tokens = _records(seq, "target", output.ids, output.steps, text, spans)
    for token, logprob in zip(tokens, output.logprobs, strict=True):
        token["logprob"] = logprob
    for index in seq.drafted:
        tokens[index]["draft"] = True
    for token, top in zip(tokens, output.top, strict=False):
        token["top_logprobs"] = [
            {"id": i, "text": token_text(i, "target"), "logprob": p} for i, p in top
        ]
    return _with_traces(tokens, output.traces)


def _records(
    seq: SequenceOutput,
    language: Language,
    ids: list[int],
    steps: list[int],
    text: str,
    spans: Spans | None,
) -> list[Token]:
    """A token's text is what its span covers. With no span, it is the vocabulary's piece."""
    tokens = []
    for token_id, depth, span in zip(ids, steps, spans or [None] * len(ids), strict=True):
        start, end = span or (None, None)
        shown = text[start:end] if span else seq.model.tokenizer.token_text(token_id, language)
        tokens.append(Token(id=token_id, text=shown, start=start, end=end, segment=0, steps=depth))
    return tokens


def _with_traces(tokens: list[Token], traces: list[TokenTrace]) -> list[Token]:
    for token, (halts, experts) in zip(tokens, traces, strict=False):
        token["halts"], token["experts"] = [float(f"{p:.5g}") for p in halts], experts
    return tokens
