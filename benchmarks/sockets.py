"""Requests over bare sockets: light enough to share two cores with the server, and easy to drop."""

import asyncio
import json
from typing import Any


async def request(
    port: int, path: str, fields: Any = None, leave_after_s: float | None = None
) -> tuple[int, bytes]:
    """The status and all that follows it; or 0, after leaving without an answer."""
    body = b"" if fields is None else json.dumps(fields).encode()
    head = (
        f"{'POST' if body else 'GET'} {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n"
    )
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    try:
        writer.write(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
        if leave_after_s is not None:
            await asyncio.sleep(leave_after_s)
            return 0, b""
        answer = await asyncio.wait_for(reader.read(), 120)
        return int(answer.split(b" ", 2)[1]), answer
    finally:
        writer.close()
