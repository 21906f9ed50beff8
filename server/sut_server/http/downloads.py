"""Translated files that wait in memory to be fetched, as LibreTranslate's clients expect."""

import math
import secrets
import time
from collections.abc import Hashable
from dataclasses import dataclass

from sut_server.service.admission import QueueFullError
from sut_server.service.shares import Shares

KEPT_S = 30 * 60
_LEAST_BYTES = 64 << 10  # a smaller file counts as this size, which limits the number of files


@dataclass
class Download:
    name: str
    content: bytes
    media_type: str
    owner: Hashable
    expires_at: float
    fetched: bool = False

    @property
    def size(self) -> int:
        return max(len(self.content), _LEAST_BYTES)


class Downloads:
    def __init__(self) -> None:
        self._files: dict[str, Download] = {}  # by token, oldest first
        self._shares = Shares()

    def add(
        self, name: str, content: bytes, media_type: str, owner: Hashable, capacity: int
    ) -> str:
        """Keep a file, and return the unguessable token by which it can be fetched."""
        file = Download(name, content, media_type, owner, time.monotonic() + KEPT_S)
        self.make_room(owner, file.size, capacity)
        self._shares.take(owner, file.size)
        self._files[token := secrets.token_hex(16)] = file
        return token

    def make_room(self, owner: Hashable, size: int, capacity: int) -> None:
        """Drop files that have been fetched until one of `size` bytes fits, or else refuse it."""
        self._expire()
        if self._shares.has_room(owner, size, capacity):
            return
        # Drop this owner's files first, so that others can fetch theirs again for longer.
        in_order = sorted(
            self._files.items(), key=lambda item: (not item[1].fetched, item[1].owner != owner)
        )
        for token, file in in_order:
            if not file.fetched:
                wait_s = max(math.ceil(file.expires_at - time.monotonic()), 1)
                advice = f"fetch yours, or try again in {wait_s} s"
                raise QueueFullError(
                    f"too many translated files wait to be fetched; {advice}", wait_s
                )
            self._drop(token)
            if self._shares.has_room(owner, size, capacity):
                return

    def fetch(self, token: str) -> Download | None:
        self._expire()
        if (file := self._files.get(token)) is not None:
            file.fetched = True
        return file

    def _expire(self) -> None:
        now = time.monotonic()
        while (oldest := next(iter(self._files), None)) and self._files[oldest].expires_at < now:
            self._drop(oldest)

    def _drop(self, token: str) -> None:
        file = self._files.pop(token)
        self._shares.give_back(file.owner, file.size)
