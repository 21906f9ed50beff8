"""One sequence's progress, as text: detokenising, stop strings, and what it cost."""

from dataclasses import dataclass, field

from sut_kernels.spec import ModelSpec
from sut_runtime.engine.loops import ends_in_loop
from sut_runtime.engine.messages import Output, Sequence, Update
from sut_runtime.jobs.replies import FinishReason
from sut_runtime.model.macs import MacCounter
from sut_runtime.text.tokenizer import Detokenizer, Encoding


@dataclass
class PhaseCost:
    steps: list[int] = field(default_factory=list)  # one per token
    macs: int = 0
    full_depth_macs: int = 0

    def __add__(self, other: "PhaseCost") -> "PhaseCost":
        full_depth_macs = self.full_depth_macs + other.full_depth_macs
        return PhaseCost(self.steps + other.steps, self.macs + other.macs, full_depth_macs)


class SequenceOutput:
    def __init__(
        self,
        spec: ModelSpec,
        sequence: Sequence,
        input_encoding: Encoding,
        detokenizer: Detokenizer,
        stops: list[str] | None = None,
        stops_from: int = 0,  # a stop string counts once the output has this many tokens
    ) -> None:
        self._spec, self.sequence, self.input_encoding = spec, sequence, input_encoding
        self.detokenizer = detokenizer
        self._stops, self._stops_from = stops or [], stops_from
        self._stop_at: int | None = None  # where a stop string starts
        self.output = Output()
        self._known_steps: list[int] = []  # of the source's tokens, then the prompt's
        self.runners_up: list[Output] = []
        self._explored: list[tuple[int, int]] | None = None
        self.done = False

    @property
    def text(self) -> str:
        """What is final so far: text that may yet turn out to start a stop string is held back."""
        text = self.detokenizer.text
        if self.done:
            return text[: self._stop_at]
        held = (n for stop in self._stops for n in range(1, len(stop)) if text.endswith(stop[:n]))
        return text[: len(text) - max(held, default=0)]

    @property
    def finish_reason(self) -> FinishReason:
        ids, check = self.output.ids, self.sequence.loop_check
        if self._stop_at is not None or ids[-1:] == [self._spec.special_tokens.end]:
            return "stop"
        cut_early = len(ids) < self.sequence.max_tokens
        looped = check is not None and len(ids) >= check and (cut_early or ends_in_loop(ids))
        return "repetition" if looped else "length"

    def feed(self, update: Update) -> None:
        """Tokens that the engine made after a stop string are dropped, and are not counted."""
        self._known_steps += update.input_steps
        self.runners_up, self._explored = update.runners_up, update.explored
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
        self.done = update.finished or self._stop_at is not None
        if self.done:
            self.detokenizer.finish()

    @property
    def input_steps(self) -> list[int]:
        """Of the source or the prompt. A language token that starts a translation is neither."""
        return self._known_steps[: len(self.input_encoding.ids)]

    def add_costs(self, inputs: PhaseCost, outputs: PhaseCost) -> None:
        spec, depth = self._spec, self._spec.decoder.steps
        source_length, start = len(self.sequence.source_ids), len(self.sequence.prompt_ids)
        emitting = self._explored or list(enumerate(self.output.steps, start))
        real = MacCounter(spec, source_length, self.sequence.max_steps)
        full = MacCounter(spec, source_length, None)
        if spec.encoder is not None:
            inputs.macs += real.source(self._known_steps[:source_length])
            inputs.full_depth_macs += full.source([spec.encoder.steps] * source_length)
        if start:
            inputs.macs += real.decoder(enumerate(self._known_steps[source_length:]), logits=False)
            inputs.full_depth_macs += full.decoder(((p, depth) for p in range(start)), logits=False)
        outputs.macs += real.decoder(emitting, logits=True)
        outputs.full_depth_macs += full.decoder(((p, depth) for p, _ in emitting), logits=True)
        inputs.steps += self.input_steps
        outputs.steps += self.output.steps

    def _find_stop(self, known: int) -> int | None:
        """The first start of a stop string that ends after the first `known` characters."""
        text = self.detokenizer.text
        starts = (text.find(stop, max(0, known - len(stop) + 1)) for stop in self._stops)
        return min((start for start in starts if start >= 0), default=None)
