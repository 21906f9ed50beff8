"""The models that one process serves, and the engines that they need."""

import itertools
from collections.abc import Hashable, Iterable, Mapping, Sequence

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
    """A cascade's stage, or a draft that answers alone, shares any engine with the same weights."""

    def __init__(
        self,
        models: Sequence[Served],
        default: float | Preset | None = None,
        earlier: "Catalogue | None" = None,
    ) -> None:
        """`default` replaces each model's threshold for requests that name no budget.

        An engine is named after its model. On a reload, the `earlier` catalogue's engines may still
        be running: a folder keeps its engine unless its draft changes, and others get unused names.
        """
        self.models = list(models)
        self.engines: dict[str, ServedModel] = {}  # each name with the model that it runs
        self.folders: dict[str, ModelFolder] = {}  # and with the folder that it loads
        kept = (
            {}
            if earlier is None
            else {
                _identity(owner, earlier.folders[name]): name
                for name, owner in earlier.engines.items()
            }
        )
        for users in _sharing_engines(models):
            owner, folder = users[0], users[0].folder
            # The engine loads the first draft that any of its users has.
            draft = next((user.folder.draft for user in users if user.folder.draft), None)
            loaded = folder.drafted_by(draft) if draft and not folder.draft else folder
            # No model's name can hold a NUL.
            new = owner.name if earlier is None else f"{owner.name}\0{next(_engine_numbers)}"
            name = kept.get(_identity(owner, loaded), new)
            self.engines[name], self.folders[name] = owner, loaded
            for user in users:
                user.engine = name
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


def _sharing_engines(models: Sequence[Served]) -> list[list[ServedModel]]:
    """Group the models and stages by the engine that they will use. Its owner comes first."""
    groups = [[model] for model in models if isinstance(model, ServedModel)]
    for stage in (m for model in models for m in model.members if m is not model):
        if alike := next((g for g in groups if _same(g[0].folder, stage.folder)), None):
            alike.append(stage)
        else:
            groups.append([stage])
    return groups


def _identity(owner: ServedModel, loaded: ModelFolder) -> Hashable:
    return id(owner.folder), loaded.draft and tuple(loaded.draft.stamp)


def _same(one: ModelFolder, other: ModelFolder) -> bool:
    # Files with one stamp are the same files, and need not be hashed.
    return one.spec == other.spec and (one.stamp == other.stamp or one.digest == other.digest)
