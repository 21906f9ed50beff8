"""A made-up word-for-word language pair, and a model small enough to learn it in seconds."""

import json
import random

import safetensors.torch
import torch

from sut_runtime.training.batches import Batch
from sut_runtime.training.examples import Example
from sut_runtime.training.recipe import read_recipe
from sut_runtime.training.trainer import train

WORDS = {"red": "rot", "big": "gross", "dog": "Hund", "cat": "Katze", "sees": "sieht", "and": "und"}

TOY_SETTINGS = {
    "task": "translate",
    "source": "en",
    "target": "de",
    "model.vocab_size": 400,
    "model.width": 32,
    "model.heads": 2,
    "model.head_width": 8,
    "model.experts": 3,
    "model.ff_width": 32,
    "model.max_positions": 64,
    "depth.steps": 3,
    "depth.gate_width": 8,
    "schedule.batch_tokens": 150,
    "schedule.warmup_updates": 10,
    "schedule.matrix_rate": 0.01,
    "schedule.other_rate": 0.02,
}

EXAMPLES = [Example([5 + i, 9, 20 - i, 2], [7, 30 + i, 11 + i, 8, 2]) for i in range(12)]
BATCH = Batch.of(EXAMPLES, torch.device("cpu"))


def write_pairs(folder, count=600, name="pairs.tsv", seed=0):
    rng = random.Random(seed)
    sentences = [rng.sample(list(WORDS), rng.randint(1, 4)) for _ in range(count)]
    lines = [f"{' '.join(s)}\t{' '.join(WORDS[word] for word in s)}\n" for s in sentences]
    (folder / name).write_text("".join(lines))
    return folder / name


def flags(settings):
    return [f"--set={key}={json.dumps(value)}" for key, value in settings.items()]


def run(out, settings):
    train(read_recipe(None, settings), out, "cpu", 1)
    return weights(out)


def weights(folder):
    return safetensors.torch.load((folder / "model.safetensors").read_bytes())
