"""A model folder's calibration.json, and the presets that follow from it."""

import dataclasses
import json
import statistics
from dataclasses import dataclass
from typing import Literal

from sut_runtime.checkpoints.folder import CALIBRATION_FILE, ModelFolder, blaming
from sut_runtime.errors import ModelError
from sut_runtime.files import replace_file
from sut_runtime.records import build, option

CALIBRATION_VERSION = 1

Preset = Literal["fastest", "fast", "balanced", "best"]

# The share of the best quality that each preset must keep.
_KEPT_BLEU = {"fastest": 0.88, "fast": 0.96, "balanced": 0.99}
_KEPT_INVERSE_PERPLEXITY = {"fastest": 0.85, "fast": 0.94, "balanced": 0.98}


@dataclass(frozen=True, kw_only=True)
class Point:
    halting_threshold: float = option(ge=0, le=1)
    max_steps: int | None = None
    bleu: float | None = None
    chrf: float | None = None
    perplexity: float | None = option(None, gt=0)
    cost: float  # MACs, over those at threshold 1
    macs_per_token: float
    input_macs_per_token: float
    output_macs_per_token: float
    input_steps: float
    output_steps: float
    latency_ms: float  # median, one request at a time

    def __post_init__(self) -> None:
        if (self.bleu is None) == (self.perplexity is None):
            raise ValueError("bleu or perplexity must be given, and not both")

    @property
    def quality(self) -> float:
        return 1 / self.perplexity if self.perplexity else self.bleu or 0.0


@dataclass(frozen=True, kw_only=True)
class Presets:
    fastest: float = option(ge=0, le=1)
    fast: float = option(ge=0, le=1)
    balanced: float = option(ge=0, le=1)
    best: float = option(ge=0, le=1)


@dataclass(frozen=True, kw_only=True)
class Data:
    name: str
    lines: int
    digest: str


@dataclass(frozen=True, kw_only=True)
class Calibration:
    format_version: int = CALIBRATION_VERSION
    digest: str  # of the weights
    backend: str
    device: str
    dtype: str
    threads: int
    beam_size: int
    data: Data
    presets: Presets
    points: tuple[Point, ...]  # by rising threshold
    fixed_depth: tuple[Point, ...]  # threshold 1, cut off by max_steps

    def __post_init__(self) -> None:
        if not self.points:
            raise ValueError("points is empty")

    def best_within(self, output_macs_per_token: float) -> Point | None:
        affordable = [p for p in self.points if p.output_macs_per_token <= output_macs_per_token]
        return max(affordable, key=lambda point: point.quality, default=None)

    def save(self, folder: ModelFolder) -> None:
        content = json.dumps(dataclasses.asdict(self), indent=1) + "\n"
        replace_file(folder.path / CALIBRATION_FILE, content.encode())


def load_calibration(folder: ModelFolder) -> Calibration | None:
    """None if there is none. One that is damaged, or for other weights, raises ModelError."""
    if not (folder.path / CALIBRATION_FILE).exists():
        return None
    with blaming(folder.path / CALIBRATION_FILE) as path:
        data = json.loads(path.read_bytes())
        version = data.get("format_version") if isinstance(data, dict) else None
        if isinstance(version, int) and version > CALIBRATION_VERSION:
            raise ModelError(f"format_version {version} is newer than this release reads")
        calibration = build(Calibration, data)
        if calibration.digest != folder.digest:
            raise ModelError("it was measured with other weights")
        return calibration


def derive_presets(points: tuple[Point, ...]) -> Presets:
    """`best` has the top score. Each other is the lowest threshold that keeps its share of it.

    The shares are read off a curve that is made to rise, so that one lucky point sets no preset.
    A translator must keep its chrF too, which is steadier than BLEU and moves half as far.
    """
    best = max(points, key=lambda point: point.quality)
    curves = [(_pool_dips([point.quality for point in points]), 1.0)]
    if all(point.chrf is not None for point in points):
        curves.append((_pool_dips([point.chrf or 0 for point in points]), 0.5))
    thresholds = {}
    for name, share in (_KEPT_INVERSE_PERPLEXITY if best.perplexity else _KEPT_BLEU).items():
        point = next(
            point
            for at, point in enumerate(points)
            if all(curve[at] >= (1 - (1 - share) * scale) * curve[-1] for curve, scale in curves)
        )
        thresholds[name] = min(point.halting_threshold, best.halting_threshold)
    return Presets(best=best.halting_threshold, **thresholds)


def _pool_dips(values: list[float]) -> list[float]:
    """Isotonic regression: neighbours that fall are replaced by their mean."""
    runs: list[list[float]] = []
    for value in values:
        runs.append([value])
        while len(runs) > 1 and statistics.fmean(runs[-2]) > statistics.fmean(runs[-1]):
            runs[-2:] = [runs[-2] + runs[-1]]
    return [statistics.fmean(run) for run in runs for _ in run]
