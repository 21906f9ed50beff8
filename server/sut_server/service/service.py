"""All that the routes share: the models, the engine's supervisor, the queue and the metrics."""

import logging
import threading

from sut_runtime.registry.served import Served
from sut_runtime.segmentation.glossary import Glossary
from sut_runtime.segmentation.glossary_file import read_glossary
from sut_server.engine_process.supervisor import Supervisor
from sut_server.limits import Limits
from sut_server.service.admission import Admission
from sut_server.service.api_keys import Keys
from sut_server.service.metrics import Metrics
from sut_server.service.models import Models
from sut_server.service.quota import Quota
from sut_server.service.residency import Residency
from sut_server.settings import Settings

logger = logging.getLogger(__name__)


class Access:
    """The settings, with the small files that they name."""

    def __init__(self, settings: Settings, *, keys_required: bool = False) -> None:
        self.settings, paths = settings, settings.glossaries
        self.keys = Keys(settings.api_keys_file, settings.clients, required=keys_required)
        self.glossaries = {name: Glossary(read_glossary(path)) for name, path in paths.items()}


class Service:
    """A reload changes its attributes, so read them afresh for each request."""

    def __init__(self, settings: Settings) -> None:
        access, models = Access(settings), Models(settings)
        self.admission = Admission(settings.limits, settings.engine.batch(on_gpu=False))
        self.quotas: dict[str, Quota] = {}  # by client
        self.metrics = Metrics(self.admission)
        self.supervisor = Supervisor(
            settings.engine,
            (settings.log_level, settings.log_format),
            self.metrics,
            settings.hang_timeout,
            self._on_engine_ready,
        )
        self.residency = Residency(
            models, self.supervisor, self.metrics, settings.max_loaded_models
        )
        self.adopt(access, models)
        # Large weights take seconds to hash, which is done while the engine loads them.
        threading.Thread(target=models.hash_weights, daemon=True).start()

    def adopt(self, access: Access, models: Models) -> None:
        """All at once, and nothing in it can fail. Requests that have begun keep their models."""
        self.settings, self.keys, self.glossaries = access.settings, access.keys, access.glossaries
        settings, earlier = self.settings, self.quotas
        self.admission.configure(settings.limits, settings.latency_goal_ms)
        self.quotas = {}
        for client in settings.clients:
            if (limit := client.macs_per_minute) is not None:
                self.quotas[client.name] = earlier.get(client.name) or Quota(client.name, limit)
                self.quotas[client.name].set_limit(limit)
        self.metrics.expect_clients([client.name for client in settings.clients], self.quotas)
        self.metrics.expect_models(models)
        self.residency.switch_to(models)
        if settings.latency_goal_ms is not None and settings.min_halting_threshold is None:
            logger.warning(
                "the latency goal can move only requests that set min_halting_threshold; "
                "--min-halting-threshold sets it for the others"
            )

    def _on_engine_ready(self) -> None:
        self.admission.max_batch = self.supervisor.max_batch  # Its default depends on the device.
        self.residency.on_engine_ready()

    @property
    def limits(self) -> Limits:
        return self.settings.limits

    @property
    def models(self) -> list[Served]:
        """Those that a new request would see. One that has begun has `Visit.models`."""
        return self.residency.current.models

    @property
    def ready(self) -> bool:
        return self.supervisor.ready and not self.admission.draining
