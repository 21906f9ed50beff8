"""A run of tokens that enter the decoder side by side, of which the output keeps the first few."""

from collections.abc import Container
from typing import NamedTuple

from sut_runtime.engine.admission import Active
from sut_runtime.engine.outputs import Outputs


class Proposal(NamedTuple):
    active: Active
    source: int | None  # the kind of draft, or None if a grammar forces the tokens
    position: int  # of the first input
    tokens: list[int]  # A grammar's may be none, and it is then just one row with a mask.
    inputs: list[int]  # one for each row: the sequence's last token, and then proposed ones

    @classmethod
    def of(
        cls, active: Active, source: int | None, last: int, tokens: list[int], ends: Container[int]
    ) -> "Proposal":
        """`tokens` are to follow the sequence's `last` token."""
        # Nothing follows an end token, and a lenient row could not emit with no proposal.
        fed = tokens[:-1] if tokens and (active.leniency or tokens[-1] in ends) else tokens
        position = len(active.sequence.prompt_ids) + active.made
        return cls(active, source, position, tokens, [last, *fed])

    def settle(self, outputs: Outputs, ends: Container[int]) -> tuple[int, int]:
        """Once its rows have emitted, end the sequence's output where the model first differed.

        Return how many proposed tokens were kept, and how many tokens the output has gained.
        """
        active, _, position, tokens, inputs = self
        chosen, kept = outputs.tokens(active, position, position + len(inputs)), 0
        while kept < len(tokens) and chosen[kept] == tokens[kept]:
            kept += 1
        length = min(kept + 1, len(inputs))
        active.made = position - len(active.sequence.prompt_ids) + length
        active.ended = chosen[length - 1] in ends
        return kept, length
