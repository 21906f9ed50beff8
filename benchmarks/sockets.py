"""Requests over bare sockets, which are light enough to share two cores with the server."""

import json
import selectors
import socket
import time
from collections.abc import Iterator
from typing import Any

_TIMEOUT_S = 120


def encode(path: str, fields: Any = None, key: str | None = None) -> bytes:
    body = b"" if fields is None else json.dumps(fields).encode()
    head = (
        f"{'POST' if body else 'GET'} {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n"
    )
    head += f"Authorization: Bearer {key}\r\n" if key else ""
    return f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body


def status_of(answer: bytes) -> int:
    return int(answer.split(b" ", 2)[1])


def expect(answer: bytes, *statuses: int) -> int:
    """Any other status ends the benchmark."""
    if (status := status_of(answer)) not in statuses:
        raise SystemExit(f"the server answered {status}")
    return status


def body_of(answer: bytes) -> Any:
    return json.loads(answer.partition(b"\r\n\r\n")[2])


class Connections:
    """One for each request, with no event loop: asyncio's client costs as much as a refusal."""

    def __init__(self, port: int) -> None:
        self._address = ("127.0.0.1", port)
        self._selector = selectors.DefaultSelector()
        self.open = 0

    def send(self, message: bytes) -> None:
        connection, sent_at = socket.socket(), time.perf_counter()
        connection.connect(self._address)
        connection.sendall(message)
        self._selector.register(connection, selectors.EVENT_READ, (connection, sent_at, []))
        self.open += 1

    def remaining(self) -> Iterator[tuple[float, bytes]]:
        """The answers to all the requests that are still open."""
        while self.open:
            yield from self.answers()

    def answers(self, wait_s: float | None = None) -> Iterator[tuple[float, bytes]]:
        """Those that end within the wait, each with the time at which it was asked for."""
        events = self._selector.select(_TIMEOUT_S if wait_s is None else wait_s)
        if wait_s is None and not events:
            raise SystemExit("the server has stopped answering")
        for key, _ in events:
            connection, sent_at, parts = key.data
            if received := connection.recv(1 << 16):
                parts.append(received)
                continue
            self._selector.unregister(connection)
            connection.close()
            self.open -= 1
            yield sent_at, b"".join(parts)
