"""Messages between the server and the engine's process, over a socket pair of their own."""

import pickle
import struct
from dataclasses import dataclass
from typing import Any, Literal

from sut_runtime.checkpoints.folder import ModelFolder
from sut_runtime.engine.messages import Sequence, Update
from sut_runtime.engine.options import EngineOptions
from sut_runtime.engine.scheduler import Load as EngineLoad

_LENGTH = struct.Struct("<Q")


@dataclass(frozen=True)
class Start:
    folders: dict[str, ModelFolder]  # by engine
    options: EngineOptions
    log_level: str
    log_format: Literal["plain", "json"]


@dataclass(frozen=True)
class Add:
    engine: str
    request: int
    sequences: list[Sequence]


@dataclass(frozen=True)
class Abort:
    sequence_ids: list[int]


@dataclass(frozen=True)
class Load:
    """Answered by `Loaded`. The other engines go on meanwhile."""

    engine: str
    folder: ModelFolder
    later: list[ModelFolder]  # that will be loaded beside it, for which it leaves room


@dataclass(frozen=True)
class Unload:
    """Of an engine that has no sequences."""

    engine: str


@dataclass(frozen=True)
class Placed:
    backend: str
    device: str
    dtype: str
    instruction_set: str | None
    cache_pages: int


@dataclass(frozen=True)
class Ready:
    placements: dict[str, Placed]


@dataclass(frozen=True)
class Failed:
    message: str


@dataclass(frozen=True)
class Loaded:
    engine: str
    outcome: Placed | Failed


@dataclass(frozen=True)
class Status:
    load: EngineLoad
    assignments: dict[str, list[int]]  # since the last status


@dataclass(frozen=True)
class Report:
    """At most one per step, for all models. An empty one is a heartbeat."""

    updates: list[Update]
    statuses: dict[str, Status]  # of every engine, or of none


def encode(message: object) -> bytes:
    content = pickle.dumps(message, protocol=pickle.HIGHEST_PROTOCOL)
    return _LENGTH.pack(len(content)) + content


class Decoder:
    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, received: bytes) -> list[Any]:
        """The messages that `received` completes."""
        self._buffer += received
        messages = []
        while len(self._buffer) >= _LENGTH.size:
            end = _LENGTH.size + _LENGTH.unpack_from(self._buffer)[0]
            if len(self._buffer) < end:
                break
            messages.append(pickle.loads(self._buffer[_LENGTH.size : end]))
            del self._buffer[:end]
        return messages
