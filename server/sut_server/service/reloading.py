"""Reading the config file again while traffic runs. Either all of it takes effect, or none."""

import asyncio
import concurrent.futures
import contextlib
import logging
import threading
from collections.abc import Callable, Iterator
from typing import TypeVar

from sut_runtime.errors import SutError
from sut_server.configuration import Configuration
from sut_server.service.metrics import ReloadOutcome
from sut_server.service.models import Models
from sut_server.service.service import Access, Service
from sut_server.settings import FIXED_OPTIONS

logger = logging.getLogger(__name__)

Result = TypeVar("Result")


class _RefusedError(Exception):
    def __init__(self, outcome: ReloadOutcome, cause: str) -> None:
        super().__init__(cause)
        self.outcome: ReloadOutcome = outcome


class Reloader:
    def __init__(
        self, service: Service, configuration: Configuration, fixed: tuple[str, ...] = FIXED_OPTIONS
    ) -> None:
        """`fixed` are the options that need a restart."""
        self._service, self._configuration, self._fixed = service, configuration, fixed

    async def reload_when(self, asked: asyncio.Event) -> None:
        """Runs until cancelled. A signal that comes during a reload causes one more."""
        while True:
            await asked.wait()
            await self._service.supervisor.first_ready.wait()
            asked.clear()
            await self.reload()

    async def reload(self) -> None:
        """Reload once. A failure is not raised, but recorded in the log and the metrics."""
        try:
            changes = await self._apply()
        except _RefusedError as refusal:
            self._service.metrics.record_reload(refusal.outcome)
            logger.error(
                "the config was not reloaded, and nothing has changed: %s",
                refusal,
                extra={"fields": {"outcome": refusal.outcome}},
            )
        else:
            self._service.metrics.record_reload("ok")
            fields = {change: ",".join(names) for change, names in changes.items() if names}
            logger.info("the config was reloaded", extra={"fields": fields})

    async def _apply(self) -> dict[str, list[str]]:
        service, earlier = self._service, self._service.residency.current
        with _refusing("bad_config"):
            access = await _in_thread(self._read)
        with _refusing("model_failed"):
            models = await _in_thread(lambda: Models(access.settings, earlier))
            await _in_thread(models.hash_weights)
        with service.residency.pinned(models):
            await service.supervisor.wait_for_restart()
            # If the engine is stuck on the old models, switch at once so that it tries the new.
            if service.supervisor.obstacle is None:
                with _refusing("model_failed"):
                    await service.residency.prepare(models)
            service.adopt(access, models)
        if access.keys.required and not access.keys:
            logger.warning("no API key is left, so every request is refused; restart to need none")
        return models.changes_since(earlier)

    def _read(self) -> Access:
        settings = self._configuration.read()
        old, new = self._service.settings.options(), settings.options()
        if changed := [name for name in self._fixed if old[name] != new[name]]:
            raise _RefusedError("needs_restart", f"changing {', '.join(changed)} needs a restart")
        self._configuration.log_overrides()
        # A half-written file must not open the server to everyone.
        return Access(settings, keys_required=self._service.keys.required)


@contextlib.contextmanager
def _refusing(outcome: ReloadOutcome) -> Iterator[None]:
    try:
        yield
    except (SutError, OSError) as error:
        raise _RefusedError(outcome, " ".join(str(error).splitlines())) from None
    except _RefusedError:
        raise
    except Exception as error:  # whatever it is, the server goes on as it was
        logger.error("a reload failed unexpectedly", exc_info=error)
        raise _RefusedError(outcome, type(error).__name__) from None


async def _in_thread(function: Callable[[], Result]) -> Result:
    """Use a daemon thread. A shutdown would wait for an executor's, even in a long download."""
    future: concurrent.futures.Future[Result] = concurrent.futures.Future()

    def run() -> None:
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)

    future.set_running_or_notify_cancel()
    threading.Thread(target=run, name="sut-reload", daemon=True).start()
    return await asyncio.wrap_future(future)
