"""The engine's process: it steps every model's engine, and talks to the server between steps."""

import contextlib
import ctypes
import gc
import select
import signal
import socket
import sys
import time
from typing import TYPE_CHECKING, Any

from sut_runtime.errors import SutError
from sut_server.engine_process import protocol
from sut_server.logs import configure_logging

if TYPE_CHECKING:
    from sut_runtime.engine.engine import Engine

_HEARTBEAT_S = 0.5
_STATUS_INTERVAL_S = 0.05
_PR_SET_PDEATHSIG = 1


class Connection:
    def __init__(self, descriptor: int) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self._socket.setblocking(True)
        self._decoder = protocol.Decoder()

    def send(self, message: object) -> None:
        self._socket.sendall(protocol.encode(message))

    def receive(self, wait_s: float) -> list[Any]:
        if not select.select([self._socket], [], [], wait_s)[0]:
            return []
        if not (received := self._socket.recv(1 << 16)):
            raise ConnectionResetError("the server has gone")
        return self._decoder.feed(received)


def serve(connection: Connection, engines: dict[str, "Engine"]) -> None:
    schedulers = {name: engine.scheduler for name, engine in engines.items()}
    busy, status_due = False, 0.0
    while True:
        for message in connection.receive(0 if busy else _HEARTBEAT_S):
            if isinstance(message, protocol.Add):
                schedulers[message.model].add(message.sequences)
            else:
                for scheduler in schedulers.values():
                    scheduler.abort(message.sequence_ids)
        updates = [update for engine in engines.values() for update in engine.step()]
        busy = any(scheduler.busy for scheduler in schedulers.values())
        statuses = {}
        if not busy or time.monotonic() >= status_due:
            status_due = time.monotonic() + _STATUS_INTERVAL_S
            statuses = {
                name: protocol.Status(engine.scheduler.load(), engine.take_assignments())
                for name, engine in engines.items()
            }
        if updates or statuses:
            connection.send(protocol.Report(updates, statuses))


def start_engines(connection: Connection) -> dict[str, "Engine"]:
    import torch  # late, so that this process is tied to the server's before the slow part

    from sut_runtime.startup import open_engine

    while not (messages := connection.receive(_HEARTBEAT_S)):
        pass
    start: protocol.Start = messages[0]
    configure_logging(start.log_level, start.log_format)
    torch.set_num_threads(1)  # an engine on the torch backend raises it while it steps
    engines = {folder.name: open_engine(folder, start.options) for folder in start.folders}
    gc.freeze()  # or each full collection walks all that torch imported, and stalls a tick
    placements = {}
    for name, engine in engines.items():
        place = engine.placement
        placements[name] = protocol.Placed(
            place.backend, str(place.device), place.dtype, engine.pages
        )
    connection.send(protocol.Ready(placements))
    return engines


def main() -> None:
    # The server decides when this process ends, and if the server is killed so is this.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    connection = Connection(int(sys.argv[1]))
    with contextlib.suppress(ConnectionError):
        try:
            engines = start_engines(connection)
        except SutError as error:
            connection.send(protocol.Failed(str(error)))
            return
        serve(connection, engines)


if __name__ == "__main__":
    main()
