"""Copies of a small model that can be told apart by what they answer, and broken ones."""

import shutil

import safetensors.torch
import torch

import sut_runtime
from tests.cascades.made import TOY

SCORE = {"text": ["red fox", "blue dog", "fox"], "output": ["rot", "blau Hund", "Fuchs"]}


def write_variant(path, seed, original=TOY):
    """It may take the place of an earlier one."""
    ignored = shutil.ignore_patterns("calibration.*")
    shutil.copytree(original, path, dirs_exist_ok=True, ignore=ignored)
    generator = torch.Generator().manual_seed(seed)
    tensors = safetensors.torch.load((path / "model.safetensors").read_bytes())
    for tensor in tensors.values():
        tensor += 0.05 * torch.randn(tensor.shape, generator=generator).to(tensor.dtype)
    (path / "model.safetensors").write_bytes(safetensors.torch.save(tensors))
    return path


def write_broken(path):
    """It opens as a model, and fails only when its weights are read."""
    weights = write_variant(path, 0) / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])
    return path


def signature(reply):
    return tuple(round(result["logprob"], 4) for result in reply["results"])


def signature_of(path, **fields):
    return signature(sut_runtime.load(path, threads=1).score(**SCORE, **fields))
