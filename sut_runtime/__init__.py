"""Sparse Universal Transformers in the caller's process.

The names in `__all__` are public. Every submodule is private, and may change in any release.
"""

from sut_runtime.api import Model, load
from sut_runtime.errors import SutError

__all__ = ["Model", "SutError", "load"]
