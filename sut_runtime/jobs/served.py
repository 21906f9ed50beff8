"""A model as requests see it: its tokenizer, limits and budgets, without its weights."""

import functools
import logging
from collections.abc import Iterable

from sut_runtime.checkpoints.calibration import Calibration, Preset, load_calibration
from sut_runtime.checkpoints.config import Task
from sut_runtime.checkpoints.folder import ModelFolder
from sut_runtime.documents.reader import Reader
from sut_runtime.engine.options import EngineOptions
from sut_runtime.errors import InvalidValueError, ModelError, UnknownModelError
from sut_runtime.jobs.requests import GenerateRequest, Request, ScoreRequest

logger = logging.getLogger(__name__)


class ServedModel:
    def __init__(
        self, folder: ModelFolder, options: EngineOptions, default: float | Preset | None = None
    ) -> None:
        """`default` is for requests that name no budget, in place of the model's own."""
        self.folder, self.options = folder, options
        self.name, self.config, self.shape = folder.name, folder.config, folder.config.shape
        self.tokenizer = folder.load_tokenizer()
        self.calibration: Calibration | None = None
        self._no_calibration = f"model '{self.name}' has none"
        try:
            self.calibration = load_calibration(folder)
        except ModelError as error:
            self._no_calibration = str(error)
            logger.warning("%s; presets are off until sut calibrate is run again", error)
        self.default_threshold = self.config.halting_threshold
        if isinstance(default, str):
            self.default_threshold = self.threshold(Request(preset=default))
        elif default is not None:
            self.default_threshold = default

    @functools.cached_property
    def reader(self) -> Reader:
        return Reader(self.config, self.tokenizer)

    def threshold(self, request: Request) -> float:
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

    def _calibrated(self, param: str) -> Calibration:
        if self.calibration is None:
            raise InvalidValueError(
                f"{param} needs a calibration ({self._no_calibration}); "
                "make one with `sut calibrate MODEL --data FILE`, then restart or load it again",
                param,
            )
        return self.calibration


def choose_model(models: Iterable[ServedModel], request: Request) -> ServedModel:
    """The named model, or the first that fits the request's task and languages."""
    candidates = list(models)
    if request.model is not None:
        served = ", ".join(model.name for model in candidates)
        candidates = [model for model in candidates if model.name == request.model]
        if not candidates:
            raise UnknownModelError(f"no model {request.model[:80]!r}; there is {served}", "model")
    task = _task(request)
    candidates = [model for model in candidates if model.config.task == task]
    if not candidates and request.model is not None:
        raise InvalidValueError(f"model '{request.model}' cannot {task}", "model")
    if not candidates:
        raise UnknownModelError(f"no model here can {task}", "model")
    offered = [f"{d.source} to {d.target}" for model in candidates for d in model.config.directions]
    for param in ("source", "target"):
        if (code := getattr(request, param, None)) is not None:
            candidates = [
                model
                for model in candidates
                if any(getattr(d, param).lower() == code.lower() for d in model.config.directions)
            ]
            if not candidates:
                raise InvalidValueError(
                    f"cannot translate with {param} {code[:20]!r}; there is {', '.join(offered)}",
                    param,
                )
    return candidates[0]


def _task(request: Request) -> Task:
    scores_prompt = isinstance(request, ScoreRequest) and request.prompt is not None
    return "generate" if scores_prompt or isinstance(request, GenerateRequest) else "translate"
