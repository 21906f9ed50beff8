"""A cascade as requests see it: its stages, and what a threshold means for their gates."""

import math
from typing import Self

import numpy as np

from sut_runtime.checkpoints.cascade_folder import CascadeFolder
from sut_runtime.engine.options import EngineOptions
from sut_runtime.errors import ModelError
from sut_runtime.registry.served import Served, ServedModel, Stage
from sut_runtime.registry.served_drafted import why_no_draft
from sut_runtime.text.directions import Directions, Match


class ServedCascade(Served):
    folder: CascadeFolder

    def __init__(self, folder: CascadeFolder, options: EngineOptions) -> None:
        super().__init__(folder)
        config = folder.config
        self.task, self.family_name, self.halts = "translate", "cascade", True
        self.directions = Directions({config.source: [config.target]})
        self._members = [ServedModel(stage, options) for stage in folder.stages]
        draft_last_stage(self._members)
        self._matches = [self._match(member) for member in self.members]
        # The gates lose quality on text unlike their own data, so a request must ask for them.
        self.stated_threshold = 1.0

    @property
    def members(self) -> list[ServedModel]:
        return self._members

    def twin(self) -> Self:
        twin = super().twin()
        twin._members = [member.twin() for member in self._members]
        return twin

    def stages(self, source: str | None, target: str | None) -> list[Stage]:
        return [
            Stage(
                stage.name,
                member,
                match.source,
                match.target,
                self._confidence(source, target, stage.name),
                stage.gate,
            )
            for stage, member, match in zip(
                self.folder.config.stages, self.members, self._matches, strict=True
            )
        ]

    def tolerance(self, threshold: float) -> float:
        if threshold in (0, 1):
            return -math.inf if threshold else math.inf
        tolerances = self.folder.config.tolerances
        return float(
            np.interp(threshold * (len(tolerances) - 1), range(len(tolerances)), tolerances)
        )

    def _match(self, member: ServedModel) -> Match:
        config = self.folder.config
        if (match := member.directions.match(config.source, config.target)) is None:
            raise ModelError(
                f"stage '{member.name}' does not translate {config.source} to {config.target}; "
                "make the cascade again with sut cascade, from models that all do"
            )
        return match


def draft_last_stage(stages: list[ServedModel]) -> None:
    """Lets the stage before the last draft for it, which makes it faster and no different."""
    *_, before, last = stages
    if why_no_draft(last, before) is None:
        last.folder = last.folder.drafted_by(before.folder)
