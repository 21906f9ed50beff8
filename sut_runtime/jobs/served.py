"""A model as requests see it: its tokenizer, limits and budgets, without its weights."""

import functools
import logging

from sut_runtime.checkpoints.calibration import Calibration, Preset, load_calibration
from sut_runtime.checkpoints.folder import ModelFolder
from sut_runtime.documents.reader import Reader
from sut_runtime.engine.options import EngineOptions
from sut_runtime.errors import InvalidValueError, ModelError
from sut_runtime.jobs.requests import Request

logger = logging.getLogger(__name__)


class ServedModel:
    def __init__(
        self, folder: ModelFolder, options: EngineOptions, default: float | Preset | None = None
    ) -> None:
        """`default` is for requests that name no budget, in place of the model's own."""
        self.folder, self.options = folder, options
        self.name, self.spec, self.task = folder.name, folder.spec, folder.family.task
        self.tokenizer, self.directions = folder.family.read_text(folder.path)
        # The engine has the last word, since it chooses the dtype. Until then, assume 16 bits.
        self.cache_pages = options.pages(self.spec, 4 if options.dtype == "float32" else 2)
        self.calibration: Calibration | None = None
        self._no_calibration = f"model '{self.name}' has none"
        try:
            self.calibration = load_calibration(folder)
        except ModelError as error:
            self._no_calibration = str(error)
            logger.warning("%s; presets are off until sut calibrate is run again", error)
        self.default_threshold = folder.family.halting_threshold
        if isinstance(default, str):
            self.default_threshold = self.threshold(Request(preset=default))
        elif default is not None:
            self.default_threshold = default

    @functools.cached_property
    def reader(self) -> Reader:
        return Reader(self.spec, self.tokenizer, self.folder.family.segment_tokens)

    def check_budget(self, request: Request) -> None:
        """Refuse a budget that this model would not keep to."""
        if request.max_steps is not None and any(s.layers > 1 for s in self.spec.stacks.values()):
            raise InvalidValueError(
                f"max_steps cannot be used with '{self.name}', whose layers must all run",
                "max_steps",
            )
        if request.target_macs_per_token is not None and not self.spec.halts:
            raise InvalidValueError(
                f"target_macs_per_token cannot be used with '{self.name}', which has no halting "
                "gate and so only one cost",
                "target_macs_per_token",
            )

    def threshold(self, request: Request) -> float:
        """A model without a gate takes any threshold or preset, so one client serves all models."""
        if not self.spec.halts:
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

    def _calibrated(self, param: str) -> Calibration:
        if self.calibration is None:
            raise InvalidValueError(
                f"{param} needs a calibration ({self._no_calibration}); "
                "make one with `sut calibrate MODEL --data FILE`, then restart or load it again",
                param,
            )
        return self.calibration
