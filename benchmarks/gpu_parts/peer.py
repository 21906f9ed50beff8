"""The same shapes and loads in `transformers`, through `generate`, with its own random weights."""

import functools
import importlib.util
from collections.abc import Iterator
from typing import Any

import torch

from benchmarks.gpu_parts.cases import Mode, Row
from benchmarks.gpu_parts.loads import Load, compared_loads, spec_of
from benchmarks.gpu_parts.timing import DEVICE, timed
from sut_kernels.spec import ModelSpec


def measure(mode: Mode, shape: str, dtype: str, compiled: bool = False) -> Iterator[Row]:
    """If `compiled`, the cache is static, and `generate` then compiles the step into a graph."""
    if importlib.util.find_spec("transformers") is None:
        yield {"skipped": "`transformers` is not installed."}
        return
    import transformers

    spec = spec_of(shape, mode)
    auto = transformers.AutoModelForSeq2SeqLM if spec.encoder else transformers.AutoModelForCausalLM
    with DEVICE:
        config = transformers.AutoConfig.for_model(**config_of(spec))
        model = auto.from_config(config, dtype=getattr(torch, dtype)).eval()
    options = {"cache_implementation": "static"} if compiled else {}

    def generate(load: Load, ids: torch.Tensor) -> None:
        output = model.generate(
            ids,
            attention_mask=torch.ones_like(ids),
            do_sample=False,
            max_new_tokens=load.outputs,
            **options,
        ).tolist()
        if len(output[0]) != load.outputs + (1 if spec.encoder else load.inputs):
            raise AssertionError("the outputs were cut short")

    for load in compared_loads(spec, mode)[: 2 if compiled else None]:
        ids = torch.tensor(load.input_ids(spec), device=DEVICE)
        ms, _ = timed(functools.partial(generate, load, ids))
        row = {"measure": "peer", "model": shape, "compiled": compiled, **load._asdict(), "ms": ms}
        yield row | {"transformers": transformers.__version__}


def config_of(spec: ModelSpec) -> dict[str, Any]:
    """Writes the config.json of a T5, a Llama or a Granite. With no end token, none ends early."""
    stack = spec.decoder
    attention, feed_forward = stack.block.self_attention, stack.block.feed_forward
    config = {"vocab_size": stack.vocab_size, "eos_token_id": None, "pad_token_id": 0}
    if spec.encoder:
        return config | {
            "model_type": "t5",
            "d_model": stack.width,
            "d_kv": attention.head_width,
            "d_ff": feed_forward.width,
            "num_heads": attention.heads,
            "num_layers": stack.layers,
            "decoder_start_token_id": spec.special_tokens.start,
        }
    mixture = feed_forward.routing and {
        "model_type": "granitemoe",
        "num_local_experts": feed_forward.routing.experts,
        "num_experts_per_tok": feed_forward.routing.top_k,
        "attention_multiplier": attention.scale,
        "embedding_multiplier": stack.embedding_scale,
    }
    return config | {
        "model_type": "llama",
        "hidden_size": stack.width,
        "intermediate_size": feed_forward.width,
        "num_hidden_layers": stack.layers,
        "num_attention_heads": attention.heads,
        "num_key_value_heads": attention.kv_heads,
        "max_position_embeddings": stack.max_positions,
        "rms_norm_eps": stack.block.norm.epsilon,
        "rope_theta": 1e5,
        "tie_word_embeddings": spec.tie_output_embedding,
        **(mixture or {}),
    }
