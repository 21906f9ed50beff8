"""Batches on which the native backend must give the same bits, however they are run."""

import random

from sut_runtime.engine.messages import Beam, Forced, Sampling
from tests.models import random_sequence

WIDE = {"width": 80, "ff_width": 200, "vocab_size": 301}  # enough for the pool to share the work


def varied_sequences(spec, count):
    rng = random.Random(5)
    searches = [Sampling(), Sampling(1.2, seed=3), Sampling(0.9, top_k=5), Forced([7, 8, 10, 4])]
    searches += [Beam(3)] if spec.encoder else []
    return [
        random_sequence(spec, rng, i, longest=40, search=searches[i % len(searches)], max_tokens=4)
        if i % 2
        else random_sequence(spec, rng, i, longest=20)
        for i in range(count)
    ]
