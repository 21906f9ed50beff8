"""Pads row counts to a few sizes, for the sake of mixed precision on a CPU.

There, torch compiles a kernel for each new shape, which takes ten times as long as running it.
Routing and halting give nearly every call a new number of rows.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

_BLOCK_ROWS = 32


def by_rows(function: Callable[..., Tensor], x: Tensor, *arguments: Tensor | None) -> Tensor:
    """Calls `function(x, *arguments)`, which must treat each row of the matrix `x` alone."""
    if not _compiles_each_shape(x):
        return function(x, *arguments)
    return function(functional.pad(x, (0, 0, 0, -len(x) % _BLOCK_ROWS)), *arguments)[: len(x)]


def _compiles_each_shape(x: Tensor) -> bool:
    return x.is_cpu and torch.is_autocast_enabled("cpu")
