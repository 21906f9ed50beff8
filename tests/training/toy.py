"""A made-up word-for-word language pair, and a model small enough to learn it in seconds."""

import random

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


def write_pairs(folder, count=600, name="pairs.tsv", seed=0):
    rng = random.Random(seed)
    sentences = [rng.sample(list(WORDS), rng.randint(1, 4)) for _ in range(count)]
    lines = [f"{' '.join(s)}\t{' '.join(WORDS[word] for word in s)}\n" for s in sentences]
    (folder / name).write_text("".join(lines))
    return folder / name
