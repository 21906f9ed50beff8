"""The fields of each request. Pydantic checks their types, and planning checks them on a model."""

from typing import Any, Literal

from sut_runtime.checkpoints.calibration import Preset
from sut_runtime.errors import InvalidValueError
from sut_runtime.formats.catalogue import TextFormat
from sut_runtime.records import Record, Texts, option

_BUDGETS = ("halting_threshold", "preset", "target_macs_per_token")
_MAX_STOPS, _MAX_STOP_LENGTH = 16, 256


class Budget(Record):
    """How much a request may cost, and how soon. Every dialect takes these fields."""

    halting_threshold: float | None = option(None, "Lower is cheaper.", ge=0, le=1)
    preset: Preset | None = option(None, "A threshold from the model's calibration.")
    target_macs_per_token: float | None = option(
        None, "The best calibrated threshold whose output tokens cost no more than this.", gt=0
    )
    max_steps: int | None = option(None, "A cap on each token's steps.", ge=1)
    min_halting_threshold: float | None = option(
        None, "An overloaded server may lower the threshold as far as this.", ge=0, le=1
    )
    deadline_ms: float | None = option(None, "Give up if not done this long after arrival.", gt=0)
    priority: Literal["interactive", "batch"] | None = option(
        None, "Batch work gives way to interactive. Default: the client's, or interactive."
    )
    draft: bool = option(True, "If false, nothing proposes tokens, and a draft's threshold is 1.")

    @property
    def named_budget(self) -> str | None:
        """The field that gives the threshold, if one does."""
        return next((name for name in _BUDGETS if getattr(self, name) is not None), None)

    def budget(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in Budget.model_fields}


class _HasModel(Record):
    model: str | None = option(None, "Default: the first that fits the task and languages.")


class Request(Budget, _HasModel):
    details: bool = option(False, "Add a record for every token.")
    trace: bool = option(False, "Add each token's halting probabilities and experts to its record.")
    top_logprobs: int = option(0, "Add this many likeliest tokens to each record.", ge=0, le=20)

    def model_post_init(self, _: Any) -> None:
        given = [name for name in _BUDGETS if getattr(self, name) is not None]
        if len(given) > 1:
            raise InvalidValueError(f"give only one of {' and '.join(given)}", given[-1])
        least, asked = self.min_halting_threshold, self.halting_threshold
        if least is not None and asked is not None and least > asked:
            raise InvalidValueError(
                "min_halting_threshold is over halting_threshold", "min_halting_threshold"
            )

    @property
    def wants_tokens(self) -> bool:
        return self.details or self.trace or self.top_logprobs > 0


class SearchRequest(Request):
    max_tokens: int | None = option(None, "Most output tokens, the end token counted.", ge=1)
    min_tokens: int = option(0, "Fewest output tokens, the end token counted.", ge=0)
    stream: bool = option(False, "Send the text as it is made, as server-sent events.")

    def model_post_init(self, _: Any) -> None:
        super().model_post_init(_)
        if self.max_tokens is not None and self.min_tokens > self.max_tokens:
            raise InvalidValueError("min_tokens is larger than max_tokens", "min_tokens")


class _HasSource(Record):
    source: str | None = option(None, "The text's language, as a BCP 47 tag, or auto to detect it.")

    @property
    def detects_source(self) -> bool:
        return self.source is not None and self.source.lower() == "auto"

    @property
    def stated_source(self) -> str | None:
        """The language that the caller says the text is in, which is obeyed."""
        return None if self.detects_source else self.source


class TranslateRequest(_HasSource, SearchRequest):
    text: Texts = option(description="One text, or a list of them.")
    target: str | None = option(None, "The language to translate into.")
    beam_size: int = option(1, "1 is greedy.", ge=1, le=64)
    length_penalty: float = option(1.0, "Scores are over length to this power.", ge=-10, le=10)
    n_best: int = option(1, "Hypotheses to return; the rest are in `alternatives`.", ge=1)
    format: TextFormat = option("text", "Only what is text for people is translated.")
    glossary: dict[str, str] | str | None = option(
        None, "Terms with their translations, or the name of one of the server's glossaries."
    )
    raw: bool = option(False, "Give each text to the model as one sequence, untouched.")
    segments: bool = option(False, "List each segment's place, model and confidence.")
    min_confidence: float | None = option(
        None, "Warn of segments with less. Default: from the model's calibration.", ge=0, le=1
    )

    def model_post_init(self, _: Any) -> None:
        super().model_post_init(_)
        if self.n_best > self.beam_size:
            raise InvalidValueError("n_best is larger than beam_size", "n_best")
        if self.raw and self.format != "text":
            raise InvalidValueError("raw text goes to the model as it is, in no format", "format")
        if self.raw and self.glossary:
            raise InvalidValueError(
                "raw text goes to the model as it is, with no glossary", "glossary"
            )


class SamplingOptions(Record):
    """How each token is chosen. The engine's `Sampling` has a field of the same name for each."""

    temperature: float = option(
        1.0, "0 is greedy. The model may have its own default.", ge=0, le=100
    )
    top_k: int | None = option(None, "Sample among this many tokens; 0 is all.", ge=0)
    top_p: float = option(1.0, "Sample among the tokens that make up this mass.", gt=0, le=1)
    repetition_penalty: float = option(1.0, "Above 1, discourages tokens seen.", gt=0, le=100)
    presence_penalty: float = option(0.0, "Subtracted from tokens already output.", ge=-2, le=2)
    frequency_penalty: float = option(0.0, "The same, once per occurrence.", ge=-2, le=2)
    seed: int | None = option(None, "Makes sampling repeatable.", ge=-(2**63), le=2**64 - 1)


class GenerateRequest(SamplingOptions, SearchRequest):
    prompt: Texts = option(description="One prompt, or a list of them.")
    n: int = option(1, "Samples of each prompt, which are neighbours in `results`.", ge=1, le=128)
    ignore_eos: bool = option(False, "Never write the end token, as a benchmark may want.")
    stop: Texts | None = option(None, "End at any of these, and leave it out.")

    def model_post_init(self, _: Any) -> None:
        super().model_post_init(_)
        stops = as_list(self.stop)
        if len(stops) > _MAX_STOPS or not all(0 < len(s) <= _MAX_STOP_LENGTH for s in stops):
            raise InvalidValueError(
                f"stop takes {_MAX_STOPS} strings at most, of 1 to {_MAX_STOP_LENGTH} characters",
                "stop",
            )


class ScoreRequest(_HasSource, Request):
    output: Texts = option(description="What to score: one for each text or prompt.")
    text: Texts | None = option(None, "For a translator: the source, as one sequence.")
    prompt: Texts | None = option(None, "For a language model: what `output` follows.")
    target: str | None = option(None, "The output's language.")
    end_token: bool | None = option(None, "Score an end token too. Default: only for a `text`.")
    details: bool = option(True, "Add a record for every token.")

    def model_post_init(self, _: Any) -> None:
        super().model_post_init(_)
        if (self.text is None) == (self.prompt is None):
            raise InvalidValueError("give either text or prompt", "text")
        for name in ("source", "target"):
            if self.text is None and getattr(self, name) is not None:
                raise InvalidValueError(f"{name} goes with text, not with prompt", name)
        inputs, outputs = len(as_list(self.text) + as_list(self.prompt)), len(as_list(self.output))
        if inputs != outputs:
            raise InvalidValueError(
                f"output needs one item per input: {inputs}, not {outputs}", "output"
            )


def as_list(value: str | list[str] | None) -> list[str]:
    return [] if value is None else [value] if isinstance(value, str) else value


def name_of(value: str | list[str] | None, field: str, index: int) -> str:
    """What an error calls one of a field's strings."""
    return field if isinstance(value, str) else f"{field}[{index}]"
