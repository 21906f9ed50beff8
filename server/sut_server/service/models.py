"""Opening the models that the settings name, at start and again at a reload."""

import contextlib
import functools
import logging
import re
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path

from sut_runtime.checkpoints.cascade_folder import AnyFolder, CascadeFolder, open_model, with_draft
from sut_runtime.checkpoints.hub import FetchError
from sut_runtime.checkpoints.recommended import DEFAULT_TRANSLATOR, DEFAULT_TRANSLATORS
from sut_runtime.errors import ModelError, SutError
from sut_runtime.registry.catalogue import Catalogue, serve
from sut_runtime.registry.routing import reachable_targets
from sut_runtime.registry.served import Served
from sut_server.settings import NAMED_MODEL, Settings

logger = logging.getLogger(__name__)

_URL = re.compile(r"\S*://\S+")

_Files = list[tuple[Path, int, int, int]]  # each file's path, inode, size and time of change


class Models(Catalogue):
    """The models as of one start or reload. A request keeps the one that it began with."""

    def __init__(self, settings: Settings, earlier: "Models | None" = None) -> None:
        """A model whose files have not changed since `earlier` keeps its tokenizer and engine."""
        self._files: dict[str, _Files] = {}
        known = {model.name: model for model in earlier.models} if earlier else {}
        models: list[Served] = []
        self._failures: dict[str, ModelError] = {}  # default translators that did not open
        for folder in _with_drafts(list(self._open_folders(settings, earlier)), settings.drafts):
            if (name := folder.name) in self._files:
                raise SutError(f"two models are called '{name}'; name one with NAME=MODEL")
            self._files[name] = _files_of(folder)
            unchanged = earlier is not None and earlier._files.get(name) == self._files[name]
            models.append(known[name].twin() if unchanged else serve(folder, settings.engine))
        for model in models:
            # On the default server, nobody gets a demonstration's translation without asking.
            is_toy = model.demonstration and model.task == "translate"
            model.only_by_name = settings.has_default_models and is_toy
            model.default_failure = _advice(self._failures.get(DEFAULT_TRANSLATOR))
        if advice := models[0].default_failure:
            logger.warning("%s", advice)
        super().__init__(models, settings.preset or settings.halting_threshold, earlier)
        self.hashed = threading.Event()

    def _open_folders(self, settings: Settings, earlier: "Models | None") -> Iterator[AnyFolder]:
        """A server starts without a default translator that fails, but a reload never drops one."""
        optional = DEFAULT_TRANSLATORS if earlier is None else earlier._failures
        for argument in settings.models:
            name, model = _name_and_model(argument)
            try:
                yield open_model(model, name)
            except ModelError as error:
                if not (settings.has_default_models and argument in optional):
                    raise
                logger.warning("%s is not served: %s", argument, error)
                self._failures[argument] = error

    @functools.cached_property
    def languages(self) -> dict[str, list[str]]:
        """Every language that is served, with those that it can be translated into."""
        return reachable_targets(self.models)

    def hash_weights(self) -> None:
        """Compute each model's digest ahead of its use, because large weights take seconds."""
        for model in (*self.models, *self.engines.values()):
            # The engine reads the same files, and says what is wrong.
            with contextlib.suppress(SutError):
                _ = model.folder.digest
        self.hashed.set()

    def changes_since(self, earlier: "Models") -> dict[str, list[str]]:
        old, new = earlier._files, self._files
        return {
            "added": [name for name in new if name not in old],
            "replaced": [name for name in new if old.get(name, new[name]) != new[name]],
            "removed": [name for name in old if name not in new],
        }


def _name_and_model(argument: str) -> tuple[str | None, str]:
    named = None if Path(argument).is_dir() else NAMED_MODEL.fullmatch(argument)
    return (named[1], named[2]) if named else (None, argument)


def _with_drafts(folders: list[AnyFolder], arguments: Iterable[str]) -> list[AnyFolder]:
    names, drafts = [folder.name for folder in folders], dict[str, str]()
    for name, draft in map(_name_and_model, arguments):
        name = name or (names[0] if len(names) == 1 else None)
        if name not in names:
            raise SutError(
                f"say which model the draft '{draft}' is for, with --draft NAME={draft}, "
                f"where NAME is one of {', '.join(names)}"
            )
        if name in drafts:
            raise SutError(f"'{name}' is given two drafts, and can have only one")
        drafts[name] = draft
    return [with_draft(folder, drafts.get(folder.name)) for folder in folders]


def _advice(failure: ModelError | None) -> str | None:
    """Clients read this, so it names none of the server's paths, nor its mirror of the hub."""
    if failure is None:
        return None
    cause = "could not be opened (the server's log says why)"
    if isinstance(failure, FetchError):
        cause = f"could not be downloaded from Hugging Face ({_URL.sub('…', failure.cause)})"
    return (
        f"the default translator, {DEFAULT_TRANSLATOR}, {cause}. Start the server again with a "
        "network, or after `sut pull` has filled its cache; or name the small demonstration "
        'model, with "model": "en-de" on /v1/translate'
    )


def _files_of(folder: AnyFolder) -> _Files:
    stages = folder.stages if isinstance(folder, CascadeFolder) else ()
    files = []
    for path in (folder.path, *(stage.path for stage in stages)):
        with contextlib.suppress(OSError):  # a folder whose files may be read but not listed
            for file in sorted(path.iterdir()):
                if file.is_file():
                    status = file.stat()
                    files.append((file, status.st_ino, status.st_size, status.st_ctime_ns))
    for model in folder.stages if isinstance(folder, CascadeFolder) else (folder,):
        files += [(p, *stamp) for p, stamp in zip(model.weights_paths, model.stamp, strict=True)]
    draft = None if isinstance(folder, CascadeFolder) else folder.draft
    return files + (_files_of(draft) if draft else [])
