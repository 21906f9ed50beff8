"""Loads engines in a thread of the engine's process, so that the others can run meanwhile."""

import contextlib
import logging
import os
import queue
import threading
from collections.abc import Iterator

import torch

from sut_runtime.engine.engine import Engine
from sut_runtime.engine.fallback import Fallbacks
from sut_runtime.errors import KernelError, SutError
from sut_runtime.startup import open_engine
from sut_server.engine_process import protocol
from sut_server.memory import return_free_memory

logger = logging.getLogger(__name__)

Outcome = Engine | protocol.Failed | protocol.Faulted


class Loader:
    """It works in the order in which it is asked, so one engine is freed before the next loads."""

    def __init__(self, fallbacks: Fallbacks) -> None:
        self.fallbacks = fallbacks
        self._tasks: queue.SimpleQueue[protocol.Load | Engine] = queue.SimpleQueue()
        self._results: queue.SimpleQueue[tuple[str, Outcome]] = queue.SimpleQueue()
        self.doorbell, self._ring = os.pipe()  # readable while there is a result
        threading.Thread(target=self._work, name="sut-loader", daemon=True).start()

    def submit(self, task: protocol.Load | Engine) -> None:
        """Queue a model to be loaded, or an engine to be freed."""
        self._tasks.put(task)

    def results(self) -> Iterator[tuple[str, Outcome]]:
        """Yield each name that has been loaded, with its engine or the reason why it failed."""
        while not self._results.empty():
            os.read(self.doorbell, 1)
            yield self._results.get()

    def _work(self) -> None:
        torch.set_num_threads(1)
        while True:
            task = self._tasks.get()
            if isinstance(task, protocol.Load):
                self._results.put((task.engine, self._open(task)))
                os.write(self._ring, b"!")
            del task
            return_free_memory()
            with contextlib.suppress(RuntimeError):  # The next iteration will meet a GPU's fault.
                torch.cuda.empty_cache()

    def _open(self, message: protocol.Load) -> Outcome:
        try:
            return open_engine(
                message.folder, self.fallbacks.options(message.engine), message.later
            )
        except KernelError as error:
            return protocol.Faulted(str(error))
        except SutError as error:
            return protocol.Failed(str(error))
        except Exception as error:  # Whatever it is, the other models must run on.
            logger.error("%s failed unexpectedly", message.folder.name, exc_info=error)
            cause = type(error).__name__
            return protocol.Failed(f"loading '{message.folder.name}' failed with {cause}")
