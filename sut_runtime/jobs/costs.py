"""What sequences cost, for their input and for their output."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal


@dataclass(slots=True)
class PhaseCost:
    steps: list[int] = field(default_factory=list)  # one per token
    macs: int = 0
    full_depth_macs: int = 0
    cached_tokens: int = 0

    def add(self, other: "PhaseCost") -> None:
        self.steps += other.steps
        self.macs += other.macs
        self.cached_tokens += other.cached_tokens
        self.full_depth_macs += other.full_depth_macs


Costs = dict[Literal["input", "output"], PhaseCost]


def no_costs() -> Costs:
    return {"input": PhaseCost(), "output": PhaseCost()}


@dataclass
class Tally:
    """The totals of a job's finished work."""

    costs: Costs = field(default_factory=no_costs)
    first_token_at: float = float("inf")  # of the sequences whose tokens the reply counts
    # The drafts' own work with the rejected rows, the tokens proposed, and those that were kept.
    draft_macs: int = 0
    draft_tokens: int = 0
    accepted_draft_tokens: int = 0
    stage_macs: Counter[str] = field(default_factory=Counter)
    stage_passages: Counter[str] = field(default_factory=Counter)  # that each stage has written
