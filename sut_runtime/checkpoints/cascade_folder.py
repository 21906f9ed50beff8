"""A cascade's folder, which names its stages and holds their gates but no weights."""

import functools
import hashlib
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from sut_runtime.checkpoints.estimates import Gate
from sut_runtime.checkpoints.folder import ModelFolder, is_cascade, local_folder, open_folder
from sut_runtime.checkpoints.hub import FetchError
from sut_runtime.checkpoints.layout import CONFIG_FILE
from sut_runtime.errors import ModelError
from sut_runtime.files import blaming
from sut_runtime.records import Items, Record, build
from sut_runtime.text.seen import SEEN_FILE

CASCADE_VERSION = 2  # Version 1 has no `unseen_` features.
MAX_STAGES = 8


class StageConfig(Record):
    name: str
    model: str  # a bundled model's name, a Hugging Face id, or a folder's absolute path
    relative_path: str | None = None  # from the cascade's folder; tried before `model`
    digest: str
    gate: Gate | None = None  # the last stage has none


class CascadeConfig(Record):
    format_version: int = CASCADE_VERSION
    architecture: Literal["cascade"] = "cascade"
    source: str
    target: str
    stages: Items[StageConfig]
    # The loss of chrF that the gates tolerate, at evenly spaced thresholds from 0 to 1.
    tolerances: Items[float]

    def model_post_init(self, _: Any) -> None:
        if not 2 <= len(self.stages) <= MAX_STAGES:
            raise ValueError(f"stages must have from 2 to {MAX_STAGES} items")
        if len({stage.name for stage in self.stages}) < len(self.stages):
            raise ValueError("stages must have different names")
        if any((stage.gate is None) != (stage is self.stages[-1]) for stage in self.stages):
            raise ValueError("stages must each have a gate, except for the last")
        if len(self.tolerances) < 2 or list(self.tolerances) != sorted(self.tolerances)[::-1]:
            raise ValueError("tolerances must have two items or more, and never rise")

    def to_json(self) -> bytes:
        return (json.dumps(self.model_dump(exclude_none=True), indent=1) + "\n").encode()


@dataclass(frozen=True)
class CascadeFolder:
    name: str
    path: Path
    config: CascadeConfig
    stages: tuple[ModelFolder, ...]  # each is named CASCADE/STAGE

    @functools.cached_property
    def digest(self) -> str:
        """A hash of all that decides the output, which excludes where the stages are kept."""
        content = self.config.model_dump(exclude_none=True)
        for stage in content["stages"]:
            stage["model"] = stage["relative_path"] = None
        return f"sha256:{hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()}"

    def moved_config(self, path: Path) -> CascadeConfig:
        """Returns the config with which a copy in `path` finds the same stages."""
        stages = (
            stage.model_copy(update=stage_address(_locate(stage, self.path), path))
            for stage in self.config.stages
        )
        return self.config.model_copy(update={"stages": tuple(stages)})

    @property
    def stage_models(self) -> list[str]:
        """Each stage's name, id or path, in the form that `open_folder` takes."""
        return [_locate(stage, self.path) for stage in self.config.stages]


AnyFolder = ModelFolder | CascadeFolder


def open_model(model: str | Path, name: str | None = None) -> AnyFolder:
    """Opens a model as `open_folder` does, or a cascade, whose stages' digests it checks."""
    path = local_folder(model)
    if path is None or not is_cascade(path):
        return open_folder(model, name)
    with blaming(path / CONFIG_FILE) as config_path:
        data = json.loads(config_path.read_bytes())
        if isinstance(version := data.get("format_version"), int) and version > CASCADE_VERSION:
            raise ModelError(
                f"format_version {version} is newer than this release reads "
                f"({CASCADE_VERSION}); upgrade sut-serve"
            )
        config = build(CascadeConfig, data)
    name = name or path.resolve().name
    stages = tuple(_open_stage(stage, config, path, name) for stage in config.stages)
    return CascadeFolder(name, path, config, stages)


def with_draft(folder: AnyFolder, draft: str | Path | None) -> AnyFolder:
    """Opens `draft`, if one is given, as the model that proposes the folder's tokens."""
    if draft is None:
        return folder
    small = open_model(draft)
    if isinstance(folder, CascadeFolder) or isinstance(small, CascadeFolder):
        raise ModelError(
            f"'{small.name}' cannot be the draft of '{folder.name}': each must be a single model, "
            "and a cascade drafts with its own stages"
        )
    return folder.drafted_by(small)


def stage_address(model: str, cascade: Path) -> dict[str, Any]:
    """Returns the `StageConfig` fields by which `cascade` finds `model` from any directory."""
    path = Path(model).expanduser()
    if local_folder(model) != path:
        return {"model": model, "relative_path": None}
    relative = os.path.relpath(path.resolve(), cascade.resolve())
    return {"model": str(path.resolve()), "relative_path": relative}


def _locate(stage: StageConfig, cascade: Path) -> str:
    """Tries the relative path first, so a cascade can be moved with its stages or without them."""
    if stage.relative_path is not None:
        beside = (cascade.resolve() / stage.relative_path).resolve()
        if (beside / CONFIG_FILE).exists():
            return str(beside)
    return stage.model


def _open_stage(stage: StageConfig, config: CascadeConfig, path: Path, name: str) -> ModelFolder:
    models = " ".join(_locate(each, path) for each in config.stages)
    refit = (
        f"fit the gates again: sut cascade {models} --data DEV.tsv "
        f"--source {config.source} --target {config.target} --out NEW_DIR"
    )
    try:
        folder = open_folder(_locate(stage, path), f"{name}/{stage.name}")
    except ModelError as error:
        failure = f"stage '{stage.name}' of the cascade '{name}' cannot be opened: {error}"
        advice = f". If it has moved, change its model in {path / CONFIG_FILE}"
        if isinstance(error, FetchError):
            raise FetchError(failure + advice, error.cause) from None
        raise ModelError(failure + advice) from None
    if folder.digest != stage.digest:
        raise ModelError(
            f"stage '{stage.name}' of the cascade '{name}' has other weights than its gates were "
            f"fitted on (its digest has changed); put the old ones back, or {refit}"
        )
    if stage.gate and stage.gate.reads_seen_text and not (folder.path / SEEN_FILE).exists():
        raise ModelError(
            f"stage '{stage.name}' of the cascade '{name}' has lost its {SEEN_FILE}, which its "
            f"gate reads; put it back in {folder.path}, or {refit}"
        )
    return folder
