"""Llama and the models that share its layout, such as SmolLM2."""

import dataclasses
import math
import re
from pathlib import Path
from typing import Any, ClassVar, Literal

from sut_kernels import spec
from sut_runtime.families import chat_files
from sut_runtime.families import huggingface as hf
from sut_runtime.families.base import Family, Stored
from sut_runtime.records import Items, build, option
from sut_runtime.text.call_format import CallFormat
from sut_runtime.text.directions import Directions
from sut_runtime.text.tokenizer import Tokenizer

_MAX_POSITIONS = 1 << 18  # a model that claims more is served with this many
_EMBEDDING = "model.embed_tokens.weight"
_LAYER_TENSORS = {
    "self_attention.norm": "input_layernorm",
    "self_attention.output_norm": "input_layernorm_2",
    "self_attention.query": "self_attn.q_proj",
    "self_attention.key_value": "self_attn.k_proj self_attn.v_proj",
    "self_attention.output": "self_attn.o_proj",
    "self_attention.query_norm": "self_attn.q_norm",
    "self_attention.key_norm": "self_attn.k_norm",
    "feed_forward.norm": "post_attention_layernorm",
    "feed_forward.output_norm": "post_attention_layernorm_2",
    "feed_forward.gate_proj": "mlp.gate_proj",
    "feed_forward.up_proj": "mlp.up_proj",
    "feed_forward.down": "mlp.down_proj",
}


class _Rope(hf.HubRecord):
    rope_type: Literal["default", "linear", "llama3"] | None = None
    type: Literal["default", "linear", "llama3"] | None = None  # its older name
    rope_theta: float | None = option(None, gt=0)
    partial_rotary_factor: Literal[1] = 1
    factor: float = option(1.0, gt=0)
    low_freq_factor: float = option(1.0, gt=0)
    high_freq_factor: float = option(4.0, gt=0)
    original_max_position_embeddings: int = option(8192, ge=1)

    def scaled(self, frequency: float) -> float:
        kind, slowed = self.rope_type or self.type, frequency / self.factor
        if kind != "llama3":
            return slowed if kind == "linear" else frequency
        # Llama 3 keeps the frequencies that make many rotations within the original context, slows
        # those that make few, and blends between.
        rotations = self.original_max_position_embeddings * frequency / (2 * math.pi)
        span = max(self.high_freq_factor - self.low_freq_factor, 1e-9)
        kept = min(max((rotations - self.low_freq_factor) / span, 0), 1)
        return kept * frequency + (1 - kept) * slowed


class Config(hf.HubConfig):
    generator_suffixes: ClassVar[tuple[str, ...]] = ("ForCausalLM",)

    is_encoder_decoder: Literal[False] = False  # type: ignore[assignment]
    vocab_size: int = option(ge=4)
    max_position_embeddings: int = option(2048, ge=8)
    hidden_size: int = option(ge=4)
    intermediate_size: int = option(ge=1)
    num_hidden_layers: int = option(ge=1, le=hf.MAX_LAYERS)
    num_attention_heads: int = option(ge=1)
    num_key_value_heads: int | None = option(None, ge=1)
    head_dim: int | None = option(None, ge=2, le=1024)
    hidden_act: hf.ActivationName = "silu"
    rms_norm_eps: float = option(1e-6, ge=0)
    attention_bias: bool = False
    mlp_bias: bool = False
    tie_word_embeddings: bool = False
    rope_theta: float = option(10000.0, gt=0)
    rope_scaling: _Rope | None = None
    rope_parameters: _Rope | None = None  # replaces the two above since transformers 5
    rope_interleaved: Literal[False] = False
    partial_rotary_factor: Literal[1] = 1
    use_sliding_window: Literal[False] = False
    layer_types: Items[Literal["full_attention"]] = ()
    bos_token_id: int | None = None
    eos_token_id: int | list[int] | None = None


class Llama(Family):
    name = "llama"
    config_type: ClassVar[type[Config]] = Config
    text_files = chat_files.TEXT_FILES
    ignored_tensors = re.compile(r".*rotary_emb\.inv_freq")
    shares_cache = True
    # Llama 3.1 and later write one call, as in {"name": "f", "parameters": {}}.
    call_format = CallFormat(openers=("", "<|python_tag|>"), arguments_key="parameters")

    def __init__(self, config: dict[str, Any]) -> None:
        self.config = c = build(self.config_type, config)
        self.spec = spec.ModelSpec(
            encoder=None,
            decoder=self.stack(),
            special_tokens=spec.SpecialTokens(start=0, end=0, pad=None),  # until `read_settings`
            tie_output_embedding=c.tie_word_embeddings,
            overflows_float16=True,  # they are trained in bfloat16
            w8a16=True,
        )

    def attention(self) -> spec.Attention:
        c = self.config
        heads, rope = c.num_attention_heads, c.rope_parameters or c.rope_scaling or _Rope()
        width, base = c.head_dim or c.hidden_size // heads, rope.rope_theta or c.rope_theta
        if heads % (kv_heads := c.num_key_value_heads or heads) or not width:
            raise ValueError("num_attention_heads does not fit num_key_value_heads and hidden_size")
        frequencies = tuple(rope.scaled(base ** (-at / width)) for at in range(0, width, 2))
        return spec.Attention(
            heads=heads,
            head_width=width,
            scale=width**-0.5,
            bias=c.attention_bias,
            positions=spec.Rotary(frequencies=frequencies),
            group=heads // kv_heads,
        )

    def feed_forward(self) -> spec.FeedForward:
        c = self.config
        activation = hf.ACTIVATIONS[c.hidden_act]
        return spec.FeedForward(
            width=c.intermediate_size, activation=activation, gated=True, bias=c.mlp_bias
        )

    def stack(self) -> spec.Stack:
        c = self.config
        block = spec.Block(
            norm=spec.Norm(kind="rms", epsilon=c.rms_norm_eps, placement="pre"),
            self_attention=self.attention(),
            feed_forward=self.feed_forward(),
        )
        return spec.Stack(
            vocab_size=c.vocab_size,
            max_positions=min(c.max_position_embeddings, _MAX_POSITIONS),
            width=c.hidden_size,
            block=block,
            layers=c.num_hidden_layers,
            final_norm=True,
        )

    def read_settings(self, folder: Path) -> None:
        end, *others = chat_files.read_ends(folder, self.config.eos_token_id)
        start = end if self.config.bos_token_id is None else self.config.bos_token_id
        special = spec.SpecialTokens(start=start, end=end, pad=None, other_ends=tuple(others))
        self.spec = dataclasses.replace(self.spec, special_tokens=special)
        self.sampling_defaults = chat_files.read_sampling_defaults(folder)

    def stored(self, name: str) -> Stored:
        match name.split("."):
            case ["embeddings", "target"]:
                tied = self.config.tie_word_embeddings
                return Stored([_EMBEDDING], ["lm_head.weight"] if tied else ())
            case ["embeddings", "output"]:
                return Stored(["lm_head.weight"])
            case ["decoder", "final_norm", _]:
                return Stored(["model.norm.weight"])
        _, _, layer, sublayer, part, kind = name.split(".")
        modules = _LAYER_TENSORS[f"{sublayer}.{part}"].split()
        return Stored([f"model.layers.{layer}.{module}.{kind}" for module in modules])

    def read_text(self, folder: Path) -> tuple[Tokenizer, Directions]:
        return chat_files.read_tokenizer(folder, self.spec, self.call_format), Directions({})
