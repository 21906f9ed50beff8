"""What goes into the engine, and what comes out. The engine sees token ids, and never text."""

from dataclasses import dataclass, field
from typing import NamedTuple

Candidates = list[tuple[int, float]]  # (id, log-probability), likeliest first

MAX_BIASES = 1024  # tokens in one `logit_bias`
_LOOP_CHECK_INTERVAL = 4


class Sampling(NamedTuple):
    """How each token is chosen. This is the engine's only list of the sampling options.

    Every field but `seed` gets a buffer with a value for each sequence slot: float32 for a `float`,
    and otherwise int32, with 0 for None. The backends read it from `Searches` under the same name.
    """

    temperature: float = 0.0  # 0 is greedy
    seed: int = 0
    top_k: int | None = None
    top_p: float = 1.0
    repetition_penalty: float = 1.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0


GREEDY = Sampling()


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
    start_id: int | None = None  # in place of the model's start token
    threshold: float = 1.0
    max_steps: int | None = None
    max_tokens: int  # With `Forced`, this is the number of its ids.
    min_tokens: int = 0  # The end token counts as one.
    search: Sampling | Beam | Forced = GREEDY
    top_logprobs: int = 0
    trace: bool = False  # Report each token's `TokenTrace`.
    stream: bool = False  # Report tokens as they come, and not only at the end.
    loop_check: int | None = None  # From this many output tokens on, repetition ends it.
    # It may use the cached keys of a prompt that starts the same way, and leaves its own. It also
    # reserves its output's pages only as it goes, and is paused when there are none.
    shares_cache: bool = False
    made_ids: list[int] = field(default_factory=list)  # its output before it was paused
    cache_scope: int = 0  # It shares keys only with sequences of the same scope. Never negative.
    low_priority: bool = False  # It gives way to the other sequences, which are "interactive".
    # Proposals may speed it up. If the engine has a draft model, `threshold` is for judging those.
    drafts: bool = False
    hint_ids: list[int] = field(default_factory=list)  # a likely output, to take proposals from
    # The next two steer a `Sampling`. The engine does not read a grammar, but has it compiled.
    grammar: str | None = None
    logit_bias: tuple[tuple[int, float], ...] = ()  # (token, bias), with no token twice

    # These follow from the rest. They are fields because the engine's thread reads them often.
    seq_slots: int = field(init=False)
    positions: int = field(init=False)
    known_tokens: int = field(init=False)  # its inputs, which can all run side by side
    likely_tokens: int = field(init=False)  # the longest that its output is expected to be

    def __post_init__(self) -> None:
        search, prompt, likely = self.search, len(self.prompt_ids), self.max_tokens
        known = len(self.source_ids) + prompt + len(self.made_ids)
        if isinstance(search, Forced):
            known += self.max_tokens
        elif self.source_ids:
            likely = min(likely, max(2 * len(self.source_ids), self.min_tokens))
        object.__setattr__(self, "seq_slots", search.size if isinstance(search, Beam) else 1)
        object.__setattr__(self, "positions", prompt + self.max_tokens)
        object.__setattr__(self, "known_tokens", known)
        object.__setattr__(self, "likely_tokens", likely)

    @property
    def shortlists(self) -> int:
        """How many shortlists of a previewed vocabulary a token takes, or 0 if it needs all logits.

        A grammar has one of its own, since what it allows may be far from the likeliest.
        """
        search = self.search
        if isinstance(search, Sampling):
            penalties = search.presence_penalty, search.frequency_penalty
            if search.temperature or search.repetition_penalty != 1 or any(penalties):
                return 0
        if isinstance(search, Forced) or self.logit_bias:
            return 0
        return 1 if self.grammar is None else 2

    def known_ids(self, start: int) -> list[int]:
        """List the decoder's inputs so far. The search goes on from the last of them."""
        return [start if self.start_id is None else self.start_id, *self.prompt_ids, *self.made_ids]

    def next_check(self, length: int) -> int:
        """Give the first length from `length` on at which a loop or the limit may end it."""
        if self.loop_check is None:
            return self.max_tokens
        check = self.loop_check
        if length > check:
            check = length + (check - length) % _LOOP_CHECK_INTERVAL
        return check if check < self.max_tokens else self.max_tokens


class TokenTrace(NamedTuple):
    halts: list[float]  # the gate's probability, after each step at which it was read
    experts: list[list[list[int]]]  # by step and then router, likeliest first


# The key is the stack, the slot's place among the sequence's slots, and the position.
Traces = dict[tuple[str, int, int], TokenTrace]


@dataclass(slots=True)
class Output:
    """Each list has an item for each output token, but the last two are empty unless asked for."""

    ids: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    steps: list[int] = field(default_factory=list)
    top: list[Candidates] = field(default_factory=list)
    traces: list[TokenTrace] = field(default_factory=list)

    def __getitem__(self, part: slice) -> "Output":
        asked = self.top[part], self.traces[part]
        return Output(self.ids[part], self.logprobs[part], self.steps[part], *asked)

    def extend(self, other: "Output") -> None:
        self.ids += other.ids
        self.logprobs += other.logprobs
        self.steps += other.steps
        self.top += other.top
        self.traces += other.traces


@dataclass(slots=True)
class DraftWork:
    macs: int = 0  # of the draft model, and of the large model's rows that were rejected
    proposed: int = 0
    kept: list[int] = field(default_factory=list)  # the indices in the output of kept proposals


@dataclass(slots=True)
class Update:
    """One sequence's progress. Its last update is `finished`, unless it is aborted first."""

    sequence_id: int
    output: Output  # the tokens since the last update
    finished: bool
    input_steps: list[int]  # in the first update: the steps of the source, then of the prompt
    started_at: float  # by time.monotonic(), which the processes of one machine share
    first_token_at: float
    runners_up: list[Output] = field(default_factory=list)  # a beam's other outputs, best first
    explored: list[tuple[int, int]] | None = None  # (position, steps) of every beam hypothesis
    error: str | None = None
    blames_grammar: bool = False  # The error is that its grammar could not be followed.
    reused_tokens: int = 0  # in the first update: prompt positions whose keys were in the cache
    input_traces: list[TokenTrace] = field(default_factory=list)  # like `input_steps`, if asked for
    draft_work: DraftWork | None = None  # since the last update
    shortlists: int = 0  # for counting its MACs: those of its sequence, or 0 without previews
