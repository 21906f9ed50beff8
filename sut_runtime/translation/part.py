"""A part: the stretch of a text that one stage's model reads as one sequence."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sut_runtime.checkpoints.estimates import Features
from sut_runtime.engine.messages import Beam, Output, Sampling
from sut_runtime.errors import TooLargeError
from sut_runtime.formats.translatable import Translatable
from sut_runtime.jobs.planner import Planner
from sut_runtime.jobs.sequence_output import SequenceOutput
from sut_runtime.jobs.tokens import Spans
from sut_runtime.schema.replies import FinishReason, Notice, Token
from sut_runtime.schema.requests import TranslateRequest
from sut_runtime.text.tokenizer import Detokenizer, Encoding, Span
from sut_runtime.translation.features import (
    is_broken,
    mean_features,
    output_features,
    source_features,
)

_RAW_MAX_TOKENS = 256
_MIN_TOKENS = 2  # a translation may not be the end token alone


class Hypothesis(NamedTuple):
    text: str
    logprob: float
    length: int  # in tokens

    @classmethod
    def of(cls, text: str, output: Output) -> "Hypothesis":
        return cls(text, sum(output.logprobs), len(output.ids))


@dataclass(slots=True)
class Piece:
    """All that the reply needs of a finished part. The part itself is many times larger."""

    span: Span  # of the source that it replaces
    hypotheses: tuple[Hypothesis, ...]  # the translation, and then any alternatives
    finish_reason: FinishReason
    joint: str = ""  # what separates it from the piece before, if their sources touch
    faults: tuple[str, ...] = ()  # the codes of the warnings that name its place
    notices: tuple[Notice, ...] = ()  # warnings that name no place
    # If the request asks for them: the input and output tokens of each of the part's sequences.
    # The first sequence wrote the translation, and its output's offsets are into that.
    tokens: Sequence[tuple[list[Token], list[Token]]] = ()
    false_start: str = ""  # what a stream had sent of an attempt that was then given up

    @property
    def text(self) -> str:
        return self.false_start + self.hypotheses[0].text


class Part(ABC):
    span: Span
    seq: SequenceOutput  # the one that is running, and in the end the one whose output is used
    source_text: str  # as the model first reads it
    words: int
    protected_spans = 0

    @property
    def seqs(self) -> list[SequenceOutput]:
        """Every sequence that it has made, with `seq` first."""
        return [self.seq]

    def retry(self) -> list[SequenceOutput]:
        """Once its sequences are done: those of another attempt, if the output will not do."""
        return []

    @property
    def needs_later_stage(self) -> bool:
        """Whether the output is not to be trusted, whatever a gate says."""
        return is_broken(self.seq)

    @property
    @abstractmethod
    def beginning(self) -> str:
        """What a stream may send while the model is still writing."""

    def joint(self, document: Translatable) -> str:
        """What separates it from the part before, if their sources touch."""
        return ""

    @abstractmethod
    def finish(self, document: Translatable) -> tuple[Piece, Spans]:
        """The piece, and where each of `seq`'s output tokens is in its text, if that is wanted."""

    @functools.cached_property
    def source_features(self) -> Features:
        return source_features(self.seq, self.source_text, self.words, self.protected_spans)

    @functools.cached_property
    def features(self) -> Features:
        """Those of the source and of the output, so read them only once the part is done."""
        return {**self.source_features, **output_features(self.seq)}


def features_of(parts: Sequence[Part], *, source_only: bool = False) -> Features:
    """The mean of their features, in which a longer part counts for more."""
    each = [part.source_features if source_only else part.features for part in parts]
    return mean_features(each, [len(part.seq.text_ids) + 1 for part in parts])


def plan_sequence(
    planner: Planner,
    request: TranslateRequest,
    source: Encoding,
    detokenizer: Detokenizer,
    name: str,
    *,
    is_counted: bool,
    hint_ids: Sequence[int] = (),
) -> SequenceOutput:
    model, prompt = planner.model, planner.language_prompt
    if (limit := model.options.max_batch) and request.beam_size > limit:
        raise TooLargeError(f"beam_size is over the batch of {limit} (--max-batch)", "beam_size")
    length = len(source.ids) + 1  # the end token counts, and the family's prefix does not
    source, forced = planner.source(source, name), list(prompt.target_prefix)
    beam = Beam(request.beam_size, request.length_penalty, request.n_best)
    usual = _RAW_MAX_TOKENS if request.raw else 3 * length + 8
    if model.is_task:  # nothing says how long its outputs are
        usual = model.spec.decoder.max_positions
    sequence = planner.sequence(
        name,
        is_counted=is_counted,
        source_ids=source.ids,
        prompt_ids=forced,
        max_tokens=planner.max_tokens(request, usual, prompt_length=len(forced)),
        min_tokens=max(request.min_tokens, _MIN_TOKENS),
        search=beam if request.beam_size > 1 else Sampling(),
        stream=request.stream,
        hint_ids=list(hint_ids),
        # Until it is well past the source's length, an output may be repeating the source.
        loop_check=None if request.raw else max(3 * length // 2 + 4, request.min_tokens),
    )
    return SequenceOutput(
        model,
        sequence,
        source,
        detokenizer,
        prefix_length=len(prompt.source_prefix),
        limit_was_asked_for=request.max_tokens is not None,
    )
