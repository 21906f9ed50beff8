"""Starting and stopping: the port, the engine's process and uvicorn."""

import asyncio
import contextlib
import gc
import logging
import signal
import socket
import sys
from collections.abc import Callable, Coroutine, Generator
from typing import Any

import uvicorn

from sut_server.configuration import Configuration
from sut_server.engine_process.process import EngineProcess
from sut_server.http.app import create_app
from sut_server.http.listener import Acceptor, listen
from sut_server.service.reloading import Reloader
from sut_server.service.service import Service
from sut_server.settings import Settings

logger = logging.getLogger(__name__)

_FLUSH_S = 2  # after the grace period, for the last replies to leave
_KEEP_ALIVE_S = 75  # longer than the usual proxy's, so that it is the proxy that hangs up


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Generator[None, None, None]:
        yield  # uvicorn would stop listening at once, and /ready could not answer

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets=[])  # the acceptors take the connections, not uvicorn
        self._acceptors = [Acceptor(listener, self._protocol) for listener in sockets or ()]

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        for acceptor in self._acceptors:
            acceptor.close()
        await super().shutdown(sockets)

    def _protocol(self, state: dict[str, Any]) -> asyncio.Protocol:
        """Make the HTTP protocol for one connection, as uvicorn would."""
        make: Callable[..., asyncio.Protocol] = self.config.http_protocol_class
        return make(config=self.config, server_state=self.server_state, app_state=state)


def serve(settings: Settings, configuration: Configuration, started: EngineProcess | None) -> None:
    """Serve until SIGTERM or SIGINT. If `configuration` has a file, SIGHUP reads it again."""
    hung_up = asyncio.Event()
    if configuration.path is not None:  # a SIGHUP during start-up takes effect after it
        signal.signal(signal.SIGHUP, lambda *_: hung_up.set())
    with listen(settings.host, settings.port, settings.limits.client_timeout) as listener:
        process = started or EngineProcess()
        try:
            service = Service(settings)
            config = uvicorn.Config(
                create_app(service),
                log_config=None,
                access_log=False,
                lifespan="off",
                ws="none",
                timeout_keep_alive=_KEEP_ALIVE_S,
                timeout_graceful_shutdown=_FLUSH_S,
            )
            sys.setswitchinterval(0.0003)  # the longest that a busy thread holds up the event loop
            gc.set_threshold(50_000)  # or a large body or reply sets off many collections
            gc.freeze()  # or each full collection walks every module, and stalls the streams
            with asyncio.Runner(loop_factory=config.get_loop_factory()) as runner:
                if configuration.path is not None:
                    runner.get_loop().add_signal_handler(signal.SIGHUP, hung_up.set)
                reloading = Reloader(service, configuration).reload_when(hung_up)
                runner.run(_run(_Server(config), listener, service, process, reloading))
        finally:
            process.kill()


async def _run(
    server: uvicorn.Server,
    listener: socket.socket,
    service: Service,
    process: EngineProcess,
    reloading: Coroutine[None, None, None],
) -> None:
    stop = asyncio.Event()

    async def stop_when_told() -> None:
        await stop.wait()
        logger.info("shutting down; %d requests are left", service.admission.held)
        await service.admission.drain(service.settings.grace_period)

    stopping = asyncio.create_task(stop_when_told())
    for stop_signal in (signal.SIGTERM, signal.SIGINT):  # a second one ends the grace period
        asyncio.get_running_loop().add_signal_handler(
            stop_signal, lambda: stopping.cancel() if stop.is_set() else stop.set()
        )
    announcement = asyncio.create_task(_announce(service, *listener.getsockname()[:2]))
    supervision = asyncio.create_task(service.supervisor.run(process))
    reloads = asyncio.create_task(reloading)
    for task in (stopping, supervision):
        task.add_done_callback(lambda _: setattr(server, "should_exit", True))
    await server.serve([listener])
    for task in (announcement, reloads, stopping, supervision):
        task.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        await supervision


async def _announce(service: Service, host: str, port: int) -> None:
    await service.supervisor.first_ready.wait()
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    if not service.keys.required and not host.startswith(("127.", "::1")):
        logger.warning("anyone who can reach this port may use it; set SUT_API_KEYS to limit that")
    logger.info("API keys are %s", "on" if service.keys.required else "off")
    logger.info("ready on %s (the playground; API documentation at %s/docs)", url, url)
