"""Translated files that wait in memory to be fetched, as LibreTranslate's clients expect."""

import secrets
import time
from dataclasses import dataclass

from sut_server.service.admission import QueueFullError

KEPT_S = 30 * 60
MAX_BYTES, MAX_FILES = 256 << 20, 4096


@dataclass
class Download:
    name: str
    content: bytes
    media_type: str
    expires_at: float
    fetched: bool = False


class Downloads:
    def __init__(self) -> None:
        self._files: dict[str, Download] = {}  # by token, oldest first

    def add(self, name: str, content: bytes, media_type: str) -> str:
        """Gives its token, which cannot be guessed. Only a file that was fetched makes way."""
        self._expire()
        room = MAX_BYTES - sum(len(file.content) for file in self._files.values())
        spare = iter([token for token, file in self._files.items() if file.fetched])
        while room < len(content) or len(self._files) >= MAX_FILES:
            if (token := next(spare, None)) is None:
                raise QueueFullError(
                    "too many translated files wait to be fetched; try again later"
                )
            room += len(self._files.pop(token).content)
        token = secrets.token_hex(16)
        self._files[token] = Download(name, content, media_type, time.monotonic() + KEPT_S)
        return token

    def fetch(self, token: str) -> Download | None:
        self._expire()
        if (file := self._files.get(token)) is not None:
            file.fetched = True
        return file

    def _expire(self) -> None:
        while (
            self._files
            and self._files[oldest := next(iter(self._files))].expires_at < time.monotonic()
        ):
            del self._files[oldest]
