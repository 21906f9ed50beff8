"""What GET /v1/models says of each model."""

from typing import Literal

from pydantic import BaseModel

from sut_runtime.checkpoints.calibration import Calibration, Presets
from sut_runtime.engine.fallback import Fallback
from sut_runtime.engine.options import PAGE_TOKENS
from sut_runtime.families.base import Task
from sut_runtime.families.sut_config import Direction
from sut_runtime.generation.chat import has_template
from sut_runtime.registry.served import Served
from sut_runtime.registry.served_cascade import ServedCascade
from sut_runtime.registry.served_drafted import ServedDrafted
from sut_runtime.schema.requests import Request
from sut_server.engine_process.protocol import Placed, furthest_fallback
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


class StageEntry(BaseModel):
    name: str
    family: str
    digest: str


class ModelEntry(BaseModel):
    id: str
    object: Literal["model"] = "model"
    created: int
    owned_by: str = "sut-serve"
    family: str
    task: Task
    chat: bool  # whether it has a chat template
    demonstration: bool  # whether it is a bundled SUT, which is too small for real work
    directions: list[Direction]  # empty if `languages` is given
    languages: list[str] | None  # set if the model translates each of these into all the others
    stages: list[StageEntry] | None  # null unless it is a cascade
    draft: str | None  # the name of the model that was given as its draft
    sampling_defaults: dict[str, float]  # those that the model itself states
    digest: str
    max_steps: int
    halting_threshold: float | None
    backend: str | None  # these three are null while the model is not loaded
    device: str | None
    dtype: str | None
    instruction_set: str | None  # null unless the backend is native
    fallback: Fallback | None  # null unless it failed its start-up check on a GPU, and so is slower
    limits: ModelLimits
    presets: Presets | None
    calibration: Calibration | None


class ModelList(BaseModel):
    object: Literal["list"] = "list"
    data: list[ModelEntry]


def describe(
    model: Served, placements: dict[str, Placed], max_batch: int, limits: Limits, created: int
) -> ModelEntry:
    """A cascade has the tightest limits of any stage, and the placement of its last."""
    last, specs = model.members[-1], [member.spec for member in model.members]
    loaded = all(member.engine in placements for member in model.members)
    placed = placements[last.engine] if loaded else None
    positions = min(spec.decoder.max_positions for spec in specs)
    languages = model.directions.languages
    pairs = [] if languages else model.directions.pairs()
    draft = model.folder.draft if isinstance(model, ServedDrafted) else None
    return ModelEntry(
        id=model.name,
        created=created,
        family=model.family_name,
        task=model.task,
        chat=has_template(model),
        demonstration=model.demonstration,
        directions=[Direction(source=source, target=target) for source, target in pairs],
        languages=languages,
        stages=_stages(model) if isinstance(model, ServedCascade) else None,
        draft=draft.name if draft else None,
        sampling_defaults=dict(last.folder.family.sampling_defaults),
        digest=model.folder.digest,
        max_steps=max(stack.steps for spec in specs for stack in spec.stacks.values()),
        halting_threshold=limits.threshold(model, Request()) if model.halts else None,
        backend=placed.backend if placed else None,
        device=placed.device if placed else None,
        dtype=placed.dtype if placed else None,
        instruction_set=placed.instruction_set if placed else None,
        fallback=furthest_fallback(placements[m.engine] for m in model.members if loaded),
        limits=ModelLimits(
            max_input_tokens=min(
                s.encoder.max_positions if s.encoder else positions - 1 for s in specs
            ),
            max_output_tokens=min(positions, limits.max_output_tokens),
            max_batch=max_batch,
            cache_tokens=min(member.cache_pages for member in model.members) * PAGE_TOKENS,
            max_texts=limits.max_texts,
            max_characters=limits.max_characters,
            max_beam_size=limits.max_beam_size,
            max_halting_threshold=limits.max_halting_threshold,
        ),
        presets=model.calibration.presets if model.calibration and model.halts else None,
        calibration=model.calibration,
    )


def _stages(cascade: ServedCascade) -> list[StageEntry]:
    return [
        StageEntry(name=stage.name, family=member.family_name, digest=stage.digest)
        for stage, member in zip(cascade.folder.config.stages, cascade.members, strict=True)
    ]
