"""What GET /v1/models says of each model."""

from typing import Literal

from pydantic import BaseModel

from sut_runtime.checkpoints.calibration import Calibration, Presets
from sut_runtime.engine.options import PAGE_TOKENS
from sut_runtime.families.base import Task
from sut_runtime.families.sut_config import Direction
from sut_runtime.jobs.requests import Request
from sut_runtime.jobs.served import ServedModel
from sut_server.engine_process.protocol import Placed
from sut_server.limits import Limits


class ModelLimits(BaseModel):
    max_input_tokens: int
    max_output_tokens: int  # for a language model, prompt and output together
    max_batch: int
    cache_tokens: int
    max_texts: int
    max_characters: int
    max_beam_size: int
    max_halting_threshold: float


class ModelEntry(BaseModel):
    id: str
    object: Literal["model"] = "model"
    created: int
    owned_by: str = "sut-serve"
    family: str
    task: Task
    directions: list[Direction]  # empty where there are `languages`
    languages: list[str] | None  # of a model that translates each into all the others
    digest: str
    max_steps: int
    halting_threshold: float | None
    backend: str | None  # these three are null until the engine is ready
    device: str | None
    dtype: str | None
    limits: ModelLimits
    presets: Presets | None
    calibration: Calibration | None


class ModelList(BaseModel):
    object: Literal["list"] = "list"
    data: list[ModelEntry]


def describe(model: ServedModel, placed: Placed | None, limits: Limits, created: int) -> ModelEntry:
    spec, positions = model.spec, model.spec.decoder.max_positions
    languages = model.directions.languages
    pairs = [] if languages else model.directions.pairs()
    return ModelEntry(
        id=model.name,
        created=created,
        family=model.folder.family.name,
        task=model.task,
        directions=[Direction(source=source, target=target) for source, target in pairs],
        languages=languages,
        digest=model.folder.digest,
        max_steps=max(stack.steps for stack in spec.stacks.values()),
        halting_threshold=limits.threshold(model, Request()) if spec.halts else None,
        backend=placed.backend if placed else None,
        device=placed.device if placed else None,
        dtype=placed.dtype if placed else None,
        limits=ModelLimits(
            max_input_tokens=spec.encoder.max_positions if spec.encoder else positions - 1,
            max_output_tokens=min(positions, limits.max_output_tokens),
            max_batch=model.options.max_batch,
            cache_tokens=model.cache_pages * PAGE_TOKENS,
            max_texts=limits.max_texts,
            max_characters=limits.max_characters,
            max_beam_size=limits.max_beam_size,
            max_halting_threshold=limits.max_halting_threshold,
        ),
        presets=model.calibration.presets if model.calibration else None,
        calibration=model.calibration,
    )
