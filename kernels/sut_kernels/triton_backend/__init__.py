"""The Triton backend, for GPUs.

Launch sizes are upper bounds known to the host. True counts stay on the device, and programs past
them return at once, so a tick reads nothing back. Scratch is indexed by row, or by *pair*, which
is `row * top_k + choice`.
"""

from sut_kernels.triton_backend.backend import TritonBackend

__all__ = ["TritonBackend"]
