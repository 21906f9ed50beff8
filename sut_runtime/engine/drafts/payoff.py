"""How many tokens are worth proposing. Times are in units of one tick of the large model."""

from dataclasses import dataclass

from sut_kernels.spec import ModelSpec
from sut_runtime.engine.policy import Policy
from sut_runtime.model.macs import MacCounter

ROW_TIME = 0.04  # what one of the policy's `free_rows` still adds to a tick
_SMALL_MODEL_SPEED = 0.8  # measured: a small draft's share of the time, over its share of the MACs
# Measured on one mixture: the new experts that a text's next token needs, over a random choice's.
_NEW_EXPERTS = 0.6
_PRIOR_WEIGHT = 8  # in proposals
_MEMORY = 0.97  # the share of the counts that is left after each iteration


@dataclass(slots=True)
class KeepRate:
    """The chance that a proposal is kept, if those before it were.

    The counts fade, so a kind of draft that stopped paying is tried again after a while.
    """

    prior: float
    kept: float = 0.0
    judged: float = 0.0

    def estimate(self) -> float:
        self.kept *= _MEMORY
        self.judged *= _MEMORY
        return (self.kept + _PRIOR_WEIGHT * self.prior) / (self.judged + _PRIOR_WEIGHT)

    def add(self, kept: int, proposed: int) -> None:
        self.kept += kept
        self.judged += min(kept + 1, proposed)


def draft_tick_time(draft: ModelSpec, large: ModelSpec, policy: Policy) -> float:
    """A CPU's time goes by the weights that it reads, and a GPU's also by its launches."""
    launches = 0 if policy.rows_are_costly else draft.decoder.layers / large.decoder.layers
    small, big = (_token_macs(spec, shortlists=int(policy.previews)) for spec in (draft, large))
    return max(_SMALL_MODEL_SPEED * small / big, launches, ROW_TIME)


def expert_time(spec: ModelSpec) -> float:
    """What a further row adds to a mixture's tick, by needing experts that are not yet read."""
    decoder, part = spec.decoder, spec.decoder.block.feed_forward
    if part.routing is None:
        return 0.0
    macs = decoder.steps * part.routing.top_k * (2 + part.gated) * decoder.width * part.width
    unread = _NEW_EXPERTS * (1 - part.routing.top_k / part.routing.experts)
    return unread * macs / _token_macs(spec)


def _token_macs(spec: ModelSpec, shortlists: int = 0) -> int:
    return MacCounter(spec, 0, None, shortlists).decoder([(0, spec.decoder.steps)], logits=True)


def best_count(
    rate: float, most: int, proposal_time: float, *, is_lenient: bool
) -> tuple[float, int]:
    """Give the most tokens per tick's time that up to `most` proposals can make, and their number.

    At threshold 1 the row of the last proposal gives one more token, and no proposals give one.
    """
    best, tokens = (0.0 if is_lenient else 1.0, 0), 0.0 if is_lenient else 1.0
    for count in range(1, most + 1):
        tokens += rate ** (count - is_lenient)
        best = max(best, (tokens / (1 + count * proposal_time), count))
    return best
