"""Replies: plain dicts, the same in Python as in JSON. docs/api.md explains each field."""

from typing import Literal, NotRequired

from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

FinishReason = Literal["stop", "length", "repetition", "tool_calls"]


class Candidate(TypedDict):
    id: int
    text: str
    logprob: float


class Token(TypedDict):
    id: int
    text: str
    start: int | None
    end: int | None
    segment: int
    steps: int
    logprob: NotRequired[float]
    draft: NotRequired[bool]
    top_logprobs: NotRequired[list[Candidate]]
    halts: NotRequired[list[float]]
    experts: NotRequired[list[list[list[int]]]]


class Notice(TypedDict):
    code: str
    message: str


class Alternative(TypedDict):
    text: str
    score: float


class SegmentRecord(TypedDict):
    source_start: int
    source_end: int
    start: int
    end: int
    model: str
    confidence: float | None


class FunctionCall(TypedDict):
    name: str
    arguments: str  # a JSON object


class ToolCall(TypedDict):
    id: str
    type: Literal["function"]
    function: FunctionCall


class Result(TypedDict):
    text: str
    tool_calls: NotRequired[list[ToolCall]]
    source: NotRequired[str]
    source_confidence: NotRequired[float]
    target: NotRequired[str]
    pivot: NotRequired[str]
    finish_reason: FinishReason
    logprob: float
    score: NotRequired[float]
    alternatives: NotRequired[list[Alternative]]
    warnings: list[Notice]
    cached_tokens: NotRequired[int]
    segments: NotRequired[list[SegmentRecord]]
    input_tokens: NotRequired[list[Token]]
    output_tokens: NotRequired[list[Token]]


class Usage(TypedDict):
    input_tokens: int
    output_tokens: int
    cached_tokens: int
    input_macs: int
    output_macs: int
    macs: int
    macs_per_token: float
    full_depth_macs: int
    mean_steps: float
    draft_macs: int
    draft_tokens: int
    accepted_draft_tokens: int


class Timing(TypedDict):
    queue_ms: float
    first_token_ms: float
    total_ms: float


class Reply(TypedDict):
    id: str
    model: str
    pivot_model: NotRequired[str]
    halting_threshold: float | None
    degraded_from: NotRequired[float]
    results: list[Result]
    usage: Usage
    timing: Timing


class ToolCallDelta(TypedDict):
    """A call's first piece has its id, type and name. Each later one adds to its arguments."""

    index: int
    id: NotRequired[str]
    type: NotRequired[Literal["function"]]
    function: dict[Literal["name", "arguments"], str]


class Delta(TypedDict):
    index: int
    delta: str
    tool_calls: NotRequired[list[ToolCallDelta]]
