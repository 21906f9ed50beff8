"""What a model tries next when it fails its start-up on a GPU."""

import dataclasses
import logging
from typing import Literal, get_args

from sut_runtime.engine.options import EngineOptions
from sut_runtime.errors import KernelError

logger = logging.getLogger(__name__)

Fallback = Literal["no_cuda_graphs", "torch_backend"]
FALLBACKS: tuple[Fallback, ...] = get_args(Fallback)  # in the order in which they are tried
_WORDS = {"no_cuda_graphs": "without CUDA graphs", "torch_backend": "on the torch backend"}


class Fallbacks:
    """How far each engine has fallen back. Only a backend that `auto` chose may do so."""

    def __init__(self, options: EngineOptions) -> None:
        self.asked = options
        self.taken: dict[str, Fallback] = {}  # by engine

    def options(self, engine: str) -> EngineOptions:
        if engine not in self.taken:
            return self.asked
        backend = "torch" if self.taken[engine] == "torch_backend" else self.asked.backend
        return dataclasses.replace(self.asked, backend=backend, cuda_graphs=False)

    def step_down(self, engine: str, chosen_backend: str, cause: str) -> None:
        """Take the engine's next step, or raise KernelError if it has none."""
        options = self.options(engine)
        if options.backend == "triton":
            raise KernelError(f"{cause}; try --backend auto, which falls back to slower kernels")
        if "torch" in (options.backend, chosen_backend):
            raise KernelError(f"{cause}; try --dtype float32 or --device cpu")
        self.taken[engine] = step = "no_cuda_graphs" if options.cuda_graphs else "torch_backend"
        logger.warning("%s; trying it %s, which is much slower", cause, _WORDS[step])
