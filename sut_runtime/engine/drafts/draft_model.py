"""The small model that proposes tokens, with a backend and a cache of its own."""

from dataclasses import dataclass

import numpy as np

from sut_kernels.interface import Backend
from sut_kernels.spec import ModelSpec
from sut_kernels.state import NEVER_EMITS
from sut_runtime.engine.admission import Active, admit
from sut_runtime.engine.device.buffers import Buffers, Fields
from sut_runtime.engine.options import PAGE_TOKENS
from sut_runtime.engine.outputs import leading
from sut_runtime.model.macs import MacCounter

_LEAST_LOG_PROB = -1.0  # of a round's proposals together, for it to go on


@dataclass(eq=False, slots=True)
class Context:
    """What the draft model has read of one sequence."""

    active: Active
    inputs: list[int]  # the decoder's: the start, the prompt, and the output so far
    known: int = 0  # how many of those have their keys in the draft's cache
    positions: int = 0  # how many its table of KV slots has; 0 until it is first drafted


class DraftModel:
    """It uses the large model's sequence slots and page numbers, so it needs no scheduler.

    It reads a sequence only once that is worth drafting, and then catches up with it.
    """

    def __init__(self, spec: ModelSpec, buffers: Buffers, backend: Backend) -> None:
        self.spec, self._buffers, self._backend = spec, buffers, backend
        # Whether the draft's cache has the keys of each page, for a prompt that reuses the page.
        self._is_written = np.zeros(buffers.pages, bool)

    def forget(self, pages: list[int]) -> None:
        """These pages are about to hold other tokens."""
        self._is_written[pages] = False

    def reusable(self, active: Active) -> int:
        """Count the sequence's first inputs whose keys an earlier sequence has left here."""
        reused = active.pages[: active.reused_tokens // PAGE_TOKENS]
        return PAGE_TOKENS * leading(self._is_written[reused])

    def propose(self, counts: dict[Context, int]) -> dict[Context, list[int]]:
        """Propose up to that many tokens for each, with one read-back for them all.

        A sequence that is too far behind to catch up in one tick gets none yet. One that has a
        grammar needs a new mask for each token, and so a read-back for each.
        """
        for context in counts:
            if context.positions != context.active.positions:
                self._admit(context)
        decoder, ready = self._buffers.decoder, list[Context]()
        room = decoder.capacity - len(counts)
        runs: list[tuple[Fields, list[int]]] = []  # each run's first row, and its tokens
        for context in counts:
            last = len(context.inputs) - 1
            end = min(last, context.known + room)
            if end > context.known:
                room -= end - context.known
                runs.append(self._run(context, context.known, end, NEVER_EMITS))
                self._charge(context, range(context.known, end), logits=False)
            context.known = end
            if end == last:
                ready.append(context)
            if context.active.sequence.shares_cache:
                self._is_written[context.active.pages[: end // PAGE_TOKENS]] = True
        for context in reversed(ready):  # These take the first rows, and go on by themselves.
            runs.insert(
                0, self._run(context, context.known, None, context.known + counts[context] - 1)
            )
        tokens = [token for _, run in runs for token in run]
        firsts = [field for fields, _ in runs for field in fields]
        decoder.enter(np.arange(len(tokens)), firsts, [len(run) for _, run in runs], tokens)

        guided = {
            c.active.seq_slots[0]: (r, c.active) for r, c in enumerate(ready) if c.active.guide
        }
        for row, active in guided.values():
            self._write_mask(row, active, active.made)

        self._buffers.begin_iteration()
        ticks, seen = max((counts[context] for context in ready), default=1), 0
        for tick in range(ticks):
            if guided and tick:
                seen = self._renew_masks(guided, seen, tick * len(ready))
            self._backend.tick("decoder", len(ready) if tick else len(tokens))
            self._backend.emit(len(ready))
            if self._is_lost(len(ready)):
                break
        results = self._buffers.read_back(ticks * len(ready), 0)()
        by_seq_slot: dict[int, list[int]] = {c.active.seq_slots[0]: [] for c in ready}
        for seq_slot, _, token, _, _ in results["records"][: results["count"].item()].tolist():
            by_seq_slot[seq_slot].append(token)
        proposals = dict(zip(ready, by_seq_slot.values(), strict=True))
        for context, proposed in proposals.items():
            self._charge(context, range(context.known, context.known + len(proposed)), logits=True)
            context.known += len(proposed)
        return proposals

    def _renew_masks(self, guided: dict[int, tuple[int, Active]], seen: int, most: int) -> int:
        """Follow the records after the first `seen`, and return how many there are by now.

        `guided` has the row and the sequence of each slot that has a grammar.
        """
        results = self._buffers.read_back(most, 0)()
        count: int = results["count"].item()
        for seq_slot, position, token, _, _ in results["records"][seen:count].tolist():
            if seq_slot in guided and token not in self.spec.special_tokens.ends:
                row, active = guided[seq_slot]
                index = position - len(active.sequence.prompt_ids)
                if active.guide and active.guide.propose(index, token):
                    self._write_mask(row, active, index + 1)
        self._buffers.mirror.send()
        return count

    def _write_mask(self, row: int, active: Active, index: int) -> None:
        assert active.guide is not None
        self._buffers.write_mask(row, active.guide.mask(index))

    def _is_lost(self, sequences: int) -> bool:
        """Whether a lone sequence's proposals are so unlikely that another is not worth its tick.

        This is asked only where the host can see the records without waiting for a read-back.
        """
        if sequences != 1 or not self._buffers.mirror.shared:
            return False
        views = self._buffers.mirror.sent
        log_probs = views["records"][: views["count"].item(), -1].view(np.float32)
        return bool(log_probs.sum() < _LEAST_LOG_PROB)

    def _admit(self, context: Context) -> None:
        """Write its table and its search, and read its source. Do so again when it has grown."""
        active, encoder = context.active, self.spec.encoder
        # A copy with no leniency and no candidates: the draft just chooses its tokens.
        plain = Active(active.sequence, active.seq_slots, active.pages, 0, active.positions, 0, 0)
        plain.shortlists = active.shortlists
        source_rows, context.positions = admit(self._buffers, self.spec, [plain]), active.positions
        if encoder is not None:
            self._buffers.begin_iteration()
            self._backend.tick("encoder", source_rows)
            self._backend.project_source(source_rows)
            counter = MacCounter(self.spec, source_rows, None)
            active.draft_work.macs += counter.source([encoder.steps] * source_rows)

    def _run(
        self, context: Context, start: int, end: int | None, last: int
    ) -> tuple[Fields, list[int]]:
        """Prepare the inputs from `start` to enter, and correct the history that penalties read."""
        active, seq_slot = context.active, context.active.seq_slots[0]
        # Two models may pad one vocabulary to different sizes, with ids that stand for no text.
        tokens = [
            min(token, self.spec.decoder.vocab_size - 1) for token in context.inputs[start:end]
        ]
        self._buffers.tokens.write(seq_slot, max(start - 1, 0), np.array(tokens[not start :], int))
        return self._buffers.decoder.row(active.sequence, seq_slot, 0, start, last), tokens

    def _charge(self, context: Context, positions: range, *, logits: bool) -> None:
        active = context.active
        counter = MacCounter(self.spec, len(active.sequence.source_ids), None, active.shortlists)
        rows = ((position, self.spec.decoder.steps) for position in positions)
        active.draft_work.macs += counter.decoder(rows, logits=logits)
