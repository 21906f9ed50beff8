"""Loading models into the engine's process when they are needed, and unloading them.

A *resident* is a model that is loaded. It is *idle* while no job holds it.
"""

import asyncio
import contextlib
import logging
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator, Set
from dataclasses import dataclass, field

from sut_runtime.checkpoints.folder import ModelFolder
from sut_runtime.errors import ModelError
from sut_runtime.registry.served import Served
from sut_server.engine_process.supervisor import EngineDownError, Supervisor
from sut_server.memory import return_free_memory
from sut_server.service.metrics import Metrics
from sut_server.service.models import Models

logger = logging.getLogger(__name__)

# If a load has waited this long for a resident to become idle, one is *closed* to new requests.
# It is the least recently used, preferably among those that no low-priority job holds.
PATIENCE_S = 2.0
_RETRY_S = 5  # before a model that failed to load is tried again, since each try evicts another
_COLLECT_AFTER_S = 0.5  # by then, the last request to use a retired model has been freed

_Key = tuple[str, ...]  # a model's name, followed by the names of its engines


class ModelUnavailableError(EngineDownError):
    """A model that is loaded on demand failed to load."""

    retry_after_s = _RETRY_S


@dataclass(eq=False)
class _Wanted:
    """A model that requests are waiting for."""

    folders: dict[str, ModelFolder]  # by engine
    waiters: list["asyncio.Future[None]"] = field(default_factory=list)

    @property
    def abandoned(self) -> bool:
        return all(waiter.done() for waiter in self.waiters)


class Residency:
    """Keeps at most `limit` models loaded. With no limit, all are loaded ahead of any request."""

    def __init__(
        self, models: Models, supervisor: Supervisor, metrics: Metrics, limit: int | None
    ) -> None:
        self.current, self._supervisor, self._metrics = models, supervisor, metrics
        self._limit = limit
        self._pins: Counter[Models] = Counter()  # how many requests use each set of models
        self._residents: dict[_Key, None] = {}  # loaded models, the least recently used first
        self._users: Counter[_Key] = Counter()  # the jobs that hold each model
        self._low_priority_users: Counter[_Key] = Counter()  # those of low priority
        self._closed: _Key | None = None  # its new requests wait, so that it becomes idle
        self._wanted: dict[_Key, _Wanted] = {}  # in the order in which they will be loaded
        self._failed_at: dict[_Key, float] = {}
        self._loading: set[str] = set()  # the engines of the model that is being loaded
        self._one_load = asyncio.Lock()
        self._became_idle = asyncio.Event()
        self._loader: asyncio.Task[None] | None = None
        self.switch_to(models)

    @contextlib.contextmanager
    def pinned(self, models: Models) -> Iterator[None]:
        """Keep a reload from unloading these models until the block ends."""
        self._pins[models] += 1
        try:
            yield
        finally:
            self._pins[models] -= 1
            if not self._pins[models]:
                del self._pins[models]
                if models is not self.current:
                    self._retire()

    async def acquire(
        self, model: Served, models: Models, *, again: bool = False, low_priority: bool = False
    ) -> Callable[[], None]:
        """Load the model if need be, and keep it loaded until the returned function is called.

        `again` is for a request that already holds it, and so must not wait for it to be idle.
        """
        key = _key(model)
        # A closed model that a low-priority job holds will not be idle soon, so it would help
        # nobody to make an interactive request wait.
        may_pass = again or (not low_priority and key in self._low_priority_users)
        if key in self._residents and (key != self._closed or may_pass):
            self._use(key)
        else:
            await self._wait_for(key, models.folders_of(model))
        self._low_priority_users += Counter({key: int(low_priority)})

        def release() -> None:
            self._low_priority_users -= Counter({key: int(low_priority)})
            self._release(key)

        return release

    async def prepare(self, models: Models) -> None:
        """Load what is new in `models`, which the caller has pinned. Raises ModelError.

        Under a limit, each is loaded only as a test, in one place over the limit, and unloaded.
        """
        known = set(map(_key, self.current.models))
        new = [model for model in models.models if _key(model) not in known]
        for number, model in enumerate(new):
            later = [] if self._limit else new[number + 1 :]
            folders = [f for other in later for f in models.folders_of(other).values()]
            async with self._loaded(model.name, models.folders_of(model), folders):
                if self._limit is None:
                    self._residents[_key(model)] = None

    def switch_to(self, models: Models) -> None:
        """Give new requests these models. The old ones are unloaded when their requests end."""
        earlier, self.current = self.current, models
        self._failed_at.clear()
        self._supervisor.at_start = {} if self._limit else models.folders
        if earlier is not models:
            self._retire()

    def on_engine_ready(self) -> None:
        """Count the residents anew, since a new process has only what it loaded at its start."""
        placed = self._supervisor.placements.keys()
        keys = map(_key, self.current.models)
        self._residents = {key: None for key in keys if placed >= set(key[1:])}
        self._became_idle.set()
        self._unload_unused()

    async def _wait_for(self, key: _Key, folders: dict[str, ModelFolder]) -> None:
        self._supervisor.require_ready()
        if time.monotonic() - self._failed_at.get(key, -_RETRY_S) < _RETRY_S:
            raise _unavailable(key)
        waiter: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._wanted.setdefault(key, _Wanted(folders)).waiters.append(waiter)
        if self._loader is None or self._loader.done():
            self._loader = asyncio.create_task(self._load_wanted())
        try:
            await waiter
        except asyncio.CancelledError:
            if not waiter.cancelled() and waiter.exception() is None:
                self._release(key)
            self._became_idle.set()  # the loader may be making room for this request alone
            raise

    async def _load_wanted(self) -> None:
        while self._wanted:
            key, wanted = next(iter(self._wanted.items()))
            try:
                if key not in self._residents and await self._make_room(wanted):
                    async with self._loaded(key[0], wanted.folders, self._likely_beside(key)):
                        self._residents[key] = None
            except ModelError as error:
                logger.error("model '%s' did not load: %s", key[0], error)
                self._failed_at[key] = time.monotonic()
                self._answer(key, _unavailable(key))
            except EngineDownError as error:
                self._answer(key, error)
            else:
                self._answer(key)

    def _answer(self, key: _Key, error: Exception | None = None) -> None:
        for waiter in self._wanted.pop(key).waiters:
            if waiter.done():
                continue
            if error is not None:
                waiter.set_exception(error)
            else:
                self._use(key)
                waiter.set_result(None)

    async def _make_room(self, wanted: _Wanted) -> bool:
        """Unload idle models until there is a free place. Return whether it is still wanted."""
        close_at = time.monotonic() + PATIENCE_S
        while self._limit and len(self._residents) >= self._limit and not wanted.abandoned:
            if idle := next((key for key in self._residents if key not in self._users), None):
                del self._residents[idle]
                logger.info("%s: unloaded to make room (--max-loaded-models)", idle[0])
                self._unload_unused(keep=set(wanted.folders))
                continue
            patience_s = close_at - time.monotonic()
            if patience_s <= 0 and self._closed is None:
                self._closed = min(self._residents, key=self._low_priority_users.__contains__)
            self._became_idle.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(patience_s if patience_s > 0 else None):
                    await self._became_idle.wait()
        closed, self._closed = self._closed, None
        if closed in self._wanted and closed in self._residents:  # another became idle first
            self._answer(closed)
        if wanted.abandoned:
            self._unload_unused()
        return not wanted.abandoned

    @contextlib.asynccontextmanager
    async def _loaded(
        self, name: str, folders: dict[str, ModelFolder], later: list[ModelFolder]
    ) -> AsyncIterator[None]:
        """Load these engines. They are unloaded again unless the block makes them residents."""
        async with self._one_load:
            self._loading, began = set(folders), time.monotonic()
            try:
                for folder in folders.values():  # the metrics need the digest, which takes seconds
                    await asyncio.to_thread(getattr, folder, "digest")
                # Count them afresh each time, since a fallback loses those that were loaded.
                while missing := [e for e in folders if e not in self._supervisor.placements]:
                    beside = [*(folders[other] for other in missing[1:]), *later]
                    await self._supervisor.load(missing[0], folders[missing[0]], beside)
                self._metrics.record_load(name, time.monotonic() - began)
                yield
            except ModelError:
                self._metrics.record_load(name, None)
                raise
            finally:
                self._loading = set()
                self._unload_unused()

    def _likely_beside(self, key: _Key) -> list[ModelFolder]:
        """Return the folders that could fill the free places. A GPU leaves memory for them."""
        places = max((self._limit or 0) - len(self._residents) - 1, 0)
        others = [m for m in self.current.models if _key(m) not in (key, *self._residents)]
        return [member.folder for model in others[:places] for member in model.members]

    def _use(self, key: _Key) -> None:
        self._users[key] += 1
        self._residents[key] = self._residents.pop(key)

    def _release(self, key: _Key) -> None:
        self._users[key] -= 1
        if not self._users[key]:
            del self._users[key]
            self._became_idle.set()

    def _retire(self) -> None:
        """Let go of the models that no request can see any more."""
        seen = {_key(model) for models in (self.current, *self._pins) for model in models.models}
        self._residents = {key: None for key in self._residents if key in seen}
        self._became_idle.set()
        self._unload_unused()
        asyncio.get_running_loop().call_later(_COLLECT_AFTER_S, return_free_memory)

    def _unload_unused(self, keep: Set[str] = frozenset()) -> None:
        used = {engine for key in (*self._residents, *self._users) for engine in key[1:]}
        for engine in self._supervisor.placements.keys() - used - self._loading - keep:
            self._supervisor.unload(engine)
        placements = self._supervisor.placements
        for models in (self.current, *self._pins):
            models.set_cache_pages({name: place.cache_pages for name, place in placements.items()})
        loaded = {model.name for model in self.current.models if _key(model) in self._residents}
        self._metrics.record_placements(self.current, placements, loaded)


def _key(model: Served) -> _Key:
    return (model.name, *(member.engine for member in model.members))


def _unavailable(key: _Key) -> ModelUnavailableError:
    """The cause names files, so it goes to the log and not to clients."""
    return ModelUnavailableError(f"model '{key[0]}' did not load; see the server's log")
