"""Starting and stopping: the models, the port, the engine's process and uvicorn."""

import asyncio
import contextlib
import logging
import re
import signal
import socket
from pathlib import Path

import uvicorn

from sut_runtime.checkpoints.folder import open_folder
from sut_runtime.errors import SutError
from sut_runtime.jobs.served import ServedModel
from sut_server import wire
from sut_server.app import create_app
from sut_server.exchange import Service
from sut_server.metrics import Metrics
from sut_server.settings import Settings
from sut_server.supervisor import EngineProcess, Supervisor

logger = logging.getLogger(__name__)

_NAMED_MODEL = re.compile(r"([\w.-]+)=(.+)")
_GRACE_S = 25


def serve(settings: Settings) -> None:
    with _listen(settings.host, settings.port) as listener:
        process = EngineProcess()  # it imports torch while this process opens the tokenizers
        try:
            models = _open_models(settings)
            metrics = Metrics(models)
            start = wire.Start([m.folder for m in models], settings.engine, settings.log_level)
            supervisor = Supervisor(start, metrics, settings.hang_timeout_s)
            config = uvicorn.Config(
                create_app(Service(models, supervisor, metrics, settings.max_body_bytes)),
                log_config=None,
                access_log=False,
                lifespan="off",
                ws="none",
                timeout_graceful_shutdown=_GRACE_S,
            )
            # uvicorn raises the signal again once it has drained, which would end with status 143.
            for stop_signal in (signal.SIGTERM, signal.SIGINT):
                signal.signal(stop_signal, lambda *_: None)
            with asyncio.Runner(loop_factory=config.get_loop_factory()) as runner:
                runner.run(_run(uvicorn.Server(config), listener, supervisor, process))
        finally:
            process.kill()


async def _run(
    server: uvicorn.Server, listener: socket.socket, supervisor: Supervisor, process: EngineProcess
) -> None:
    host, port = listener.getsockname()[:2]
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

    async def announce() -> None:
        await supervisor.first_ready.wait()
        logger.info("ready on %s (API documentation at %s/docs)", url, url)

    announcement = asyncio.create_task(announce())
    supervision = asyncio.create_task(supervisor.run(process))
    supervision.add_done_callback(lambda _: setattr(server, "should_exit", True))
    await server.serve([listener])
    announcement.cancel()
    supervision.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        await supervision


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, TypeError, UnicodeError) as error:
        cause = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise SutError(
            f"cannot listen on {host}:{port}: {cause}; change --host or --port"
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _open_models(settings: Settings) -> list[ServedModel]:
    models: dict[str, ServedModel] = {}
    for argument in settings.models:
        named = None if Path(argument).is_dir() else _NAMED_MODEL.fullmatch(argument)
        folder = open_folder(named[2], named[1]) if named else open_folder(argument)
        if folder.name in models:
            raise SutError(f"two models are called '{folder.name}'; name one with NAME=MODEL")
        models[folder.name] = ServedModel(folder, settings.engine, settings.default_budget)
    return list(models.values())
