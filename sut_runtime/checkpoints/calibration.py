"""A model folder's calibration.json, and its draft-calibration.json, which has the same form."""

import json
from typing import Any, Literal

from sut_runtime.checkpoints.cascade_folder import AnyFolder
from sut_runtime.checkpoints.estimates import Confidence, Loss
from sut_runtime.checkpoints.folder import ModelFolder
from sut_runtime.checkpoints.layout import CALIBRATION_FILE, DRAFT_CALIBRATION_FILE
from sut_runtime.errors import ModelError
from sut_runtime.files import blaming, replace_file
from sut_runtime.records import Items, Record, build, option

# Version 1 has no confidence, cascades or exact match. Version 2 has no drafts, batch times,
# losses or `unseen_` features.
CALIBRATION_VERSION = 3
DEFAULT_MIN_CONFIDENCE = 0.4  # for a request that names none

Preset = Literal["fastest", "fast", "balanced", "best"]


class Point(Record):
    halting_threshold: float = option(ge=0, le=1)
    max_steps: int | None = None
    bleu: float | None = None
    chrf: float | None = None
    perplexity: float | None = option(None, gt=0)
    exact: float | None = option(None, ge=0, le=100)  # percent of outputs equal to their reference
    # The percentage of the output's tokens that a drafted model would itself have chosen.
    agreement: float | None = option(None, ge=0, le=100)
    cost: float  # MACs, as a share of those at threshold 1. Under 1, a draft's are included.
    macs_per_token: float
    input_macs_per_token: float
    output_macs_per_token: float
    input_steps: float
    output_steps: float
    latency_ms: float  # median, one request at a time
    batch_ms: float | None = option(None, gt=0)  # for each request, when a batch of them runs
    draft_kept: float | None = option(None, ge=0, le=1)  # of the proposals, one request at a time
    stage_shares: dict[str, float] | None = None  # the share of passages that each stage wrote

    def model_post_init(self, _: Any) -> None:
        if [self.bleu, self.perplexity, self.exact, self.agreement].count(None) != 3:
            raise ValueError(
                "one of bleu, perplexity, exact and agreement must be given, and only one"
            )

    @property
    def quality(self) -> float:
        if self.perplexity:
            return 1 / self.perplexity
        return self.bleu or self.exact or self.agreement or 0.0


class Presets(Record):
    fastest: float = option(ge=0, le=1)
    fast: float = option(ge=0, le=1)
    balanced: float = option(ge=0, le=1)
    best: float = option(ge=0, le=1)


class Data(Record):
    name: str
    lines: int
    digest: str


class Calibration(Record):
    format_version: int = CALIBRATION_VERSION
    digest: str  # of the weights, or of a cascade
    draft_digest: str | None = None  # of the draft's weights, if it was measured with one
    backend: str
    device: str
    dtype: str
    threads: int
    beam_size: int
    batch_size: int | None = None  # how many requests ran together for `batch_ms`
    data: Data
    presets: Presets
    points: Items[Point]  # by rising threshold
    fixed_depth: Items[Point]  # threshold 1, cut off by max_steps
    confidence: Items[Confidence] = ()  # one for each direction, or for each stage of a cascade
    min_confidence: float = option(DEFAULT_MIN_CONFIDENCE, ge=0, le=1)
    losses: Items[Loss] = ()  # a cascade's, on each kind of text at each preset

    def model_post_init(self, _: Any) -> None:
        if not self.points:
            raise ValueError("points is empty")
        if self.draft_digest and not all(point.batch_ms for point in self.points):
            raise ValueError("with a draft, every point needs a batch_ms")

    @property
    def file_name(self) -> str:
        return DRAFT_CALIBRATION_FILE if self.draft_digest else CALIBRATION_FILE

    def best_within(self, output_macs_per_token: float) -> Point | None:
        affordable = [p for p in self.points if p.output_macs_per_token <= output_macs_per_token]
        return max(affordable, key=lambda point: point.quality, default=None)

    def to_json(self) -> bytes:
        return (json.dumps(self.model_dump(), indent=1) + "\n").encode()

    def save(self, folder: AnyFolder) -> None:
        replace_file(folder.path / self.file_name, self.to_json())


def load_calibration(folder: AnyFolder, draft: ModelFolder | None = None) -> Calibration | None:
    """Reads the model's own calibration, or with `draft` that of the pair, if there is one.

    Raises ModelError if it is damaged or for other weights.
    """
    file = folder.path / (DRAFT_CALIBRATION_FILE if draft else CALIBRATION_FILE)
    if not file.exists():
        return None
    with blaming(file) as path:
        data = json.loads(path.read_bytes())
        version = data.get("format_version") if isinstance(data, dict) else None
        if isinstance(version, int) and version > CALIBRATION_VERSION:
            raise ModelError(f"format_version {version} is newer than this release reads")
        calibration = build(Calibration, data)
        if calibration.digest != folder.digest:
            raise ModelError("it was measured with other weights or gates")
        if calibration.draft_digest != (draft.digest if draft else None):
            which = "no" if calibration.draft_digest is None else "another" if draft else "a"
            raise ModelError(f"it was measured with {which} draft")
        return calibration
