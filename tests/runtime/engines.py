"""Small random models and mixed work that several tests of the engine share."""

from sut_runtime.engine.messages import Beam, Forced, Sampling
from tests.models import layered_spec, random_reference, random_sequence, rotary_spec, small_spec

PLAIN = random_reference(rotary_spec())
LOOPED = random_reference(rotary_spec(exits=True))

TRANSLATOR = random_reference(small_spec())
LANGUAGE_MODEL = random_reference(small_spec(translator=False))
LAYERED = random_reference(layered_spec())


def every_kind(spec, rng, count):
    kinds = [
        {},
        {"stream": True},
        {"top_logprobs": 3},
        {"search": Forced([8] * 7), "max_tokens": 7},
    ]
    kinds.append({"search": Sampling(1.0, top_p=0.8, repetition_penalty=1.3), "stream": True})
    kinds += [{"search": Beam(3)}, {"loop_check": 5}] if spec.encoder else []
    return [
        random_sequence(spec, rng, i, longest=40, **kinds[i % len(kinds)]) for i in range(count)
    ]
