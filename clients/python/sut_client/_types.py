from typing import Any, Literal, NotRequired, TypedDict

Texts = str | list[str]


class Options(TypedDict, total=False):
    model: str
    halting_threshold: float
    preset: Literal["fastest", "fast", "balanced", "best"]
    target_macs_per_token: float
    max_steps: int
    min_halting_threshold: float
    deadline_ms: float
    details: bool
    top_logprobs: int


class TranslateOptions(Options, total=False):
    max_tokens: int
    min_tokens: int
    source: str
    target: str
    beam_size: int
    length_penalty: float
    n_best: int
    format: Literal["text", "html"]
    raw: bool


class GenerateOptions(Options, total=False):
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
    top_logprobs: NotRequired[list[Candidate]]


class Notice(TypedDict):
    code: str
    message: str


class Alternative(TypedDict):
    text: str
    score: float


class Result(TypedDict):
    text: str
    source: NotRequired[str]
    target: NotRequired[str]
    pivot: NotRequired[str]
    finish_reason: Literal["stop", "length", "repetition"]
    logprob: float
    score: NotRequired[float]
    alternatives: NotRequired[list[Alternative]]
    warnings: list[Notice]
    input_tokens: NotRequired[list[Token]]
    output_tokens: NotRequired[list[Token]]


class Usage(TypedDict):
    input_tokens: int
    output_tokens: int
    input_macs: int
    output_macs: int
    macs: int
    macs_per_token: float
    full_depth_macs: int
    mean_steps: float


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


class Delta(TypedDict):
    index: int
    delta: str


class Model(TypedDict):
    id: str
    family: str
    task: Literal["translate", "generate"]
    directions: list[dict[Literal["source", "target"], str]]
    languages: list[str] | None
    digest: str
    max_steps: int
    halting_threshold: float | None
    backend: str | None
    device: str | None
    dtype: str | None
    limits: dict[str, float]
    presets: dict[str, float] | None
    calibration: dict[str, Any] | None
