"""A model with a draft: a smaller model that proposes its tokens, and so gives it a threshold."""

import dataclasses
import math
from typing import Self

from sut_runtime.checkpoints.calibration import Calibration
from sut_runtime.checkpoints.folder import ModelFolder
from sut_runtime.engine.options import EngineOptions, can_verify
from sut_runtime.errors import InvalidValueError, ModelError
from sut_runtime.model.macs import rough_macs
from sut_runtime.registry.served import ServedModel, Stage
from sut_runtime.schema.requests import Request, TranslateRequest


class ServedDrafted(ServedModel):
    """Above threshold 0 its engine drafts and verifies. At 0 the draft answers by itself."""

    _calibrate_command = "sut calibrate MODEL --draft DRAFT --data FILE"

    def __init__(self, folder: ModelFolder, options: EngineOptions) -> None:
        super().__init__(folder, options)
        assert folder.draft is not None
        self.draft = ServedModel(
            dataclasses.replace(folder.draft, name=f"{self.name}/draft"), options
        )
        if cause := why_no_draft(self, self.draft):
            raise ModelError(f"'{folder.draft.name}' cannot be the draft of '{self.name}': {cause}")
        self.halts, self.stated_threshold = True, 1.0
        # The curve and the presets are the pair's, but the confidence is still the model's own.
        self._alone = self.calibration
        self.calibration = self._read_calibration(folder.draft)
        if self.calibration and self._alone:
            shared = {"confidence", "min_confidence"}
            update = {name: getattr(self._alone, name) for name in shared}
            self.calibration = self.calibration.model_copy(update=update)

    @property
    def confidence_calibration(self) -> Calibration | None:
        return self._alone

    @property
    def members(self) -> list[ServedModel]:
        return [self.draft, self]

    def twin(self) -> Self:
        twin = super().twin()
        twin.draft = self.draft.twin()
        return twin

    def stages(self, source: str | None, target: str | None) -> list[Stage]:
        return [*self.draft.stages(source, target), *super().stages(source, target)]

    def tolerance(self, threshold: float) -> float:
        return -math.inf if threshold else math.inf

    def threshold(self, request: Request) -> float:
        threshold = 1.0 if request.preset == "best" else super().threshold(request)
        if request.draft:
            # A beam uses no draft, so only at 0 is it anything but the large model's own.
            return 1.0 if threshold and getattr(request, "beam_size", 1) > 1 else threshold
        return 1.0

    def field_against(self, request: Request, threshold: float) -> str | None:
        if not request.draft:
            return "draft"
        if threshold:
            return "beam_size" if getattr(request, "beam_size", 1) > 1 else None
        # The draft alone may lack a confidence that the model has.
        return "min_confidence" if getattr(request, "min_confidence", None) else None

    def check_budget(self, request: Request) -> None:
        if request.target_macs_per_token is not None:
            raise InvalidValueError(
                f"target_macs_per_token cannot be used with '{self.name}', whose draft saves time "
                "and, above threshold 0, no MACs; give a preset or a halting_threshold",
                "target_macs_per_token",
            )
        super().check_budget(request)

    def min_confidence(self, request: TranslateRequest, stages: list[Stage]) -> float:
        if stages[0].model is self.draft:  # It answers by itself.
            return self.draft.min_confidence(request, stages[:1])
        return super().min_confidence(request, stages)


def _size(model: ServedModel) -> int:
    """Count only the weights that a token uses, which in a mixture of experts are few."""
    return rough_macs(model.spec, inputs=1, outputs=1, sequences=1)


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
    return "it is larger than the model" if _size(small) > _size(large) else None
