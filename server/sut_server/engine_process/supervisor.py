"""The server's end of the engine's process: starts it, talks to it, and replaces it if it fails."""

import asyncio
import logging
import signal
import time
from collections.abc import Callable
from typing import Literal, Protocol

from sut_runtime.checkpoints.folder import ModelFolder
from sut_runtime.engine.fallback import Fallbacks
from sut_runtime.engine.options import EngineOptions
from sut_runtime.errors import EngineError, KernelError, ModelError, SutError
from sut_runtime.jobs.dispatch import Dispatcher, Ticket
from sut_server.engine_process import protocol
from sut_server.engine_process.process import EngineProcess

logger = logging.getLogger(__name__)

_FIRST_BACKOFF_S, _MAX_BACKOFF_S = 0.25, 30.0
_STABLE_S = 60.0  # A process that has lived this long resets the back-off.
_SHORT_RESTART_S = 30.0
_UPDATES_AT_ONCE, _LONGEST_TURN_S = 8, 0.005
_WATCH_INTERVAL_S = 0.25
_LOADING_TIMEOUTS = 10  # A loading engine is silent, and gets this many times --hang-timeout.

# The cause names files, so it goes to the log and not to clients.
CANNOT_RELOAD = (
    "the engine cannot be restarted, because a model's files have changed or no longer load; "
    "see the server's log"
)
_STOPPED = "the engine stopped; try again shortly"

# Why a process has ended: what it said, what is known of it, or None if it just died.
_Cause = protocol.Failed | protocol.Faulted | str | None


class EngineDownError(EngineError):
    """The engine is starting, has stopped, or is being replaced."""


class EngineMetrics(Protocol):
    """Where the supervisor reports what it learns of the engine."""

    def record_statuses(self, statuses: list[tuple[str, protocol.Status]]) -> None: ...

    def record_ready(self) -> None: ...

    def record_restart(self) -> None: ...

    def clear_load(self) -> None: ...


class Supervisor:
    def __init__(
        self,
        options: EngineOptions,
        logs: tuple[str, Literal["plain", "json"]],
        metrics: EngineMetrics,
        hang_timeout_s: float,
        on_ready: Callable[[], None],
    ) -> None:
        """`logs` are the level and the format of the engine's log."""
        self._options, self._logs, self._metrics = options, logs, metrics
        self._hang_timeout_s, self._on_ready = hang_timeout_s, on_ready
        self.at_start: dict[str, ModelFolder] = {}  # the engines that a new process loads
        self._names: dict[str, str] = {}  # each engine's name in the metrics
        self._loads: dict[str, asyncio.Future[protocol.Placed | protocol.Failed | None]] = {}
        self._dispatcher = Dispatcher(
            lambda *fields: self._send(protocol.Add(*fields)),
            lambda ids: self._send(protocol.Abort(ids)),
        )
        self._delivering_s = 0.0  # the time spent on updates since other requests had a turn
        self._writer: asyncio.StreamWriter | None = None
        self._heard_at = 0.0
        self._chosen = protocol.Chosen(options.backend, on_gpu=False)  # until the process says
        self._fallbacks = Fallbacks(options)
        self._opening: str | None = None  # the engine that a starting process is loading
        # Why these engines failed their last fallback. Another try would end the process again.
        self._refused: dict[str, str] = {}
        self.placements: dict[str, protocol.Placed] = {}  # for each engine that is loaded
        self.ready = False
        self.obstacle: protocol.Failed | None = None  # why the last engine could not load
        self.first_ready = asyncio.Event()

    @property
    def healthy(self) -> bool:
        """Loading for the first time counts as healthy; being replaced does not."""
        return self.ready or not self.first_ready.is_set()

    @property
    def max_batch(self) -> int:
        return self._options.batch(on_gpu=self._chosen.on_gpu)

    def require_ready(self) -> None:
        if not self.ready:
            if self.obstacle is not None:
                raise EngineDownError(CANNOT_RELOAD)
            state = "restarting" if self.first_ready.is_set() else "starting"
            raise EngineDownError(f"the engine is {state}; try again shortly")

    def submit(self, ticket: Ticket) -> None:
        self.require_ready()
        if any(member.engine not in self.placements for member in ticket.job.model.members):
            raise EngineDownError(_STOPPED)  # The process was replaced while the job was planned.
        self._dispatcher.submit(ticket)

    async def load(self, engine: str, folder: ModelFolder, later: list[ModelFolder]) -> None:
        """Load an engine beside the running ones, or raise ModelError or EngineDownError.

        If it has to fall back, the process is replaced, and has then lost the other loaded engines.
        """
        if engine in self._refused:
            raise ModelError(self._refused[engine])
        self.require_ready()
        fallback = self._fallbacks.taken.get(engine)
        if engine not in self._loads:  # If it is, an earlier call gave up waiting for it.
            self._send(protocol.Load(engine, folder, later))
        self._names[engine] = folder.name
        self._loads[engine] = answer = asyncio.get_running_loop().create_future()
        limit_s = _LOADING_TIMEOUTS * self._hang_timeout_s
        try:
            outcome = await asyncio.wait_for(answer, limit_s)
        except TimeoutError:
            raise ModelError(
                f"'{folder.name}' did not load in {limit_s:g} s (ten times --hang-timeout)"
            ) from None
        if isinstance(outcome, protocol.Failed):
            raise ModelError(outcome.message)
        if engine in self._refused:
            raise ModelError(self._refused[engine])
        if self._fallbacks.taken.get(engine) != fallback:
            await self.wait_for_restart(limit_s)
            if not (self.ready and engine in self.placements):
                await self.load(engine, folder, later)
            return
        if outcome is None or not self.ready:
            raise EngineDownError(_STOPPED)
        self.placements[engine] = outcome

    def unload(self, engine: str) -> None:
        del self.placements[engine]
        if self.ready:
            self._names.pop(engine)
            self._send(protocol.Unload(engine))

    async def wait_for_restart(self, limit_s: float = _SHORT_RESTART_S) -> None:
        """Wait until the process has been replaced, unless that fails or takes too long."""
        deadline = time.monotonic() + limit_s
        while not self.healthy and self.obstacle is None and time.monotonic() < deadline:
            await asyncio.sleep(_WATCH_INTERVAL_S / 5)

    def cancel(self, ticket: Ticket) -> None:
        self._dispatcher.cancel(ticket)

    async def run(self, process: EngineProcess) -> None:
        """Keep a process running until cancelled. Raise SutError if the first never gets ready."""
        backoff_s = _FIRST_BACKOFF_S
        while True:
            began = time.monotonic()
            try:
                cause = await self._converse(process)
            finally:
                self.ready, loading = False, self._opening or next(iter(self._loads), None)
                self._dispatcher.fail_all(EngineDownError(_STOPPED))
                while self._loads:
                    if not (answer := self._loads.popitem()[1]).done():
                        answer.set_result(None)
                self._metrics.clear_load()
                status = process.kill()
            reason, falls_back = self._diagnose(cause, status, loading)
            if not (self.first_ready.is_set() or falls_back):
                raise SutError(reason)
            if falls_back or time.monotonic() - began > _STABLE_S:
                backoff_s = _FIRST_BACKOFF_S
            while True:
                logger.error("%s; restarting it in %.2f s", reason, backoff_s)
                await asyncio.sleep(backoff_s)
                backoff_s = min(2 * backoff_s, _MAX_BACKOFF_S)
                try:
                    process = EngineProcess()
                    break
                except OSError as error:  # out of file descriptors, memory or processes, for now
                    reason = f"the engine's process cannot start ({error.strerror})"
            if self.first_ready.is_set():
                self._metrics.record_restart()

    def _diagnose(self, cause: _Cause, status: int, loading: str | None) -> tuple[str, bool]:
        """Say why the process has ended, and whether the engine that it was loading falls back."""
        self.obstacle = cause if isinstance(cause, protocol.Failed) else None
        reason = cause.message if isinstance(cause, tuple) else cause
        reason = reason or f"the engine's process ended with status {status}"
        was_killed = cause is None and status == -signal.SIGKILL  # as when memory runs out
        if loading is None or self.obstacle or was_killed or not self._chosen.on_gpu:
            return reason, False
        if not isinstance(cause, protocol.Faulted):
            reason += f" while it loaded '{self._names[loading]}'"
        try:
            self._fallbacks.step_down(loading, self._chosen.backend, reason)
        except KernelError as error:
            if loading == self._opening:
                self.obstacle = protocol.Failed(str(error))
            else:
                self._refused[loading] = str(error)
            return str(error), False
        return "the engine's process cannot be trusted after that", True

    async def _converse(self, process: EngineProcess) -> _Cause:
        """Handle the process's messages until it fails. Return the cause, if one is known."""
        reader, self._writer = await asyncio.open_connection(sock=process.socket)
        watchdog = asyncio.create_task(self._kill_if_silent(process))
        decoder = protocol.Decoder()
        self._names = {engine: folder.name for engine, folder in self.at_start.items()}
        self._opening = None
        self._send(protocol.Start(self.at_start, self._fallbacks, *self._logs))
        try:
            while received := await reader.read(1 << 16):
                self._heard_at = time.monotonic()
                for message in decoder.feed(received):
                    if isinstance(message, protocol.Failed | protocol.Faulted):
                        return message
                    self._handle(message)
                    if isinstance(message, protocol.Report):
                        await self._deliver(message)
        except ConnectionError:
            pass
        finally:
            hung = watchdog.done()
            watchdog.cancel()
            self._writer.close()
        return "the engine made no progress within --hang-timeout" if hung else None

    async def _deliver(self, report: protocol.Report) -> None:
        """Checking an output takes a millisecond, so other requests get a turn now and then."""
        for start in range(0, len(report.updates), _UPDATES_AT_ONCE):
            began = time.monotonic()
            self._dispatcher.deliver(report.updates[start : start + _UPDATES_AT_ONCE])
            self._delivering_s += time.monotonic() - began
            if self._delivering_s > _LONGEST_TURN_S:
                self._delivering_s, self._heard_at = 0.0, time.monotonic()
                await asyncio.sleep(0)

    def _handle(self, message: protocol.News) -> None:
        if isinstance(message, protocol.Report):
            if statuses := message.statuses.items():
                names = self._names
                self._metrics.record_statuses([(names[e], s) for e, s in statuses if e in names])
        elif isinstance(message, protocol.Chosen):
            self._chosen = message
        elif isinstance(message, protocol.Opening):
            self._opening = message.engine
        elif isinstance(message, protocol.Ready):
            self.placements, self.ready = message.placements, True
            self.obstacle = self._opening = None
            self._metrics.record_ready()
            self._on_ready()
            self.first_ready.set()
        elif not (answer := self._loads.pop(message.engine)).done():
            answer.set_result(message.outcome)
        elif isinstance(message.outcome, protocol.Placed):  # Nobody is waiting for it any more.
            self._send(protocol.Unload(message.engine))

    async def _kill_if_silent(self, process: EngineProcess) -> None:
        # Silence is counted in checks and not by the clock, so that a pause of the whole
        # machine, or of this process, is not held against the engine.
        silent_s, heard_at = 0.0, self._heard_at
        while silent_s < self._hang_timeout_s:
            await asyncio.sleep(_WATCH_INTERVAL_S)
            waited_s = _WATCH_INTERVAL_S / (1 if self.ready else _LOADING_TIMEOUTS)
            silent_s = silent_s + waited_s if heard_at == self._heard_at else 0.0
            heard_at = self._heard_at
        process.kill()

    def _send(self, message: object) -> None:
        if self._writer is not None and not self._writer.is_closing():
            self._writer.write(protocol.encode(message))
