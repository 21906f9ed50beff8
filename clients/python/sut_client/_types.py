from typing import Any, Literal, NotRequired, TypedDict

Texts = str | list[str]
TextFormat = Literal[
    "text",
    "html",
    "markdown",
    "mdx",
    "po",
    "xliff",
    "json",
    "yaml",
    "android",
    "strings",
    "properties",
    "srt",
    "vtt",
    "ass",
]


class Budget(TypedDict, total=False):
    model: str
    halting_threshold: float
    preset: Literal["fastest", "fast", "balanced", "best"]
    target_macs_per_token: float
    max_steps: int
    min_halting_threshold: float
    deadline_ms: float
    priority: Literal["interactive", "batch"]
    draft: bool


class Options(Budget, total=False):
    details: bool
    trace: bool
    top_logprobs: int


class Translation(Budget, total=False):
    max_tokens: int
    min_tokens: int
    source: str
    target: str
    beam_size: int
    length_penalty: float
    glossary: dict[str, str] | str  # A term such as ^Open$ matches only a whole string.
    min_confidence: float


class TranslateOptions(Options, Translation, total=False):
    n_best: int
    format: TextFormat
    raw: bool
    segments: bool


class FileOptions(Translation, total=False):
    format: TextFormat | Literal["docx"]
    encoding: str


class StructuredOutputs(TypedDict, total=False):
    """Give just one."""

    json: dict[str, Any] | str
    choice: list[str]
    regex: str


class Steering(TypedDict, total=False):
    response_format: dict[str, Any]  # as OpenAI has it
    structured_outputs: StructuredOutputs
    logit_bias: dict[int, float] | dict[str, float]


class GenerateOptions(Options, Steering, total=False):
    max_tokens: int
    min_tokens: int
    n: int
    temperature: float
    top_k: int
    top_p: float
    repetition_penalty: float
    presence_penalty: float
    frequency_penalty: float
    seed: int
    ignore_eos: bool
    stop: Texts


class Function(TypedDict):
    name: str
    description: NotRequired[str]
    parameters: NotRequired[dict[str, Any]]
    strict: NotRequired[bool]


class Tool(TypedDict):
    type: Literal["function"]
    function: Function


class ToolCall(TypedDict):
    id: str
    type: Literal["function"]
    function: dict[Literal["name", "arguments"], str]


class ToolCallDelta(TypedDict):
    """A call's first piece has its id, type and name. Each later one adds to its arguments."""

    index: int
    id: NotRequired[str]
    type: NotRequired[Literal["function"]]
    function: dict[Literal["name", "arguments"], str]


class ChatMessage(TypedDict):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[dict[Literal["type", "text"], str]] | None  # None only beside calls
    name: NotRequired[str]
    tool_calls: NotRequired[list[ToolCall]]
    tool_call_id: NotRequired[str]


class ChatDelta(TypedDict, total=False):
    role: Literal["assistant"]
    content: str
    tool_calls: list[ToolCallDelta]


class ChatOptions(Budget, Steering, total=False):
    max_completion_tokens: int
    max_tokens: int
    min_tokens: int
    n: int
    temperature: float
    top_k: int
    top_p: float
    repetition_penalty: float
    presence_penalty: float
    frequency_penalty: float
    seed: int
    ignore_eos: bool
    stop: Texts
    logprobs: bool
    top_logprobs: int
    user: str
    stream_options: dict[str, bool]
    tools: list[Tool]
    tool_choice: Literal["auto", "none", "required"] | Tool  # of a tool, only its name is read
    parallel_tool_calls: bool
    add_generation_prompt: bool
    continue_final_message: bool
    chat_template_kwargs: dict[str, str | float | bool]


class ChatChoice(TypedDict):
    index: int
    message: NotRequired[ChatMessage]
    delta: NotRequired[ChatDelta]  # in a stream
    finish_reason: Literal["stop", "length", "tool_calls"] | None
    logprobs: dict[str, Any] | None


class ChatCompletion(TypedDict):
    """OpenAI's reply, or one chunk of its stream."""

    id: str
    model: str
    choices: list[ChatChoice]
    usage: NotRequired[dict[str, Any]]
    warnings: NotRequired[list["Notice"]]  # in a stream, on the last chunk


class ScoreOptions(Options, total=False):
    text: Texts
    prompt: Texts
    source: str
    target: str
    end_token: bool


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


class Segment(TypedDict):
    source_start: int
    source_end: int
    start: int
    end: int
    model: str
    confidence: float | None


class Result(TypedDict):
    text: str
    source: NotRequired[str]
    source_confidence: NotRequired[float]
    target: NotRequired[str]
    pivot: NotRequired[str]
    finish_reason: Literal["stop", "length", "repetition"]
    logprob: float
    score: NotRequired[float]
    alternatives: NotRequired[list[Alternative]]
    warnings: list[Notice]
    cached_tokens: NotRequired[int]
    segments: NotRequired[list[Segment]]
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


class FileReply(TypedDict):
    name: str
    content: bytes
    model: str
    halting_threshold: float | None
    source: str
    target: str
    pivot: str | None
    finish_reason: Literal["stop", "length", "repetition"]
    warnings: list[Notice]
    usage: Usage


class Delta(TypedDict):
    index: int
    delta: str


class Model(TypedDict):
    id: str
    family: str
    task: Literal["translate", "generate"]
    demonstration: bool
    chat: bool
    directions: list[dict[Literal["source", "target"], str]]
    languages: list[str] | None
    stages: list[dict[Literal["name", "family", "digest"], str]] | None
    draft: str | None
    sampling_defaults: dict[str, float]
    digest: str
    max_steps: int
    halting_threshold: float | None
    backend: str | None
    device: str | None
    dtype: str | None
    instruction_set: str | None
    fallback: str | None
    limits: dict[str, float]
    presets: dict[str, float] | None
    calibration: dict[str, Any] | None
