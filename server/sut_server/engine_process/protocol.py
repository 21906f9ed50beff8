"""Messages between the server and the engine's process, over a socket pair of their own."""

import pickle
import struct
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

from sut_runtime.checkpoints.folder import ModelFolder
from sut_runtime.engine.fallback import FALLBACKS, Fallback, Fallbacks
from sut_runtime.engine.messages import Sequence, Update
from sut_runtime.engine.scheduler import Load as EngineLoad

_LENGTH = struct.Struct("<Q")


class Start(NamedTuple):
    folders: dict[str, ModelFolder]  # by engine
    fallbacks: Fallbacks  # with the options. If they change, the process is replaced.
    log_level: str
    log_format: Literal["plain", "json"]


class Add(NamedTuple):
    engine: str
    request: int
    sequences: list[Sequence]


class Abort(NamedTuple):
    sequence_ids: list[int]


class Load(NamedTuple):
    """Load an engine while the others run on. The answer is `Loaded`."""

    engine: str
    folder: ModelFolder
    later: list[ModelFolder]  # It leaves room for these, which will be loaded beside it.


class Unload(NamedTuple):
    """Free an engine, which must have no sequences."""

    engine: str


class Placed(NamedTuple):
    backend: str
    device: str
    dtype: str
    instruction_set: str | None
    cache_pages: int
    fallback: Fallback | None


class Chosen(NamedTuple):
    """What the options come to on this machine. It is the process's first message."""

    backend: str
    on_gpu: bool


class Opening(NamedTuple):
    """The process is about to load one of the engines that it starts with."""

    engine: str


class Ready(NamedTuple):
    placements: dict[str, Placed]


class Failed(NamedTuple):
    message: str


class Faulted(NamedTuple):
    """The engine being loaded failed on a GPU. CUDA's faults last, so the process then ends."""

    message: str


class Loaded(NamedTuple):
    engine: str
    outcome: Placed | Failed


class Status(NamedTuple):
    load: EngineLoad
    assignments: dict[str, list[int]]  # the rows sent to each expert since the last status


class Report(NamedTuple):
    """At most one is sent after each iteration. An empty one is a heartbeat."""

    updates: list[Update]
    statuses: dict[str, Status]  # for every engine, or empty if none is due


News = Chosen | Opening | Ready | Loaded | Report  # what a process sends that has not failed


def furthest_fallback(placements: Iterable[Placed]) -> Fallback | None:
    """A model that has several engines is reported by the one that has fallen furthest."""
    taken = (placed.fallback for placed in placements if placed.fallback)
    return max(taken, key=FALLBACKS.index, default=None)


def encode(message: object) -> bytes:
    content = pickle.dumps(message, protocol=pickle.HIGHEST_PROTOCOL)
    return _LENGTH.pack(len(content)) + content


class Decoder:
    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, received: bytes) -> list[Any]:
        self._buffer += received
        messages = []
        while len(self._buffer) >= _LENGTH.size:
            end = _LENGTH.size + _LENGTH.unpack_from(self._buffer)[0]
            if len(self._buffer) < end:
                break
            messages.append(pickle.loads(self._buffer[_LENGTH.size : end]))
            del self._buffer[:end]
        return messages
