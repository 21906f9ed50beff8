"""Chooses a backend, device and dtype. A named one is used or refused, never swapped."""

import functools
import importlib
import logging
import os
import re
from dataclasses import dataclass

import torch

from sut_kernels.interface import Backend, ReadTensor
from sut_kernels.spec import ModelSpec
from sut_kernels.state import State
from sut_kernels.torch_backend import TorchBackend

logger = logging.getLogger(__name__)

_FLOATS = ("float32", "float16", "bfloat16")
INTEGER_DTYPES = ("int8", "int4")
_DTYPES = {"native": ("float32", *INTEGER_DTYPES), "triton": _FLOATS, "torch": _FLOATS}
_MIN_TRITON_CAPABILITY = _MIN_BFLOAT16_CAPABILITY = (8, 0)
_OLDEST_DRIVERS = {"12": 525, "13": 580}  # by major version of CUDA


class UnavailableError(Exception):
    """The backend, device or dtype that was asked for cannot run here."""


@dataclass(frozen=True)
class Placement:
    backend: str
    device: torch.device
    dtype: str
    instruction_set: str | None = None  # of the native backend

    @property
    def on_gpu(self) -> bool:
        return self.device.type == "cuda"

    @property
    def is_quantised(self) -> bool:
        return self.dtype in INTEGER_DTYPES

    def create(
        self, spec: ModelSpec, read: ReadTensor, state: State, threads: int, *, cuda_graphs: bool
    ) -> Backend:
        if self.backend == "native":
            from sut_kernels.native import NativeBackend

            assert self.instruction_set is not None
            return NativeBackend(
                spec, read, state, self.instruction_set, dtype=self.dtype, threads=threads
            )
        if self.backend == "triton":
            from sut_kernels.triton_backend import TritonBackend, graphs

            backend = TritonBackend(spec, read, state)
            if not self.on_gpu or _interpreting():
                return backend
            record = functools.partial(graphs.record_cuda_graph, device=self.device)
            return graphs.GraphedBackend(backend, state, record if cuda_graphs else graphs.warm_up)
        return TorchBackend(spec, read, state)


def choose_placement(
    backend: str, device: str, dtype: str, *, overflows_float16: bool = False
) -> Placement:
    """Fill in each `auto` with the fastest choice that works."""
    interpreted = backend == "triton" and _interpreting()
    if device == "auto" and (backend == "native" or dtype in INTEGER_DTYPES or interpreted):
        device = "cpu"
    chosen = choose_device(device)
    if backend == "auto" and dtype == "int4":  # No other could take its place.
        backend = "native"
    if backend == "auto":
        backend = "triton" if chosen.type == "cuda" else "native"
        if obstacle := _obstacle(backend, chosen, dtype):
            logger.warning("%s; using the slower torch backend", obstacle)
            backend = "torch"
    if obstacle := _obstacle(backend, chosen, dtype):
        raise UnavailableError(obstacle)
    instruction_set = _instruction_set() if backend == "native" else None
    if instruction_set is None and os.environ.get("SUT_INSTRUCTION_SET"):
        logger.warning("SUT_INSTRUCTION_SET is for the native backend, and this is %s", backend)
    if dtype == "auto":
        dtype = _fastest_dtype(chosen, instruction_set, overflows_float16)
    return Placement(backend, chosen, dtype, instruction_set)


def choose_device(name: str) -> torch.device:
    if name == "auto" and torch.cuda.device_count():
        if (obstacle := _cuda_obstacle()) is None:
            return torch.device("cuda", 0)
        logger.warning("%s. Using the CPU", obstacle)
    if name in ("auto", "cpu"):
        return torch.device("cpu")
    if not (match := re.fullmatch(r"cuda(?::(\d{1,3}))?", name)):
        raise UnavailableError(f"device must be auto, cpu, cuda or cuda:N, not '{name}'")
    index, count = int(match[1] or 0), torch.cuda.device_count()
    if index >= count:
        raise UnavailableError(f"there is no {name}: torch finds {count} GPUs; use --device cpu")
    if obstacle := _cuda_obstacle():
        raise UnavailableError(f"{obstacle}, or use --device cpu")
    return torch.device("cuda", index)


def _cuda_obstacle() -> str | None:
    """Says why CUDA cannot start, if so. torch counts even the GPUs whose driver is too old."""
    try:
        torch.cuda.init()
    except RuntimeError as error:
        cause, version = re.split(r"\.\s|\n", str(error))[0], str(torch.version.cuda)
        oldest = _OLDEST_DRIVERS.get(version.partition(".")[0])
        driver = f"NVIDIA driver {oldest} or newer" if oldest else "an NVIDIA driver as new"
        return (
            f"CUDA cannot start ({cause}). This torch is built for CUDA {version}, which needs "
            f"{driver}: update the driver, or install a torch that is built for it"
        )
    return None


def _obstacle(backend: str, device: torch.device, dtype: str) -> str | None:
    if dtype not in ("auto", *_DTYPES[backend]):
        *others, last = _DTYPES[backend]
        return f"the {backend} backend runs {', '.join(others)} or {last}, not {dtype}"
    if backend == "native":
        if device.type != "cpu":
            return f"the native backend runs on the CPU, not on {device}"
        if not _importable("sut_kernels.native"):
            return "the native backend was not built (reinstall sut-serve with a C++17 compiler)"
    return _triton_obstacle(device, dtype) if backend == "triton" else None


def _triton_obstacle(device: torch.device, dtype: str) -> str | None:
    if not _importable("triton"):
        return "the triton backend needs the triton package, which is not installed"
    if _interpreting():
        return "Triton's interpreter computes bfloat16 wrongly" if dtype == "bfloat16" else None
    if device.type != "cuda":
        return "the triton backend needs a GPU, or TRITON_INTERPRET=1"
    if torch.cuda.get_device_capability(device) < _MIN_TRITON_CAPABILITY:
        return "the triton backend needs a GPU of compute capability 8.0 or newer"
    try:
        importlib.import_module("triton").runtime.driver.active.get_current_target()
    except Exception as error:  # it builds a helper with the C compiler, which fails in many ways
        return f"Triton cannot start ({str(error).partition(chr(10))[0]})"
    return None


def _instruction_set() -> str:
    from sut_kernels.native import instruction_sets

    known = instruction_sets()
    if (name := os.environ.get("SUT_INSTRUCTION_SET") or known[0]) not in known:
        raise UnavailableError(f"SUT_INSTRUCTION_SET is '{name}'; this CPU runs {', '.join(known)}")
    return name


def _fastest_dtype(
    device: torch.device, instruction_set: str | None, overflows_float16: bool
) -> str:
    if instruction_set not in (None, "portable"):
        return "int8"
    if device.type != "cuda":
        return "float32"
    if not overflows_float16:
        return "float16"
    has_bfloat16 = torch.cuda.get_device_capability(device) >= _MIN_BFLOAT16_CAPABILITY
    return "bfloat16" if has_bfloat16 else "float32"


def _interpreting() -> bool:
    return os.environ.get("TRITON_INTERPRET") == "1"


def _importable(module: str) -> bool:
    try:
        importlib.import_module(module)
    except ImportError:
        return False
    return True
