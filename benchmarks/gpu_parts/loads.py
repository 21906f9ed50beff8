"""The work that an engine and its peer are both timed on."""

import random
from typing import NamedTuple

from benchmarks.gpu_parts import shapes
from benchmarks.gpu_parts.cases import Mode
from sut_kernels.spec import ModelSpec
from sut_runtime.engine.messages import Beam, Sampling, Sequence
from sut_runtime.model.random_weights import routed_spec

SEARCHES: dict[str, Sampling | Beam] = {
    "greedy": Sampling(),
    "sampling": Sampling(1.0),
    "top-p, penalty": Sampling(1.0, top_p=0.9, repetition_penalty=1.2),
    "beam of 4": Beam(4),
}

_TINY = {"width": 16, "heads": 1, "vocab_size": 32, "max_positions": 16}
_TINY_LLAMA = _TINY | {"layers": 1, "group": 1, "head_width": 16, "ff_width": 16}
_TINY_SHAPES = {
    "sut-base": routed_spec(experts=2, top_k=1, loops=2, head_width=16, **_TINY),
    "t5-base": shapes.t5(gated=False, layers=1, **_TINY),
    "llama-3.2-1b": shapes.llama_3(**_TINY_LLAMA),
    "smollm2-135m": shapes.llama_3(**_TINY_LLAMA),
    # At its own scale, the embedding would drown what one layer adds, and so hide a fault there.
    "granite-3.1-1b-a400m": shapes.granite(experts=2, top_k=1, embedding_scale=1.0, **_TINY_LLAMA),
}


class Load(NamedTuple):
    """Sequences of random tokens that are all sent at once. None of them ends early."""

    sequences: int
    inputs: int  # tokens in each source, or in each prompt with its start token
    outputs: int
    threshold: float = 1.0
    search: str = "greedy"

    def input_ids(self, spec: ModelSpec) -> list[list[int]]:
        rng, special = random.Random(self.inputs), spec.special_tokens
        ordinary = range(max(special.ids) + 1, spec.decoder.vocab_size)
        drawn = [rng.choices(ordinary, k=self.inputs - 1) for _ in range(self.sequences)]
        return [[*ids, special.end] if spec.encoder else [special.start, *ids] for ids in drawn]

    def for_engine(self, spec: ModelSpec) -> list[Sequence]:
        return [
            Sequence(
                id=number,
                source_ids=ids if spec.encoder else [],
                prompt_ids=[] if spec.encoder else ids[1:],
                threshold=self.threshold,
                max_tokens=self.outputs,
                min_tokens=self.outputs + 1,
                search=SEARCHES[self.search],
            )
            for number, ids in enumerate(self.input_ids(spec))
        ]


def spec_of(shape: str, mode: Mode) -> ModelSpec:
    return (_TINY_SHAPES if mode == "tiny" else shapes.SHAPES)[shape]


def compared_loads(spec: ModelSpec, mode: Mode) -> list[Load]:
    """Lists one stream, then batches, and for a language model prompts with one token out."""
    if spec.encoder:
        return {
            "gpu": [Load(1, 25, 25), Load(32, 25, 25), Load(128, 25, 25)],
            "accuracy": [Load(1, 25, 25)],
            "tiny": [Load(1, 2, 2)],
        }[mode]
    return {
        "gpu": [Load(1, 32, 128), Load(32, 32, 128), Load(1, 512, 1), Load(1, 8000, 1)],
        "accuracy": [Load(1, 32, 25), Load(1, 128, 1)],
        "tiny": [Load(1, 2, 2), Load(1, 3, 1)],
    }[mode]


def other_loads(spec: ModelSpec, mode: Mode) -> list[Load]:
    """Lists the lower thresholds and the other searches. A language model has no beam."""
    loads = [load for load in compared_loads(spec, mode) if load.outputs > 1]
    thresholds = (0.8, 0.6) if spec.halts else ()
    searches = list(SEARCHES)[1 : None if spec.encoder else -1]
    halting = [load._replace(threshold=threshold) for load in loads for threshold in thresholds]
    return halting + [loads[:2][-1]._replace(search=search) for search in searches]
