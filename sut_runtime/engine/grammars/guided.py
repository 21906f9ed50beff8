"""The running sequences that have a grammar: compiling it, and giving them their rows."""

import time
from collections.abc import Container
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

from sut_kernels.spec import ModelSpec
from sut_runtime.engine.admission import Active
from sut_runtime.engine.drafts.proposal import Proposal
from sut_runtime.engine.grammars.guide import Compile, Guide, Matcher
from sut_runtime.engine.options import can_verify
from sut_runtime.engine.outputs import Outputs

_KEPT_GRAMMARS = 16
_COMPILING_THREADS = 2  # so that one slow grammar does not hold up the rest
_IDLE_WAIT_S = 0.002
_MASKING_S = 0.05  # in one iteration. Sequences whose masks are slow then take turns.
_MOST_ROWS = 16  # for one sequence's forced tokens in a tick, since its neighbours wait for them


class Guided:
    """A grammar compiles in another thread, while its prompt is read and other sequences run."""

    def __init__(self, spec: ModelSpec, outputs: Outputs, compile_grammar: Compile | None) -> None:
        self._spec, self._outputs, self._compile = spec, outputs, compile_grammar
        # A model that halts takes several ticks for a token, and borrowed rows last only for one.
        self._most_rows = _MOST_ROWS if can_verify(spec) else 1
        self._threads = ThreadPoolExecutor(_COMPILING_THREADS, "sut-grammar")
        # These are kept by scope, as prefixes are, or the time would show what others have sent.
        self._compiled: dict[tuple[int, str], Future[Matcher]] = {}  # the last used comes last
        # The output's length when a row last entered, or -1. The longest to wait comes first.
        self.running: dict[Active, int] = {}
        self._masking_until = 0.0

    def add(self, active: Active) -> None:
        sequence = active.sequence
        assert sequence.grammar is not None
        assert self._compile is not None, "this engine was given no way to compile a grammar"
        compiled = self._compiled.pop(key := (sequence.cache_scope, sequence.grammar), None)
        if compiled is None or (compiled.done() and compiled.exception()):
            compiled = self._threads.submit(self._compile, sequence.grammar)
        self._compiled[key] = compiled
        if len(self._compiled) > _KEPT_GRAMMARS:
            del self._compiled[next(iter(self._compiled))]
        active.guide, self.running[active] = Guide(compiled, self._spec, sequence.min_tokens), -1

    def waiting(self, running: int, resting: Container[int]) -> list[Active]:
        """List those that need a row, with their guides brought up to date.

        `running` counts all of the engine's sequences. No launch may be unread.
        """
        stopped = [
            (active, guide)
            for active, entered in self.running.items()
            if (guide := active.guide) and active.made != entered and _can_go_on(active, resting)
        ]
        compiling = [guide.compiled for _, guide in stopped if not guide.compiled.done()]
        if len(compiling) == running:  # There is nothing else to do, so do not spin.
            wait(compiling, _IDLE_WAIT_S, FIRST_COMPLETED)
        ready, self._masking_until = list[Active](), time.monotonic() + _MASKING_S
        for active, guide in stopped:
            if ready and time.monotonic() > self._masking_until:
                break
            if guide.compiled.done():
                start = len(active.sequence.prompt_ids) + guide.settled
                if guide.settled:
                    guide.settle(self._outputs.tokens(active, start))
                else:  # After a pause, the output so far is not in the table.
                    guide.settle(self._outputs.made_ids(active))
                guide.has_choice = guide.forced(active.made) is None
                ready.append(active)
        return ready

    def complete(self, waiting: list[Active], proposals: list[Proposal], spare_rows: int) -> None:
        """Add to the drafts' `proposals` a run of rows for each waiting sequence that has none."""
        spare_rows -= sum(len(proposal.inputs) - 1 for proposal in proposals)
        drafted = {proposal.active for proposal in proposals}
        for active in waiting:
            assert active.guide is not None
            has_choice, active.guide.has_choice = active.guide.has_choice, False
            if active not in drafted:
                if active.leniency and has_choice:
                    continue  # It must wait until its draft has caught up.
                rows = 1 if has_choice else spare_rows + 1
                proposals.append(self._forced_run(active, active.guide, rows))
                spare_rows -= len(proposals[-1].inputs) - 1
            del self.running[active]
            self.running[active] = active.made

    def _forced_run(self, active: Active, guide: Guide, rows: int) -> Proposal:
        """Give a row to each forced token, and if possible to the first one that is not forced."""
        sequence, ends = active.sequence, self._spec.special_tokens.ends
        position = len(sequence.prompt_ids) + active.made
        rows, tokens = min(rows, self._most_rows, active.positions - position), list[int]()
        rows = rows if time.monotonic() < self._masking_until else 1
        while len(tokens) < rows - (not active.leniency):
            if (token := guide.forced(index := active.made + len(tokens))) is None:
                break
            guide.propose(index, token)
            tokens.append(token)
            if token in ends:
                break
        if active.made > len(sequence.made_ids):
            (last,) = self._outputs.tokens(active, position - 1)
        else:
            last = sequence.known_ids(self._spec.special_tokens.start)[-1]
        return Proposal.of(active, None, last, tokens, ends)


def _can_go_on(active: Active, resting: Container[int]) -> bool:
    has_room = len(active.sequence.prompt_ids) + active.made < active.positions
    is_resting = active.seq_slots[0] in resting
    return active.is_searching and has_room and not (active.ended or is_resting)
