"""The fields of each request. Pydantic checks their types, and planning checks them on a model."""

from typing import Annotated, Any, Literal, NotRequired, Self

from pydantic import BeforeValidator, Field, model_validator
from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

from sut_runtime.checkpoints.calibration import Preset
from sut_runtime.engine.messages import MAX_BIASES
from sut_runtime.errors import InvalidValueError
from sut_runtime.formats.catalogue import TextFormat
from sut_runtime.records import Record, Texts, option

_BUDGETS = ("halting_threshold", "preset", "target_macs_per_token")
_MAX_STOPS, _MAX_STOP_LENGTH = 16, 256
_MAX_ID_DIGITS = 10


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
        None,
        "Terms with their translations, or the name of one of the server's glossaries. "
        "A term such as ^Open$ matches only a whole string.",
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


def _by_token_id(biases: object) -> object:
    """Give each id one spelling. JSON's keys are strings, and Python's may be integers."""
    if not isinstance(biases, dict):
        return biases
    if len(biases) > MAX_BIASES:
        message = f"logit_bias has {len(biases)} tokens; the limit is {MAX_BIASES}"
        raise InvalidValueError(message, "logit_bias")
    for key in map(str, biases):
        if not (key.isascii() and key.isdecimal() and len(key) <= _MAX_ID_DIGITS):
            message = f"logit_bias has the key {key[:40]!a}, which is not a token's id"
            raise InvalidValueError(message, "logit_bias")
    return {str(int(key)): bias for key, bias in biases.items()}


LogitBias = Annotated[
    dict[str, Annotated[float, Field(ge=-100, le=100)]], BeforeValidator(_by_token_id)
]


class SamplingOptions(Record):
    """How each token is chosen. The engine's `Sampling` has all of these fields but the last."""

    temperature: float = option(
        1.0, "0 is greedy. The model may have its own default.", ge=0, le=100
    )
    top_k: int | None = option(None, "Sample among this many tokens; 0 is all.", ge=0)
    top_p: float = option(1.0, "Sample among the tokens that make up this mass.", gt=0, le=1)
    repetition_penalty: float = option(1.0, "Above 1, discourages tokens seen.", gt=0, le=100)
    presence_penalty: float = option(0.0, "Subtracted from tokens already output.", ge=-2, le=2)
    frequency_penalty: float = option(0.0, "The same, once per occurrence.", ge=-2, le=2)
    seed: int | None = option(None, "Makes sampling repeatable.", ge=-(2**63), le=2**64 - 1)
    logit_bias: LogitBias = option({}, "By token id, from -100 to 100 to add to its logit.")


# These three are not records, since `json` and `schema` are names of a record's methods.
class NamedSchema(TypedDict):
    schema: dict[str, Any]
    name: NotRequired[str | None]  # This and the next two change nothing: every schema is strict.
    description: NotRequired[str | None]
    strict: NotRequired[bool | None]


class ResponseFormat(TypedDict):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: NotRequired[NamedSchema | None]


class StructuredOutputs(TypedDict, total=False):
    json: Any  # a schema, or its text
    choice: Annotated[list[str], Field(fail_fast=True)] | None
    regex: str | None


class StructuredOptions(Record):
    """The form that an output must have, in OpenAI's words or in vLLM's."""

    response_format: ResponseFormat | None = option(None, "Any JSON object, or a JSON schema.")
    structured_outputs: StructuredOutputs | None = option(
        None, "A JSON schema, a list of texts to choose from, or a regular expression."
    )

    @property
    def structure_field(self) -> str | None:
        """The field that constrains the output, if one does."""
        if self.structured_outputs is not None:
            return "structured_outputs"
        is_json = self.response_format is not None and self.response_format["type"] != "text"
        return "response_format" if is_json else None

    @model_validator(mode="after")
    def _check_structure(self) -> Self:
        form = self.response_format or ResponseFormat(type="text")
        if (form["type"] == "json_schema") != (form.get("json_schema") is not None):
            raise InvalidValueError(
                "response_format must have json_schema if that is its type, and only then",
                "response_format",
            )
        if self.structured_outputs is not None:
            if form["type"] != "text":
                message = "give only one of response_format and structured_outputs"
                raise InvalidValueError(message, "structured_outputs")
            if sum(value is not None for value in self.structured_outputs.values()) != 1:
                message = "structured_outputs needs just one of json, choice and regex"
                raise InvalidValueError(message, "structured_outputs")
        return self


class GenerateRequest(StructuredOptions, SamplingOptions, SearchRequest):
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
