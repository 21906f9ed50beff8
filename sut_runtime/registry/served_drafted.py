"""A model with a draft: a smaller model that proposes its tokens, and so gives it a threshold."""

import dataclasses
import math
from typing import Self

from sut_runtime.checkpoints.folder import ModelFolder
from sut_runtime.engine.options import EngineOptions, can_verify
from sut_runtime.errors import InvalidValueError, ModelError
from sut_runtime.registry.served import ServedModel, Stage
from sut_runtime.schema.requests import Request


class ServedDrafted(ServedModel):
    """Above threshold 0 its engine drafts and verifies. At 0 the draft answers by itself."""

    def __init__(self, folder: ModelFolder, options: EngineOptions) -> None:
        super().__init__(folder, options)
        assert folder.draft is not None
        self.draft = ServedModel(
            dataclasses.replace(folder.draft, name=f"{self.name}/draft"), options
        )
        if cause := why_no_draft(self, self.draft):
            raise ModelError(f"'{folder.draft.name}' cannot be the draft of '{self.name}': {cause}")
        self.halts, self.stated_threshold = True, 1.0

    @property
    def members(self) -> list[ServedModel]:
        return [self.draft, self]

    def twin(self) -> Self:
        twin = super().twin()
        twin.draft = self.draft.twin()
        return twin

    def stages(self, source: str | None, target: str | None) -> list[Stage]:
        return [Stage(self.draft.name, self.draft, source, target), *super().stages(source, target)]

    def tolerance(self, threshold: float) -> float:
        return -math.inf if threshold else math.inf

    def threshold(self, request: Request) -> float:
        threshold = super().threshold(request)
        if request.draft:
            # A beam uses no draft, so only at 0 is it anything but the large model's own.
            return 1.0 if threshold and getattr(request, "beam_size", 1) > 1 else threshold
        if threshold < 1 and request.named_budget:
            message = f"with draft false, the threshold is 1; leave out {request.named_budget}"
            raise InvalidValueError(message, "draft")
        return 1.0

    def cheaper_threshold(self, wanted: float, lowered: float, least: float) -> float:
        """Between 0 and 1 both models see every token, which a busy server can least afford."""
        return 0.0 if lowered == 0 else wanted

    def threshold_between(self, wanted: float, least: float, level: float) -> float:
        return self.cheaper_threshold(wanted, least if level >= 1 else wanted, least)


def why_no_draft(large: ServedModel, small: ServedModel) -> str | None:
    """Say why `small` cannot propose tokens for `large`, or give None if it can."""
    for model, name in ((large, "the model"), (small, "the draft")):
        if not can_verify(model.spec):
            return f"{name} halts by itself, and so has a threshold already"
    if large.task != small.task or large.is_task != small.is_task:
        return "they are not for the same task"
    for side, vocabulary in large.tokenizer.vocabularies.items():
        # Either may have more rows, for ids that stand for no text.
        ours, theirs = (
            {n: symbol for n, symbol in enumerate(one.symbols) if n not in one.unknown_ids}
            for one in (vocabulary, small.tokenizer.vocabularies[side])
        )
        if ours != theirs:
            return f"it has another vocabulary ({len(theirs)} tokens, and the model {len(ours)})"
    if large.spec.special_tokens != small.spec.special_tokens:
        return "it starts or ends its output with other tokens"
    for name, stack in large.spec.stacks.items():
        if (positions := small.spec.stacks[name].max_positions) < stack.max_positions:
            return f"its context of {positions} tokens is less than {stack.max_positions}"
    if not set(large.directions.pairs()) <= set(small.directions.pairs()):
        return "it does not have all of the model's languages"
    return None
