"""Maps the settings and tensor names of the SUT authors' fairseq plug-in to ours."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from sut_kernels.spec import StackName
from sut_runtime.errors import ModelError
from sut_runtime.families.sut_config import ModelShape
from sut_runtime.records import build

_ARCHITECTURES = ("sut_transformer_base", "moa_transformer_base")
_UNSUPPORTED = (
    "encoder_learned_pos",
    "decoder_learned_pos",
    "layernorm_embedding",
    "cross_self_attention",
    "no_cross_attention",
    "adaptive_softmax_cutoff",
)
_DEFAULTS = {
    "attn_num_expert": 12,
    "attn_k": 8,
    "attn_expert_dim": 256,
    "ff_num_expert": 12,
    "ff_k": 8,
    "positions": 1024,
}
_EMBEDDINGS = {
    "embeddings.source": "encoder.embed_tokens.weight",
    "embeddings.target": "decoder.embed_tokens.weight",
    "embeddings.output": "decoder.output_projection.weight",
}
# Applied in order, each to what the ones before it left.
_RENAMES = (
    ("self_attention.norm", "universal_layer.self_attn_layer_norm"),
    ("cross_attention.norm", "universal_layer.encoder_attn_layer_norm"),
    ("feed_forward.norm", "universal_layer.final_layer_norm"),
    ("final_norm", "layer_norm"),
    ("attention.router", "attention.q_proj.w_gate"),
    ("feed_forward.router", "feed_forward.w_gate"),
    ("self_attention", "universal_layer.self_attn"),
    ("cross_attention", "universal_layer.encoder_attn"),
    ("feed_forward", "universal_layer.moe"),
    (".gate.", ".halting_universal_layer._gate."),
    (".hidden.", ".0."),
    (".scores.", ".3."),
    ("query.weight", "q_proj.experts.w"),
    ("output.weight", "q_proj.output_experts.w"),
    ("up.weight", "experts.w"),
    ("up.bias", "experts.b"),
    ("down.weight", "output_experts.w"),
    ("down.bias", "output_experts.b"),
    ("relative", "rel_pos_emb"),
)


def fairseq_names(name: str) -> list[str]:
    """Names the fairseq tensors that, joined along their first axis, make our tensor `name`."""
    if name in _EMBEDDINGS:
        return [_EMBEDDINGS[name]]
    for ours, theirs in _RENAMES:
        name = name.replace(ours, theirs)
    if "key_value" in name:
        return [name.replace("key_value", part) for part in ("k_proj", "v_proj")]
    return [name]


def is_bookkeeping(name: str) -> bool:
    inner = name.partition(".")[2]
    aliased = inner.startswith("halting_universal_layer.mod.")
    return aliased or inner in ("version", "embed_positions._float_tensor")


def read_shape(settings: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> ModelShape:
    if settings.get("arch") not in _ARCHITECTURES:
        raise ModelError(f"arch is {settings.get('arch')!r}, not {' or '.join(_ARCHITECTURES)}")
    for name in _UNSUPPORTED:
        if settings.get(name):
            raise ModelError(f"it was trained with {name}, which is not supported")
    if settings.get("activation_fn") not in ("gelu", "relu"):
        raise ModelError(f"activation_fn is {settings.get('activation_fn')!r}, not gelu or relu")
    share_all = bool(settings.get("share_all_embeddings"))
    share_output = share_all or bool(settings.get("share_decoder_input_output_embed"))
    shape = {
        "encoder": _read_stack("encoder", settings, tensors),
        "decoder": _read_stack("decoder", settings, tensors),
        "activation": settings["activation_fn"],
        "scale_embeddings": not settings.get("no_scale_embedding"),
        "add_positions": not settings.get("no_token_positional_embeddings"),
        "tie_source_embedding": share_all,
        "tie_output_embedding": share_output,
    }
    return build(ModelShape, shape)


def _read_stack(
    stack: StackName, settings: Mapping[str, Any], tensors: Mapping[str, Tensor]
) -> dict[str, Any]:
    def size(name: str, key: str = "") -> int:
        key = key or f"{stack}_{name}"
        value = _DEFAULTS.get(name) if settings.get(key) is None else settings[key]
        if not isinstance(value, int) or value < 1:
            raise ModelError(f"setting {key} is {value!r}, not a positive integer")
        return value

    def rows_of(name: str) -> int:
        """Reads from a tensor's shape a size that no setting records."""
        if name not in tensors:
            raise ModelError(f"tensor {name} is missing")
        if tensors[name].ndim != 2:
            raise ModelError(f"tensor {name} has shape {list(tensors[name].shape)}, not two axes")
        return len(tensors[name])

    head_width = size("head_dim", "head_dim")
    heads, left_over = divmod(size("attn_expert_dim"), head_width)
    if left_over:
        raise ModelError(f"{stack}_attn_expert_dim is not a multiple of head_dim")
    router, gate = (
        fairseq_names(f"{stack}.{name}.hidden.weight")[0]
        for name in ("self_attention.router", "gate")
    )
    pre_norm = bool(settings.get(f"{stack}_normalize_before"))
    final_norm = pre_norm and not (stack == "decoder" and settings.get("no_decoder_final_norm"))
    language = "source" if stack == "encoder" else "target"
    return {
        "vocab_size": rows_of(f"{stack}.embed_tokens.weight"),
        "max_positions": size("positions", f"max_{language}_positions"),
        "width": size("embed_dim"),
        "steps": size("layers"),
        "heads": heads,
        "head_width": head_width,
        "attention_experts": size("attn_num_expert"),
        "attention_top_k": min(size("attn_k"), size("attn_num_expert")),
        "ff_experts": size("ff_num_expert"),
        "ff_top_k": min(size("ff_k"), size("ff_num_expert")),
        "ff_width": size("ff_expert_dim"),
        "router_width": rows_of(router),
        "gate_width": rows_of(gate) if settings.get(f"{stack}_halting") else 0,
        "pre_norm": pre_norm,
        "final_norm": final_norm,
    }
