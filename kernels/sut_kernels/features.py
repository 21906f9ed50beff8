"""Stops a backend, or the reference model, from ignoring a part of a spec that it does not know.

Each field of the spec that is not at its default is a *feature*, so a new field is one without
being listed anywhere. Its default must therefore mean what models did before it existed.
"""

import dataclasses
from collections.abc import Collection, Iterator
from typing import Any

from sut_kernels.spec import ModelSpec

_BASELINE_BY_CLASS = {
    "ModelSpec": """encoder encoder=Stack decoder=Stack special_tokens=SpecialTokens logit_bias
        tie_source_embedding tie_output_embedding overflows_float16 w8a16""",
    "SpecialTokens": "start end pad other_ends",
    "Stack": """vocab_size max_positions width block=Block layers loops embedding_scale final_norm
        positions=Sinusoids halting=Mixture halting=Exit halting=LayerExit""",
    "Sinusoids": "first_position endpoint",
    "Mixture": "gate_width gate_norm",
    "Block": """norm=Norm self_attention=Attention cross_attention=Attention
        feed_forward=FeedForward parallel""",
    "Norm": "kind=layer kind=rms epsilon placement=pre placement=post placement=sandwich",
    "Attention": """heads head_width scale bias routing=TopK group head_norm projects_values shaped
        skip positions=Relative positions=BucketBias positions=Rotary""",
    "Relative": "max_distance",
    "BucketBias": "buckets max_distance",
    "Rotary": "frequencies",
    "FeedForward": """width gated bias routing=TopK gain
        activation=gelu activation=gelu_tanh activation=relu activation=swish""",
    "TopK": "experts top_k router_width normalised",
}
# What all backends and the reference model implement. One that has more passes BASELINE | {...}.
BASELINE = {f"{cls}.{name}" for cls, names in _BASELINE_BY_CLASS.items() for name in names.split()}


class UnknownFeatureError(ValueError):
    """A spec has a feature that a backend, or the reference model, does not implement."""


def require_known(spec: ModelSpec, implementer: str, known: Collection[str]) -> None:
    for feature in features_of(spec):
        if feature not in known:
            raise UnknownFeatureError(f"{implementer} does not implement {feature}")


def features_of(part: Any) -> Iterator[str]:
    """Yields names such as `Attention.bias`, `Norm.kind=rms` and `Stack.halting=Exit`."""
    for field in dataclasses.fields(part):
        name, value = f"{type(part).__name__}.{field.name}", getattr(part, field.name)
        if value == field.default:
            continue
        if isinstance(value, int | float | tuple | None):
            yield name
        else:
            yield f"{name}={value if isinstance(value, str) else type(value).__name__}"
        if dataclasses.is_dataclass(value):
            yield from features_of(value)
