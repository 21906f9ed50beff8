"""All that the routes share: the models, the engine's supervisor, the queue and the metrics."""

import contextlib
import functools
import re
import threading
from pathlib import Path

from sut_runtime.checkpoints.folder import open_folder
from sut_runtime.errors import SutError
from sut_runtime.jobs.routing import reachable_targets
from sut_runtime.jobs.served import ServedModel
from sut_server.engine_process import protocol
from sut_server.engine_process.supervisor import Supervisor
from sut_server.service.admission import Admission
from sut_server.service.api_keys import Keys
from sut_server.service.metrics import Metrics
from sut_server.settings import Settings

_NAMED_MODEL = re.compile(r"([\w.-]+)=(.+)")


class Service:
    def __init__(self, settings: Settings) -> None:
        self.settings, self.limits = settings, settings.limits
        self.keys = Keys(settings.api_keys_file)
        self.models = _open_models(settings)
        self.admission = Admission(settings.limits, settings.engine.max_batch)
        self.metrics = Metrics(self.models, self.admission)
        folders = [model.folder for model in self.models]
        start = protocol.Start(folders, settings.engine, settings.log_level, settings.log_format)
        self.supervisor = Supervisor(start, self.metrics, settings.hang_timeout, self._on_ready)
        # Large weights take seconds to hash, which is done while the engine loads them.
        self.hashed = threading.Event()
        threading.Thread(target=self._hash_weights, daemon=True).start()

    @functools.cached_property
    def languages(self) -> dict[str, list[str]]:
        """Every language that is served, with those that it can be translated into."""
        return reachable_targets(self.models)

    @property
    def ready(self) -> bool:
        return self.supervisor.ready and not self.admission.draining

    def _on_ready(self, placements: dict[str, protocol.Placed]) -> None:
        for model in self.models:
            model.cache_pages = placements[model.name].cache_pages
        self.metrics.record_placements(placements)

    def _hash_weights(self) -> None:
        with contextlib.suppress(
            SutError
        ):  # the engine reads the same files, and says what is wrong
            for model in self.models:
                _ = model.folder.digest
        self.hashed.set()


def _open_models(settings: Settings) -> list[ServedModel]:
    models: dict[str, ServedModel] = {}
    for argument in settings.models:
        named = None if Path(argument).is_dir() else _NAMED_MODEL.fullmatch(argument)
        folder = open_folder(named[2], named[1]) if named else open_folder(argument)
        if folder.name in models:
            raise SutError(f"two models are called '{folder.name}'; name one with NAME=MODEL")
        default = settings.preset or settings.halting_threshold
        models[folder.name] = ServedModel(folder, settings.engine, default)
    return list(models.values())
