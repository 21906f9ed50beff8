"""Sets a process up for long work in torch."""

import ctypes
import mmap
import os
import platform

import torch

from sut_kernels.placement import UnavailableError, choose_device
from sut_runtime.engine.options import available_cpus
from sut_runtime.errors import SutError

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_HUGE_HEAP_BYTES = 2**29


def prepare_device(name: str, threads: int | None) -> torch.device:
    try:
        device = choose_device(name)
    except UnavailableError as error:
        raise SutError(str(error)) from None
    neighbours = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))  # set by torchrun
    torch.set_num_threads(threads or max(1, available_cpus() // neighbours))
    # Halting makes tiny numbers, and arithmetic on denormal ones is many times slower.
    torch.set_flush_denormal(True)
    if platform.libc_ver()[0] == "glibc":
        # Keep freed tensors in the heap. Otherwise each batch pays to map its pages afresh.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
        libc.mallopt(_M_MMAP_THRESHOLD, 2**30)
        _ask_for_huge_pages(libc)
    return device


def _ask_for_huge_pages(libc: ctypes.CDLL) -> None:
    """Marks the next part of the heap for them. It takes no memory until tensors use it."""
    libc.malloc.restype = ctypes.c_void_p
    if start := libc.malloc(ctypes.c_size_t(_HUGE_HEAP_BYTES)):
        page = ctypes.c_void_p(start - start % mmap.PAGESIZE)
        libc.madvise(page, ctypes.c_size_t(_HUGE_HEAP_BYTES), mmap.MADV_HUGEPAGE)
        libc.free(ctypes.c_void_p(start))
