"""Giving memory back to the system once a model has gone."""

import ctypes
import gc
import sys


def return_free_memory() -> None:
    gc.collect()
    # glibc keeps what is freed in the middle of its heaps, unless it is asked.
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
