"""A model as an ordinary `nn.Module`, to look inside or to train."""

from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from sut_runtime.checkpoints.folder import open_folder
from sut_runtime.checkpoints.weights import load_reference
from sut_runtime.model.reference import ReferenceModel
from sut_runtime.schema.requests import as_list
from sut_runtime.text.tokenizer import Tokenizer


class ModuleTokenizer:
    """Turns texts into the tensors that the module takes, and ids into text."""

    def __init__(self, module: ReferenceModel, tokenizer: Tokenizer) -> None:
        self._special, self._tokenizer = module.spec.special_tokens, tokenizer

    def source(self, texts: str | list[str]) -> Tensor:
        """Returns the encoder's ids, [texts, tokens]: each text, its end token, then padding."""
        rows = [self._tokenizer.encode(text, "source").ids for text in as_list(texts)]
        return self._padded([[*ids, self._special.end] for ids in rows])

    def inputs(self, texts: str | list[str]) -> Tensor:
        """Returns the decoder's ids, [texts, tokens]: the start token, each text, then padding."""
        rows = [self._tokenizer.encode(text, "target").ids for text in as_list(texts)]
        return self._padded([[self._special.start, *ids] for ids in rows])

    def decode(self, ids: Tensor | list[int]) -> str:
        """Turns one row of the decoder's ids into text."""
        return self._tokenizer.decode([int(token) for token in ids])

    def _padded(self, rows: list[list[int]]) -> Tensor:
        # Without a padding token, padding counts as text. It comes last, so no real token sees it.
        pad = self._special.end if self._special.pad is None else self._special.pad
        length = max(map(len, rows), default=0)
        return torch.tensor([[*ids, *[pad] * (length - len(ids))] for ids in rows])


class LoadedModule(NamedTuple):
    module: ReferenceModel
    tokenizer: ModuleTokenizer


def load_module(model: str | Path) -> LoadedModule:
    """Loads a bundled model, a folder or a Hugging Face id as a module, with its tokenizer.

    It is on the CPU, in float32 and in evaluation mode. docs/model.md describes its outputs.
    """
    folder = open_folder(model)
    module = load_reference(folder)
    return LoadedModule(module, ModuleTokenizer(module, folder.load_tokenizer()))
