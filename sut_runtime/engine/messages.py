"""What goes into the engine, and what comes out. Ids only: the engine never sees text."""

from dataclasses import dataclass, field

from sut_runtime.engine.loops import ends_in_loop

Candidates = list[tuple[int, float]]  # (id, log-probability), likeliest first

_LOOP_CHECK_INTERVAL = 4


@dataclass(frozen=True)
class Sampling:
    temperature: float = 0.0  # 0 is greedy
    seed: int = 0
    top_k: int | None = None
    top_p: float = 1.0
    repetition_penalty: float = 1.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0

    @property
    def plain(self) -> bool:
        return self == Sampling(self.temperature, self.seed)


@dataclass(frozen=True)
class Beam:
    size: int
    length_penalty: float = 1.0
    n_best: int = 1


def normalised_score(total_logprob: float, length: int, length_penalty: float) -> float:
    return float(total_logprob / max(length, 1) ** length_penalty)


@dataclass(frozen=True)
class Forced:
    """Score these output ids instead of searching."""

    ids: list[int]


@dataclass(frozen=True, kw_only=True)
class Sequence:
    id: int
    source_ids: list[int] = field(default_factory=list)  # with the end token
    prompt_ids: list[int] = field(default_factory=list)  # without the start token
    threshold: float = 1.0
    max_steps: int | None = None
    max_tokens: int  # for Forced, the number of its ids
    min_tokens: int = 0  # the end token counted
    search: Sampling | Beam | Forced = Sampling()
    top_logprobs: int = 0
    stream: bool = False  # report tokens as they come, not only at the end
    loop_check: int | None = None  # from this many output tokens on, a loop ends the sequence

    @property
    def seq_slots(self) -> int:
        return self.search.size if isinstance(self.search, Beam) else 1

    @property
    def positions(self) -> int:
        return len(self.prompt_ids) + self.max_tokens

    def next_check(self, length: int) -> int:
        """The next output length, from `length` on, that is checked for a loop or the limit."""
        if self.loop_check is None:
            return self.max_tokens
        check = max(self.loop_check, length + (self.loop_check - length) % _LOOP_CHECK_INTERVAL)
        return min(check, self.max_tokens)

    def is_cut_after(self, ids: list[int]) -> bool:
        due = len(ids) == self.next_check(len(ids))
        return due and (len(ids) == self.max_tokens or ends_in_loop(ids))

    @property
    def known_tokens(self) -> int:
        """Tokens that need no search, and so run side by side."""
        forced = self.max_tokens if isinstance(self.search, Forced) else 0
        return len(self.source_ids) + len(self.prompt_ids) + forced


@dataclass
class Output:
    """Parallel lists, one item per output token. `top` is empty unless it was asked for."""

    ids: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    steps: list[int] = field(default_factory=list)
    top: list[Candidates] = field(default_factory=list)

    def __getitem__(self, part: slice) -> "Output":
        return Output(self.ids[part], self.logprobs[part], self.steps[part], self.top[part])

    def extend(self, other: "Output") -> None:
        self.ids += other.ids
        self.logprobs += other.logprobs
        self.steps += other.steps
        self.top += other.top


@dataclass
class Update:
    """News of one sequence. Exactly one is `finished`, unless the sequence is aborted first."""

    sequence_id: int
    output: Output  # the tokens since the last update
    finished: bool
    input_steps: list[int]  # in the first update: of the source tokens, then the prompt positions
    started_at: float  # time.monotonic(), which the processes of one machine share
    first_token_at: float
    runners_up: list[Output] = field(default_factory=list)  # of a beam search, best first
    explored: list[tuple[int, int]] | None = None  # (position, steps) of every beam hypothesis
    error: str | None = None
