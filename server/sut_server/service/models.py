"""Opening the models that the settings name, at start and again at a reload."""

import contextlib
import functools
import threading
from pathlib import Path

from sut_runtime.checkpoints.cascade import AnyFolder, CascadeFolder, open_model
from sut_runtime.errors import SutError
from sut_runtime.jobs.catalogue import Catalogue, serve
from sut_runtime.jobs.routing import reachable_targets
from sut_runtime.jobs.served import Served
from sut_server.settings import NAMED_MODEL, Settings

_Files = list[tuple[Path, int, int, int]]  # each with its inode, size and time of change


class Models(Catalogue):
    """One reading of the settings' models. A request sees only one, from its start to its end."""

    def __init__(self, settings: Settings, earlier: "Models | None" = None) -> None:
        """A model whose files have not changed since `earlier` keeps its tokenizer and engine."""
        self._files: dict[str, _Files] = {}
        known = {model.name: model for model in earlier.models} if earlier else {}
        models: list[Served] = []
        for argument in settings.models:
            named = None if Path(argument).is_dir() else NAMED_MODEL.fullmatch(argument)
            folder = open_model(named[2], named[1]) if named else open_model(argument)
            if (name := folder.name) in self._files:
                raise SutError(f"two models are called '{name}'; name one with NAME=MODEL")
            self._files[name] = _files_of(folder)
            unchanged = earlier is not None and earlier._files.get(name) == self._files[name]
            models.append(known[name].twin() if unchanged else serve(folder, settings.engine))
        super().__init__(models, settings.preset or settings.halting_threshold, earlier)
        self.hashed = threading.Event()

    @functools.cached_property
    def languages(self) -> dict[str, list[str]]:
        """Every language that is served, with those that it can be translated into."""
        return reachable_targets(self.models)

    def hash_weights(self) -> None:
        """For large weights it takes seconds."""
        for model in (*self.models, *self.engines.values()):
            # The engine reads the same files, and says what is wrong.
            with contextlib.suppress(SutError):
                _ = model.folder.digest
        self.hashed.set()

    def changes_since(self, earlier: "Models") -> dict[str, list[str]]:
        """The names of the models that were added, replaced and removed."""
        old, new = earlier._files, self._files
        return {
            "added": [name for name in new if name not in old],
            "replaced": [name for name in new if old.get(name, new[name]) != new[name]],
            "removed": [name for name in old if name not in new],
        }


def _files_of(folder: AnyFolder) -> _Files:
    stages = folder.stages if isinstance(folder, CascadeFolder) else ()
    files = []
    for path in (folder.path, *(stage.path for stage in stages)):
        with contextlib.suppress(OSError):  # a folder whose files may be read but not listed
            for file in sorted(path.iterdir()):
                if file.is_file():
                    status = file.stat()
                    files.append((file, status.st_ino, status.st_size, status.st_ctime_ns))
    for own in stages or (folder,):
        assert not isinstance(own, CascadeFolder)
        files += [(path, *stamp) for path, stamp in zip(own.weights_paths, own.stamp, strict=True)]
    return files
