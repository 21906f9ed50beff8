"""The values that the scheduler and the runner pass to each other. Dicts are by sequence id."""

from dataclasses import dataclass
from typing import NamedTuple

from sut_runtime.engine.messages import Sequence, Update
from sut_runtime.engine.priority import Turn


class Admitted(NamedTuple):
    sequence: Sequence
    seq_slots: list[int]
    pages: list[int]
    reused_tokens: int  # how many of its first positions already have their keys in those pages


@dataclass(slots=True)
class Plan:
    """What changes in this iteration. The sequences that it does not mention just run on."""

    paused: list[int]  # the ids of stalled sequences that have lost their slots and pages
    grown: dict[int, list[int]]  # the pages that each of the other stalled sequences gains
    admitted: list[Admitted]
    turn: Turn  # how much of the low-priority prompts may be read
    resting_slots: list[int]  # the sequence slots whose rows sit this iteration out
    # One request has the engine to itself, and none of its sequences waits to be admitted.
    is_alone: bool = False
    # The decoder sits this iteration out, so that the sources to come start with those admitted.
    holds_decoder: bool = False


@dataclass(slots=True)
class Result:
    """What came of an iteration. A runner that runs ahead reports the previous one's tokens."""

    updates: list[Update]
    ticks: int  # how many ticks of the decoder were launched
    unread: dict[int, int]  # how many tokens remain of each prompt that is being read
    written: dict[int, list[int]]  # a sequence's first tokens, whose keys others may now reuse
    stalled: dict[int, list[int]]  # the output so far of each sequence that has filled its pages
