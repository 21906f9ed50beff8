"""One sequence's progress, as text: detokenising, stop strings, and what it cost."""

import functools

from sut_kernels.spec import ModelSpec
from sut_runtime.engine.loops import ends_in_loop
from sut_runtime.engine.messages import Forced, Output, Sequence, TokenTrace, Update
from sut_runtime.jobs.costs import Costs, no_costs
from sut_runtime.model.macs import MacCounter
from sut_runtime.registry.served import ServedModel
from sut_runtime.schema.replies import FinishReason
from sut_runtime.text.tokenizer import Detokenizer, Encoding, Span


class SequenceOutput:
    def __init__(
        self,
        model: ServedModel,
        sequence: Sequence,
        input_encoding: Encoding,
        detokenizer: Detokenizer,
        stops: list[str] | None = None,
        stops_from: int = 0,  # a stop string counts once the output has this many tokens
        *,
        prefix_length: int = 0,  # tokens of the source that are the family's, and not the text's
        limit_was_asked_for: bool = False,  # the request set max_tokens
        largest: ModelSpec | None = None,  # for the cost at full depth, if that is another model's
        grammar_param: str | None = None,  # the request's field that gave the sequence's grammar
    ) -> None:
        self.model, self.sequence, self.input_encoding = model, sequence, input_encoding
        self._spec, self.detokenizer = model.spec, detokenizer
        self._prefix_length, self.limit_was_asked_for = prefix_length, limit_was_asked_for
        self._largest, self.grammar_param = largest or model.spec, grammar_param
        self._stops, self._stops_from = stops or [], stops_from
        self._stop_at: int | None = None  # where a stop string starts
        self.output = Output()
        self._known_steps: list[int] = []  # of the source's tokens, then the prompt's
        self._known_traces: list[TokenTrace] = []
        self.runners_up: list[Output] = []
        self._explored: list[tuple[int, int]] | None = None
        self.first_token_at, self.reused_tokens = float("inf"), 0
        self._shortlists = 0
        self.done = False
        self.draft_macs = self.draft_tokens = 0
        self.drafted: list[int] = []  # the indices of the output's tokens that a draft proposed

    @property
    def text_ids(self) -> list[int]:
        """The source, without the family's prefix and the end token."""
        return self.sequence.source_ids[self._prefix_length : -1]

    @property
    def read_unknown(self) -> bool:
        return self.model.tokenizer.vocabularies["source"].has_unknown(self.input_encoding.ids)

    @property
    def wrote_unknown(self) -> bool:
        """Whether any hypothesis that the reply shows has an unknown token."""
        vocabulary = self.model.tokenizer.vocabularies["target"]
        return any(vocabulary.has_unknown(one.ids) for one in (self.output, *self.runners_up))

    @property
    def text(self) -> str:
        """What is final so far: text that may yet turn out to start a stop string is held back."""
        text = self.detokenizer.text
        if self.done:
            return text[: self._stop_at]
        held = (n for stop in self._stops for n in range(1, len(stop)) if text.endswith(stop[:n]))
        return text[: len(text) - max(held, default=0)]

    @property
    def stopped_text(self) -> str:
        """The stop string that ended the output, and the rest of its last token. It may be none."""
        return "" if self._stop_at is None else self.detokenizer.text[self._stop_at :]

    @property
    def output_spans(self) -> list[Span | None]:
        """Where each output token is in `text`. A stop string's tokens are empty, at its end."""
        length = len(self.text)
        return [s and (min(s[0], length), min(s[1], length)) for s in self.detokenizer.spans]

    @property
    def finish_reason(self) -> FinishReason:
        return self.reason_for(self.output.ids)

    def reason_for(self, ids: list[int]) -> FinishReason:
        """Why the output, or another of a beam's hypotheses, ended."""
        check = self.sequence.loop_check
        if self._stop_at is not None:
            return "stop"
        if ids and ids[-1] in self._spec.special_tokens.ends:
            is_cut = len(ids) == self.model.folder.family.forced_end
            return "length" if is_cut and not isinstance(self.sequence.search, Forced) else "stop"
        cut_early = len(ids) < self.sequence.max_tokens
        looped = check is not None and len(ids) >= check and (cut_early or ends_in_loop(ids))
        return "repetition" if looped else "length"

    def feed(self, update: Update) -> None:
        """Tokens that the engine made after a stop string are dropped, and are not counted."""
        self._known_steps += update.input_steps
        self._known_traces += update.input_traces
        self.reused_tokens += update.reused_tokens
        self.first_token_at = min(self.first_token_at, update.first_token_at)
        self.runners_up, self._explored = update.runners_up, update.explored
        self._shortlists = update.shortlists
        taken = 0
        for token_id in update.output.ids:
            taken += 1
            known = len(self.detokenizer.text)
            self.detokenizer.push(token_id)
            if self._stops and len(self.output.ids) + taken >= self._stops_from:
                self._stop_at = self._find_stop(known)
                if self._stop_at is not None:
                    break
        self.output.extend(update.output[:taken])
        if (work := update.draft_work) is not None:
            self.draft_macs += work.macs
            self.draft_tokens += work.proposed
            self.drafted += (index for index in work.kept if index < len(self.output.ids))
        self.done = update.finished or self._stop_at is not None
        if self.done:
            self.detokenizer.finish()

    def prefer(self, hypothesis: Output, detokenizer: Detokenizer) -> None:
        """Make one of the runners-up the output. `detokenizer` must be a fresh one."""
        others = (self.output, *self.runners_up)
        self.runners_up = [other for other in others if other is not hypothesis]
        self.output, self.detokenizer = hypothesis, detokenizer
        detokenizer.whole(hypothesis.ids)
        self.costs["output"].steps = list(hypothesis.steps)

    @property
    def input_steps(self) -> list[int]:
        """The steps of each token of the source or the prompt, and not of a forced language token.

        A prompt's token has the steps of the position that it follows. One that is itself the
        model's first input follows none, and is given the full depth.
        """
        if self.sequence.start_id is not None:
            decoder = self._spec.decoder
            depth = decoder.loop_limit(self.sequence.max_steps) * decoder.steps_per_loop
            return [depth, *self._known_steps]
        return self._known_steps[: len(self.input_encoding.ids)]

    @property
    def input_traces(self) -> list[TokenTrace]:
        """One for each of `input_steps`. That of the model's first input is empty."""
        first = [TokenTrace([], [])] * (self.sequence.trace and self.sequence.start_id is not None)
        return [*first, *self._known_traces][: len(self.input_encoding.ids)]

    @property
    def macs(self) -> int:
        return self.costs["input"].macs + self.costs["output"].macs

    @property
    def charged_draft_macs(self) -> int:
        """At threshold 1 a draft is the engine's own choice, which the caller does not pay for."""
        return self.draft_macs if self.sequence.threshold < 1 else 0

    @functools.cached_property
    def costs(self) -> Costs:
        """Read it once the sequence is done, or if it will never run.

        One that never ran has a cost at full depth, for an output as long as its source.
        """
        spec, costs = self._spec, no_costs()
        inputs, outputs = costs.values()
        source_length, start = len(self.sequence.source_ids), len(self.sequence.prompt_ids)
        emitting = self._explored or list(enumerate(self.output.steps, start))
        positions = [position for position, _ in emitting]
        if not self.done:
            length = min(len(self.text_ids) + 1, self.sequence.max_tokens)
            positions = [*range(start, start + length)] * self.sequence.seq_slots
        real = MacCounter(spec, source_length, self.sequence.max_steps, self._shortlists)
        full = MacCounter(self._largest, source_length, None, self._shortlists)
        if spec.encoder is not None:
            inputs.macs += real.source(self._known_steps[:source_length])
            inputs.full_depth_macs += full.source([spec.encoder.steps] * source_length)
        if start:
            ran = list(enumerate(self._known_steps[source_length:]))[self.reused_tokens :]
            inputs.macs += real.decoder(ran, logits=False)
            inputs.full_depth_macs += full.at_full_depth(
                range(self.reused_tokens, start), logits=False
            )
        outputs.macs += real.decoder(emitting, logits=True)
        outputs.full_depth_macs += full.at_full_depth(positions, logits=True)
        inputs.steps += self.input_steps
        inputs.cached_tokens = self.reused_tokens
        outputs.steps += self.output.steps
        return costs

    def _find_stop(self, known: int) -> int | None:
        """The first start of a stop string that ends after the first `known` characters."""
        text = self.detokenizer.text
        starts = (text.find(stop, max(0, known - len(stop) + 1)) for stop in self._stops)
        return min((start for start in starts if start >= 0), default=None)
