"""The small arrays through which the host and a device talk, laid out in one block of int32 words.

The host *sends* the words that it has written, and *reads back* the start of the block. Each is one
copy, queued behind the device's work, so the host waits only when it asks for a read-back's values.
If the mirror is `shared`, both sides use the same memory, and nothing is copied.
"""

import math
import struct
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Ints = NDArray[Any]
Layout = dict[str, tuple[torch.dtype, tuple[int, ...]]]  # in the order in which they lie
Views = dict[str, NDArray[Any]]

_READ_BACKS_IN_FLIGHT = 2
_WORD_BYTES = 4
_ALIGNMENT_WORDS = 4  # Triton compiles wider loads for pointers that are multiples of 16 bytes


def as_array(values: list[int]) -> Ints:
    """Make a read-only int32 array, three times as fast as `np.array` would."""
    return np.frombuffer(struct.pack(f"{len(values)}i", *values), np.int32)


class Mirror:
    def __init__(
        self, layout: Layout, device: torch.device, *, shared: bool, last_read: str
    ) -> None:
        """Only the arrays up to and including `last_read` can be read back."""
        self._layout, self.shared, self._cuda = layout, shared, device.type == "cuda"
        self.starts: dict[str, int] = {}  # each array's first word
        self._ends, end = {}, 0
        for name, (dtype, shape) in layout.items():
            start = self.starts[name] = end + -end % _ALIGNMENT_WORDS
            end = self._ends[name] = start + math.prod(shape) * dtype.itemsize // _WORD_BYTES
        self._host = np.zeros(end, np.int32)
        host = torch.from_numpy(self._host)
        self._device = host if shared else torch.zeros_like(host, device=device)
        self.tensors = self._split(self._device)  # the arrays as the backend sees them
        self.sent = self._views(host)  # as the host last wrote them, unless they are shared
        self._words: list[Ints] = []
        self._values: list[Ints] = []

        self._copies = [
            torch.zeros(self._ends[last_read], dtype=torch.int32, pin_memory=self._cuda)
            for _ in range(0 if shared else _READ_BACKS_IN_FLIGHT)
        ]
        self._copy_views = [self._views(copy) for copy in self._copies]
        self._prefixes: dict[int, list[Tensor]] = {}  # the start of each block, by its length
        self._turn = 0

    def write(self, words: Ints, values: Ints) -> None:
        """Queue flat `values` for these words. Writes take effect in order, at the next `send`."""
        self._words.append(words)
        self._values.append(values)

    def send(self) -> None:
        if not self._words:
            return
        words = np.concatenate(self._words, dtype=np.int64)
        self._host[words] = np.concatenate(self._values, dtype=np.int32)
        self._words, self._values = [], []
        if self.shared:
            return
        # The device writes in no order, so a word written twice is sent with its last value.
        message = torch.from_numpy(np.concatenate([words.view(np.int32), self._host.take(words)]))
        if self._cuda:  # Torch does not reuse pinned memory until the copy from it is done.
            message = message.pin_memory().to(self._device.device, non_blocking=True)
        places, values = message.split_with_sizes([2 * len(words), len(words)])
        self._device.scatter_(0, places.view(torch.int64), values)

    def read_back(self, end: int) -> Callable[[], Views]:
        """Start a copy of the words before `end`. Call the result to wait for it.

        The values last until `_READ_BACKS_IN_FLIGHT` more copies have started.
        """
        if end not in self._prefixes:
            self._prefixes[end] = [block[:end] for block in (*self._copies, self._device)]
        self._turn = (self._turn + 1) % _READ_BACKS_IN_FLIGHT
        prefixes, views = self._prefixes[end], self._copy_views[self._turn]
        prefixes[self._turn].copy_(prefixes[-1], non_blocking=True)
        if not self._cuda:
            return lambda: views
        copied = torch.cuda.current_stream(self._device.device).record_event()

        def wait() -> Views:
            copied.synchronize()
            return views

        return wait

    def _split(self, block: Tensor) -> dict[str, Tensor]:
        return {
            name: block[self.starts[name] : self._ends[name]].view(dtype).view(shape)
            for name, (dtype, shape) in self._layout.items()
            if self._ends[name] <= len(block)
        }

    def _views(self, block: Tensor) -> Views:
        return {name: tensor.numpy() for name, tensor in self._split(block).items()}
