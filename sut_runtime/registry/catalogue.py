"""The models that one process serves, and the engines that they need."""

import itertools
from collections.abc import Iterable, Mapping, Sequence

from sut_runtime.checkpoints.calibration import Preset
from sut_runtime.checkpoints.cascade_folder import AnyFolder, CascadeFolder
from sut_runtime.checkpoints.folder import ModelFolder
from sut_runtime.engine.options import EngineOptions
from sut_runtime.registry.served import Served, ServedModel
from sut_runtime.registry.served_cascade import ServedCascade
from sut_runtime.registry.served_drafted import ServedDrafted

_engine_numbers = itertools.count(1)


def serve(folder: AnyFolder, options: EngineOptions) -> Served:
    if isinstance(folder, CascadeFolder):
        return ServedCascade(folder, options)
    return (ServedDrafted if folder.draft else ServedModel)(folder, options)


class Catalogue:
    """A cascade's stage shares the engine of any model or stage with the same weights."""

    def __init__(
        self,
        models: Sequence[Served],
        default: float | Preset | None = None,
        earlier: "Catalogue | None" = None,
    ) -> None:
        """`default` replaces each model's threshold for requests that name no budget.

        An engine is named after its model. On a reload, the `earlier` catalogue's engines may still
        be running: a folder that it had keeps its engine, and any other gets an unused name.
        """
        self.models = list(models)
        self.engines: dict[str, ServedModel] = {}  # each name with the model that it runs
        self.folders: dict[str, ModelFolder] = {}  # and with the folder that it loads
        kept = {id(m.folder): name for name, m in earlier.engines.items()} if earlier else {}

        def add_engine(owner: ServedModel) -> str:
            # No model's name can hold a NUL.
            new = owner.name if earlier is None else f"{owner.name}\0{next(_engine_numbers)}"
            self.engines[name := kept.get(id(owner.folder), new)] = owner
            self.folders[name] = owner.folder
            return name

        for model in models:
            if isinstance(model, ServedModel):
                model.engine = add_engine(model)
        for stage in (m for model in models for m in model.members if m is not model):
            alike = (name for name, m in self.engines.items() if _same(m.folder, stage.folder))
            stage.engine = next(alike, None) or add_engine(stage)
            if stage.folder.draft and not self.folders[stage.engine].draft:
                self.folders[stage.engine] = self.folders[stage.engine].drafted_by(
                    stage.folder.draft
                )
        for model in models:
            model.set_default(default)

    def folders_of(self, model: Served) -> dict[str, ModelFolder]:
        return {member.engine: self.folders[member.engine] for member in model.members}

    def set_cache_pages(self, by_engine: Mapping[str, int]) -> None:
        """Tell the models how large a cache their engines turned out to have."""
        for member in self._members():
            member.cache_pages = by_engine.get(member.engine, member.cache_pages)

    def _members(self) -> Iterable[ServedModel]:
        return (member for model in self.models for member in model.members)


def _same(one: ModelFolder, other: ModelFolder) -> bool:
    # Files with one stamp are the same files, and need not be hashed.
    return one.spec == other.spec and (one.stamp == other.stamp or one.digest == other.digest)
