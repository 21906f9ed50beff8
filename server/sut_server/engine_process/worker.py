"""The engine's process: it runs the models' engines, and talks to the server between iterations."""

import contextlib
import ctypes
import gc
import os
import select
import signal
import socket
import sys
import time
import traceback
from typing import TYPE_CHECKING, Any

from sut_runtime.engine.fallback import Fallback
from sut_runtime.errors import KernelError, SutError
from sut_server.engine_process import protocol
from sut_server.logs import configure_logging
from sut_server.memory import return_free_memory

if TYPE_CHECKING:
    from sut_runtime.engine.engine import Engine
    from sut_runtime.engine.group import EngineGroup
    from sut_server.engine_process.loader import Loader

_HEARTBEAT_S = 0.5
_STATUS_INTERVAL_S = 0.05
_PR_SET_PDEATHSIG = 1
_SWITCH_INTERVAL_S = 0.0002  # the longest that an iteration waits for the GIL while a model loads


class Connection:
    def __init__(self, descriptor: int) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self._socket.setblocking(True)
        self._decoder = protocol.Decoder()

    def send(self, message: object) -> None:
        self._socket.sendall(protocol.encode(message))

    def receive(self, wait_s: float, *doorbells: int) -> list[Any]:
        """Wait for messages, but only until one of the `doorbells` descriptors can be read."""
        descriptor = self._socket.fileno()
        if descriptor not in select.select([descriptor, *doorbells], [], [], wait_s)[0]:
            return []
        if not (received := self._socket.recv(1 << 16)):
            raise ConnectionResetError("the server has gone")
        return self._decoder.feed(received)


def serve(connection: Connection, group: "EngineGroup", loader: "Loader") -> None:
    busy, status_due = False, 0.0
    while True:
        for message in connection.receive(0 if busy else _HEARTBEAT_S, loader.doorbell):
            if isinstance(message, protocol.Add):
                group.add(message.engine, message.request, message.sequences)
            elif isinstance(message, protocol.Abort):
                group.abort(message.sequence_ids)
            elif isinstance(message, protocol.Load):
                loader.submit(message)
            else:
                loader.submit(group.engines.pop(message.engine))
        _adopt_loaded(connection, group, loader)
        updates = group.step()
        busy, statuses = group.busy, {}
        if not busy or time.monotonic() >= status_due:
            status_due = time.monotonic() + _STATUS_INTERVAL_S
            statuses = {
                name: protocol.Status(engine.scheduler.load(), engine.take_assignments())
                for name, engine in group.engines.items()
            }
        if updates or statuses or not busy:
            connection.send(protocol.Report(updates, statuses))


def _adopt_loaded(connection: Connection, group: "EngineGroup", loader: "Loader") -> None:
    for name, outcome in loader.results():
        if isinstance(outcome, protocol.Faulted):  # It may have damaged the others' memory.
            raise KernelError(outcome.message)
        if isinstance(outcome, protocol.Failed):
            connection.send(protocol.Loaded(name, outcome))
        else:
            group.engines[name] = outcome
            connection.send(
                protocol.Loaded(name, _placed(outcome, loader.fallbacks.taken.get(name)))
            )


def _placed(engine: "Engine", fallback: Fallback | None) -> protocol.Placed:
    where = engine.placement
    return protocol.Placed(
        where.backend, str(where.device), where.dtype, where.instruction_set, engine.pages, fallback
    )


def start_engines(connection: Connection) -> tuple["EngineGroup", "Loader"]:
    gc.disable()  # Collections would only slow these imports.
    import torch  # It is slow to import, so `main` first ties this process to the server's.

    from sut_runtime.engine.engine import place
    from sut_runtime.startup import open_group
    from sut_server.engine_process.loader import Loader

    gc.freeze()
    gc.enable()
    while not (messages := connection.receive(_HEARTBEAT_S)):
        pass
    start: protocol.Start = messages[0]
    configure_logging(start.log_level, start.log_format)
    torch.set_num_threads(1)  # An engine on the torch backend raises this while it runs.
    chosen = place(start.fallbacks.asked)  # This refuses options that no model could run with.
    connection.send(protocol.Chosen(chosen.backend, chosen.on_gpu))
    group = open_group(
        start.folders, start.fallbacks, lambda name: connection.send(protocol.Opening(name))
    )
    return_free_memory()
    gc.set_threshold(50_000)  # By default, a few dozen sequences set off a collection.
    gc.freeze()  # A full collection would walk all that torch imported, and stall a tick.
    sys.setswitchinterval(_SWITCH_INTERVAL_S)
    taken = start.fallbacks.taken
    connection.send(protocol.Ready({n: _placed(e, taken.get(n)) for n, e in group.engines.items()}))
    return group, Loader(start.fallbacks)


def run(connection: Connection) -> None:
    try:
        serve(connection, *start_engines(connection))
    except KernelError as error:
        connection.send(protocol.Faulted(str(error)))
    except SutError as error:
        connection.send(protocol.Failed(str(error)))


def main() -> None:
    # The server decides when this process ends, and if the server is killed so is this.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    connection = Connection(int(sys.argv[1]))
    try:
        with contextlib.suppress(ConnectionError):
            run(connection)
    except Exception:
        # An orderly exit closes the socket first, and the server would then kill this process and
        # never learn that it had failed.
        traceback.print_exc()
        os._exit(1)


if __name__ == "__main__":
    main()
