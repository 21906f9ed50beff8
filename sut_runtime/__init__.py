"""Sparse Universal Transformers in the caller's process.

The names in `__all__` are public. Every submodule is private, and may change in any release.
"""

import importlib
from typing import TYPE_CHECKING, Any

from sut_runtime.errors import SutError

if TYPE_CHECKING:
    from sut_runtime.api import Model, load
    from sut_runtime.module import load_module
    from sut_runtime.segmentation.glossary_file import read_glossary

__all__ = ["Model", "SutError", "load", "load_module", "read_glossary"]


def __getattr__(name: str) -> Any:
    """On first use, so that the engine can be imported where the tokenizers are not installed."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    homes = {"load_module": "module", "read_glossary": "segmentation.glossary_file"}
    home = homes.get(name, "api")
    return getattr(importlib.import_module(f"{__name__}.{home}"), name)
