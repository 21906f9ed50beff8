"""A model as requests see it: its tokenizer, limits and budgets, without its weights."""

import copy
import functools
import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from sut_runtime.checkpoints.calibration import Calibration, Preset, load_calibration
from sut_runtime.checkpoints.cascade_folder import AnyFolder
from sut_runtime.checkpoints.estimates import Confidence, Gate
from sut_runtime.checkpoints.folder import ModelFolder
from sut_runtime.engine.options import EngineOptions
from sut_runtime.errors import InvalidValueError, ModelError
from sut_runtime.families.base import Task
from sut_runtime.registry.cost_curve import CostCurve
from sut_runtime.schema.requests import Request, TranslateRequest
from sut_runtime.segmentation.reader import Reader
from sut_runtime.text.directions import Directions
from sut_runtime.text.matchers import GrammarCompiler
from sut_runtime.text.seen import SeenText

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Stage:
    """One model's place in a request. A model that is served alone is its request's only stage."""

    name: str
    model: "ServedModel"
    source: str | None = None  # in the model's own spelling; None for a language model
    target: str | None = None
    confidence: Confidence | None = None
    gate: Gate | None = None  # None for the last stage


class Served(ABC):
    """What a request can name: one model, or a cascade of several."""

    task: Task
    family_name: str
    directions: Directions
    halts: bool  # whether a threshold changes anything
    stated_threshold: float  # its default, unless `set_default` replaces that
    hub_id: str | None = None
    demonstration = False  # true for the bundled SUTs, which are too small for real work
    only_by_name = False  # a request that names no model never gets it
    default_failure: str | None = None  # why the server lacks its default translator, if it does
    _calibrate_command = "sut calibrate MODEL --data FILE"

    def __init__(self, folder: AnyFolder) -> None:
        self.folder, self.name = folder, folder.name
        self._default: float | None = None
        self.calibration = self._read_calibration()

    def _read_calibration(self, draft: ModelFolder | None = None) -> Calibration | None:
        self._no_calibration = f"model '{self.name}' has none{' with this draft' if draft else ''}"
        try:
            return load_calibration(self.folder, draft)
        except ModelError as error:
            self._no_calibration = str(error)
            lost = "presets" if draft else "presets and confidence"
            logger.warning("%s; %s are off until sut calibrate is run again", error, lost)
            return None

    @property
    def confidence_calibration(self) -> Calibration | None:
        """The calibration that has its confidence."""
        return self.calibration

    @property
    @abstractmethod
    def members(self) -> "list[ServedModel]":
        """A cascade's stages, or just the model itself."""

    @property
    def is_task(self) -> bool:
        """Whether it maps a text to a text with no languages, and so reads each in one piece."""
        return self.task == "translate" and not self.directions.sources

    @property
    def default_threshold(self) -> float:
        return self.stated_threshold if self._default is None else self._default

    def twin(self) -> Self:
        """A copy that shares the folder and tokenizer, but can have another default and engine."""
        return copy.copy(self)

    @abstractmethod
    def stages(self, source: str | None, target: str | None) -> list[Stage]:
        """The stages for one of `directions`, in the order in which they are tried."""

    def tolerance(self, threshold: float) -> float:
        """How much chrF a gate may expect a passage to lose, and still keep an early stage's."""
        return -math.inf

    def field_against(self, request: Request, threshold: float) -> str | None:
        """The request's field, if any, that forbids the server to lower it to this threshold."""
        return None

    def lowered(self, request: Request, wanted: float, least: float, level: float) -> float:
        """The threshold on a busy server, whose `level` of load is from 0 to 1."""
        if not self.halts or least >= wanted or level <= 0:
            return wanted
        curve = CostCurve.of(self.calibration, has_gate=len(self.members) == 1)
        return curve.lowered(wanted, least, level, lambda t: not self.field_against(request, t))

    def set_default(self, default: float | Preset | None) -> None:
        """Replace the threshold for requests that name no budget."""
        self._default = (
            self.threshold(Request(preset=default)) if isinstance(default, str) else default
        )

    def check_budget(self, request: Request) -> None:
        """Refuse a budget that this model would not keep to."""
        for member in self.members if request.max_steps is not None else ():
            if member.spec.decoder.layers > 1 and member.spec.decoder.stops == 1:
                raise InvalidValueError(
                    f"max_steps cannot be used with '{member.name}', whose layers must all run",
                    "max_steps",
                )
        if request.target_macs_per_token is not None and not self.halts:
            raise InvalidValueError(
                f"target_macs_per_token cannot be used with '{self.name}', which has no halting "
                "gate and so only one cost",
                "target_macs_per_token",
            )

    def threshold(self, request: Request) -> float:
        """A model without a gate takes any threshold or preset, so one client serves all models."""
        if not self.halts:
            return 1.0
        if request.preset is not None:
            return float(getattr(self._calibrated("preset").presets, request.preset))
        if request.target_macs_per_token is not None:
            calibration = self._calibrated("target_macs_per_token")
            if point := calibration.best_within(request.target_macs_per_token):
                return point.halting_threshold
            least = min(point.output_macs_per_token for point in calibration.points)
            raise InvalidValueError(
                f"target_macs_per_token is below the least that '{self.name}' costs, "
                f"{least:.0f} MACs",
                "target_macs_per_token",
            )
        chosen = request.halting_threshold
        return self.default_threshold if chosen is None else chosen

    def min_confidence(self, request: TranslateRequest, stages: list[Stage]) -> float:
        if request.min_confidence is None:
            calibration = self.confidence_calibration
            return calibration.min_confidence if calibration else 0.0
        if request.min_confidence > 0 and any(stage.confidence is None for stage in stages):
            if self.is_task:
                message = f"min_confidence is for translations, and '{self.name}' has no languages"
                raise InvalidValueError(message, "min_confidence")
            direction = f"--source {stages[-1].source} --target {stages[-1].target}"
            raise InvalidValueError(
                f"min_confidence needs a calibration with a confidence for this direction, and "
                f"'{self.name}' has none; make one with `sut calibrate MODEL --data FILE "
                f"{direction}`, then restart or load it again",
                "min_confidence",
            )
        return request.min_confidence

    def _confidence(
        self, source: str | None, target: str | None, stage: str | None = None
    ) -> Confidence | None:
        fitted = self.confidence_calibration.confidence if self.confidence_calibration else ()
        wanted = (source, target, stage)
        return next((c for c in fitted if (c.source, c.target, c.stage) == wanted), None)

    def _calibrated(self, param: str) -> Calibration:
        if self.calibration is None:
            raise InvalidValueError(
                f"{param} needs a calibration ({self._no_calibration}); "
                f"make one with `{self._calibrate_command}`, then restart or load it again",
                param,
            )
        return self.calibration


class ServedModel(Served):
    folder: ModelFolder

    def __init__(self, folder: ModelFolder, options: EngineOptions) -> None:
        super().__init__(folder)
        self.options, self.spec, self.hub_id = options, folder.spec, folder.hub_id
        self.task, self.family_name = folder.family.task, folder.family.name
        self.demonstration = folder.is_demonstration
        self.halts, self.stated_threshold = self.spec.halts, folder.family.halting_threshold
        self.tokenizer, self.directions = folder.family.read_text(folder.path)
        self.seen = SeenText.read(folder.path)
        self.engine = self.name  # a cascade's stage may use the engine of a model with its weights
        # The engine has the last word, since it chooses the dtype. Until then, assume int8.
        self.cache_pages = options.pages(
            self.spec, "int8" if options.dtype == "auto" else options.dtype
        )

    @property
    def members(self) -> "list[ServedModel]":
        return [self]  # not stored, since that cycle would keep a replaced model in memory

    @functools.cached_property
    def reader(self) -> Reader:
        return Reader(self.spec, self.tokenizer, self.folder.family.segment_tokens)

    @functools.cached_property
    def grammar_compiler(self) -> GrammarCompiler:
        return GrammarCompiler(self.tokenizer, self.spec.special_tokens)

    def check_ids(self, ids: Iterable[int], param: str) -> None:
        size = self.spec.decoder.vocab_size
        if (bad := next((i for i in ids if not 0 <= i < size), None)) is not None:
            message = f"{param} has the token id {str(bad)[:20]}; ids are from 0 to {size - 1}"
            raise InvalidValueError(message, param)

    def stages(self, source: str | None, target: str | None) -> list[Stage]:
        return [Stage(self.name, self, source, target, self._confidence(source, target))]
