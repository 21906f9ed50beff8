"""The limit on the source and prompt tokens that are read at once, so that outputs keep flowing."""

from sut_runtime.engine.messages import Sequence
from sut_runtime.engine.plan import Plan, Result
from sut_runtime.engine.policy import Policy


class InputBudget:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._source_tokens = self._ticks_left = 0  # The tokens count until the ticks have run.
        self._prompts: dict[int, tuple[Sequence, int]] = {}  # each with its unread tokens, by id
        self._running = self._streams = 0
        self._has_refused = False  # in this iteration

    @property
    def renews_at_once(self) -> bool:
        """Whether it has refused an input, and the next iteration will have a whole new budget."""
        return self._has_refused and not self._streams and not self._prompts

    def capped(self, prompt_tokens: int) -> int:
        """A prompt is read in chunks, so however long it is, it takes only half the budget."""
        return min(prompt_tokens, (self._policy.input_budget + 1) // 2)

    def try_add(self, sequence: Sequence, reused_tokens: int) -> bool:
        """Count the sequence's inputs if they fit, as anything does in an empty budget."""
        used = self._source_tokens
        for other, unread in self._prompts.values():  # Low priority never holds up the others.
            if sequence.low_priority or not other.low_priority:
                used += unread if other.source_ids else self.capped(unread)
        new = sequence.known_tokens - reused_tokens
        new = new if sequence.source_ids else self.capped(new)
        if used and used + new > self._policy.input_budget:
            self._has_refused = True
            return False
        self._running += 1
        self._streams += sequence.stream
        self._source_tokens += len(sequence.source_ids)
        if unread := sequence.known_tokens - len(sequence.source_ids) - reused_tokens:
            self._prompts[sequence.id] = sequence, unread
        return True

    def remove(self, sequence: Sequence) -> None:
        self._running -= 1
        self._streams -= sequence.stream
        self._prompts.pop(sequence.id, None)
        if not self._running:  # No more ticks will run.
            self._source_tokens = self._ticks_left = 0

    def update(self, plan: Plan, result: Result) -> None:
        """While a stream runs, none of its tokens waits for more than one budget of sources."""
        if self._streams and plan.admitted and self._ticks_left <= 0:
            self._ticks_left = self._policy.budget_ticks
        self._has_refused = False
        self._ticks_left -= result.ticks
        if self._ticks_left <= 0:
            self._source_tokens = 0
        if self._prompts:
            self._prompts = {i: (self._prompts[i][0], left) for i, left in result.unread.items()}
