"""The listening socket, and taking connections from it."""

import asyncio
import functools
import logging
import socket
import struct
import sys
from collections.abc import Callable
from typing import Any

from starlette.types import Scope

from sut_runtime.errors import SutError

logger = logging.getLogger(__name__)

_BACKLOG = 2048
_RETRY_S = 0.5  # after the system had no file descriptor or memory for a connection
_LAST_DATA_MS = struct.Struct("52xI")  # tcpi_last_data_recv, in Linux's struct tcp_info
_KERNEL_TICK_MS = 10  # the clock's coarsest resolution; a shorter wait may be only rounding

# Makes the HTTP protocol for one connection. Its argument becomes `state` in each request's scope.
MakeProtocol = Callable[[dict[str, Any]], asyncio.Protocol]


def listen(host: str, port: int, client_timeout_s: float) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except (OSError, TypeError, UnicodeError) as error:
        cause = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise SutError(
            f"cannot listen on {host}:{port}: {cause}; change --host or --port"
        ) from None
    # Connections inherit these options. TCP_USER_TIMEOUT drops a client that stops reading.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if hasattr(socket, "TCP_USER_TIMEOUT"):
        timeout_ms = max(1, round(1000 * client_timeout_s))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, timeout_ms)
    return listener


def unseen_wait_s(scope: Scope) -> float:
    """How long a request has already waited in the kernel, and for its turn in the event loop.

    It is 0 where that cannot be known: under another HTTP server, or on another system.
    """
    connection: socket.socket | None = scope.get("state", {}).get("socket")
    if connection is None or sys.platform != "linux":
        return 0.0
    try:
        info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _LAST_DATA_MS.size)
    except OSError:  # the client has gone
        return 0.0
    waited_ms: int = _LAST_DATA_MS.unpack(info)[0]
    return waited_ms / 1000 if waited_ms > _KERNEL_TICK_MS else 0.0


class Acceptor:
    """Takes every waiting connection at each turn of the event loop.

    uvloop's own server takes one. Under load a turn is long, so clients that connect for each
    request would wait in the kernel's queue, where they are in no batch and no limit counts them.
    """

    def __init__(self, listener: socket.socket, protocol: MakeProtocol) -> None:
        self._listener, self._protocol = listener, protocol
        self._loop = asyncio.get_running_loop()
        self._connecting: set[asyncio.Task[None]] = set()  # the loop holds its tasks only weakly
        self._retry: asyncio.TimerHandle | None = None
        listener.setblocking(False)
        self._watch()

    def close(self) -> None:
        if self._retry is not None:
            self._retry.cancel()
        self._loop.remove_reader(self._listener)

    def _watch(self) -> None:
        self._loop.add_reader(self._listener, self._accept_all)

    def _accept_all(self) -> None:
        for _ in range(_BACKLOG):
            try:
                connection, _ = self._listener.accept()
            except BlockingIOError:
                return
            except ConnectionError:  # the client left while it waited
                continue
            except OSError as error:
                # The listener stays readable, so without a pause the loop would spin.
                logger.warning("cannot accept a connection: %s", error.strerror)
                self._loop.remove_reader(self._listener)
                self._retry = self._loop.call_later(_RETRY_S, self._watch)
                return
            self._connecting.add(task := self._loop.create_task(self._connect(connection)))
            task.add_done_callback(self._connecting.discard)

    async def _connect(self, connection: socket.socket) -> None:
        protocol = functools.partial(self._protocol, {"socket": connection})
        try:
            await self._loop.connect_accepted_socket(protocol, connection)
        except OSError:
            connection.close()
