"""The same application as Ray Serve replicas. `build` is public; deploy/ray-serve.yaml uses it.

Ray routes, scales and checks the replicas. Each has an engine of its own, as `sut serve` has.
"""

import asyncio
import contextlib
import dataclasses
import logging
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import ray
from fastapi import FastAPI
from prometheus_client import Metric, generate_latest
from prometheus_client.registry import Collector
from ray import serve
from ray.exceptions import RayError
from ray.serve.exceptions import RayServeException

from sut_runtime.errors import InvalidValueError
from sut_server.configuration import Configuration
from sut_server.engine_process.process import EngineProcess
from sut_server.http.app import create_app
from sut_server.logs import configure_logging
from sut_server.service.reloading import Reloader
from sut_server.service.service import Service
from sut_server.settings import FIXED_OPTIONS

logger = logging.getLogger(__name__)

_POST_INTERVAL_S = 2.0
_FORGET_AFTER_S = 15.0
_SPARE_REQUESTS = 64  # Ray lets in more than the queue holds, so that the replica sends the 429
# Ray owns the host and the port. It reads `max_queue` and `grace_period` only once, in `build`.
_FIXED_OPTIONS = (
    *(name for name in FIXED_OPTIONS if name not in ("host", "port")),
    "max_queue",
    "grace_period",
)

Families = list[Metric]


def build(options: Mapping[str, Any]) -> Any:
    """`options` are those of `sut serve`, with underscores. Ray's proxy has the host and port."""
    given = dict(options)
    for name in {"host", "port"} & given.keys():
        raise InvalidValueError(f"{name} is Ray's; set it in http_options", name)
    for name in {"clients", "glossaries"} & given.keys():
        raise InvalidValueError(f"{name} belong in the file that config names", name)
    if not isinstance(path := given.pop("config", None), str | None):
        raise InvalidValueError("config must be a path", "config")
    given = {name: value for name, value in given.items() if value is not None}
    configuration = Configuration(given, Path(path).absolute() if path else None)
    settings = configuration.read()
    quiet = {"enable_access_log": False}  # it would show a LibreTranslate client's query
    board = serve.deployment(
        _Board, name="metrics", ray_actor_options={"num_cpus": 0}, logging_config=quiet
    )
    replica = serve.deployment(
        serve.ingress()(_Replica),
        name="sut",
        max_ongoing_requests=settings.limits.max_queue + _SPARE_REQUESTS,
        graceful_shutdown_timeout_s=settings.grace_period,
        health_check_period_s=2,
        user_config={},  # any change to it makes the replicas read the config file again
        logging_config=quiet,
    )
    return replica.bind(configuration, board.bind())


class _Board:
    """Every replica's latest metrics, so that a scrape may land on any of them."""

    def __init__(self) -> None:
        self._posts: dict[str, tuple[float, Families]] = {}

    async def post(self, replica: str, families: Families) -> None:
        now = time.monotonic()
        self._posts = {
            r: post for r, post in self._posts.items() if now - post[0] < _FORGET_AFTER_S
        }
        self._posts[replica] = (now, families)

    async def read(self) -> dict[str, Families]:
        return {replica: families for replica, (_, families) in self._posts.items()}


class _Replica:
    async def __init__(self, configuration: Configuration, board: Any) -> None:  # type: ignore[misc]
        settings = configuration.read()
        configure_logging(settings.log_level, settings.log_format)
        configuration.log_overrides()
        if settings.model_fields_set & {"host", "port"}:
            logger.info("host and port in %s are not used, because Ray's win", configuration.path)
        cpus = ray.get_runtime_context().get_assigned_resources().get("CPU", 1)
        configuration = dataclasses.replace(configuration, defaults={"threads": max(1, int(cpus))})
        self._service, self._board = Service(configuration.read()), board
        self._reloader = Reloader(self._service, configuration, _FIXED_OPTIONS)
        self._is_configured = False
        self._name = serve.get_replica_context().replica_id.unique_id
        supervisor = self._service.supervisor
        supervision = asyncio.create_task(supervisor.run(EngineProcess()))
        ready = asyncio.create_task(supervisor.first_ready.wait())
        await asyncio.wait([supervision, ready], return_when=asyncio.FIRST_COMPLETED)
        if supervision.done():
            supervision.result()  # raises the cause
        self._tasks = [supervision, asyncio.create_task(self._keep_posting())]

    def __serve_build_asgi_app__(self) -> FastAPI:
        return create_app(self._service, self._scrape)

    async def reconfigure(self, _: Any) -> None:
        """Ray calls this once at the start, and then whenever `user_config` changes."""
        if self._is_configured:
            await self._reloader.reload()
        self._is_configured = True

    async def check_health(self) -> None:
        if not self._service.supervisor.healthy:
            raise RuntimeError("the engine is being restarted")

    async def _keep_posting(self) -> None:
        while True:
            with contextlib.suppress(RayError, RayServeException):  # the board is being replaced
                await self._board.post.remote(self._name, self._families())
            await asyncio.sleep(_POST_INTERVAL_S)

    async def _scrape(self) -> bytes:
        posts = {}
        with contextlib.suppress(RayError, RayServeException, TimeoutError):
            async with asyncio.timeout(_POST_INTERVAL_S):
                posts = await self._board.read.remote()
        # Use this replica's posted metrics too. With fresher ones, the next scrape's could fall.
        return generate_latest(_ByReplica(posts or {self._name: self._families()}))

    def _families(self) -> Families:
        return list(self._service.metrics.registry.collect())


class _ByReplica(Collector):
    def __init__(self, posts: dict[str, Families]) -> None:
        self._posts = posts

    def collect(self) -> Iterable[Metric]:
        merged: dict[str, Metric] = {}
        for replica, families in self._posts.items():
            for family in families:
                whole = merged.setdefault(
                    family.name, Metric(family.name, family.documentation, family.type)
                )
                for sample in family.samples:
                    whole.add_sample(
                        sample.name, sample.labels | {"replica": replica}, sample.value
                    )
        return merged.values()
