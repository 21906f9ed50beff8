"""Everything that `sut serve` is told."""

from dataclasses import dataclass

from sut_runtime.calibration.record import Preset
from sut_runtime.engine.options import EngineOptions


@dataclass(frozen=True, kw_only=True)
class Settings:
    models: list[str]  # each MODEL or NAME=MODEL
    host: str
    port: int
    default_budget: float | Preset | None
    engine: EngineOptions
    max_body_bytes: int
    hang_timeout_s: float
    log_level: str
